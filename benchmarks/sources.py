"""Builds the kernel files of real packages through pyopencl and through clmem, and compares.

    pip install --no-deps --target packages pyFAI silx gputools
    python benchmarks/sources.py packages

Many of the files need macros that their package defines, so each name that the compiler misses is
given a value. The exit status is 1 if clmem refuses a file that pyopencl builds, or finds other
kernels in it.
"""

import argparse
import collections
import re
import sys
import tempfile
import warnings
from pathlib import Path

import pyopencl as cl

import clmem

PACKAGES = ("pyFAI", "silx", "gputools")
MISSING = re.compile(r"(undeclared identifier|unknown type name) '([A-Z][A-Z_0-9]*)'")


def plain_kernels(context, path, options):
    program = cl.Program(context, path.read_text("utf-8", "replace"))
    program.build(options, cache_dir=False)
    try:
        return {kernel.function_name for kernel in program.all_kernels()}
    except cl.Error:  # Intel, if there are none.
        return set()


def build_plainly(context, path, stubs):
    """Return the options and the kernels' names, or None if it does not build."""
    options = ["-I", str(path.parent), "-I", stubs]
    while True:
        try:
            return options, plain_kernels(context, path, options)
        except cl.Error as error:
            missing = {name: kind for kind, name in MISSING.findall(str(error))}
            more = [f"-D{name}={'float' if 'type' in missing[name] else 16}" for name in missing]
            if not missing or set(more) & set(options):
                return None
            options += more


def compare(pool, path, stubs, totals):
    totals["files"] += 1
    if (plain := build_plainly(pool.context, path, stubs)) is None:
        return
    options, names = plain
    totals["pyopencl"] += 1
    try:
        program = pool.build(path, options)
    except clmem.Error as error:
        print(f"{path}: {error}")
        return
    if set(vars(program)) != names:
        print(f"{path}: clmem finds {sorted(vars(program))}, and pyopencl {sorted(names)}.")
        return
    totals.update(clmem=1, kernels=len(names))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where the packages are installed")
    folder = parser.parse_args().folder
    files = {name: sorted((folder / name).rglob("*.cl")) for name in PACKAGES}
    if absent := [name for name in PACKAGES if not files[name]]:
        parser.error(f"{folder} has no kernel files of {', '.join(absent)}")
    warnings.simplefilter("ignore", cl.CompilerWarning)
    pool, differs = clmem.Pool(), False
    print(pool.queue.device.name.strip())
    for name, paths in files.items():
        totals = collections.Counter()
        with tempfile.TemporaryDirectory() as stubs:
            # pyFAI does not ship this header. It drops the include, and puts silx's file first.
            doubleword = next((folder / "silx").rglob("doubleword.cl")).absolute()
            Path(stubs, "for_eclipse.h").write_text(f'#pragma once\n#include "{doubleword}"\n')
            for path in paths:
                compare(pool, path, stubs, totals)
        print(
            f"{name}: of {totals['files']} files pyopencl builds {totals['pyopencl']}, and clmem "
            f"{totals['clmem']} of those, with {totals['kernels']} kernels"
        )
        differs |= totals["clmem"] != totals["pyopencl"]
    return differs


if __name__ == "__main__":
    sys.exit(main())
