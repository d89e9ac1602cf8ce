"""The comparison benchmark runs, in a tiny form. No time is asserted."""

import json
import re

import pytest

from ..support import ROOT, python

# Runs a group with one of clmem's calls doing nothing, once the warm-up has left right results.
SABOTAGE = """
import sys
import clmem, compare, harness

holder, name = eval(sys.argv.pop(1))
sample, samples = harness._sample, []

def no_upload(pool, array, queue):
    return pool.empty(array.shape, array.dtype, queue=queue)

def sabotaged(case, contender, count):
    samples.append(contender)
    if samples.count(contender) > 3:
        setattr(holder, name, no_upload if name == "upload" else lambda *_, **__: None)
    return sample(case, contender, count)

harness._sample = sabotaged
compare.main()
"""


def test_every_case_runs_and_is_charted(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.png"
    run = python(ROOT / "benchmarks/compare.py", "--tiny", "--json", results)
    assert run.returncode == 0, run.stderr

    cases = {case["case"]: case for case in json.loads(results.read_text())["results"]}
    assert {"launch, a struct", "empty and release", "x + x", "trace cg_poisson"} < set(cases)
    assert all(name in run.stdout for name in cases)
    loop = cases["loop, 4 KiB"]
    peers = ["new buffers", "MemoryPool", "MemoryPool, coarse bins", "MemoryPool, eager", "floor"]
    assert list(loop["ratios"]["clmem"]) == peers
    times = {name: figures["median_us"] for name, figures in loop["contenders"].items()}
    assert loop["ratios"]["clmem"]["floor"] == times["clmem"] / times["floor"]

    drawn = python(ROOT / "benchmarks/chart.py", results, "-o", chart)
    assert drawn.returncode == 0, drawn.stderr
    assert chart.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("group", "call"),
    [
        ("launch", "clmem.Pool, 'run'"),
        ("drift", "clmem.Pool, 'upload'"),
        ("launch", "clmem.Kernel, '__call__'"),
        ("step", "clmem.Kernel, '__call__'"),
        ("drift", "clmem.Kernel, '__call__'"),
        ("traces", "clmem.Buffer, 'fill'"),
    ],
)
def test_work_that_is_left_out_is_noticed(group, call):
    arguments = ("-c", SABOTAGE, call, "--tiny", "--only", group)
    run = python(*arguments, cwd=ROOT / "benchmarks", env={"CLMEM_CHECK": "0"})
    assert run.returncode == 1
    assert re.search(r"clmem(, \w+)? gave a wrong result", run.stderr)


def test_the_profile_of_a_small_round_runs():
    run = python(ROOT / "benchmarks/steps.py", "--rounds", 3)
    assert run.returncode == 0, run.stderr
    assert "upload" in run.stdout
    assert "no block" in run.stdout


def test_the_profile_of_views_runs():
    run = python(ROOT / "benchmarks/views.py", "--rounds", 2)
    assert run.returncode == 0, run.stderr
    assert "through the host" in run.stdout


def test_the_comparison_of_streams_runs():
    run = python(ROOT / "benchmarks/streams.py", "--sizes", "4KiB", "--drift", "--rounds", 2)
    assert run.returncode == 0, run.stderr
    assert "floor, three queues" in run.stdout


def test_the_loop_on_plain_buffers_runs():
    options = ("--sizes", "4KiB", "--rounds", 2, "--seconds", 0.01)
    run = python(ROOT / "benchmarks/unchanged.py", *options)
    assert run.returncode == 0, run.stderr
    assert "COPY_HOST_PTR" in run.stdout
