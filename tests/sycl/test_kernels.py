"""Shapes and strides that nobody chose, in the CPU device's own kernels and in a GPU's."""

import numpy as np
import pytest
import scipy.special

import crosswire as cw
from crosswire import testing
from crosswire.plugin import dtypes

FAMILIES = ("elementwise", "fused", "nn", "reduce", "scan", "index", "quant")


def views(seed, count, most_axes=3):
    """Float32 whole numbers, on the host and on the device, as the same random view of each."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        ndim = rng.integers(1, most_axes + 1)
        shape = np.exp(rng.dirichlet([0.7] * ndim) * rng.uniform(3, 13)).round().astype(int)
        host = rng.integers(-8, 9, shape).astype(np.float32)
        key = tuple(slice(None, None, int(rng.choice([1, 1, 1, 5]))) for _ in shape)
        order = tuple(rng.permutation(ndim).tolist())
        yield rng, host[key].transpose(order), cw.permute_dims(cw.asarray(host)[key], order)


@pytest.fixture(params=[0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 8))])
def seed(request):
    return request.param


def test_a_sum_takes_each_element_once(either, seed):
    for rng, host, x in views(seed, 30):
        axes = tuple(np.flatnonzero(rng.random(host.ndim) < 0.6).tolist())
        np.testing.assert_array_equal(cw.to_numpy(cw.sum(x, axis=axes)), host.sum(axes))


def test_argmax_finds_the_first_of_ties(either, seed):
    for rng, host, x in views(seed, 8, most_axes=2):
        axis = int(rng.integers(host.ndim))
        np.testing.assert_array_equal(cw.to_numpy(cw.argmax(x, axis=axis)), host.argmax(axis))


@pytest.mark.parametrize(("name", "length"), [("sum", 7), ("argmax", 12)])
def test_many_short_rows_are_reduced_by_a_work_item_each(sycl, name, length):
    host = np.random.default_rng(0).integers(-8, 9, (20_001, length + 1)).astype(np.float32)
    x, function = cw.asarray(host, device=sycl)[::-1, 1:], getattr(cw, name)
    right = getattr(np, name)(host[::-1, 1:], axis=1)
    np.testing.assert_array_equal(cw.to_numpy(function(x, axis=1)), right)
    if sycl.info.kind == "cpu":
        assert "short rows" in str(cw.explain(function, x, axis=1))


def test_a_tiny_complex_product_is_done_when_its_call_returns(sycl):
    from crosswire_sycl.device.card import card

    if sycl.info.kind != "cpu":
        pytest.skip("only a CPU runs kernels in the calling thread")
    host = np.arange(16).reshape(4, 4) * (1 + 2j)
    x = cw.asarray(host, device=sycl)
    product = x @ x
    assert (card(sycl).pending, card(sycl).brief) == (0, False)
    np.testing.assert_array_equal(cw.to_numpy(product), host @ host)


def test_a_running_sum_is_exact_on_whole_numbers(either, seed):
    for rng, host, x in views(seed, 12):
        axis = int(rng.integers(host.ndim))
        result = cw.to_numpy(cw.cumulative_sum(x, axis=axis))
        np.testing.assert_array_equal(result, host.cumsum(axis))


def test_softmax_is_that_of_scipy_along_any_axis(either, seed):
    for rng, host, x in views(seed, 10):
        axis = int(rng.integers(host.ndim))
        right = scipy.special.softmax(host.astype(np.float64), axis)
        np.testing.assert_allclose(cw.to_numpy(cw.nn.softmax(x, axis=axis)), right, rtol=1e-5)


def test_operands_of_different_layouts_meet_element_by_element(either, seed):
    for rng, host, x in views(seed, 15, most_axes=5):
        other = rng.normal(size=[n if rng.random() < 0.7 else 1 for n in host.shape]).astype("f")
        np.testing.assert_array_equal(cw.to_numpy(x - cw.asarray(other)), host - other)


def test_getting_and_setting_by_index_are_as_in_numpy(either, seed):
    for rng, host, x in views(seed, 10):
        axis = int(rng.integers(host.ndim))
        length = host.shape[axis]
        picks = rng.integers(-length, length, rng.integers(1, min(3 * length, 5000)))
        on_host, on_device = ((*[slice(None)] * axis, i) for i in (picks, cw.asarray(picks)))
        np.testing.assert_array_equal(cw.to_numpy(x[on_device]), host[on_host])
        values = rng.normal(size=host[on_host].shape).astype(np.float32)
        x[on_device], host[on_host] = cw.asarray(values), values
        np.testing.assert_array_equal(cw.to_numpy(x), host)


@pytest.mark.parametrize(("shape", "axis"), [((7, 300), 1), ((300, 40), 0), ((300_001,), 0)])
def test_a_program_of_many_passes_keeps_its_values_between_them(either, shape, axis):
    def formula(f, x):
        for _ in range(6):
            x = f("tanh", x)
            x = f("subtract", x, f("mean", x))
        return x

    right = host = np.random.default_rng(0).normal(1, 1, shape).astype(np.float32)
    for _ in range(6):
        right = np.tanh(right, dtype=np.float64)
        right -= right.mean(axis, keepdims=True)
    result = testing.fused(formula, cw.asarray(host), axis=axis)
    np.testing.assert_allclose(cw.to_numpy(result), right, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_device_on_dpnp_alone_conforms(library_only, family):
    testing.assert_conforms(library_only, family)


def test_a_device_without_float64_computes_in_float32(without_float64):
    x = cw.asarray([1, 2, 4], device=without_float64)
    mean = cw.mean(x)
    assert (mean.dtype, float(mean)) == (dtypes.float32, np.float32(7 / 3))
    with pytest.raises(cw.UnsupportedError, match="dtype=float32"):
        cw.asarray(np.ones(3), device=without_float64)


def test_dpnp_runs_where_own_kernels_cannot(library_only):
    x = cw.asarray(np.arange(6), dtype=cw.bfloat16, device=library_only)[::-1]
    explanation = str(cw.explain(cw.exp, cw.astype(x, cw.float32)))
    assert "dpnp.exp" in explanation
    assert "OpenCL C" in explanation
    assert (x * x).tolist() == [25, 16, 9, 4, 1, 0]


def test_dpnp_is_declined_where_it_is_wrong(library_only):
    x = cw.asarray([1.0, np.nan, 2.0, np.nan], device=library_only)
    with pytest.warns(cw.FallbackWarning):
        assert (float((x // 0.1)[0]), int(cw.argmax(x))) == (9, 1)
