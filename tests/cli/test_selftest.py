"""`clmem selftest` passes here, and says so when a promise is broken or a driver dies."""

import re
import textwrap

import pytest

from clmem.cli import main, selftest
from clmem.selftest.children import run_child

from ..support import ROOT, python

# Each command waits only for the user events in its wait list, as if nothing were tracked.
NO_TRACKING = """
    import ctypes, pyopencl as cl
    from tests.table import REAL, intercept

    def forgetful(name):
        def enqueue(*arguments):
            *start, count, events, event = arguments
            named = (ctypes.c_size_t * count).from_address(events) if count else ()
            kept = [x for x in named if cl.Event.from_int_ptr(x).command_queue is None]
            array = (ctypes.c_size_t * len(kept))(*kept)
            return REAL[name](*start, len(kept), ctypes.addressof(array) if kept else 0, event)
        return enqueue

    names = [name for name in REAL if "Enqueue" in name and "Map" not in name]
    sys.broken = intercept(**{name: forgetful(name) for name in names})
    sys.broken.__enter__()
"""


@pytest.fixture
def run_with(monkeypatch, capsys):
    """Return a function that runs some checks, each after some code. It gives status and output."""

    def run(code, names, *arguments):
        ready = "from clmem.cli.selftest import"
        child = selftest._CHILD.replace(ready, f"{textwrap.dedent(code)}\n{ready}")
        monkeypatch.syspath_prepend(ROOT)
        monkeypatch.setattr(selftest, "_CHILD", child)
        monkeypatch.setattr(selftest, "CHECKS", {name: selftest.CHECKS[name] for name in names})
        return main(["selftest", *arguments]), capsys.readouterr().out

    return run


@pytest.mark.timeout(400)
def test_every_check_passes_and_the_driver_is_described(context, tmp_path):
    result = python("-m", "clmem", "selftest", "--timeout", 90, cwd=tmp_path, timeout=390)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.findall(r"(?m)^(\S.*?) +ok +[\d.]+ s$", result.stdout) == list(selftest.CHECKS)
    assert f"Device: {context.devices[0].name.strip()}\n" in result.stdout
    assert re.search(r"Traits: alignment=\d+, .*uses_callbacks=", result.stdout, re.S)


def test_it_fails_when_the_tracking_is_broken(run_with):
    names = ["reuse across queues", "views and copies", "pinned transfers"]
    status, output = run_with(NO_TRACKING, names, "--timeout", "90")
    assert re.findall(r"(?m)^(\S.*?) +FAILED: .* values are wrong$", output) == names, output
    assert status == 1 and "0 of 3 checks passed" in output


def test_a_crash_is_one_line_s_result_and_the_others_still_run(run_with):
    code = """
        import faulthandler, clmem.selftest.promises as promises
        promises.spilling, promises.threads = faulthandler._sigsegv, dict
    """
    status, output = run_with(code, ["spilling", "threads"])
    assert re.search(r"(?m)^spilling +CRASHED: .*\nthreads +ok", output), output
    assert status == 1 and "in run_as_child" in output


def test_an_error_in_a_check_s_thread_fails_it(run_with):
    code = """
        import clmem
        clmem.Pool.finish = lambda pool: {}["finish"]
    """
    status, output = run_with(code, ["exit with threads at work"], "--timeout", "90")
    assert status == 1 and "exit with threads at work   FAILED: KeyError: 'finish'" in output


def test_a_device_that_cannot_be_opened_is_the_whole_report(run_with, monkeypatch):
    monkeypatch.setenv("PYOPENCL_CTX", "no such driver")
    status, output = run_with("", ["spilling"])
    assert status == 1 and "spilling" not in output
    assert "Opening a device: FAILED: DeviceError: PYOPENCL_CTX='no such driver'" in output


@pytest.mark.parametrize("timeout", ["0", "-1", "nan", "inf", "1e300"])
def test_a_bad_timeout_is_refused(capsys, timeout):
    assert main(["selftest", f"--timeout={timeout}"]) == 1
    assert "must be seconds, more than 0" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("program", "problem"),
    [
        ("time.sleep(60)", "HUNG: stopped after 3 s"),
        ("returns(); time.sleep(60)", "HUNG at exit: stopped after 3 s"),
        ("returns(); os._exit(3)", "CRASHED at exit: status 3"),
        ("os._exit(0)", "CRASHED: status 0"),
        ("raise KeyError('k')", "FAILED: KeyError: 'k'"),
        (r"os.write(2, b'OSError: \xff'); sys.exit(1)", r"FAILED: OSError: \xff"),
        ("print('A driver may print.', file=sys.stderr); returns()", None),
    ],
)
def test_each_way_to_end_has_its_words(program, problem):
    # Without clmem's own import, which could take the whole time limit on a busy machine.
    start = "import os, sys, time; returns = lambda: print('clmem: returned at', time.time())\n"
    timeout = 3 if "sleep" in program else 60
    assert run_child(["-c", start + program], timeout).problem == problem
