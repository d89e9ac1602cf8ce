"""Holds the events of commands until they have ended, and then gives their times.

It is apart from a pool's tracker, so that it can take other code's commands too, and so that
watching a command changes nothing about when its memory is reused.
"""

cimport cython
from libc.stdint cimport uint64_t

from .opencl cimport (
    EVENT_QUEUE,
    EVENT_STATUS,
    PROFILING_END,
    PROFILING_QUEUED,
    PROFILING_START,
    QUEUE_OUT_OF_ORDER,
    QUEUE_PROFILING,
    QUEUE_PROPERTIES,
    QUEUED,
    Event,
    address_of,
    api,
    cl_flags,
    cl_int,
)
from .system cimport wake_worker


def place_of(queue):
    """Return the addresses of a queue's context and device, and the device's name."""
    device = queue.device
    return queue.context.int_ptr, device.int_ptr, device.name.strip()


@cython.no_gc
@cython.final
cdef class Entry:
    """One command. Its `times` are the device's, in ns, or None: when queued, started and ended."""

    # It holds nothing if the driver has refused that. Then the command counts as ended, untimed.
    cdef Event event
    cdef readonly object place
    cdef readonly size_t queue
    cdef readonly bint is_own, in_order, is_profiled
    # Its category, its name, and the bytes that it moves or None.
    cdef readonly tuple label
    # By `perf_counter`, just before the driver's call.
    cdef readonly double enqueued_at
    cdef readonly cl_int status
    cdef readonly tuple times

    cdef bint has_ended(self) except -1:
        """A refusal to say, as from a lost context, counts as a failure."""
        if self.event.event == NULL:
            return True
        cdef cl_int code = api.GetEventInfo(
            self.event.event, EVENT_STATUS, sizeof(self.status), &self.status, NULL
        )
        self.status = code or self.status
        if self.status == 0 and self.is_profiled:
            start, end = self.time(PROFILING_START), self.time(PROFILING_END)
            if 0 < start <= end:
                self.times = self.time(PROFILING_QUEUED), start, end
        return self.status <= 0

    cdef uint64_t time(self, int query) noexcept:
        cdef uint64_t time = 0
        api.GetEventProfilingInfo(self.event.event, query, sizeof(time), &time, NULL)
        return time

    def flush(self):
        """Have its queue start. The event is asked for that, since the user may have dropped it."""
        cdef cl_queue queue = NULL
        if self.event.event != NULL:
            api.GetEventInfo(self.event.event, EVENT_QUEUE, sizeof(queue), &queue, NULL)
        if queue != NULL:
            api.Flush(queue)


cdef class CommandLog:
    """Any thread may add to it, but only one at a time may take from it."""

    def __init__(self):
        self.entries = []

    cdef add(
        self, cl_event event, cl_queue queue, bint is_own, place, tuple label, double enqueued_at
    ):
        """The command is enqueued, so no refusal may raise: its caller would enqueue it again."""
        cdef Entry entry = Entry.__new__(Entry)
        cdef cl_flags properties = QUEUE_PROFILING
        api.GetCommandQueueInfo(queue, QUEUE_PROPERTIES, sizeof(properties), &properties, NULL)
        entry.place, entry.label, entry.event = place, label, Event.__new__(Event)
        entry.queue, entry.is_own, entry.enqueued_at = <size_t>queue, is_own, enqueued_at
        entry.in_order = not properties & QUEUE_OUT_OF_ORDER
        entry.is_profiled = properties & QUEUE_PROFILING
        if not api.RetainEvent(event):
            entry.event.event, entry.status = event, QUEUED
        self.entries.append(entry)
        wake_worker()

    def add_foreign(self, event, queue, place, tuple label not None, double enqueued_at):
        """Add a command that other code has enqueued through pyopencl."""
        self.add(address_of(event), address_of(queue), False, place, label, enqueued_at)

    def take_ended(self):
        cdef list ended = [], unfinished = []
        cdef set held_up = set()
        cdef Entry entry
        # A finalizer may add more at any point.
        cdef list seen = list(self.entries)
        for entry in seen:
            if not (held_up and entry.queue in held_up) and entry.has_ended():
                ended.append(entry)
            else:
                unfinished.append(entry)
                if entry.in_order:
                    held_up.add(entry.queue)
        self.entries[: len(seen)] = unfinished
        return ended

    def unfinished(self):
        """Return the entries that are left, each with the status that it was last seen to have."""
        return list(self.entries)
