"""Dask arrays of Crosswire chunks, on real worker processes: one for each device."""

import os
import signal
import subprocess
import sys
import time
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import crosswire as cw

distributed = pytest.importorskip("distributed")
import dask  # noqa: E402
import dask.array as da  # noqa: E402

from crosswire import dask as cd  # noqa: E402

# Each group shares one cluster.
arrays, workers = map(pytest.mark.xdist_group, ("dask arrays", "dask workers"))
HOST = np.random.default_rng(0).standard_normal((60, 40)).astype(np.float32)


@pytest.fixture(scope="module")
def client():
    with cw.fallback("error"):
        cluster = cd.DeviceCluster()
    with cluster, distributed.Client(cluster) as connected:
        yield connected


def device_names(x):
    """Where each chunk was when its task ran; a NumPy chunk has left the devices."""
    return set(dask.compute(*map(dask.delayed(lambda c: str(c.device)), x.to_delayed().ravel())))


@workers
def test_each_device_has_one_worker_on_loopback(client):
    owned = client.run(lambda: [str(d) for d in cw.devices()])
    assert sorted(owned.values()) == sorted([str(d)] for d in cw.devices())
    assert all("//127.0.0.1:" in address for address in [*owned, client.scheduler.address])


@arrays
@pytest.mark.parametrize(
    "program",
    [
        lambda x, xp: xp.tanh(x * 2 + 1) - x,
        lambda x, xp: x.sum(axis=1),
        lambda x, xp: x - x.mean(axis=0),
        lambda x, xp: x.std(axis=0),
        lambda x, xp: x.max(),
        lambda x, xp: x.argmax(axis=0),
        lambda x, xp: x.argmin(),
        lambda x, xp: (x * 1j + 1).var(axis=0),
        lambda x, xp: xp.tril(xp.round(x)),
        lambda x, xp: (x > 2).any(axis=1),
        lambda x, xp: x.T @ x,
        lambda x, xp: x[7:50:3, ::-1],
        lambda x, xp: x[[3, 40, 5]],
        lambda x, xp: xp.concatenate([x, -x], axis=1),
    ],
)
def test_a_program_gives_numpys_result_and_stays_on_the_devices(client, program):
    result = program(cd.asarray(HOST, chunks=(25, 30)), da)
    assert device_names(result) <= set(map(str, cw.devices()))
    assert_allclose(cd.to_numpy(result), program(HOST.astype(np.float64), np), atol=3e-5)


@arrays
def test_map_blocks_runs_a_jitted_function(client):
    centred = cw.jit(lambda x: x - cw.mean(x, axis=1, keepdims=True))
    result = cd.asarray(HOST, chunks=(25, -1)).map_blocks(centred).compute()
    assert_allclose(cw.to_numpy(result), HOST - HOST.mean(axis=1, keepdims=True), atol=1e-6)


@workers
def test_annotated_tasks_run_on_their_backend_with_the_arrays_that_they_capture(client):
    row = cw.asarray(HOST[0])
    for backend in {device.backend for device in cw.devices()}:
        shifted = cw.jit(lambda x, asked=backend: x + row * (x.device.backend == asked))
        x = cd.asarray(HOST, chunks=(5, -1))
        with dask.annotate(resources={backend: 1}):
            x = x.map_blocks(shifted, dtype=x.dtype)
        assert_array_equal(cd.to_numpy(x), HOST + HOST[0])


@workers
def test_a_chunk_lands_on_the_device_of_the_backend_that_a_task_asks_for(client):
    chunks = client.scatter([cw.asarray(HOST)])
    for backend in [d.backend for d in cw.devices()] * 2:
        chunks.append(client.submit(lambda x: x + 1, chunks[-1], resources={backend: 1}))
        where = client.submit(lambda x: x.device.backend, chunks[-1], resources={backend: 1})
        assert where.result() == backend
    assert_allclose(cw.to_numpy(chunks[-1].result()), HOST + len(chunks) - 1, atol=1e-5)


@workers
def test_dask_sees_the_true_size_of_a_chunk(client):
    chunk = client.submit(cw.zeros, 2**20, dtype=cw.float32)
    distributed.wait(chunk)
    assert client.nbytes([chunk.key], summary=False)[chunk.key] == 2**22


def test_a_small_slice_does_not_keep_its_whole_chunk_alive():
    chunk = cw.ones((100, 4))
    whole = weakref.ref(chunk)
    row = da.chunk.getitem(chunk, np.s_[:1])
    del chunk
    assert whole() is None and row.tolist() == [[1] * 4]


@workers
def test_the_documented_command_joins_another_worker(client):
    device, count = cw.devices()[-1], len(cw.devices())
    command = ["worker", client.scheduler.address, "--preload", "crosswire.dask", "--nthreads", "1"]
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(
        [sys.executable, "-m", "dask", *command, *local, "--name", "guest"],
        env=os.environ | {"CROSSWIRE_DEVICES": str(device)},
    ) as guest:
        try:
            client.wait_for_workers(count + 1, timeout=120)
            chunk = client.scatter(cw.asarray(HOST, device="reference"), workers=["guest"])
            asks = {"workers": ["guest"], "resources": {device.backend: 1}}
            assert client.submit(lambda x: str(x.device), chunk, **asks).result() == str(device)
        finally:
            guest.terminate()


@workers
def test_a_worker_killed_in_mid_run_loses_no_result(client):
    def slowly(chunk):
        time.sleep(0.05)
        return chunk * 2

    victim, pid = next(iter(client.run(os.getpid).items()))
    x = cd.asarray(HOST, chunks=(1, -1))
    doubled = x.map_blocks(slowly, meta=x._meta).persist()
    while not client.has_what().get(victim):
        time.sleep(0.01)
    os.kill(pid, signal.SIGKILL)
    assert_array_equal(cd.to_numpy(doubled), HOST * 2)


@pytest.mark.slow
def test_a_covariance_of_ten_times_the_workers_memory_completes(tmp_path):
    limit, width, rows = 1_500_000_000, 32, 2**19
    blocks = 10 * limit * len(cw.devices()) // (rows * width * 4) + 1
    block = np.random.default_rng(0).standard_normal((rows, width), np.float32)
    np.save(tmp_path / "block.npy", block)
    load = dask.delayed(lambda i: np.load(tmp_path / "block.npy") + np.float32(i % 2))
    parts = [da.from_delayed(load(i), block.shape, block.dtype) for i in range(blocks)]
    x = cd.asarray(da.concatenate(parts))
    with cw.fallback("error"):
        cluster = cd.DeviceCluster(memory_limit=limit, local_directory=tmp_path)
    with cluster, distributed.Client(cluster):
        mean = x.mean(axis=0)
        covariance = cd.to_numpy(x.T @ x / x.shape[0] - mean[:, None] * mean)
    share = (blocks // 2) / blocks
    assert_allclose(covariance, np.cov(block.T, bias=True) + share * (1 - share), atol=1e-4)
