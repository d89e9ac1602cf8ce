"""The long-running scripts work, in their shortest forms."""

from ..support import ROOT, python


def output_of(script, *arguments):
    result = python(ROOT / "benchmarks" / script, *arguments)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def test_a_short_soak_finds_no_wrong_byte():
    assert "No wrong byte and no deadlock" in output_of("soak.py", "--operations", 400)


def test_exits_counts_runs_and_crashes():
    row = output_of("exits.py", "work_in_flight", "--runs", 1).splitlines()[-1]
    assert row.split()[:3] == ["work_in_flight", "1", "0"]


def test_scaling_gives_a_ratio_for_each_situation():
    output = output_of("scaling.py", "--few", 4, "--many", 40, "--repeats", 3)
    rows = output.splitlines()[2:]
    assert len({row[:32] for row in rows}) == 6
    assert all(float(row.split()[-1]) >= 0 for row in rows)
