"""The clock that tests control. It times all that clmem waits for, or does after a while."""

import contextlib
import time

from clmem.engine import Clock, hurry_worker, use_clock


class PacedClock(Clock):
    """Runs `rate` times as fast as the real one. At 0, only `skipped` moves it."""

    def __init__(self, rate):
        self.rate, self.skipped, self._started = rate, 0, time.perf_counter()

    def now(self):
        return self._started + self.skipped + self.rate * (time.perf_counter() - self._started)

    def pause(self, waited):
        time.sleep(0.001)

    def real_seconds(self, seconds):
        return seconds / self.rate if self.rate else None


@contextlib.contextmanager
def using(clock):
    before = use_clock(clock)
    hurry_worker()  # It may be asleep by the other clock.
    try:
        yield clock
    finally:
        use_clock(before)
        hurry_worker()
