"""Reductions over any axes: one kernel, and a second where rows are cut into parts."""

from functools import cache

from crosswire.plugin import Answer, Call, DType, Handle, Kernel, Spec, dtypes
from crosswire.plugin.accumulator import accumulator
from crosswire.plugin.layout import Loops, fits_int32, fold_reduction
from crosswire_sycl import teams
from crosswire_sycl.compile import function, refusal, source
from crosswire_sycl.launch import launcher
from crosswire_sycl.loops import KNOWN_STEPS

LIMITS = teams.Limits(steps=2048, parts=2**31, strip=64)
"""A chain of 256 batches, and strips as wide as a page of floats."""
_FOLDS = {"any": "max", "all": "min"} | {name: name for name in ("sum", "mean", "min", "max")}


def kernel(call: Call) -> Answer:
    (x,), (out,), device = call.inputs, call.outputs, call.device
    if refused := refusal(device):
        return refused
    kept, reduced = fold_reduction(call)
    along = Loops(reduced.shape, (*reduced.strides, (0,) * len(reduced.shape)))
    types = (call.op.name, x.dtype, out.dtype, dtypes.int32 if fits_int32(call) else dtypes.int64)
    arithmetic = accumulator(*types)
    correction = arithmetic.real.type(call.params.get("correction", 0))
    short = reduced.size == 1 or (reduced.size in KNOWN_STEPS and reduced.strides[0] == (1,))
    plan = teams.plan(device.info, kept, along, LIMITS._replace(parts=1) if short else LIMITS)
    defines = plan.defines
    if plan.across and short:
        defines["SHORT"] = reduced.size
    elif plan.across:
        defines["STRIP"] = LIMITS.strip if device.info.kind == "cpu" else 1
    built = function(device, _code("reduce.cl", *types), "reduce", **defines)
    reduce = launcher(built, plan.groups, plan.group, 2, correction, plan.constant)
    name = "reduce across rows" if plan.across else "reduce along rows"
    if plan.parts == 1:
        return Kernel(reduce, name, capturable=True)

    rows, parts = Loops(kept.shape, kept.strides[1:]), Loops((plan.parts,), ((1,),))
    last = teams.plan(device.info, rows, parts, teams.Limits(plan.parts, 1, strip=0))
    built = function(device, _code("join.cl", *types), "join_parts", **last.defines)
    join = launcher(built, last.groups, last.group, 2, correction, reduced.size, last.constant)

    def run(x: Handle, out: Handle, states: Handle) -> None:
        reduce(x, states)
        join(states, out)

    states = Spec(device, dtypes.uint8, (plan.rows * plan.parts * arithmetic.state_bytes,))
    return Kernel(run, f"{name}, in parts", capturable=True, scratch=(states,))


@cache
def _code(file: str, name: str, given: DType, result: DType, position: DType) -> str:
    join = "JOIN_LANES(State, total, join(a, b))"
    if name in _FOLDS:
        join = teams.join_lanes(_FOLDS[name], dtypes.widened(result), "total")
    arithmetic = accumulator(name, given, result, position).source
    return f"{arithmetic}\n#define JOIN_TOTAL {join}\n{source(file)}"
