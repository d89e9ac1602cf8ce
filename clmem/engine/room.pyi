from typing import final

from .operations import Operation
from .state import PoolState

@final
class Plan:
    @property
    def is_ready(self) -> bool: ...
    def carry_out(self) -> None: ...

@final
class Planner:
    def stuck_bytes(self, state: PoolState) -> int: ...
    def plan(
        self,
        state: PoolState,
        nbytes: int,
        operation: Operation | None,
        is_refused: bool,
        has_waited: bool,
    ) -> Plan | None: ...
