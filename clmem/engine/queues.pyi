from typing import final

@final
class Command:
    @property
    def failure(self) -> str | None: ...
