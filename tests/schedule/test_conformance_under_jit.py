"""The conformance kit's cases hold under ``jit``, where each op is fused with what feeds it."""

import dataclasses

import pytest

import crosswire as cw
from crosswire import testing
from crosswire.runtime.dispatch import EAGER

FUSED = ["sum", "mean", "var", "max", "softmax", "floor_divide", "astype", "scatter"]
QUICK = 4


class Jitted(testing.Case):
    def evaluate(self, arrays):
        if cw.device().backend == "reference":
            return super().evaluate(arrays)

        def fed(arrays, true):
            read = {k: x for k, x in arrays.items() if k not in self.written}
            return self.eagerly(arrays | {k: cw.where(true, x, x) for k, x in read.items()})

        with EAGER.installed():
            try:
                return cw.jit(fed)(dict(arrays), cw.asarray(True))
            except cw.TraceError:  # The case reads values on the host.
                return self.eagerly(arrays)

    eagerly = testing.Case.evaluate


def failures(cases, device):
    jitted = [Jitted(**{f.name: getattr(c, f.name) for f in dataclasses.fields(c)}) for c in cases]
    outcomes = [testing.check(case, device) for case in jitted]
    return "\n\n".join(str(outcome) for outcome in outcomes if outcome.status == "failed")


@pytest.mark.parametrize("op", FUSED)
def test_some_cases_of_an_op_hold(device, op):
    cases = testing.cases(op)
    assert not failures(cases[:: -(len(cases) // QUICK + 1)], device)


@pytest.mark.slow
@pytest.mark.parametrize("op", testing.op_names())
def test_every_case_of_an_op_holds(device, op):
    assert not failures(testing.cases(op), device)
