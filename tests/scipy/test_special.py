"""`crosswire.scipy.special` gives SciPy's values, over the whole range of each function."""

import numpy as np
import pytest
import scipy.special

import crosswire as cw
from crosswire.scipy import special
from crosswire.scipy.special.ufuncs import _NAMES

MODULE = "special"
COUNT = 2000
EDGES = np.array([0, -0.0, 0.5, 1, -1, 2, -2, 3, np.inf, -np.inf, np.nan])
ARGUMENTS = {name: count for (_, count), names in _NAMES.items() for name in names.split()}
UNARY = [name for name, count in ARGUMENTS.items() if count == 1]
OF_PROBABILITIES = "erfinv", "erfcinv", "ndtri", "logit"
ABSOLUTE = {"gammaln": 1, "loggamma": 0.1, "digamma": 1, "betaln": 1}
ABSOLUTE |= dict.fromkeys(["j0", "j1", "y0", "y1"], 0.2)
"""Near the zeros of these, the error is small beside this and not beside the value."""
DTYPES = ["float64", pytest.param("float32", marks=pytest.mark.slow)]


def reals(rng, most=2.8):
    sizes = 10 ** rng.uniform(-20, most, COUNT) * rng.choice([-1, 1], COUNT)
    return rng.permutation([*rng.uniform(-13, 13, COUNT), *sizes])


def probabilities(rng):
    small = 10 ** rng.uniform([[-30], [-15]], 0, (2, COUNT // 2))
    return rng.permutation([*rng.random(COUNT), *small[0], *1 - small[1]])


def shapes(rng, count, most=5):
    return list(10 ** rng.uniform(-4, most, (count, 2 * COUNT)))


def compare(both, name, dtype, *args, within=1e-12):
    within = within if dtype == "float64" else 2e-5
    scale = ABSOLUTE.get(name, float(np.finfo(dtype).smallest_normal) / within)

    def call(
        module, *args
    ):  # SciPy computes some functions in float32, less accurately than we do.
        if module is special:
            return getattr(module, name)(*args)
        return getattr(module, name)(*[x.astype(float) for x in args]).astype(dtype)

    assert both.run(call, *[x.astype(dtype) for x in args], within=within, scale=scale)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", UNARY)
def test_a_function_of_one_argument_is_right_everywhere(both, rng, name, dtype):
    x = probabilities(rng) if name in OF_PROBABILITIES else reals(rng)
    compare(both, name, dtype, np.concatenate([x, EDGES]))


@pytest.mark.parametrize("name", ["erfc", "ndtri", "j1", "k0", "expit"])
def test_float32_has_its_own_polynomials(both, rng, name):
    compare(both, name, "float32", probabilities(rng) if name == "ndtri" else reals(rng))


@pytest.mark.parametrize("name", ["gamma", "gammaln"])
def test_a_gpu_uses_its_own_functions_for_float32(both, rng, name, as_on_a_gpu):
    compare(both, name, "float32", np.concatenate([reals(rng), EDGES]))


def test_the_inverse_error_functions_reach_the_least_float(both):
    p = 10.0 ** -np.arange(0, 320)
    for name in "erfcinv", "ndtri":
        compare(both, name, "float64", p[:308], within=1e-14)
    assert np.allclose(scipy.special.log_ndtr(cw.to_numpy(special.ndtri(p))), np.log(p), 1e-13)


def test_the_factorials_that_fit_are_exact(device):
    assert special.gamma(np.arange(1.0, 24)).tolist() == np.cumprod([1.0, *range(1, 23)]).tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["xlogy", "xlog1py", "rel_entr", "beta", "betaln"])
def test_a_function_of_two_arguments_is_right(both, rng, name, dtype):
    edges = EDGES[np.isfinite(EDGES)] if "beta" in name else EDGES
    grid = [x.ravel() for x in np.meshgrid(edges, edges)]
    if name == "beta":  # SciPy gives some poles a sign.
        grid = [x[np.isfinite(scipy.special.beta(*grid))] for x in grid]
    args = [np.concatenate([reals(rng, 1.8), x]) for x in grid]
    compare(both, name, dtype, *args, within=1e-11)


def test_the_beta_function_of_large_arguments_does_not_cancel(device, rng):
    a, b = 10 ** rng.uniform(0, 12, COUNT), rng.integers(1, 6, COUNT)
    exact = scipy.special.gammaln(b) - sum(np.log(a + k) * (k < b) for k in range(5))
    np.testing.assert_allclose(cw.to_numpy(special.betaln(a, b)), exact, 1e-13, 1e-14)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", ["gammainc", "gammaincc", "betainc", "betaincc"])
def test_an_incomplete_function_is_accurate_in_both_tails(both, rng, name, dtype):
    count = ARGUMENTS[name]
    args = shapes(rng, count - 1)
    args.append(getattr(scipy.special, f"{name}inv")(*args, probabilities(rng)))
    grid = np.meshgrid(*[EDGES] * count)
    args = [np.concatenate([x, edges.ravel()]) for x, edges in zip(args, grid, strict=True)]
    compare(both, name, dtype, *args, within=2e-11)


@pytest.mark.parametrize(
    "name",
    [
        "gammainc",
        "betaincc",
        *[pytest.param(n, marks=pytest.mark.slow) for n in ("gammaincc", "betainc")],
    ],
)
def test_an_inverse_brackets_its_probability(device, rng, name):
    """SciPy's own inverses fail in the far tails, so its forward functions are the oracle."""
    forward, inverse = getattr(scipy.special, name), getattr(special, f"{name}inv")
    args, p = shapes(rng, ARGUMENTS[name] - 1), probabilities(rng)
    x, most = cw.to_numpy(inverse(*args, p)), 1 if ARGUMENTS[name] == 3 else np.inf
    nearby = [np.clip(x * (1 + side * 1e-10) + side * 1e-300, 0, most) for side in (-1, 1)]
    low, high = np.sort([forward(*args, each) for each in nearby], axis=0)
    assert np.all((low <= p * (1 + 1e-12)) & (p * (1 - 1e-12) <= high))
    edges = [*np.ones((ARGUMENTS[name] - 1, 6)) * [2, 2, 2, 2, 2, -1], [0, 1, -1, 2, np.nan, 0.5]]
    expected = getattr(scipy.special, f"{name}inv")(*edges)
    np.testing.assert_array_equal(cw.to_numpy(inverse(*edges)), expected)


@pytest.mark.parametrize("name", ["erf", "xlogy", "entr", "rel_entr", "erfc"])
def test_dtypes_shapes_and_numbers_follow_scipy(both, name):
    rest = ARGUMENTS[name] - 1
    # SciPy 1.18 gives float32 for these and beside a Python float, and 1.17 float64.
    narrow = ["bool", "int8", "float16"] if scipy.special.erf(True).dtype == float else []
    for dtype in *narrow, "int32", "float32":
        x = np.ones((2, 3), dtype)
        for other in x[0], np.float64(2), *[0.5] * bool(narrow):
            assert getattr(both, name)(*[other] * rest, x)
    for x in np.zeros((0, 3)), np.array(0.5), [0.25, 1], 2:
        assert getattr(both, name)(*[x] * (rest + 1))
    assert not getattr(both, name)(*[np.ones(2)] * (rest + 3))


def test_strided_and_broadcast_arguments_and_out(both, rng):
    x = rng.random((4, 6))
    assert both.run(lambda m, x: m.gammainc(x[:, :1], x.T[::2].T), x)
    assert both.run(lambda m, x: (m.erfc(x[0], out=x), x), x.copy())
    assert both.run(lambda m, x: (m.erfc(x, x), x), x.copy())
    assert not both.erfc(x, out=np.zeros(x.shape, int))


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32"])
@pytest.mark.parametrize("axis", [None, 0, -1, (0, 2)])
def test_sums_of_exponentials_follow_scipy(both, rng, dtype, axis):
    a = (rng.normal(size=(3, 4, 5)) * 30 + 500).astype(dtype)
    if dtype != "int32":
        a[0, 0, :], a[1, 1, 1], a[2, 2, :2] = -np.inf, np.inf, np.nan
    for x in a, a[:, 3:]:
        b = rng.choice([-2, -1, 1, 3], x.shape[1:]).astype(dtype)
        assert both.logsumexp(x, axis)
        assert both.logsumexp(x, axis, b=abs(b), keepdims=True)
    assert both.logsumexp(x, axis, b=b)
    assert both.logsumexp(x, axis, b=b, return_sign=True)
    assert both.softmax(x, axis)
    assert both.log_softmax(x, axis)


def test_logsumexp_keeps_small_terms_and_takes_empty_arrays(both):
    assert both.logsumexp(np.array([0, -50.0]))
    assert both.logsumexp(np.zeros((2, 0)), 1)
    assert both.logsumexp(3.0)
    assert both.logsumexp(np.array([1, np.inf]), b=np.array([1, 0]))
    assert both.logsumexp(np.ones(3), b=2)
    assert not both.logsumexp(np.ones(3), 1)
    assert not both.softmax(np.ones(0))
