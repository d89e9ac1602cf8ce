# What is asked of the allocator.


@cython.no_gc
@cython.final
cdef class ImageType:
    """A format, and a shape in NumPy order. Equal types, and no others, have equal kinds."""

    cdef int64_t kind
    cdef readonly object format
    cdef readonly tuple shape
    cdef ImageFormat channels
    cdef ImageDescription description
    cdef int dimensions

    def __init__(self, int64_t kind, format, tuple shape):
        self.kind, self.dimensions = kind, len(shape)
        self.format, self.shape = format, shape
        self.channels = ImageFormat(format.channel_order, format.channel_data_type)
        is_flat = self.dimensions == 2
        types = cl.mem_object_type
        self.description.type = types.IMAGE2D if is_flat else types.IMAGE3D
        self.description.depth = 1 if is_flat else shape[0]
        self.description.height, self.description.width = shape[-2:]

    cdef void measure(self, size_t *region) noexcept nogil:
        region[0], region[1] = self.description.width, self.description.height
        region[2] = self.description.depth


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class Request:
    cdef int64_t nbytes
    # The least capacity. It may exceed `nbytes`, to leave room for growth.
    cdef int64_t least
    cdef int64_t kind
    cdef ImageType image
    # That of the block's first command.
    cdef Queue queue
    cdef bint is_lent
    # Not 0 for a plain buffer, which belongs to no queue and so can be ordered behind nothing.
    cdef int plain_flags
    # Whether the cache has been told that no free block serves it.
    cdef bint has_missed
    # When memory is short, a new block is not rounded up, and later any busy one will do.
    cdef bint is_exact
    cdef bint takes_busy
    # None for a new owner. Else the spilled block that is to get the memory, of at most `most`
    # bytes. That must be idle, or the copy back would stand behind the user's commands.
    cdef DeviceBlock spilled
    cdef int64_t most


cdef Request new_request(int64_t nbytes, int64_t least, Queue queue, ImageType image):
    cdef Request request = Request.__new__(Request)
    request.nbytes, request.least, request.queue = nbytes, max(nbytes, least), queue
    request.image, request.kind = image, 0 if image is None else image.kind
    return request
