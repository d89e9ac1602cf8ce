# The parts of one pool, its lock, and the steps that involve several of them.

# Every pool that is open, or has memory or commands left. Nothing else may free them, least of all
# the end of the interpreter, while a transfer could still be using an array.
cdef list states = []
# A fence is given up once its queue has stood still for this long. Other code may hold it back.
cdef double FINISH_FENCE_SECONDS = 0.05, CLOSE_FENCE_SECONDS = 0.5


def pool_states():
    # A slice or a sum takes the length first, and may then start the collector, whose finalizers
    # may change the list.
    return list(states)


@cython.no_gc
@cython.final
cdef class PoolState:
    """It outlives the pool, until the last command has ended.

    Its methods take the lock if they need it, unless they say otherwise.
    """

    cdef cl_context context
    cdef cl_device device
    cdef Traits traits
    cdef readonly str device_name
    # The addresses of the context and the device, and that name.
    cdef readonly tuple device_key
    # As the user gave them.
    cdef readonly object limit, host_limit
    # A weak reference. The pool closes when nothing refers to its engine any more.
    cdef readonly object engine
    # Another, to the object that users have, once there is one.
    cdef object pool
    # None, or what the worker is to call with this at each visit.
    cdef public object on_visit
    cdef bint is_checked
    cdef readonly bint tracks
    cdef readonly bint spills
    cdef readonly bint is_closed
    # Whether it has been shown the queues that were there before its first loan.
    cdef bint knows_all_queues
    # The GIL guards this.
    cdef Py_ssize_t open_borrows
    # The requests and commands that are short of device memory, oldest first. The GIL guards this.
    cdef readonly list waiters
    # Those of the timelines that are being recorded. The GIL guards this.
    cdef tuple command_logs

    # Guards the parts from `cache` to `allocator`, and their blocks, queues and commands.
    cdef Lock lock
    cdef readonly Cache cache
    cdef Inventory inventory
    cdef Tracker tracker
    cdef Fences fences
    cdef Loans loans
    cdef Returns returns
    cdef Allocator allocator
    cdef readonly Heap heap
    cdef CopyThreads copy_threads
    # None until a copy needs it.
    cdef object strided_kernel
    cdef Queue main_queue
    cdef OwnQueues own_queues
    # The reads of streams whose arrays the user has not been given yet. The GIL guards this.
    cdef set undelivered

    def __init__(
        self, engine, queue, traits, limit, host_limit, spills, tracks, guard, copy_threads
    ):
        require_unforked()
        self.context, self.device = address_of(queue.context), address_of(queue.device)
        self.traits, self.device_key = dataclasses.asdict(traits), device_key_of(queue)
        self.device_name = self.device_key[2]
        self.tracks, self.command_logs = tracks, ()
        self.limit, self.host_limit = limit, host_limit
        self.engine, self.lock = weakref.ref(engine), Lock()
        self.pool = type(None)
        self.is_checked, self.spills, self.waiters = guard > 0, spills, []
        self.undelivered = set()
        self.cache = Cache(limit, traits.largest_allocation)
        self.inventory = Inventory(self.lock, self.cache, spills, tracks)
        self.tracker = Tracker(self.lock, self.traits, self.inventory, self.is_checked)
        self.own_queues = OwnQueues(self.tracker, queue)
        self.fences = Fences(self.inventory, self.tracker)
        self.loans = Loans(self.fences, self.is_checked)
        self.returns = Returns(self.loans)
        self.allocator = Allocator(self.returns, <size_t>self.context, self.traits, guard)
        self.heap = Heap(self.lock, host_limit, traits.largest_allocation, traits.alignment, tracks)
        self.copy_threads = CopyThreads(copy_threads)
        address = queue.int_ptr
        check(api.RetainContext(self.context), "clRetainContext")
        states.append(self)
        wake_worker()  # It frees this, should the next call fail.
        self.main_queue = self.fences.learn_queue(address)
        self.main_queue.is_usable = True

    @property
    def is_simulator(self):
        return self.traits.is_simulator

    @property
    def uses_callbacks(self):
        return self.traits.uses_callbacks

    cpdef require_open(self):
        if self.is_closed or has_forked:
            require_usable(self.is_closed)

    def attach_command_log(self, list log not None):
        self.command_logs = (*self.command_logs, log)

    def detach_command_log(self, log):
        self.command_logs = tuple([other for other in self.command_logs if other is not log])

    cdef log(self, cl_event event, Queue queue, tuple label, double enqueued_at):
        for log in self.command_logs:
            profiled = new_profiled_event(
                event, queue.queue, self.traits.events_need_queue, self.traits.hides_resets
            )
            (<list>log).append((profiled, queue.is_own, self.device_key, label, enqueued_at))

    cdef Queue queue_for(self, wrapper):
        """Return what the pool knows about a user's queue. It is known from now on."""
        if type(wrapper) is Queue:  # The engine's own callers may have that already.
            return wrapper
        if not isinstance(wrapper, CommandQueue):
            raise ArgumentError(
                f"queue must be a pyopencl.CommandQueue, not {type(wrapper).__name__}."
            )
        address = wrapper.int_ptr
        cdef Queue queue = self.fences.known_queues.get(address)
        if queue is not None and queue.is_usable and queue.last_marker is None:
            return queue
        self.require_open()
        if address_of(wrapper.context) != self.context or address_of(wrapper.device) != self.device:
            raise ArgumentError(
                f"The queue is on {wrapper.device.name.strip()} in {wrapper.context!r}, but the "
                f"pool is on {self.device_name} in <pyopencl.Context at {<size_t>self.context:#x}>."
                " Make it with pyopencl.CommandQueue(pool.context, pool.device)."
            )
        with self.lock:
            self.require_open()
            queue = self.fences.learn_queue(address)
            queue.is_usable = True
            return queue

    cdef learn_queue(self, address, bint must_order=False):
        """Make any queue of the context known, on which other code may use lent memory."""
        cdef Queue queue = self.fences.known_queues.get(address)
        if queue is None or queue.last_marker is not None or (must_order and not queue.is_ordered):
            with self.lock:
                if not self.is_closed:
                    self.fences.learn_queue(address, must_order)

    cdef Queue take_stream_queue(self):
        with self.lock:
            return self.own_queues.take_for_stream()

    cdef DeviceBlock acquire(self, Request request):
        """Return a free or a new block, or None at the limit."""
        cdef DeviceBlock block
        while True:
            self.lock.acquire()
            try:
                self.require_open()
                block = self.allocator.acquire(request)
                if block is not None or not self.inventory.discarded_bytes:
                    return block
            finally:
                self.lock.release()
            if not self.await_discarded():
                return None

    cdef bint await_discarded(self) except -1:
        """Give a thread that is releasing memory a moment. Return False if it never will."""
        if self.inventory.discarded_bytes:
            if is_finalizing():
                return False
            nap()
        return True

    cdef catch_up(self, bint is_asked=True):
        """Bring the books up to date with releases and with the device. Needs the lock.

        `is_asked` means that the caller acts on the answer, and so waits a moment for markers.
        """
        self.returns.drain(True)
        self.fences.fence()
        if is_asked:
            self.tracker.look(SLOWEST_MARKER_SECONDS)
        else:
            self.tracker.cover_all()
            self.tracker.retire_all()
        look_for_reset(self.tracker)
        self.loans.review()
        self.fences.forget_dropped_queues()
        self.heap.continue_trim()
        release_failed_events()

    cdef drain(self):
        with self.lock:
            self.returns.drain()

    cpdef refresh(self):
        with self.lock:
            self.catch_up()

    cpdef refresh_pinned(self):
        """Learn which transfers of the pinned memory have ended, in whichever pool."""
        cdef PoolState state
        require_unforked()
        if self.spills:
            self.drain()  # A released buffer may have a pinned host copy.
        for state in pool_states():
            if self.heap.pending:
                with state.lock:
                    state.tracker.look(MARKER_SECONDS)
        if self.heap.keep >= 0:
            with self.lock:
                self.heap.continue_trim()

    cpdef close(self):
        """Kill the handles, and free each block now or when its commands end."""
        with self.lock:
            if not self.is_closed:
                self.is_closed = True
                self.own_queues.is_closed = True
                self.returns.close()
                self.heap.close()
                self.copy_threads.close()
                wake_worker()
            self.catch_up()

    cpdef bint free_if_done(self) except -1:
        """Forget a closed pool that has nothing left, and return whether it is gone."""
        if not self.is_closed or self.lock.holder or self.tracker.is_busy():
            return False
        if self.inventory.blocks:
            return False
        if self in states:
            states.remove(self)
            self.strided_kernel = None
            self.fences.known_queues.clear()
            self.tracker.release_queues()
            release_blocking(api.ReleaseContext, self.context)
        return True

    cdef wait_for_all(self, bint is_finish=False):
        """Wait for the commands enqueued so far, whether they succeed or fail.

        For `finish`, a failure ends the wait for user events. Their caller may not set them
        before it has heard of the failure, and only some drivers fail the commands behind one.
        """
        with self.lock:
            self.catch_up(False)
            if is_finish and self.fences.has_lent:
                self.tracker.mark(self.main_queue)
            self.tracker.flush()
            commands, fences = self.tracker.unfinished(False), self.tracker.unfinished(True)
        for command in commands:
            wait_until_retired(self.tracker, command, False, is_finish)
        self.await_fences(fences, FINISH_FENCE_SECONDS if is_finish else CLOSE_FENCE_SECONDS)

    cdef await_fences(self, list fences, double seconds):
        def is_over():
            return all([self.have_ended([x]) or self.has_stalled(seconds, x) for x in fences])

        poll(is_over, math.inf)

    def add_queue(self, queue, bint is_unwatched=False):
        """Make a queue known, and return a key that is equal for all of its wrappers."""
        self.require_open()
        address = <size_t>self.queue_for(queue).queue
        self.learn_queue(address, is_unwatched)
        return address

    def count_queues(self):
        return len(self.fences.known_queues)

    def count_held_blocks(self):
        """Return how many free blocks are kept for reuse."""
        return len(self.inventory.blocks) - self.cache.owned_blocks - self.inventory.unwanted.count

    def count_in_flight(self):
        return sum([(<Queue>queue).in_flight() for queue in list(self.tracker.queues)])

    def seemingly_mapped_bytes(self):
        """Return the lent bytes that count as live, but may come free as commands end."""
        with self.lock:
            return self.loans.seemingly_mapped_bytes()

    def spill_traffic(self):
        """Return the bytes that were copied to the host to make room, and those copied back."""
        return self.inventory.copied_out, self.inventory.copied_back

    def has_lent(self):
        return self.fences.has_lent

    def holdings(self, bint at_peak=False):
        """Return each owned block's `holding`. Only a pool that tracks knows those of its peak."""
        cdef DeviceBlock block
        with self.lock:
            self.returns.drain()
            owned = self.inventory.owned_blocks()
            if at_peak and self.tracks:
                return self.inventory.peak.holdings(owned)
            return [block.holding() for block in owned]

    def reset_peak(self):
        with self.lock:
            self.catch_up()
            self.inventory.reset_peak()
            self.heap.reset_peak()

    def is_gated(self):
        """Return whether a command waits for an unfinished event that a caller named."""
        with self.lock:
            return bool(self.tracker.gated_queues())

    def have_ended(self, commands):
        commands = list(commands)
        with self.lock:
            self.tracker.flush()
            look_for_reset(self.tracker)
            for command in commands:
                if not self.tracker.retire_up_to(<Command?>command):
                    return False
            return True

    def wait_for(self, Command command not None):
        wait(self.tracker, command)

    def stands_still(self):
        """Return whether no command is running, as when all are behind one of other code's."""
        with self.lock:
            self.tracker.retire_all()
            look_for_reset(self.tracker)
            return not self.tracker.is_running()

    def has_stalled(self, double seconds, Command command=None):
        """Return whether each busy queue, or that of `command`, has stood still for so long."""
        with self.lock:
            self.tracker.retire_all()
            if command is None:
                return self.tracker.has_stalled(seconds)
            return command.queue in self.tracker.stalled_queues(seconds)

    def flush(self):
        with self.lock:
            self.tracker.flush()

    def evict_all(self):
        with self.lock:
            self.inventory.evict(0)

    def trim(self, keep):
        cdef int64_t kept = min(keep, self.cache.limit)
        with self.lock:
            self.catch_up()
            self.inventory.trim(kept)
            wake_worker()

    def trim_pinned(self, keep):
        cdef int64_t kept = min(keep, self.heap.limit)
        self.refresh_pinned()
        with self.lock:
            self.heap.trim(kept)
            wake_worker()

    def stop_holding(self):
        with self.lock:
            self.inventory.stop_holding()
            wake_worker()

    def key_in_logs(self):
        return <size_t><void *>self.inventory

    def attach_log(self, list log not None):
        """Record to `log` from now on, beginning with the buffers that are live."""
        with self.lock:
            self.returns.drain()
            self.inventory.attach(log)

    def detach_log(self, log):
        with self.lock:
            try:
                self.returns.drain()
            finally:
                self.inventory.detach(log)

    def follow_device(self):
        """Do for the program what its next call would."""
        with self.lock:
            self.catch_up(False)
            self.allocator.evict_overdue()
            self.tracker.flush()
            if self.traits.uses_callbacks:
                self.tracker.arm_callbacks()

    def has_unfinished_work(self):
        """Return whether something may end with no callback, as a failed command does on PoCL 3."""
        return self.tracker.is_busy() or self.heap.keep >= 0 or bool(
            self.loans.mapped and not self.inventory.is_holding
        )

    def await_release(self):
        """Have releases wake the worker, if the pool is at rest. Return whether it is."""
        return self.returns.await_release()

    def idle_blocks(self):
        """Return a key for each idle block, which changes with every owner."""
        with self.lock:
            return [(block, (<Block>block).released_at) for block in self.cache.idle.blocks()]

    def discard_idle(self, list keys not None):
        """Give back those of `idle_blocks` that have had no owner since."""
        cdef DeviceBlock block
        with self.lock:
            for block, released_at in keys:
                if block.free_list is self.cache.idle and block.released_at == released_at:
                    self.inventory.discard(block)
            self.cache.forget_peak(self.cache.reserved - self.cache.live)
