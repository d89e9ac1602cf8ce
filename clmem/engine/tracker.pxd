cimport cython

from .inventory cimport Inventory
from .opencl cimport Event, cl_event, cl_int, cl_uint
from .ordering cimport DeviceBlock
from .queues cimport Command, Queue


cdef struct WaitList:
    cl_uint count
    # NULL if there are none.
    cl_event *events


cdef object failure_error(str failure)


@cython.final
cdef class Tracker:
    cdef Inventory inventory
    # Every queue that may have commands in flight.
    cdef list queues
    # Commands in flight that wait for a caller's events, which may fail at any time.
    cdef set gated
    # Those of them that wait for a user event, which is how a failure usually starts.
    cdef set user_gated
    cdef bint failure_breaks_order
    # Objects to drop once no lock is held.
    cdef list trash
    cdef str unreported_failure
    # Whether a command in flight may depend on one that has failed.
    cdef bint has_failed
    # Grows whenever a command is retired: a sign that the queues are moving.
    cdef Py_ssize_t retired
    cdef cl_event *wait_events
    cdef Py_ssize_t wait_room

    cdef WaitList prepare(self, Command command, Command previous) except *
    cdef WaitList wait_list(self, Command command, list after) except *
    cdef check_waits(self, Command command, list after)
    cdef Command mark(self, Queue queue)
    cdef bint may_fail_early(self, Command command, list after) except -1
    cdef mark_unseen(self, Queue queue, bint is_for_user_event)
    cdef Queue add_queue(self, Queue queue)
    cdef remove_queue(self, Queue queue)
    cdef release_queues(self, double grace)
    cdef reserve(self, Py_ssize_t room)
    cdef commit(self, Command command)
    cdef Command fence(self, Queue queue, list blocks)
    cdef add_reader(self, Queue queue, DeviceBlock block, Event event, list gates)
    cdef order_behind(self, Queue queue, list blocks)
    cdef flush(self)
    cdef arm_callbacks(self)

    cdef retire_all(self)
    cdef retire_batch(self, Queue queue)
    cdef retire(self, Queue queue)
    cdef bint retire_up_to(self, Command command) except -1
    cdef bint retire_through(self, Command command) except -1
    cdef end(self, Command command, cl_int status)
    cdef bint is_independent(self, Command command) except -1
    cdef let_go(self, Command command, str failure)
    cdef str take_failure(self)

    cdef bint is_busy(self) noexcept
    cdef list unfinished(self)
    cdef bint is_failing(self, DeviceBlock block) except -1
    cdef bint is_stuck_after_failure(self, Queue queue) except -1
    cdef bint is_order_at_risk(self) except -1
    cdef set gated_queues(self)
    cdef bint is_running(self, int held_status) except -1
