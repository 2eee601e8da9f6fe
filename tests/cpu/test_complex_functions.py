"""Costly functions of many complex numbers run as loop programs."""

import numpy as np
import pytest

import crosswire as cw

FEW_ARE_MANY = """
    from crosswire import testing
    from crosswire_cpu.fused.complex_functions import FEWEST
    FEWEST.update(dict.fromkeys(FEWEST, 0))
    for op in {} or FEWEST:
        cases = [case for case in testing.cases(op, full={}) if "complex" in repr(case.inputs)]
        outcomes = [testing.check(case) for case in cases]
        assert all(outcome.status == "passed" for outcome in outcomes), outcomes
        assert any("loops" in route.kernel.name for each in outcomes for route in each.routes), op
"""


def test_they_conform(python):
    python(FEW_ARE_MANY.format(["divide", "sqrt", "exp", "log", "acos"], False))


@pytest.mark.slow
def test_all_conform_in_every_dtype_and_layout(python):
    python(FEW_ARE_MANY.format([], True), timeout=900)


def test_an_update_in_place_divides_each_element_once():
    host = np.random.default_rng(0).normal(size=2 * (2**19 + 7)).view(complex)
    z = cw.asarray(host, copy=True)
    (route,) = cw.explain(cw.divide, z, 3j).routes
    assert "loops" in route.kernel.name
    np.testing.assert_allclose(cw.to_numpy(z / 3j), host / 3j, rtol=1e-15)
    z /= 3j
    np.testing.assert_allclose(cw.to_numpy(z), host / 3j, rtol=1e-15)


def test_a_program_that_would_be_too_long_is_left_to_numpy():
    host = np.random.default_rng(0).normal(size=(5000, 5, 10)).view(complex)
    got = cw.asarray(host)[:, :4, :4] ** cw.asarray(host)[0, :4, :1]
    np.testing.assert_allclose(cw.to_numpy(got), host[:, :4, :4] ** host[0, :4, :1], rtol=1e-12)
