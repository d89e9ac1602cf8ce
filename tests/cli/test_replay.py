"""Replaying and plotting traces. Only one test here needs a device."""

import random
import re
import sys
import tempfile
import tracemalloc
from pathlib import Path

import pyopencl.tools
import pytest

import clmem
from clmem.cli import main
from clmem.diagnostics.traces.history import MOST_POINTS, Curve, follow
from clmem.diagnostics.traces.models import ClmemModel, PyopenclModel
from clmem.diagnostics.traces.reader import read_trace
from clmem.diagnostics.traces.replay import replay

from ..isolated import isolated
from ..unit.test_traces import FROZEN, PLAIN, RECORDED, TRACES


def operations(path):
    return read_trace(path, pytest.fail)


@isolated
def test_a_replay_takes_no_more_memory_for_more_rows():
    """tracemalloc counts every thread, and a parallel test runner has threads of its own."""

    def peak(count):
        rows = (f"a,{i},{1000 + i % 7}\nf,{i},\n" for i in range(count))
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "trace.csv")
            path.write_text("op,id,bytes\n" + "".join(rows))
            tracemalloc.start()
            try:
                assert replay(operations(path)).allocations == count
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    assert peak(20_000) < peak(2000) + 50_000


class TestReplay:
    @pytest.mark.parametrize(
        ("name", "live_mb", "default", "coarse"),
        [
            ("boxtree_fmm", 49, (3.4, 587), (3.2, 385)),
            ("cg_poisson", 48, (1.9, 36), (2.0, 36)),
            ("grow_concat", 102, (23.0, 290), (4.9, 62)),
            ("image_cle", 91, (8.1, 221), (3.6, 84)),
        ],
    )
    def test_pyopencl_gets_its_known_figures(self, name, live_mb, default, coarse):
        result = replay(operations(TRACES / f"{name}.csv"))
        assert round(result.peak_live / 1e6) == live_mb
        for run, expected in (result.pyopencl, default), (result.pyopencl_coarse, coarse):
            ratio = round(run.peak_reserved / result.peak_live, 1)
            assert (ratio, run.model.driver_allocations) == expected

    @pytest.mark.parametrize("bits", [None, 1])
    def test_the_model_of_pyopencl_follows_the_real_pool(self, bits):
        with clmem.Pool() as ours:
            allocator = pyopencl.tools.ImmediateAllocator(ours.queue)
            real = pyopencl.tools.MemoryPool(allocator, *([bits] if bits else []))
            model = PyopenclModel(leading_bits=bits) if bits else PyopenclModel()
            rng, live = random.Random(0), []
            for number in range(1000):
                nbytes = int(2 ** rng.uniform(0, 16))
                live.append((number, nbytes, real.allocate(nbytes)))
                model.allocate(number, nbytes)
                assert model.reserved == real.managed_bytes
                assert model.driver_allocations == real.active_blocks + real.held_blocks
                if len(live) > 20:
                    number, nbytes, buffer = live.pop(rng.randrange(len(live)))
                    buffer.release()
                    model.free(number, nbytes)

    def test_at_its_limit_pyopencl_frees_the_largest_held_blocks(self):
        model = PyopenclModel(limit=1700)
        for nbytes in (127, 1023, 511):
            model.allocate(0, nbytes)
            model.free(0, nbytes)
        assert model.allocate(1, 255)
        assert model.reserved == 127 + 511 + 255
        assert not model.allocate(2, 1535)

    def test_at_its_limit_clmem_shrinks_the_most_wasteful_block_first(self):
        model = ClmemModel(limit=100_000)
        model.allocate(0, 5000)
        model.allocate(1, 8193)
        assert model.reserved == 5120 + 10240
        assert model.allocate(2, 86_000)
        assert model.reserved == 5120 + 8193 + 86_000
        assert model.driver_allocations == 4

    def test_a_limit_at_the_live_peak_is_enough_for_clmem(self, save, capsys):
        rng, rows, live, peak = random.Random(0), ["op,id,bytes"], {}, 0
        for number in range(3000):
            live[number] = rng.randrange(1000, 100_000)
            rows.append(f"a,{number},{live[number]}")
            peak = max(peak, sum(live.values()))
            if number % 3 == 2:
                del live[freed := rng.choice(list(live))]
                rows.append(f"f,{freed},")
        path = save("\n".join(rows) + "\n")
        assert main(["replay", path, "--limit", str(peak)]) == 0
        assert re.search(r"clmem +[\d.]+ MiB +1\.00x", capsys.readouterr().out)
        assert main(["replay", path, "--limit", str(peak - 1)]) == 1
        assert "clmem: out of memory" in capsys.readouterr().out

    def test_the_command_prints_every_pool(self, capsys):
        assert main(["replay", str(FROZEN)]) == 0
        out = capsys.readouterr().out
        assert "Peak live: 15.6 MiB (16346878 bytes)" in out
        assert re.search(r"clmem +16 MiB +1\.03x +3\n", out)
        assert re.search(r"pyopencl MemoryPool +18\.8 MiB +1\.20x +4\n", out)
        assert re.search(r"as recorded +16 MiB", out)

    def test_the_command_says_where_each_pool_runs_out(self, save, capsys):
        assert main(["replay", save(PLAIN), "--limit", "2500036"]) == 0
        out = capsys.readouterr().out
        assert "pyopencl MemoryPool: out of memory at line 5" in out
        assert "clmem: out of memory" not in out
        assert main(["replay", save(PLAIN), "--limit", "2.5 MB"]) == 1
        assert "clmem: out of memory at line 5" in capsys.readouterr().out

    @pytest.mark.parametrize("rows", ["", "a,0,0\nf,0,\n"])
    def test_a_trace_that_holds_no_memory(self, save, capsys, rows):
        assert main(["replay", save("op,id,bytes\n" + rows)]) == 0
        assert "Peak live: 0 B" in capsys.readouterr().out

    def test_the_command_reports_trouble_on_stderr(self, save, capsys):
        assert main(["replay", save(PLAIN + "a,4")]) == 0
        assert re.match("clmem: warning: .*line 7", capsys.readouterr().err)
        assert main(["replay", save(PLAIN + "f,9,\n")]) == 1
        assert re.match("clmem: .*line 7", capsys.readouterr().err)
        assert main(["replay", save(PLAIN), "--limit", "lots"]) == 1
        assert "--limit='lots' is not a size" in capsys.readouterr().err
        assert main(["replay", save(PLAIN) + ".missing"]) == 1
        assert "Cannot read" in capsys.readouterr().err


class TestHistory:
    def test_a_long_curve_is_thinned_but_keeps_its_spikes(self):
        curve, spikes = Curve(), {1234: 900, 50_001: 0, 77_777: 500}
        for position in range(100_000):
            curve.add(position, spikes.get(position, 100 + position % 7))
            assert len(curve.points) <= MOST_POINTS
        assert set(spikes.items()) <= set(curve.points)
        assert curve.points == sorted(curve.points)

    def test_a_curve_in_which_no_time_passes_is_thinned_too(self):
        curve = Curve()
        for level in range(2 * MOST_POINTS):
            curve.add(0.0, level)
        assert len(curve.points) <= MOST_POINTS
        assert curve.peak == 2 * MOST_POINTS - 1

    def test_a_missing_matplotlib_names_the_extra(self, monkeypatch, capsys):
        monkeypatch.setitem(sys.modules, "matplotlib.axes", None)
        monkeypatch.delitem(sys.modules, "clmem.diagnostics.traces.chart", raising=False)
        monkeypatch.delattr(clmem.diagnostics.traces, "chart", raising=False)
        assert main(["plot", str(FROZEN)]) == 1
        assert "'plot' extra" in capsys.readouterr().err


class TestPlot:
    @pytest.fixture(autouse=True)
    def chart(self):
        pytest.importorskip("matplotlib")
        from clmem.diagnostics.traces import chart

        return chart

    def test_a_recording_is_drawn_as_recorded_over_seconds(self, chart):
        axes = chart.draw(follow(operations(FROZEN)), "title").axes[0]
        live, reserved = axes.lines
        assert (axes.get_xlabel(), axes.get_ylabel()) == ("seconds", "MiB")
        assert max(live.get_ydata()) == 16346878 / 2**20
        assert "recorded" in reserved.get_label()
        assert tuple(reserved.get_xydata()[-1]) == (12.125, 4)

    def test_a_plain_trace_is_simulated_and_says_so(self, chart):
        path = TRACES / "grow_concat.csv"
        axes = chart.draw(follow(operations(path)), "title").axes[1]
        assert "operations" in axes.get_xlabel()
        for line, run in zip(axes.lines[1:], replay(operations(path)).runs[:2], strict=True):
            assert "simulated" in line.get_label()
            assert max(line.get_ydata()) == run.peak_reserved / 2**30

    @pytest.mark.parametrize("text", [PLAIN, RECORDED, "op,id,bytes,time\na,0,1,0\n"])
    def test_the_command_writes_a_picture(self, save, tmp_path, text):
        assert main(["plot", save(text), "-o", str(tmp_path / "m.png")]) == 0
        assert (tmp_path / "m.png").read_bytes().startswith(b"\x89PNG")

    def test_only_a_picture_that_was_named_is_replaced(self, save, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        trace, picture = save(PLAIN), tmp_path / "memory.png"
        assert main(["plot", trace]) == 0
        picture.write_bytes(b"mine")
        assert main(["plot", trace]) == 1
        assert picture.read_bytes() == b"mine" and "-o memory.png" in capsys.readouterr().err
        assert main(["plot", trace, "-o", "memory.png"]) == 0
        assert picture.read_bytes().startswith(b"\x89PNG")

    @pytest.mark.parametrize(
        ("text", "output", "problem"),
        [
            (PLAIN, "trace.csv", "End the name in"),
            (PLAIN, "missing/m.png", "no folder"),
            (PLAIN + "f,9,\n", "m.png", "line 7"),
            ("op,id,bytes\n", "m.png", "nothing to plot"),
        ],
    )
    def test_a_refusal_writes_nothing(self, save, tmp_path, capsys, text, output, problem):
        assert main(["plot", save(text), "-o", str(tmp_path / output)]) == 1
        assert problem in capsys.readouterr().err
        assert [path.read_text() for path in tmp_path.iterdir()] == [text]
