"""``clmem run --track`` and ``--timeline`` show an unchanged program's memory and time."""

import sys
import textwrap

import pytest

from ..support import python
from ..timelines import Timeline

START = """\
import numpy as np, pyopencl as cl, pyopencl.array as cla
from clmem.devices import default_device
context = cl.Context([default_device()])
queue = cl.CommandQueue(context)
"""


@pytest.fixture
def run(tmp_path):
    def run(code, *options):
        (tmp_path / "script.py").write_text(START + textwrap.dedent(code).lstrip("\n"))
        command = ("-m", "clmem", "run", *options, "script.py")
        return python(*command, cwd=tmp_path, env={"CLMEM_CHECK": "0"})

    return run


def test_a_leak_that_has_gone_by_the_end_is_named_with_its_callers(run, tmp_path):
    code = """
        def make(size):
            return cl.Buffer(context, cl.mem_flags.READ_WRITE, size)
        def main():
            leak = []
            for _ in range(50):
                leak.append(make(1024))
        main()
        table = cla.empty(queue, 256, np.float32)
    """
    result, script = run(code, "--track"), tmp_path / "script.py"
    lines = [line.strip() for line in result.stderr.splitlines()]
    assert lines[lines.index("Held at the peak:") + 1 : -1] == [
        "50 KiB in 50 x lent buffer of 1 KiB",
        f"allocated at {script}:6 in make",
        f"called from {script}:10 in main",
        f"called from {script}:11 in <module>",
        "Still held at the end:",
        "1 KiB in 1 x lent buffer of 1 KiB",
        f"allocated at {script}:12 in <module>",
    ]
    assert "allocated at" not in run(code).stderr


def test_a_worker_s_holders_are_in_the_summary(run):
    code = """
        import subprocess, sys
        if len(sys.argv) == 1:
            subprocess.run([sys.executable, __file__, "worker"], check=True)
        else:
            held = cla.empty(queue, 1024, np.uint8)
    """
    result = run(code, "--track")
    assert "Held at the peak, and at the end:" in result.stderr
    assert "script.py:9 in <module>" in result.stderr


def test_the_summary_has_pinned_holders_and_follows_a_reset_of_the_peak(run):
    code = """
        import clmem
        pool = clmem.Pool(queue)
        pool.empty(1 << 20, np.uint8).release()
        pool.trim()
        pool.reset_peak()
        small, pinned = pool.empty(64, np.uint8), pool.host.empty(4096, np.uint8)
    """
    lines = [line.strip() for line in run(code, "--track").stderr.splitlines()]
    assert lines[lines.index("Held at the peak, and at the end:") + 1].startswith("64 B in 1 x")
    assert lines[lines.index("Still pinned:") + 1] == "4 KiB in 1 x pinned array (4096,) of uint8"


def test_pyopencl_s_own_commands_are_in_the_timeline(run, tmp_path):
    code = """
        source = "kernel void ones(global int *y) { y[get_global_id(0)] = 1; }"
        other = cl.CommandQueue(context, None, 0)
        data, flags = np.zeros(250, np.int32), cl.mem_flags
        x = cl.Buffer(context, flags.READ_WRITE | flags.COPY_HOST_PTR, hostbuf=data)
        y = cl.Buffer(context, flags.READ_WRITE, 1000)
        cl.enqueue_fill_buffer(queue, y, np.int32(0), offset=0, size=400)
        cl.Program(context, source).build().ones(queue, (250,), None, x)
        cl.enqueue_copy(queue, y, x).wait()
        cl.enqueue_copy(other, x, data[:10])
        cl.enqueue_copy(other, data, y, buffer_origin=(0,), host_origin=(0,), region=(8, 3))
        mapped, _ = cl.enqueue_map_buffer(other, y, cl.map_flags.READ, 0, (5,), np.int32)
        print(mapped.sum())
        mapped.base.release()
        other.finish()
        import clmem
        clmem.Pool(queue).zeros(7, np.int8)
    """
    result = run(code, "--timeline", "t.json", "--record", "t.csv")
    assert (result.returncode, result.stdout) == (0, "5\n"), result.stderr
    timeline = Timeline(tmp_path / "t.json")
    assert timeline.labels() == [
        ("write", 1000), ("zeros", 1000), ("fill", 400), ("ones", None), ("copy", 1000),
        ("write", 40), ("read", 24), ("map", 20), ("fill", 7),
    ]  # fmt: skip
    assert all("dur" in event for event in timeline.commands)
    assert len(timeline.devices) == 1 and len(timeline.rows) == 3
    assert (2048, 2048) in timeline.memory()
    assert {event["name"] for event in timeline.counters} == {"pool bytes", "pool 2 bytes"}


def test_a_timeline_survives_dropped_contexts_a_shut_gate_and_an_error(run, tmp_path):
    code = """
        for _ in range(2):
            brief = cl.Context(context.devices)
            cla.zeros(cl.CommandQueue(brief), 99, np.int8).get()
        del brief
        gate = cl.UserEvent(context)
        x = cl.Buffer(context, cl.mem_flags.READ_WRITE, 8)
        cl.enqueue_fill_buffer(queue, x, np.int8(0), 0, 8, wait_for=[gate])
        import threading
        timer = threading.Timer(8, gate.set_status, [0])
        timer.daemon = True
        timer.start()
        raise KeyError
    """
    result = run(code, "--timeline", "t.json")
    assert result.returncode == 1 and "KeyError" in result.stderr
    timeline = Timeline(tmp_path / "t.json")
    assert [event["args"] for event in timeline.named("read")] == [{"bytes": 99}] * 2
    assert timeline.commands[-1]["args"] == {"bytes": 8, "untimed": "had not ended"}


def test_blocking_copies_of_threads_on_one_queue_keep_their_lengths(run, tmp_path):
    code = """
        import threading
        events = []
        def work():
            x, out = cl.Buffer(context, cl.mem_flags.READ_WRITE, 1 << 20), np.empty(1 << 20, "u1")
            for _ in range(50):
                cl.enqueue_fill_buffer(queue, x, np.int32(1), 0, x.size)
                events.append(cl.enqueue_copy(queue, out, x))
        threads = [threading.Thread(target=work) for _ in range(2)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        print(sum(event.profile.end - event.profile.start for event in events))
    """
    nanoseconds = int(run(code, "--timeline", "t.json").stdout)
    reads = Timeline(tmp_path / "t.json", may_overlap=True).named("read")
    assert sum(event["dur"] for event in reads) == pytest.approx(nanoseconds / 1000, rel=0.05)


def test_a_command_is_written_once_it_ends_even_with_no_pool(run):
    code = """
        import pathlib, time
        gate, x = cl.UserEvent(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 8)
        event = cl.enqueue_fill_buffer(queue, x, np.int8(0), 0, 8, wait_for=[gate])
        time.sleep(0.2)
        gate.set_status(0)
        event.wait()
        for _ in range(200):
            if is_written := '"fill"' in pathlib.Path("t.json").read_text():
                break
            time.sleep(0.05)
        print(is_written)
    """
    assert run(code, "--arrays-only", "--timeline", "t.json").stdout == "True\n"


@pytest.mark.parametrize(("ending", "is_timed"), [("pass", True), ("raise KeyError", False)])
def test_only_a_program_that_ends_well_waits_for_its_commands(run, tmp_path, ending, is_timed):
    code = f"""
        import threading, clmem.engine, tests.clocks
        clmem.engine.use_clock(tests.clocks.PacedClock(1 / 60))
        gate, x = cl.UserEvent(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 8)
        cl.enqueue_fill_buffer(queue, x, np.int8(0), 0, 8, wait_for=[gate])
        timer = threading.Timer(2, gate.set_status, [0])
        timer.daemon = True
        timer.start()
        {ending}
    """
    run(code, "--timeline", "t.json")
    assert ("dur" in Timeline(tmp_path / "t.json").named("fill")[0]) == is_timed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--timeline", "script.py"], "--timeline names the script itself"),
        (["--timeline", "other.py"], "--timeline would overwrite 'other.py'"),
        (["--timeline", ""], "Cannot record to ''"),
        pytest.param(
            ["--timeline", "/dev/stdout"],
            "must be a file, not a pipe",
            marks=pytest.mark.skipif(sys.platform == "win32", reason="Windows has no /dev/stdout"),
        ),
        (["--timeline", "t", "--record", "./t"], "name one file"),
        (["--timeline", "missing/t.json"], "Cannot record to 'missing/t.json'"),
    ],
)
def test_a_bad_path_is_refused_before_the_program_runs(run, tmp_path, options, message):
    result = run("print('ran')", *options)
    assert result.returncode and message in result.stderr and not result.stdout
    assert "ran" in (tmp_path / "script.py").read_text()
