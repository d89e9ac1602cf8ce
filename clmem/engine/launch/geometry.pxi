# A launch's global size, local size and offset, and what a kernel allows of them.

# Hours of work for any device. PoCL's count of work-groups overflows from here on.
cdef int64_t MOST_ITEMS = (<int64_t>1 << 44) - 1
# A group that is picked first gets rows of a warp's length.
cdef size_t WARP = 32

cdef struct Geometry:
    int dimensions
    size_t sizes[3]
    size_t local[3]
    size_t offset[3]
    bint has_local
    bint has_offset
    bint is_empty


cdef tuple first_sizes(size_t *sizes, int count):
    return tuple([sizes[axis] for axis in range(count)])


cdef int read_sizes(size_t *sizes, value, int64_t least) except -1:
    """Store one to three integers, and return how many. Return 0 for anything else."""
    cdef int count = 0
    cdef int64_t size
    if type(value) is int:
        size = natural_number(value)
        sizes[0] = size
        return least <= size <= MOST_ITEMS
    is_many = isinstance(value, (tuple, list)) or (
        cnp.PyArray_Check(value) and cnp.PyArray_NDIM(<cnp.ndarray>value)
    )
    for item in value if is_many else (value,):
        size = natural_number(item)
        if count == 3 or not least <= size <= MOST_ITEMS:
            return 0
        sizes[count], count = size, count + 1
    return count


@cython.final
cdef class GroupRules:
    """Checks a launch's sizes against one kernel's limits.

    Drivers do so too late: once temporaries are uploaded, or by aborting, or with an error that
    looks like a lack of memory.
    """

    # A `KernelRefusals`, which words the errors.
    cdef object refusals
    cdef size_t most_items
    cdef size_t longest_sides[3]
    # Zeros if the kernel takes groups of any size.
    cdef size_t required[3]
    cdef bint must_divide
    cdef int64_t own_local_bytes
    cdef int64_t most_local_bytes
    cdef bint limits_own_local_bytes

    def __init__(self, limits, refusals):
        self.refusals, self.must_divide = refusals, limits.must_divide
        self.most_items, self.required = limits.most_items, limits.required
        self.longest_sides, self.own_local_bytes = limits.longest_sides, limits.own_local_bytes
        self.most_local_bytes = limits.most_local_bytes
        self.limits_own_local_bytes = limits.limits_own_local_bytes

    cdef read(self, Geometry *geometry, sizes, local, offset):
        cdef int axis, count = read_sizes(geometry.sizes, sizes, 0)
        cdef double items = 1
        if not count:
            raise self.refusals.bad_sizes("global_size", sizes, 0)
        geometry.dimensions = count
        geometry.has_local, geometry.has_offset = local is not None, offset is not None
        geometry.local[0] = geometry.local[1] = geometry.local[2] = 1
        if geometry.has_local:
            self.read_like_global(geometry, geometry.local, "local_size", local, 1)
        if geometry.has_offset:
            self.read_like_global(geometry, geometry.offset, "global_offset", offset, 0)
        for axis in range(count):
            items *= geometry.sizes[axis]
        if items > MOST_ITEMS:
            raise self.refusals.too_many_items(first_sizes(geometry.sizes, count))
        geometry.is_empty = items == 0

    cdef read_like_global(self, Geometry *geometry, size_t *sizes, str name, value, int64_t least):
        cdef int count = read_sizes(sizes, value, least)
        if not count:
            raise self.refusals.bad_sizes(name, value, least)
        if count != geometry.dimensions:
            raise self.refusals.other_dimensions(
                name, first_sizes(sizes, count), first_sizes(geometry.sizes, geometry.dimensions)
            )

    cdef check_local_memory(self, int64_t passed_bytes):
        cdef int64_t total = passed_bytes + self.own_local_bytes
        if total > self.most_local_bytes and (passed_bytes or self.limits_own_local_bytes):
            raise self.refusals.too_much_local_memory(total)

    cdef settle_group(self, Geometry *geometry, bint rounds_up):
        """Check the group's size, or pick one if it is needed, and round the global size up."""
        cdef bint is_given = geometry.has_local, is_as_required = True, divides = True
        cdef int axis, count = geometry.dimensions
        cdef double items = 1
        cdef size_t side
        if not is_given:
            if geometry.is_empty or not (rounds_up or self.required[0]):
                return
            self.pick_group(geometry)
            geometry.has_local = True
        for axis in range(3):
            side = geometry.local[axis]
            items *= side
            is_as_required &= side == self.required[axis] or not self.required[0]
            divides &= axis >= count or geometry.sizes[axis] % side == 0
        if items > self.most_items:
            refusal = self.refusals.group_too_big
        elif not is_as_required:
            refusal = self.refusals.group_not_as_required
        elif self.must_divide and not (divides or rounds_up):
            refusal = self.refusals.group_does_not_divide
        else:
            for axis in range(count if rounds_up else 0):
                geometry.sizes[axis] = round_up(geometry.sizes[axis], geometry.local[axis])
            return
        local = first_sizes(geometry.local, count) if is_given else None
        raise refusal(first_sizes(geometry.sizes, count), local)

    cdef void pick_group(self, Geometry *geometry) noexcept:
        """Take the required size. Or double the sides in turn, until they cover the global size."""
        cdef size_t room = min(self.most_items, USUAL_GROUP), side = 1
        cdef int axis
        for axis in range(geometry.dimensions if self.required[0] else 0):
            geometry.local[axis], room = self.required[axis], 0
        while room > 1 and side < USUAL_GROUP:
            for axis in range(geometry.dimensions):
                while room > 1 and geometry.local[axis] < min(
                    2 * side if axis else max(2 * side, WARP),
                    geometry.sizes[axis],
                    self.longest_sides[axis] // 2 + 1,
                ):
                    geometry.local[axis] *= 2
                    room //= 2
            side *= 2
