"""import-linter cannot read Cython, so the engine's layers are checked here."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_each_engine_module_imports_only_from_its_own_row_of_the_table_or_below():
    table = (ROOT / "docs/architecture.md").read_text().split("| In `clmem/engine/` |")[1]
    rows = [
        re.findall(r"`(\w+)`", row.split("|")[1]) for row in table.split("\n\n")[0].split("\n")[2:]
    ]
    depth = {name: number for number, row in enumerate(rows) for name in row}
    sources = [
        path
        for path in (ROOT / "clmem/engine").iterdir()
        if path.suffix in (".pyx", ".pxd", ".py") and path.stem != "__init__"
    ]
    assert {path.stem for path in sources} == set(depth)
    upward = [
        (path.name, name)
        for path in sources
        for module, names in re.findall(r"(?m)^from \.(\w*) c?import (.*)", path.read_text())
        for name in ([module] if module else names.split(", "))
        if depth[name] < depth[path.stem]
    ]
    assert upward == []
