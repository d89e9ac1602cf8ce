"""Many threads share one tight pool for a long time, while the collector and trims interfere.

Fails on a wrong byte, a deadlock, a passed limit, or memory that does not come back.
"""

import argparse
import collections
import contextlib
import faulthandler
import gc
import mmap
import random
import sys
import threading
import time
import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pyopencl as cl

import clmem

SOURCE = """
kernel void shift(global const int *x, global int *y, int amount) {
    y[get_global_id(0)] = x[get_global_id(0)] + amount;
}
"""
RAMP = np.arange(16 << 10, dtype=np.int32)
STALL_SECONDS = 60
REPORTS = 10
REFUSED_CALLS = """clCreateBuffer clEnqueueMapBuffer clEnqueueReadBuffer clEnqueueWriteBuffer
    clEnqueueCopyBuffer clEnqueueNDRangeKernel""".split()  # noqa: SIM905


class Cycle:
    def __init__(self, held):
        self.held, self.cycle = held, self


class Releaser(Cycle):
    def __del__(self):
        self.held.release()


class Worker(threading.Thread):
    """An operation takes a buffer through one step, and reads back and checks all of its bytes.

    A buffer holds ``RAMP + base``. Between operations it lies in a deque that all threads share,
    and that they fill until `kept` buffers are in it.
    """

    def __init__(self, pool, queue, shared, kept, operations, seed):
        super().__init__(daemon=True)
        self.pool, self.queue, self.shared, self.operations = pool, queue, shared, operations
        self.kept = kept
        self.shift = pool.build(SOURCE).shift
        self.random = random.Random(seed)
        self.done = self.refusals = 0
        self.error = None

    def run(self):
        try:
            while self.done < self.operations:
                try:
                    self.operate()
                    self.done += 1
                except clmem.OutOfMemoryError:
                    self.refusals += 1
        except BaseException:
            self.error = traceback.format_exc()

    def operate(self):
        steps = (self.compute, self.compute, self.copy, self.resize, self.lend, self.interleave)
        steps += (self.stream,) * (self.random.random() < 0.25)
        buffer, base = self.random.choice(steps)(*self.take())
        if not np.array_equal(self.read(buffer), RAMP[: buffer.size] + base):
            raise AssertionError(f"Wrong bytes in {buffer} at operation {self.done}.")
        if self.random.random() < 0.5 or len(self.shared) < self.kept:
            # Left in flight for whichever thread comes next.
            self.shared.append(self.compute(buffer, base))
        else:
            self.let_go(buffer)

    def take(self):
        with contextlib.suppress(IndexError):
            if len(self.shared) >= self.kept:
                return self.shared.popleft()
        size, base = self.size(), self.random.randrange(1 << 30)
        if base % 2:
            return self.pool.upload(RAMP[:size] + base, queue=self.queue), base
        buffer = self.pool.empty(size, np.int32, queue=self.queue)
        buffer.write_async(self.pool.host.copy(RAMP[:size] + base))
        return buffer, base

    def size(self):
        return self.random.randint(1, RAMP.size >> self.random.choice((0, 0, 2, 6)))

    def let_go(self, buffer):
        self.random.choice((clmem.Buffer.release, Cycle, Releaser, id))(buffer)

    def read(self, buffer):
        out = self.pool.host.empty(buffer.shape, np.int32) if self.random.random() < 0.5 else None
        return buffer.read(out, queue=self.queue)

    def shift_by_chance(self, *arguments, **options):
        """Launch with an event, or without."""
        if self.random.random() < 0.5:
            self.pool.run(self.shift, *arguments, **options)
        else:
            self.shift(*arguments, **options)

    def compute(self, buffer, base):
        result = self.pool.empty(buffer.shape, np.int32, queue=self.queue)
        # Left to choose a local size, PoCL would compile the kernel anew for most sizes.
        self.shift_by_chance(buffer.size, buffer, result, 1, local_size=1, queue=self.queue)
        self.let_go(buffer)
        return result, base + 1

    def copy(self, buffer, base):
        start = self.random.randrange(buffer.size)
        result = self.pool.empty(buffer.size - start, np.int32, queue=self.queue)
        result.copy_from(buffer[start:])
        self.let_go(buffer)
        return result, base + start

    def interleave(self, buffer, base):
        """Move the data through views with gaps: one column by a kernel, the other by a copy."""
        pairs = buffer[: buffer.size // 2 * 2].reshape(buffer.size // 2, 2)
        with self.pool.empty_like(pairs, queue=self.queue) as result:
            columns = pairs[:, 0], result[:, 0]
            self.shift_by_chance(len(pairs), *columns, 0, local_size=1, queue=self.queue)
            result[:, 1] = pairs[:, 1]
            pairs.fill(-1, queue=self.queue)
            pairs.copy_from(result, queue=self.queue)
        return buffer, base

    def stream(self, buffer, base):
        """Send some items through `map`, and perhaps abandon it with rounds in flight."""
        items = [RAMP[: self.size() // 4 + 1] + base + number for number in range(4)]
        with contextlib.closing(self.pool.map(self.step, items, depth=2)) as results:
            for item, result in zip(items[: self.random.randint(2, 4)], results, strict=False):
                if not np.array_equal(result, item + 1):
                    raise AssertionError(f"Wrong bytes from map at operation {self.done}.")
        return buffer, base

    def step(self, x):
        y = self.pool.empty_like(x)
        self.shift_by_chance(x.size, x, y, 1, local_size=1)
        return y

    def resize(self, buffer, base):
        old, new = buffer.size, self.size()
        buffer.resize(new)
        if new > old:
            buffer[old:].write(RAMP[old:new] + base, queue=self.queue)
        return buffer, base

    def lend(self, buffer, base):
        # Dropped with a command in flight that would overwrite a careless next owner's data.
        lent = self.pool(buffer.nbytes)
        cl.enqueue_fill_buffer(self.queue, lent, b"\xff", 0, buffer.nbytes)
        return buffer, base


def resident_mib():
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * mmap.PAGESIZE / 2**20
    except OSError:
        return float("nan")


def refusing(share, counts):
    """Return a context manager in which the driver says at random that it is out of memory."""
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
    from tests.table import REAL, intercept, refuse

    def call(name, *arguments):
        if random.random() >= share:
            return REAL[name](*arguments)
        counts["refused driver calls"] += 1
        return refuse(name, arguments)

    return intercept(**{name: partial(call, name) for name in REFUSED_CALLS})


def supervise(workers, total):
    """Report until the workers end, and exit if they stall."""
    started = moved_at = time.monotonic()
    seen = reports = 0
    print(f"{'operations':>12}{'seconds':>10}{'host MiB':>10}{'objects':>10}")
    while seen < total:
        time.sleep(0.05)
        if errors := [worker.error for worker in workers if worker.error]:
            sys.exit(errors[0])
        done = sum(worker.done for worker in workers)
        if done > seen:
            seen, moved_at = done, time.monotonic()
            # This also fires if the thread that hangs is holding the GIL.
            faulthandler.dump_traceback_later(STALL_SECONDS, exit=True)
        if done * REPORTS // total > reports:
            reports = done * REPORTS // total
            gc.collect()
            seconds, objects = moved_at - started, sys.getallocatedblocks()
            print(f"{done:12,}{seconds:10.1f}{resident_mib():10.1f}{objects:10,}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operations", type=int, default=1_000_000, help="in all")
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--out-of-order", action="store_true", help="make every other thread's queue out-of-order"
    )
    parser.add_argument("--spill", action="store_true", help="keep more live than fits")
    parser.add_argument(
        "--refuse", type=float, default=0, metavar="SHARE", help="of driver calls, as out of memory"
    )
    options = parser.parse_args()
    if not 1 <= options.threads <= options.operations:
        parser.error("there must be a thread, and an operation for each")

    # So tight that threads which each hold a buffer and ask for another sometimes must give up.
    limit = max(3, options.threads // 2) * RAMP.nbytes
    pool = clmem.Pool(limit=limit, host_limit=limit, timeout=0.005, spill=options.spill)
    kept = 8 * limit // RAMP.nbytes if options.spill else 0
    shared = collections.deque(maxlen=kept + options.threads)
    flag = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE * options.out_of_order
    queues = [
        cl.CommandQueue(pool.context, properties=flag * (number % 2))
        for number in range(options.threads)
    ]
    each = options.operations // options.threads
    workers = [
        Worker(pool, queue, shared, kept, each, f"{options.seed} {number}")
        for number, queue in enumerate(queues)
    ]
    counts, is_done = collections.Counter(), threading.Event()
    pool.on_pressure(lambda _: (counts.update(["hook calls"]), options.spill or shared.clear()))

    def trim():
        while not is_done.wait(0.005):
            pool.trim(random.choice((0, limit // 2)))
            pool.host.trim()
            counts["trims"] += 1

    print(f"{pool}: {options.threads} threads, a limit of {limit // 1024} KiB")
    gc.collect()
    gc.freeze()
    gc.set_threshold(1)
    faulthandler.dump_traceback_later(STALL_SECONDS, exit=True)
    trimmer = threading.Thread(target=trim, daemon=True)
    with refusing(options.refuse, counts) if options.refuse else contextlib.nullcontext():
        for thread in (*workers, trimmer):
            thread.start()
        supervise(workers, each * options.threads)
    if not trimmer.is_alive():
        sys.exit("A trim failed.")
    is_done.set()
    trimmer.join()

    shared.clear()
    gc.collect()
    pool.finish()
    for memory in (pool, pool.host):
        stats = memory.stats()
        if stats.live_bytes or stats.spilled_bytes or stats.peak_reserved_bytes > limit:
            sys.exit(f"The books are wrong: {stats}")
    print(pool.report())
    pool.close()
    counts["refusals"] = sum(worker.refusals for worker in workers)
    tally = ", ".join(f"{count:,} {name}" for name, count in counts.items())
    print(f"No wrong byte and no deadlock, with {tally}.")


if __name__ == "__main__":
    main()
