# Makes a call of a compiled class call a function instead, which Python code cannot arrange.
#
# A call of a class goes to the class's vectorcall slot if that is set, and otherwise to its
# metaclass. Changing those two leaves the class in place, under every name that it was imported by.

cdef extern from "Python.h":
    """
    #define clmem_own_call(cls) ((void **)((char *)(cls) + Py_TYPE(cls)->tp_vectorcall_offset))
    #define clmem_metaclass_call(cls) ((void **)&Py_TYPE(cls)->tp_call)
    """
    void **own_call "clmem_own_call" (object cls)
    void **metaclass_call "clmem_metaclass_call" (object cls)
    object PyObject_Call(object function, object arguments, PyObject *keywords)

ctypedef object (*Call)(object, object, PyObject *)

# For each class: the function, and what its vectorcall slot held before.
cdef dict diverted = {}
cdef Call call_any_class = <Call>metaclass_call(object)[0]


cdef object call_class(cls, arguments, PyObject *keywords):
    if cls in diverted:
        return PyObject_Call(diverted[cls][0], arguments, keywords)
    return call_any_class(cls, arguments, keywords)


def divert_constructor(cls, function):
    """`cls` is one of pyopencl's. Its subclasses are not affected."""
    restore_constructor(cls)
    diverted[cls] = function, <size_t>own_call(cls)[0]
    own_call(cls)[0], metaclass_call(cls)[0] = NULL, <void *>call_class


def restore_constructor(cls):
    if cls in diverted:
        own_call(cls)[0] = <void *><size_t>diverted.pop(cls)[1]
        if not diverted:
            metaclass_call(cls)[0] = <void *>call_any_class
