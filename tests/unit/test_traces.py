"""Writing and reading traces. No test here needs a device."""

import errno
import os
import re
import subprocess
import sys
from pathlib import Path
from time import perf_counter

import pytest

import clmem
from clmem.diagnostics.traces.errors import TraceError
from clmem.diagnostics.traces.reader import read_trace
from clmem.diagnostics.traces.writer import TraceWriter
from clmem.text import encoding_of

from ..support import ROOT

TRACES = Path(__file__).parents[2] / "benchmarks" / "traces"
# Every later release must read this file, so never edit it. Add another beside it.
FROZEN = Path(__file__).parents[1] / "data" / "recorded.csv"
RECORDED = FROZEN.read_text()
PLAIN = "op,id,bytes\na,1,160000\na,12,36\nf,1,\na,3,2500000\nf,12,\n"


def meaning(path, warn=pytest.fail):
    return [(o.allocates, o.id, o.nbytes, o.time, o.reserved) for o in read_trace(path, warn)]


class TestWriter:
    def test_rows_have_fresh_ids_times_and_reserved_bytes(self, tmp_path):
        writer = TraceWriter(tmp_path / "t.csv")
        writer.add("x", 100, 112, perf_counter())
        writer.add("unknown", 0, 112, perf_counter())
        writer.add("empty", 0, 112, perf_counter())
        writer.add("empty", 0, 112, perf_counter())
        writer.add("x", 0, 112, perf_counter())
        writer.add("x", 0, 112, perf_counter())
        writer.add("x", 200, 336, perf_counter())
        writer.add("x", 300, 656, perf_counter())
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
            writer.add(key, 100, 112, perf_counter())
        assert len(meaning(tmp_path / "t.csv")) > 1000
        writer.flush()
        assert len(meaning(tmp_path / "t.csv")) == 2000
        writer.close()

    def test_calls_after_closing_do_nothing(self, tmp_path):
        writer = TraceWriter(tmp_path / "t.csv")
        writer.close()
        writer.add("x", 100, 112, perf_counter())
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
            writer.add(key, 100, 112, perf_counter())
        writer.flush()
        with pytest.raises(OSError, match="pipe.csv' is incomplete"):
            writer.close()

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
    def test_a_forked_child_writes_nothing(self, tmp_path):
        script = (
            "import os, sys\n"
            "from clmem.diagnostics.traces.writer import TraceWriter\n"
            "import time\n"
            "writer = TraceWriter(sys.argv[1])\n"
            "writer.add('x', 100, 112, time.perf_counter())\n"
            "if os.fork(): os.wait()\n"
            "writer.close()\n"
        )
        command = [sys.executable, "-c", script, tmp_path / "t.csv"]
        subprocess.run(command, check=True, cwd=ROOT)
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
    "BOM and Latin-1 notes": lambda text: (
        b"\xef\xbb\xbf" + text.replace("\n", ",größe\n").encode("latin-1")
    ),
    "Shift JIS title": lambda text: ("メモリの記録、二回目\n" + text).encode("shift_jis"),
    "UTF-16 title with half an emoji": lambda text: f"Run \ud83d\n{text}".encode(
        "utf-16", "surrogatepass"
    ),
    "UTF-32": lambda text: text.encode("utf-32"),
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

    @pytest.mark.parametrize("mark", ["\xa0", "\u2019"])
    @pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
    def test_a_title_in_a_code_page_leaves_thousands_marks_alone(self, save, mark, encoding):
        rows = f"op;id;bytes\na;0;1{mark}160{mark}000\n".encode(encoding)
        assert meaning(save("Память\n".encode("cp1251") + rows)) == [(True, 0, 1160000, None, None)]

    @pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
    @pytest.mark.parametrize("split", [1, 2, 3])
    def test_a_pipe_may_split_the_byte_order_mark(self, save, tmp_path, monkeypatch, split):
        expected, data = meaning(save(PLAIN)), PLAIN.encode("utf-8-sig")
        os.mkfifo(path := tmp_path / "pipe.csv")
        with open(path, "r+b", buffering=0) as pipe:

            def send_the_rest(sample):
                pipe.write(data[split:])
                pipe.close()
                return encoding_of(sample)

            monkeypatch.setattr("clmem.diagnostics.traces.table.encoding_of", send_the_rest)
            pipe.write(data[:split])
            assert meaning(path) == expected

    def test_a_long_trace_may_have_a_character_across_any_boundary(self, save):
        rows = "".join(f"a;{n};160\u202f000\n" for n in range(5000))
        for shift in range(20):
            assert len(meaning(save(" " * shift + "op;id;bytes\n" + rows))) == 5000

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
