"""A pool says who holds its memory, so that a leak can be found."""

import contextlib
import inspect
import pickle
import threading
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import clmem
from clmem.pool import engine_of
from clmem.pressure.holders import device_holders

from ..support import SOURCE, KiB, MiB, has_ended


@pytest.fixture(autouse=True)
def _no_switches(monkeypatch):
    monkeypatch.delenv("CLMEM_TRACK", raising=False)
    monkeypatch.delenv("CLMEM_CHECK", raising=False)


def here():
    return inspect.currentframe().f_back.f_lineno


def helper(pool, size):
    return pool.empty(size, np.uint8)


def nested(depth, call):
    return nested(depth - 1, call) if depth else call()


def totals(holders):
    return [(holder.nbytes, holder.count) for holder in holders]


@pytest.mark.oclgrind
@pytest.mark.parametrize("setting", ["track", "check"])
def test_the_callers_of_one_helper_are_told_apart(make_pool, setting):
    pool, held = make_pool(**{setting: True}), []
    for size in (KiB, 4 * KiB):
        held.append((helper(pool, size), here()))
    held.append((helper(pool, 2 * KiB), here()))

    first, second = pool.holders()
    assert totals([first, second]) == [(5 * KiB, 2), (2 * KiB, 1)]
    assert [holder.stack[-2].lineno for holder in (first, second)] == [held[0][1], held[2][1]]
    assert first.stack[-1] == second.stack[-1]
    assert (first.stack[-1].filename, first.stack[-1].name) == (__file__, "helper")
    assert "return pool.empty(size, np.uint8)" in first.stack.format()[-1]
    assert first.description == "buffer of uint8, 1 KiB to 4 KiB"
    assert pickle.loads(pickle.dumps(first)) == first


def test_reports_and_errors_name_the_helper_and_its_caller(make_pool):
    pool = make_pool(track=True, limit="8KiB")
    _held, line = helper(pool, 5 * KiB), here()
    with pytest.raises(clmem.OutOfMemoryError) as caught:
        helper(pool, 4 * KiB)
    for text in (pool.report(), str(caught.value)):
        lines = [line.strip() for line in text.splitlines()]
        assert lines[lines.index("Biggest holders:") + 1 :][:3] == [
            "5 KiB in 1 x buffer (5120,) of uint8",
            f"allocated at {__file__}:{helper.__code__.co_firstlineno + 1} in helper",
            f"called from {__file__}:{line} in {inspect.currentframe().f_code.co_name}",
        ]


def test_text_goes_as_deep_as_it_takes_to_tell_two_stacks_apart(make_pool):
    def allocate():
        return helper(pool, KiB)

    pool = make_pool(track=True)
    first = nested(10, allocate), here()
    assert f":{first[1]} in" not in pool.report()
    second = nested(10, allocate), here()
    assert all(f"{__file__}:{line} in" in pool.report() for _, line in (first, second))


def test_a_stack_keeps_its_innermost_frames_and_none_of_their_variables(make_pool):
    def allocate():
        local = np.ones(1)
        return helper(pool, KiB), weakref.ref(local)

    pool = make_pool(track=True)
    _held, local = nested(200, allocate)
    [holder] = pool.holders()
    assert [frame.name for frame in holder.stack] == ["nested"] * 30 + ["allocate", "helper"]
    assert local() is None


def test_two_files_with_the_same_text_are_two_holders(make_pool):
    pool, held = make_pool(track=True), []
    for name in ("encode.py", "decode.py"):
        exec(
            compile("held.append(pool.empty(9, 'u1'))", name, "exec"), {"pool": pool, "held": held}
        )
    holders = set(pool.holders())
    assert {holder.stack[-1].filename for holder in holders} == {"encode.py", "decode.py"}


def test_many_buffers_of_drifting_sizes_come_before_ten_large_ones(make_pool):
    pool, random = make_pool(), np.random.default_rng(0)
    held = [pool.empty(MiB + n * 300 * KiB, np.uint8) for n in range(10)]
    held += [pool.empty(int(size), np.float32) for size in random.integers(4097, 8193, 2000)]
    holders = pool.holders()
    assert (holders[0].count, holders[0].stack) == (2000, [])
    assert holders[0].description.startswith("buffer of float32, 16")
    assert sum(holder.nbytes for holder in holders) == pool.stats().live_bytes
    assert "2,000 x buffer of float32" in pool.report() and "CLMEM_TRACK=1" in pool.report()


def test_a_report_shows_the_most_numerous_group_however_small_and_sums_up_the_rest(make_pool):
    pool = make_pool()
    _large = [pool.empty(KiB << n, np.uint8) for n in range(12)]
    _leak = [pool.empty(16, np.float32) for _ in range(5)]
    assert [line.strip() for line in pool.report().splitlines()[-3:]] == [
        "4 KiB in 1 x buffer (4096,) of uint8",
        "320 B in 5 x buffer (16,) of float32",
        "3 KiB in 2 more buffers",
    ]


def test_without_tracking_kinds_and_dtypes_are_apart(make_pool):
    pool = make_pool()
    held = [pool.empty(256, np.float32), pool.empty(256, np.int32), pool(KiB), pool(KiB)]
    with pool.empty(256, np.int32) as borrowed, borrowed.borrow():
        assert sorted((holder.description, holder.count) for holder in pool.holders()) == [
            ("borrowed buffer (256,) of int32", 1),
            ("buffer (256,) of float32", 1),
            ("buffer (256,) of int32", 1),
            ("lent buffer of 1 KiB", 2),
        ]
    held.clear()
    assert pool.holders() == [] and "holders" not in pool.report()


RGBA = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
WAYS = {
    "upload": lambda pool: pool.upload(np.ones(9)),
    "zeros": lambda pool: pool.zeros(9, np.int8),
    "pitched": lambda pool: pool.pitched((3, 3), np.int8),
    "image": lambda pool: pool.image((4, 4), RGBA),
    "copy": lambda pool: pool.zeros((3, 3), np.int8)[:, 1].copy(),
    "lent": lambda pool: pool(9),
    "array": lambda pool: cla.empty(pool.queue, 9, np.int8, allocator=pool),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_allocate_is_tracked_to_the_user_s_line(make_pool, way):
    pool = make_pool(track=True)
    _held = WAYS[way](pool)
    [holder] = pool.holders()
    assert holder.stack[-1].lineno == WAYS[way].__code__.co_firstlineno


def test_a_request_that_had_to_make_room_is_tracked(make_pool):
    pool, held = make_pool(track=True, limit="4KiB"), []
    pool.on_pressure(lambda _: held.clear())
    held.append(helper(pool, 3 * KiB))
    _new, line = pool.empty(3 * KiB, np.uint8), here()
    assert [holder.stack[-1].lineno for holder in pool.holders()] == [line]


def test_a_buffer_keeps_its_stack_when_it_moves_or_spills(make_pool):
    pool = make_pool(track=True, limit="64KiB", spill=True)
    grown, line = pool.zeros(KiB, np.uint8), here()
    grown.resize(32 * KiB)
    _other = helper(pool, 48 * KiB)
    spilled = pool.holders()[1]
    assert (spilled.nbytes, spilled.stack[-1].lineno) == (32 * KiB, line)
    assert spilled.description.startswith("spilled buffer")


def test_each_thread_gives_its_own_stack(make_pool):
    pool, held = make_pool(track=True), []
    thread = threading.Thread(target=lambda: held.append(helper(pool, KiB)))
    thread.start()
    thread.join()
    assert pool.holders()[0].stack[0].filename == threading.__file__


def test_tracking_never_waits(make_pool, make_gate):
    pool = make_pool(track=True)
    x = pool.empty(4, np.int32)
    event = pool.run(pool.build(SOURCE).set, 4, x, 1, wait_for=[make_gate()])
    _y = pool.empty_like(x)
    assert len(pool.holders()) == 2 and not has_ended(event)


@pytest.mark.parametrize(
    ("variable", "track", "tracks"),
    [("1", None, True), (" On ", None, True), ("0", None, False), ("1", False, False)],
)
def test_the_environment_is_the_default(make_pool, monkeypatch, variable, track, tracks):
    monkeypatch.setenv("CLMEM_TRACK", variable)
    pool = make_pool(track=track)
    _held = helper(pool, KiB)
    assert bool(pool.holders()[0].stack) == tracks


def test_a_wrong_setting_is_named(make_pool, monkeypatch):
    with pytest.raises(clmem.ArgumentError, match="track must be True, False or None, not 'no'"):
        make_pool(track="no")
    monkeypatch.setenv("CLMEM_TRACK", "deep")
    with pytest.raises(clmem.ArgumentError, match="CLMEM_TRACK is 'deep'"):
        make_pool()


def test_pinned_arrays_have_holders_too(make_pool):
    pool = make_pool(track=True, host_limit="1MiB")
    held, line = [pool.host.empty(300 * KiB, np.uint8) for _ in range(3)], here()
    [holder] = pool.host.holders()
    assert (holder.nbytes, holder.count, holder.stack[-1].lineno) == (900 * KiB, 3, line)
    with pytest.raises(clmem.OutOfMemoryError, match=f"3 x pinned array.*\n.*:{line} in"):
        pool.host.empty(300 * KiB, np.uint8)
    assert "3 x pinned array" in pool.report() and pool.holders() == []
    held.clear()
    assert pool.host.holders() == []


def test_the_holders_at_the_peak_are_remembered(make_pool):
    pool = make_pool(track=True)
    _stays = helper(pool, KiB)
    helper(pool, 2 * KiB).release()
    with contextlib.ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(helper(pool, 4 * KiB))
    helper(pool, 8 * KiB).release()
    _later = helper(pool, 512)
    assert totals(device_holders(engine_of(pool).state, at_peak=True)) == [(12 * KiB, 3), (KiB, 1)]


@pytest.mark.oclgrind
def test_the_peak_can_be_reset_to_measure_one_phase(make_pool):
    pool = make_pool()
    _stays = helper(pool, KiB)
    helper(pool, MiB).release()
    pool.host.empty(MiB, np.uint8)
    pool.trim()
    pool.host.trim()
    assert pool.stats().peak_reserved_bytes == MiB + KiB and pool.host.stats().peak_reserved_bytes
    pool.reset_peak()
    assert (pool.stats().peak_reserved_bytes, pool.host.stats().peak_reserved_bytes) == (KiB, 0)
    helper(pool, 4 * KiB).release()
    assert pool.stats().peak_reserved_bytes == 5 * KiB
