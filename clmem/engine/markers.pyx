"""Markers that only tell when queues have got past a point. Call these under the pool's lock.

They are not tracked as commands, so nothing waits for them: not even `finish`, which would then
wait for other code's work.
"""

from .opencl cimport Event, api, check, status_of, synchronize
from .queues cimport Queue


cdef list mark_queues(queues):
    cdef list markers = []
    cdef Event marker
    cdef Queue queue
    for queue in queues:
        marker = Event.__new__(Event)
        check(
            api.EnqueueMarkerWithWaitList(queue.queue, 0, NULL, &marker.event),
            "clEnqueueMarkerWithWaitList",
        )
        check(api.Flush(queue.queue), "clFlush")
        markers.append(marker)
    return markers


cdef cl_int status_of_all(list markers) except? -1:
    """Return 0 if all have completed, else the status of one that has failed or has yet to end."""
    cdef Event marker
    cdef cl_int status
    for marker in markers:
        status = status_of(marker.event) or synchronize(1, &marker.event)
        if status:
            return status
    return 0
