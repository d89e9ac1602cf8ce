"""The parts of one pool, its lock, and the steps that involve several of them."""

cimport cython

from .blocks cimport MOST_BYTES
from .command_log cimport CommandLog
from .gates cimport release_failed_events
from .opencl cimport READ_WRITE, address_of, api, check, release_blocking
from .system cimport is_finalizing, nap, require_unforked, require_usable, wake_worker

import dataclasses
import weakref

import pyopencl as cl

from ..errors import ArgumentError
from .command_log import place_of

cdef list states = []
cdef object CommandQueue = cl.CommandQueue


def pool_states():
    # A slice or a sum takes the length first, and may then start the collector, whose finalizers
    # may change the list.
    return list(states)


@cython.no_gc
cdef class PoolState:
    """It outlives the pool, until the last command has ended.

    Its methods take the lock if they need it, unless they say otherwise.
    """

    def __init__(
        self, engine, queue, traits, limit, host_limit, spills, tracks, guard, copy_threads
    ):
        require_unforked()
        self.context, self.device = address_of(queue.context), address_of(queue.device)
        self.traits, self.place = dataclasses.asdict(traits), place_of(queue)
        self.device_name = self.place[2]
        self.tracks, self.command_logs = tracks, ()
        self.limit, self.host_limit = limit, host_limit
        self.engine, self.lock = weakref.ref(engine), Lock()
        self.is_checked, self.spills, self.waiters = guard > 0, spills, []
        self.undelivered = set()
        self.cache = Cache(limit, traits.largest_allocation)
        self.inventory = Inventory(self.cache, spills, tracks)
        self.tracker = Tracker(self.inventory, self.traits.failure_breaks_order)
        self.own_queues = OwnQueues(self.tracker, queue)
        self.returns = Returns(self.inventory, self.tracker, self.traits)
        self.allocator = Allocator(self.returns, <size_t>self.context, self.traits, guard)
        self.heap = Heap(
            min(host_limit, MOST_BYTES), traits.largest_allocation, traits.alignment, tracks
        )
        self.copier = Copier(copy_threads)
        address = queue.int_ptr
        check(api.RetainContext(self.context), "clRetainContext")
        states.append(self)
        wake_worker()  # It frees this, should the next call fail.
        self.main_queue = self.returns.learn_queue(address)

    cdef unlock(self):
        """Release the lock, and then all that may block or run Python code as it goes."""
        self.lock.release()
        if self.inventory.discarded:
            self.inventory.release_discarded()
        while self.heap.unpinned:
            self.heap.unpinned.pop()
        while self.returns.forgotten:
            (<Queue>self.returns.forgotten.pop()).release(self.traits.queue_grace)
        while self.tracker.trash:
            self.tracker.trash.pop()

    cpdef require_open(self):
        require_usable(self.is_closed)

    def attach_command_log(self, CommandLog log not None):
        self.command_logs = (*self.command_logs, log)

    def detach_command_log(self, log):
        self.command_logs = tuple([other for other in self.command_logs if other is not log])

    cdef log(self, cl_event event, Queue queue, tuple label, double enqueued_at):
        for log in self.command_logs:
            (<CommandLog>log).add(event, queue.queue, queue.is_own, self.place, label, enqueued_at)

    cdef Queue queue_for(self, wrapper):
        """Return what the pool knows about a user's queue. It is known from now on."""
        if type(wrapper) is Queue:  # The engine's own callers may have that already.
            return wrapper
        if not isinstance(wrapper, CommandQueue):
            raise ArgumentError(
                f"queue must be a pyopencl.CommandQueue, not {type(wrapper).__name__}."
            )
        address = wrapper.int_ptr
        cdef Queue queue = self.returns.known_queues.get(address)
        if queue is not None and queue.is_ordered and queue.last_marker is None:
            return queue
        self.require_open()
        if address_of(wrapper.context) != self.context or address_of(wrapper.device) != self.device:
            raise ArgumentError(
                f"The queue is on {wrapper.device.name.strip()} in {wrapper.context!r}, but the "
                f"pool is on {self.device_name} in <pyopencl.Context at {<size_t>self.context:#x}>."
                " Make it with pyopencl.CommandQueue(pool.context, pool.device)."
            )
        self.lock.acquire()
        try:
            self.require_open()
            return self.returns.learn_queue(address)
        finally:
            self.unlock()

    cdef Queue take_stream_queue(self):
        self.lock.acquire()
        try:
            return self.own_queues.take_for_stream()
        finally:
            self.unlock()

    cdef note_undelivered(self, list reads):
        self.undelivered.update(reads)

    cdef note_delivered(self, list reads):
        self.undelivered.difference_update(reads)

    cdef DeviceBlock allocate(self, Request request):
        """Return a free or a new block, or None at the limit."""
        cdef DeviceBlock block
        self.lock.acquire()
        try:
            self.require_open()
            block = self.allocator.reuse(request)
            if block is None:
                block = self.allocator.make_room(request)
        finally:
            self.unlock()
        return self.grow(request, False) if block is None else block

    cdef DeviceBlock reuse(self, Request request, bint takes_busy):
        cdef Allocator allocator = self.allocator
        self.lock.acquire()
        try:
            self.require_open()
            return allocator.reuse_any(request) if takes_busy else allocator.reuse(request)
        finally:
            self.unlock()

    cdef DeviceBlock grow(self, Request request, bint exact):
        cdef DeviceBlock block
        while True:
            self.lock.acquire()
            try:
                self.require_open()
                block = self.allocator.grow(request, exact)
                if block is not None or not self.inventory.discarded_bytes:
                    return block
            finally:
                self.unlock()
            if not self.await_discarded():
                return None

    cdef bint await_discarded(self) except -1:
        """Give a thread that is releasing memory a moment. Return False if it never will."""
        if self.inventory.discarded_bytes:
            if is_finalizing():
                return False
            nap()
        return True

    cdef catch_up(self):
        """Bring the books up to date with releases and with the device. Needs the lock."""
        self.returns.drain(True)
        self.returns.fence()
        self.tracker.retire_all()
        self.returns.review_loans()
        self.returns.forget_dropped_queues()
        self.heap.continue_trim()
        release_failed_events()

    cdef drain(self):
        self.lock.acquire()
        try:
            self.returns.drain()
        finally:
            self.unlock()

    cpdef refresh(self):
        self.lock.acquire()
        try:
            self.catch_up()
        finally:
            self.unlock()

    cpdef refresh_pinned(self):
        """Learn which transfers of the pinned memory have ended, in whichever pool."""
        cdef PoolState state
        require_unforked()
        if self.spills:
            self.drain()  # A released buffer may have a pinned host copy.
        for state in pool_states():
            if self.heap.pending:
                state.lock.acquire()
                try:
                    state.tracker.retire_all()
                finally:
                    state.unlock()
        if self.heap.keep >= 0:
            self.lock.acquire()
            try:
                self.heap.continue_trim()
            finally:
                self.unlock()

    cpdef close(self):
        """Kill the handles, and free each block now or when its commands end."""
        self.lock.acquire()
        try:
            if not self.is_closed:
                self.is_closed = True
                self.own_queues.close()
                self.returns.close()
                self.heap.close()
                self.copier.close()
                wake_worker()
            self.catch_up()
        finally:
            self.unlock()

    cdef bint free_if_done(self) except -1:
        """Forget a closed pool that has nothing left, and return whether it is gone."""
        if not self.is_closed or self.lock.holder or self.tracker.is_busy():
            return False
        if self.inventory.blocks:
            return False
        if self in states:
            states.remove(self)
            self.strided_kernel = None
            self.returns.forget_all_queues()
            self.tracker.release_queues(self.traits.queue_grace)
            release_blocking(api.ReleaseContext, self.context)
        return True

    def expire_after(self, double seconds, on_empty):
        """From now on, give back each block that has been idle for this long.

        The worker calls `on_empty`, without the lock, whenever it finds that no block is left.
        """
        self.expiry, self.on_empty = Expiry(seconds), on_empty
        wake_worker()

    def lend_only_plain(self):
        """Never again make a queue wait for a command that another is given from now on."""
        cdef DeviceBlock block
        if self.lends_plain:
            return
        self.lock.acquire()
        try:
            self.lends_plain = True
            self.returns.drain()
            self.returns.fence()
            for block in list(self.inventory.blocks):
                if block.is_lent and not (block.plain_flags or (block.owners and block.has_handle)):
                    block.set_plain_flags(READ_WRITE)
                    if block.free_list is not None:
                        self.inventory.place(block)
        finally:
            self.unlock()
