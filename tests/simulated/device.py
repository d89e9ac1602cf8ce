"""A device that does nothing until it must, and then in any legal order.

A command runs only after its queue was flushed, and only while the host polls or waits. Whatever
would be undefined on a real driver goes to `violations`, whether or not this schedule shows it.
"""

import random
from dataclasses import dataclass

import numpy as np
import pyopencl as real

COMPLETE, SUBMITTED, QUEUED = 0, 2, 3
FAILED = -5
NO_MEMORY = real.status_code.MEM_OBJECT_ALLOCATION_FAILURE


class Error(Exception):
    def __init__(self, routine, code):
        super().__init__(f"{routine} failed with {code}")
        self.code = code


class HangError(AssertionError):
    """The host waits for something that will never happen."""


@dataclass(frozen=True)
class Kind:
    platform: str
    alignment: int
    # Such a device also allocates at first use, and crashes over sub-buffers that overlap.
    has_own_memory: bool


SHARED = Kind("Portable Computing Language", 128, has_own_memory=False)
DISCRETE = Kind("NVIDIA CUDA", 512, has_own_memory=True)


class Memory:
    """A buffer, an image or a sub-buffer, as the driver sees it."""

    def __init__(self, device, size, parent=None, origin=0, is_pinned=False):
        self.device, self.size, self.origin, self.is_pinned = device, size, origin, is_pinned
        self.parent = parent
        self.bytes = parent.bytes[origin : origin + size] if parent else np.full(size, 0xCD, "u1")
        self.references = self.map_count = 0
        self.is_backed = False


class Access:
    def __init__(self, memory, start, nbytes, *, writes):
        assert 0 <= start < start + nbytes <= memory.size, "A command leaves its buffer."
        self.memory, self.writes = memory, writes
        self.whole = memory.parent or memory
        self.start, self.stop = memory.origin + start, memory.origin + start + nbytes
        self.bytes = memory.bytes[start : start + nbytes]

    def conflicts_with(self, other):
        overlaps = self.whole is other.whole and self.start < other.stop and other.start < self.stop
        return overlaps and (self.writes or other.writes)


class Queue:
    def __init__(self, device, in_order):
        self.device, self.in_order = device, in_order
        self.references = 0
        # Sets of commands are bit masks: all so far, and those that hold later ones back.
        self.all = self.blocking = 0


class Command:
    """With no queue, this is a user event."""

    def __init__(self, device, name, queue=None, waits=(), accesses=(), effect=None, host=None):
        self.device, self.name, self.queue = device, name, queue
        self.waits, self.accesses, self.effect = waits, accesses, effect
        self.host, self.host_before = host, None if host is None else host.tobytes()
        self.bit, device.next_bit = device.next_bit, device.next_bit << 1
        self.earlier = 0
        self.status = QUEUED if queue else SUBMITTED
        self.is_flushed = self.is_doomed = False
        self.callbacks = []


class Device:
    def __init__(self, kind, seed):
        self.kind, self.clock = kind, Clock(self.step)
        self.random = random.Random(seed)
        # The chance that a poll lets one more command run.
        self.eagerness = self.random.choice([0.1, 0.3, 0.7])
        self.capacity = self.pinned_capacity = 1 << 30
        # "prompt", "never", or "late": held until `deliver_callbacks`.
        self.callback_mode = "prompt"
        # Intel runs a command behind a failed event, and reports success.
        self.spreads_failure = True
        self.fails_next_kernel = False
        # The call from clmem, counted from 1, that is refused with `refusal_code`.
        self.calls_until_refusal, self.refusal_code, self.refused = 0, NO_MEMORY, None

        self.violations = []
        # Dropping the event of an unfinished transfer blocks the whole interpreter.
        self.blocking_drops = 0
        self.shortages = self.callbacks_set = self.peak_bytes = 0
        self.memories = []
        self.late_callbacks = []
        self.commands = []
        self.unfinished = 0
        # A polled status is no synchronization point, so what was read shows only after a wait.
        self.unseen = []
        self.next_bit = 1
        self._last_call = None

    def count_call(self, routine, target):
        # A loop that asks about one event counts as one call.
        is_repeat = routine == "Event.get_info" and self._last_call == (routine, id(target))
        self._last_call = (routine, id(target))
        if is_repeat:
            return
        self.calls_until_refusal -= 1
        if self.calls_until_refusal == 0:
            self.refused = routine
            raise Error(routine, self.refusal_code)

    def held_bytes(self, *, pinned=False, backed_only=False):
        held = [m for m in self.memories if m.is_pinned == pinned and not m.parent]
        return sum(m.size for m in held if m.is_backed or not backed_only)

    def create(self, size, parent=None, origin=0, *, is_pinned=False, is_used=False):
        memory = Memory(self, size, parent, origin, is_pinned)
        if parent:
            parent.references += 1
            for other in self.memories:
                overlaps = other.origin < origin + size and origin < other.origin + other.size
                if other.parent is parent and overlaps and self.kind.has_own_memory:
                    self.violations.append("Sub-buffers that overlap were held together.")
        elif is_used or not self.kind.has_own_memory:
            self.back(memory)
        self.memories.append(memory)
        self.peak_bytes = max(self.peak_bytes, self.held_bytes())
        return memory

    def back(self, memory):
        if not memory.is_backed:
            capacity = self.pinned_capacity if memory.is_pinned else self.capacity
            if self.held_bytes(pinned=memory.is_pinned, backed_only=True) + memory.size > capacity:
                self.shortages += 1
                raise Error("allocation", NO_MEMORY)
            memory.is_backed = True

    def release(self, memory):
        memory.references -= 1
        if memory.references:
            return
        # A new list, because a finalizer may get here while the old one is being read.
        self.memories = [other for other in self.memories if other is not memory]
        if not (memory.parent and self.kind.has_own_memory):
            for command in self.commands:
                # A chunk whose pinning was cut short has never had an owner, and the driver
                # defers its release.
                is_used = any(memory in (use.memory, use.whole) for use in command.accesses)
                if is_used and command.name != "map":
                    self.violations.append(f"Memory was released under a {command.name}.")
        if memory.parent:
            self.release(memory.parent)

    def user_event(self):
        gate = Command(self, "user event")
        self.unfinished |= gate.bit
        return gate

    def enqueue(self, name, queue, waits, accesses=(), effect=None, host=None):
        for access in accesses:
            if not access.memory.references:
                self.violations.append(f"A {name} was given released memory.")
            self.back(access.whole)
        command = Command(self, name, queue, waits, accesses, effect, host)
        covers_all = name in ("marker", "barrier") and not waits
        command.earlier = queue.all if covers_all else queue.blocking
        for other in waits:
            command.earlier |= other.earlier | other.bit
            if other.status < 0:
                self.violations.append(f"A {name} was made to wait for a failed event.")
        for other in self.commands:
            if not other.bit & command.earlier and any(
                mine.conflicts_with(theirs) for mine in accesses for theirs in other.accesses
            ):
                self.violations.append(f"A {name} races with an earlier {other.name}.")
        queue.all |= command.earlier | command.bit
        if queue.in_order or name == "barrier":
            queue.blocking |= command.earlier | command.bit
        if name == "kernel":
            command.is_doomed, self.fails_next_kernel = self.fails_next_kernel, False
        self.commands.append(command)
        self.unfinished |= command.bit
        self.clock.note_progress()
        return command

    def flush(self, queue):
        for command in self.commands:
            if command.queue is queue:
                command.is_flushed = True

    def step(self):
        """Run any one command that may run, and return whether there was one."""
        ready = [c for c in self.commands if c.is_flushed and not c.earlier & self.unfinished]
        if not ready:
            return False
        command = self.random.choice(ready)
        self.commands = [other for other in self.commands if other is not command]
        if command.status > 0 and not command.is_doomed:
            if command.host is not None and command.host.tobytes() != command.host_before:
                self.violations.append(f"Host memory changed under a {command.name}.")
            if command.name == "read":
                self.unseen.append((command.bit, command.host, command.effect()))
            elif command.effect:
                command.effect()
        self.end(command, FAILED if command.is_doomed else COMPLETE)
        return True

    def end(self, command, status):
        self.unfinished &= ~command.bit
        self.clock.note_progress()
        self._settle(command, status)

    def _settle(self, command, status):
        if command.status <= 0:
            return
        command.status = status
        command.accesses = command.waits = ()
        command.effect = command.host = None
        for callback in command.callbacks:
            self.call_back(callback, status)
        if status < 0 and self.spreads_failure:
            # These fail at once, while commands ahead of them on their queues have yet to run.
            for other in self.commands:
                if command in other.waits:
                    self._settle(other, FAILED)

    def poll(self, command):
        while self.random.random() < self.eagerness and self.step():
            pass
        self.clock.spin()
        return command.status

    def wait(self, command):
        if command.status > 0:
            self.flush(command.queue)
        while command.status > 0:
            if not self.step():
                self.clock.stall()
        self._synchronize(command.earlier | command.bit)

    def finish(self, queue):
        self.flush(queue)
        while queue.all & self.unfinished:
            if not self.step():
                self.clock.stall()
        self._synchronize(queue.all)

    def _synchronize(self, commands):
        due = [read for read in self.unseen if read[0] & commands]
        self.unseen = [read for read in self.unseen if not read[0] & commands]
        for _, host, contents in due:
            host[...] = contents

    def call_back(self, callback, status):
        if self.callback_mode == "prompt":
            callback(status)
        elif self.callback_mode == "late":
            self.late_callbacks.append((callback, status))

    def deliver_callbacks(self):
        """Deliver the late callbacks, newest first."""
        while self.late_callbacks:
            callback, status = self.late_callbacks.pop()
            callback(status)


class Clock:
    """Stands in for the `time` module, so that runs repeat exactly and a hang is an error."""

    def __init__(self, step):
        self.step = step
        self.now = self.moved_at = self.spins = 0
        # Called if everything stands still, as another thread might open a gate.
        self.rescue = None

    def note_progress(self):
        self.moved_at, self.spins = self.now, 0

    def stall(self):
        stalled_since = self.moved_at
        self.now += 1
        if self.rescue:
            self.rescue()
        if self.moved_at == stalled_since:
            self.note_progress()
            raise HangError("The host waits, but no command can run.")

    def spin(self):
        """Count a poll. So many with no look at the time are a wait, which need not be sat out."""
        self.spins += 1
        if self.spins > 30 and self.rescue and not self.step():
            self.rescue()

    def sleep(self, seconds):
        self.now += seconds
        # Longer than any wait that clmem gives up by itself.
        if self.now - self.moved_at > (0.4 if self.rescue else 5) and not self.step():
            self.stall()

    def monotonic(self):
        self.now, self.spins = self.now + 0.01, 0
        return self.now

    perf_counter = monotonic
