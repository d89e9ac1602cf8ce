"""What ``clmem run`` says at the end. This loads neither NumPy nor pyopencl."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..units import format_size

_MOST_POOLS = 8


@dataclass
class Outcome:
    """The summary of some pools or processes, in values that JSON has."""

    problems: list[str] = field(default_factory=list)
    pool_count: int = 0
    # For each of the largest pools: its peak of reserved bytes, and its lines.
    pools: list[tuple[int, list[str]]] = field(default_factory=list)
    # Numbers of requests, and their bytes.
    served: tuple[int, int] = (0, 0)
    left: dict[str, tuple[int, int]] = field(default_factory=dict)

    def __add__(self, other: Outcome) -> Outcome:
        left = {
            reason: _sum(self.left.get(reason, (0, 0)), other.left.get(reason, (0, 0)))
            for reason in self.left | other.left
        }
        return Outcome(
            self.problems + other.problems,
            self.pool_count + other.pool_count,
            sorted(self.pools + other.pools, key=lambda pool: -pool[0])[:_MOST_POOLS],
            _sum(self.served, other.served),
            left,
        )

    def lines(self, arrays_only: bool) -> list[str]:
        notes = self.problems + ["\n".join(lines) for _, lines in self.pools]
        if self.pool_count > len(self.pools):
            notes.append(f"these are the largest of {self.pool_count:,} pools.")
        if self.pools:
            notes.append(f"served {_requests(*self.served)}.")
        else:
            notes.append("served nothing: it saw no pyopencl arrays or buffers that it can pool.")
        for reason, total in sorted(self.left.items(), key=lambda item: -item[1][1]):
            notes.append(f"left to the driver {_requests(*total)}: {reason}.")
        if arrays_only:
            notes.append("left to the driver, uncounted: all other buffers, as --arrays-only asks.")
        return [f"clmem: {note}" for note in notes]


def _sum(first: tuple[int, int], second: tuple[int, int]) -> tuple[int, int]:
    return first[0] + second[0], first[1] + second[1]


def _requests(count: int, nbytes: int) -> str:
    return f"{count:,} request{'s' * (count != 1)} for {format_size(nbytes)} ({nbytes:,} bytes)"
