import pytest

from ..model import quick_collections
from .device import DISCRETE, SHARED
from .world import World


@pytest.fixture(autouse=True)
def _quick_collections():
    with quick_collections():
        yield


@pytest.fixture(params=[SHARED, DISCRETE], ids=["shared", "discrete"])
def kind(request):
    return request.param


@pytest.fixture
def world(kind):
    world = World(kind)
    yield world
    assert world.device.violations == []
    assert world.device.blocking_drops == 0
