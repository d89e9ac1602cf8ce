"""What can go wrong with a trace."""

from __future__ import annotations

from ...errors import Error


class TraceError(Error, ValueError):
    """A file is not a valid trace. ``line`` counts from 1, as editors do."""

    def __init__(self, message: str, line: int = 0) -> None:
        super().__init__(message)
        self.line = line

    @classmethod
    def at(cls, name: str, line: int, problem: str) -> TraceError:
        return cls(f"{name}, line {line}: {problem}", line)
