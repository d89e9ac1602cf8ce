"""Each file uses only what lies in its own folder or in a lower one, and none is in a circle."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "clmem"
# From the top down.
LAYERS = """
    __main__ cli __init__ selftest pytest_plugin dask interop pool diagnostics programs
    memory pressure background devices
    engine/__init__ engine/api engine/spilling engine/launch engine/watching engine/commands
    engine/handles engine/pool engine/memory engine/order engine/host engine/policy engine/driver
    loader private shipped strides layout sizes text errors stats units
""".split()  # noqa: SIM905
TEXT = re.compile(r'""".*?"""|(?<![f\w])"[^"\n]*"|#[^\n]*', re.DOTALL)
# A function or a class at the top of a part of the engine, or a constant.
DEFINITION = re.compile(r"(?m)^(?:c?p?def|class) [^=(:\n]*?(\w+)[(:]|\b([A-Z_]{4,}) = ")


def name_of(path):
    return path.relative_to(PACKAGE).with_suffix("").as_posix()


def layer_of(name):
    (index,) = [i for i, layer in enumerate(LAYERS) if f"{name}/".startswith(f"{layer}/")]
    return index


def imported_modules(statements, package):
    # What only a type checker imports is no use.
    statements = re.sub(r"(?m)^if TYPE_CHECKING:\n( +.*\n)+", "", statements)
    for node in ast.walk(ast.parse(statements)):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            base = PACKAGE.parent.joinpath(*module.split("."))
            for alias in node.names:
                paths = [base / f"{alias.name}.py", base / alias.name / "__init__.py"]
                paths += [base.with_suffix(".py"), base / "__init__.py"]
                yield from [name_of(path) for path in paths if path.exists()][:1]


def uses():
    """Return the files that each file imports or, in the engine, whose names it has."""
    found = {}
    for path in PACKAGE.rglob("*.py"):
        package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
        found[name_of(path)] = set(imported_modules(path.read_text("utf-8"), package))
    top = (PACKAGE / "engine/compiled.pyx").read_text("utf-8")
    imports = "\n".join(re.findall(r"(?m)^from \.\S* import (?:\([^)]*\)|.*)", top))
    parts = {name_of(p): TEXT.sub("", p.read_text("utf-8")) for p in PACKAGE.rglob("*.pxi")}
    homes = {a or b: name for name, code in parts.items() for a, b in DEFINITION.findall(code)}
    for name, code in parts.items():
        # Neither an attribute, nor the name in a method's definition.
        code = re.sub(r"\.\w+|(?m:^ +c?p?def [^=(\n]*?)\w+\(", " ", code)
        named = re.findall(r"\b[A-Z]\w+|\w+(?=\()", code)
        found[name] = {homes[word] for word in named if word in homes} - {name}
        found[name] |= set(imported_modules(imports, "clmem.engine"))
    return found


def test_no_file_uses_a_higher_layer():
    graph = uses()
    assert "engine/order/tracker" in graph["engine/pool/state"]
    assert "pool" in graph["dask"]
    upward = [(a, b) for a in graph for b in graph[a] if layer_of(b) < layer_of(a)]
    assert upward == []


def test_no_files_use_each_other_in_a_circle():
    graphlib.TopologicalSorter(uses()).prepare()
