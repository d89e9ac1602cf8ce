"""A pool on each worker of a Dask cluster. It needs the ``dask`` extra."""

from __future__ import annotations

import asyncio
import itertools
import os
import socket
from typing import Any

from .devices import check_name, devices_to_share
from .errors import ArgumentError, ClosedError, DeviceError
from .memory import settings
from .pool import Pool, engine_of

try:
    from distributed import Worker, WorkerPlugin, get_worker
    from psutil import pid_exists
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"clmem.dask needs Dask ({error}). Install clmem with its 'dask' extra.", name=error.name
    ) from error

__all__ = ["PoolPlugin", "get_pool"]

# Each worker's pool, or why it has none. Workers in one process may share one plugin object.
_pools: dict[str, Pool | str] = {}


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

    async def setup(self, worker: Worker) -> None:
        _pools[worker.id] = "it is still being made"
        try:
            rank = await _local_rank(worker)
            # Opening a driver takes seconds, in which the worker must go on answering.
            _pools[worker.id] = await asyncio.to_thread(self._open, rank)
        except Exception as error:
            _pools[worker.id] = str(error)
            raise

    async def teardown(self, worker: Worker) -> None:
        if isinstance(pool := _pools.pop(worker.id, None), Pool):
            await asyncio.to_thread(pool.close)

    def _open(self, rank: int) -> Pool:
        devices = devices_to_share(self._wanted)
        return Pool(device=devices[rank % len(devices)], **self._settings)


def get_pool() -> Pool:
    """Return the pool of the worker that runs this task. Its tasks share it, so leave it open."""
    try:
        pool = _pools.get(get_worker().id, "first call client.register_plugin(PoolPlugin()).")
    except ValueError:
        # Dask names no worker in `client.run`, or on a thread that a task has started.
        if len(pools := list(_pools.values())) != 1:
            raise DeviceError(
                "get_pool() works only on a dask.distributed worker with a PoolPlugin, and only in "
                "a task if workers share a process. For map_blocks, pass meta=."
            ) from None
        (pool,) = pools
    if isinstance(pool, str):
        raise DeviceError(f"This worker has no pool: {pool}")
    try:
        engine_of(pool).state.require_open()
    except ClosedError:
        raise ClosedError(
            "A task has closed this worker's pool, as `with get_pool()` would. Leave it open "
            "for the other tasks, and register the plugin again."
        ) from None
    return pool


async def _local_rank(worker: Worker) -> int:
    """Return the lowest number that no other live worker on this machine has, and keep it.

    The scheduler stores the numbers, and need not have clmem. Workers that start together each
    enter None there, and then all work out the same numbers from the order of the entries.
    """
    scheduler, machine = worker.scheduler, ["clmem-ranks", socket.gethostname()]
    name = f"{os.getpid()} {worker.id}"
    if name not in await scheduler.get_metadata(keys=machine, default={}):
        await scheduler.set_metadata(keys=[*machine, name], value=None)
    entries = await scheduler.get_metadata(keys=machine)
    # The scheduler's own list would leave out the workers that are still starting.
    ranks = {key: rank for key, rank in entries.items() if pid_exists(int(key.split()[0]))}
    waiting = [key for key, rank in ranks.items() if rank is None]
    free = (rank for rank in itertools.count() if rank not in ranks.values())
    rank: int = (ranks | dict(zip(waiting, free, strict=False)))[name]
    await scheduler.set_metadata(keys=[*machine, name], value=rank)
    return rank
