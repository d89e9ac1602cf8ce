"""Picking a device. The ICD loader starts once per process, so most cases need their own."""

import argparse
import gc
import os
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest

from clmem import devices
from clmem.cli import info
from clmem.devices import choice, runtimes
from clmem.errors import DeviceError

from .conftest import needs_pocl, run

PICK = """
from clmem import devices
from clmem.devices import choice, runtimes
from clmem.errors import DeviceError
{before}
try:
    print(devices.default_queue().device.platform.name)
except DeviceError as error:
    print("DeviceError:", error)
"""
WITHOUT_EXTRA = "runtimes.cpu_extra_library = lambda: None"

needs_extra = pytest.mark.skipif(not runtimes.cpu_extra_library(), reason="needs the cpu extra")


def pick(environment, before=""):
    return run(PICK.format(before=before), environment)


@pytest.fixture
def device(monkeypatch):
    """The suite's device, with the choice forgotten again."""
    chosen = devices.default_device()
    monkeypatch.setattr(choice, "_chosen", {})
    return chosen


@pytest.fixture
def broken_pocl(pocl):
    return {**pocl, "POCL_EXTRA_BUILD_FLAGS": "-Dprobe=+"}


@pytest.mark.oclgrind
def test_each_queue_is_new_in_order_and_owns_its_context():
    first, second = devices.default_queue(), devices.default_queue()
    gc.collect()
    assert first.device == second.device
    assert first.context != second.context
    assert not first.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
    buffer = cl.Buffer(first.context, cl.mem_flags.READ_WRITE, 16)
    result = np.zeros(4, np.int32)
    cl.enqueue_copy(first, buffer, np.arange(4, dtype=np.int32))
    cl.enqueue_copy(first, result, buffer)
    assert result.tolist() == [0, 1, 2, 3]


def test_the_device_is_tried_once(device, monkeypatch):
    tried = []
    monkeypatch.setattr(choice, "_problem", tried.append)
    devices.default_queue()
    devices.default_queue()
    assert len(tried) == 1


def test_picking_is_silent(device):
    assert pick(os.environ, "import warnings; warnings.simplefilter('error')") == (
        device.platform.name
    )


def test_the_best_working_device_wins(device, monkeypatch):
    class Listed(SimpleNamespace):
        __hash__ = object.__hash__

    kinds = cl.device_type
    listed = [
        Listed(name="emulator", type=kinds.ACCELERATOR),
        Listed(name="processor", type=kinds.CPU),
        Listed(name="built in", type=kinds.GPU, host_unified_memory=True),
        Listed(name="card", type=kinds.GPU, host_unified_memory=False),
    ]
    broken = {}
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    monkeypatch.setattr(choice, "_listed", lambda: dict.fromkeys(listed, "0:0"))
    monkeypatch.setattr(choice, "_problem", broken.get)
    for expected in reversed(listed):
        assert devices.default_device() is expected
        broken[expected] = "no compiler"
        choice._chosen.clear()
    with pytest.raises(DeviceError, match="card: no compiler; built in: no compiler"):
        devices.default_device()


def test_a_surveyed_selector_picks_its_device(device, monkeypatch):
    (report,) = [report for report in devices.survey() if report.device == device]
    assert report.problem is None
    monkeypatch.setenv("PYOPENCL_CTX", report.selector)
    assert devices.default_queue().device == device


@pytest.mark.parametrize("selector", ["no such platform", "99999", "0:99999", "0:0:0"])
def test_a_selector_that_matches_nothing_lists_the_choices(device, monkeypatch, selector):
    monkeypatch.setenv("PYOPENCL_CTX", selector)
    with pytest.raises(DeviceError, match=f"PYOPENCL_CTX='{selector}' matches no device") as caught:
        devices.default_queue()
    assert device.name.strip() in str(caught.value)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_is_refused(device):
    fork = """
import os, sys, warnings
warnings.simplefilter("ignore", DeprecationWarning)
devices.default_queue()
if os.fork():
    os.wait()
    sys.exit()
import atexit
atexit.register(lambda: (sys.stdout.flush(), os._exit(0)))
"""
    assert "forked" in pick(os.environ, fork)


def test_no_driver_names_what_to_install(no_driver):
    message = pick(no_driver, WITHOUT_EXTRA)
    assert message.startswith("DeviceError: No OpenCL device was found")
    assert "pocl" in message


@pytest.mark.parametrize(
    ("release", "command"),
    [
        ({"ID": "ubuntu", "ID_LIKE": "debian"}, "apt install pocl-opencl-icd"),
        ({"ID": "fedora"}, "dnf install pocl"),
        ({"ID": "other"}, "conda install -c conda-forge pocl"),
    ],
)
def test_advice_where_no_wheel_serves(monkeypatch, release, command):
    monkeypatch.setattr(runtimes, "cpu_extra_library", lambda: None)
    monkeypatch.setattr("platform.system", lambda: "Linux")
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr("platform.freedesktop_os_release", lambda: release)
    assert command in runtimes.advice()
    assert "intel" not in runtimes.advice()


@needs_pocl
def test_a_device_that_compiles_nothing_is_refused(broken_pocl):
    assert "No OpenCL device can run a kernel" in pick(broken_pocl, WITHOUT_EXTRA)
    assert "PYOPENCL_CTX='0'" in pick({**broken_pocl, "PYOPENCL_CTX": "0"}, WITHOUT_EXTRA)


@needs_extra
def test_the_extra_serves_plain_pyopencl_and_children_too(no_driver):
    child = "import pyopencl as cl; print([platform.name for platform in cl.get_platforms()])"
    code = f"""
import subprocess, sys
from clmem.devices import default_queue
default_queue()
exec({child!r})
sys.stdout.flush()
subprocess.run([sys.executable, "-c", {PICK.format(before="") + child!r}], check=True)
"""
    name = "Intel(R) OpenCL"
    assert run(code, no_driver).splitlines() == [str([name]), name, str([name])]


@needs_extra
@needs_pocl
def test_the_extra_stays_out_where_a_system_driver_works(pocl):
    code = "from clmem.devices import survey; print(*{r.device.platform.name for r in survey()})"
    assert run(code, pocl) == "Portable Computing Language"


@needs_extra
@needs_pocl
def test_the_extra_replaces_a_driver_that_compiles_nothing(broken_pocl):
    assert pick(broken_pocl) == "Intel(R) OpenCL"


@needs_extra
def test_an_extra_that_comes_too_late_says_what_to_set(no_driver):
    message = pick(no_driver, "choice._listed()")
    assert f"={runtimes.cpu_extra_library()}" in message


def test_info_marks_the_default(device, capsys):
    assert info.main(argparse.Namespace()) == 0
    output = capsys.readouterr().out
    (marked,) = [line for line in output.splitlines() if "Pool() picks this" in line]
    assert device.name.strip() in marked
    assert "compiles: yes" in output


def test_info_lists_devices_even_if_none_works(device, monkeypatch, capsys):
    monkeypatch.setattr(choice, "_problem", lambda device: "unknown target CPU")
    with pytest.raises(DeviceError):
        info.main(argparse.Namespace())
    assert "compiles: no (unknown target CPU)" in capsys.readouterr().out


@needs_pocl
def test_a_kernel_runs_on_every_device_of_its_context_as_it_was_built(pocl, tmp_path):
    (tmp_path / "real.h").write_text("typedef float real;")
    (tmp_path / "put.cl").write_text(
        '#include "real.h"\nkernel void put(global real *y, real a) { *y = a; }'
    )
    code = f"""
import pathlib, pyopencl as cl, clmem
context = cl.Context(cl.get_platforms()[0].get_devices())
first, second = (clmem.Pool(cl.CommandQueue(context, device)) for device in context.devices)
put = first.build(pathlib.Path({str(tmp_path)!r}, "put.cl")).put
pathlib.Path({str(tmp_path)!r}, "real.h").unlink()
for value, pool in enumerate([second, first, second]):
    y = pool.zeros(1, "f4")
    pool.run(put, 1, y, value + 0.5)
    print(y.read()[0])
"""
    assert run(code, pocl | {"POCL_DEVICES": "pthread pthread"}).split() == ["0.5", "1.5", "2.5"]


@needs_pocl
def test_a_copy_between_the_devices_of_a_context_comes_before_its_sources_next_write(pocl):
    code = """
import time, numpy as np, pyopencl as cl, clmem
context = cl.Context(cl.get_platforms()[0].get_devices())
first, second = (clmem.Pool(cl.CommandQueue(context, device)) for device in context.devices)
source, target = first.upload([[1, 2], [3, 4]]), second.upload([0, 0])
target.copy_from(source[:, 1], wait_for=[gate := cl.UserEvent(context)])
source.fill(0)
time.sleep(0.1)
gate.set_status(0)
print(*target.read(), *source.read().flat)
"""
    assert run(code, pocl | {"POCL_DEVICES": "pthread pthread"}).split() == list("240000")
