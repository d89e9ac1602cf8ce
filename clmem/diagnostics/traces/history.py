"""Memory over the course of a trace, thinned to what a picture can show."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from .models import ClmemModel, PyopenclModel
from .reader import Operation
from .replay import Run

# About one for each column of pixels. Thinning leaves at most four points in each.
_SLICES = 1000
MOST_POINTS = 8 * _SLICES


class Curve:
    """A step function of bounded size, which keeps its peaks and troughs however long it gets."""

    def __init__(self) -> None:
        # Each level holds until the next point. Neither coordinate is negative.
        self.points: list[tuple[float, int]] = []

    @property
    def peak(self) -> int:
        return max((level for _, level in self.points), default=0)

    def add(self, position: float, level: int) -> None:
        if not self.points or level != self.points[-1][1]:
            self.points.append((position, level))
            if len(self.points) > MOST_POINTS:
                self._thin()

    def _thin(self) -> None:
        start = self.points[0][0]
        width = (self.points[-1][0] - start) / _SLICES or 1
        kept: list[tuple[float, int]] = []
        for _, group in groupby(self.points, lambda point: (point[0] - start) // width):
            points = list(group)
            levels = [level for _, level in points]
            telling = {0, levels.index(min(levels)), levels.index(max(levels)), len(levels) - 1}
            kept.extend(points[index] for index in sorted(telling))
        self.points = kept


@dataclass
class History:
    """Positions are seconds if `timed`, and otherwise count operations."""

    live: Curve = field(default_factory=Curve)
    reserved: Curve = field(default_factory=Curve)
    pyopencl: Curve = field(default_factory=Curve)
    end: float = 0
    timed: bool = False
    # Whether `reserved` comes from a replay, because the trace does not have it.
    simulated: bool = True


def follow(operations: Iterable[Operation]) -> History:
    """Read all of `operations`, and simulate what they leave unsaid."""
    history = History()
    clmem, pyopencl = Run("clmem", ClmemModel()), Run("pyopencl", PyopenclModel())
    for count, operation in enumerate(operations):
        history.timed = operation.time is not None
        history.simulated = operation.reserved is None
        position = count if operation.time is None else operation.time
        history.end = position if history.timed else count + 1
        history.live.add(position, operation.live)
        if operation.reserved is None:
            clmem.play(operation)
            history.reserved.add(position, clmem.model.reserved)
        else:
            history.reserved.add(position, operation.reserved)
        pyopencl.play(operation)
        history.pyopencl.add(position, pyopencl.model.reserved)
    return history
