"""The pyopencl functions that put commands on a queue, and the kernels of `support.SOURCE`."""

import re

import numpy as np
import pyopencl as real

from .device import Access
from .objects import Event, MemoryObjectHolder, NannyEvent, driver_call

_KERNELS = {
    "add": lambda y, amount: np.add(y, amount, out=y),
    "set": lambda y, value: np.copyto(y, value),
    "copy": lambda x, y: np.copyto(y, x),
}


def _enqueue(name, queue, wait_for, accesses=(), effect=None, host=None):
    waits = [event._object for event in wait_for or ()]
    command = queue._device.enqueue(name, queue._object, waits, accesses, effect, host)
    return object.__new__(Event if host is None else NannyEvent)._wrap(command)


def _transfer(queue, memory, array, at, wait_for, is_blocking, *, to_device, rows=1, pitch=None):
    host = np.frombuffer(array, np.uint8).reshape(rows, -1)
    width = host.shape[1]
    pitch = pitch or width
    access = Access(memory._object, at, (rows - 1) * pitch + width, writes=to_device)
    device = np.ndarray(host.shape, np.uint8, access.bytes, strides=(pitch, 1))
    name, effect = (
        ("write", lambda: np.copyto(device, host)) if to_device else ("read", device.copy)
    )
    event = _enqueue(name, queue, wait_for, [access], effect, host)
    if is_blocking:
        event.wait()
    return event


@driver_call
def _enqueue_write_buffer(queue, memory, array, at=0, wait_for=None, is_blocking=True):
    return _transfer(queue, memory, array, at, wait_for, is_blocking, to_device=True)


@driver_call
def _enqueue_read_buffer(queue, memory, array, at=0, wait_for=None, is_blocking=True):
    return _transfer(queue, memory, array, at, wait_for, is_blocking, to_device=False)


@driver_call
def _enqueue_write_buffer_rect(queue, memory, array, origin, _, region, pitches, __, *waiting):
    rectangle = {"rows": region[1], "pitch": pitches[0]}
    return _transfer(queue, memory, array, origin[0], *waiting, to_device=True, **rectangle)


@driver_call
def _enqueue_read_buffer_rect(queue, memory, array, origin, _, region, pitches, __, *waiting):
    rectangle = {"rows": region[1], "pitch": pitches[0]}
    return _transfer(queue, memory, array, origin[0], *waiting, to_device=False, **rectangle)


@driver_call
def _enqueue_write_image(queue, image, origin, region, array, row_pitch, slice_pitch, *waiting):
    return _transfer(queue, image, array, 0, *waiting, to_device=True)


@driver_call
def _enqueue_read_image(queue, image, origin, region, array, row_pitch, slice_pitch, *waiting):
    return _transfer(queue, image, array, 0, *waiting, to_device=False)


@driver_call
def enqueue_copy(queue, target, source, *, wait_for=None, is_blocking=True, **place):
    to_device, from_device = (isinstance(end, MemoryObjectHolder) for end in (target, source))
    if to_device and from_device:
        nbytes = place["byte_count"]
        read = Access(source._object, place.get("src_offset", 0), nbytes, writes=False)
        write = Access(target._object, place.get("dst_offset", 0), nbytes, writes=True)
        assert not read.conflicts_with(write), "A copy overlaps itself."
        return _enqueue(
            "copy", queue, wait_for, [read, write], lambda: np.copyto(write.bytes, read.bytes)
        )
    memory, array = (target, source) if to_device else (source, target)
    return _transfer(queue, memory, array, 0, wait_for, is_blocking, to_device=to_device)


@driver_call
def enqueue_fill_buffer(queue, memory, pattern, offset, size, wait_for=None):
    access = Access(memory._object, offset, size, writes=True)
    item = np.frombuffer(bytes(memoryview(pattern)), np.uint8)
    items = access.bytes.reshape(-1, len(item))
    return _enqueue("fill", queue, wait_for, [access], lambda: np.copyto(items, item))


@driver_call
def enqueue_marker(queue, wait_for=None):
    return _enqueue("marker", queue, wait_for)


@driver_call
def enqueue_barrier(queue, wait_for=None):
    return _enqueue("barrier", queue, wait_for)


class _Mapping:
    def __init__(self, memory):
        self._memory = memory._object
        self._memory.references += 1
        self._memory.map_count += 1
        self.__array_interface__ = self._memory.bytes.__array_interface__

    def __del__(self):
        self._memory.map_count -= 1
        self._memory.device.release(self._memory)


@driver_call
def enqueue_map_buffer(queue, memory, flags, offset, shape, dtype, is_blocking=True):
    event = _enqueue("map", queue, None, [Access(memory._object, 0, memory.size, writes=True)])
    if is_blocking:
        event.wait()
    return np.asarray(_Mapping(memory)), event


class Program:
    int_ptr = 1

    @driver_call
    def __init__(self, context, source):
        self._device = context._device
        self._signatures = dict(re.findall(r"kernel void (\w+)\((.*?)\)", source))
        self.kernel_names = ";".join(name for name in self._signatures if name in _KERNELS)
        self.num_kernels = len(self._signatures)

    @driver_call
    def build(self, options, devices):
        return self

    @driver_call
    def get_build_info(self, device, name):
        return ""


class Kernel:
    @driver_call
    def __init__(self, program, name):
        self._device, self.function_name = program._device, name
        self._parameters = program._signatures[name].split(", ")
        self.num_args = len(self._parameters)
        self._arguments = [None] * self.num_args

    @driver_call
    def get_arg_info(self, index, name):
        text, info = self._parameters[index], real.kernel_arg_info
        spaces = real.kernel_arg_address_qualifier
        return {
            info.NAME: re.split(r"\W", text)[-1],
            info.TYPE_NAME: "int*" if "*" in text else "int",
            info.ADDRESS_QUALIFIER: spaces.GLOBAL if "*" in text else spaces.PRIVATE,
            info.TYPE_QUALIFIER: real.kernel_arg_type_qualifier.CONST * ("const" in text),
            info.ACCESS_QUALIFIER: real.kernel_arg_access_qualifier.NONE,
        }[name]

    def get_work_group_info(self, name, device):
        info = real.kernel_work_group_info
        return {info.WORK_GROUP_SIZE: 256, info.COMPILE_WORK_GROUP_SIZE: [0, 0, 0]}.get(name, 0)

    @driver_call
    def set_arg(self, index, memory):
        # The driver's object and not the wrapper: setting an argument keeps nothing alive.
        self._arguments[index] = memory._object

    @driver_call
    def _set_arg_buf(self, index, packed):
        self._arguments[index] = np.frombuffer(packed, np.int32)[0]


@driver_call
def enqueue_nd_range_kernel(queue, kernel, global_size, local_size, offset=None, wait_for=None):
    accesses, arguments = [], []
    for text, value in zip(kernel._parameters, kernel._arguments, strict=True):
        if "*" in text:
            accesses.append(Access(value, 0, 4 * global_size[0], writes="const" not in text))
            value = accesses[-1].bytes.view(np.int32)
        arguments.append(value)
    body = _KERNELS[kernel.function_name]
    return _enqueue("kernel", queue, wait_for, accesses, lambda: body(*arguments))
