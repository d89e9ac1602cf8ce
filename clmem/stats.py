"""The statistics record that device and host memory share."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stats:
    """A snapshot of a pool. ``reserved_bytes`` is live plus pending plus idle."""

    requested_bytes: int
    """What the live handles asked for, spilled ones too."""
    live_bytes: int
    """The capacity behind those that are not spilled."""
    pending_bytes: int
    """Released, but perhaps still in use by a command."""
    idle_bytes: int
    """Free for anyone."""
    reserved_bytes: int
    """Held from the driver."""
    peak_reserved_bytes: int
    allocations: int
    """Requests served, from the cache or not."""
    driver_allocations: int
    driver_releases: int
    spilled_bytes: int = 0
    """The size of the live buffers that are not on the device."""
