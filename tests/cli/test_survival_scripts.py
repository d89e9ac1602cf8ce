"""The long-running scripts work, in their shortest forms."""

import re

from ..support import ROOT, python


def output_of(script, *arguments):
    result = python(ROOT / "benchmarks" / script, *arguments)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def test_a_short_soak_finds_no_wrong_byte():
    assert "No wrong byte and no deadlock" in output_of("soak.py", "--operations", 400)


def test_a_short_soak_that_spills_and_meets_refusals_finds_no_wrong_byte():
    output = output_of("soak.py", "--operations", 400, "--spill", "--refuse", 0.02)
    assert "No wrong byte and no deadlock" in output and "refused driver calls" in output
    assert re.search(r"copied so far: [\d.]+ MiB to the host, [\d.]+ [KM]iB back", output)


def test_the_sweep_compares_spilling_with_copies_by_hand():
    output = output_of("sweep.py", "--size", "4KiB", "--resident", 4, "--rounds", 2, "--seconds", 0)
    assert re.search(r"by hand, three queues .* \d+\.\d\d +\d+\.\d\d\n", output)
    assert "spilled 16 KiB" in output


def test_exits_counts_runs_and_crashes():
    row = output_of("exits.py", "work_in_flight", "--runs", 1).splitlines()[-1]
    assert row.split()[:3] == ["work_in_flight", "1", "0"]


def test_scaling_gives_a_ratio_for_each_situation():
    output = output_of("scaling.py", "--few", 4, "--many", 40, "--repeats", 3)
    rows = output.splitlines()[2:]
    assert len({row[:32] for row in rows}) == 8
    assert all(float(row.split()[-1]) >= 0 for row in rows)


def test_the_costs_of_diagnostics_are_given_over_a_plain_pool_s():
    output = output_of("diagnostics.py", "--rounds", 2, "--seconds", 0)
    assert re.search(r"untracked .*%( +\d+\.\d\d){2}\n", output)
    assert re.search(r"plain .*%( +\d+\.\d\d){3}\n", output)
