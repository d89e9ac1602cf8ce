# What every round of an unchanged program calls under `install`. Python does the unusual cases.

cdef object Context = cl.Context
cdef frozenset ACCESS_FLAGS = frozenset(
    int(getattr(cl.mem_flags, name)) for name in ("READ_WRITE", "READ_ONLY", "WRITE_ONLY")
)


@cython.final
cdef class BufferConstructor:
    """Stands for ``pyopencl.Buffer``. `engines` are by the address of their context."""

    cdef object buffer_type, construct
    cdef dict engines

    def __init__(self, buffer_type, dict engines, construct):
        self.buffer_type, self.engines, self.construct = buffer_type, engines, construct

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
        loan = engine.lend_plain(size, flags, None)
        return None if loan is None else lent_buffer(self.buffer_type, loan, flags)


@cython.final
cdef class Enqueue:
    """Stands for one of pyopencl's enqueue functions.

    `checked` does too, and is called where the driver would miss the end of a lent buffer.
    """

    cdef dict __dict__
    cdef object original, checked, pools, mark

    def __init__(self, original, checked, pools):
        self.original, self.checked, self.pools = original, checked, pools
        self.mark = pools.queues.mark

    def __call__(self, *args, **kwargs):
        queue = args[0] if args else kwargs.get("queue")
        if getattr(queue, "_clmem_mark", None) is not self.mark:
            self.pools.queues.learn(queue)
        enqueue = self.original
        if self.checked is not enqueue and (has_spare(args) or has_spare(kwargs.values())):
            enqueue = self.checked
        try:
            return enqueue(*args, **kwargs)
        except cl.MemoryError:
            # A driver may allocate at the first command, and miss the memory that a pool keeps.
            if not self.pools.free_idle():
                raise
        return enqueue(*args, **kwargs)


cdef bint has_spare(arguments) except -1:
    for argument in arguments:
        if getattr(argument, "_may_have_spare", False):
            return True
    return False
