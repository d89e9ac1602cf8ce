"""When the oldest waiter lets later requests pass."""

from clmem.pressure.waiters import QUIET_SECONDS, Waiter

# The time in units of QUIET_SECONDS, the load then, and whether a later request passes.
HISTORY = [
    (0.0, 10, False),
    # Each release starts the quiet time again.
    (0.9, 9, False),
    (1.8, 9, False),
    (2.0, 9, True),
    # At first, the releases of the requests that passed don't stop the passing.
    (2.1, 12, True),
    (2.2, 9, True),
    # Later they do, so the oldest gets another chance.
    (3.0, 12, True),
    (3.1, 11, False),
    (4.2, 11, True),
]


def test_later_requests_pass_only_after_a_while_with_no_release(set_clock):
    clock, passed = set_clock(0), []
    oldest = Waiter([], int, 0)
    for time, load, _ in HISTORY:
        clock.skipped = time * QUIET_SECONDS
        passed.append((time, load, oldest.lets_pass(load)))
    assert passed == HISTORY
