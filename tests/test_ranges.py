"""Results at the ends of a dtype's range, by the routes that the conformance kit does not take."""

import ml_dtypes
import numpy as np
import pytest

import crosswire as cw
from crosswire.kernels.moments import MODERATE

FAR = [np.nan, np.inf, -np.inf, 1e30, -1e30, -0.9, 100.5]


def halves(device, values, dtype):
    return cw.shard(np.asarray(values, dtype), [device, "reference"], weights=[1, 1])


@pytest.mark.parametrize("source", [ml_dtypes.bfloat16, "f4", ">f8", np.longdouble])
@pytest.mark.parametrize("target", ["int8", "uint8", "int32", "int64", "uint64"])
def test_host_floats_saturate_on_their_way_to_a_device(device, source, target):
    host, (low, high) = np.array(FAR, source), (np.iinfo(target).min, np.iinfo(target).max)
    right = [0, high, low, high, low, 0, 100]
    assigned = cw.zeros(len(FAR), dtype=target)
    assigned[...] = host
    assert cw.to_numpy(cw.asarray(host, dtype=target)).tolist() == right
    assert cw.to_numpy(assigned).tolist() == right
    assert [int(cw.asarray(host[i, ...], dtype=target)) for i in range(len(FAR))] == right


def test_complex_host_values_saturate_after_numpys_warning(device):
    with pytest.warns(np.exceptions.ComplexWarning):
        x = cw.asarray(np.array(FAR) + 1j, dtype=cw.int8)
    assert cw.to_numpy(x).tolist() == [0, 127, -128, 127, -128, 0, 100]


def test_floats_saturate_through_indices_and_in_parts(device):
    x, right = cw.zeros(7, dtype=cw.int8), [0, 127, -128, 127, -128, 0, 100]
    x[cw.arange(7)] = cw.asarray(FAR, dtype=cw.float32)
    assert cw.to_numpy(x).tolist() == right
    assert cw.to_numpy(cw.astype(halves(device, FAR, "f4"), cw.int8)).tolist() == right


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex64"])
@pytest.mark.parametrize(
    ("factors", "right"),
    [
        ([4] * 500 + [0.25] * 500, 1),
        ([0.25] * 500 + [-4] * 499 + [2], -0.5),
        (range(1000), 0),
        ([0.25] * 1000, 0),
        ([2, 3, 4, 5], 120),
    ],
)
def test_a_product_of_parts_is_right_where_theirs_are_out_of_range(device, dtype, factors, right):
    assert cw.prod(halves(device, factors, dtype)) == right


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize(
    ("name", "scale"),
    [("std", 3e20), ("std", 3e-25), ("std", 3e38), ("var", 1.5e19), ("mean", 3e38)],
)
def test_moments_of_parts_are_right_at_any_scale(device, dtype, name, scale):
    host = (scale * np.random.default_rng(0).choice([-1, 0.9, 1, 1], (101, 3))).astype(dtype)
    result = getattr(cw, name)(halves(device, host, dtype), axis=0)
    right = getattr(host.astype(complex), name)(axis=0)
    np.testing.assert_allclose(cw.to_numpy(result), right, rtol=1e-5)


@pytest.mark.parametrize("scale", [3e20, 3e-25, 3e38])
def test_norms_across_parts_are_right_at_any_scale(device, scale):
    host = np.random.default_rng(0).uniform(-0.2, 1, 100)
    x = halves(device, scale * host, "float32")
    results = [cw.to_numpy(norm(x, eps=0.0)) for norm in (cw.nn.rms_norm, cw.nn.layer_norm)]
    right = host / np.sqrt(np.mean(host**2)), (host - host.mean()) / host.std()
    np.testing.assert_allclose(results, right, atol=1e-5)


@pytest.mark.parametrize("name", sorted(MODERATE))
@pytest.mark.parametrize("overwritten", [False, True])
def test_a_fused_mean_is_right_after_an_op_that_shrinks_its_values(device, name, overwritten):
    def mean(x):
        y = cw.atan2(x, x) if name == "atan2" else getattr(cw.nn if "soft" in name else cw, name)(x)
        if overwritten:
            y[8:] = 3e38
        return cw.mean(y) + 1

    size = 0.9 if name in ("acos", "asin", "atanh") else 3e38
    x = cw.full(64, size, dtype=cw.float32)
    assert np.isfinite(right := float(mean(x)))
    assert float(cw.jit(mean)(x)) == pytest.approx(right, rel=1e-5)
