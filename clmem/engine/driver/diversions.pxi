# Stands between pyopencl's compiled functions and their callers, which Python code cannot arrange.
#
# A call of an object goes to its vectorcall slot. Changing that slot leaves the object in place,
# under every name that it was imported by. A class whose slot is empty is called by its metaclass.

cdef extern from "Python.h":
    """
    #define clmem_own_call(f) ((void **)((char *)(f) + Py_TYPE(f)->tp_vectorcall_offset))
    #define clmem_metaclass_call(cls) ((void **)&Py_TYPE(cls)->tp_call)
    #define clmem_items(tuple) (((PyTupleObject *)(tuple))->ob_item)
    """
    void **own_call "clmem_own_call" (object function)
    void **metaclass_call "clmem_metaclass_call" (object cls)
    PyObject **items_of "clmem_items" (tuple values)
    object PyObject_Call(object function, object arguments, PyObject *keywords)
    object PyObject_Vectorcall(object function, PyObject **values, size_t flags, PyObject *names)

# The arguments of a call, as Python passes them: those with `names` come last.
cdef struct Call:
    PyObject **values
    size_t flags
    PyObject *names

ctypedef object (*Vectorcall)(object, PyObject **, size_t, PyObject *)
ctypedef object (*ClassCall)(object, object, PyObject *)
ctypedef object (*Watcher)(Diversion, Call *)

cdef dict diversions = {}
# For each class: the function that is called instead, and what its vectorcall slot held before.
cdef dict diverted_classes = {}
cdef ClassCall call_any_class = <ClassCall>metaclass_call(object)[0]


cdef inline Py_ssize_t positional_count(Call *call) noexcept:
    """Python and nanobind each have high bits of their own."""
    return <uint32_t>call.flags


cdef object forward(Call *call, function):
    return PyObject_Vectorcall(function, call.values, positional_count(call), call.names)


cdef Py_ssize_t value_count(Call *call) noexcept:
    return positional_count(call) + (0 if call.names == NULL else len(<tuple>call.names))


cdef tuple unpacked(Call *call):
    """Return a list of the positional arguments, and a dict of the others."""
    cdef Py_ssize_t count = positional_count(call)
    cdef list values = [<object>call.values[index] for index in range(value_count(call))]
    return values[:count], dict(zip(<tuple>call.names, values[count:])) if call.names else {}


@cython.final
@cython.internal
cdef class Diversion:
    """A call of `function` goes to `replacement`, else to `watcher`, else to its own code.

    Calling this goes past the replacement.
    """

    cdef object function
    cdef Vectorcall own_code
    cdef Watcher watcher
    cdef object replacement
    # The watcher's own.
    cdef object context

    def __call__(self, *args, **kwargs):
        return self.call_unpacked(args, kwargs, True)

    def unwatched(self, *args, **kwargs):
        return self.call_unpacked(args, kwargs, False)

    cdef object call_unpacked(self, tuple args, dict kwargs, bint is_watched):
        cdef tuple values = args + tuple(kwargs.values()), names = tuple(kwargs)
        cdef PyObject *keywords = <PyObject *>names if names else NULL
        cdef Call call = Call(items_of(values), len(args), keywords)
        return self.call_watched(&call) if is_watched else self.proceed(&call)

    cdef object call_watched(self, Call *call):
        return self.watcher(self, call) if self.watcher else self.proceed(call)

    cdef object proceed(self, Call *call):
        return self.own_code(self.function, call.values, call.flags, call.names)


cdef object call_diverted(function, PyObject **values, size_t flags, PyObject *names):
    cdef Diversion diversion = <Diversion>diversions[function]
    cdef Call call = Call(values, flags, names)
    replacement = diversion.replacement
    return diversion.call_watched(&call) if replacement is None else forward(&call, replacement)


cpdef Diversion diversion_of(function):
    """A new one changes nothing yet."""
    cdef Diversion diversion = diversions.get(function)
    if diversion is None:
        if type(function).__module__ != "nanobind":
            raise Error(f"clmem cannot watch {function!r}, which is not pyopencl's own function.")
        diversion = Diversion.__new__(Diversion)
        diversion.function, diversion.own_code = function, <Vectorcall>own_call(function)[0]
        diversions[function], own_call(function)[0] = diversion, <void *>call_diverted
    return diversion


cdef object call_class(cls, arguments, PyObject *keywords):
    if cls in diverted_classes:
        return PyObject_Call(diverted_classes[cls][0], arguments, keywords)
    return call_any_class(cls, arguments, keywords)


cdef divert_class(cls, function):
    """`cls` is one of pyopencl's. Its subclasses are not affected."""
    diverted_classes[cls] = function, <size_t>own_call(cls)[0]
    own_call(cls)[0], metaclass_call(cls)[0] = NULL, <void *>call_class


cdef restore_class(cls):
    own_call(cls)[0] = <void *><size_t>diverted_classes.pop(cls)[1]
    if not diverted_classes:
        metaclass_call(cls)[0] = <void *>call_any_class
