import numpy as np
import pytest

from crosswire import gpu, lang
from crosswire.lang.builder import Builder
from crosswire.lang.render import render
from crosswire.lang.signature import traced


def invert(x):
    x[lang.local_id()] = lang.approximate_reciprocal(x[lang.local_id()])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_approximate_reciprocal_is_within_three_ulp(launched, gpu_model, dtype):
    if dtype == "float64" and not gpu.limits(gpu_model).target.float64:
        pytest.skip("the device has no float64")
    x = (np.geomspace(1e-30, 1e30, 64) * (-1) ** np.arange(64)).astype(dtype)
    np.testing.assert_array_max_ulp(launched(invert, 1, 64, x)[0], 1 / x, 3)


@pytest.mark.parametrize("bits", [32, 64])
def test_an_approximate_reciprocal_needs_no_division_on_cuda(bits):
    dialect, x = gpu.dialects.cuda(75), gpu.Operand(0, np.dtype(f"float{bits}"))
    text = render(traced(invert, [x], {}, Builder(dialect.target, 64)), dialect).text
    assert f"rcp.approx.ftz.f{bits}" in text
    assert " / " not in text
