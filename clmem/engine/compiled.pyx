"""The engine's one extension module. Its parts share a namespace, and these imports.

A part may use only the names of those that are included before it. compiled.pyi lists what Python
may call.
"""

cimport cython
cimport numpy as cnp
from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_FillInfo, PyBuffer_Release, PyObject_GetBuffer
from cpython.exc cimport PyErr_CheckSignals
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.ref cimport Py_DECREF, Py_INCREF, Py_REFCNT, PyTypeObject
from cpython.time cimport perf_counter
from libc.math cimport isinf
from libc.stdint cimport INT64_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, memmove

import contextlib
import ctypes
import dataclasses
import functools
import gc
import itertools
import math
import numbers
import operator
import os
import runpy
import struct
import sys
import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Iterable
from types import MethodType

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from ..errors import (
    HOW_TO_APPLY,
    ArgumentError,
    BadIndexError,
    ClosedError,
    ClosedHandleError,
    DeviceError,
    DriverShortageError,
    Error,
    LaunchResourcesError,
    OutOfMemoryError,
    RegionError,
    ReleasedError,
    ResizedError,
)
from ..layout import (
    MOST_AXES,
    checked_layout,
    describe_layout,
    element_number,
    element_of,
    mismatch_error,
)
from ..loader import opencl_libraries
from ..private import (
    ARGUMENT_SETTERS,
    ARRAY_CONTEXT,
    ARRAY_QUEUE,
    ENQUEUE_FUNCTIONS,
    MAKE_IMAGE,
    invalid_value,
)
from ..shipped import kernel_path
from ..sizes import parse_size
from ..stats import Stats
from ..strides import c_strides, overlap

cnp.import_array()

include "driver/process.pxi"
include "driver/signals.pxi"
include "driver/clock.pxi"
include "driver/worker_signals.pxi"
include "driver/lock.pxi"
include "driver/traits.pxi"
include "driver/pyopencl_types.pxi"
include "driver/diversions.pxi"
include "driver/user_events.pxi"
include "driver/functions.pxi"
include "driver/calls.pxi"
include "driver/references.pxi"
include "driver/shared_events.pxi"
include "driver/wait_threads.pxi"
include "driver/resets.pxi"
include "driver/profiling.pxi"
include "driver/compiler.pxi"
include "driver/foreign_queues.pxi"

include "policy/blocks.pxi"
include "policy/repeats.pxi"
include "policy/cache.pxi"

include "host/stacks.pxi"
include "host/copy_threads.pxi"
include "host/chunks.pxi"
include "host/heap.pxi"

include "order/queues.pxi"
include "order/gates.pxi"
include "order/uses.pxi"
include "order/retirement.pxi"
include "order/lost_commands.pxi"
include "order/tracker.pxi"
include "order/waiting.pxi"
include "order/own_queues.pxi"

include "memory/peak.pxi"
include "memory/inventory.pxi"
include "memory/requests.pxi"
include "memory/fences.pxi"
include "memory/loans.pxi"
include "memory/returns.pxi"
include "memory/allocator.pxi"

include "pool/state.pxi"
include "pool/pinning.pxi"

include "handles/layouts.pxi"
include "handles/handles.pxi"
include "handles/leases.pxi"
include "handles/containers.pxi"
include "handles/indexing.pxi"
include "handles/host_arrays.pxi"

include "commands/wait_lists.pxi"
include "commands/exchanges.pxi"
include "commands/foreign_arrays.pxi"
include "commands/operation.pxi"
include "commands/events.pxi"
include "commands/strided.pxi"
include "commands/rectangles.pxi"
include "commands/device_copies.pxi"
include "commands/sequences.pxi"
include "commands/copies.pxi"
include "commands/transfers.pxi"
include "commands/first_contents.pxi"
include "commands/borrowing.pxi"
include "commands/resizing.pxi"

include "watching/queues.pxi"
include "watching/commands.pxi"
include "watching/aliases.pxi"
include "watching/watchers.pxi"
include "watching/patches.pxi"

include "launch/geometry.pxi"
include "launch/values.pxi"
include "launch/kernels.pxi"
include "launch/arguments.pxi"
include "launch/sub_buffers.pxi"
include "launch/views.pxi"
include "launch/launch.pxi"

include "spilling/spilling.pxi"
include "spilling/host_copies.pxi"
include "spilling/residency.pxi"
include "spilling/mover.pxi"

include "api/reads.pxi"
include "api/inspection.pxi"
include "api/engine.pxi"
include "api/apply.pxi"
include "api/front.pxi"
include "api/rounds.pxi"
include "api/streams.pxi"
include "api/unchanged.pxi"
include "api/exit.pxi"
