"""The ``clmem`` command."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

_COMMANDS = ("demo", "info", "selftest", "run", "replay", "plot")


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else list(argv)
    parser = argparse.ArgumentParser(prog="clmem", description="Pooled, event-tied OpenCL memory.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    # The others load NumPy and pyopencl, which is for the script of `run` to do.
    for name in ("run",) if argv[:1] == ["run"] else _COMMANDS:
        module = importlib.import_module(f".{name}", __name__)
        purpose = (module.__doc__ or "").partition("\n")[0]
        command = commands.add_parser(name, help=purpose, description=purpose)
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    args = parser.parse_args(argv)
    try:
        status: int = args.main(args)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except Exception as error:
        from ..errors import Error

        if not isinstance(error, Error | OSError | argparse.ArgumentTypeError):
            raise
        print(f"clmem: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return status
