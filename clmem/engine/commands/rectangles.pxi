# Which memory with gaps a driver can copy from or to the host where it lies.

cdef struct Rectangle:
    # Its bytes in a row, its rows in a slice, and its slices.
    size_t region[3]
    # In bytes. 0 if there is only one row, or only one slice.
    size_t row_pitch
    size_t slice_pitch

# NVIDIA's copies take no longer pitch.
cdef int64_t LONGEST_PITCH = (1 << 31) - 1


cdef bint find_rectangle(Rectangle *rectangle, Handle handle) except -1:
    """Describe the elements as one rectangle, and return whether every driver takes that.

    Its origin must be given in bytes alone. NVIDIA counts an origin's rows and slices as whole
    pitches, and refuses the copy if those and the rectangle's own don't fit in the buffer.
    """
    cdef Walk walk
    require_alive(handle)
    cdef int64_t room = (handle if handle.parent is None else handle.parent).extent()
    walk_bytes(&walk, handle.layout, handle.strides, None)
    cdef int64_t width = walk.axes[0].extent
    cdef Axis rows = walk.axes[1] if walk.axis_count > 1 else Axis(1, 0, 0)
    cdef Axis slices = walk.axes[2] if walk.axis_count > 2 else Axis(1, 0, 0)
    rectangle.region[:] = [width, rows.extent, slices.extent]
    rectangle.row_pitch, rectangle.slice_pitch = rows.to, slices.to
    if walk.axis_count == 1:
        return True
    if walk.axis_count > 3 or not width <= rows.to <= LONGEST_PITCH:
        return False
    if walk.axis_count == 2:
        return rows.extent * rows.to <= room
    return (
        rows.extent * rows.to <= slices.to <= LONGEST_PITCH
        and slices.to % rows.to == 0
        and slices.extent * slices.to <= room
    )
