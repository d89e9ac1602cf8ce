"""Ways for code that knows nothing of clmem to expose memory that was reused too early."""

import numpy as np
import pyopencl as cl
import pytest

from .support import KiB, eventually, has_ended

COUNT = 16 * KiB
NBYTES = 4 * COUNT
DATA = np.arange(COUNT, dtype=np.int32)
JUNK = -7

# pyopencl passes on whatever a driver prints while it builds, and Intel and NVIDIA always do.
plain_builds = pytest.mark.filterwarnings("ignore::pyopencl.CompilerWarning")


def fill(queue, buffer, value, wait_for=None):
    return cl.enqueue_fill_buffer(queue, buffer, np.int32(value), 0, NBYTES, wait_for)


def copy(queue, target, source, wait_for=None):
    event = cl.enqueue_copy(queue, target, source, byte_count=source.size, wait_for=wait_for)
    queue.flush()
    return event


def contents(queue, buffer, wait_for=None):
    result = np.empty(buffer.size // 4, np.int32)
    cl.enqueue_copy(queue, result, buffer, wait_for=wait_for)
    return result


def plain_buffer(context):
    return cl.Buffer(context, cl.mem_flags.READ_WRITE, NBYTES)


def lend_data(pool):
    buffer = pool(NBYTES)
    cl.enqueue_copy(pool.queue, buffer, DATA)
    return buffer


def give_time(event):
    """Let a command run if it can. It may be rightly held back, so its end proves nothing."""
    event.command_queue.flush()
    eventually(lambda: has_ended(event), seconds=0.05)


def scribble(allocator, queue):
    """Allocate NBYTES and overwrite them as soon as the queue allows. Return buffer and event."""
    buffer = allocator(NBYTES)
    event = fill(queue, buffer, JUNK)
    give_time(event)
    return buffer, event
