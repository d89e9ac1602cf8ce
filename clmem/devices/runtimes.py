"""Where drivers come from: the ``cpu`` extra, and advice for machines that have none."""

from __future__ import annotations

import ctypes
import os
import platform
import subprocess
import sys
from pathlib import Path

import pyopencl as cl

from ..errors import DeviceError

_PROBE_SECONDS = 60
_PROBE = """
import sys
sys.path[:] = sys.argv[1:]
from clmem.devices.choice import any_device_works
if any_device_works():
    print("a device works", flush=True)
"""

_POCL_PACKAGES = {
    "debian": "apt install pocl-opencl-icd",
    "fedora": "dnf install pocl",
    "arch": "pacman -S pocl",
    "suse": "zypper install pocl",
    "alpine": "apk add pocl",
}


def cpu_extra_library() -> Path | None:
    """Intel's CPU runtime, if the ``cpu`` extra is installed."""
    # Imported here because it takes longer than the rest of clmem together.
    from importlib import metadata

    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return None
    # The wheel's own .icd file names a path on its makers' machine, so its record must tell.
    for file in files:
        if file.name in ("libintelocl.so", "intelocl64.dll"):
            path = Path(os.path.normpath(str(file.locate())))
            if path.is_file():
                return path
    return None


def enable_cpu_extra_if_needed() -> None:
    """Shows the ``cpu`` extra to the ICD loader, unless a system driver works.

    The loader reads its variables once, at the first platform query. So this must run before
    that, and only another process can try the system's drivers. Child processes inherit the result.
    """
    library = cpu_extra_library()
    if library is None or _is_enabled(library) or _system_works():
        return
    variable = _loader_variable()
    others = os.environ.get(variable) if variable == "OCL_ICD_FILENAMES" else None
    os.environ[variable] = f"{library}{os.pathsep}{others}" if others else str(library)


def cpu_extra_platforms() -> list[cl.Platform]:
    """The platform of the ``cpu`` extra, if it is enabled and the loader might not list it.

    For an administrator, Windows' loader ignores its variables. It passes calls on to any driver.
    """
    library = cpu_extra_library() if sys.platform == "win32" else None
    if library is None or not _is_enabled(library):
        return []
    address = ctypes.c_size_t()
    try:
        ctypes.CDLL(str(library)).clGetPlatformIDs(1, ctypes.byref(address), None)
    except OSError as error:
        raise DeviceError(f"The cpu extra can't be loaded: {error}") from None
    return [cl.Platform.from_int_ptr(address.value)] if address.value else []


def advice() -> str:
    """What to do on this machine when no device works."""
    library = cpu_extra_library()
    if library is not None and sys.platform != "win32":
        return (
            "The cpu extra is installed, but OpenCL can't load it after its first platform query. "
            "Create a Pool before any other use of pyopencl, or start Python with "
            f"{_loader_variable()}={library}. Otherwise: {_system_advice()}"
        )
    is_served = sys.platform in ("linux", "win32") and platform.machine() in ("x86_64", "AMD64")
    if is_served and library is None:
        return (
            f"{_system_advice()} Without root, clmem's cpu extra serves: "
            "'pip install intel-opencl-rt intel-cmplr-lib-rt'."
        )
    return _system_advice()


def _system_advice() -> str:
    command = "conda install -c conda-forge pocl"
    if platform.system() == "Linux":
        try:
            release = platform.freedesktop_os_release()
        except OSError:
            release = {}
        family = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
        command = next((_POCL_PACKAGES[name] for name in family if name in _POCL_PACKAGES), command)
    elif platform.system() == "Windows":
        return "Install your GPU's driver."
    elif platform.system() == "Darwin":
        # The wheels for macOS reach only Apple's own OpenCL.
        command += " pyopencl"
    return f"Install your GPU's OpenCL driver, or PoCL for the CPU: '{command}'."


def _is_enabled(library: Path) -> bool:
    return str(library) in os.environ.get(_loader_variable(), "").split(os.pathsep)


def _loader_variable() -> str:
    """The variable through which the loaded ICD loader takes the path of a driver."""
    # Older releases of ocl-icd, in distributions and in pyopencl's wheels alike, ignore
    # OCL_ICD_FILENAMES. Asking the loader for its version would start it, so read its file.
    try:
        for mapping in Path("/proc/self/maps").read_bytes().splitlines():
            path = Path(os.fsdecode(mapping.split(maxsplit=5)[-1]))
            if path.name.startswith("libOpenCL"):
                if b"OCL_ICD_FILENAMES" not in path.read_bytes():
                    return "OCL_ICD_VENDORS"
                break
    except OSError:
        pass
    return "OCL_ICD_FILENAMES"


def _system_works() -> bool:
    # In a frozen program the executable is the program itself, which must not start again.
    if not sys.executable or getattr(sys, "frozen", False):
        return False
    try:
        probe = subprocess.run(
            [sys.executable, "-c", _PROBE, *map(str, sys.path)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    # Not the exit status: some drivers work, and then crash at exit.
    return b"a device works" in probe.stdout
