"""The conformance kit's cases hold under ``jit``, where each op is fused with what feeds it."""

import pytest

import crosswire as cw
from crosswire import testing
from crosswire.runtime.dispatch import EAGER

FUSED = ["sum", "mean", "var", "max", "softmax", "floor_divide", "astype", "scatter"]
QUICK = 4
CALLS_TO_REPLAY = 4


class Jitted(testing.Case):
    static = True

    def evaluate(self, arrays):
        if cw.device().backend == "reference":
            return super().evaluate(arrays)
        with EAGER.installed():
            try:
                return self.replayed(super().evaluate, dict(arrays))
            except cw.TraceError:  # A sparse matrix is built on the host, and then captured.
                names = self.prepare(arrays)
                return self.replayed(lambda _: self.conclude(names), {})

    def replayed(self, function, arrays):
        written = self.written

        @cw.jit(static=self.static)
        def fed(arrays, true):
            read = {k: cw.where(true, x, x) for k, x in arrays.items() if k not in written}
            return function(arrays | read)

        true, repeatable = cw.asarray(True), not (self.memory or written & set(arrays))
        for _ in range(CALLS_TO_REPLAY - 1 if repeatable else 0):
            fed(arrays, true)
        return fed(arrays, true)


class Recorded(Jitted):
    static = False


def failures(cases, device):
    # `nonzero` has a shape that depends on its data, which no trace can have.
    jitted = [Jitted(**vars(case)) for case in cases if case.op != "flatnonzero"]
    jitted += [Recorded(**vars(case)) for case in cases]
    outcomes = [testing.check(case, device) for case in jitted]
    return "\n\n".join(str(outcome) for outcome in outcomes if outcome.status == "failed")


def has_known_answer(case):
    return bool(case.raises) or not (case.expect is None or callable(case.expect))


KNOWN = [case for case in testing.cases() if has_known_answer(case)]


@pytest.mark.parametrize("op", dict.fromkeys(case.op for case in KNOWN))
def test_half_of_the_answers_that_are_known_in_closed_form_hold(device, op):
    assert not failures([case for case in KNOWN if case.op == op][::2], device)


@pytest.mark.parametrize("op", FUSED)
def test_some_cases_of_an_op_hold(device, op):
    cases = testing.cases(op)
    assert not failures(cases[:: -(len(cases) // QUICK + 1)], device)


@pytest.mark.slow
@pytest.mark.parametrize("op", testing.op_names())
def test_every_case_of_an_op_holds(device, op):
    assert not failures(testing.cases(op), device)


@pytest.mark.slow
def test_the_huge_cases_hold(device):
    assert not failures([case for case in testing.cases(full=True) if case.memory], device)
