"""Copies any memory of a context to a handle: directly, by a temporary, or from another pool."""

cimport cython

from .device_copy cimport can_copy, new_copy
from .handles cimport new_foreign, new_handle
from .opencl cimport Memory, retain_event
from .operations cimport Marker, Operation, enqueue_nothing, gates_of, queue_of
from .ordering cimport DeviceBlock
from .queues cimport Command, Queue
from .sequences cimport new_sequence, temporary_for
from .state cimport PoolState
from .tracker cimport failure_error

cdef str SOURCE = "copy_from(): the source"


cdef object copy(Handle target, Handle source, queue_wrapper, list gates, keep):
    """Copy between handles of one shape and dtype, and return the event."""
    if not target.layout.nbytes:
        return enqueue_nothing(target.state, queue_of(target, queue_wrapper), gates)
    if source.state is target.state:
        return copy_in_pool(target, source, queue_wrapper, gates, keep).event
    return copy_between_pools(target, source, queue_wrapper, gates)


cdef object wrapper_of(Handle target, queue_wrapper):
    return target.queue_wrapper if queue_wrapper is None else queue_wrapper


cdef Operation copy_in_pool(Handle target, Handle source, queue_wrapper, list gates, keep):
    cdef Queue queue = queue_of(target, queue_wrapper)
    cdef Operation operation
    if can_copy(target, source):
        operation = new_copy(target, source, queue, gates, keep, SOURCE)
        operation.follow(None, True)
    else:
        between = temporary_for(target, wrapper_of(target, queue_wrapper))
        operation = new_sequence(
            [new_copy(between, source, queue, gates, keep, SOURCE)],
            [new_copy(target, between, queue, gates, None, "")],
        )
    operation.submit()
    return operation


@cython.no_gc
@cython.final
@cython.internal
cdef class Hold(Operation):
    """Keeps a block where it is for another pool's command, and tells what that must wait for."""

    cdef Handle loan
    cdef Memory memory

    cdef Command track(self):
        cdef DeviceBlock block = self.first.owned_block()
        cdef Command writer = block.writer
        if writer is not None and not self.state.tracker.retire_through(writer):
            writer.queue.flush()
            # Intel reports success behind a failed event.
            self.gates = [retain_event(writer.event), *(writer.gates or ())]
        if block.present_failure() is not None:
            raise failure_error(block.failure)
        self.memory = block.memory
        self.loan.share(block)
        block.add_owner()
        return None


cdef object copy_between_pools(Handle target, Handle source, queue_wrapper, list gates):
    """No thread may hold two pools' locks. So the target's pool copies from memory that it does
    not track, and the source's pool then counts a marker behind that copy as a read.
    """
    cdef PoolState state = source.state
    cdef Queue queue = source.own_queue
    cdef Hold hold = Hold.__new__(Hold)
    cdef Marker marker = Marker.__new__(Marker)
    queue_of(target, queue_wrapper)  # It is for the target's pool to refuse a wrong one.
    if state.device == target.state.device:  # There the marker holds nothing else back.
        queue = state.queue_for(wrapper_of(target, queue_wrapper))
    hold.begin(state, queue, None)
    hold.use(source, source.layout, False, SOURCE)
    hold.loan = new_handle(Handle, source._engine, state, hold.first.layout, queue, None)
    hold.submit()
    try:
        contents = new_foreign(
            target._engine, target.state, hold.memory.mem, hold.first.start, hold.first.layout,
            source.strides, source.image,
        )
        gates = (gates or []) + (hold.gates or []) or None
        event = copy_in_pool(target, contents, queue_wrapper, gates, None).event
        marker.begin(state, queue, gates_of(state, [event], "copy_from()"))
        marker.use(hold.loan, hold.first.layout, False, SOURCE)
        marker.submit()
    finally:
        hold.loan.end()
    return event
