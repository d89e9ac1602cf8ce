"""Collects what check mode finds in all of a process's pools, for a run or a test to answer for.

Damage to a lent buffer is raised from some later call, whose caller may well catch every error.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable

from ..engine import Engine
from ..errors import Error, OutOfBoundsError
from .check import CheckedEngine


class Audit:
    """`report` is given each finding as a line or two of text.

    Damage that a launch raises at once is the launching code's to handle, and so is reported only
    with `reports_all`.
    """

    def __init__(self, report: Callable[[str], None], *, reports_all: bool = False) -> None:
        self._report, self._reports_all = report, reports_all
        self._this_thread = threading.local()
        # Guards changes to `_engines`. Reentrant, because a finalizer may make a pool.
        self._lock = threading.RLock()
        # Held, or a pool that the program drops would close with its guards unread.
        self._engines: dict[CheckedEngine, None] = {}

    def observe(self, engine: Engine) -> None:
        if isinstance(engine, CheckedEngine):
            engine.on_damage(self._note_damage)
            with self._lock:
                self._let_go_of_unused()
                self._engines[engine] = None

    def review(self, only_used: bool = False) -> None:
        """Do `CheckedEngine.review_all` for every pool."""
        with self._lock:
            for engine in list(self._engines):
                self._review(engine, only_used)

    def _review(self, engine: CheckedEngine, only_used: bool = False) -> None:
        self._this_thread.is_reviewing = True
        try:
            engine.review_all(only_used)
        except OutOfBoundsError:  # `_note_damage` has reported it.
            pass
        except Error as error:
            self._report(f"{type(error).__name__}: {error}")
        finally:
            self._this_thread.is_reviewing = False

    def _note_damage(self, message: str, is_lent: bool) -> None:
        if is_lent or self._reports_all or getattr(self._this_thread, "is_reviewing", False):
            self._report(f"OutOfBoundsError: {message}")

    def _let_go_of_unused(self) -> None:
        """A program that makes a context for each job must not pile up their pools."""
        unused = [weakref.ref(engine) for engine in list(self._engines) if self._is_unused(engine)]
        for reference in unused:
            self._engines.pop(reference(), None)  # type: ignore[arg-type]
            # One that the program still holds may be used again.
            if engine := reference():
                self._engines[engine] = None

    def _is_unused(self, engine: CheckedEngine) -> bool:
        if engine.stats().live_bytes:
            return False
        self._review(engine)
        return True
