"""Free address ranges, with best fit, splitting and merging. Nothing here calls OpenCL."""

from __future__ import annotations

from bisect import bisect_left, insort


class FreeRanges:
    """Ranges that touch are merged, so chunks must be given addresses that don't."""

    def __init__(self) -> None:
        # Only the distinct sizes are kept sorted, and there are few, however many ranges.
        self._sizes: list[int] = []
        self._starts_of: dict[int, dict[int, None]] = {}
        self._size_from: dict[int, int] = {}
        self._start_before: dict[int, int] = {}

    def take(self, least: int, most: int) -> tuple[int, int] | None:
        """Cut up to `most` bytes from the smallest range that has `least`. Return (start, size)."""
        index = bisect_left(self._sizes, least)
        if index == len(self._sizes):
            return None
        available = self._sizes[index]
        starts = self._starts_of[available]
        # Unlike `next(reversed(...))`, `popitem` never rescans entries that were deleted.
        start, _ = starts.popitem()
        starts[start] = None
        self.remove(start)
        if available > most:
            self._insert(start + most, available - most)
        return start, min(available, most)

    def give(self, start: int, size: int) -> None:
        end = start + size
        if end in self._size_from:
            end += self.remove(end)
        if start in self._start_before:
            start = self._start_before[start]
            self.remove(start)
        self._insert(start, end - start)

    def size_from(self, start: int) -> int:
        """Return the size of the range that begins at `start`, or 0."""
        return self._size_from.get(start, 0)

    def remove(self, start: int) -> int:
        """Remove the range that begins at `start`, and return its size."""
        size = self._size_from.pop(start)
        del self._start_before[start + size]
        del self._starts_of[size][start]
        if not self._starts_of[size]:
            del self._starts_of[size]
            del self._sizes[bisect_left(self._sizes, size)]
        return size

    def _insert(self, start: int, size: int) -> None:
        if size not in self._starts_of:
            self._starts_of[size] = {}
            insort(self._sizes, size)
        self._starts_of[size][start] = None
        self._size_from[start] = size
        self._start_before[start + size] = start


def gaps(start: int, size: int, taken: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Return the (start, size) ranges of a chunk that the `taken` ones leave."""
    result = []
    end = start + size
    for address, length in [*sorted(taken), (end, 0)]:
        if address > start:
            result.append((start, address - start))
        start = address + length
    return result
