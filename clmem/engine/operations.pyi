from typing_extensions import disjoint_base

from .queues import Command

@disjoint_base
class Operation:
    @property
    def command(self) -> Command | None: ...
