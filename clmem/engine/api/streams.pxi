# The loop of `Pool.map`, which decides how many rounds are in flight.

# By default, two rounds are in flight. While the device lags there are up to four: one each for
# the upload, the kernel and the read, and one for the host to be late.
cdef Py_ssize_t FEWEST_ROUNDS = 2, MOST_ROUNDS = 4
# Asking whether a small round has ended costs a fifth of it, so one question settles many. It is
# about a round that is `ROUNDS_BEHIND` behind the newest.
cdef Py_ssize_t MOST_IF_SMALL = 16, ROUNDS_BEHIND = 2
cdef object END = object()


def stream(PoolFront pool not None, step, bint spreads, source, Py_ssize_t depth):
    """Yield each item's result. If `spreads`, a tuple's or dict's members are the step's arguments.

    A `depth` of 0 leaves it to `wants_another`.
    """
    cdef Engine engine = pool.engine
    cls = pool.buffer_type
    cdef CopyQueues queues = new_copy_queues(engine.state)
    cdef list rounds = []
    cdef bint has_more = True
    error = None
    try:
        while rounds or has_more:
            while has_more and wants_another(rounds, depth):
                try:
                    has_more = start_round(rounds, engine, cls, queues, step, spreads, source)
                except Exception as raised:
                    has_more, error = False, raised
            if rounds:
                yield finish_oldest(rounds)
        if error is not None:
            raise error
    finally:
        error = None
        while rounds:
            (<Round>rounds.pop()).forget()
        queues.put_back()


cdef bint wants_another(list rounds, Py_ssize_t depth) except -1:
    if not rounds:
        return True
    cdef Round oldest = rounds[0], newest = rounds[-1]
    if not newest.another_would_fit():
        return False
    if depth or len(rounds) < FEWEST_ROUNDS:
        return len(rounds) < (depth or FEWEST_ROUNDS)
    if newest.is_large:
        return len(rounds) < MOST_ROUNDS and not oldest.try_retire()
    return len(rounds) < MOST_IF_SMALL and not oldest.is_retired()


cdef bint start_round(
    list rounds, Engine engine, cls, CopyQueues queues, step, bint spreads, source
) except -1:
    """Add the next item's round, and return whether there was one."""
    engine.state.require_open()
    item = next(source, END)
    if item is END:
        return False
    cdef Round started = new_round(engine, cls, queues, rounds, len(rounds) >= FEWEST_ROUNDS)
    started.start(step, spreads, item)
    rounds.append(started)
    return True


cdef finish_oldest(list rounds):
    cdef Round oldest = rounds[0]
    if len(rounds) > MOST_ROUNDS and not oldest.is_retired():
        (<Round>rounds[-1 - ROUNDS_BEHIND]).try_retire()
    result = oldest.finish()
    oldest.forget()
    del rounds[0]
    return result
