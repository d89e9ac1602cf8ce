"""Environments in which a new process sees only the drivers that a test chooses."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

IMPORT_PATH = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
POCL_ICD = Path("/etc/OpenCL/vendors/pocl.icd")
needs_pocl = pytest.mark.skipif(not POCL_ICD.exists(), reason="needs the system's PoCL")


def run(code, environment):
    result = subprocess.run(
        [sys.executable, "-c", code],
        env={**environment, **IMPORT_PATH},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=100,
    )
    errors = result.stderr
    if "POCL_EXTRA_BUILD_FLAGS" in environment:  # The broken compiler's own words.
        errors = errors.replace("1 error generated.\n", "")
    assert (result.returncode, errors) == (0, "")
    return result.stdout.strip()


@pytest.fixture
def no_driver(tmp_path):
    if sys.platform != "linux":
        pytest.skip("only Linux's loaders can be told to see no driver")
    unset = ("OCL_ICD_FILENAMES", "PYOPENCL_CTX")
    kept = {name: value for name, value in os.environ.items() if name not in unset}
    environment = {**kept, "OCL_ICD_VENDORS": str(tmp_path)}
    if run("from clmem.devices.choice import _listed; print(len(_listed()))", environment) != "0":
        pytest.skip("a driver is preloaded, or bundled with pyopencl")
    return environment


@pytest.fixture
def pocl(no_driver, tmp_path):
    (tmp_path / "pocl.icd").write_text(POCL_ICD.read_text())
    return no_driver


@pytest.fixture
def two_devices(pocl):
    return {**pocl, "POCL_DEVICES": "pthread pthread"}
