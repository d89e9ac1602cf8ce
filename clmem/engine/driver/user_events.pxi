# Tells whether the program may have a user event, with which it can hold up or fail a command of
# its own.
#
# After such a failure NVIDIA drops all that is queued behind that command, and only their own
# events show it: a later marker succeeds. No driver says whether a user event exists, and pyopencl
# is watched only once memory is lent. But each object holds a reference to its class. So does a
# subclass, or a module that imports the name, and those are signs of user events too.

cdef Py_ssize_t references_with_no_event = Py_REFCNT(UserEvent)


cdef bint may_have_user_events() noexcept:
    global references_with_no_event
    references_with_no_event = min(references_with_no_event, Py_REFCNT(UserEvent))
    return Py_REFCNT(UserEvent) > references_with_no_event


def overlook_user_events():
    """For tests, whose own subclass of UserEvent would give every command an event."""
    global references_with_no_event
    references_with_no_event = Py_REFCNT(UserEvent)
