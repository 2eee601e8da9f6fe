import numpy as np

from crosswire import lang


def powers(x, out):
    out[lang.local_id()] = lang.approximate_exp2(x[lang.local_id()])


def test_approximate_exp2_is_within_three_ulp_and_keeps_the_special_values(launched):
    x = np.array([*np.linspace(-125, 127, 60), 0, -np.inf, np.inf, np.nan], np.float32)
    _, out = launched(powers, 1, 64, x, np.zeros_like(x))
    np.testing.assert_allclose(out, np.exp2(x.astype(float)), rtol=3 * 2.0**-23)
