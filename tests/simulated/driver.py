"""The wrappers of the engine's OpenCL functions. Calls on other tests' objects pass through.

Memory and kernels are the real driver's. It is given a command only when the `Device` runs that,
on a queue of the wrapper's own, so it never holds a gated command or a failed event.
"""

# ruff: noqa: N802, N815 (a wrapper has the name of its OpenCL function)

import ctypes
import functools
import math
import operator
import struct
from ctypes import c_int32, c_size_t, string_at

import pyopencl as cl

from ..support import unwatched
from ..table import NO_MEMORY, REAL, refuse
from .device import Access, Command, Device, Memory

FAILED_WAIT_LIST = cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
FORCE_HOST_MEMORY = 1 << 20
_Callback = ctypes.CFUNCTYPE(None, c_size_t, c_int32, c_size_t)


class RefusedError(Exception):
    pass


def words(address, count):
    return (c_size_t * count).from_address(address)[:] if count else []


def call_real(name, *arguments):
    """Bytes and ctypes objects are passed by their address."""
    copies = [ctypes.create_string_buffer(x) if isinstance(x, bytes) else x for x in arguments]
    return REAL[name](*[x if isinstance(x, int) else ctypes.addressof(x) for x in copies])


def kernel_name(kernel):
    name = ctypes.create_string_buffer(64)
    call_real("clGetKernelInfo", kernel, cl.kernel_info.FUNCTION_NAME, len(name), name, 0)
    return name.value.decode()


def rectangle(origin, region, row_pitch, slice_pitch):
    """Return the first byte of a rectangle, and how many it spans."""
    (x, y, z), (width, rows, slices) = words(origin, 3), words(region, 3)
    span = width + (rows - 1) * row_pitch + (slices - 1) * slice_pitch
    return x + y * row_pitch + z * slice_pitch, span


def walked_spans(walk):
    """Return the first byte and the span of the target and of the source of a strided copy."""
    *starts, _, _, word_size, axis_count = struct.unpack_from("4q2i", walk)
    axes = list(struct.iter_unpack("3q", walk[40:]))[:axis_count]
    for side, start in enumerate(starts, 1):
        reaches = [(axis[0] - 1) * axis[side] for axis in axes]
        yield start + sum(min(0, each) for each in reaches), sum(map(abs, reaches)) + word_size


def merged_spans(walk):
    """The same of a merge's view, its earlier elements and its temporary. Its axes count bytes."""
    _, start, count, _, size = struct.unpack_from("4qi", walk)
    first, span = next(walked_spans(walk))
    return (first, span - size + 1), (start, count * size), (0, count * size)


class Driver(Device):
    def __init__(self, real_queue, seed, has_own_memory):
        super().__init__(real_queue.context, seed, has_own_memory)
        self.real_queue = real_queue
        # With its own memory, a device finds room for a buffer only at its first command.
        self.capacity = self.pinned_capacity = 1 << 30
        # As on Intel's discrete cards, where ALLOC_HOST_PTR alone takes device memory.
        self.pins_only_if_forced = False
        # As on AMD, where a wait uses the event's queue. The user may have dropped any queue.
        self.events_need_queue = False
        # The call, counted from 1, that is refused with `refusal_code`.
        self.calls_until_refusal, self.refusal_code, self.refused = 0, NO_MEMORY, None
        # Called with the name of each call, as another thread might run meanwhile.
        self.before_call = None
        self.shortages = self.callbacks_set = self.peak_bytes = self.context_references = 0
        self.memories, self._kernel_arguments, self._last_call = [], {}, None

    def wrappers(self):
        return {name: functools.partial(self.call, name) for name in REAL}

    def call(self, name, *arguments):
        subject = words(arguments[1], 1)[0] if name == "clWaitForEvents" else arguments[0]
        is_ours = subject in self.objects or subject == self.context.int_ptr
        if not (is_ours or name in ("clSetKernelArg", "clBuildProgram")):
            return REAL[name](*arguments)
        if self.before_call:
            self.before_call(name)
        with self.lock:
            try:
                if name.startswith("clRelease"):
                    return self._release(name, subject)
                self._count_call(name, arguments)
                if name.startswith("clRetain"):
                    return self._retain(name, subject)
                return getattr(self, name, REAL[name])(*arguments) or 0
            except RefusedError as refusal:
                return refuse(name, arguments, *refusal.args)

    def _count_call(self, name, arguments):
        # A loop that asks about one event counts as one call.
        last, self._last_call = self._last_call, (name, *arguments[:2])
        if name != "clGetEventInfo" or last != self._last_call:
            self.calls_until_refusal -= 1
            if self.calls_until_refusal == 0:
                self.refused = name
                raise RefusedError(self.refusal_code)

    # References. The wrapper keeps one of its own to everything, so no address is used twice.

    def _retain(self, name, address):
        if address in self.objects:
            thing = self.objects[address]
            if name == "clRetainEvent" and not thing.references:
                thing.needs_queue = thing.status > 0
            thing.references += 1
        else:
            self.context_references += 1
        return REAL[name](address)

    def _release(self, name, address):
        thing = self.objects.get(address)
        if thing is None:
            self.context_references -= 1
            return REAL[name](address)
        assert thing.references > 0, f"{name} was called once too often."
        thing.references -= 1
        if name == "clReleaseCommandQueue":
            self.flush(thing)
            self._check_queue_release(thing)
        elif name == "clReleaseEvent" and not thing.references:
            self.unseen.pop(thing, None)
            if thing.status < 0 and any(other.status > 0 for other in thing.waits):
                self.violations.append("A failed event was freed too soon, which aborts PoCL 3.1.")
        elif name == "clReleaseMemObject" and not thing.references:
            self.memories = [other for other in self.memories if other is not thing]
            self.check_release(thing)
            if thing.parent:
                return self._release(name, thing.parent.int_ptr)
        return REAL[name](address)

    def _check_queue_release(self, queue):
        for event in list(self.objects.values()) if self.events_need_queue else ():
            is_held = isinstance(event, Command) and event.references and event.needs_queue
            if is_held and event.queue is queue and not queue.references:
                self.violations.append(f"The event of a {event.name} was held beyond its queue.")

    def leaks(self):
        with self.lock:
            held = [type(x).__name__ for x in list(self.objects.values()) if x.references]
        return held + ["Context"] * self.context_references

    def close(self):
        for thing in self.objects.values():
            if isinstance(thing, Memory) and thing.mapped_at and not thing.references:
                self._run("clEnqueueUnmapMemObject", thing.int_ptr, thing.mapped_at)
        self.objects, self.gates, self.rescue = {}, [], None

    def clCreateCommandQueue(self, context, device, properties, code):
        queue = self.queue(bool(properties))
        self._retain("clRetainCommandQueue", queue.int_ptr)
        return queue.int_ptr

    # Memory.

    def held_bytes(self, *, pinned=False, backed_only=False):
        held = [m for m in self.memories if m.is_pinned == pinned and not m.parent]
        return sum(m.size for m in held if m.is_backed or not backed_only)

    def _back(self, memory):
        if not memory.is_backed:
            capacity = self.pinned_capacity if memory.is_pinned else self.capacity
            if self.held_bytes(pinned=memory.is_pinned, backed_only=True) + memory.size > capacity:
                self.shortages += 1
                raise RefusedError(NO_MEMORY)
            memory.is_backed = True

    def _keep(self, memory, *, is_used=False):
        if not memory.parent and (is_used or not self.has_own_memory):
            self._back(memory)
        REAL["clRetainMemObject"]((memory.parent or memory).int_ptr)
        self.memories = [*self.memories, self.add(memory)]
        self.peak_bytes = max(self.peak_bytes, self.held_bytes())
        return memory.int_ptr

    def clCreateBuffer(self, context, flags, size, contents, code):
        assert self.pins_only_if_forced or not flags & FORCE_HOST_MEMORY, "The flag is unknown."
        address = REAL["clCreateBuffer"](context, flags & ~FORCE_HOST_MEMORY, size, contents, code)
        real = unwatched(cl.Buffer.from_int_ptr)(address, retain=False)
        pinning = FORCE_HOST_MEMORY if self.pins_only_if_forced else cl.mem_flags.ALLOC_HOST_PTR
        is_pinned = bool(flags & pinning)
        return self._keep(Memory(size, real, is_pinned=is_pinned), is_used=bool(contents))

    def clCreateImage(self, *arguments):
        real = unwatched(cl.Image.from_int_ptr)(REAL["clCreateImage"](*arguments), retain=False)
        return self._keep(Memory(real.width * real.height * real.element_size, real))

    def clCreateSubBuffer(self, address, flags, kind, region, code):
        """The real one exists only while a kernel runs, which every driver can bear."""
        parent, (origin, size) = self.objects[address], words(region, 2)
        for other in self.memories:
            overlaps = other.origin < origin + size and origin < other.origin + other.size
            if other.parent is parent and overlaps and self.has_own_memory:
                self.violations.append("Sub-buffers that overlap were held together.")
        parent.references += 1
        return self._keep(Memory(size, None, parent, origin))

    # Events.

    def clFlush(self, queue):
        self.flush(self.objects[queue])

    def clGetEventInfo(self, event, query, size, result, size_result):
        command = self.objects[event]
        if query == cl.event_info.COMMAND_EXECUTION_STATUS:
            # The engine takes a second reference to a command's event in order to wait for it.
            if command.queue and command.references > 1 and not self.only_polls:
                self.run_through(command.bit)
            c_int32.from_address(result).value = self.poll(command)
        else:
            owner = self.context if query == cl.event_info.CONTEXT else command.queue
            c_size_t.from_address(result).value = owner.int_ptr if owner else 0

    def clWaitForEvents(self, count, events):
        commands = [self.objects[event] for event in words(events, count)]
        for command in commands:
            if self.events_need_queue and command.queue and not command.queue.references:
                self.violations.append(f"A {command.name} was waited for without its queue.")
            self.wait(command)
        return FAILED_WAIT_LIST if any(c.status < 0 or c.is_lost for c in commands) else 0

    def clSetEventCallback(self, event, status, function, data):
        command, callback = self.objects[event], lambda: _Callback(function)(event, 0, data)
        self.callbacks_set += 1
        if self.has_own_memory:
            self.violations.append("A callback was set, which can deadlock NVIDIA's driver.")
        if command.status > 0:
            command.callbacks.append(callback)
        else:
            self.call_back(callback)

    # Commands. `waiting` is the length of the wait list, its address, and where the event goes.

    def _run(self, name, *arguments):
        code = call_real(name, self.real_queue.int_ptr, *arguments, 0, 0, 0)
        assert code == 0, f"{name} failed with {code}."
        self.real_queue.finish()

    def _submit(self, name, queue, waiting, accesses=(), run=None, host=None):
        for access in accesses:
            self._back(access.whole)
        count, events, result = waiting
        assert bool(count) == bool(events), "An empty wait list must be NULL."
        waits = [self.objects[event] for event in words(events, count)]
        command = self.enqueue(name, self.objects[queue], waits, accesses, run, host)
        command.has_event = bool(result)
        if result:
            self._retain("clRetainEvent", command.int_ptr)
            c_size_t.from_address(result).value = command.int_ptr
        return command

    def clEnqueueMarkerWithWaitList(self, queue, *waiting):
        self._submit("marker", queue, waiting)

    def clEnqueueBarrierWithWaitList(self, queue, *waiting):
        self._submit("barrier", queue, waiting)

    def clEnqueueMapBuffer(self, queue, address, blocks, flags, start, size, *rest):
        memory, arguments = self.objects[address], (address, 1, flags, start, size, 0, 0, 0, 0)
        self._back(memory)
        memory.mapped_at = REAL["clEnqueueMapBuffer"](self.real_queue.int_ptr, *arguments)
        self._submit("map", queue, rest[:3])
        return memory.mapped_at

    def clEnqueueUnmapMemObject(self, queue, address, mapped_at, *waiting):
        self.check_release(self.objects[address])

    def clEnqueueFillBuffer(self, queue, address, pattern, size, start, nbytes, *waiting):
        access = Access(self.objects[address], start, nbytes, writes=True)
        arguments = ("clEnqueueFillBuffer", address, string_at(pattern, size), size, start, nbytes)
        self._submit("fill", queue, waiting, [access], lambda: self._run(*arguments))

    def _copy(self, name, queue, source, target, spans, place, waiting):
        read = Access(self.objects[source], *spans[0], writes=False)
        write = Access(self.objects[target], *spans[1], writes=True)
        self._submit(
            "copy", queue, waiting, [read, write], lambda: self._run(name, source, target, *place)
        )

    def clEnqueueCopyBuffer(self, queue, source, target, start, at, nbytes, *waiting):
        spans, place = [(start, nbytes), (at, nbytes)], (start, at, nbytes)
        self._copy("clEnqueueCopyBuffer", queue, source, target, spans, place, waiting)

    def clEnqueueCopyBufferToImage(self, queue, source, image, start, origin, region, *waiting):
        nbytes, place = (
            self.objects[image].size,
            (start, *map(string_at, (origin, region), (24, 24))),
        )
        spans = [(start, nbytes), (0, nbytes)]
        self._copy("clEnqueueCopyBufferToImage", queue, source, image, spans, place, waiting)

    def clEnqueueCopyImageToBuffer(self, queue, image, target, origin, region, at, *waiting):
        nbytes, place = self.objects[image].size, (*map(string_at, (origin, region), (24, 24)), at)
        spans = [(0, nbytes), (at, nbytes)]
        self._copy("clEnqueueCopyImageToBuffer", queue, image, target, spans, place, waiting)

    def _transfer(self, name, queue, address, blocks, *rest):
        *place, host = rest[:-3]
        if name.endswith("Buffer"):
            start, nbytes = place
            extent = nbytes
        elif name.endswith("Rect"):
            start, extent = rectangle(place[0], *place[2:5])
            nbytes = math.prod(words(place[2], 3))
            assert words(place[1], 3) + place[5:] == [0] * 5, "The host's side has gaps."
            _, rows, slices = map(operator.add, words(place[0], 3), words(place[2], 3))
            if slices * (place[4] or rows * place[3]) > self.objects[address].size:
                self.violations.append("A rectangle's pitches don't fit, which NVIDIA refuses.")
            place[:3] = [string_at(triple, 24) for triple in place[:3]]
        else:
            start, nbytes, extent = 0, *[self.objects[address].size] * 2
            place[:2] = [string_at(triple, 24) for triple in place[:2]]
        access = Access(self.objects[address], start, extent, writes="Write" in name)

        def run():
            result = None if access.writes else ctypes.create_string_buffer(nbytes)
            self._run(name, address, 1, *place, host if access.writes else result)
            return result

        kind = "write" if access.writes else "read"
        command = self._submit(kind, queue, rest[-3:], [access], run, (host, nbytes))
        if blocks:
            self.wait(command)

    clEnqueueReadBuffer = functools.partialmethod(_transfer, "clEnqueueReadBuffer")
    clEnqueueWriteBuffer = functools.partialmethod(_transfer, "clEnqueueWriteBuffer")
    clEnqueueReadBufferRect = functools.partialmethod(_transfer, "clEnqueueReadBufferRect")
    clEnqueueWriteBufferRect = functools.partialmethod(_transfer, "clEnqueueWriteBufferRect")
    clEnqueueReadImage = functools.partialmethod(_transfer, "clEnqueueReadImage")
    clEnqueueWriteImage = functools.partialmethod(_transfer, "clEnqueueWriteImage")

    def clSetKernelArg(self, kernel, index, size, value):
        is_memory = size == ctypes.sizeof(c_size_t)
        value = self.objects[words(value, 1)[0]] if is_memory else string_at(value, size)
        self._kernel_arguments.setdefault(kernel, {})[index] = value

    def clEnqueueNDRangeKernel(self, queue, kernel, dimensions, offset, sizes, local, *waiting):
        arguments, (count,) = (
            dict(sorted(self._kernel_arguments[kernel].items())),
            words(sizes, dimensions),
        )
        buffers = [value for value in arguments.values() if isinstance(value, Memory)]
        if kernel_name(kernel) == "copy_strided":
            name, spans = "copy", zip(buffers, walked_spans(arguments[2]), strict=True)
            accesses = [Access(x, *span, writes=not side) for side, (x, span) in enumerate(spans)]
        elif kernel_name(kernel) == "merge_strided":
            name, spans = "merge", merged_spans(arguments[2])
            accesses = [
                Access(x, *span, writes=True) for x, span in zip(buffers, spans, strict=True)
            ]
        else:  # Each kernel of `support.SOURCE` writes its last buffer, four bytes to a work item.
            name = "kernel"
            accesses = [Access(x, 0, 4 * count, writes=x is buffers[-1]) for x in buffers]
        self._submit(name, queue, waiting, accesses, lambda: self._launch(kernel, count, arguments))

    def _launch(self, kernel, count, arguments):
        held = {}
        for index, value in arguments.items():
            if isinstance(value, Memory):
                held[index] = value.real or value.parent.real.get_sub_region(
                    value.origin, value.size
                )
                value = bytes(c_size_t(held[index].int_ptr))
            assert call_real("clSetKernelArg", kernel, index, len(value), value) == 0
        # PoCL compiles a kernel again for each local size.
        self._run("clEnqueueNDRangeKernel", kernel, 1, 0, c_size_t(count), c_size_t(1))

    # Commands of other code than clmem, which are never refused.

    def enqueue_directly(self, name, queue, buffer, *arguments, wait_for=None):
        """Return the command of a call that takes a queue, a buffer and then `arguments`."""
        waits = (c_size_t * len(wait_for or ()))(*[event.int_ptr for event in wait_for or ()])
        waiting = (len(waits), ctypes.addressof(waits) if wait_for else 0, 0)
        getattr(self, name)(queue.int_ptr, buffer.int_ptr, *arguments, *waiting)
        self.commands[-1].has_event = True
        return self.commands[-1]

    def fill(self, queue, buffer, value, start, nbytes, wait_for=None):
        pattern = c_int32(value)
        place = (ctypes.addressof(pattern), 4, start, nbytes)
        return self.enqueue_directly(
            "clEnqueueFillBuffer", queue, buffer, *place, wait_for=wait_for
        )

    def transfer(self, name, queue, buffer, array, wait_for=None):
        place = (0, 0, array.nbytes, array.ctypes.data)
        command = self.enqueue_directly(name, queue, buffer, *place, wait_for=wait_for)
        command.array = array
        return command
