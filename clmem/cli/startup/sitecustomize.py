"""Python imports this as it starts, in each process below ``clmem run``."""

import contextlib
import importlib
import os
import sys


def _start() -> None:
    folder = os.path.dirname(__file__)
    sys.path[:] = [path for path in sys.path if path != folder]
    # The environment may have a module of this name, which this one has hidden.
    own = sys.modules.pop("sitecustomize")
    try:
        with contextlib.suppress(ModuleNotFoundError):
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", own)
    # Another installation of Python need not have clmem.
    if os.environ.get("CLMEM_RUN_PREFIX") == sys.prefix:
        from clmem.cli.workers import follow_this_process

        follow_this_process()


if __name__ == "sitecustomize":
    _start()
