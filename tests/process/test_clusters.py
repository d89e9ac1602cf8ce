"""Dask workers and MPI ranks each get a pool, on real processes with two PoCL devices."""

import shutil
import subprocess
import sys

import pytest

import clmem

from ..support import ROOT, python, require_dask_clusters
from .conftest import IMPORT_PATH, needs_pocl, run

CLUSTER = """
import pytest
from distributed import Client, LocalCluster
import clmem
from clmem.dask import PoolPlugin, get_pool

def describe():
    pool = get_pool()
    assert pool is get_pool() and pool.upload([1, 2]).read().tolist() == [1, 2]
    return clmem.list_devices().index(pool.device), pool.limit

def on_each(task=describe):
    return {
        address: client.submit(task, workers=[address], pure=False).result()
        for address in client.nthreads()
    }

def keep_pool():
    clmem.kept = get_pool()

# Any free port: Dask warns if another cluster has its usual one, even with no dashboard.
options = dict(threads_per_worker=1, dashboard_address="127.0.0.1:0", silence_logs=False)
with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
    with pytest.raises(clmem.DeviceError, match="register_plugin"):
        on_each()
    client.register_plugin(PoolPlugin(limit="1 MiB"))
    first = on_each()
    assert sorted(first.values()) == [(0, 1 << 20), (1, 1 << 20)], first

    # A newcomer takes the device that another worker has left.
    for device in (0, 1):
        client.restart_workers([at for at, (has, _) in on_each().items() if has == device])
        client.wait_for_workers(2)
        assert sorted(on_each().values()) == sorted(first.values())

    before = on_each()
    client.register_plugin(PoolPlugin(limit="1 MiB"))
    assert on_each() == client.run(describe) == before

    on_each(lambda: get_pool().close())
    with pytest.raises(clmem.ClosedError, match="A task has closed"):
        on_each()

    client.register_plugin(PoolPlugin())
    on_each(keep_pool)
    client.register_plugin(PoolPlugin(device=1, limit=4096))
    assert list(on_each().values()) == [(1, 4096)] * 2
    with pytest.raises(clmem.ClosedError):
        on_each(lambda: clmem.kept.empty(1, "u1"))

    with pytest.raises(clmem.DeviceError, match="matches no device"):
        client.register_plugin(PoolPlugin(device="no such card"))
    with pytest.raises(clmem.DeviceError, match="no pool: device='no such card'"):
        on_each()

for processes in (True, False):
    cluster = LocalCluster(n_workers=2, processes=processes, plugins=[PoolPlugin()], **options)
    with cluster, Client(cluster) as client:
        assert sorted(device for device, _ in on_each().values()) == [0, 1]
print("passed")
"""


@pytest.fixture
def dask():
    return pytest.importorskip("clmem.dask")


@needs_pocl
def test_workers_are_spread_over_the_devices_as_they_come_and_go(dask, two_devices):
    assert run(CLUSTER, {**two_devices, "DASK_LOGGING__DISTRIBUTED": "critical"}) == "passed"


def test_the_map_blocks_example_runs():
    require_dask_clusters()
    result = python(ROOT / "examples/dask_blocks.py")
    assert (result.returncode, result.stdout) == (0, "16 blocks: all correct\n"), result.stderr


def test_bad_settings_are_refused_before_they_reach_a_worker(dask, pool):
    for settings, message in [
        ({"queue": pool.queue}, "takes no 'queue'"),
        ({"limt": 1}, "takes no 'limt'"),
        ({"limit": "much"}, "limit"),
        ({"device": pool.device}, "an index or a part of a name"),
    ]:
        with pytest.raises(clmem.ArgumentError, match=message):
            dask.PoolPlugin(**settings)


def test_outside_a_task_there_is_no_pool(dask):
    with pytest.raises(clmem.DeviceError, match="only in a task"):
        dask.get_pool()


def test_clmem_needs_no_dask_and_its_plugin_names_the_extra():
    code = "import sys, clmem; assert 'dask' not in sys.modules; sys.modules['distributed'] = None"
    assert "its 'dask' extra" in python("-c", f"{code}; import clmem.dask").stderr


@needs_pocl
@pytest.mark.skipif(not shutil.which("mpiexec"), reason="needs MPI")
def test_the_mpi_example_runs(two_devices):
    pytest.importorskip("mpi4py")
    open_mpi = ["ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"]
    result = subprocess.run(
        ["mpiexec", "-n", "2", sys.executable, ROOT / "examples/mpi_ranks.py"],
        env={**two_devices, **IMPORT_PATH, **{f"OMPI_{name}": "1" for name in open_mpi}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert (result.returncode, result.stdout) == (0, "2 ranks: all correct\n"), result.stderr
