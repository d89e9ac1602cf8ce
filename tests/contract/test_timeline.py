"""A timeline shows when each command ran, and how much memory was held."""

import contextlib
import itertools
import json
import os
import threading
import time

import numpy as np
import pyopencl as cl
import pytest

import clmem
from clmem.background import worker

from ..support import SOURCE, KiB, eventually, open_gate
from ..survival import intrusion, must_not_wait_for
from ..table import intercept
from ..timelines import Timeline, end
from ..watching import watch_calls

PROFILING = cl.command_queue_properties.PROFILING_ENABLE
OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
SLOW = """
kernel void slow(global uint *y, int turns) {
    uint value = y[0];
    for (int turn = 0; turn < turns; turn++) value = value * value + turn;
    y[0] = value;
}
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "timeline.json"


@pytest.fixture
def profiling(context):
    return lambda flags=0: cl.CommandQueue(context, properties=PROFILING | flags)


@pytest.fixture
def pool(make_pool, profiling):
    return make_pool(profiling(), check=False)


@pytest.mark.oclgrind
def test_a_round_shows_its_copies_and_its_kernel_in_order(pool, path):
    scale = pool.build(SOURCE).scale
    began = time.perf_counter()
    with pool.record_timeline(path):
        with pool.upload(np.ones(256, np.float32)) as x, pool.zeros(512, np.float32) as y:
            event = pool.run(scale, 256, x, y, 2.0)
            x.copy_from(y[:256])
            x.read()
    elapsed = (time.perf_counter() - began) * 1e6
    pool.zeros(9, np.int8)

    timeline = Timeline(path)
    assert timeline.labels() == [
        ("write", KiB), ("fill", 2 * KiB), ("scale", None), ("copy", KiB), ("read", KiB),
    ]  # fmt: skip
    assert {event["row"] for event in timeline.commands} == {"queue 1"}
    assert timeline.devices == [pool.device.name.strip()]
    [kernel] = timeline.named("scale")
    assert kernel["cat"] == "kernel"
    assert kernel["dur"] == pytest.approx((event.profile.end - event.profile.start) / 1000, abs=2)
    # The device's clock has been set to the host's.
    assert timeline.counters[1]["ts"] <= timeline.commands[0]["ts"]
    assert end(timeline.commands[-1]) <= elapsed


def test_profile_gives_the_events_of_run_their_times():
    with clmem.Pool(profile=True) as pool, pool.zeros(1, np.uint32) as y:
        event = pool.run(pool.build(SLOW).slow, 1, y, 100_000)
        event.wait()
        assert event.profile.end > event.profile.start > 0


def test_the_counters_follow_every_change(make_pool, profiling, path):
    pool = make_pool(profiling(), check=False)
    _earlier = pool.empty(KiB, np.uint8)
    with pool.record_timeline(path):
        pool.empty(2 * KiB, np.uint8).release()
        pool.trim()
    assert Timeline(path).memory() == [(KiB, KiB), (3 * KiB, 3 * KiB), (KiB, 3 * KiB), (KiB, KiB)]


def test_spills_show_with_their_sizes_on_the_pool_s_own_queues(make_pool, profiling, path):
    pool = make_pool(profiling(), limit="64KiB", spill=True, check=False)
    first = pool.zeros(48 * KiB, np.uint8)
    with pool.record_timeline(path):
        pool.empty(32 * KiB, np.uint8).release()
        first[:16].fill(1)
    timeline = Timeline(path)
    assert timeline.labels() == [("spill", 48 * KiB), ("restore", 48 * KiB), ("fill", 16)]
    assert ["clmem's own" in event["row"] for event in timeline.commands] == [True, True, False]
    assert [live for live, _ in timeline.memory()][1] == 0
    assert timeline.memory()[-1][0] == 48 * KiB


def test_each_queue_has_a_row_and_all_share_one_clock(pool, profiling, path):
    slow, other = pool.build(SLOW).slow, profiling()
    y = pool.zeros(1, np.uint32)
    with pool.record_timeline(path):
        for queue in (pool.queue, other) * 2:
            pool.run(slow, 1, y, 1_000_000, queue=queue)
    kernels = Timeline(path).commands
    assert [event["row"] for event in kernels] == ["queue 1", "queue 2"] * 2
    assert all(end(kernels[n]) <= kernels[n + 1]["ts"] + 2 for n in range(3))


def test_commands_that_overlap_on_one_queue_are_all_kept(pool, profiling, recent_queues, path):
    slow, queue = pool.build(SLOW).slow, profiling(OUT_OF_ORDER)
    recent_queues.append(queue)
    buffers = [pool.zeros(1, np.uint32) for _ in range(8)]
    pool.run(slow, 1, buffers[0], 1).wait()
    with pool.record_timeline(path):
        events = [pool.run(slow, 1, y, 2_000_000, queue=queue) for y in buffers]
    times = sorted((event.profile.end - event.profile.start) / 1000 for event in events)
    assert sorted(event["dur"] for event in Timeline(path).commands) == pytest.approx(times)


def test_the_copies_of_map_and_of_views_have_times(staged, make_pool, profiling, path):
    def step(x):
        y = pool.empty((64 * KiB, 2), np.int32)
        pool.run(copy, x.size, x, y[:, 0])
        return y[:, 0].copy()

    pool = make_pool(profiling(), check=False)
    copy = pool.build(SOURCE).copy
    with pool.record_timeline(path):
        assert len(list(pool.map(step, [np.ones(64 * KiB, np.int32)] * 5))) == 5
    timeline = Timeline(path)
    assert all("dur" in event for event in timeline.commands)
    for name in ("write", "read"):
        assert sum(event["args"]["bytes"] for event in timeline.named(name)) == 5 * 256 * KiB
    copies = [event for event in timeline.named("copy") if event["cat"] == "copy"]
    assert {event["args"]["bytes"] for event in copies} == {256 * KiB}
    assert len(timeline.named("copy")) - len(copies) == 5


@pytest.mark.parametrize("name", ["NaN", "Infinity", "null", "e5", "größe"])
def test_a_kernel_s_name_stays_text(pool, path, name):
    try:
        kernel = pool.build(f"kernel void {name}(global int *y) {{ y[0] = 1; }}")[name]
    except clmem.Error:
        pytest.skip("The driver does not take this name.")
    with pool.record_timeline(path):
        pool.run(kernel, 1, pool.empty(1, np.int32))
    assert Timeline(path).labels() == [(name, None)]


def test_the_file_is_whole_at_every_moment_and_grows_as_commands_end(pool, path):
    def shows(count):
        try:
            return len(Timeline(path).commands) == count
        except ValueError:  # The worker is just writing.
            return False

    with pool.record_timeline(path):
        assert eventually(lambda: shows(0))
        for count in (1, 2):
            pool.zeros(9, np.int8)
            assert eventually(lambda count=count: shows(count))


def test_the_end_waits_for_a_command_that_is_behind_an_earlier_one(pool, path, set_clock):
    set_clock(10)
    slow, y = pool.build(SLOW).slow, pool.zeros(1, np.uint32)
    pool.run(slow, 1, y, 1).wait()
    event = pool.run(slow, 1, y, 1_000_000)
    event.wait()
    pool.run(slow, 1, y, int(min(2e9, 4e14 / (event.profile.end - event.profile.start))))
    with pool.record_timeline(path):
        y.fill(1)
    assert "dur" in Timeline(path).named("fill")[0]


def test_the_end_does_not_hang_on_an_event_that_is_never_set(pool, path, make_gate, set_clock):
    set_clock(10)
    y, gate = pool.empty(4, np.int32), make_gate()
    with pool.record_timeline(path):
        y.fill(7, wait_for=[gate])
    assert Timeline(path).named("fill")[0]["args"] == {"bytes": 16, "untimed": "had not ended"}
    open_gate(gate)
    assert y.read()[0] == 7


def test_a_timeline_is_whole_after_an_exception_and_a_close(pool, path):
    with pytest.raises(KeyError), pool.record_timeline(path):
        x = pool.zeros(KiB, np.uint8)
        pool.close()
        raise KeyError(x)
    timeline = Timeline(path)
    assert "dur" in timeline.named("fill")[0] and timeline.memory()[-1] == (0, 0)


def test_an_exception_ends_a_timeline_without_waiting(pool, path, make_gate, set_clock):
    set_clock(0)
    y, gate = pool.empty(4, np.int32), make_gate()
    with must_not_wait_for(gate), pytest.raises(KeyError), pool.record_timeline(path):
        y.fill(7, wait_for=[gate])
        raise KeyError
    assert Timeline(path).named("fill")[0]["args"]["untimed"] == "had not ended"


def test_times_that_the_driver_withholds_are_not_made_up(pool, path):
    with intercept(clGetEventProfilingInfo=lambda *_: -7), pool.record_timeline(path):
        pool.zeros(9, np.int8)
    assert Timeline(path).commands[0]["args"]["untimed"] == "the driver gave no times"


def test_events_are_held_only_while_it_records(pool, path):
    y = pool.empty(4, np.int32)
    with watch_calls("clRetainEvent") as retained:
        with pool.record_timeline(path):
            y.fill(1)
        assert len(retained) == 1
        y.fill(2)
    assert len(retained) == 1


def test_threads_and_two_timelines_lose_no_command(pool, profiling, path):
    def work(queue):
        y = pool.empty(4, np.int32, queue=queue)
        for _ in range(300):
            y.fill(1)

    threads = [threading.Thread(target=work, args=[profiling()]) for _ in range(4)]
    second = path.with_name("second.json")
    with pool.record_timeline(path), pool.record_timeline(second), pool.record(os.devnull):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert len(Timeline(path).commands) == len(Timeline(second).commands) == 1200


def test_a_pool_without_profiling_says_what_to_do_and_spares_the_file(make_pool, make_queue, path):
    path.write_text("precious")
    with pytest.raises(clmem.ArgumentError, match=r"Pool\(profile=True\).*PROFILING_ENABLE"):
        with make_pool().record_timeline(path):
            pass
    assert path.read_text() == "precious"
    with pytest.raises(clmem.ArgumentError, match="given queue.*PROFILING_ENABLE"):
        clmem.Pool(make_queue(), profile=True)
    with pytest.raises(clmem.ArgumentError, match="profile must be True or False, not 'yes'"):
        clmem.Pool(profile="yes")


def test_another_queue_without_profiling_gets_marks_and_a_warning(pool, make_queue, path):
    with pytest.warns(RuntimeWarning, match="no times for 1 of.*PROFILING_ENABLE") as caught:
        with pool.record_timeline(path):
            pool.zeros(9, np.int8, queue=make_queue())
    assert caught[0].filename == __file__
    assert Timeline(path).commands[0]["args"]["untimed"] == "its queue has no profiling"


def test_a_path_that_cannot_be_written_is_named(pool, tmp_path):
    with pytest.raises(clmem.Error, match="Cannot record to .*missing") as caught:
        with pool.record_timeline(tmp_path / "missing" / "t.json"):
            pass
    assert isinstance(caught.value, OSError)
    with pytest.raises(clmem.ArgumentError, match="timeline.json"), pool.record_timeline(None):
        pass


@pytest.mark.parametrize("method", ["record", "record_timeline"])
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_ctrl_c_leaves_no_recording_half_made(tmp_path, method):
    def interrupt():
        raise KeyboardInterrupt

    with clmem.Pool(profile=True, check=False) as pool:
        for step in itertools.count():
            path = tmp_path / f"{step}.txt"
            with contextlib.suppress(KeyboardInterrupt), intrusion(step, interrupt) as reached:
                with getattr(pool, method)(path):
                    pass
            text = path.read_text() if path.exists() else ""
            assert not worker._writers, reached
            if text and method == "record_timeline":
                assert "traceEvents" in json.loads(text), reached
            if not reached:
                break
    assert step > 20
