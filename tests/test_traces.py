"""Writing, reading, replaying and plotting traces. Only one test here needs a device."""

import errno
import os
import random
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import pyopencl.tools
import pytest

import clmem
from clmem.cli import main
from clmem.traces.errors import TraceError
from clmem.traces.history import MOST_POINTS, Curve, follow
from clmem.traces.models import ClmemModel, PyopenclModel
from clmem.traces.reader import read_trace
from clmem.traces.replay import replay
from clmem.traces.writer import TraceWriter

TRACES = Path(__file__).parents[1] / "benchmarks" / "traces"
# Every later release must read this file, so never edit it. Add another beside it.
FROZEN = Path(__file__).parent / "data" / "recorded.csv"
RECORDED = FROZEN.read_text()
PLAIN = "op,id,bytes\na,1,160000\na,12,36\nf,1,\na,3,2500000\nf,12,\n"


@pytest.fixture
def save(tmp_path):
    def save(contents):
        path = tmp_path / "trace.csv"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return str(path)

    return save


def operations(path):
    return read_trace(path, pytest.fail)


def meaning(path, warn=pytest.fail):
    return [(o.allocates, o.id, o.nbytes, o.time, o.reserved) for o in read_trace(path, warn)]


class TestWriter:
    def test_rows_have_fresh_ids_times_and_reserved_bytes(self, tmp_path):
        writer = TraceWriter(tmp_path / "t.csv")
        writer.allocated("x", 100, 112)
        writer.freed("unknown", 112)
        writer.allocated("empty", 0, 112)
        writer.freed("empty", 112)
        writer.freed("x", 112)
        writer.freed("x", 112)
        writer.allocated("x", 200, 336)
        writer.allocated("x", 300, 656)
        writer.close()
        assert re.sub(r"\d+\.\d{6}", "T", (tmp_path / "t.csv").read_text()).split() == [
            "op,id,bytes,time,reserved",
            "a,0,100,T,112",
            "f,0,,T,112",
            "a,1,200,T,336",
            "f,1,,T,656",
            "a,2,300,T,656",
        ]

    def test_whole_rows_reach_the_file_before_it_closes(self, tmp_path):
        writer = TraceWriter(tmp_path / "t.csv")
        for key in range(2000):
            writer.allocated(key, 100, 112)
        assert len(meaning(tmp_path / "t.csv")) > 1000
        writer.flush()
        assert len(meaning(tmp_path / "t.csv")) == 2000
        writer.close()

    def test_calls_after_closing_do_nothing(self, tmp_path):
        writer = TraceWriter(tmp_path / "t.csv")
        writer.close()
        writer.allocated("x", 100, 112)
        writer.flush()
        writer.close()
        assert meaning(tmp_path / "t.csv") == []

    def test_a_bad_path_is_named(self, tmp_path):
        with pytest.raises(OSError, match="Cannot record to .*missing") as caught:
            TraceWriter(tmp_path / "missing" / "t.csv")
        assert isinstance(caught.value, clmem.Error)
        assert caught.value.errno == errno.ENOENT

    @pytest.mark.parametrize("path", [None, 1, "a\0b"])
    def test_what_is_not_a_path_is_refused(self, path):
        with pytest.raises(clmem.ArgumentError, match="Give the path"):
            TraceWriter(path)

    @pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
    def test_a_failed_write_is_raised_only_by_close(self, tmp_path):
        os.mkfifo(tmp_path / "pipe.csv")
        listener = os.open(tmp_path / "pipe.csv", os.O_RDONLY | os.O_NONBLOCK)
        writer = TraceWriter(tmp_path / "pipe.csv")
        os.close(listener)
        for key in range(2000):
            writer.allocated(key, 100, 112)
        writer.flush()
        with pytest.raises(OSError, match="pipe.csv' is incomplete"):
            writer.close()

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
    def test_a_forked_child_writes_nothing(self, tmp_path):
        script = (
            "import os, sys\n"
            "from clmem.traces.writer import TraceWriter\n"
            "writer = TraceWriter(sys.argv[1])\n"
            "writer.allocated('x', 100, 112)\n"
            "if os.fork(): os.wait()\n"
            "writer.close()\n"
        )
        command = [sys.executable, "-c", script, tmp_path / "t.csv"]
        subprocess.run(command, check=True, cwd=TRACES.parents[1])
        assert len(meaning(tmp_path / "t.csv")) == 1


SAVED_AS = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 with no BOM": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "semicolons": lambda text: text.replace(",", ";").replace(".", ","),
    "separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "upper case": str.upper,
    "padding": lambda text: text.replace(",", " , "),
    "empty rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Memory, second run,\n\n" + text,
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "Latin-1 notes": lambda text: text.replace("\n", ',"größe,\tetc"\n').encode("latin-1"),
    "index column": lambda text: "".join(f"7,{row}" for row in text.splitlines(keepends=True)),
    "trimmed rows": lambda text: text.replace(",\n", "\n"),
}


class TestReader:
    def test_the_documented_format_still_reads(self):
        assert meaning(FROZEN) == [
            (True, 0, 4000000, 0.000012, 4194304),
            (True, 1, 1200, 0.00035, 4195584),
            (True, 2, 12345678, 0.010125, 16778496),
            (False, 1, 1200, 0.25, 16778496),
            (False, 0, 4000000, 1.500731, 16778496),
            (True, 3, 3000000, 1.500902, 16778496),
            (False, 2, 12345678, 12.0625, 16778496),
            (False, 3, 3000000, 12.125, 4194304),
        ]

    @pytest.mark.parametrize("text", [PLAIN, RECORDED], ids=["plain", "recorded"])
    @pytest.mark.parametrize("form", SAVED_AS)
    def test_saving_it_another_way_changes_nothing(self, save, text, form):
        expected = meaning(save(text))
        assert meaning(save(SAVED_AS[form](text))) == expected

    @pytest.mark.parametrize(
        ("delimiter", "cell"),
        [
            (",", '"160,000"'),
            (",", "160000.0"),
            (",", '"160,000.00"'),
            (",", "1.60000E+05"),
            (";", "160.000"),
            (";", "160000,00"),
            (";", "160\xa0000"),
            (";", "160'000"),
        ],
    )
    def test_formatted_sizes(self, save, delimiter, cell):
        path = save("op,id,bytes\na,0,".replace(",", delimiter) + cell + "\n")
        assert meaning(path) == [(True, 0, 160000, None, None)]

    @pytest.mark.parametrize(
        ("text", "line", "problem"),
        [
            ("", 1, "empty"),
            ("\n\n", 1, "empty"),
            ("a,0,100\nf,0,\n", 1, "expected a header"),
            ("Title\nop,id,size\na,0,1\n", 2, "found 'op,id,size'"),
            ('"op,id,bytes"\n', 1, "expected a header"),
            ("op,id,bytes,Bytes\n", 1, "more than one 'bytes'"),
            ("PK\x03\x04\x14\x00\x06\n", 1, "workbook"),
            pytest.param("x" * 100_000, 1, "too long", id="one huge line"),
            (PLAIN + "\nx,4,100\n", 8, "op is 'x'"),
            (PLAIN + "x,4,100", 7, "op is 'x'"),
            (PLAIN + "#REF!,4,100\n", 7, "op is '#REF!'"),
            (PLAIN + "f,1,\n", 7, "id 1 is freed"),
            (PLAIN + "a,3,100\n", 7, "since line 5"),
            (PLAIN + "a,,100\n", 7, "id is missing"),
            (PLAIN + "a,4\nf,3,\n", 7, "bytes is missing"),
            (PLAIN + "a,4,-100\n", 7, "not negative"),
            (PLAIN + "a,4,1.5\n", 7, "whole number"),
            (PLAIN + "a,4,1_000\n", 7, "whole number"),
            (PLAIN + "a,4,1.2E+07\n", 7, "rounded"),
            (PLAIN + "a,4,160.000\n", 7, "thousands or decimals"),
            (PLAIN + "a,4,160,000\n", 7, "4 cells"),
            (PLAIN + "a,4," + "9" * 30 + "\n", 7, "30 digits"),
            (PLAIN + 'a,4,"100\nf,3,\nf,4,', 7, "quotes"),
            (RECORDED + "a,4,100,nan,112\n", 10, "seconds"),
            (RECORDED + "a,4,100,0.5,112\n", 10, "sorted"),
            (RECORDED + "a,4,100,13,\n", 10, "reserved is missing"),
        ],
    )
    def test_a_broken_trace_is_refused_with_its_line(self, save, text, line, problem):
        with pytest.raises(TraceError, match=f"trace.csv, line {line}: .*{problem}") as caught:
            meaning(save(text))
        assert caught.value.line == line

    @pytest.mark.parametrize("text", [PLAIN, RECORDED], ids=["plain", "recorded"])
    @pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
    @pytest.mark.parametrize("padding", [0, 512])
    def test_a_cut_at_any_byte_is_never_misread_silently(self, save, text, encoding, padding):
        whole, data = meaning(save(text)), text.encode(encoding)
        for length in range(len(text[: text.index("\n") + 1].encode(encoding)), len(data)):
            kept = data[:length] + bytes(padding)
            warnings = []
            found = meaning(save(kept), warnings.append)
            seen = kept.decode(encoding, "replace")
            complete = seen.count("\n") - 1
            assert found[:complete] == whole[:complete]
            if not warnings:
                assert found == whole[: complete + (not seen.endswith("\n"))]
            else:
                assert f"line {complete + 2}:" in warnings[0]
                assert [row[:2] for row in found] == [row[:2] for row in whole[: len(found)]]

    def test_a_cut_inside_quotes(self, save):
        warnings = []
        assert len(meaning(save(PLAIN + '"a","4","10'), warnings.append)) == 5
        assert "cut off" in warnings[0]

    def test_a_last_row_that_must_be_whole_needs_no_line_ending(self, save):
        assert meaning(save(PLAIN.rstrip())) == meaning(save(PLAIN))

    def test_a_last_size_that_may_be_cut_is_read_with_a_warning(self, save):
        warnings = []
        assert meaning(save(PLAIN + "a,4,1600"), warnings.append)[-1][2] == 1600
        assert re.search("line 7: .*cut off inside bytes.*1600", warnings[0])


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

    def test_memory_does_not_grow_with_the_number_of_rows(self, save):
        def peak(count):
            rows = (f"a,{i},{1000 + i % 7}\nf,{i},\n" for i in range(count))
            path = save("op,id,bytes\n" + "".join(rows))
            tracemalloc.start()
            try:
                assert replay(operations(path)).allocations == count
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

        assert peak(20_000) < peak(2000) + 50_000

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
        monkeypatch.delitem(sys.modules, "clmem.traces.chart", raising=False)
        monkeypatch.delattr(clmem.traces, "chart", raising=False)
        assert main(["plot", str(FROZEN)]) == 1
        assert "'plot' extra" in capsys.readouterr().err


class TestPlot:
    @pytest.fixture(autouse=True)
    def chart(self):
        pytest.importorskip("matplotlib")
        from clmem.traces import chart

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
