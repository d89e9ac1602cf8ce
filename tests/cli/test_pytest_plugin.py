"""``pytest --clmem-check`` fails the test whose kernel overran a buffer, and no other."""

import re

import pytest

from ..support import python

CONFTEST = """
import numpy as np, pyopencl as cl, pytest
from clmem.devices import default_queue

queue = default_queue()
source = "kernel void put(global int *y, int at) { y[at] = 1; }"
kernel = cl.Kernel(cl.Program(queue.context, source).build(), "put")
shared = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4000)

def put(at, buffer=None):
    buffer = buffer or cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4000)
    kernel(queue, (1,), None, buffer, np.int32(at))
    return buffer

@pytest.fixture
def bad_teardown():
    yield
    put(1000)
"""
TESTS = """
import clmem, pytest
from conftest import put, queue, shared, source

def test_good_first(): put(999), put(0, shared)
def test_bad_dropped(): put(1000)
def test_good_after_dropped(): put(999)
def test_bad_shared(): put(1000, shared)
def test_good_on_shared(): put(999, shared)
def test_bad_shared_again(): put(1001, shared)
def test_bad_and_failing():
    kept = put(1000)
    assert False
def test_good_after_failing(): put(999)
@pytest.mark.xfail
def test_bad_though_expected_to_fail():
    put(1000)
    assert False
def test_bad_in_teardown(bad_teardown): pass
def test_bad_on_a_context_of_its_own(monkeypatch):
    monkeypatch.delenv("CLMEM_CHECK")
    import pyopencl as cl, numpy as np
    own = cl.CommandQueue(context := cl.Context([queue.device]))
    buffer = cl.Buffer(own.context, cl.mem_flags.READ_WRITE, 4000)
    cl.Program(own.context, source).build().put(own, (1,), None, buffer, np.int32(1000))
def test_good_expects_the_error():
    with clmem.Pool(queue) as pool, pytest.raises(clmem.OutOfBoundsError):
        pool.run(pool.build(source).put, 1, pool.empty(1000, "i4"), 1000)
def test_good_last(): put(999), put(0, shared)
"""


@pytest.fixture
def run_pytest(tmp_path):
    def run(*options, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        env = {"CLMEM_CHECK": "0", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return python("-m", "pytest", "-p", "pytest_clmem", "-rfE", *options, cwd=tmp_path, env=env)

    return run


def test_only_the_tests_that_overran_fail(run_pytest):
    result = run_pytest("--clmem-check", conftest=CONFTEST, test_it=TESTS)
    failed = re.findall(r"^(?:FAILED|ERROR) test_it.py::(\w+)", result.stdout, re.MULTILINE)
    assert sorted(failed) == sorted(re.findall(r"test_bad\w+", TESTS)), result.stdout
    assert result.stdout.count("past the end of its 4000 bytes") >= len(failed)
    assert result.returncode == 1


def test_an_overrun_at_import_fails_the_module_and_no_test(run_pytest):
    modules = {"test_a": "import conftest; conftest.put(1000)", "test_b": "def test_good(): pass"}
    options = ("--clmem-check", "--continue-on-collection-errors")
    result = run_pytest(*options, conftest=CONFTEST, **modules)
    assert "ERROR test_a.py" in result.stdout
    assert re.search(r"1 passed, .*1 error", result.stdout)


def test_it_does_nothing_unless_asked(run_pytest):
    test = "import sys\ndef test(): assert not {'clmem', 'pyopencl', 'numpy'} & set(sys.modules)"
    result = run_pytest(test_it=test)
    assert result.returncode == 0, result.stdout
