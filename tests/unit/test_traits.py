"""Traits belong to a driver, and one that is not known gets the careful choices."""

from types import SimpleNamespace

import pyopencl as cl
import pytest

from clmem.devices import traits as module
from clmem.devices.traits import _counts_mappings, traits_of

CPU, GPU, ACCELERATOR = cl.device_type.CPU, cl.device_type.GPU, cl.device_type.ACCELERATOR
QUEUED, SUBMITTED = cl.command_execution_status.QUEUED, cl.command_execution_status.SUBMITTED
CAREFUL = {
    "release_waits": True,
    "holds_sub_buffers": True,
    "starts_unflushed": False,
    "uses_callbacks": False,
    "wait_does_work": False,
    "hides_resets": False,
    "events_need_queue": True,
    "pinning_flags": cl.mem_flags.ALLOC_HOST_PTR,
    "held_status": QUEUED,
    "exit_waits_for_queues": False,
    "is_simulator": False,
}


class Device:
    mem_base_addr_align, max_mem_alloc_size, driver_version = 1024, 1 << 30, "3.1+debian"
    global_mem_size, extensions = 4 << 30, "cl_khr_icd cl_khr_fp64 "

    def __init__(self, platform, kind, shares_memory=False, vendor="Intel(R) Corporation"):
        self.platform = SimpleNamespace(name=platform, vendor=vendor)
        self.name, self.vendor, self.type, self.shares_memory = vendor, vendor, kind, shares_memory

    @property
    def host_unified_memory(self):
        if self.shares_memory is None:
            raise cl.LogicError("clGetDeviceInfo failed: INVALID_VALUE")
        return self.shares_memory


@pytest.fixture(autouse=True)
def _no_trial(monkeypatch):
    monkeypatch.setattr(module, "_counts_mappings", lambda device: device.vendor == "counts")


def departures(device):
    traits = traits_of(device)
    return {
        name: getattr(traits, name) for name in CAREFUL if getattr(traits, name) != CAREFUL[name]
    }


@pytest.mark.parametrize(
    ("platform", "kind"),
    [
        ("Intel(R) FPGA Emulation Platform for OpenCL(TM)", ACCELERATOR),
        ("Portable Computing Language", GPU),
        ("AMD Accelerated Parallel Processing", GPU),
        ("Apple", CPU),
        ("rusticl", CPU),
        ("rusticl", GPU),
        ("", GPU),
    ],
)
@pytest.mark.parametrize("vendor", ["Intel(R) Corporation", "NVIDIA Corporation"])
def test_an_unknown_driver_gets_the_careful_choices_whoever_made_the_device(platform, kind, vendor):
    device = Device(platform, kind, vendor=vendor)
    assert departures(device) == {}
    assert traits_of(device).fill_reach < 2 << 30


@pytest.mark.parametrize(
    "platform", ["Intel(R) OpenCL", "Intel(R) CPU Runtime for OpenCL(TM) Applications "]
)
def test_only_intels_cpu_runtime_holds_commands_back_as_submitted(platform):
    assert departures(Device(platform, CPU))["held_status"] == SUBMITTED
    assert "held_status" not in departures(Device("Portable Computing Language", CPU))


@pytest.mark.parametrize("kind", ["", " Graphics", " HD Graphics"])
def test_intels_gpus_hide_resets_and_are_otherwise_unknown(kind):
    assert departures(Device(f"Intel(R) OpenCL{kind}", GPU)) == {"hides_resets": True}
    assert "hides_resets" not in departures(Device("Intel(R) OpenCL", CPU))


def test_a_wait_does_work_on_intels_cpu_runtime():
    assert traits_of(Device("Intel(R) OpenCL", CPU)).wait_does_work
    assert not traits_of(Device("Portable Computing Language", CPU)).wait_does_work


def test_pinned_memory_is_forced_to_the_host_where_the_driver_knows_that_flag():
    device = Device("any", GPU)
    device.extensions += "cl_intel_mem_force_host_memory"
    assert departures(device) == {"pinning_flags": cl.mem_flags.ALLOC_HOST_PTR | 1 << 20}


def test_nvidia_holds_no_sub_buffers_and_gets_no_callbacks():
    traits = traits_of(Device("NVIDIA CUDA", GPU))
    assert traits.release_waits and traits.fill_reach < 2 << 30
    assert not (traits.holds_sub_buffers or traits.uses_callbacks)


def test_an_unknown_driver_is_tried_for_whether_it_counts_mappings(context):
    assert traits_of(Device("any", GPU, vendor="counts")).counts_mappings
    assert not traits_of(Device("any", GPU)).counts_mappings
    (device,) = context.devices
    assert _counts_mappings(device) == (device.platform.name not in ("rusticl", "Oclgrind"))


def test_pocl_holds_sub_buffers():
    assert traits_of(Device("Portable Computing Language", CPU)).holds_sub_buffers


@pytest.mark.parametrize("kind", [CPU, GPU])
@pytest.mark.parametrize("version", ["3.1+debian", "6.0", "7.0", "7.1", "10.0-pre"])
def test_no_sub_buffer_is_made_from_pocl_7_on(version, kind):
    pocl, other = Device("Portable Computing Language", kind), Device("any", kind)
    pocl.driver_version = other.driver_version = version
    assert traits_of(pocl).makes_sub_buffers == (version in ("3.1+debian", "6.0"))
    assert traits_of(other).makes_sub_buffers


@pytest.mark.parametrize("kind", [CPU, GPU])
def test_rusticl_copies_no_image_to_an_offset(kind):
    assert not traits_of(Device("rusticl", kind)).copies_images_to_offsets
    assert traits_of(Device("any", kind)).copies_images_to_offsets


def test_oclgrind_is_a_simulator_that_claims_every_type():
    assert traits_of(Device("Oclgrind", CPU | GPU | ACCELERATOR)).is_simulator


@pytest.mark.parametrize(
    ("kind", "shares_memory", "has_own"),
    [(GPU, False, True), (GPU, True, False), (GPU, None, True), (CPU, None, False)],
)
def test_the_device_says_whether_it_has_memory_of_its_own(kind, shares_memory, has_own):
    traits = traits_of(Device("any", kind, shares_memory))
    assert (traits.has_own_memory, traits.is_cpu) == (has_own, kind == CPU)
    assert (traits.alignment, traits.largest_allocation) == (128, 1 << 30)
