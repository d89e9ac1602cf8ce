"""Only one module touches pyopencl's private names, and those that it needs exist."""

import inspect
import re
from pathlib import Path

import pyopencl as cl
import pyopencl.array
import pyopencl.tools
import pytest
from pyopencl import _cl

import clmem
from clmem.engine import Commands, uses_function
from clmem.private import ENQUEUE_FUNCTIONS

PACKAGE = Path(clmem.__file__).parent
MODULE = PACKAGE / "private.py"
SOURCES = [path for suffix in ("py", "pyx", "pxi") for path in PACKAGE.rglob(f"*.{suffix}")]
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


def test_private_names_appear_in_one_module():
    assert any(path.suffix == ".pyx" for path in SOURCES)
    found = {
        str(path.relative_to(PACKAGE)): private_names_in(path.read_text("utf-8"))
        for path in SOURCES
        if path != MODULE
    }
    assert {path: names for path, names in found.items() if names} == {}


def test_the_private_names_in_that_module_exist():
    text = MODULE.read_text("utf-8")
    named = private_names_in(text) | set(re.findall(r'"(_[a-z]\w*)"', text))
    assert {"_cl", "_custom_init", "_ErrorRecord", "_queue", "_context"} <= named <= PRIVATE
    assert ARRAY_PARAMETERS[1:7] == ["cq", "shape", "dtype", "order", "allocator", "data"]


def test_each_command_in_the_table_exists_with_the_parameters_that_the_table_takes():
    table = {name: uses for name in ENQUEUE_FUNCTIONS if (uses := uses_function(name))}
    unmatched = {name for name in vars(Commands) if not name.startswith("_")}
    unmatched -= {uses.__name__ for uses in table.values()}
    assert unmatched == (set() if hasattr(cl, "SVM") else {"copy_svm", "fill_svm"})
    for name, uses in table.items():
        theirs = re.findall(r"[(,] ?(\w+):", ENQUEUE_FUNCTIONS[name].__doc__)
        ours = [each for each in inspect.signature(uses).parameters if each.strip("_")]
        assert ours == theirs[: len(ours)]
