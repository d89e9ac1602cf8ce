"""The one path of every tracked command, and the commands that need nothing more."""

cimport cython
from cpython.time cimport perf_counter

from .opencl cimport (
    EVENT_CONTEXT,
    EVENT_QUEUE,
    INVALID_QUEUE,
    Event,
    address_of,
    api,
    check,
    cl_event,
    cl_int,
    describe_status,
    retain_event,
    status_of,
)
from .queues cimport new_command
from .waiting cimport flush

from collections.abc import Iterable

import pyopencl as cl

from ..errors import ArgumentError, DeviceError, DriverShortageError, ResizedError

cdef object wrap_event = cl.Event.from_int_ptr


@cython.no_gc
@cython.freelist(16)
cdef class Operand:
    """Memory that a command uses."""

    cdef void place(self, cl_mem mem, int64_t start, int64_t nbytes) noexcept:
        self.mem, self.start, self.nbytes = mem, start, nbytes

    cdef void redirect(self, Handle handle) noexcept:
        self.handle, self.layout = handle, handle.layout

    cdef bint locate(self) noexcept:
        """Find the block, unless the handle has died or changed. Needs the lock."""
        cdef Handle handle = self.handle
        if not handle.is_alive() or handle.layout is not self.layout:
            return False
        self.nbytes = handle.extent()
        if self.nbytes:
            self.block, self.mem = handle.present_block(), handle.present_memory()
            self.start = handle.offset + (0 if self.block is None else self.block.start)
        return True

    cdef DeviceBlock owned_block(self):
        """For an operation whose caller has seen that the handle is not empty."""
        if self.block is None:
            raise ResizedError(ResizedError.TEXT)
        return self.block

    cdef object changed_error(self):
        """Return why it could not be located. Not under the lock."""
        if self.handle.is_alive():
            return ResizedError(ResizedError.TEXT)
        return self.handle.dead_error(self.subject)


@cython.no_gc
cdef class Operation:
    """A checked call that comes down to one command. A subclass gives `enqueue`."""

    cdef begin(self, PoolState state, Queue queue, list gates):
        self.state, self.queue, self.gates = state, queue, gates

    cdef void follow(self, Command command, bint shares_event) noexcept:
        self.command, self.shares_event = command, shares_event

    cdef Operand use(self, Handle handle, Layout layout, bint is_written, str subject):
        cdef Operand operand = Operand.__new__(Operand)
        operand.handle, operand.layout = handle, layout
        operand.is_written, operand.subject = is_written, subject
        if self.last is None:
            self.first = operand
        else:
            self.last.next = operand
        self.last = operand
        return operand

    cdef Command submit(self):
        """Enqueue the command, through the recovery ladder if it needs memory first."""
        if not self.submit_at_once():
            engine = self.state.engine()
            engine.ladder.retry_command(engine, self)
        return self.command

    cdef bint submit_at_once(self) except -1:
        """Enqueue the command, and return False instead if it needs memory first."""
        try:
            return not (self.state.waiters and self.meets_claim()) and self.attempt()
        except DriverShortageError:
            return False

    cdef bint meets_claim(self) except -1:
        """Without this, a thread could keep a block busy for ever that another needs to spill."""
        for block in self.blocks():
            if (<DeviceBlock>block).is_claimed:
                return True
        return False

    cdef bint attempt(self) except -1:
        """Enqueue the command, unless it needs a block that is spilled."""
        cdef Operand changed
        self.state.lock.acquire()
        try:
            changed = self.locate()
            if changed is None:
                if not self.is_resident():
                    return False
                self.enqueue_located()
                return True
        finally:
            self.state.unlock()
        raise changed.changed_error()

    cdef Operand locate(self):
        """Find the blocks, or return an operand that has died or changed. Needs the lock."""
        cdef Operand operand = self.first
        while operand is not None and operand.locate():
            operand = operand.next
        if operand is None:
            self.state.require_open()
        return operand

    cdef bint is_resident(self) noexcept:
        cdef Operand operand = self.first
        while operand is not None and (operand.block is None or not operand.block.is_absent()):
            operand = operand.next
        return operand is None

    cdef bint overwrites(self, Operand operand) noexcept:
        """Return whether the command writes all of an operand's bytes, and reads none."""
        return False

    cdef set blocks(self):
        """Return the blocks that its live handles have now."""
        cdef set blocks = set()
        cdef Operand operand = self.first
        while operand is not None:
            if operand.handle.is_alive() and operand.layout.nbytes:
                blocks.add(operand.handle.present_block())
            operand = operand.next
        blocks.discard(None)
        return blocks

    cdef enqueue_located(self):
        self.command = self.track()

    cdef Command track(self):
        """Needs the lock. If this raises, nothing is enqueued."""
        cdef Command command = new_command(self.queue, self.gates)
        cdef Operand operand = self.first
        while operand is not None:
            if operand.block is not None:
                command.add_block(operand.block, operand.is_written)
            operand = operand.next
        self.enqueue_and_commit(command)
        self.note_uses()
        if self.shares_event:
            self.event = wrap_event(<size_t>command.event)
        return command

    cdef enqueue_and_commit(self, Command command):
        cdef WaitList waits = self.state.tracker.prepare(command, self.command)
        cdef tuple label = self.label() if self.state.command_logs else None
        cdef double now = 0 if label is None else perf_counter()
        self.enqueue(command, waits)
        self.state.tracker.commit(command)
        if label is not None:
            self.state.log(command.event, command.queue, label, now)

    cdef note_uses(self):
        cdef Operand operand = self.first
        cdef DeviceBlock block
        while operand is not None:
            block = operand.block
            if block is not None and operand.is_written:
                if not operand.handle.is_inspector:
                    block.note_contents()
                if block.host_copy is not None:
                    block.set_host_copy(None, None)
            if block is not None and self.state.spills:
                self.state.inventory.note_use(block)
            operand = operand.next

    cdef enqueue(self, Command command, WaitList waits):
        """Make the driver call, which stores its event in the command. Needs the lock."""
        raise NotImplementedError

    cdef tuple label(self):
        """Return the command's category, name and bytes, or None to leave it out of timelines."""
        return None


@cython.no_gc
cdef class Marker(Operation):
    cdef enqueue(self, Command command, WaitList waits):
        call = api.EnqueueBarrierWithWaitList if self.is_barrier else api.EnqueueMarkerWithWaitList
        check(
            call(self.queue.queue, waits.count, waits.events, &command.event),
            "clEnqueueBarrierWithWaitList" if self.is_barrier else "clEnqueueMarkerWithWaitList",
        )


@cython.no_gc
cdef class Fill(Operation):
    cdef bint overwrites(self, Operand operand) noexcept:
        return True

    cdef tuple label(self):
        return "copy", "fill", self.first.nbytes

    cdef enqueue(self, Command command, WaitList waits):
        cdef Operand target = self.first
        check(
            api.EnqueueFillBuffer(
                self.queue.queue, target.mem, <const char *>self.pattern, len(self.pattern),
                target.start, target.nbytes, waits.count, waits.events, &command.event,
            ),
            "clEnqueueFillBuffer",
        )


cdef Queue queue_of(Handle handle, wrapper):
    """Return the queue that a call on a handle names, which is by default the handle's own."""
    return handle.own_queue if wrapper is None else handle.state.queue_for(wrapper)


cdef Operation enqueue_nothing(PoolState state, Queue queue, list gates):
    """Return a marker with an event, for a call that has nothing to do."""
    cdef Marker marker = Marker.__new__(Marker)
    marker.begin(state, queue, gates)
    marker.shares_event = True
    flush(state, marker.submit())
    return marker


cdef list gates_of(PoolState state, wait_for, str caller):
    """Return a caller's wait list, checked, with the events' queues flushed. None if empty."""
    if wait_for is None:
        return None
    state.require_open()
    wrappers = list(wait_for) if isinstance(wait_for, Iterable) else [None]
    if not all([isinstance(wrapper, cl.Event) for wrapper in wrappers]):
        raise ArgumentError(
            f"{caller}: wait_for must be a list of pyopencl events, not {wait_for!r}."
        )
    return [gate_of(state, address_of(wrapper), caller) for wrapper in wrappers] or None


cdef void *owner_of(cl_event event, int query) except? NULL:
    cdef void *owner = NULL
    check(api.GetEventInfo(event, query, sizeof(owner), &owner, NULL), "clGetEventInfo")
    return owner


cdef Event gate_of(PoolState state, cl_event event, str caller):
    if owner_of(event, EVENT_CONTEXT) != state.context:
        raise ArgumentError(
            f"{caller}: an event in wait_for belongs to another context. "
            "Wait for it on the host instead."
        )
    cdef cl_int code, status = status_of(event)
    if status < 0:
        raise DeviceError(
            f"{caller}: an event in wait_for has failed with {describe_status(status)}."
        )
    cdef void *queue = owner_of(event, EVENT_QUEUE) if status > 0 else NULL
    if queue != NULL:
        code = api.Flush(queue)
        # Intel disowns a queue that the user has dropped, but dropping it has flushed it.
        check(0 if code == INVALID_QUEUE else code, "clFlush")
    cdef Event gate = retain_event(event)
    gate.queue, gate.is_user_event = queue, status > 0 and queue == NULL
    return gate
