"""Builds programs. A daemon thread inside pyopencl's own build would abort the exit."""

from .opencl cimport address_of, api, check, cl_device, cl_int, cl_program, describe_error
from .system cimport enter_driver, leave_driver, require_unforked

import pyopencl as cl

from .opencl import driver_error


def build(context, device, str source, str options):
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
