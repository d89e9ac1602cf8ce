# Makes programs and kernels. A daemon thread that did so in pyopencl would crash the exit.

def compile_program(context, device, str source, str options):
    """Return a ``pyopencl.Program``, its log, and an error unless it has compiled."""
    cdef bytes encoded_source = source.encode(), encoded_options = options.encode()
    cdef const char *text = encoded_source
    cdef const char *flags = encoded_options
    cdef size_t length = len(encoded_source)
    cdef cl_device target = address_of(device)
    cdef cl_int code = 0
    require_unforked()
    cdef cl_program program = api.CreateProgramWithSource(
        address_of(context), 1, &text, &length, &code
    )
    check(code, "clCreateProgramWithSource")
    wrapper = cl.Program.from_int_ptr(<size_t>program, retain=False)
    enter_driver()
    with nogil:
        code = api.BuildProgram(program, 1, &target, flags, NULL, NULL)
        leave_driver()
    log = wrapper.get_build_info(device, cl.program_build_info.LOG).strip()
    error = driver_error(code, describe_error(code, "clBuildProgram")) if code else None
    return wrapper, log, error


@cython.final
cdef class DriverKernel:
    """A new kernel object: the one of this name in a program, or the clone of a kernel."""

    cdef cl_kernel kernel

    def __init__(self, origin, str name):
        cdef cl_int code = 0
        if isinstance(origin, (DriverKernel, cl.Kernel)):
            self.kernel = api.CloneKernel(address_of(origin), &code)
        else:
            self.kernel = api.CreateKernel(address_of(origin), name.encode(), &code)
        check(code, "clCreateKernel")

    def __dealloc__(self):
        release_blocking(api.ReleaseKernel, self.kernel)

    @property
    def int_ptr(self):
        return <size_t>self.kernel

    @property
    def argument_count(self):
        cdef cl_uint count = 0, query = cl.kernel_info.NUM_ARGS
        check(api.GetKernelInfo(self.kernel, query, sizeof(count), &count, NULL), "clGetKernelInfo")
        return count

    def argument_info(self, cl_uint index):
        """Return its name, type name, address space, qualifiers and access, if they are known."""
        cdef size_t size = 0
        cdef bytearray answer
        info, answers = cl.kernel_arg_info, []
        for query in (
            info.NAME, info.TYPE_NAME, info.ADDRESS_QUALIFIER, info.TYPE_QUALIFIER,
            info.ACCESS_QUALIFIER,
        ):
            code = api.GetKernelArgInfo(self.kernel, index, query, 0, NULL, &size)
            if code == cl.status_code.KERNEL_ARG_INFO_NOT_AVAILABLE:
                return None
            answer = bytearray(size)
            if not code:
                code = api.GetKernelArgInfo(self.kernel, index, query, size, <char *>answer, NULL)
            check(code, "clGetKernelArgInfo")
            answers.append(answer)
        texts = [answer.decode(errors="replace").rstrip("\0") for answer in answers[:2]]
        return (*texts, *[int.from_bytes(answer, sys.byteorder) for answer in answers[2:]])

    def group_info(self, device, cl_uint query):
        """Return three sizes. Where the answer is one, it is the first."""
        cdef size_t sizes[3]
        sizes[:] = [0, 0, 0]
        code = api.GetKernelWorkGroupInfo(
            self.kernel, address_of(device), query, sizeof(sizes), sizes, NULL
        )
        check(code, "clGetKernelWorkGroupInfo")
        return tuple(sizes)
