// Copies between arrays with gaps.
// clmem/engine/commands/strided.pxi declares the same structs, and explains their fields.

typedef struct {
    long extent, to, from;
} Axis;

typedef struct {
    long to, from, words, run;
    int word_size, axis_count;
    Axis axes[33];
} Walk;

// The first loop is the second with constant strides, which a CPU's compiler turns into vectors.
#define COPY_ROW(Word)                                                                       \
    if (row.to == sizeof(Word) && row.from == sizeof(Word))                                  \
        for (long i = 0; i < count; i++)                                                     \
            ((global Word *)to)[i] = ((global const Word *)from)[i];                         \
    else                                                                                     \
        for (long i = 0; i < count; i++)                                                     \
            *(global Word *)(to + i * row.to) = *(global const Word *)(from + i * row.from); \
    break

// A gather, a scatter, or both at once.
kernel void copy_strided(global uchar *target, global const uchar *source, const Walk walk) {
    const Axis row = walk.axes[0];
    long next = get_global_id(0) * walk.run;
    const long end = min(next + walk.run, walk.words);

    while (next < end) {
        long rest = next / row.extent;
        const long column = next - rest * row.extent;
        global uchar *to = target + walk.to + column * row.to;
        global const uchar *from = source + walk.from + column * row.from;
        for (int axis = 1; rest; axis++) {
            const long above = axis + 1 < walk.axis_count ? rest / walk.axes[axis].extent : 0;
            const long position = rest - above * walk.axes[axis].extent;
            to += position * walk.axes[axis].to;
            from += position * walk.axes[axis].from;
            rest = above;
        }

        const long count = min(end - next, row.extent - column);
        switch (walk.word_size) {
        case 1: COPY_ROW(uchar);
        case 2: COPY_ROW(ushort);
        case 4: COPY_ROW(uint);
        case 8: COPY_ROW(ulong);
        default: COPY_ROW(uint4);
        }
        next += count;
    }
}

bool differ(global const uchar *first, global const uchar *second, int size) {
    uchar bits = 0;
    for (int i = 0; i < size; i++)
        bits |= first[i] ^ second[i];
    return bits;
}

// Where a view or its temporary has changed an element since `before`, all three get the new value.
// If both have, the temporary wins. Here a word is an element, and the axes count bytes.
kernel void merge_strided(global uchar *view, global uchar *before, const Walk walk,
                          global uchar *temporary) {
    const int size = walk.word_size;
    const long first = get_global_id(0) * walk.run;
    const long end = min(first + walk.run, walk.words);

    for (long next = first; next < end; next++) {
        global uchar *old = before + walk.from + next * size;
        global uchar *copy = temporary + next * size;
        global uchar *own = view + walk.to;
        long rest = next * size;
        for (int axis = 0; axis + 1 < walk.axis_count; axis++) {
            const long above = rest / walk.axes[axis].extent;
            own += (rest - above * walk.axes[axis].extent) * walk.axes[axis].to;
            rest = above;
        }
        own += rest * walk.axes[walk.axis_count - 1].to;

        if (differ(copy, old, size))
            for (int i = 0; i < size; i++)
                own[i] = old[i] = copy[i];
        else if (differ(own, old, size))
            for (int i = 0; i < size; i++)
                copy[i] = old[i] = own[i];
    }
}
