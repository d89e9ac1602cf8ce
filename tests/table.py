"""Puts Python functions between the engine and the real driver, through its function table.

A wrapper runs wherever the engine calls: under a pool's lock, on the worker, and with the GIL
given up by its caller. An exception in one cannot reach the test, so `intercept` raises it later.
"""

import contextlib
import ctypes

from clmem.engine import driver_functions, use_functions

_TYPES = {"p": ctypes.c_size_t, "u": ctypes.c_uint32, "i": ctypes.c_int32, "q": ctypes.c_uint64}
# The result and the arguments. A pointer or a size is p, and a wait list with its event is upp.
_SIGNATURES = {
    "clCreateCommandQueue": "p ppqp",
    "clCreateBuffer": "p pqppp",
    "clCreateSubBuffer": "p pqupp",
    "clCreateImage": "p pqpppp",
    "clCreateProgramWithSource": "p puppp",
    "clBuildProgram": "i pupppp",
    "clCreateKernel": "p ppp",
    "clCloneKernel": "p pp",
    "clGetKernelInfo": "i puppp",
    "clGetKernelArgInfo": "i puuppp",
    "clGetKernelWorkGroupInfo": "i ppuppp",
    "clGetCommandQueueInfo": "i puppp",
    "clGetMemObjectInfo": "i puppp",
    "clGetEventInfo": "i puppp",
    "clGetEventProfilingInfo": "i puppp",
    "clSetKernelArg": "i pupp",
    "clSetKernelArgSVMPointer": "i pup",
    "clWaitForEvents": "i up",
    "clSetEventCallback": "i pipp",
    "clEnqueueMarkerWithWaitList": "i pupp",
    "clEnqueueBarrierWithWaitList": "i pupp",
    "clEnqueueNDRangeKernel": "i ppupppupp",
    "clEnqueueFillBuffer": "i ppppppupp",
    "clEnqueueCopyBuffer": "i ppppppupp",
    "clEnqueueCopyBufferToImage": "i ppppppupp",
    "clEnqueueCopyImageToBuffer": "i ppppppupp",
    "clEnqueueReadBuffer": "i ppupppupp",
    "clEnqueueWriteBuffer": "i ppupppupp",
    "clEnqueueReadBufferRect": "i ppuppppppppupp",
    "clEnqueueWriteBufferRect": "i ppuppppppppupp",
    "clEnqueueReadImage": "i ppupppppupp",
    "clEnqueueWriteImage": "i ppupppppupp",
    "clEnqueueMapBuffer": "p ppuqppuppp",
    "clEnqueueUnmapMemObject": "i pppupp",
}
NO_MEMORY = -4

_ADDRESSES = driver_functions()
_wrappers, _errors = {}, []


def _types(name):
    return [_TYPES[code] for code in _SIGNATURES.get(name, "i p").replace(" ", "")]


# The driver's own functions. They take and return integers.
REAL = {name: ctypes.CFUNCTYPE(*_types(name))(at) for name, at in _ADDRESSES.items() if at}


def refuse(name, arguments, code=NO_MEMORY):
    """Return what a wrapper must, for the call to fail with `code`."""
    if _types(name)[0] is ctypes.c_int32:
        return code
    ctypes.c_int32.from_address(arguments[-1]).value = code
    return 0


def _entry(name):
    def call(*arguments):
        try:
            return _wrappers.get(name, REAL[name])(*arguments)
        except BaseException as error:
            _errors.append(error)
            return refuse(name, arguments, -30)

    return ctypes.CFUNCTYPE(*_types(name))(call)


# These are never freed: another thread may still be inside one when an interception ends.
_ENTRIES = {name: _entry(name) for name in REAL}


def _install(wrappers):
    global _wrappers
    _wrappers = wrappers
    entries = {name: ctypes.cast(_ENTRIES[name], ctypes.c_void_p).value for name in wrappers}
    use_functions(_ADDRESSES | entries)


@contextlib.contextmanager
def intercept(**wrappers):
    """Have the engine call these in place of the OpenCL functions that they are named for."""
    outer = _wrappers
    _install(outer | wrappers)
    try:
        yield
    finally:
        _install(outer)
    if _errors:
        error, _errors[:] = _errors[0], []
        raise error


def on_the_device():
    """Return a context manager in which any transfer to or from the host is an error."""

    def forbidden(*arguments):
        raise AssertionError("Bytes crossed between the host and the device.")

    return intercept(**{name: forbidden for name in REAL if "Read" in name or "Write" in name})
