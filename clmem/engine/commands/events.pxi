# The event of an `_async` copy: pyopencl's own, but with clmem's wait.

cdef extern from *:
    """
    static void clmem_free_as_base(PyObject *cls) {
        PyTypeObject *type = (PyTypeObject *)cls;
        if (!PyType_IS_GC(type->tp_base)) {
            type->tp_flags &= ~Py_TPFLAGS_HAVE_GC;
            type->tp_free = type->tp_base->tp_free;
        }
    }
    """
    void free_as_base "clmem_free_as_base" (object cls)


# The pool and the command of each CopyEvent, by its id, since it has no room for attributes.
cdef dict commands = {}


class CopyEvent(cl.Event):
    __slots__ = ()

    def wait(self):
        """Wait for the copy. Raise DeviceError if it, or what it depended on, has failed."""
        cdef PoolState state
        state, command = commands[id(self)]
        try:
            wait(state.tracker, command)
        finally:
            state.drain()  # The thread that retired the copy may not have dropped its array yet.

    def __del__(self):
        commands.pop(id(self), None)


# pyopencl cannot make an event of a subclass, so one that it has made changes its class. Python
# allows that only between classes whose objects are freed alike, and puts every new class under
# the garbage collector. This one adds no field, and so has no need of that.
free_as_base(CopyEvent)


cdef object copy_event(Operation operation):
    """Return the event of an operation that shares one, as a CopyEvent."""
    event = operation.event
    event.__class__ = CopyEvent
    commands[id(event)] = operation.state, operation.command
    return event
