"""`clmem demo` checks its results, and prints what really happened."""

import re
import sys

import pytest

from clmem.cli import demo, main

from ..support import python


@pytest.fixture
def short_demo(monkeypatch):
    monkeypatch.setattr(demo, "_BATCHES", 1)
    monkeypatch.setattr(demo, "_MOST_POINTS", 4000)


def test_the_demo_compares_clmem_with_pyopencl(tmp_path):
    process = python("-m", "clmem", "demo", cwd=tmp_path)
    assert process.returncode == 0, process.stdout + process.stderr
    row = r"^  (\S.*?) +[\d.]+ s +[\d.]+ [KM]iB +(\d+)  all correct$"
    allocations = {name: int(count) for name, count in re.findall(row, process.stdout, re.M)}
    assert allocations["clmem"] < allocations["pyopencl, new buffers"] / 10
    assert allocations["clmem"] <= allocations["pyopencl, MemoryPool"]
    assert re.search(r"MemoryPool +(CORRUPTED.*|correct)\n  clmem +correct\n", process.stdout)
    assert "#" not in process.stderr


def test_a_terminal_gets_a_progress_bar(short_demo, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main(["demo"]) == 0
    assert re.search(r"\r\[#+ +\] \d+/\d+", capsys.readouterr().err)


def test_wrong_results_are_reported(short_demo, capsys, monkeypatch, tmp_path):
    wrong = tmp_path / "demo.cl"
    wrong.write_text(demo.kernel_path("demo").read_text().replace("* scale", "/ scale"))
    monkeypatch.setattr(demo, "kernel_path", lambda name: wrong)
    assert main(["demo"]) == 1
    assert re.search(r"clmem .* WRONG", capsys.readouterr().out)
