import pytest

from ..model import quick_collections
from .world import DISCRETE, SHARED, World


@pytest.fixture(autouse=True)
def _quick_collections():
    with quick_collections():
        yield


@pytest.fixture(params=[SHARED, DISCRETE])
def kind(request):
    return request.param


@pytest.fixture
def world(kind):
    with World(kind) as world:
        yield world
