"""xarray computes on a Crosswire array through NumPy's functions, and never leaves its device."""

import numpy as np
import pytest

import crosswire as cw

xr = pytest.importorskip("xarray")

VALUES = np.random.default_rng(0).normal(size=(6, 5)).astype(np.float32)
VALUES[1, 2] = VALUES[4, 0] = np.nan


@pytest.mark.parametrize(
    "code",
    [
        *["rolling(t=3).mean()", "rolling(t=2, x=2, min_periods=1).sum()", "rolling(x=3).max()"],
        *[
            "rolling(t=3, center=True).std()",
            "rolling(t=2).construct('w')",
            "rolling(t=3).median()",
        ],
        *["shift(t=2)", "shift(x=-1, fill_value=0)", "roll(t=1)", "diff('t')", "cumsum('x')"],
        *["quantile(0.3, 't')", "quantile([0.1, 0.9])", "quantile(0.5, 'x', skipna=False)"],
        *["fillna(0)", "fillna(a.mean('t'))", "where(a > 0)", "dropna('t')", "clip(0, 1)"],
        *["median('x')", "std('t')", "argmax('t')", "count('x')", "pad(t=1, mode='reflect')"],
        *[
            "coarsen(t=2).mean()",
            "weighted(abs(a.fillna(1))).mean('t')",
            "integrate('x')",
            "differentiate('x')",
            "T",
            "median(skipna=False)",
        ],
    ],
)
def test_a_method_gives_numpys_result(code):
    def run(values):
        a = xr.DataArray(values, dims=("t", "x"), coords={"x": np.arange(5)})
        return eval(f"a.{code}", {"a": a})

    # xarray makes its own small arrays where new ones go.
    with cw.use("reference"), cw.fallback("error"):
        ours = run(cw.asarray(VALUES)).data
    assert str(ours.device) == "reference:0"
    np.testing.assert_allclose(cw.to_numpy(ours), run(VALUES).data, rtol=1e-5, strict=True)
