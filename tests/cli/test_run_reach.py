"""How far ``clmem run`` reaches: plain buffers, modules and workers. And what it says of that."""

import os
import re
import sys
import textwrap

import pytest

from ..support import ROOT, python

WORK = """\
import multiprocessing, os, subprocess, sys, threading, concurrent.futures
import numpy as np, pyopencl as cl, pyopencl.array
from pyopencl import Buffer
from clmem.devices import default_queue
class Result: pass
def work(index):
    global kept
    queue = default_queue()
    source = "kernel void put(global int *y, int at) { y[at] = 1; }"
    kept = Buffer(queue.context, cl.mem_flags.READ_WRITE, 4000)
    cl.Program(queue.context, source).build().put(queue, (1,), None, kept, np.int32(index))
    queue.finish()
    return Result()
def serve(index, results):
    results.put(work(index))
    threading.Event().wait()
def work_late(index):
    threading.Timer(0.1, work, [index]).start()
"""
WORKERS = {
    method: f"multiprocessing.get_context({method!r}).Process(target=work, args=[{{}}]).start()"
    for method in ("spawn", "fork", "forkserver")
} | {
    "Pool": "with multiprocessing.get_context('spawn').Pool(1) as pool: pool.map(work, [{}])",
    "daemon": "spawn = multiprocessing.get_context('spawn'); results = spawn.Queue()\n"
    "spawn.Process(target=serve, args=[{}, results], daemon=True).start(); results.get()",
    "thread": "multiprocessing.get_context('fork').Process(target=work_late, args=[{}]).start()",
    "os.fork": "os.wait() if os.fork() else (work({}), os._exit(0))",
    "executor": "concurrent.futures.ProcessPoolExecutor(1).submit(work, {}).result()",
    "subprocess": "subprocess.run([sys.executable, '-c', 'import script; script.work({})'])",
}


@pytest.fixture
def run(tmp_path):
    def run(code, *options, env=None):
        main = textwrap.indent(textwrap.dedent(code), "    ")
        (tmp_path / "script.py").write_text(f"{WORK}if __name__ == '__main__':\n{main}")
        (tmp_path / "tmp").mkdir(exist_ok=True)
        env = {"CLMEM_CHECK": "0", "TMPDIR": str(tmp_path / "tmp"), **(env or {})}
        return python("-m", "clmem", "run", *options, "script.py", cwd=tmp_path, env=env)

    return run


MIXED = """
    work(0)
    queue = default_queue()
    array = cl.array.empty(queue, 1000, np.uint8)
    pinned = [Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, 512) for _ in range(2)]
"""


def test_the_summary_says_what_was_served_and_what_was_left(run, tmp_path):
    result = run(MIXED)
    assert result.returncode == 0, result.stderr
    assert re.search(
        r"served 2 requests for .* \(5,000 bytes\)\.\n"
        r"clmem: left to the driver 2 requests for .* \(1,024 bytes\): ALLOC_HOST_PTR\.\n$",
        result.stderr,
    )
    assert not list((tmp_path / "tmp").glob("clmem*"))


def test_arrays_only_leaves_plain_buffers_in_workers_too(run):
    result = run(MIXED + "    " + WORKERS["spawn"].format(0), "--arrays-only")
    assert result.returncode == 0, result.stderr
    assert re.search(r"served 1 request for .* \(1,000 bytes\)\.\n.*--arrays-only", result.stderr)


@pytest.mark.parametrize("kind", WORKERS)
def test_an_overrun_in_a_worker_fails_the_run(run, kind):
    if "fork" in WORKERS[kind] and not hasattr(os, "fork"):
        pytest.skip("The system cannot fork.")
    result = run(WORKERS[kind].format(1000), "--check")
    assert result.returncode == 1, result.stderr
    assert result.stderr.count("OutOfBoundsError") == 1
    assert "script.py:10" in result.stderr
    assert "served 1 request for" in result.stderr


def test_correct_workers_are_counted_and_fail_nothing(run):
    result = run(f"{WORKERS['Pool'].format(999)}\n{WORKERS['spawn'].format(0)}\nwork(1)", "--check")
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("clmem: process ") == 2
    assert "served 3 requests for" in result.stderr


def test_an_error_while_threads_shut_down_loses_no_exit_handler_and_no_summary(run):
    code = """
        import atexit
        work(0)
        atexit.register(print, "handled")
        threading._register_atexit(os.close, -1)
    """
    result = run(code)
    assert (result.returncode, result.stdout) == (0, "handled\n"), result.stderr
    assert "OSError" in result.stderr
    assert "served 1 request for" in result.stderr


def test_an_overrun_fails_the_run_even_if_its_error_is_caught(run):
    code = """
        work(1000)
        context, kept = kept.context, None
        try:
            for _ in range(100_000): Buffer(context, cl.mem_flags.READ_WRITE, 4)
        except Exception: print("caught")
    """
    result = run(code, "--check")
    assert (result.returncode, result.stdout) == (1, "caught\n"), result.stderr
    assert result.stderr.count("OutOfBoundsError") == 1


def test_a_worker_sees_the_path_and_the_sitecustomize_that_it_would(run, tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("MARK = 'mine'")
    inner = "import sys, sitecustomize; print(sitecustomize.MARK, sys.path)"
    paths = [str(site), str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    env = {"PYTHONPATH": os.pathsep.join(paths)}
    result = run(f"subprocess.run([sys.executable, '-c', {inner!r}])", env=env)
    assert result.stdout == python("-c", inner, env=env).stdout
    assert result.stdout.startswith("mine")


@pytest.mark.parametrize("first", ["pyopencl.array", "clmem.pool"])
def test_a_worker_loads_nothing_before_it_asks(run, first):
    inner = f"""if True:
        import importlib.util, sys
        importlib.util.find_spec("pyopencl")
        print("numpy" in sys.modules)
        import {first}, script
        script.work(0)
    """
    result = run(f"subprocess.run([sys.executable, '-c', {inner!r}])")
    assert result.stdout == "False\n", result.stderr
    assert "served 1 request for" in result.stderr


def test_a_module_sees_what_it_would_under_python(tmp_path):
    (package := tmp_path / "package").mkdir()
    (package / "__init__.py").write_text("")
    (package / "__main__.py").write_text(
        "import sys\nprint(__name__, __spec__.name, sys.argv, sys.path[0])\nsys.exit(5)"
    )
    arguments = ("-m", "package", "--check", "-m", "x")
    result = python("-m", "clmem", "run", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (5, python(*arguments, cwd=tmp_path).stdout)


def test_a_missing_module_is_named(tmp_path):
    result = python("-m", "clmem", "run", "-m", "missing", cwd=tmp_path)
    assert result.returncode == 1
    assert "No module named missing" in result.stderr


@pytest.mark.parametrize("command", ["-m clmem", "clmem"])
def test_the_script_starts_with_nothing_loaded_and_is_served_once_it_asks(tmp_path, command):
    (tmp_path / "clmem").write_text("import sys\nfrom clmem.cli import main\nsys.exit(main())")
    (tmp_path / "work.py").write_text(WORK)
    (tmp_path / "script.py").write_text(
        "import os, sys\n"
        "print('numpy' in sys.modules, 'pyopencl' in sys.modules, end=' ')\n"
        "os.environ['PYOPENCL_NO_CACHE'] = '1'\n"
        "from clmem import *\n"
        "import clmem, work\n"
        "work.work(0), print(work.cl._PYOPENCL_NO_CACHE, Pool is clmem.Pool)"
    )
    result = python(*command.split(), "run", "--record", "t.csv", "script.py", cwd=tmp_path)
    assert result.stdout == "False False True True\n", result.stderr
    assert "served 1 request for" in result.stderr
    assert len((tmp_path / "t.csv").read_text().splitlines()) == 2


@pytest.mark.skipif(not hasattr(os, "fork"), reason="The system cannot fork.")
def test_a_fork_that_is_the_first_to_load_pyopencl_is_followed(tmp_path):
    (tmp_path / "work.py").write_text(WORK)
    code = "import os\nos.wait() if os.fork() else __import__('work').work(0)"
    (tmp_path / "script.py").write_text(code)
    result = python("-m", "clmem", "run", "script.py", cwd=tmp_path)
    assert re.search(r"process \d+, .*served 1 request", result.stderr, re.DOTALL), result.stderr


@pytest.mark.skipif(sys.platform == "darwin", reason="Its files need a name.")
def test_a_run_that_ends_with_no_clean_up_leaves_no_file(run, tmp_path):
    result = run(WORKERS["subprocess"].format(0) + "\nos._exit(9)")
    assert result.returncode == 9, result.stderr
    assert not list((tmp_path / "tmp").glob("clmem*"))


def test_a_message_looks_at_no_more_buffers_when_many_are_live(run):
    inner = """if True:
        import multiprocessing, script, sys, pyopencl as cl
        queue, (near, far) = script.default_queue(), multiprocessing.Pipe()
        def calls_for_messages(live):
            held, calls = [cl.Buffer(queue.context, 1, 8) for _ in range(live)], []
            near.send(0)
            sys.setprofile(lambda frame, event, _: calls.append(None))
            for _ in range(50):
                near.send(0)
            sys.setprofile(None)
            return len(calls)
        print(calls_for_messages(500) / calls_for_messages(50) < 2)
    """
    result = run(f"subprocess.run([sys.executable, '-c', {inner!r}])", "--check", "--track")
    assert result.stdout == "True\n", result.stderr


def test_nothing_is_kept_of_dropped_contexts_but_their_totals(run):
    code = """
        import gc, time
        from clmem.engine import pool_states
        def count_watched_pools():
            return sum(type(x).__name__ == "_WatchedPool" for x in gc.get_objects())
        device = default_queue().device
        for _ in range(12):
            Buffer(cl.Context([device]), cl.mem_flags.READ_WRITE, 100)
            deadline = time.monotonic() + 10
            while len(pool_states()) > 2 and time.monotonic() < deadline:
                time.sleep(0.01)
        print(count_watched_pools() <= 4)
    """
    result = run(code, "--record", "t.csv")
    assert result.stdout == "True\n", result.stderr
    assert "the largest of 12 pools.\nclmem: served 12 requests" in result.stderr


LATE_IMPORTS = {
    "behind another import hook": """
        import importlib.machinery, sys
        class Hook:
            def find_spec(name, *rest):
                is_ours = name.startswith("clmem")
                return importlib.machinery.PathFinder.find_spec(name, *rest) if is_ours else None
        sys.meta_path.insert(0, Hook)
        import clmem.devices
    """,
    "on two threads": """
        import sys, threading, time
        def import_part():
            while "pyopencl._cl" not in sys.modules:
                time.sleep(0.001)
            import pyopencl.array
        (thread := threading.Thread(target=import_part)).start()
        import pyopencl
        thread.join()
    """,
    "beside files with the names of modules": """
        for name in ("fractions", "decimal", "concurrent", "charset_normalizer", "queue", "json"):
            open(name + ".py", "w").close()
    """,
}


@pytest.mark.parametrize("kind", LATE_IMPORTS)
def test_clmem_is_loaded_however_the_script_comes_to_pyopencl(tmp_path, kind):
    (tmp_path / "script.py").write_text(textwrap.dedent(LATE_IMPORTS[kind]) + WORK + "work(0)")
    result = python("-m", "clmem", "run", "script.py", cwd=tmp_path)
    assert (result.returncode, "Traceback" in result.stderr) == (0, False), result.stderr
    assert "served 1 request for" in result.stderr
