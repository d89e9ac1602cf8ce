"""A pool on each worker of a Dask cluster. It needs the ``dask`` extra."""

from __future__ import annotations

import asyncio
import itertools
import socket
from typing import Any

from .devices import check_name, devices_to_share
from .errors import ArgumentError, DeviceError
from .memory import settings
from .pool import Pool

try:
    from distributed import Worker, WorkerPlugin, get_worker
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"clmem.dask needs Dask ({error}). Install clmem with its 'dask' extra.", name=error.name
    ) from error

__all__ = ["PoolPlugin", "get_pool"]


class PoolPlugin(WorkerPlugin):
    """Gives each worker a pool with these settings, and spreads workers over a machine's devices.

    `device` is an index or a part of a name, and narrows the choice on every machine.
    """

    name = "clmem"

    def __init__(self, **pool_settings: Any) -> None:
        # Checked here, since a plugin that fails on the workers has already replaced the last one.
        self._wanted = pool_settings.pop("device", None)
        if unknown := sorted(pool_settings.keys() - settings.Settings._fields):
            raise ArgumentError(
                f"PoolPlugin() takes no {unknown[0]!r}. Each worker makes its own queue, and its "
                f"pool takes device, {', '.join(settings.Settings._fields)}."
            )
        if self._wanted is not None:
            check_name(self._wanted, "an index or a part of a name, for each worker to look up")
        settings.checked(**pool_settings)
        self._settings = pool_settings
        self._pool: Pool | None = None
        self._problem = "it is still being made"

    async def setup(self, worker: Worker) -> None:
        try:
            rank = await _local_rank(worker)
            # Opening a driver takes seconds, in which the worker must go on answering.
            self._pool = await asyncio.to_thread(self._open, rank)
        except Exception as error:
            self._problem = str(error)
            raise

    async def teardown(self, worker: Worker) -> None:
        if self._pool is not None:
            await asyncio.to_thread(self._pool.close)

    def _open(self, rank: int) -> Pool:
        devices = devices_to_share(self._wanted)
        return Pool(device=devices[rank % len(devices)], **self._settings)

    def _require_pool(self) -> Pool:
        if self._pool is None:
            raise DeviceError(f"This worker has no pool: {self._problem}")
        return self._pool


def get_pool() -> Pool:
    """Return the pool of the worker that runs this task. The worker's threads share it."""
    try:
        worker = get_worker()
    except ValueError:
        raise DeviceError(
            "get_pool() works only in a task on a worker of a dask.distributed cluster. "
            "Elsewhere, make a clmem.Pool(). For map_blocks, pass meta=."
        ) from None
    for plugin in list(worker.plugins.values()):
        if isinstance(plugin, PoolPlugin):
            return PoolPlugin._require_pool(plugin)
    raise DeviceError(
        "This worker has no pool. First call client.register_plugin(clmem.dask.PoolPlugin())."
    )


async def _local_rank(worker: Worker) -> int:
    """Return the lowest number that no other live worker on this machine has.

    The scheduler keeps the numbers, and need not have clmem. Workers that start together each
    enter None there, and then all work out the same numbers from the order of the entries.
    """
    scheduler, machine = worker.scheduler, ["clmem-ranks", socket.gethostname()]
    await scheduler.set_metadata(keys=[*machine, worker.address], value=None)
    entries = await scheduler.get_metadata(keys=machine)
    live = await scheduler.ncores()
    ranks = {address: rank for address, rank in entries.items() if address in live}
    waiting = [address for address, rank in ranks.items() if rank is None]
    free = (rank for rank in itertools.count() if rank not in ranks.values())
    rank = dict(zip(waiting, free, strict=False))[worker.address]
    await scheduler.set_metadata(keys=[*machine, worker.address], value=rank)
    return rank
