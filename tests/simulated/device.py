"""Runs commands no sooner than it must, one at a time, and in any legal order.

A command runs only after its queue was flushed, and only inside a call from the host. A seed picks
among those that may run. Whatever is undefined goes to `violations`, even if this order hides it.
"""

import ctypes
import random
import threading

import pyopencl as cl

from clmem.engine import Clock

from ..support import unwatched

COMPLETE, SUBMITTED, QUEUED = 0, 2, 3
FAILED = -5
HANG = "The host waits, but no command can run."


class Memory:
    """A buffer, an image or a sub-buffer. `references` are those of the engine, here and below."""

    def __init__(self, size, real=None, parent=None, origin=0, *, is_pinned=False):
        self.size, self.real, self.origin, self.is_pinned = size, real, origin, is_pinned
        self.parent, self.int_ptr = parent, id(self) if parent else real.int_ptr
        self.references, self.mapped_at, self.is_backed = 1, 0, False


class Access:
    def __init__(self, memory, start, nbytes, *, writes):
        assert 0 <= start < start + nbytes <= memory.size, "A command leaves its buffer."
        self.memory, self.whole, self.writes = memory, memory.parent or memory, writes
        self.start, self.stop = memory.origin + start, memory.origin + start + nbytes

    def conflicts_with(self, other):
        overlaps = self.whole is other.whole and self.start < other.stop and other.start < self.stop
        return overlaps and (self.writes or other.writes)


class Queue(cl.CommandQueue):
    def __init__(self, device, out_of_order):
        flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        # Its commands are C code's to clmem, which therefore has to be told of it.
        unwatched(cl.CommandQueue.__init__)(self, device.context, None, flag * out_of_order)
        self.scheduler, self.in_order, self.references = device, not out_of_order, 0
        # Sets of commands are bit masks: all so far, and those that hold later ones back.
        self.all = self.blocking = 0
        # Whether a command with no event has failed, and none with an event has shown it yet.
        self.has_unseen_fault = False

    def flush(self):
        self.scheduler.flush(self)

    def finish(self):
        self.flush()
        self.scheduler.run_through(self.all)
        self.scheduler.synchronize(self.all)


class Command(cl.UserEvent):
    """With no queue, this is a gate. The real event is only a handle: `status` is what counts."""

    def __init__(self, device, name, queue=None, waits=(), accesses=(), run=None, host=None):
        unwatched(cl.UserEvent.__init__)(self, device.context)
        super().set_status(COMPLETE)
        self.scheduler, self.name, self.queue, self.references = device, name, queue, 0
        self.waits, self.accesses, self.run = waits, accesses, run
        # The address and size of a transfer's host memory.
        self.host, self.host_before = host, host and ctypes.string_at(*host)
        self.bit, self.earlier = device.new_bit(), 0
        self.status = QUEUED if queue else SUBMITTED
        self.is_flushed = self.is_doomed = self.is_lost = False
        # Whether the engine holds its event from a time when its queue had to be alive.
        self.needs_queue = False
        self.has_event = True
        self.asked_at, self.unfinished_at, self.callbacks = -1, 0, []

    def set_status(self, status):
        with self.scheduler.lock:
            self.scheduler.end(self, status)
            self.scheduler.advance()


class Device:
    def __init__(self, context, seed, has_own_memory):
        # With its own memory it is like NVIDIA, whose rules for sub-buffers are not PoCL's.
        self.context, self.has_own_memory = context, has_own_memory
        self.random, self.lock = random.Random(seed), threading.RLock()
        # The chance that a call lets one more command run.
        self.eagerness = self.random.choice([0.1, 0.3, 0.7])
        # "prompt", "never", or "late": held until `deliver_callbacks`.
        self.callback_mode, self.late_callbacks = "prompt", []
        # When a command behind a failed event fails: "at once", "late" like NVIDIA, or "never".
        self.passes_failures = "at once"
        # The name of the next command to fail, such as "kernel".
        self.fails_next = None
        # As on Intel's GPUs after a reset: commands stay SUBMITTED, and only a wait fails.
        self.is_reset = False
        # Whether the engine's second reference to an event is no sign that it waits for it.
        self.only_polls = False
        # Called if the host waits and nothing can run, as another thread might open a gate.
        self.rescue = None

        self.violations, self.objects = [], {}
        # Lists are replaced and not changed, since a finalizer may call in while one is read.
        self.commands, self.gates = [], []
        # A polled status is no synchronization point, so what was read shows only after a wait.
        self.unseen = {}
        self.last_bit, self.unfinished, self.moves = 1, 0, 0

    def add(self, thing):
        self.objects[thing.int_ptr] = thing
        return thing

    def new_bit(self):
        self.last_bit <<= 1
        self.unfinished |= self.last_bit
        return self.last_bit

    def queue(self, out_of_order=False):
        return self.add(Queue(self, out_of_order))

    def gate(self):
        self.gates = [*self.gates, self.add(Command(self, "gate"))]
        return self.gates[-1]

    def enqueue(self, name, queue, waits=(), accesses=(), run=None, host=None):
        # No caller can help a failure that comes between its question and its command.
        if any(other.status < 0 and other.unfinished_at != self.last_bit for other in waits):
            self.violations.append(f"A {name} was made to wait for a failed event.")
        if not all(access.memory.references for access in accesses):
            self.violations.append(f"A {name} was given released memory.")
        command = self.add(Command(self, name, queue, waits, accesses, run, host))
        covers_all = name in ("marker", "barrier") and not waits
        command.earlier = queue.all if covers_all and not queue.in_order else queue.blocking
        for other in waits:
            command.earlier |= other.earlier | other.bit
        for other in self.commands:
            if not other.bit & command.earlier and any(
                mine.conflicts_with(theirs) for mine in accesses for theirs in other.accesses
            ):
                self.violations.append(f"A {name} races with an earlier {other.name}.")
        queue.all |= command.earlier | command.bit
        if queue.in_order or name == "barrier":
            queue.blocking |= command.earlier | command.bit
        if name == self.fails_next:
            command.is_doomed, self.fails_next = True, None
        self.commands = [*self.commands, command]
        self.moves += 1
        return command

    def check_release(self, memory):
        if memory.parent and self.has_own_memory:
            return
        for command in self.commands:
            is_used = any(memory in (use.memory, use.whole) for use in command.accesses)
            if is_used or (command.host and 0 <= command.host[0] - memory.mapped_at < memory.size):
                self.violations.append(f"Memory was released under a {command.name}.")

    def flush(self, queue):
        for command in self.commands:
            command.is_flushed |= command.queue is queue
        self.advance()

    def advance(self):
        while self.random.random() < self.eagerness and self.step():
            pass

    def step(self):
        """Run any one command that may run, and return whether there was one."""
        ready = [c for c in self.commands if c.is_flushed and not c.earlier & self.unfinished]
        if not ready:
            return False
        command = self.random.choice(ready)
        self.commands = [other for other in self.commands if other is not command]
        if self.is_reset and command.status > 0:
            command.status, command.is_lost, command.accesses = SUBMITTED, True, ()
            self.unfinished &= ~command.bit
            self.moves += 1
            return True
        is_behind_failure = any(other.status < 0 for other in command.waits)
        fails = command.is_doomed or (is_behind_failure and self.passes_failures != "never")
        # A fault that a kernel causes ends all that follows it on the drivers that spare events.
        fails |= command.queue.has_unseen_fault
        command.queue.has_unseen_fault = fails and not command.has_event
        if command.status > 0 and not fails:
            if command.host and ctypes.string_at(*command.host) != command.host_before:
                self.violations.append(f"Host memory changed under a {command.name}.")
            result = command.run and command.run()
            if command.name == "read":
                self.unseen[command] = result
        self.end(command, FAILED if fails else COMPLETE)
        return True

    def end(self, command, status):
        self.unfinished &= ~command.bit
        self.moves += 1
        self._settle(command, status)

    def _settle(self, command, status):
        if command.status <= 0:
            return
        command.status, command.accesses = status, ()
        command.host = command.host if status == COMPLETE else None
        for callback in command.callbacks:
            self.call_back(callback)
        if status < 0 and self.passes_failures == "at once":
            # These fail while commands ahead of them on their queues have yet to run.
            for other in self.commands:
                if any(command is each for each in other.waits):
                    self._settle(other, FAILED)
            if command.queue and command.queue.in_order and not self.has_own_memory:
                self._break_order(command)

    def _break_order(self, failed):
        """As on PoCL, the commands behind it fail too, and new ones wait for none before it."""
        for other in self.commands:
            if other.queue is failed.queue and other.bit > failed.bit:
                self._settle(other, FAILED)
        failed.queue.blocking = 0

    def poll(self, command):
        # How often a loop asks depends on the time, so only its first question moves anything.
        if command.status > 0 and command.asked_at != self.moves:
            self.advance()
            command.asked_at = self.moves
        command.unfinished_at = self.last_bit if command.status > 0 else 0
        return command.status

    def wait(self, command):
        if command.status > 0:
            self.flush(command.queue)
            self.run_through(command.bit)
        self.synchronize(command.earlier | command.bit)

    def run_through(self, commands):
        while commands & self.unfinished:
            self.insist()

    def insist(self):
        """Make a move for a host that waits. If there is none, note that and end the wait."""
        moves = self.moves
        if not self.step() and self.rescue:
            self.rescue()
        if self.moves == moves:
            self.violations.append(HANG)
            self.run_all()

    def run_all(self):
        for gate in self.gates:
            self.end(gate, COMPLETE)
        for command in self.commands:
            command.is_flushed = True
        while self.step():
            pass

    def synchronize(self, commands):
        for read in [read for read in self.unseen if read.bit & commands]:
            ctypes.memmove(read.host[0], self.unseen.pop(read), read.host[1])

    def call_back(self, callback):
        if self.callback_mode == "prompt":
            callback()
        elif self.callback_mode == "late":
            self.late_callbacks.append(callback)

    def deliver_callbacks(self):
        """Deliver the late callbacks, newest first."""
        while self.late_callbacks:
            self.late_callbacks.pop()()


class DeviceClock(Clock):
    """Moves with each pause of a wait, which lets the device go on and takes no time."""

    def __init__(self, device):
        self.device = device
        self.time = self.moved_at = self.moves = 0

    def restart(self):
        self.moved_at, self.moves = self.time, self.device.moves

    def pause(self, waited):
        self.time += 0.01
        self.device.advance()
        if self.moves != self.device.moves:
            self.restart()
        # Longer than any wait that clmem gives up by itself.
        elif self.time - self.moved_at > (0.4 if self.device.rescue else 5):
            self.device.insist()

    def now(self):
        return self.time
