# pyopencl's classes and functions. Declared as a type, a class makes `isinstance` a test in C.

cdef type PyopenclArray = <type>Array
cdef type PyopenclBuffer = <type>cl.Buffer
cdef type PyopenclEvent = <type>cl.Event
cdef type PyopenclImage = <type>cl.Image
cdef type PyopenclKernel = <type>cl.Kernel
cdef type CommandQueue = <type>cl.CommandQueue
cdef type LocalMemory = <type>cl.LocalMemory
cdef type MemoryHolder = <type>cl.MemoryObjectHolder
cdef type Sampler = <type>cl.Sampler
cdef type UserEvent = <type>cl.UserEvent

cdef object WRAP_MEMORY = cl.MemoryObject.from_int_ptr
cdef object WRAP_QUEUE = cl.CommandQueue.from_int_ptr
cdef object QUERY_MEMORY = cl.MemoryObjectHolder.get_info
cdef object RELEASE_MEMORY = cl.MemoryObject.release
cdef object CUT_REGION = cl.Buffer.get_sub_region
cdef object SLICE_REGION = cl.Buffer.__getitem__
cdef object SET_IMAGE_BUFFER = cl.ImageDescriptor.buffer.fset
cdef object MAKE_USER_EVENT = cl.UserEvent.__init__
cdef tuple ALIAS_MAKERS = (MAKE_IMAGE, WRAP_MEMORY, cl.Image.get_image_info)
cdef tuple QUEUE_MAKERS = (cl.CommandQueue.__init__, WRAP_QUEUE)


cdef class NoSvm:
    """Stands for the classes that pyopencl lacks where it is built for OpenCL 1.2."""


cdef type SvmPointer = <type>getattr(cl, "SVMPointer", NoSvm)
cdef type SvmArray = <type>getattr(cl, "SVM", NoSvm)
