"""The branch-free functions of loop programs give what IEEE 754 asks, for any arguments."""

import itertools

import numpy as np
import pytest

import crosswire as cw
from crosswire.fusion import costs, fast_paths

SPECIAL = np.float32([0, 1, 3, 1e-30, 2e-38, 1e-40, 1e30, 1e38, 3e38, 2**14, 1e7, np.inf, np.nan])
SPECIAL = np.r_[SPECIAL, -SPECIAL]
COUNT = 40_000


@pytest.fixture(params=["cuda:0", "vulkan:0"])
def fused(request, monkeypatch):
    """Runs a function of NumPy arrays as a loop program, which must take a fast path."""
    try:
        device = cw.device(request.param)
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))
    taken, values = [], fast_paths.values
    monkeypatch.setattr(fast_paths, "values", lambda *args: taken.append(1) or values(*args))
    monkeypatch.setattr(costs, "unfused", lambda *_: 1e9)

    def run(function, *hosts):
        result = cw.to_numpy(cw.jit(function, static=True)(*map(cw.asarray, hosts)))
        assert taken
        return result

    with cw.use(device):
        yield run


def arguments(count, lowest=-60, highest=60):
    """Runs of ordinary numbers, some with zeros, and then each combination of special ones."""
    rng, smallest = np.random.default_rng(0), np.finfo(np.float32).smallest_normal
    size = count, COUNT
    drawn = np.ldexp(rng.uniform(-2, 2, size), rng.integers(lowest, highest, size))
    drawn[0, :2000:3], drawn[0, 1:2000:7] = 0.0, -0.0
    special = SPECIAL if cw.zeros(1).device.info.subnormals else SPECIAL[~(abs(SPECIAL) < smallest)]
    # Each is alone in its batch, so that no neighbour sends it down the slow path.
    for k, combination in enumerate(itertools.product(special, repeat=count), 1):
        drawn[:, -40 * k] = combination
    return drawn.astype(np.float32)


def assert_same(got, truth, compared=True):
    compared = compared & ~((truth != 0) & (abs(truth) < np.finfo(np.float32).smallest_normal))
    np.testing.assert_array_equal(got[compared], truth[compared])
    assert (np.signbit(got) == np.signbit(truth))[compared & ~np.isnan(truth)].all()


@np.errstate(all="ignore")
def test_quotients_are_correctly_rounded_unless_the_dividend_is_tiny(fused):
    a, b = arguments(2)
    got, truth, is_tiny = fused(lambda a, b: a / b, a, b), a / b, (a != 0) & (abs(a) < 2.0**-102)
    assert_same(got, truth, ~is_tiny)
    np.testing.assert_allclose(got[is_tiny], truth[is_tiny], rtol=2.0**-23, atol=2.0**-126)


@np.errstate(all="ignore")
@pytest.mark.parametrize("name", ["sqrt", "reciprocal"])
def test_roots_and_reciprocals_are_correctly_rounded(fused, name):
    (x,) = arguments(1)
    x[:30_000] = np.where(x == 0, x, abs(x))[:30_000]
    function = {"sqrt": lambda x: cw.sqrt(x), "reciprocal": lambda x: 1 / x}[name]
    assert_same(fused(function, x), getattr(np, name)(x))


@np.errstate(all="ignore")
@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sines_are_within_two_units_in_the_last_place(fused, name):
    (x,) = arguments(1, -20, 13)
    got, truth = fused(getattr(cw, name), x), getattr(np, name)(x.astype(np.float64))
    np.testing.assert_allclose(got, truth, rtol=2 * 2.0**-23)
    assert_same(got, truth.astype(np.float32), x == 0)
