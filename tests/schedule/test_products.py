"""A product takes in its neighbours only where that keeps their results."""

import random

import numpy as np
import pytest

import crosswire as cw
from crosswire.schedule.passes import products

REAL = [str(d) for d in cw.devices() if d.backend == "cpu" or d.info.kind == "gpu"]


@pytest.fixture(params=[*REAL, "wide"])
def taker(request, described_gpu, monkeypatch):
    """Each device that fuses epilogues, here for products of any size."""
    monkeypatch.setattr(products, "FEWEST_OPERATIONS", 0)
    if request.param.startswith("cpu"):
        monkeypatch.setattr("crosswire_cpu.products.SMALLEST", 0)
    products._is_taken.cache_clear()
    with cw.use(request.param if request.param in REAL else described_gpu(request.param)) as device:
        yield device
    products._is_taken.cache_clear()


def whole(*shape, seed=0):
    """Their sums are exact, so the order of a sum changes nothing."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(np.float32)


def fused_products(function, *hosts):
    """How many products have an epilogue, once the results are seen to be the eager ones."""
    jitted = cw.jit(function, static=True)
    results = [f(*[cw.asarray(x, copy=True) for x in hosts]) for f in (jitted, function)]
    got, right = [x if isinstance(x, tuple) else (x,) for x in results]
    for ours, theirs in zip(got, right, strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(cw.to_numpy(ours), cw.to_numpy(theirs), rtol=2e-6, atol=1e-6)
    names = [entry.name for entry in jitted.plan(*map(cw.asarray, hosts)).entries]
    return sum([name.startswith(("matmul+", "conv+")) for name in names])


def _changes_a_factor(a, b, c):
    y = a @ b
    a[0] = 7
    return y + c


def _accumulates(a, b, c):
    c += a @ b
    return c


def _overwrites_a_factor(a, b, c):
    a[...] = (a @ b[:, :40]) * 2
    return a


def _elsewhere(x):
    return (x.to_device("reference:0") * 2).to_device(x.device)


PROGRAMS = {
    "beside another device": (lambda a, b, c: a @ b + _elsewhere(c), 0),
    "after another device": (lambda a, b, c: (y := _elsewhere(a)) @ b + y[:, :1], 1),
    "bias and relu": (lambda a, b, c: cw.nn.relu(a @ b + c[0]), 1),
    "residual and a column": (lambda a, b, c: c - (a @ b) * c[:, :1], 1),
    "used twice": (lambda a, b, c: (y := a @ b) * y, 1),
    "reshaped": (lambda a, b, c: cw.reshape(a @ b, (-1, 24)) + c[0, :24], 1),
    "two products": (lambda a, b, c: a @ b + (a + 1) @ b, 1),
    "transposed": (lambda a, b, c: (a @ b).T + 1, 0),
    "reversed": (lambda a, b, c: (a @ b)[::-1] + c, 0),
    "a part": (lambda a, b, c: (a @ b)[:, :24] + 1, 0),
    "broadcast": (lambda a, b, c: (a @ b) + c[:2, None], 0),
    "kept": (lambda a, b, c: ((y := a @ b), y + 1), 0),
    "a factor changes": (_changes_a_factor, 0),
    "in place": (_accumulates, 0),
    "a factor is overwritten": (_overwrites_a_factor, 0),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_matrix_product_takes_only_an_epilogue_that_keeps_its_result(taker, name):
    function, count = PROGRAMS[name]
    assert fused_products(function, whole(30, 40), whole(40, 48), whole(30, 48)) == count


def test_a_convolution_takes_a_norm_a_residual_and_an_activation(taker):
    def block(x, weight, gain):
        return cw.nn.relu(cw.nn.conv(x, weight, padding=1) * gain + x)

    assert fused_products(block, whole(2, 16, 9, 10), whole(16, 16, 3, 3), whole(16, 1, 1)) == 1


def check_random(seed):
    rng = random.Random(seed)
    batch, (m, n) = rng.choice([(), (), (3,)]), rng.choices([17, 32, 100, 260, 700], k=2)
    k = rng.choice([9, 64, 300, 1100])
    shapes = [(n,), (m, 1), (m, n), (*batch, m, n), (1,)]
    others = [whole(*shape, seed=seed) for shape in rng.sample(shapes, 2)]
    steps = rng.choices([cw.add, cw.multiply, cw.maximum, cw.subtract], k=2)
    last = rng.choice([cw.negative, cw.tanh, cw.nn.relu])

    def function(a, b, c, d):
        return last(steps[1](d, steps[0](a @ b.mT if seed % 2 else a @ b, c)))

    right = whole(*rng.choice([batch, ()]), *((n, k) if seed % 2 else (k, n)))
    return fused_products(function, whole(*batch, m, k), right, *others)


def test_random_products_with_epilogues_equal_the_eager_ones(taker):
    assert sum(map(check_random, range(12 if taker.backend == "cpu" else 3)))


@pytest.mark.slow
def test_many_random_products_do(taker):
    assert sum(map(check_random, range(100, 200)))
