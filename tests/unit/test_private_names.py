"""Only ``clmem.interop`` touches pyopencl's private names, and those that it needs exist."""

import inspect
import re
from pathlib import Path

import pyopencl as cl
import pyopencl.array
import pyopencl.tools
import pytest
from pyopencl import _cl

import clmem

PACKAGE = Path(clmem.__file__).parent
SOURCES = [path for suffix in ("py", "pyx", "pxd") for path in PACKAGE.rglob(f"*.{suffix}")]
ARRAY_PARAMETERS = list(inspect.signature(pyopencl.array.Array.__init__).parameters)


def pyopencls_private_names():
    modules = [cl, _cl, pyopencl.array, pyopencl.tools]
    classes = [v for module in modules for v in vars(module).values() if inspect.isclass(v)]
    holders = modules + [cls for cls in classes if cls.__module__.startswith("pyopencl")]
    names = {name for holder in holders for name in vars(holder)} | set(ARRAY_PARAMETERS)
    return {name for name in names if re.match("_[A-Za-z]", name)}


PRIVATE = pyopencls_private_names()


def private_names_in(text):
    """Return the names that are taken from pyopencl, and its names that are taken from anything."""
    imports = re.findall(r"^\s*(?:from|import) pyopencl\b(?:.*\([^)]*\)|.*)", text, re.MULTILINE)
    found = set(re.findall(r"\b_[A-Za-z]\w*", " ".join(imports)))
    found |= set(re.findall(r"\b(?:cl|pyopencl|cltypes|Array)(?:\.\w+)*\.(_[A-Za-z]\w*)", text))
    own = set(re.findall(r"\b(_\w+)(?:: \w+$|(?:, [\w.]+)* = )", text, re.MULTILINE))
    return found | (PRIVATE - own) & set(re.findall(r"""(?:(?<!self)\.|["'])(_\w+)""", text))


@pytest.mark.parametrize(
    "line",
    [
        "from pyopencl import (\n    Buffer,\n    _cl,\n)",
        "import pyopencl._cl",
        "cl.Kernel._gone(kernel)",
        "queue._finalize()",
        'getattr(module, "_enqueue_copy_buffer")',
    ],
)
def test_the_search_finds_a_private_name(line):
    assert private_names_in(line)


def test_private_names_appear_only_in_interop():
    assert any(path.suffix == ".pyx" for path in SOURCES)
    found = {
        str(path.relative_to(PACKAGE)): private_names_in(path.read_text("utf-8"))
        for path in SOURCES
        if path.parent != PACKAGE / "interop"
    }
    assert {path: names for path, names in found.items() if names} == {}


def test_the_private_names_in_interop_exist():
    text = "".join(path.read_text("utf-8") for path in (PACKAGE / "interop").glob("*.py"))
    named = private_names_in(text) | set(re.findall(r'"(_(?!clmem)[a-z]\w*)"', text))
    assert {"_cl", "_enqueue_copy_buffer", "_queue", "_context"} <= named <= PRIVATE
    assert ARRAY_PARAMETERS[1:7] == ["cq", "shape", "dtype", "order", "allocator", "data"]
