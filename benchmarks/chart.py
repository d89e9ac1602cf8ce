"""Chart the loop cases from the JSON of ``compare.py``, one panel for each file."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from harness import PEER
from matplotlib.figure import Figure

# The label, the contender, whether sizes drift, and the line's colour and style.
_LINES = [
    ("clmem", "clmem", False, "#0b4f86", "o-"),
    ("clmem, drifting sizes", "clmem", True, "#0b4f86", "o:"),
    ("clmem, from pinned arrays", "clmem, pinned", False, "#56b4e9", "s-"),
    ("floor: all pinned, no pool", "floor", False, "#777777", "^--"),
]
_TICKS = [0.05, 0.1, 0.2, 0.5, 1, 2, 3]


def draw_panel(axes: Any, report: dict[str, Any]) -> None:
    loops = [result for result in report["results"] if result["case"].startswith("loop")]
    for label, name, drifts, colour, style in _LINES:
        chosen = [result for result in loops if result["case"].endswith("drifting") == drifts]
        sizes = [result["case"].split(", ")[1] for result in chosen]
        times = [result["contenders"] for result in chosen]
        ratios = [each[name]["median_us"] / each[PEER]["median_us"] for each in times]
        axes.plot(sizes, ratios, style, color=colour, label=label)
    axes.axhline(1, color="#d55e00", label="pyopencl's MemoryPool")
    axes.set_yscale("log")
    axes.set_yticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
    axes.minorticks_off()
    axes.grid(axis="y", color="#e5e5e5")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_title(report["device"], loc="left")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", nargs="+", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    args = parser.parse_args()
    figure = Figure(figsize=(5 * max(2, len(args.results)), 4.2), layout="constrained")
    panels = figure.subplots(1, len(args.results), sharey=True, squeeze=False)[0]
    for axes, path in zip(panels, args.results, strict=True):
        draw_panel(axes, json.loads(path.read_text()))
    panels[0].set_ylabel("time over MemoryPool's (lower is better)")
    figure.suptitle("One round of upload, launch and read back", x=0.01, ha="left", weight="bold")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(args.output, dpi=100)


if __name__ == "__main__":
    main()
