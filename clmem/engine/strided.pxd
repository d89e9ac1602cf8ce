cimport cython
from libc.stdint cimport int32_t, int64_t

from .layouts cimport Layout
from .opencl cimport cl_kernel


# kernels/strided.cl declares these two as well.
cdef struct Axis:
    int64_t extent
    # Its strides in the target and in the source, in bytes.
    int64_t to
    int64_t from_


# A visit of all the elements of a target and a source, in words of up to 16 bytes.
cdef struct Walk:
    # The bytes at which the first word lies.
    int64_t to
    int64_t from_
    # How many words there are, and how many of them each work item copies.
    int64_t words
    int64_t run
    int32_t word_size
    int32_t axis_count
    # Innermost first. There is room for all that a shape can have, and for an element's bytes.
    Axis axes[33]


cdef walk_bytes(Walk *walk, Layout layout, tuple to_strides, tuple from_strides)
cdef void widen_words(Walk *walk, int64_t widest) noexcept


@cython.final
cdef class StridedKernel:
    cdef object __weakref__
    # They hold `kernel`.
    cdef object owners
    cdef cl_kernel kernel
    cdef size_t group_size


cpdef StridedKernel strided_kernel(context, device)
