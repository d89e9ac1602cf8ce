# What the driver tells about a command for a timeline. No refusal raises here.


def device_key_of(queue):
    """Return the addresses of a queue's context and device, and the device's name."""
    device = queue.device
    return queue.context.int_ptr, device.int_ptr, device.name.strip()


@cython.no_gc
@cython.final
cdef class ProfiledEvent:
    # It holds nothing if the driver has refused that. Then the command counts as ended, untimed.
    cdef Event event
    cdef readonly size_t queue
    cdef readonly cl_flags queue_properties

    def status(self):
        if self.event.event == NULL:
            return 0
        return status_despite_reset(self.event, status_or_refusal(self.event.event))

    def time(self, cl_uint query):
        """Return the device's time in ns, or 0."""
        cdef uint64_t time = 0
        if self.event.event != NULL:
            api.GetEventProfilingInfo(self.event.event, query, sizeof(time), &time, NULL)
        return time

    def flush(self):
        """Have its queue start. The event is asked for that, since the user may have dropped it."""
        cdef cl_queue queue = NULL
        if self.event.event != NULL:
            api.GetEventInfo(self.event.event, EVENT_QUEUE, sizeof(queue), &queue, NULL)
        if queue != NULL:
            api.Flush(queue)


cdef ProfiledEvent new_profiled_event(
    cl_event event, cl_queue queue, bint holds_queue, bint hides_resets
):
    cdef ProfiledEvent made = ProfiledEvent.__new__(ProfiledEvent)
    made.event, made.queue = Event.__new__(Event), <size_t>queue
    made.queue_properties, made.event.hides_resets = QUEUE_PROFILING, hides_resets
    if holds_queue and not api.RetainCommandQueue(queue):
        made.event.held_queue = HeldQueue.__new__(HeldQueue)
        made.event.held_queue.queue = queue
    api.GetCommandQueueInfo(queue, QUEUE_PROPERTIES, sizeof(cl_flags), &made.queue_properties, NULL)
    if not api.RetainEvent(event):
        made.event.event = event
    wake_worker()
    return made


def profiled_event(event, queue, traits):
    """Return one for a command that other code has enqueued through pyopencl."""
    return new_profiled_event(
        address_of(event), address_of(queue), traits.events_need_queue, traits.hides_resets
    )
