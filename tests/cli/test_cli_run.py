"""``clmem run`` behaves as ``python`` does, with pooled arrays and a summary on stderr."""

import csv
import json
import textwrap

import pytest

from ..support import python

# Scripts that need a device are few and do several things each, because starting one is slow.
ON_DEVICE = """\
import numpy as np, pyopencl as cl, pyopencl.array as cla
from clmem.devices import default_queue
queue = default_queue()
def set_ones(array, count):
    source = "kernel void ones(global int *y) { y[get_global_id(0)] = 1; }"
    cl.Program(queue.context, source).build().ones(queue, (count,), None, array.data)
"""


@pytest.fixture
def run(tmp_path):
    def run(code, *arguments, options=()):
        (tmp_path / "script.py").write_text(textwrap.dedent(code))
        command = ("-m", "clmem", "run", *options, "script.py", *arguments)
        return python(*command, cwd=tmp_path, timeout=30)

    return run


@pytest.fixture
def run_on_device(run):
    return lambda code, *options: run(ON_DEVICE + textwrap.dedent(code), options=options)


def test_the_script_sees_what_it_would_under_python(run, tmp_path):
    (tmp_path / "neighbour.py").write_text("")
    code = """
        import atexit, json, pickle, sys, neighbour
        class Point: pass
        print(json.dumps([__name__, __file__, sys.argv, sys.path[0]]))
        atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Point())))))
    """
    arguments = ["--check", "two words", "-h", "--", "--record", ""]
    result = run(code, *arguments)
    plain = python("script.py", *arguments, cwd=tmp_path)
    assert json.loads(plain.stdout.splitlines()[0])[2] == ["script.py", *arguments]
    assert (result.returncode, result.stdout) == (0, plain.stdout), result.stderr
    assert "no pyopencl arrays" in result.stderr


def test_a_leading_double_dash_is_the_scripts(run):
    assert run("import sys; print(sys.argv[1:])", "--", "-x").stdout == "['--', '-x']\n"


@pytest.mark.parametrize(
    ("code", "status", "message"),
    [
        ("raise SystemExit", 0, ""),
        ("raise SystemExit(3)", 3, ""),
        ("raise SystemExit('no input')", 1, "no input\n"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
        ("import sys; sys.stdout.close()", 0, ""),
        (
            "import sys; sys.excepthook = lambda *_: print('mine', file=sys.stderr); 1/0",
            1,
            "mine\n",
        ),
    ],
)
def test_the_exit_status_is_passed_on(run, code, status, message):
    result = run(code)
    assert result.returncode == status, result.stderr
    assert message in result.stderr
    assert result.stderr.splitlines()[-1].startswith("clmem: ")


@pytest.mark.parametrize("code", ["def fail():\n    raise OSError('mine')\nfail()", "def (:"])
def test_a_traceback_shows_only_the_scripts_frames(run, tmp_path, code):
    result, plain = run(code), python("script.py", cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.count('File "') == plain.stderr.count('File "')
    assert plain.stderr.splitlines()[-1] in result.stderr


def test_threads_are_waited_for_as_python_does(run):
    result = run("""
        import concurrent.futures, threading
        executor = concurrent.futures.ThreadPoolExecutor()
        executor.submit(print, "worker").result()
        threading.Timer(0.1, print, ["late"]).start()
    """)
    assert (result.returncode, result.stdout) == (0, "worker\nlate\n")


def test_a_missing_script_is_one_line(tmp_path):
    result = python("-m", "clmem", "run", "missing.py", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (1, "clmem: There is no script 'missing.py'.\n")


@pytest.mark.parametrize("trace", ["script.py", "missing/trace.csv"])
def test_a_bad_trace_path_stops_the_run_and_spares_the_script(run, tmp_path, trace):
    result = run("print('ran')", options=["--record", trace])
    assert (result.returncode, result.stdout) == (1, "")
    assert len(result.stderr.splitlines()) == 1
    assert (tmp_path / "script.py").read_text() == "print('ran')"


def test_a_failing_run_is_still_summarized_and_recorded(run_on_device, tmp_path):
    code = """
        import os
        os.mkdir("elsewhere"), os.chdir("elsewhere")
        for step in range(10):
            print(cla.to_device(queue, np.full(1000, step, np.int32)).get()[-1], end="")
        raise SystemExit(4)
    """
    result = run_on_device(code, "--record", "trace.csv")
    assert (result.returncode, result.stdout) == (4, "0123456789"), result.stderr
    assert "allocations 10, from the driver 1," in result.stderr
    with open(tmp_path / "trace.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["op"] for row in rows] == ["a", "f"] * 10
    assert {(row["bytes"], row["reserved"]) for row in rows[::2]} == {("4000", "4096")}


@pytest.mark.parametrize("ending", ["", "del y; cla.empty(queue, 1000, np.int32).get()"])
def test_check_names_an_overrun_and_the_line_that_allocated(run_on_device, ending):
    code = f"y = cla.empty(queue, 1000, np.int32)\nset_ones(y, 1001)\n{ending}"
    result = run_on_device(code, "--check")
    assert result.returncode == 1, result.stderr
    assert "OutOfBoundsError" in result.stderr
    assert "byte offset 4000, past the end of its 4000 bytes" in result.stderr
    assert f"script.py:{len(ON_DEVICE.splitlines()) + 1}" in result.stderr


def test_check_raises_no_false_alarm(run_on_device):
    code = """
        import clmem
        second = cl.CommandQueue(queue.context)
        for count in (1000, 1024, 999, 1, 1000):
            x = cla.empty(queue, count, np.int32)
            set_ones(x, count)
            y = cla.empty_like(x)
            cl.enqueue_copy(queue, y.data, x.data).wait()
            assert y.get(second).sum() == y.map_to_host().sum() == count
            odd = cla.to_device(queue, np.arange(count + 2).astype(np.uint8))
            assert odd.copy().get()[1] == 1
        with clmem.Pool(queue) as pool:
            assert not pool.zeros(5, np.int32).read().any()
        print("done")
    """
    result = run_on_device(code, "--check")
    assert (result.returncode, result.stdout) == (0, "done\n"), result.stderr
    assert "Error" not in result.stderr


@pytest.mark.parametrize("options", [(), ("--check",)], ids=["unchecked", "checked"])
def test_a_copy_with_no_byte_count_ends_with_the_smaller_array(run_on_device, options):
    code = """
        small = cla.to_device(queue, np.full(900, 1, np.int32))
        large = cla.to_device(queue, np.full(1000, 2, np.int32))
        cl.enqueue_copy(queue, large.data, small.data)
        print(large.get().sum())
        cl.enqueue_copy(queue, small.data, large.data)
        print(small.get().sum())
    """
    result = run_on_device(code, *options)
    assert (result.returncode, result.stdout) == (0, "1100\n900\n"), result.stderr


@pytest.mark.parametrize(
    ("code", "has_summary"),
    [
        ("sys.stderr.close()", False),
        ("sys.stderr = sys.stdout", True),
        ("with open('log', 'w') as sys.stderr: pass", True),
    ],
)
def test_what_the_script_does_to_stderr_changes_neither_status_nor_output(run, code, has_summary):
    result = run(f"import sys\n{code}\nprint('data')\nsys.exit(7)")
    assert (result.returncode, result.stdout) == (7, "data\n"), result.stderr
    assert ("no pyopencl arrays" in result.stderr) == has_summary
