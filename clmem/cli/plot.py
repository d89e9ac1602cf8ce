"""Plot live and reserved memory over the course of an allocation trace."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from ..diagnostics.traces.history import follow
from ..diagnostics.traces.reader import read_trace
from ..errors import ArgumentError, Error, TraceFileError
from .replay import warn

_DEFAULT = "memory.png"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("trace", help="a CSV file from pool.record() or clmem run --record")
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        help=f"the picture to write, such as a .png, .svg or .pdf (default: a new {_DEFAULT})",
    )


def main(args: argparse.Namespace) -> int:
    try:
        from ..diagnostics.traces import chart
    except ImportError as error:
        raise Error(
            f"Plotting needs Matplotlib ({error}). "
            "Install clmem's 'plot' extra, or run: pip install matplotlib"
        ) from None

    # A long trace takes a while to read, so what can be refused is refused first.
    name = _DEFAULT if args.output is None else args.output
    output = Path(name)
    if args.output is None and os.path.lexists(output):
        raise ArgumentError(f"{name} exists. To replace it pass -o {name}, or name another file.")
    if output.suffix[1:].lower() not in chart.formats():
        endings = ", ".join(f".{ending}" for ending in chart.formats())
        raise ArgumentError(f"Cannot save a picture as {name!r}. End the name in {endings}.")
    if not output.parent.is_dir():
        raise ArgumentError(f"Cannot write {name!r}: there is no folder '{output.parent}'.")

    history = follow(read_trace(args.trace, warn))
    if not history.live.peak:
        raise Error(f"{args.trace} allocates no memory, so there is nothing to plot.")
    figure = chart.draw(history, Path(args.trace).name)
    try:
        figure.savefig(output)
    except OSError as error:
        raise TraceFileError.because(f"Cannot write {name!r}", error) from None
    print(f"Wrote {name}")
    return 0
