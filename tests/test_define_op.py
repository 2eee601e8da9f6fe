"""Ops that a package defines for itself."""

import numpy as np
import pytest

import crosswire as cw
from crosswire import testing
from crosswire.plugin import define_op
from crosswire.plugin.call import OPS


@pytest.fixture
def blend():
    def samples():
        x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
        return [(x, x[::-1]), (x, x, 0.25, {"power": 2})]

    @define_op("blend", samples=samples)
    def blend(x, y, share=0.5, *, power=1):
        return (x * share + y * (1 - share)) ** power

    yield blend
    del OPS["blend"]


def test_a_new_op_runs_by_its_definition_on_any_device(device, blend):
    x, y = (cw.full(2, value, dtype=cw.float32) for value in (2, 6))
    assert blend(x, y, 0.25, power=2).tolist() == [25, 25]
    assert cw.explain(blend, x, y).routes[0].kind == "portable"


def test_a_kernel_sees_one_call_however_the_arguments_are_written(blend):
    x = cw.ones(2, device="reference")
    ways = [((x, x), {}), ((x,), {"y": x}), ((x, x, 0.5), {"power": 1})]
    calls = {repr(cw.explain(blend, *args, **named).routes[0].call) for args, named in ways}
    assert calls == {"blend(float64[2], float64[2], float64 scalar, power=1) on reference:0"}


def test_the_kit_makes_the_calls_of_its_samples_that_a_user_would(blend):
    outcomes = [testing.check(case, "reference") for case in testing.cases("blend")]
    assert {outcome.status for outcome in outcomes} == {"passed"}
    calls = [outcome.routes[0].call for outcome in outcomes]
    assert {(len(call.inputs), call.params["power"]) for call in calls} == {(3, 1), (3, 2)}


def test_a_numpy_array_is_refused_by_name(blend):
    with pytest.raises(TypeError, match="blend needs a Crosswire array, not ndarray"):
        blend(np.ones(2), np.ones(2))


def test_the_name_of_one_of_crosswires_ops_cannot_be_taken():
    with pytest.raises(ValueError, match="'add' is taken"):
        define_op("add")(lambda x: x)
