"""A program cannot tell a served ``pyopencl.Buffer`` from the driver's: each case runs on both."""

import array
import pickle

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools
import pytest
from pyopencl import Buffer as ImportedEarly

import clmem
from clmem.interop.tally import left_to_driver

from ..conftest import change_traits
from ..hazards import plain_builds

pytestmark = plain_builds

F = cl.mem_flags
SIZE = 4000  # Its block has 4096 bytes.
BYTES = (np.arange(SIZE) % 251).astype(np.uint8)
RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT8)


class OwnBuffer(cl.Buffer):
    def __init__(self, context, label):
        super().__init__(context, F.READ_WRITE, SIZE)
        self.label = label


def outcome(action, *args):
    try:
        return action(*args)
    except cl.LogicError as error:
        return "refused", error.code, error.routine
    except (TypeError, ValueError, BufferError) as error:
        return type(error)


@pytest.fixture
def compare(install, make_queue):
    """Return a function that gives an action's outcome, which `install` must not change."""

    def run(action, *, is_served=True):
        queue = make_queue()
        expected = outcome(action, queue)
        left_to_driver.clear()
        with install(all_buffers=True) as installation:
            assert outcome(action, queue) == expected
        assert any(pool.stats().allocations for pool in installation.pools) == is_served
        return expected

    return run


def filled(queue, flags=F.READ_WRITE):
    return cl.Buffer(queue.context, flags | F.COPY_HOST_PTR, hostbuf=BYTES)


def read(queue, buffer):
    result = np.empty(buffer.size, np.uint8)
    cl.enqueue_copy(queue, result, buffer)
    return result.tobytes()


def described(buffer):
    info = [buffer.get_info(name) for name in (cl.mem_info.SIZE, cl.mem_info.FLAGS)]
    return buffer.size, buffer.flags, buffer.type, buffer.offset, buffer.hostbuf, *info


@pytest.mark.oclgrind
@pytest.mark.parametrize("access", [F.READ_WRITE, F.READ_ONLY, F.WRITE_ONLY])
@pytest.mark.parametrize("size", [1, SIZE, 4096, np.int32(77)])
def test_size_and_flags_are_those_asked_for(compare, access, size):
    def action(queue):
        by_position = ImportedEarly(queue.context, access, size)
        by_name = cl.Buffer(queue.context, access, size=size)
        all_by_name = cl.Buffer(size=size, flags=access, context=queue.context, hostbuf=None)
        return [described(buffer) for buffer in (by_position, by_name, all_by_name)]

    assert compare(action)[0][:2] == (size, access)


def test_no_flags_are_what_the_driver_makes_of_them(compare):
    compare(lambda queue: [described(cl.Buffer(queue.context, 0, 8)), described(filled(queue, 0))])


@pytest.mark.parametrize("access", [0, F.READ_WRITE])
def test_the_default_access_shows_where_the_driver_shows_it(
    install, make_queue, monkeypatch, access
):
    change_traits(monkeypatch, reports_default_access=bool(access))
    install(all_buffers=True)
    assert filled(make_queue(), 0).flags == access | F.COPY_HOST_PTR


def test_the_class_is_still_pyopencls(compare):
    def action(queue):
        buffer = filled(queue)
        buffer.note = "mine"
        match buffer:
            case cl.Buffer(size=size):
                pass
        second = type(buffer).from_int_ptr(buffer.int_ptr)
        return [
            size == SIZE and buffer.note == "mine" and buffer.context == queue.context,
            cl.Buffer is ImportedEarly is pickle.loads(pickle.dumps(cl.Buffer)),
            issubclass(cl.Buffer, cl.MemoryObject) and issubclass(type(buffer), cl.Buffer),
            type(second) is type(buffer) and described(second) == described(buffer),
            type(buffer)(queue.context, F.READ_ONLY, 8).size == 8,
            type(buffer.get_sub_region(np.int8(0), np.int8(100)).size) is int,
            second == buffer and hash(second) == hash(buffer),
        ]

    assert all(compare(action))


def test_a_subclass_gets_the_drivers_memory(compare):
    def action(queue):
        buffer = OwnBuffer(queue.context, "mine")
        return type(buffer), buffer.label, described(buffer)

    compare(action, is_served=False)
    assert left_to_driver.totals() == {"a subclass of Buffer": (1, SIZE)}


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("hostbuf", "size"),
    [
        (BYTES, 0),
        (BYTES, 1001),
        (BYTES.tobytes(), 0),
        (array.array("i", range(100)), 0),
        (np.asfortranarray(BYTES.reshape(40, 100)), 0),
        (np.asfortranarray(BYTES.reshape(40, 100)), 50),
        (BYTES.view("i2,u2"), 0),
        (BYTES.view("M8[s]"), 0),
        (np.array(2.5), 0),
        (np.float32(2.5), 0),
    ],
    ids=lambda value: type(value).__name__,
)
def test_first_contents_come_from_any_contiguous_memory(compare, hostbuf, size):
    def action(queue):
        buffer = cl.Buffer(queue.context, F.READ_ONLY | F.COPY_HOST_PTR, size, hostbuf)
        return described(buffer), read(queue, buffer)

    assert compare(action)[1]


@pytest.mark.parametrize(
    "arguments",
    [
        (F.READ_WRITE,),
        (F.READ_WRITE, 0),
        (F.READ_WRITE, -1),
        (F.READ_WRITE, 1.5),
        (F.READ_WRITE, 1 << 62),
        (F.READ_WRITE, 1 << 70),
        (F.READ_ONLY | F.WRITE_ONLY, 8),
        (F.COPY_HOST_PTR, 8),
        (F.COPY_HOST_PTR, SIZE + 1, BYTES),
        (F.COPY_HOST_PTR, -1, BYTES),
        (F.COPY_HOST_PTR, 0, BYTES[::2]),
        (F.COPY_HOST_PTR, 0, BYTES[:0]),
        (F.COPY_HOST_PTR, 0, [1, 2]),
    ],
    ids=lambda arguments: " ".join(str(each)[:8] for each in arguments),
)
def test_a_bad_request_fails_as_it_does_in_pyopencl(compare, arguments):
    compare(lambda queue: cl.Buffer(queue.context, *arguments).size, is_served=False)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (F.USE_HOST_PTR, "USE_HOST_PTR"),
        (F.ALLOC_HOST_PTR | F.COPY_HOST_PTR, "ALLOC_HOST_PTR"),
        (F.HOST_NO_ACCESS | F.COPY_HOST_PTR, "flags for host access, or a vendor's"),
    ],
)
def test_what_no_block_can_stand_for_is_left_to_the_driver(compare, flags, reason):
    hostbuf = BYTES.copy()
    compare(lambda queue: cl.Buffer(queue.context, flags, 0, hostbuf).flags, is_served=False)
    assert left_to_driver.totals() == {reason: (1, SIZE)}


def test_a_context_of_several_devices_is_left_to_the_driver(compare, context, monkeypatch):
    monkeypatch.setattr(cl.Context, "devices", context.devices * 2)
    compare(lambda queue: type(filled(queue)), is_served=False)
    assert left_to_driver.totals() == {"a context of several devices": (1, SIZE)}


def test_a_hostbuf_that_is_not_used_is_still_warned_of(install, context):
    install(all_buffers=True)
    with pytest.warns(UserWarning, match="hostbuf"), pytest.raises(cl.LogicError):
        cl.Buffer(context, F.READ_WRITE, hostbuf=BYTES)


def test_what_the_pool_has_no_room_for_is_left_to_the_driver(install, context, monkeypatch):
    monkeypatch.setattr(cl.Device, "global_mem_size", 2 * SIZE - 1)
    installation = install(all_buffers=True)
    left_to_driver.clear()
    buffers = [cl.Buffer(context, F.READ_WRITE, SIZE) for _ in range(2)]
    assert [buffer.size for buffer in buffers] == [SIZE, SIZE]
    assert installation.pools[0].active_bytes == SIZE
    assert left_to_driver.totals() == {"no room in the pool": (1, SIZE)}


def test_a_buffer_that_fits_a_constant_parameter_gets_no_bigger_block(
    install, context, monkeypatch
):
    change_traits(monkeypatch, limits_constant_blocks=True)
    monkeypatch.setattr(cl.Device, "max_constant_buffer_size", SIZE)
    installation = install(all_buffers=True)
    sizes = SIZE // 4, SIZE, SIZE + 1
    buffers = [cl.Buffer(context, F.READ_ONLY, size) for size in sizes]
    assert installation.pools[0].active_bytes == buffers[0].size + buffers[2].size


def test_a_second_release_fails(compare):
    def action(queue):
        buffer = filled(queue)
        buffer.release()
        buffer.release()

    assert compare(action)[0] == "refused"


@pytest.mark.parametrize("access", [F.READ_WRITE, F.READ_ONLY, F.WRITE_ONLY])
@pytest.mark.parametrize("flags", [0, F.READ_WRITE, F.READ_ONLY, F.WRITE_ONLY])
def test_a_sub_region_inherits_flags_or_is_refused_them(compare, access, flags):
    def action(queue):
        buffer, origin = filled(queue, access), queue.device.mem_base_addr_align // 8
        region = buffer.get_sub_region(origin, 100, flags)
        return described(region), described(region.associated_memobject), read(queue, region)

    compare(action)


@pytest.mark.parametrize("span", [np.s_[:], np.s_[:-1], np.s_[2048:9999]], ids=str)
def test_a_slice_ends_where_the_buffer_does(compare, span):
    assert compare(lambda queue: read(queue, filled(queue)[span])) == BYTES[span].tobytes()


def test_a_mapping_shows_and_changes_the_contents(compare):
    def action(queue):
        buffer, both = filled(queue), cl.map_flags.READ | cl.map_flags.WRITE
        mapped, _ = cl.enqueue_map_buffer(queue, buffer, both, 0, SIZE, np.uint8)
        mapped += 1
        mapped.base.release(queue)
        return read(queue, buffer)

    assert compare(action) == (BYTES + 1).tobytes()


def test_an_image_gives_back_the_buffer_that_it_was_made_on(compare, needs_images):
    def action(queue):
        buffer = filled(queue)
        image = cl.create_image(queue.context, F.READ_ONLY, RGBA, (100,), buffer=buffer)
        return read(queue, image.buffer), described(image.buffer), image.width

    assert compare(action)[0] == BYTES.tobytes()


def host(nbytes):
    return np.zeros(nbytes, np.uint8)


def larger(queue):
    return cl.Buffer(queue.context, F.READ_WRITE, 2 * 4096)


def image(queue):
    return cl.create_image(queue.context, F.READ_WRITE, RGBA, (10, 10))


def rectangle(end, side, other):
    """Two planes of three rows of ten bytes, the last of which ends at `end`."""
    return {
        f"{side}_origin": (end - 3210, 0, 2),
        f"{side}_pitches": (100, 1000),
        f"{other}_origin": (0, 0, 0),
        "region": (10, 3, 2),
    }


PIXELS = {"origin": (0, 0), "region": (10, 10)}
COMMANDS = {
    "read": lambda q, b, end: cl.enqueue_copy(q, host(end), b),
    "read at": lambda q, b, end: cl.enqueue_copy(q, bytearray(8), b, src_offset=np.int16(end - 8)),
    "write": lambda q, b, end: cl.enqueue_copy(q, b, host(8), dst_offset=end - 8),
    "copy to": lambda q, b, end: cl.enqueue_copy(q, b, larger(q), byte_count=end),
    "copy all to": lambda q, b, end: cl.enqueue_copy(q, b, larger(q), dst_offset=end - SIZE),
    "copy from": lambda q, b, end: cl.enqueue_copy(
        q, larger(q), b, byte_count=4, src_offset=end - 4
    ),
    "fill": lambda q, b, end: cl.enqueue_fill_buffer(q, b, np.int32(0), 8, end - 8),
    "map": lambda q, b, end: cl.enqueue_map_buffer(
        q, buf=b, flags=cl.map_flags.READ, offset=end - 80, shape=(2, 10), dtype="f4"
    ),
    "read rectangle": lambda q, b, end: cl.enqueue_copy(
        q, host(60), b, **rectangle(end, "buffer", "host")
    ),
    "write rectangle": lambda q, b, end: cl.enqueue_copy(
        q, b, host(60), **rectangle(end, "buffer", "host")
    ),
    "copy rectangle to": lambda q, b, end: cl.enqueue_copy(
        q, b, larger(q), **rectangle(end, "dst", "src")
    ),
    "copy rectangle from": lambda q, b, end: cl.enqueue_copy(
        q, larger(q), b, **rectangle(end, "src", "dst")
    ),
    "to image": lambda q, b, end: cl.enqueue_copy(q, image(q), b, offset=end - 400, **PIXELS),
    "from image": lambda q, b, end: cl.enqueue_copy(q, b, image(q), offset=end - 400, **PIXELS),
    "sub-region": lambda q, b, end: b.get_sub_region(2048, end - 2048),
}
MAKERS = {
    "plain": filled,
    "array": lambda queue: cla.to_device(queue, BYTES).data,
    "allocator": lambda queue: cl.tools.ImmediateAllocator(queue)(SIZE),
}


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_may_reach_the_end_and_no_further(install, make_queue, request, maker, command):
    if "image" in command:
        request.getfixturevalue("needs_images")
    queue = make_queue()
    install(all_buffers=True)
    buffer = MAKERS[maker](queue)
    COMMANDS[command](queue, buffer, SIZE)
    with pytest.raises(cl.LogicError, match=str(SIZE)) as caught:
        COMMANDS[command](queue, buffer, SIZE + 4)
    assert caught.value.code == cl.status_code.INVALID_VALUE
    assert isinstance(caught.value, clmem.ArgumentError) == (command == "sub-region")
    queue.finish()


# Not every driver checks a rectangle, an image's copy or the end of a sub-region.
@pytest.mark.parametrize("command", ["read", "write", "copy to", "fill", "map"])
def test_the_refusal_names_the_drivers_routine(compare, command):
    assert compare(lambda queue: COMMANDS[command](queue, filled(queue), SIZE + 4))[0] == "refused"


def test_the_refusal_of_a_sub_region_names_the_drivers_routine(install, make_queue):
    queue = make_queue()
    install(all_buffers=True)
    refusal = outcome(COMMANDS["sub-region"], queue, filled(queue), SIZE + 4)
    assert refusal == ("refused", cl.status_code.INVALID_VALUE, "clCreateSubBuffer")
