# What every round of an unchanged program calls under `install`. Python does the unusual cases.

cdef object Context = cl.Context
cdef frozenset ACCESS_FLAGS = frozenset(
    int(getattr(cl.mem_flags, name)) for name in ("READ_WRITE", "READ_ONLY", "WRITE_ONLY")
)


@cython.final
cdef class BufferConstructor:
    """Stands for ``pyopencl.Buffer``. `engines` are by the address of their context."""

    cdef object construct
    cdef dict engines

    def __init__(self, dict engines, construct):
        self.engines, self.construct = engines, construct

    def __call__(self, *args, **kwargs):
        buffer = None
        if len(args) + len(kwargs) == 3 and len(args) >= 2:
            buffer = self.serve(args[0], args[1], kwargs.get("size") if kwargs else args[2])
        return self.construct(*args, **kwargs) if buffer is None else buffer

    cdef object serve(self, context, flags, size):
        if not (type(context) is Context and type(flags) is int and type(size) is int):
            return None
        cdef Engine engine = self.engines.get(context.int_ptr)
        if engine is None or engine.state.is_closed or engine.state.traits.limits_constant_blocks:
            return None
        if flags not in ACCESS_FLAGS or size <= 0:
            return None
        memory = engine.lend_plain(size, flags, None)
        return None if memory is None else lent_buffer(memory, flags)


@cython.final
cdef class ArrayConstructor:
    """Stands for the ``__init__`` of a pyopencl array, and gives it its context's pool.

    `pool_for` returns that of a queue or a context, or None.
    """

    cdef dict __dict__
    cdef Patches patches
    cdef object original, pool_for
    cdef dict engines

    def __init__(self, Patches patches, original, dict engines, pool_for):
        self.patches, self.original = patches, original
        self.engines, self.pool_for = engines, pool_for

    def __get__(self, array, cls):
        return self if array is None else MethodType(self, array)

    def __call__(self, array, cq, shape, dtype, order="C", allocator=None, data=None, *args, **kw):
        # One that was handed on from another array stands for None, and may be another context's.
        if allocator is None or (
            isinstance(allocator, PoolFront) and (<PoolFront>allocator).driver_buffer is not None
        ):
            if self.patches.users and data is None:
                allocator = self.choose(cq or kw.get(ARRAY_CONTEXT), kw.get(ARRAY_QUEUE))
        self.original(array, cq, shape, dtype, order, allocator, data, *args, **kw)

    cdef choose(self, place, queue):
        cdef Engine engine = None
        if isinstance(place, CommandQueue):
            engine = self.engines.get(context_of(address_of(place)))
        elif type(place) is Context:
            engine = self.engines.get(place.int_ptr)
        if engine is None or engine.state.is_closed:
            return self.pool_for(queue or place)
        return engine.state.pool()
