"""The words for a launch that the engine refuses as a whole, with a method for each reason."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyopencl as cl

from ..errors import ArgumentError, ClosedError
from ..strides import Sizes
from .limits import GroupLimits
from .parameter import Parameter


def other_context(name: str) -> ArgumentError:
    return ArgumentError(
        f"{name}() was built in another context. Build it with the pool that it is to run in, "
        "which is that of its buffers."
    )


@dataclass(frozen=True)
class KernelRefusals:
    name: str
    parameters: Sequence[Parameter]
    limits: GroupLimits

    def other_context(self) -> ArgumentError:
        return other_context(self.name)

    def no_pool(self) -> ClosedError:
        return ClosedError(
            f"{self.name}() was given none of clmem's buffers, so it would run in the pool that "
            "built it, which is closed or no longer referred to. Keep that pool open, or pass the "
            "kernel to another's run()."
        )

    def other_argument_count(self, count: int) -> ArgumentError:
        parameters = self.parameters
        expected = ", ".join(p.label.rpartition(" ")[2].strip("'") for p in parameters)
        names = f" ({expected})" if parameters and parameters[0].declaration else ""
        return ArgumentError(
            f"{self.name}() takes {len(parameters)} arguments{names}, but got {count}. Call "
            "run(kernel, global_size, *arguments) or kernel(global_size, *arguments), with "
            "local_size as a keyword."
        )

    def unknown_keywords(self, keywords: Iterable[str]) -> ArgumentError:
        return self._error(
            f"there is no keyword {', '.join(keywords)}. The keywords are local_size, "
            "global_offset, round_up, queue and wait_for. The kernel's arguments cannot be "
            "passed by name: they follow global_size in order."
        )

    def different_queues(self, first: int, second: int) -> ArgumentError:
        one, other = self.parameters[first].label, self.parameters[second].label
        return ArgumentError(
            f"{one} and {other.partition(': ')[2]} belong to different queues. "
            "Pass queue= to say on which one to run."
        )

    def bad_sizes(self, keyword: str, value: object, least: int) -> ArgumentError:
        if isinstance(value, cl.CommandQueue) and keyword == "global_size":  # As in pyopencl.
            return self._error(
                f"the queue and local_size are keywords. Call {self.name}(global_size, *arguments, "
                f"queue=queue, local_size=...), or pool.run({self.name}, ...) for the event."
            )
        return self._error(
            f"{keyword} must be one to three {'positive' if least else 'non-negative'} integers "
            f"below 2**44, not {value!r}."
        )

    def other_dimensions(self, keyword: str, given: Sizes, sizes: Sizes) -> ArgumentError:
        return self._error(f"{keyword} {given} and global_size {sizes} differ in their dimensions.")

    def too_many_items(self, sizes: Sizes) -> ArgumentError:
        return self._error(f"global_size {sizes} is too many items. Launch it in parts.")

    def too_much_local_memory(self, total: int) -> ArgumentError:
        return ArgumentError(
            f"{self.name}() would take {total} bytes of local memory in all, but the device has "
            f"{self.limits.most_local_bytes}. Ask for less."
        )

    def group_too_big(self, sizes: Sizes, local: Sizes | None) -> ArgumentError:
        most = self.limits.most_items
        return self._group(local, f"is too big: a group of this kernel holds at most {most} items")

    def group_not_as_required(self, sizes: Sizes, local: Sizes | None) -> ArgumentError:
        if local is None:
            return self._group(local, f"has more axes than global_size {sizes}")
        return self._group(local, f"is not the {self.limits.required} that the kernel requires")

    def group_does_not_divide(self, sizes: Sizes, local: Sizes | None) -> ArgumentError:
        return self._group(
            local, f"must divide global_size {sizes}. Pass round_up=True to launch whole groups"
        )

    def _group(self, local: Sizes | None, problem: str) -> ArgumentError:
        required = f"the required group size {self.limits.required}"
        return self._error(f"{f'local_size {local}' if local else required} {problem}.")

    def _error(self, problem: str) -> ArgumentError:
        return ArgumentError(f"{self.name}(): {problem}")
