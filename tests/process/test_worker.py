"""The background thread outlives errors and Ctrl-C, and the exit waits for last callbacks."""

import concurrent.futures
import contextlib
import signal
import sys

import numpy as np
import pytest

import clmem
from clmem.background import worker

from ..isolated import isolated
from ..support import eventually, run_program


def assert_completes_futures(pool):
    assert eventually(pool.zeros(4, np.int32).fetch().done)


def test_it_outlives_any_error_and_shows_it_once(pool, monkeypatch, capsys):
    visits = []

    def write():
        visits.append(None)
        raise SystemExit("No space.")

    monkeypatch.setattr(worker, "_shown_errors", set())
    worker.add_writer(write)
    try:
        for _ in range(3):
            assert_completes_futures(pool)
        assert eventually(lambda: len(visits) > 2)
    finally:
        worker.remove_writer(write)
    assert capsys.readouterr().err.count("SystemExit: No space.") == 1


WAITS = {
    "result": lambda future: future.result(),
    "result with a timeout": lambda future: future.result(20),
    "wait": lambda future: concurrent.futures.wait([future]),
}


@isolated
@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_after_any_call_in_the_wait_for_a_future_stops_no_other(wait):
    pool = clmem.Pool()
    for point in range(40):
        returns = iter(range(point))

        def interrupt(frame, event, argument, returns=returns):
            if event == "c_return" and next(returns, None) is None:
                sys.setprofile(None)
                signal.raise_signal(signal.SIGINT)

        future = pool.zeros(16, np.int32).fetch()
        # Ctrl-C in the standard library's wait can also make it release a lock twice.
        with contextlib.suppress(KeyboardInterrupt, RuntimeError):
            sys.setprofile(interrupt)
            WAITS[wait](future)
            sys.setprofile(None)
        assert_completes_futures(pool)
        if wait != "wait":
            assert eventually(future.done)


HEAD = """
import threading, time
import numpy as np, pyopencl as cl, pyopencl.array as cla, clmem
pool = clmem.Pool(check=False)
x = pool.zeros(1, np.int32)
"""


def test_the_exit_waits_for_a_future_that_has_a_callback():
    result = run_program(f"""{HEAD}
slow = pool.build('''kernel void slow(global int *y, int turns) {{
    volatile int v = 0;
    for (int i = 0; i < turns; i++) v += i;
    *y = 7;
}}''').slow
pool.run(slow, 1, x, 0).wait()
def save_and(then):
    pool.run(slow, 1, x, 20_000_000)
    x.fetch().add_done_callback(lambda future: print("saved", future.result()[0]) or then())
save_and(lambda: save_and(int))
""")
    assert (result.stdout, result.stderr) == ("saved 7\n" * 2, "")


def test_the_exit_does_not_wait_for_ever_for_a_future_behind_a_gate():
    result = run_program(f"""{HEAD}
x.fetch(wait_for=[cl.UserEvent(pool.context)]).add_done_callback(print)
""")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(
    "call",
    [
        "target.copy_from(foreign)",
        "target[::-1].write_async(host).wait()",
        "clmem.Pool(pool.queue).zeros(4, np.int32)[::-1].read()",
    ],
)
def test_the_exit_aborts_in_no_daemon_thread_s_call(call):
    for _ in range(2):
        result = run_program(f"""{HEAD}
host = np.ones((200, 200), np.int32)
context = cl.Context([pool.device])
target, foreign = pool.upload(host), cla.to_device(cl.CommandQueue(context), host)
def loop():
    while True:
        {call}
{call}
for _ in range(2):
    threading.Thread(target=loop, daemon=True).start()
time.sleep(0.1)
""")
        assert result.returncode == 0, result.stderr
