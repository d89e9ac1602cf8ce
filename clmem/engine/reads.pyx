"""Reads into new arrays that are started now, and waited for later."""

cimport cython
cimport numpy as cnp

from .host_copies cimport contents_of
from .opencl cimport set_callback
from .system cimport set_signal, worker_hurry
from .transfers cimport assign, new_result, start_read
from .waiting cimport wait

import numpy as np

cnp.import_array()


@cython.no_gc
cdef class Read:
    """It holds no device memory, and does not keep the pool open."""

    cpdef cnp.ndarray result(self):
        """Return the array once it is filled. Raise DeviceError if its contents are lost."""
        if self.command is not None:
            wait(self.state, self.command)
        return self.array

    def is_over(self):
        """Return whether `result` would return or raise at once, as far as the books know."""
        cdef Command command = self.command
        if command is None or command.event == NULL:
            return True
        if command.gates is None and command.after is None:
            return False
        self.state.lock.acquire()
        try:
            # NVIDIA passes a failure on to the commands that wait for it only later.
            return command.event == NULL or command.failed_status() != 0
        finally:
            self.state.unlock()

    def watch(self):
        """Make sure that the read runs, and have the driver hurry the worker when it ends."""
        if self.command is None:
            return
        self.state.lock.acquire()
        try:
            if self.command.event != NULL:
                self.command.queue.flush()
                # If the driver refuses, the worker's slow looks will do.
                set_callback(self.command.event, worker_hurry)
            # Where callbacks come late, it has to start looking.
            if not self.state.traits.calls_back_promptly or self.command.event == NULL:
                set_signal(worker_hurry)
        finally:
            self.state.unlock()


cdef Read begin_read(Handle handle, Layout layout, Queue queue, list gates):
    """Enqueue a read of a checked handle, with no flush."""
    cdef Read read = Read.__new__(Read)
    cdef cnp.ndarray contents = contents_of(handle, layout) if gates is None else None
    read.state = handle.state
    if contents is not None:
        read.array = np.empty(layout.shape, layout.dtype)
        assign(read.state.copier, read.array, contents)
    else:
        read.array = new_result(read.state, layout)
        if layout.nbytes:
            read.command = start_read(handle, layout, queue, read.array, gates)
    return read
