"""Serves what is asked of pyopencl's own allocators and ``MemoryPool``s, old ones and new."""

from __future__ import annotations

import collections
import sys
import threading
from collections.abc import Callable
from functools import partial
from operator import index
from typing import Any

import pyopencl as cl
from pyopencl.tools import AllocatorBase, MemoryPool, PooledBuffer

from ..engine import Patches, diversion_of, is_forked, lent_buffer
from ..errors import OutOfMemoryError
from ..pool import engine_of
from .plain import plain_buffer, reason_in_flags
from .pools import Pools
from .tally import SEVERAL_DEVICES, SHORTAGE, left_to_driver

_COUNTERS = ("active_blocks", "active_bytes", "held_blocks", "managed_bytes")


class Account:
    """An allocator's context and flags and, for a ``MemoryPool``, the counters it would show."""

    def __init__(self, allocator: Any, sample: cl.Buffer) -> None:
        self.allocator, self.context, self.flags = allocator, sample.context, sample.flags
        # Guards the rest. Reentrant, because a buffer may be collected at any point.
        self._lock = threading.RLock()
        self.active_blocks = self.active_bytes = self.managed_bytes = 0
        # The number of blocks of each size.
        self._held: collections.Counter[int] = collections.Counter()
        self._is_holding = True

    @property
    def held_blocks(self) -> int:
        return self._held.total()

    def note_allocation(self, nbytes: int, block_size: int) -> None:
        with self._lock:
            self.active_blocks += 1
            self.active_bytes += nbytes
            if self._held[block_size]:
                self._held[block_size] -= 1
            else:
                self.managed_bytes += block_size

    def note_release(self, nbytes: int, block_size: int) -> None:
        with self._lock:
            self.active_blocks -= 1
            self.active_bytes -= nbytes
            if self._is_holding:
                self._held[block_size] += 1
            else:
                self.managed_bytes -= block_size

    def free_held(self, for_good: bool) -> None:
        with self._lock:
            held, self._held = self._held, collections.Counter()
            self.managed_bytes -= sum(size * count for size, count in held.items())
            self._is_holding &= not for_good


_Server = Callable[[Account, int], cl.Buffer | str]


class _Entry:
    """One buffer in an account, for as long as this lives."""

    def __init__(self, account: Account, nbytes: int) -> None:
        pool = account.allocator
        self._account, self._sizes = account, (nbytes, pool.alloc_size(pool.bin_number(nbytes)))
        account.note_allocation(*self._sizes)

    def __del__(self) -> None:
        self._account.note_release(*self._sizes)


class ServedPooledBuffer(cl.Buffer):
    """Passes for a ``PooledBuffer``, a class that only a ``MemoryPool`` can make."""

    # Empty, so that a buffer can become one of these.
    __slots__ = ()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return PooledBuffer

    def release(self) -> None:
        vars(self).pop("_entry", None)
        super().release()

    def bind_to_queue(self, queue: cl.CommandQueue) -> None:
        """Do nothing, as pyopencl's does for a buffer."""

    def unbind_from_queue(self) -> None:
        """Do nothing, as pyopencl's does for a buffer."""


class Accounts:
    """Allocators take neither attributes nor weak references, so each is held by its account."""

    def __init__(self) -> None:
        self._by_id: dict[int, Account] = {}
        # Those that cannot be served are not held, since they keep memory of their own.
        self._unserved_ids: set[int] = set()

    def find(self, allocator: Any) -> Account | None:
        return self._by_id.get(id(allocator))

    def is_new(self, allocator: Any) -> bool:
        return id(allocator) not in self._by_id and id(allocator) not in self._unserved_ids

    def judge(self, allocator: Any, sample: cl.Buffer) -> str | None:
        """Open an account, or return why not. Only an allocator's buffers tell its flags."""
        reason = SEVERAL_DEVICES if sample.context.num_devices > 1 else None
        if reason := reason_in_flags(sample.flags) or reason:
            self._unserved_ids.add(id(allocator))
            return reason
        # An allocator that the program has dropped has as many references as this one.
        dropped = Account(object(), sample)
        for key, account in list(self._by_id.items()):
            if sys.getrefcount(account.allocator) <= sys.getrefcount(dropped.allocator):
                self._by_id.pop(key, None)
        self._by_id.setdefault(id(allocator), Account(allocator, sample))
        self._unserved_ids.discard(id(allocator))
        return None


def serve_allocators(patches: Patches, pools: Pools) -> None:
    accounts = Accounts()

    def allocate(serve: _Server, original: Any, allocator: Any, size: Any) -> Any:
        if not (hasattr(size, "__index__") and size > 0):
            return original(allocator, size)
        if accounts.is_new(allocator):
            accounts.judge(allocator, original(allocator, 1))
            if isinstance(allocator, MemoryPool):
                diversion_of(MemoryPool.free_held)(allocator)
        account = accounts.find(allocator)
        served = None if account is None else serve(account, index(size))
        if isinstance(served, cl.Buffer):
            return served
        buffer = original(allocator, size)
        if reason := served or accounts.judge(allocator, buffer):
            left_to_driver.add(reason, index(size))
            return buffer
        # It has the address of an unserved allocator that is gone.
        return allocate(serve, original, allocator, size)

    def plain(account: Account, nbytes: int) -> cl.Buffer | str:
        return plain_buffer(pools, account.context, account.flags, nbytes)

    def pooled(account: Account, nbytes: int) -> cl.Buffer | str:
        if (pool := pools.pool_for(account.context)) is None:
            return SEVERAL_DEVICES
        try:
            buffer = lent_buffer(engine_of(pool).lend(nbytes), account.flags)
        except OutOfMemoryError:
            return SHORTAGE
        buffer.__class__ = ServedPooledBuffer
        vars(buffer)["_entry"] = _Entry(account, nbytes)
        return buffer

    def count(name: str, original: Any, pool: MemoryPool) -> Any:
        return original(pool) + getattr(accounts.find(pool), name, 0)

    def free(for_good: bool, original: Any, pool: MemoryPool) -> None:
        original(pool)
        if (account := accounts.find(pool)) and not is_forked():
            account.free_held(for_good)
            pools.free_idle()

    patches.replace_function(AllocatorBase.__call__, partial(allocate, plain))
    for function in (MemoryPool.__call__, MemoryPool.allocate):
        patches.replace_function(function, partial(allocate, pooled))
    for name in _COUNTERS:
        patches.replace_function(vars(MemoryPool)[name].fget, partial(count, name))
    patches.replace_function(MemoryPool.free_held, partial(free, False))
    patches.replace_function(MemoryPool.stop_holding, partial(free, True))
