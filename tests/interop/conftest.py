import pytest

import clmem

from ..conftest import open_all


@pytest.fixture
def install(gates):
    """Return `clmem.install`. What it installs ends with the test, and its pools are closed."""
    installations = []

    def make(**options):
        installations.append(clmem.install(**options))
        return installations[-1]

    yield make
    open_all(gates)
    for installation in reversed(installations):
        installation.uninstall()
        for pool in installation.pools:
            pool.close()


@pytest.fixture
def needs_images(context):
    if not context.devices[0].image_support:
        pytest.skip("The device has no images.")
