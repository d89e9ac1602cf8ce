"""Reads and writes of a block take effect in call order. Nothing here calls OpenCL."""

from __future__ import annotations

from collections.abc import Sequence

from .blocks import Block
from .timeline import Command, Timeline


def dependencies(
    timeline: Timeline, reads: Sequence[Block], writes: Sequence[Block]
) -> list[Command]:
    """Return what a new command on `timeline` must name in its wait list."""
    uses: list[Command | None] = [block.writer for block in reads if block.home is not timeline]
    for block in writes:
        if block.home is not timeline:
            uses += (block.writer, block.reader, *block.readers.values())
    implied = timeline if timeline.in_order else None
    return [
        use
        for use in dict.fromkeys(uses)
        if use is not None and use.event is not None and use.timeline is not implied
    ]


def record(command: Command) -> None:
    """Note a command that was enqueued behind its `dependencies`."""
    timeline = command.timeline
    home = timeline if timeline.in_order else None
    for block in command.reads:
        if block.home is not timeline:
            previous = block.reader
            if previous and previous.event is not None and previous.timeline is not home:
                _add_reader(block, previous)
            block.home = None if _has_readers(block) else home
        block.reader = command
    for block in command.writes:
        block.writer = command
        if block.home is not timeline:
            block.reader = None
            block.readers.clear()
            block.home = home


def record_fence(marker: Command) -> None:
    """Note a marker that stands for unseen commands. The blocks' next writers wait for it."""
    for block in marker.reads:
        _add_reader(block, marker)
        if marker.timeline.in_order and block.reader and block.reader.timeline is marker.timeline:
            # Left in place, this older reader would later displace the marker.
            block.reader = None
        if block.home is not marker.timeline:
            block.home = None


def unfinished_uses(block: Block) -> list[Command]:
    uses = (block.writer, block.reader, *block.readers.values())
    return [use for use in uses if use is not None and use.event is not None]


def is_in_use(block: Block) -> bool:
    writer, reader = block.writer, block.reader
    return (
        (writer is not None and writer.event is not None)
        or (reader is not None and reader.event is not None)
        or (bool(block.readers) and _has_readers(block))
    )


def _has_readers(block: Block) -> bool:
    readers = block.readers
    # Newest first, since those end last. Shedding on the way keeps this amortized O(1).
    while readers:
        if readers[next(reversed(readers))].event is not None:
            return True
        readers.popitem()
    return False


def _add_reader(block: Block, command: Command) -> None:
    readers = block.readers
    # On an in-order queue the newest command stands for all earlier ones.
    readers[command.timeline if command.timeline.in_order else command] = command
    if len(readers) > 16 and len(readers).bit_count() == 1:
        block.readers = {key: use for key, use in readers.items() if use.event is not None}
