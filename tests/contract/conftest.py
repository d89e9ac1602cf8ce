import pytest

from ..memories import LIMIT, Memory
from ..survival import collector_off


@pytest.fixture(params=["device", "lent", "host"])
def make_memory(request, make_pool):
    def make(**settings):
        settings["host_limit" if request.param == "host" else "limit"] = LIMIT
        return Memory(make_pool(**settings), request.param)

    with collector_off():
        yield make
