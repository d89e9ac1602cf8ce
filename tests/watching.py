"""Records of what the engine asks of the driver."""

import contextlib
from types import SimpleNamespace

from .table import REAL, intercept


@contextlib.contextmanager
def watch_calls(*names):
    """Give a list that gains the function's name at each of these calls, on any thread."""
    calls = []

    def wrapper(name):
        return lambda *arguments: (calls.append(name), REAL[name](*arguments))[1]

    with intercept(**{name: wrapper(name) for name in names}):
        yield calls


@contextlib.contextmanager
def watch_chunks():
    """Give the chunks that are pinned in the block: `made`, and `held` until their release."""
    chunks, numbers = SimpleNamespace(made=[], held=set()), {}

    def pin(queue, memory, *rest):
        # Not by address, which the driver may use again.
        numbers[memory] = len(chunks.made)
        chunks.made.append(numbers[memory])
        chunks.held.add(numbers[memory])
        return REAL["clEnqueueMapBuffer"](queue, memory, *rest)

    def release(memory):
        chunks.held.discard(numbers.pop(memory, None))
        return REAL["clReleaseMemObject"](memory)

    with intercept(clEnqueueMapBuffer=pin, clReleaseMemObject=release):
        yield chunks
