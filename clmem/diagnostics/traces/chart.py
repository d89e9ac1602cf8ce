"""Draws a trace's history. Importing this needs Matplotlib."""

from __future__ import annotations

from matplotlib.axes import Axes
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...units import format_size
from .history import Curve, History

# From the Okabe-Ito palette, which colour-blind readers can tell apart.
_LIVE, _RESERVED, _PYOPENCL = "#56b4e9", "#0b4f7c", "#d55e00"
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB")


def formats() -> list[str]:
    """Return the file name extensions that a chart can be saved with."""
    # PGF is left out because it needs TeX.
    return sorted(FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"})


def draw(history: History, title: str) -> Figure:
    """Return a chart of a history in which something was allocated."""
    # Not through pyplot, which would look for a display and keep the figure for ever.
    figure = Figure(figsize=(10, 4.2), dpi=110, layout="constrained")
    figure.suptitle(title, x=0.01, ha="left", fontweight="bold", parse_math=False)
    # pyopencl's pool can hold so much more that on its scale the other two curves lie flat.
    near, far = figure.subplots(1, 2, width_ratios=(3, 2))
    source = "simulated" if history.simulated else "recorded"
    curves = [
        (history.live, _LIVE, "live buffers"),
        (history.reserved, _RESERVED, f"reserved by clmem ({source})"),
        (history.pyopencl, _PYOPENCL, "reserved by pyopencl's pool (simulated)"),
    ]
    _draw_panel(near, "Live and reserved memory", history, curves[:2])
    _draw_panel(far, "Beside pyopencl's MemoryPool", history, curves)
    figure.legend(handles=far.lines, loc="outside lower center", ncols=3, frameon=False)
    return figure


def _draw_panel(
    axes: Axes, title: str, history: History, curves: list[tuple[Curve, str, str]]
) -> None:
    top = max(curve.peak for curve, _, _ in curves)
    power = min(max(top.bit_length() - 2, 0) // 10, len(_UNITS) - 1)
    unit = 1024**power
    for curve, colour, name in curves:
        # The last level lasts until the end of the trace.
        points = [*curve.points, (history.end, curve.points[-1][1])]
        x, y = [position for position, _ in points], [level / unit for _, level in points]
        peak = f"peak {format_size(curve.peak)}"
        if curve is history.live:
            axes.fill_between(x, y, step="post", color=colour, alpha=0.35, linewidth=0)
        else:
            peak += f", {curve.peak / history.live.peak:.2f}\N{MULTIPLICATION SIGN} live"
        width = 0.8 if curve is history.live else 1.6
        axes.step(x, y, where="post", color=colour, linewidth=width, label=f"{name}\n{peak}")

    axes.set_title(title, loc="left", fontsize="medium")
    axes.set_xlabel("seconds" if history.timed else "operations (allocations and frees)")
    axes.set_ylabel(_UNITS[power])
    axes.set_ylim(0, 1.05 * top / unit)
    axes.margins(x=0)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=not history.timed))
    axes.grid(axis="y", color="0.9")
    axes.set_axisbelow(True)
    axes.spines[["top", "right"]].set_visible(False)
