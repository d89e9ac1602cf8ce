"""The comparison benchmark runs, in a tiny form. No time is asserted."""

import json

from .support import ROOT, python


def test_every_case_runs_and_is_charted(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.png"
    run = python(ROOT / "benchmarks/compare.py", "--tiny", "--json", results)
    assert run.returncode == 0, run.stderr

    cases = {case["case"]: case for case in json.loads(results.read_text())["results"]}
    assert {"launch", "empty and release", "x + x", "trace cg_poisson"} < set(cases)
    assert all(name in run.stdout for name in cases)
    loop = cases["loop, 4 KiB"]
    peers = ["new buffers", "MemoryPool", "MemoryPool, coarse bins", "floor"]
    assert list(loop["ratios"]["clmem"]) == peers
    times = {name: figures["median_us"] for name, figures in loop["contenders"].items()}
    assert loop["ratios"]["clmem"]["floor"] == times["clmem"] / times["floor"]

    drawn = python(ROOT / "benchmarks/chart.py", results, "-o", chart)
    assert drawn.returncode == 0, drawn.stderr
    assert chart.read_bytes().startswith(b"\x89PNG")


def test_the_profile_of_a_small_round_runs():
    run = python(ROOT / "benchmarks/steps.py", "--rounds", 3)
    assert run.returncode == 0, run.stderr
    assert "upload" in run.stdout
    assert "drop events" in run.stdout
