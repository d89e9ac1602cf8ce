"""`list_devices` has each piece of hardware once, and `Pool(device=...)` picks from it."""

import collections

import pyopencl as cl
import pytest

import clmem
from clmem.devices import choice, devices_to_share, find_device, listing, runtimes

from .conftest import needs_pocl, run

CPU, GPU = cl.device_type.CPU, cl.device_type.GPU
Platform = collections.namedtuple("Platform", "name version")
Device = collections.namedtuple("Device", "name platform type vendor_id host_unified_memory slot")


def driver(name, *devices, version="1"):
    platform = Platform(name, version)
    return [
        Device(model, platform, kind, vendor, kind == CPU or "Iris" in model, slot)
        for slot, (model, kind, vendor) in enumerate(devices)
    ]


CUDA = driver("CUDA", ("NVIDIA H100", GPU, 1), ("NVIDIA H100", GPU, 1), ("NVIDIA T4", GPU, 1))
INTEL = driver("Intel Graphics", ("Iris", GPU, 2))
POCL = driver("PoCL", ("cpu-haswell", CPU, 3), ("H100 by PoCL", GPU, 1))
OTHER_CPU = driver("Intel CPU", ("AMD EPYC", CPU, 2))


@pytest.fixture
def machine(monkeypatch):
    """Return a function that sets the drivers, and those among them that are broken."""

    def install(*drivers, broken=()):
        class Loaded(collections.namedtuple("Loaded", "name version devices")):
            def get_devices(self):
                return self.devices

        platforms = [Loaded(*devices[0].platform, devices) for devices in drivers]
        monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
        monkeypatch.setattr(runtimes, "cpu_extra_platforms", list)
        monkeypatch.setattr(listing, "_works", lambda platform: platform.name not in broken)
        monkeypatch.setattr(choice, "_problem", lambda device: None)
        monkeypatch.setattr(choice, "_chosen", {})
        monkeypatch.delenv("PYOPENCL_CTX", raising=False)

    return install


def test_the_list_is_best_first_and_starts_with_the_default(machine):
    machine(OTHER_CPU, INTEL, CUDA, POCL)
    assert clmem.list_devices() == [*CUDA, *INTEL, *OTHER_CPU]
    assert choice.default_device() == CUDA[0]


def test_a_broken_driver_gives_way_to_another_for_the_same_hardware(machine):
    machine(POCL, OTHER_CPU, broken=["PoCL"])
    assert clmem.list_devices() == OTHER_CPU


def test_with_no_device_the_list_is_empty_and_a_choice_says_what_to_install(machine):
    machine()
    assert clmem.list_devices() == []
    with pytest.raises(clmem.DeviceError, match="nstall"):
        clmem.Pool(device=0)


@pytest.mark.parametrize(("wanted", "index"), [(2, 2), ("t4", 2), (" IRIS ", 3), ("100", 0)])
def test_an_index_or_a_part_of_a_name_picks(machine, wanted, index):
    machine(CUDA, INTEL)
    assert find_device(wanted) == [*CUDA, *INTEL][index]


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        (4, "matches no device. Use 0 for NVIDIA H100; 1 for"),
        (-1, "matches no device"),
        ("Radeon", "matches no device"),
        ("NVIDIA", "matches different devices"),
        ("1", "pass the integer 1"),
        *[(wanted, "must be one of") for wanted in ("", True, 1.0, [0])],
    ],
)
def test_a_bad_choice_names_the_cause(machine, wanted, message):
    machine(CUDA, INTEL)
    with pytest.raises(clmem.ArgumentError, match=message):
        clmem.Pool(device=wanted)


def test_processes_share_only_the_best_kind_of_device_or_those_named(machine):
    machine(CUDA, INTEL, OTHER_CPU)
    assert devices_to_share(None) == CUDA
    assert devices_to_share("h100") == CUDA[:2]
    assert devices_to_share(4) == OTHER_CPU


@pytest.mark.oclgrind
def test_a_pool_takes_a_real_device_its_index_or_its_name():
    first = clmem.list_devices()[0]
    for wanted in (first, 0, first.name[1:].lower()):
        with clmem.Pool(device=wanted) as pool:
            assert pool.device == pool.queue.device == first
            assert pool.upload([1, 2]).read().tolist() == [1, 2]
    with pytest.raises(clmem.ArgumentError, match="not both"):
        clmem.Pool(pool.queue, device=0)


@needs_pocl
def test_a_driver_s_two_devices_count_once_each_if_it_is_listed_twice(two_devices, tmp_path):
    (tmp_path / "again.icd").write_text((tmp_path / "pocl.icd").read_text())
    code = "import clmem; print([clmem.Pool(device=1).device == d for d in clmem.list_devices()])"
    assert run(code, two_devices) == "[False, True]"
