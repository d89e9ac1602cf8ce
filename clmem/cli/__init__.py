"""The ``clmem`` command."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Sequence

from ..errors import Error
from . import demo, info, plot, replay, run, selftest


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="clmem", description="Pooled, event-tied OpenCL memory.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (demo, info, selftest, run, replay, plot):
        purpose = (module.__doc__ or "").partition("\n")[0]
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(name, help=purpose, description=purpose)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    args = parser.parse_args(argv)
    try:
        status: int = args.main(args)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Error, OSError) as error:
        print(f"clmem: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
