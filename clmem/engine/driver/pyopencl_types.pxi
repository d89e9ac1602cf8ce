# pyopencl's classes. Declared as types, they make `isinstance` a quick test in C.

cdef type PyopenclArray = <type>Array
cdef type PyopenclBuffer = <type>cl.Buffer
cdef type PyopenclEvent = <type>cl.Event
cdef type PyopenclImage = <type>cl.Image
cdef type CommandQueue = <type>cl.CommandQueue
cdef type LocalMemory = <type>cl.LocalMemory
cdef type MemoryHolder = <type>cl.MemoryObjectHolder
cdef type Sampler = <type>cl.Sampler
cdef type UserEvent = <type>cl.UserEvent


cdef class NoSvm:
    """Stands for the classes that pyopencl lacks where it is built for OpenCL 1.2."""


cdef type SvmPointer = <type>getattr(cl, "SVMPointer", NoSvm)
cdef type SvmArray = <type>getattr(cl, "SVM", NoSvm)
