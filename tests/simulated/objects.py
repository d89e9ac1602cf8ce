"""The pyopencl objects that clmem uses, on a simulated device."""

import functools
import math
import sys
import threading
import types
import weakref

import numpy as np
import pyopencl as real

from .device import Error, HangError, Queue

_lock = threading.RLock()
_objects = weakref.WeakValueDictionary()


class LogicError(Error):
    pass


class MemoryError(Error):
    pass


def driver_call(function):
    """Make `function` atomic, and one that the device can refuse if clmem is the caller."""

    @functools.wraps(function)
    def call(first, *args, **kwargs):
        with _lock:
            if sys._getframe(1).f_globals.get("__name__", "clmem").startswith("clmem"):
                _device_of(first, *args).count_call(function.__qualname__, first)
            return function(first, *args, **kwargs)

    return call


def _device_of(first, second=None, *rest):
    if isinstance(first, type):
        return _objects[second].device
    return first._device if hasattr(first, "_device") else second._device


class Context:
    def __init__(self, device):
        self._device, device.context = device, self
        self.devices = [
            types.SimpleNamespace(
                name="Simulated device",
                platform=types.SimpleNamespace(name=device.kind.platform),
                host_unified_memory=not device.kind.has_own_memory,
                type=real.device_type.GPU if device.kind.has_own_memory else real.device_type.CPU,
                mem_base_addr_align=8 * device.kind.alignment,
                global_mem_size=1 << 30,
                max_mem_alloc_size=1 << 28,
                local_mem_size=1 << 15,
                image_support=True,
                image2d_max_height=4096,
                image2d_max_width=4096,
            )
        ]


class _Wrapper:
    # As in pyopencl, a wrapper's __dict__ is its user's to replace.
    __slots__ = ("__dict__", "_device", "_is_held", "_object", "context", "int_ptr")

    def _wrap(self, target):
        self._object, self._device, self._is_held = target, target.device, True
        self.context, self.int_ptr = target.device.context, id(target)
        _objects[id(target)] = target
        target.references = getattr(target, "references", 0) + 1
        return self

    @classmethod
    @driver_call
    def from_int_ptr(cls, pointer):
        return object.__new__(cls)._wrap(_objects[pointer])

    @property
    @driver_call
    def reference_count(self):
        return self._object.references

    def __eq__(self, other):
        return isinstance(other, _Wrapper) and self.int_ptr == other.int_ptr

    def __hash__(self):
        return self.int_ptr


class CommandQueue(_Wrapper):
    @driver_call
    def __init__(self, context, device=None, properties=0):
        self._wrap(Queue(context._device, in_order=not properties))

    @property
    def device(self):
        return self.context.devices[0]

    @property
    @driver_call
    def properties(self):
        out_of_order = real.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        return 0 if self._object.in_order else out_of_order

    @driver_call
    def flush(self):
        self._device.flush(self._object)

    @driver_call
    def finish(self):
        self._device.finish(self._object)

    def __del__(self):
        if getattr(self, "_is_held", False):
            self._object.references -= 1


class Event(_Wrapper):
    @driver_call
    def get_info(self, name):
        return self.context if name == real.event_info.CONTEXT else self._device.poll(self._object)

    @property
    @driver_call
    def command_execution_status(self):
        return self._device.poll(self._object)

    @property
    @driver_call
    def command_queue(self):
        queue = self._object.queue
        return queue and object.__new__(CommandQueue)._wrap(queue)

    @driver_call
    def wait(self):
        self._device.wait(self._object)
        if self._object.status < 0:
            raise Error("wait", real.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST)

    @driver_call
    def set_callback(self, status, callback):
        self._device.callbacks_set += 1
        if self._object.status > 0:
            self._object.callbacks.append(callback)
        else:
            self._device.call_back(callback, self._object.status)


class NannyEvent(Event):
    def __del__(self):
        with _lock:
            self._device.blocking_drops += self._object.status > 0
            try:
                self._device.wait(self._object)
            except HangError:
                self._device.violations.append("Dropping a transfer's event hung.")


class UserEvent(Event):
    def __init__(self, context):
        with _lock:
            self._wrap(context._device.user_event())

    @driver_call
    def set_status(self, status):
        self._device.end(self._object, status)


class MemoryObjectHolder(_Wrapper):
    @property
    @driver_call
    def size(self):
        return self._object.size

    @driver_call
    def get_info(self, name):
        memory, info = self._object, real.mem_info
        if name == info.ASSOCIATED_MEMOBJECT:
            return memory.parent and object.__new__(Buffer)._wrap(memory.parent)
        answers = {
            info.MAP_COUNT: memory.map_count,
            info.OFFSET: memory.origin,
            info.SIZE: memory.size,
        }
        return answers[name]

    def release(self):
        assert self._is_held, "A buffer was released twice."
        self.__del__()

    def __del__(self):
        with _lock:
            if getattr(self, "_is_held", False):
                self._is_held = False
                self._device.release(self._object)


class Buffer(MemoryObjectHolder):
    @driver_call
    def __init__(self, context, flags, size=0, hostbuf=None):
        is_pinned = bool(flags & real.mem_flags.ALLOC_HOST_PTR)
        is_used = hostbuf is not None
        size = hostbuf.nbytes if is_used else size
        assert size > 0, "Drivers have no empty buffers."
        self._wrap(context._device.create(size, is_pinned=is_pinned, is_used=is_used))
        if is_used:
            self._object.bytes[:] = np.frombuffer(hostbuf, np.uint8)

    @driver_call
    def get_sub_region(self, origin, size, flags=0):
        assert origin % self._device.kind.alignment == 0 and not self._object.parent
        return object.__new__(Buffer)._wrap(self._device.create(size, self._object, origin))


class Image(MemoryObjectHolder):
    pass


@driver_call
def create_image(context, flags, format, shape):
    return object.__new__(Image)._wrap(context._device.create(format.itemsize * math.prod(shape)))


@driver_call
def get_supported_image_formats(context, flags, kind):
    return [real.ImageFormat(real.channel_order.RGBA, real.channel_type.SIGNED_INT32)]


class Array:
    """Only what `borrow` hands out."""

    def __init__(self, queue, shape, dtype, allocator=None, data=None, offset=0, events=None):
        self.queue, self.base_data, self.offset = queue, data, offset
