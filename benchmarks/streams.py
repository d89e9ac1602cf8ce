"""Time for each item of a stream through `pool.map`, beside plain loops and overlap by hand."""

from __future__ import annotations

import argparse
import itertools
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import peers
import pyopencl as cl
from harness import PEER, Case, measure, table_rows
from inputs import Inputs
from peers import FACTOR, SOURCE, Floats

import clmem
from clmem.sizes import parse_size
from clmem.units import format_size

Stream = Callable[[Iterable[Floats]], Iterator[Floats]]

# Items in one stream. Filling and draining the pipeline is part of the time.
LENGTH = 128
GROUP = 64
SLOTS = 4


def by_hand(queue: cl.CommandQueue, kernel: cl.Kernel, count: int, queues: int) -> Stream:
    """All pinned and all allocated beforehand. No input may change, and results are overwritten."""
    context, flags = queue.context, cl.mem_flags.READ_WRITE
    up, down = (cl.CommandQueue(context) if queues == 3 else queue for _ in range(2))
    slots = [
        (*(cl.Buffer(context, flags, 4 * count) for _ in "xy"), peers.pinned(queue, count))
        for _ in range(SLOTS)
    ]

    def stream(arrays: Iterable[Floats]) -> Iterator[Floats]:
        rounds: deque[tuple[cl.Event, Floats, cl.Event]] = deque()
        for array, (x, y, room) in zip(arrays, itertools.cycle(slots)):
            result = room[: len(array)]
            # Dropping a transfer's event waits for it, so each is kept until its round is over.
            sent = cl.enqueue_copy(up, x, array, is_blocking=False)
            if queues == 3:
                up.flush()
                ran = kernel(queue, array.shape, (GROUP,), x, y, FACTOR, wait_for=[sent])
                queue.flush()
                read = cl.enqueue_copy(down, result, y, is_blocking=False, wait_for=[ran])
                down.flush()
            else:
                kernel(queue, array.shape, (GROUP,), x, y, FACTOR)
                read = cl.enqueue_copy(queue, result, y, is_blocking=False)
            rounds.append((read, result, sent))
            if len(rounds) == SLOTS:
                rounds[0][0].wait()
                yield rounds.popleft()[1]
        for read, result, _ in rounds:
            read.wait()
            yield result

    return stream


def stream_case(pool: clmem.Pool, nbytes: int, drifts: bool, depth: int | None) -> Case:
    queue, inputs, scale = pool.queue, Inputs(nbytes // 4), pool.build(SOURCE).scale
    kernel = peers.typed_kernel(cl.Program(pool.context, SOURCE).build())
    values = inputs.values
    shares = np.random.default_rng(1).uniform(0.5 if drifts else 1, 1, LENGTH)
    counts = [int(len(values) * share) // GROUP * GROUP for share in shares]
    ours, bare = pool.host.copy(values), peers.pinned(queue, len(values))
    bare[:] = values
    inputs.copies += (ours, bare)
    title = f"{format_size(nbytes)}{', drifting' if drifts else ''}"

    def step(x: clmem.Buffer) -> clmem.Buffer:
        y = pool.empty_like(x)
        pool.run(scale, x.size, x, y, FACTOR, local_size=GROUP)
        return y

    def one_round(array: Floats) -> Floats:
        with pool.upload(array) as x, step(x) as y:
            return y.read()

    def over(array: Floats, stream: Stream) -> Callable[[int], Floats]:
        arrays = [array[:count] for count in counts]
        inputs.renew()
        # A timed sample shows only its last item.
        if not all(inputs.is_right(*pair) for pair in zip(stream(arrays), counts, strict=True)):
            raise SystemExit(f"{title}: an item gave a wrong result.")
        return lambda count: deque(stream(arrays * count), maxlen=1)[0]

    mapped, looped = partial(pool.map, step, depth=depth), partial(map, one_round)
    typed = peers.round_trip(queue, kernel, peers.allocators(queue)[PEER], (GROUP,))
    contenders = {
        "clmem map": over(values, mapped),
        "clmem map, pinned": over(ours, mapped),
        "plain clmem loop": over(values, looped),
        "plain clmem loop, pinned": over(ours, looped),
        PEER: over(values, partial(map, typed)),
        "floor, one queue": over(bare, by_hand(queue, kernel, len(values), 1)),
        "floor, three queues": over(bare, by_hand(queue, kernel, len(values), 3)),
    }
    is_right = partial(inputs.is_right, count=counts[-1])
    return Case(title, contenders, is_right, inputs.renew, LENGTH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", default=["4KiB", "256KiB", "1MiB", "16MiB"])
    parser.add_argument("--drift", action="store_true", help="sizes vary between half and all")
    parser.add_argument("--depth", type=int, help="the depth of map")
    parser.add_argument("--rounds", type=int, default=9, help="samples of each contender")
    args = parser.parse_args()
    warnings.simplefilter("ignore", cl.CompilerWarning)
    for size in args.sizes:
        with clmem.Pool(check=False) as pool:
            case = stream_case(pool, parse_size(size, "--sizes"), args.drift, args.depth)
            print(pool.device.name.strip())
            print(*table_rows(measure(case, args.rounds, 0.03)), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
