"""A call that is asked again with converted inputs is still one that its op's contract allows."""

import numpy as np
import pytest

import crosswire as cw
from crosswire import testing
from crosswire.plugin import Convert, Device, DeviceInfo, Kernel, NumpyBackend, Spec, dtypes
from crosswire.plugin.dtypes import HALVES, float16, float32, float64
from crosswire.runtime import routing
from crosswire.runtime.array import Abstract

ROUNDING = {"astype", "fused", "rope_angles", "quant_linear", "fused_product", "quant_rows"}
"""The ops whose contract lets a result be narrower than an input."""


class Plain(NumpyBackend):
    name = "plain"

    def __init__(self, working=float32):
        self.working = working

    def devices(self):
        return [DeviceInfo("NumPy without kernels")]

    def working_dtype(self, dtype):
        return dtypes.promote(dtype, self.working) if dtypes.kind(dtype) in "fc" else dtype


def plain(**options):
    backend = Plain(**options)
    return Device(backend, 0, *backend.devices())


def floats(specs):
    return [spec.dtype for spec in specs if not spec.scalar and dtypes.kind(spec.dtype) in "fc"]


def allowed(call):
    """What the modules of `crosswire.ops` promise about dtypes."""
    name, given, results = call.op.name, floats(call.inputs), floats(call.outputs)
    if name == "matmul":
        return len(set(given)) <= 1 and set(results) <= {*given, *map(dtypes.widened, given)}
    if call.op.family == "linalg" or name == "searchsorted":
        return len(set(given)) <= 1
    if name.endswith("attention"):
        return call.inputs[1].dtype == call.inputs[2].dtype
    if call.op.family == "quant":
        return {*given, *results} <= {*HALVES, float32}
    parts = [dtypes.real_of(dtype).itemsize for dtype in results]
    return name in ROUNDING or all(dtypes.real_of(d).itemsize <= n for d in given for n in parts)


@pytest.mark.parametrize(
    "working", [float32, pytest.param(float64, marks=pytest.mark.slow)], ids=str
)
def test_every_call_that_is_asked_again_keeps_its_contract(working):
    device, again = plain(working=working), []
    for case in testing.cases(full=True):
        samples = case.inputs.values()
        if case.raises or any(sample.layout != "dense" for sample in samples):
            continue
        specs = [Spec(device, dtypes.as_dtype(sample.dtype), sample.shape) for sample in samples]
        with cw.use(device):
            arrays = dict(zip(case.inputs, map(Abstract, specs), strict=True))
            routes = cw.explain(case.evaluate, arrays).routes
        for i, route in enumerate(routes):
            if route.kind == "convert":
                again.append(next(r.call for r in routes[i + 1 :] if r.call.op is route.call.op))
    assert {"matmul", "cumulative_sum", "sum", "sort", "add"} <= {call.op.name for call in again}
    assert {f"{call} gives {call.outputs}" for call in again if not allowed(call)} == set()


@pytest.mark.parametrize("answer", [None, float32, float64], ids=str)
@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: x @ x,
        lambda xp, x: xp.sum(x, axis=0, dtype=float16),
        lambda xp, x: xp.cumulative_sum(x, axis=0),
        lambda xp, x: xp.cumulative_prod(x, axis=1, include_initial=True),
    ],
)
def test_a_hook_that_leaves_float16_out_never_has_to_write_it(function, answer, monkeypatch):
    written = []

    def hook(call, declined):
        if call.op.family not in ("matmul", "reduce", "scan"):
            return "", None
        if call.inputs[0].dtype == float16:
            return "test", answer and Convert(*[spec.dense(answer) for spec in call.inputs])

        def run(*handles):
            written.append(handles[-1].dtype)
            handles[-1][...] = call.op.library(np, call)(*handles[:-1])

        return "test", Kernel(run)

    monkeypatch.setattr(routing, "_best_answer", hook)
    host = np.arange(9, dtype=float16).reshape(3, 3)
    result = function(cw, cw.asarray(host, device=plain()))
    np.testing.assert_array_equal(cw.to_numpy(result), function(np, host), strict=True)
    assert written == [answer or float32]
