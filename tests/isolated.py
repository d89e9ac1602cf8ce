"""Runs a test's body in a process of its own, for tests that disturb or measure a whole process."""

import faulthandler
import functools
import importlib
import inspect
import json
import re
import signal
import sys

import pytest

from .conftest import stage_transfers
from .support import ROOT, python

# pyopencl prints this, from C++, when it lets go of the event of a transfer that failed.
_FAILED_TRANSFER_DROPPED = re.compile(r"PyOpenCL WARNING: .*\nclWaitForEvents failed with .*\n")


def isolated(test):
    """Decorate a test whose arguments, if it has any, are parameters that JSON can hold."""

    @functools.wraps(test)
    def launch(request, **parameters):
        call = [test.__module__, test.__name__, parameters, request.config.getoption("--staged")]
        result = python("-m", __name__, json.dumps(call), cwd=ROOT)
        errors = _FAILED_TRANSFER_DROPPED.sub("", result.stderr)
        assert (result.returncode, result.stdout, errors) == (0, "passed\n", ""), errors

    request = inspect.Parameter("request", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    launch.__signature__ = inspect.Signature(
        [request, *inspect.signature(test).parameters.values()]
    )
    return launch


if __name__ == "__main__":
    module, name, parameters, is_staged = json.loads(sys.argv[1])
    faulthandler.enable()
    faulthandler.dump_traceback_later(60, exit=True)
    # A shell starts background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if is_staged:
        stage_transfers(pytest.MonkeyPatch())
    getattr(importlib.import_module(module), name).__wrapped__(**parameters)
    print("passed")
