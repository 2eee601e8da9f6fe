"""Sharded arrays give NumPy's results."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import crosswire as cw

HOST = np.random.default_rng(0).standard_normal((7, 5, 5))
MATRIX = HOST[0]


def close(result, truth):
    assert result.shape == truth.shape
    assert_allclose(cw.to_numpy(result), truth, rtol=1e-9, atol=1e-12)


@pytest.fixture
def devices(stranger):
    """Two devices that compile nothing: the rules are the same for all."""
    return [cw.device("reference"), stranger()]


@pytest.fixture(params=range(3))
def x(request, devices):
    return cw.shard(HOST, devices, axis=request.param, weights=[2, 1])


def test_unlike_devices_work_on_their_parts(unlike):
    host = np.random.default_rng(1).standard_normal((3000, 64)).astype(np.float32)
    x = cw.shard(host, unlike, weights=[1] * len(unlike))
    y = x @ cw.asarray(host[:64], device=unlike[-1])
    assert [part.device for part in y.parts] == unlike
    assert_allclose(cw.to_numpy(y), host @ host[:64], atol=1e-4)
    total = cw.sum(x, axis=0)
    assert (type(total), total.device) == (cw.Array, unlike[0])
    assert_allclose(cw.to_numpy(total), host.sum(axis=0, dtype=np.float64), atol=1e-3)


def test_elementwise_ops_replicate_plain_operands(x, devices):
    close(cw.tanh(x) * 2 + cw.asarray(MATRIX, device=devices[1]), np.tanh(HOST) * 2 + MATRIX)
    close(
        cw.where(x > 0, x, 1 - cw.shard(HOST, devices[::-1], weights=[1, 1])),
        np.where(HOST > 0, HOST, 1 - HOST),
    )
    assert cw.astype(x, cw.float32).dtype == cw.asarray(x, dtype=cw.float32).dtype == cw.float32


def test_copies_and_casts_stay_sharded(x):
    for copy in (cw.asarray(x, copy=True), cw.asarray(x, dtype=cw.complex128)):
        assert copy.lengths == x.lengths
        copy += 1
        close(copy, HOST + 1)
    close(x, HOST)


def test_writes_reach_the_parts(x):
    x += cw.asarray(MATRIX, device="reference")
    x.mT[None][...] *= 2
    close(x, (HOST + MATRIX) * 2)
    x[...] = 1
    close(x.gather("reference"), np.ones_like(HOST))


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "min", "max", "any", "all"])
def test_reductions_over_any_axes(x, name):
    for axis in (None, 0, 1, -1, (0, 2)):
        for keepdims in (False, True):
            options = {"axis": axis, "keepdims": keepdims}
            close(getattr(cw, name)(x, **options), getattr(np, name)(HOST, **options))


@pytest.mark.parametrize("name", ["argmin", "argmax"])
@pytest.mark.parametrize("cut", range(3))
def test_the_first_extreme_or_nan_wins_across_parts(devices, name, cut):
    tied, holed = np.round(HOST), HOST.copy()
    holed[0, 4, 4] = holed[1, 0, 0] = holed[6, 4, 4] = np.nan
    for host in (tied, holed):
        x = cw.shard(host, devices, cut, [1, 1])
        for axis in (None, 0, 1, 2):
            close(getattr(cw, name)(x, axis=axis), getattr(np, name)(host, axis=axis))


def test_partial_results_are_not_rounded_to_16_bits(devices):
    host = np.array([60000, 60000, -60000, -59968], np.float16)
    x = cw.shard(host, devices, weights=[1, 1])
    assert float(cw.sum(x)) == float(x @ cw.ones(4, dtype=cw.float16)) == 32


def test_products_along_every_axis(x):
    for other in (MATRIX, MATRIX[0], HOST):
        plain = cw.asarray(other, device="reference")
        close(x @ plain, HOST @ other)
        close(plain @ x, other @ HOST)
    for axis in range(3):
        close(cw.vecdot(x, x, axis=axis), np.vecdot(HOST, HOST, axis=axis))
    close(x.mT @ x, HOST.mT @ HOST)


def test_softmax_and_norms_along_and_across_the_cut(x):
    close(cw.nn.softmax(x, axis=1), np.exp(HOST) / np.exp(HOST).sum(axis=1, keepdims=True))
    scaled = HOST / np.sqrt((HOST**2).mean(axis=-1, keepdims=True) + 1e-5) * MATRIX[0]
    close(cw.nn.rms_norm(x, cw.asarray(MATRIX[0], device="reference")), scaled)


def test_batched_linear_algebra(devices):
    host = HOST @ HOST.mT + np.eye(5)
    x = cw.shard(host, devices, weights=[1, 1])
    close(cw.linalg.eigh(x).eigenvalues, np.linalg.eigvalsh(host))
    close(cw.linalg.solve(x, cw.asarray(MATRIX, device="reference")), np.linalg.solve(host, MATRIX))
    close(cw.linalg.det(x), np.linalg.det(host))


def test_views_that_keep_the_cut_axis_whole(devices):
    x = cw.shard(HOST, devices, axis=1, weights=[2, 1])
    close(x[2:5, :, ::-2], HOST[2:5, :, ::-2])
    close(x[3, :, None, 1].T, HOST[3, :, None, 1].T)
    close(cw.reshape(x, (7, 25)), HOST.reshape(7, 25))
    close(pickle.loads(pickle.dumps(cw.shard(HOST, ["reference"] * 2).T)), HOST.T)


@pytest.mark.parametrize(
    "function",
    [cw.sort, cw.flip, lambda x: x[1:], lambda x: x[0], lambda x: cw.concat([x, x]), cw.nonzero],
)
def test_other_ops_say_to_gather(devices, function):
    with pytest.raises(cw.UnsupportedError, match=r"\.gather"):
        function(cw.shard(HOST, devices, weights=[1, 1]))


def test_jit_takes_and_gives_sharded_arrays(x):
    centred = cw.jit(lambda x: x - cw.mean(x, axis=0))(x.mT)
    assert isinstance(centred, cw.ShardedArray)
    close(centred, HOST.mT - HOST.mT.mean(axis=0))


def test_a_memory_map_larger_than_any_device_is_cut_to_fit(capped, tmp_path):
    host = np.memmap(tmp_path / "data", np.int32, "w+", shape=(1024, 1024))
    host[...] = np.arange(1024)[:, None]
    in_use = [cw.empty(64 << 20, dtype=cw.uint8, device=d) for d in cw.devices()[:2]]
    devices = capped(3 << 20)
    assert [x.device for x in in_use] == devices
    x = cw.shard(host, devices, weights=[100, 1])
    assert all(part.nbytes < 3 << 20 for part in x.parts)
    assert_array_equal(cw.to_numpy(x), host)
    with pytest.raises(cw.OutOfMemoryError, match=r"4\.0 MiB"):
        cw.shard(host, devices, weights=[1, 1])


def test_parts_follow_the_measured_speeds(devices, monkeypatch):
    from crosswire.schedule.placing import rates

    assert sum(cw.shard(HOST, devices).lengths) == 7
    monkeypatch.setattr(rates, "bandwidth", lambda device: 1)
    monkeypatch.setattr(rates, "tanh_rate", lambda device: 1 + devices.index(device))
    monkeypatch.setattr(rates, "matmul_rate", lambda device, dtype: 1 + 2 * devices.index(device))
    assert cw.shard(np.arange(100), devices).lengths == (33, 67)  # Least shares: 1/4 and 1/2.


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, -1], [1, np.nan]])
def test_bad_weights_are_refused(devices, weights):
    with pytest.raises(ValueError, match="weights"):
        cw.shard(HOST, devices, weights=weights)


def test_an_update_reads_an_operand_from_its_own_part_first():
    x = cw.shard(np.ones((4, 1)), ["reference"] * 2)
    x += x.parts[0][0]
    close(x, np.full((4, 1), 2))


def test_an_empty_array_has_views():
    close(cw.shard(np.ones((0, 3)), ["reference"] * 2).T, np.ones((3, 0)))
