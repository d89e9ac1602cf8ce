# A pool's blocks. Each free one is kept on the list that says who may have it.

@cython.no_gc
@cython.final
cdef class Inventory(BlockKeeper):
    """Every method needs the pool's lock, unless it says otherwise."""

    cdef Lock lock
    cdef Cache cache
    # Every block, in the order of their making.
    cdef dict blocks
    # If the pool spills: its handles' blocks that are on the device, least recently used first.
    cdef object by_use
    # The bytes that were copied to the host to make room, and back.
    cdef int64_t copied_out, copied_back
    # Busy blocks that go back to the driver when their commands end.
    cdef FreeList unwanted
    # Returned lent blocks that no queue can take without a wait. Only a request at the limit does.
    cdef FreeList busy_lent
    # The only known queue, if there is only one and it is in-order.
    cdef Queue sole_queue
    # False after `stop_holding`.
    cdef bint is_holding
    # Blocks that are off the books, whose memory is released once no lock is held.
    cdef list discarded
    cdef int64_t discarded_bytes
    # Lists that get a row for each allocation and release.
    cdef list logs
    # None unless the pool tracks.
    cdef Peak peak

    def __init__(self, Lock lock, Cache cache, bint spills, bint tracks):
        self.cache, self.blocks, self.discarded, self.logs = cache, {}, [], []
        self.unwanted, self.busy_lent = FreeList(), FreeList()
        self.lock, self.is_holding = lock, True
        self.by_use = OrderedDict() if spills else None
        self.peak = Peak() if tracks else None

    cdef add(self, DeviceBlock block):
        self.blocks[block] = None
        self.cache.add(block)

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

    cdef add_handle(self, DeviceBlock block, Queue queue):
        """Give a lent block a handle as one more owner."""
        block.owners += 1
        block.has_handle, block.was_lent_busy, block.origin = True, False, queue
        if self.by_use is not None:
            self.by_use[block] = None

    cdef remove_owner(self, DeviceBlock block):
        block.owners -= 1
        if not block.owners:
            self.take_back(block)

    cdef take_back(self, DeviceBlock block):
        block.owners = 0
        if self.peak is not None:
            self.peak.note_take_back(block)
        self.cache.take_back(block)
        if self.by_use is not None:
            self.by_use.pop(block, None)
        if block.host_copy is not None:
            block.set_host_copy(None, None)
        if block.capacity:
            self.file(block)
        else:
            del self.blocks[block]
        if self.logs:
            self.record(self.logs, block, 0)

    cdef resize(self, DeviceBlock block, int64_t nbytes, bint preserve):
        if not (preserve and nbytes):
            block.forget_contents()
        if nbytes > block.nbytes and not block.capacity:
            block.is_growing = True
        self.cache.resize(block, nbytes)
        self.record(self.logs, block, 0)
        self.record(self.logs, block, nbytes)

    cdef note_use(self, DeviceBlock block):
        block.is_claimed = False
        if block in self.by_use:
            self.by_use.move_to_end(block)

    cdef void count_copy(self, int64_t nbytes, bint to_device) noexcept:
        if to_device:
            self.copied_back += nbytes
        else:
            self.copied_out += nbytes

    cdef relocate(self, DeviceBlock block, DeviceBlock other):
        """Trade memory between an owned block and an ownerless one. Neither may be in use.

        One of them has none. The contents are the caller's to save, or to bring back.
        """
        if other.free_list is not None:
            other.free_list.remove(other)
        self.cache.count_owned(block, -1)
        block.trade_memory(other)
        self.cache.count_owned(block, 1)
        if other.capacity:
            self.blocks[other] = None
            self.file(other)
        else:
            del self.blocks[other]
        if self.by_use is not None and block.capacity:
            self.by_use[block] = None
        elif self.by_use is not None:
            del self.by_use[block]
        self.record_totals(self.logs)

    cdef spill(self, DeviceBlock block, bint keeps_memory):
        """Take an owned block's memory, and cache it or give it back to the driver."""
        cdef DeviceBlock freed = DeviceBlock(0, block.kind)
        freed.image, freed.nbytes = block.image, block.nbytes
        freed.released_at, freed.is_unwanted = self.cache.allocations, not keeps_memory
        block.is_claimed = block.is_growing = False
        if block.has_safe_copy():
            block.failure = None
        self.relocate(block, freed)

    cdef file(self, DeviceBlock block):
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
            self.busy_lent.add(block)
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
                block.is_unwanted = True
                self.unwanted.add(block)
        cache.forget_peak(keep)

    cdef stop_holding(self):
        cdef DeviceBlock block
        self.is_holding = False
        for block in list(self.blocks):
            if block.free_list is not None:
                self.file(block)

    cdef discard(self, DeviceBlock block):
        self.cache.discard(block)
        self.dispose(block)

    cdef dispose(self, DeviceBlock block):
        self.discarded.append(block)
        self.discarded_bytes += block.capacity
        self.lock.call_later(self.release_discarded)
        del self.blocks[block]
        self.record_totals(self.logs)

    def release_discarded(self):
        """Give discarded blocks to the driver. This may block, so not under the lock."""
        cdef DeviceBlock block
        while self.discarded:
            block = self.discarded.pop()
            block.memory = block.image = None
            self.discarded_bytes -= block.capacity

    cdef reset_peak(self):
        self.cache.reset_peak()
        if self.peak is not None:
            self.peak.restart(self.cache.live + self.cache.spilled, self.cache.allocations)

    cdef list owned_blocks(self):
        return [block for block in self.blocks if (<DeviceBlock>block).owners]

    cdef attach(self, list log):
        cdef DeviceBlock block
        for block in self.owned_blocks():
            self.record([log], block, block.nbytes)
        self.record_totals([log])
        self.logs.append(log)

    cdef detach(self, log):
        self.logs = [other for other in self.logs if other is not log]

    cdef record(self, list logs, DeviceBlock block, int64_t nbytes):
        for log in logs:
            (<list>log).append((
                perf_counter(), <size_t><void *>self, <size_t><void *>block, nbytes,
                self.cache.reserved, self.cache.live,
            ))
            wake_worker()

    cdef record_totals(self, list logs):
        self.record(logs, None, 0)
