# The pyopencl events that clmem gives to its callers.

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

cdef object wrap_event = cl.Event.from_int_ptr
# What each HoldingEvent keeps alive, by its id, since it has no room for attributes.
cdef dict event_holdings = {}


class HoldingEvent(cl.Event):
    __slots__ = ()

    def __del__(self):
        event_holdings.pop(id(self), None)


# pyopencl cannot make an event of a subclass, so one that it has made changes its class. Python
# allows that only between classes whose objects are freed alike, and puts every new class under
# the garbage collector. This one adds no field, and so has no need of that.
free_as_base(HoldingEvent)


cdef object share_event(cl_event event, HeldQueue queue, Traits *traits):
    wrapper = wrap_event(<size_t>event)
    if traits.events_need_queue:
        wrapper.__class__ = HoldingEvent
        event_holdings[id(wrapper)] = queue
    return wrapper
