from libc.stdint cimport int64_t

from .allocator cimport ImageType
from .layouts cimport Layout
from .opencl cimport cl_mem
from .ordering cimport DeviceBlock
from .queues cimport Queue
from .state cimport PoolState


cdef class Handle:
    cdef object __weakref__
    # Keeps the pool open.
    cdef readonly object _engine
    cdef PoolState state
    # Of the host arrays that it is read into.
    cdef Layout layout
    cdef Queue own_queue
    cdef object queue_wrapper
    cdef bint is_released
    # None for a view, for foreign memory, and for a buffer that has never held a byte.
    cdef DeviceBlock block
    # None in C order with no gaps. Else the elements lie within `span` bytes, of which `behind`
    # come before the first element, on account of negative strides.
    cdef tuple strides
    cdef int64_t span
    cdef int64_t behind
    # Of pitched memory, which a kernel takes with its gaps. Else 0.
    cdef int64_t pitch
    cdef ImageType image

    # A view lives as long as its parent has this layout, and starts this far into its contents.
    cdef Handle parent
    cdef Layout parent_layout
    cdef int64_t offset
    # Memory that the pool does not track. Whoever makes such a handle keeps that alive.
    cdef cl_mem foreign
    # Whether that is all of a pyopencl buffer, which has no shape.
    cdef bint is_raw
    # Whether it is check mode's own view, whose writes don't count as the user's.
    cdef bint is_inspector
    # Whether it shares its block with the owner, and the sub-region if it has only that.
    cdef bint is_sharing
    cdef object region
    # In check mode, once released: where it was allocated and released.
    cdef str release_note

    cdef let_go(self)
    cdef release_with_note(self, str release_note)
    cdef end(self)
    cdef adopt(self, DeviceBlock block)
    cdef void share(self, DeviceBlock block, region=*) noexcept
    cdef set_form(self, int64_t pitch, ImageType image)
    cdef set_strides(self, tuple strides)
    cdef void inspect(self, ImageType image, Queue queue) noexcept
    cdef set_layout(self, Layout layout)
    cdef trade_blocks(self, Handle other)
    cdef bint is_alive(self) noexcept
    cdef DeviceBlock present_block(self)
    cdef int64_t lowest(self) noexcept
    cdef int64_t extent(self) noexcept
    cdef object exact_extent(self)
    cdef bint is_linear(self) noexcept
    cdef bint is_strided(self) noexcept
    cdef tuple geometry(self)
    cdef cl_mem present_memory(self) noexcept
    cdef bint shares_block_with(self, Handle other) noexcept
    cdef bint span_meets(self, Handle other) noexcept
    cdef object dead_error(self, str subject)


cdef Handle new_handle(cls, engine, PoolState state, Layout layout, Queue queue, wrapper)
cdef Handle new_view(cls, Handle source, Layout layout, int64_t offset)
cdef Handle new_foreign(
    engine, PoolState state, cl_mem mem, int64_t offset, Layout layout, tuple strides,
    ImageType image,
)
cpdef require_alive(Handle handle, str subject=*)
