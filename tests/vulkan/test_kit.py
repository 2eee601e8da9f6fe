"""The conformance kit, on the driver as it is and with its optional features masked off."""

import random

import pytest

from crosswire import testing


def assert_on_the_device(cases, device):
    outcomes = [testing.check(case, device) for case in cases]
    assert not "\n\n".join(str(outcome) for outcome in outcomes if outcome.status == "failed")
    assert {name for outcome in outcomes for name in outcome.on_host} <= {"eig", "eigvals"}
    assert any(outcome.status == "passed" for outcome in outcomes)


@pytest.mark.parametrize("op", testing.op_names())
def test_each_op_conforms(vulkan, op):
    assert_on_the_device(testing.cases(op), vulkan)


@pytest.mark.parametrize("share", [12, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("part", range(4))
def test_one_case_in_so_many_conforms_on_each_model(each_model, part, share):
    cases = list(testing.cases())
    random.Random(each_model.info.integrated).shuffle(cases)
    assert_on_the_device(cases[part :: 4 * share], each_model)
