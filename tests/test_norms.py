"""Norms at the edges of a dtype's range. The conformance kit has the cases for one device."""

import numpy as np
import pytest

import crosswire as cw
from crosswire.functions import norms
from crosswire.functions.contractions import folded


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_three_sums_cover_every_exponent_and_any_mix_of_them(device, dtype):
    """A GPU takes this way for float32 too."""
    if np.dtype(dtype) not in device.info.dtypes:
        pytest.skip("the device has no such dtype")
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    least = info.minexp + (2 if device.info.subnormals else 20)
    tops = np.arange(least, info.maxexp - 2)[:, None]
    below = np.ldexp(rng.uniform(0.5, 1, (len(tops), 12)), -rng.integers(0, 16, (len(tops), 12)))
    below[:, 0], below[:, 1] = 1, np.ldexp(1.0, -rng.integers(0, 200, len(tops)))
    host = np.ldexp(below, tops).astype(dtype)
    result = cw.to_numpy(folded(norms._root_of_scaled_squares(host.dtype), cw.asarray(host)))
    expected = np.linalg.norm(np.ldexp(host.astype(np.float64), -tops), axis=1)
    np.testing.assert_allclose(np.ldexp(result, -tops[:, 0]), expected, rtol=4 * info.eps)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e20])
@pytest.mark.parametrize("order", [2, 3, -2])
def test_sharded_and_jitted_norms_are_right_over_any_axes(device, scale, order):
    host = (scale * np.random.default_rng(0).normal(size=(4, 5))).astype(np.float32)
    sharded = [cw.shard(host, [device, "reference"], axis, [1, 1]) for axis in (0, 1)]
    for axis in None, 0, 1:
        expected = np.linalg.vector_norm(host.astype(np.float64), axis=axis, ord=order)

        def norm(x, axis=axis):
            return cw.linalg.vector_norm(x, axis=axis, ord=order)

        jitted = cw.jit(norm)
        for result in *map(norm, sharded), *map(jitted, [cw.asarray(host), *sharded]):
            np.testing.assert_allclose(cw.to_numpy(result), expected, rtol=2e-6)
