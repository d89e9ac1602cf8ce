# Makes the view that an index names. A loop over tiles does so in every round.

cdef tuple BOOLEANS = (bool, np.bool_)
cdef object WHOLE = slice(None)


def indexed(cls, Handle source not None, index):
    """Return ``source[index]``, as an instance of `cls`."""
    cdef Layout layout = source.layout
    cdef tuple shape = layout.shape, strides = source.strides or layout.strides()
    cdef tuple items = tuple(index) if isinstance(index, tuple) else (index,)
    cdef list extents = [], kept = []
    cdef Py_ssize_t axis = 0, ellipses = 0
    cdef int64_t start, extent, offset = 0, nbytes = layout.itemsize
    require_alive(source)
    for item in items:
        ellipses += item is Ellipsis
    cdef Py_ssize_t spare = len(shape) - len(items) + ellipses
    if ellipses > 1:
        raise BadIndexError("An index can have only one '...'.")
    if spare < 0:
        raise BadIndexError(f"The index {index!r} names more axes than the shape {shape} has.")
    for item in items if ellipses else items + (Ellipsis,):
        for _ in range(spare if item is Ellipsis else 1):
            start, extent, step = part_of(WHOLE if item is Ellipsis else item, axis, shape)
            if layout.nbytes:
                offset += start * <int64_t>strides[axis]
            if extent >= 0:
                extents.append(extent)
                kept.append(strides[axis] if step == 1 else strides[axis] * step)
                nbytes *= extent if layout.nbytes else 0
            axis += 1
    cdef Handle view = new_view(
        cls, source, layout.reshaped(tuple(extents), nbytes), source.offset + (nbytes and offset)
    )
    view.set_strides(tuple(kept))
    if source.layout is not layout:
        raise ResizedError(ResizedError.TEXT)
    return view


cdef tuple part_of(item, Py_ssize_t axis, tuple shape):
    """Return where one item of an index starts, its extent (-1 drops the axis) and its step."""
    extent, position = shape[axis], None
    if item is WHOLE:
        return 0, extent, 1
    try:
        if type(item) is slice:
            start, stop, step = item.indices(extent)
            count = max(0, -((start - stop) // step))
            return start, count, step if count > 1 else 1
        if not isinstance(item, BOOLEANS):
            position = operator.index(item)
    except (TypeError, ValueError):
        pass
    if position is None:
        raise BadIndexError(
            f"A buffer is indexed with integers, slices and '...', not with {item!r}. "
            "Use reshape() to add an axis. For any other index, read() the buffer or run a kernel."
        )
    if not -extent <= position < extent:
        raise BadIndexError(f"The index {position} is outside axis {axis} of the shape {shape}.")
    return position % extent, -1, 1
