"""Reductions over any axes: one kernel, and a second where rows are cut into parts."""

from functools import cache

from crosswire.plugin import Answer, Call, DType, Handle, Kernel, Spec, dtypes
from crosswire.plugin.accumulator import accumulator
from crosswire.plugin.layout import Loops, fits_int32, fold_reduction
from crosswire_sycl import grid, teams
from crosswire_sycl.compile import function, refusal, source
from crosswire_sycl.launch import is_brief, launcher
from crosswire_sycl.loops import SHUFFLED_STEPS, SMALL
from crosswire_sycl.opencl import LANES

MOST_STEPS = 2048
"""Of a lane in one part: a chain of 256 batches."""
STRIP = 64
"""Vectors of floats in a page."""
_ARITHMETIC = {"argmin": 4, "argmax": 4, "var": 4, "std": 4}
"""The reductions whose state is a struct, and what a step costs beyond a sum's."""
_FOLDS = {"any": "max", "all": "min"}


def kernel(call: Call) -> Answer:
    (x,), (out,), device = call.inputs, call.outputs, call.device
    if refused := refusal(device):
        return refused
    kept, reduced = fold_reduction(call)
    along = Loops(reduced.shape, (*reduced.strides, (0,) * len(reduced.shape)))
    types = (call.op.name, x.dtype, out.dtype, dtypes.int32 if fits_int32(call) else dtypes.int64)
    arithmetic = accumulator(*types)
    correction = arithmetic.real.type(call.params.get("correction", 0))
    if reduced.size in SHUFFLED_STEPS and len(reduced.shape) == 1 and x.size > SMALL:
        ((step,),) = reduced.strides
        layout = grid.plan(device.info, kept, light=True)
        code = _code("short.cl", *types)
        built = function(
            device,
            code,
            "reduce_short",
            LENGTH=reduced.size,
            NEIGHBOURS=step == 1,
            **layout.defines,
        )
        short = launcher(
            built,
            layout.groups,
            layout.group,
            2,
            correction,
            step,
            layout.constant,
            brief=is_brief(call),
        )
        return Kernel(short, "reduce short rows", capturable=True)

    demands = teams.Demands(MOST_STEPS, reduced.size, _ARITHMETIC.get(call.op.name, 0), STRIP)
    plan = teams.plan(device.info, kept, along, demands)
    built = function(
        device,
        _code("reduce.cl", *types),
        "reduce",
        STRIP=STRIP if device.info.kind == "cpu" else 1,
        **plan.defines,
    )
    reduce = launcher(
        built, plan.teams, plan.lanes, 2, correction, plan.constant, brief=is_brief(call)
    )
    name = "reduce across rows" if plan.across else "reduce along rows"
    if plan.parts == 1:
        return Kernel(reduce, name, capturable=True)

    rows, parts = Loops(kept.shape, kept.strides[1:]), Loops((plan.parts,), ((1,),))
    last = teams.plan(
        device.info,
        rows,
        parts,
        teams.Demands(plan.parts, 1),
        way=(False, 1 if device.info.kind == "cpu" else LANES),
    )
    built = function(device, _code("join.cl", *types), "join_parts", **last.defines)
    join = launcher(
        built,
        last.teams,
        last.lanes,
        2,
        correction,
        reduced.size,
        last.constant,
        brief=is_brief(call),
    )

    def run(x: Handle, out: Handle, states: Handle) -> None:
        reduce(x, states)
        join(states, out)

    states = Spec(device, dtypes.uint8, (kept.size * plan.parts * arithmetic.state_bytes,))
    return Kernel(run, f"{name}, in parts", capturable=True, scratch=(states,))


@cache
def _code(file: str, name: str, given: DType, result: DType, position: DType) -> str:
    join = ""
    if name not in _ARITHMETIC:
        join = teams.join_lanes(_FOLDS.get(name, name), dtypes.widened(result), "total")
    arithmetic = accumulator(name, given, result, position).source
    return f"{arithmetic}\n#define JOIN_TOTAL {join}\n{source(file)}"
