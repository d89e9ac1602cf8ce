"""Closes a pool: at once for its users, and for its memory as the last commands end."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import housekeeper, process
from .completion import wait_for_all

if TYPE_CHECKING:
    from .core import Core


def close(core: Core, *, wait: bool) -> None:
    if core.is_shut or process.is_forked():
        return
    if not wait or core.is_interrupted() or housekeeper.is_this_thread():
        core.do_or_defer(core.locked, core.shut)
        return
    if core.checker:
        core.locked(core.checker.inspect_unreturned)
    # Ctrl-C during the first wait leaves the pool open. The second is for other threads' work.
    wait_for_all(core)
    core.locked(core.shut)
    wait_for_all(core)
    core.copier.close(wait=True)
    housekeeper.dismiss(core)
    if core.checker:
        core.checker.review()
