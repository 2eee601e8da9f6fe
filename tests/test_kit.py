"""The conformance kit itself. tests/plugins/test_planted_faults.py shows that it catches faults."""

import json

import numpy as np
import pytest

import crosswire as cw
from crosswire import testing
from crosswire.cli import common, main
from crosswire.plugin import Device, DeviceInfo, NumpyBackend, dtypes
from crosswire.plugin.call import OPS
from crosswire.testing import Case, Sample
from crosswire.testing.samples import LAYOUTS


def test_every_op_has_a_case_that_reaches_it():
    reached = set()
    for case in testing.cases():
        if case.op not in reached and not case.memory:
            routes = testing.check(case, "reference").routes
            reached |= {case.op} & {route.call.op.name for route in routes}
    assert {name for name, op in OPS.items() if op.family != "custom"} - reached == set()


def test_the_default_cases_have_every_dtype_and_every_layout_between_them():
    samples = [sample for case in testing.cases() for sample in case.inputs.values()]
    assert {str(sample.dtype) for sample in samples} == set(map(str, dtypes.ALL))
    assert {sample.layout for sample in samples} == set(LAYOUTS)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_sample_holds_its_values_in_its_layout_and_its_repr_makes_it_again(layout):
    sample = Sample(cw.float32, (3, 4, 5), layout=layout, seed=3)
    x = eval(repr(sample)).array("reference")
    np.testing.assert_array_equal(cw.to_numpy(x), sample.host())
    assert x._spec.contiguous == (layout in ("dense", "offset"))
    assert (x._offset % 2 == 1) == (layout in ("offset", "reversed"))


@pytest.mark.parametrize(
    ("value", "options", "status"),
    [
        (1 + 2**-23, {"expect": 1}, "failed"),
        (1 + 2**-21, {"expect": 1, "slack": 4}, "passed"),
        (1 + 2**-20, {"expect": 1, "slack": 4}, "failed"),
        (1 + 2**-20, {"expect": 1, "slack": 4, "scale": 1}, "passed"),
        (np.nan, {"expect": 1, "slack": 4}, "failed"),
        (1, {"expect": np.nan, "slack": 4}, "failed"),
        (1, {"expect": np.inf, "slack": 4}, "failed"),
        (np.inf, {"expect": np.finfo("f").max, "slack": 4}, "failed"),
        (0.0, {"expect": -0.0}, "passed"),
        (0.0, {"expect": -0.0, "signed_zeros": True}, "failed"),
        (1, {"raises": IndexError}, "failed"),
    ],
)
def test_a_result_may_be_off_by_its_cases_slack_and_no_more(value, options, status):
    case = Case("positive", "+x", {"x": Sample("float32", (2,), value)}, **options)
    assert testing.check(case, "reference").status == status


@pytest.mark.parametrize(
    ("given", "right", "usually", "without_subnormals"),
    [
        ([0, 1], [1e-40, 1], "failed", "skipped"),
        ([1e-40, 1], [1e-40, 1], "passed", "skipped"),
        ([0, 1], [1e-40, 2], "failed", "failed"),
        ([0, 1], [1.2e-38, 1], "failed", "failed"),
        ([2e-38, 1], [1e-40, 1], "failed", "failed"),
    ],
)
def test_a_lack_of_subnormal_numbers_is_never_a_pass_and_excuses_nothing_else(
    given, right, usually, without_subnormals
):
    x = Sample("float32", (2,), f"np.array({given})")
    case = Case("positive", "+x", {"x": x}, expect=np.array(right, np.float32))
    flushing = Device(cw.device("reference").runtime, 0, DeviceInfo("flushing", subnormals=False))
    assert testing.check(case, "reference").status == usually
    assert testing.check(case, flushing).status == without_subnormals


def test_a_device_without_float64_skips_those_cases_and_passes_the_others():
    single = tuple(d for d in dtypes.ALL if d not in (dtypes.float64, dtypes.complex128))

    class Single(NumpyBackend):
        name = "single"

        def devices(self):
            return [DeviceInfo("without float64", dtypes=single)]

    device = Device(Single(), 0, *Single().devices())
    outcomes = [
        testing.check(case, device)
        for case in testing.cases("astype", "sqrt", "var", "vector_norm")
    ]
    assert [str(outcome) for outcome in outcomes if outcome.status == "failed"] == []
    assert any("has no float64" in outcome.reason for outcome in outcomes)


@pytest.mark.parametrize("line", ["check summ", "check sum -k absent", "ops summ"])
def test_asking_for_no_case_is_an_error_and_not_a_pass(line, capsys):
    assert main([*line.split(), "--device", "Reference, "]) == 1
    assert capsys.readouterr().err.startswith(("crosswire: no op ", "crosswire: no case "))


def test_check_counts_what_the_host_ran_apart_from_passes(monkeypatch, capsys):
    class WithoutSum(NumpyBackend):
        name = "partial"

        def devices(self):
            return [DeviceInfo("without a sum")]

        def declines(self, call):
            return "it is left out" if call.op.name == "sum" else None

    device = Device(WithoutSum(), 0, *WithoutSum().devices())
    monkeypatch.setattr(common, "chosen_devices", lambda args: [device])
    line = ["check", "sum", "negative", "-k", "float32"]
    assert main([*line, "--json"]) == 0
    (report,) = json.loads(capsys.readouterr().out)
    passed, hosted = report["passed"], report["ran_on_host"]
    chosen = [case for case in testing.cases("sum", "negative") if "float32" in str(case)]
    assert passed and hosted and passed + hosted == len(chosen) and report["on_host"] == ["sum"]
    assert main(line) == 0
    assert f"{passed} passed, {hosted} ran on the host; the host ran sum" in capsys.readouterr().out
