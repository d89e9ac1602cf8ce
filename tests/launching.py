"""Helpers for tests that launch kernels, and hold them back."""

import functools

import numpy as np
import pyopencl as cl

import clmem

from .support import SOURCE, eventually, has_ended

N = 1024
VALUES = np.arange(N, dtype=np.int32)
ARRANGEMENTS = ["one queue", "two queues", "out of order"]


@functools.cache
def built(context, source=SOURCE):
    """Return a program for any pool of `context`. Building it for each would be slow."""
    with clmem.Pool(cl.CommandQueue(context)) as pool:
        return pool.build(source)


def queue_pair(make_queue, arrangement):
    first = make_queue(out_of_order=arrangement == "out of order")
    return first, make_queue() if arrangement == "two queues" else first


def let_overtake(queue):
    """Give whatever is not held back on `queue` the time to run, so that a missing wait shows."""
    marker = cl.enqueue_marker(queue)
    queue.flush()
    eventually(lambda: has_ended(marker), seconds=0.01)


def address(array):
    return array.__array_interface__["data"][0]
