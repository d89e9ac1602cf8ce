"""A pool says what it holds, in a report and in a trace."""

import csv

import numpy as np
import pytest

import clmem
from clmem.cli import main

from ..conftest import change_traits
from ..support import KiB, MiB, eventually
from ..table import REAL, intercept


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def operations(path):
    return [f"{row['op']}{row['id']} {row['bytes']}".strip() for row in rows(path)]


def test_a_report_gives_live_pending_and_idle_memory(make_pool, make_gate):
    pool = make_pool(limit="1GiB")
    live, pending, idle = (pool.empty(size * MiB, np.uint8) for size in (1, 2, 3))
    pending.fill(0, wait_for=[make_gate()])
    del pending, idle
    report = pool.report()
    assert "6 MiB reserved (peak 6 MiB, limit 1 GiB)" in report
    assert "live 1 MiB (1 MiB requested), pending 2 MiB, idle 3 MiB" in report
    assert "Pinned" not in report
    pool.host.empty(live.shape, live.dtype)
    assert "Pinned host memory" in pool.report()


@pytest.mark.oclgrind
def test_a_trace_lists_each_allocation_and_release(pool, tmp_path, capsys):
    path, earlier = tmp_path / "trace.csv", pool.empty(100, np.uint8)
    with pool.record(path):
        for _ in range(2):
            pool.empty(1000, np.uint8).release()
        pool.empty(0, np.uint8)
        earlier.resize(90)
        del earlier
    pool.empty(5, np.uint8)

    assert path.read_text().startswith("op,id,bytes,time,reserved\n")
    assert operations(path) == ["a0 100", "a1 1000", "f1", "a2 1000", "f2", "f0", "a3 90", "f3"]
    times = [float(row["time"]) for row in rows(path)]
    assert times == sorted(times)
    assert [int(row["reserved"]) for row in rows(path)] == [112] + [112 + 1024] * 7
    assert main(["replay", str(path)]) == 0
    assert "1100 bytes" in capsys.readouterr().out


@pytest.mark.oclgrind
def test_a_resize_that_moves_holds_both_blocks_for_a_moment(pool, tmp_path):
    with pool.record(tmp_path / "trace.csv"), pool.zeros(100, np.uint8) as x:
        x.resize(1000)
    assert operations(tmp_path / "trace.csv") == ["a0 100", "a1 1000", "f0", "f1"]


def test_a_trace_streams_to_disk(pool, tmp_path):
    with pool.record(tmp_path / "trace.csv"):
        pool.empty(100, np.uint8).release()
        assert eventually(lambda: len(rows(tmp_path / "trace.csv")) == 2)


@pytest.mark.oclgrind
def test_a_trace_is_complete_after_an_exception_and_a_close(pool, tmp_path):
    with pytest.raises(KeyError), pool.record(tmp_path / "trace.csv"):
        x = pool.empty(100, np.uint8)
        pool.close()
        raise KeyError(x)
    assert operations(tmp_path / "trace.csv") == ["a0 100", "f0"]


@pytest.mark.oclgrind
def test_a_path_that_cannot_be_written_is_named(pool, tmp_path):
    with pytest.raises(clmem.Error, match="Cannot record to .*missing"):
        with pool.record(tmp_path / "missing" / "trace.csv"):
            pass


def test_a_report_made_while_a_request_is_evicting_names_the_finished_ones(make_pool, monkeypatch):
    change_traits(monkeypatch, release_waits=False)
    pool, reports = make_pool(check=False), []
    _held = pool.empty(KiB, np.uint8)
    pool.empty(3 * MiB, np.uint8).release()

    def report_and_release(memory):
        reports.append(pool.report())
        return REAL["clReleaseMemObject"](memory)

    with intercept(clReleaseMemObject=report_and_release):
        _new = pool.empty(4 * MiB, np.uint8)
    assert "buffer (1024,) of uint8" in reports[0]
