"""Times contenders in turn within one process, checks their results, and tabulates them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

PEER = "MemoryPool"


@dataclass
class Case:
    """Each contender runs an operation `count` times, to its end, and returns what to check."""

    name: str
    contenders: dict[str, Callable[[int], Any]]
    is_right: Callable[[Any], bool]
    # Called before each sample, untimed, to make every earlier result a wrong one.
    renew: Callable[[], None]
    # One operation may stand for several, such as a cycle of sizes.
    steps: int = 1
    # What to report besides time, by contender.
    facts: dict[str, dict[str, float]] = field(default_factory=dict)


def measure(case: Case, rounds: int, sample_seconds: float) -> dict[str, Any]:
    counts = {}
    for name in case.contenders:
        for _ in range(3):  # Compiles, fills the caches, and finds a count that fills a sample.
            seconds = _sample(case, name, counts.get(name, 1))
            counts[name] = max(1, min(20_000, int(sample_seconds / seconds)))
    samples: dict[str, list[float]] = {name: [] for name in case.contenders}
    names = list(case.contenders)
    for index in range(rounds):
        # Rotating the order gives nobody the same neighbour's leavings every time.
        for name in names[index % len(names) :] + names[: index % len(names)]:
            samples[name].append(_sample(case, name, counts[name]) / case.steps * 1e6)
    contenders = {}
    for name, times in samples.items():
        low, median, high = statistics.quantiles(times, n=4, method="inclusive")
        contenders[name] = {"median_us": median, "spread": (high - low) / median}
        contenders[name] |= case.facts.get(name, {})
    ratios = {
        ours: {
            peer: contenders[ours]["median_us"] / figures["median_us"]
            for peer, figures in contenders.items()
            if not peer.startswith("clmem")
        }
        for ours in names
        if ours.startswith("clmem")
    }
    return {"case": case.name, "contenders": contenders, "ratios": ratios}


def _sample(case: Case, name: str, count: int) -> float:
    case.renew()
    started = time.perf_counter()
    result = case.contenders[name](count)
    seconds = time.perf_counter() - started
    if not case.is_right(result):
        raise SystemExit(f"{case.name}: {name} gave a wrong result.")
    return seconds / count


def table_rows(result: dict[str, Any]) -> list[str]:
    ours = list(result["ratios"])
    rows = [f"{result['case']:<30}{'median µs':>12}{'spread':>8}"]
    rows[0] += "".join(f"{name + ' ÷ it':>26}" for name in ours)
    for name, figures in result["contenders"].items():
        row = f"  {name:<28}{figures['median_us']:12,.2f}{figures['spread']:8.0%}"
        for mine in ours:
            ratio = result["ratios"][mine].get(name)
            row += " " * 26 if ratio is None else f"{ratio:26.2f}"
        if "peak_over_live" in figures:
            row += f"   peak {figures['peak_over_live']:.2f}x live,"
            row += f" {figures['driver_allocations']:.0f} driver allocations"
        rows.append(row.rstrip())
    return rows
