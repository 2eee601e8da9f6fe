"""Each arithmetic and each schedule of the scan, and map-reduces beyond a plain running sum."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.gpu import scan
from crosswire.gpu.common.map_reduce import MapReduce, Reduction
from crosswire.plugin.dtypes import float32, int64
from crosswire.plugin.program import Builder, Step

on_one_model = pytest.mark.parametrize("gpu_model", ["narrow"], indirect=True)
in_each_arithmetic = pytest.mark.parametrize(
    ("gpu_model", "fast_float64"), [("wide", True), ("bare", False)], indirect=["gpu_model"]
)


def routed(name, function, x, axis):
    (route,) = cw.explain(function, cw.asarray(x), axis=axis).routes
    assert route.kernel.name == name
    return cw.to_numpy(function(cw.asarray(x), axis=axis))


@in_each_arithmetic
@pytest.mark.parametrize(
    ("shape", "axis", "name"),
    [((100_003,), 0, "scan in parts"), ((40, 2001), 1, "scan"), ((9001, 3), 0, "scan in parts")],
)
def test_float32_sums_are_rounded_only_once(small_gpu, fast_float64, shape, axis, name):
    small_gpu(fast_float64=fast_float64)
    # These have 24 bits and their sums 41, which both a float64 and a pair of float32 hold.
    x = np.random.default_rng(0).integers(0, 2**24, shape).astype(float32)
    right = np.cumsum(x, axis, float).astype(float32)
    np.testing.assert_array_equal(routed(name, cw.cumulative_sum, x, axis), right)


@in_each_arithmetic
def test_a_sum_keeps_negative_zeros_and_infinite_components(small_gpu, fast_float64):
    small_gpu(fast_float64=fast_float64)
    x = np.full(3000, complex(-0.0, 1), np.complex64)
    x[2000] = np.inf
    got = routed("scan", cw.cumulative_sum, x, 0)
    assert got.tobytes() == np.cumsum(x).tobytes()


@in_each_arithmetic
def test_a_product_comes_back_from_beyond_the_range(small_gpu, fast_float64):
    small_gpu(fast_float64=fast_float64)
    # Stretches of moderate factors alternate with stretches that need exponents of their own.
    rng = np.random.default_rng(0)
    rises = rng.integers(-1, 2, (500, 50)) * rng.choice([1, 126], (500, 1))
    exponents = np.concatenate([rises, -rises[:, ::-1]], axis=1).ravel()
    got = routed("scan in parts", cw.cumulative_prod, np.ldexp(float32.type(-1), exponents), 0)
    with np.errstate(over="ignore"):
        right = np.ldexp(np.resize(np.array([-1, 1], float32), got.size), np.cumsum(exponents))
    np.testing.assert_array_equal(got, right)


@on_one_model
@pytest.mark.parametrize(
    ("shapes", "axis", "name"),
    [
        ([(70, 1), (1, 131)], 1, "scan"),
        ([(131, 70), (70,)], 0, "scan"),
        ([(50_001,), (50_001,)], 0, "scan in parts"),
    ],
)
def test_two_scans_of_computed_values_feed_an_epilogue(small_gpu, run_loops, shapes, axis, name):
    small_gpu()
    rng = np.random.default_rng(0)
    a, b = (rng.choice([-3, -1, 2, 5], shape).astype(float32) for shape in shapes)
    f, g = Builder([float32] * 2), Builder([float32] * 4)
    program = MapReduce(
        f.finish(f("multiply", 0, 1), f("sign", 0)),
        (Reduction("sum", float32), Reduction("prod", float32)),
        g.finish(
            g("subtract", 2, 1), g("multiply", g.cast(3, int64), g.add(Step("index", (), int64)))
        ),
    )
    a_all, b_all = np.broadcast_arrays(a, b)
    found, (sums, signed) = run_loops(scan.of_loops, program, [a, b], (axis,), a_all.shape)
    assert found == name
    np.testing.assert_array_equal(sums, np.cumsum(a * b, axis) - b_all)
    index = np.arange(a_all.size).reshape(a_all.shape)
    np.testing.assert_array_equal(signed, np.cumprod(np.sign(a_all), axis) * index)
