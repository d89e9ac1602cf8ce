"""A pool's blocks. Each free one is kept on the list that says who may have it."""

cimport cython
from cpython.time cimport perf_counter
from libc.stdint cimport INT64_MAX

from .allocation_log cimport AllocationLog

from collections import OrderedDict


@cython.no_gc
cdef class Inventory:
    """Every method needs the pool's lock, unless it says otherwise."""

    def __init__(self, Cache cache, bint spills, bint tracks):
        self.cache, self.blocks, self.discarded, self.logs = cache, {}, [], []
        self.unwanted, self.busy_lent, self.busy_plain = FreeList(), FreeList(), FreeList()
        self.is_holding = True
        self.by_use = OrderedDict() if spills else None
        self.peak = Peak() if tracks else None

    cdef add(self, DeviceBlock block):
        self.blocks[block] = None
        self.cache.add(block)

    cdef void set_sole_queue(self, Queue queue) noexcept:
        self.sole_queue = queue

    cdef hand_out(
        self, DeviceBlock block, int64_t nbytes, Queue queue, bint is_lent, int64_t guard
    ):
        self.cache.hand_out(block, nbytes)
        block.begin_ownership(queue, is_lent, guard, self.cache.allocations)
        if self.peak is not None:
            self.peak.note_hand_out(self.cache.live + self.cache.spilled, self.cache.allocations)
        if self.by_use is not None and not is_lent:
            self.by_use[block] = None
        if self.logs:
            self.record(self.logs, block, nbytes)

    cdef take_back(self, DeviceBlock block):
        block.end_ownership()
        if self.peak is not None:
            self.peak.note_take_back(block)
        self.cache.take_back(block)
        if self.by_use is not None:
            self.by_use.pop(block, None)
        if block.host_copy is not None:
            block.set_host_copy(None, None)
        if block.capacity:
            self.place(block)
        else:
            del self.blocks[block]
        if self.logs:
            self.record(self.logs, block, 0)

    cdef resize(self, DeviceBlock block, int64_t nbytes, bint preserve):
        if not (preserve and nbytes):
            block.forget_contents()
        if nbytes > block.nbytes and not block.capacity:
            block.note_growth()
        self.cache.resize(block, nbytes)
        self.record(self.logs, block, 0)
        self.record(self.logs, block, nbytes)

    cdef note_use(self, DeviceBlock block):
        block.set_claimed(False)
        if block in self.by_use:
            self.by_use.move_to_end(block)

    cdef void count_copy(self, int64_t nbytes, bint to_device) noexcept:
        if to_device:
            self.copied_back += nbytes
        else:
            self.copied_out += nbytes

    cdef spill(self, DeviceBlock block, bint keeps_memory):
        """Take the memory of an owned block that is out of use, and cache or discard it."""
        self.cache.spill(block)
        cdef DeviceBlock freed = block.give_up_memory(self.cache.allocations)
        if not keeps_memory:
            freed.mark_unwanted()
        self.blocks[freed] = None
        self.place(freed)
        if self.by_use is not None:
            del self.by_use[block]
        self.record_totals(self.logs)

    cdef restore(self, DeviceBlock block, DeviceBlock source):
        """Give a spilled block the memory of an idle or new one. The contents are yet to come."""
        self.cache.restore(block, source)
        block.take_memory(source)
        del self.blocks[source]
        if self.by_use is not None:
            self.by_use[block] = None
        self.record_totals(self.logs)

    cdef place(self, DeviceBlock block):
        """Put an ownerless block where it belongs now."""
        cdef bint is_kept = self.is_holding and self.cache.would_keep(block) and not (
            block.is_unwanted or block.is_tainted
        )
        cdef Queue queue = self.sole_queue if block.is_lent else block.origin
        if not (block.is_unfenced or block.is_in_use()):
            if is_kept:
                self.cache.idle.add(block)
            else:
                self.discard(block)
        elif block.plain_flags and self.is_holding:
            self.busy_plain.add(block)
        elif not is_kept:
            self.unwanted.add(block)
        elif queue is not None and queue.in_order and not block.is_used_beyond(queue):
            queue.ready.add(block)
        elif block.is_lent:
            self.busy_lent.add(block)
        else:
            queue.busy_elsewhere.add(block)

    cdef evict(self, int64_t target, int64_t unused_since=INT64_MAX):
        """Evict idle blocks until at most `target` bytes are reserved."""
        for block in self.cache.evict(target, unused_since):
            self.dispose(<DeviceBlock>block)

    cdef trim(self, int64_t keep):
        cdef Cache cache = self.cache
        cdef DeviceBlock block
        self.evict(cache.live + self.unwanted.nbytes + keep)
        for block in self.blocks:
            if cache.reserved - cache.live - self.unwanted.nbytes <= keep:
                break
            if block.free_list is not None:
                block.mark_unwanted()
                self.unwanted.add(block)
        cache.forget_peak(keep)

    cdef stop_holding(self):
        cdef DeviceBlock block
        self.is_holding = False
        for block in list(self.blocks):
            if block.free_list is not None:
                self.place(block)

    cdef discard(self, DeviceBlock block):
        self.cache.discard(block)
        self.dispose(block)

    cdef dispose(self, DeviceBlock block):
        self.discarded.append(block)
        self.discarded_bytes += block.capacity
        del self.blocks[block]
        self.record_totals(self.logs)

    cdef release_discarded(self):
        """Give discarded blocks to the driver. This may block, so not under the lock."""
        cdef DeviceBlock block
        while self.discarded:
            block = self.discarded.pop()
            block.set_memory(None, None)
            self.discarded_bytes -= block.capacity

    cdef reset_peak(self):
        self.cache.reset_peak()
        if self.peak is not None:
            self.peak.restart(self.cache.live + self.cache.spilled, self.cache.allocations)

    cdef list owned_blocks(self):
        return [block for block in self.blocks if (<DeviceBlock>block).owners]

    cdef attach(self, log):
        cdef DeviceBlock block
        for block in self.owned_blocks():
            self.record([<AllocationLog?>log], block, block.nbytes)
        self.record_totals([<AllocationLog?>log])
        self.logs.append(log)

    cdef detach(self, log):
        self.logs = [other for other in self.logs if other is not log]

    cdef record(self, list logs, DeviceBlock block, int64_t nbytes):
        for log in logs:
            (<AllocationLog>log).add((
                perf_counter(), <size_t><void *>self, <size_t><void *>block, nbytes,
                self.cache.reserved, self.cache.live,
            ))

    cdef record_totals(self, list logs):
        self.record(logs, None, 0)
