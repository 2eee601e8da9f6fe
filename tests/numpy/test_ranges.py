"""Large arrays, which are fused, and values from the whole range of each dtype."""

import numpy
import pytest

import crosswire as cw
import crosswire.numpy as np
from crosswire.numpy.fusing import FUSED_FROM

EXACT = "frexp modf spacing fabs ldexp fmod fmax fmin heaviside"
ROUNDED = "cbrt exp2 deg2rad rad2deg logaddexp2"


def floats(dtype, seed):
    """Random bits, and the values at which a formula changes."""
    info = numpy.finfo(dtype)
    edges = [0, 1, 2, 0.5, numpy.inf, numpy.nan, info.max, info.tiny, info.smallest_subnormal]
    edges = numpy.array([*edges, 1 - info.epsneg, 2**14 * (1 - info.epsneg), 8, 27], dtype)
    rng = numpy.random.default_rng(seed)
    noise = numpy.frombuffer(rng.bytes(2000 * info.bits // 8), dtype)
    noise = numpy.where(numpy.isnan(noise), edges[5], noise)
    usual = rng.normal(0, 20, 1000).astype(dtype)
    return numpy.concatenate([rng.permutation([*edges, *-edges] * 20), noise, usual], dtype=dtype)


def compare_over_the_range(name, dtype):
    args = [floats(dtype, seed) for seed in range(getattr(numpy, name).nin)]
    if name == "ldexp":
        most = 3 * numpy.finfo(dtype).maxexp
        args[1] = numpy.random.default_rng(0).integers(-most, most, len(args[0]), "int32")
        args[1][:2] = numpy.iinfo("int32").min, numpy.iinfo("int32").max
    with numpy.errstate(all="ignore"):
        expected = getattr(numpy, name)(*args)
    with cw.fallback("error"):
        got = getattr(np, name)(*map(cw.asarray, args))
    info = numpy.finfo(dtype)
    slack = {} if name in EXACT.split() else {"rtol": 4 * info.eps, "atol": info.smallest_subnormal}
    if name == "logaddexp2":
        slack["atol"] = 2 * info.eps  # Its two terms cancel near 0.
    for ours, theirs in zip(
        *[x if type(x) is tuple else [x] for x in (got, expected)], strict=True
    ):
        numpy.testing.assert_allclose(cw.to_numpy(ours), theirs, strict=True, **{"rtol": 0} | slack)


@pytest.mark.parametrize("name", f"{EXACT} {ROUNDED}".split())
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("where", ["cpu", "reference"])
def test_a_ufunc_is_right_for_every_kind_of_float(name, dtype, where):
    with cw.use(where):
        compare_over_the_range(name, dtype)


@pytest.mark.slow
@pytest.mark.parametrize("name", f"{EXACT} {ROUNDED}".split())
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_it_is_so_on_opencl(name, dtype, described_gpu):
    with cw.use(described_gpu("plain")):
        compare_over_the_range(name, dtype)


@pytest.mark.parametrize("name", ["gcd", "lcm", "fmod", "bitwise_count"])
@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_a_ufunc_is_right_for_every_integer(name, dtype):
    info, rng = numpy.iinfo(dtype), numpy.random.default_rng(0)
    values = [info.min, info.max, 0, 1, 6, info.max - 1, -1 * bool(info.min)] * 30
    values += rng.integers(info.min, info.max, 200, dtype).tolist()
    args = [rng.permutation(numpy.array(values, dtype)) for _ in range(getattr(numpy, name).nin)]
    with numpy.errstate(all="ignore"), cw.use("cpu"):
        got, expected = getattr(np, name)(*args), getattr(numpy, name)(*args)
    numpy.testing.assert_array_equal(cw.to_numpy(got), expected, strict=True)


@pytest.mark.parametrize(("dtype", "most"), [("float32", 88), ("float64", 700)])
def test_the_bessel_function_is_accurate_on_both_sides_of_its_border(dtype, most):
    x = numpy.concatenate([numpy.linspace(-25, 25, 2001), [most]]).astype(dtype)
    expected = numpy.i0(x.astype(float))
    numpy.testing.assert_allclose(cw.to_numpy(np.i0(x)), expected, rtol=16 * numpy.finfo(dtype).eps)


@pytest.mark.parametrize(("name", "dtype"), [("add", "int32"), ("maximum", "float32")])
def test_long_ranges_are_folded_whole_wherever_they_start_and_end(name, dtype):
    rng = numpy.random.default_rng(0)
    x = rng.integers(-(2**31), 2**31, 3 * 128**2 + 130).astype(dtype)
    borders = numpy.add.outer([0, 128, 256, 128**2, 2 * 128**2, 3 * 128**2], [-1, 0, 1]).ravel()[1:]
    starts = rng.choice([*borders, len(x) - 1, *rng.integers(len(x), size=9)], 3000)
    with cw.use("cpu"), cw.fallback("error"):
        got = getattr(np, name).reduceat(x, starts, dtype=dtype)
    assert got.tolist() == getattr(numpy, name).reduceat(x, starts, dtype=dtype).tolist()


@pytest.mark.parametrize("name", ["minimum", "maximum"])
def test_extremes_at_few_places_count_every_value(name):
    rng = numpy.random.default_rng(0)
    values, places, expected = rng.normal(size=50_000), rng.integers(9, size=50_000), numpy.zeros(9)
    values[[0, 1001]] = numpy.nan
    with cw.use("cpu"), numpy.errstate(invalid="ignore"):
        getattr(np, name).at(got := np.zeros(9), places, values)
        getattr(numpy, name).at(expected, places, values)
    numpy.testing.assert_array_equal(cw.to_numpy(got), expected)


@pytest.mark.parametrize("condition", [1, 1e3, 1e7, 1e8, 1e10, 1e20])
@pytest.mark.parametrize("scale", [1, 1j, 1e-158, 1e170])
def test_least_squares_lose_no_more_digits_than_their_condition_takes(condition, scale):
    rng = numpy.random.default_rng(0)
    left, right = (
        numpy.linalg.qr(rng.normal(size=(m, 2 if condition > 1e16 else 8)))[0] for m in (300, 8)
    )
    a = left * numpy.geomspace(1, 1 / condition, left.shape[1]) @ right.T * scale
    b = a @ rng.normal(size=8)
    expected, _, rank, values = numpy.linalg.lstsq(a, b)
    got = [cw.to_numpy(x) for x in np.linalg.lstsq(cw.asarray(a, device="cpu"), b)]
    assert got[2] == rank
    assert abs(got[0] - expected).max() < 1e-14 * values[0] / values[rank - 1]
    assert abs(got[3] - values).max() < 1e-14 * values[0]


LARGE = """
[f(gappy, axis=1) for f in (np.nansum, np.nanmean, np.nanvar, np.nanmin, np.nanargmax)]
[np.nanstd(gappy, ddof=1), np.nancumsum(abs(gappy), 0), np.var(x, 0, where=x > 0), np.ptp(x, 1)]
[np.average(x, 1, abs(x[0])), np.nanquantile(gappy, [0.1, 0.77], 0), np.percentile(x, 40)]
[*np.histogram(x, 50), np.histogram(x, "auto")[0], np.histogram2d(x[0], x[1], 4)[0]]
[np.bincount(ids, abs(x.ravel())), np.digitize(x, [-1, 0, 2]), np.lexsort((ids, ids % 7))]
[*np.gradient(x, 0.5, edge_order=2), np.trapezoid(abs(x)), np.unwrap(x, period=40, discont=1)]
[np.interp(x, np.sort(x[0]), x[1]), np.convolve(x.ravel(), x[0, :9], "same")]
[np.polyval(x[0, :4], x), np.nanmedian(gappy, axis=1), np.add.reduceat(abs(x), [0, 9, 5], 1)]
[np.maximum.accumulate(x.ravel()), np.bitwise_xor.reduce(ids)]
[np.minimum.reduceat(x.ravel(), np.arange(0, x.size, 333)), np.hypot.reduce(x, 0)]
[np.add.at(y := np.zeros(99, x.dtype), ids, abs(x.ravel())) or y, np.maximum.at(y, ids, 400) or y]
[np.multiply.at(y := np.ones(10**6, x.dtype), ids[:99], 2) or y, np.isclose(x, gappy)]
[np.select([x > 1, x < 0], [x, -x], 7), np.choose(ids % 2, [ids, 5]), np.nan_to_num(gappy)]
[np.unpackbits(np.packbits(x > 0, 1), 1), np.sinc(x), np.cov(x[:5]), *np.triu_indices(200, 3)]
[np.linspace(x[0], x[1], 300), np.insert(x, ids[:9], 1, 1), np.pad(x, 3, "linear_ramp")]
[np.hanning(x.size), np.kaiser(x.size, 3), np.vander(x.ravel(), 3), np.dstack([x, gappy])]
[np.argwhere(x > 1), np.lcm(ids << 33, ids[::-1]), np.gcd(-ids, 12), np.float_power(abs(x), x)]
[np.place(y := x.copy(), x > 0, x[0]) or y, np.put(y := x.copy(), ids, 7) or y, np.inner(x, x[0])]
""".strip().splitlines()


@pytest.mark.parametrize("beta", [0, 4, 11.9, -24])
def test_a_long_kaiser_window_is_accurate(beta):
    with cw.use("cpu"):
        got = cw.to_numpy(np.kaiser(FUSED_FROM, beta))
    numpy.testing.assert_allclose(got, numpy.kaiser(FUSED_FROM, beta), rtol=1e-13)


def test_bits_are_packed_as_on_a_gpu(monkeypatch):
    monkeypatch.setattr("crosswire.numpy.fusing.BY_LINES", ())
    flags = numpy.random.default_rng(0).integers(-1, 2, (3, 21))
    for order in "big", "little":
        got = np.packbits(cw.asarray(flags, device="cpu"), 1, order)
        numpy.testing.assert_array_equal(cw.to_numpy(got), numpy.packbits(flags, 1, order))


def compare_large(line):
    rng = numpy.random.default_rng(0)
    x = rng.standard_normal((FUSED_FROM // 250 + 1, 251), "float32")
    arrays = {
        "x": x,
        "gappy": numpy.where(x > 1.5, numpy.nan, x),
        "ids": rng.integers(99, size=x.size),
    }
    ours = {name: cw.asarray(values, copy=True) for name, values in arrays.items()}
    expected = eval(line, {"np": numpy, **arrays})
    for _ in range(2):  # The second call replays a plan.
        with cw.fallback("error"):
            results = eval(line, {"np": np, **ours})
        for got, wanted in zip(results, expected, strict=True):
            assert got.dtype == wanted.dtype or not got.device.holds(wanted.dtype)
            numpy.testing.assert_allclose(cw.to_numpy(got), wanted, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize("line", LARGE)
def test_a_large_array_gives_numpys_result(line):
    with cw.use("cpu"):
        compare_large(line)


@pytest.mark.parametrize(
    "line",
    [*LARGE[2:4], *[pytest.param(line, marks=pytest.mark.slow) for line in LARGE[:2] + LARGE[4:]]],
)
def test_it_does_so_on_a_gpu_without_float64(line, described_gpu):
    with cw.use(described_gpu("bare")):
        compare_large(line)
