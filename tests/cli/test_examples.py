"""Each example runs as a user would run it, and checks its own results."""

import re

import pytest

from ..support import ROOT, python

OUTPUTS = {
    "loop.py": r"from the driver \d,",
    "stream.py": r"speed-up \d+\.\d+",
    "pinned_cache.py": r"[1-9]\d* hits, \d+ computed",
    "out_of_core.py": r"3072 KiB live under a limit of 768 KiB",
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_example_runs(name):
    if name == "pinned_cache.py":
        pytest.importorskip("cachetools")
    process = python("-W", "error", ROOT / "examples" / name)
    assert process.returncode == 0, process.stderr
    assert "all correct" in process.stdout
    assert re.search(OUTPUTS[name], process.stdout)
