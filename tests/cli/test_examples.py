"""Each example runs as a user would run it, and checks its own results."""

import re
import runpy

import numpy as np
import pytest

from ..support import ROOT, python
from ..table import on_the_device

OUTPUTS = {
    "loop.py": r"from the driver \d,",
    "stream.py": r"speed-up \d+\.\d+",
    "pinned_cache.py": r"[1-9]\d* hits, \d+ computed",
    "stencil.py": r"50 steps on 9 tiles",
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


def test_no_byte_crosses_to_the_host_between_the_stencils_steps(make_pool):
    stencil, pool = runpy.run_path(ROOT / "examples/stencil.py"), make_pool(check=False)
    grid = pool.zeros((stencil["TILES"] * stencil["SIZE"],) * 2, np.float32)
    grid[0, 0] = 16
    with on_the_device():
        stencil["advance"](pool, grid, 2)
    assert [grid[at].item() for at in [(0, 0), (-1, -1), (0, -2), (0, 1)]] == [4, 2, 1, 0]
