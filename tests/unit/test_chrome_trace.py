"""The timeline's file, from commands that no driver would give on request."""

import time
from types import SimpleNamespace

import pytest

from clmem.diagnostics.chrome_trace import ChromeTrace

from ..timelines import Timeline, end


def command(name, enqueued_at, times):
    return SimpleNamespace(
        device_key=(1, 2, name), queue=3, is_own=False, in_order=True, is_profiled=True,
        status=0, label=("kernel", name, None), enqueued_at=enqueued_at, times=times,
    )  # fmt: skip


@pytest.mark.parametrize("name", ['a"b', "a\\", "a\nb", '","ph":"i', "\udcff"])
def test_any_name_stays_text(tmp_path, name):
    trace = ChromeTrace(tmp_path / "t.json")
    trace.add_commands([command(name, time.perf_counter(), (1, 2, 3))])
    trace.close()
    timeline = Timeline(tmp_path / "t.json")
    assert timeline.labels() == [(name, None)] and timeline.devices == [name]


def test_commands_that_a_driver_reports_as_overlapping_follow_each_other(tmp_path):
    trace, now = ChromeTrace(tmp_path / "t.json"), time.perf_counter()
    trace.add_commands([command("k", now, (1, 1000, 5000)), command("k", now, (1, 4000, 9000))])
    trace.close()
    first, second = Timeline(tmp_path / "t.json").commands
    assert (first["dur"], second["dur"]) == (4, 4)
    assert second["ts"] == pytest.approx(end(first))
