"""When the oldest waiter lets later requests pass, on a clock of the test's own."""

from types import SimpleNamespace

from clmem.memory import waiters
from clmem.memory.waiters import _SPELL_SECONDS, Waiter

# The time in spells, the load then, and whether a later request passes.
HISTORY = [
    (0.0, 10, False),
    # Each release starts the spell again.
    (0.9, 9, False),
    (1.8, 9, False),
    (2.0, 9, True),
    # For a spell, it does not count when those that passed give back what they took.
    (2.1, 12, True),
    (2.2, 9, True),
    # After that it does, so the oldest gets another chance.
    (3.0, 12, True),
    (3.1, 11, False),
    (4.2, 11, True),
]


def test_later_requests_pass_only_after_a_spell_with_no_release(monkeypatch):
    now, passed = 0, []
    monkeypatch.setattr(waiters, "time", SimpleNamespace(monotonic=lambda: now))
    oldest = Waiter([], int, 0)
    for spells, load, _ in HISTORY:
        now = spells * _SPELL_SECONDS
        passed.append((spells, load, oldest.lets_pass(load)))
    assert passed == HISTORY
