"""Reductions on the CPU device: one kernel, and a second where rows are cut into parts."""

from collections.abc import Callable
from functools import cache

from crosswire.kernels.launches import Extent
from crosswire.kernels.moments import are_short
from crosswire.plugin import Answer, Call, DType, Handle, Kernel, Spec, dtypes
from crosswire.plugin.layout import Loops, fits_int32, fold_reduction
from crosswire_sycl.common import grid, teams
from crosswire_sycl.common.loops import SHUFFLED_STEPS, SMALL, VECTOR_STEPS
from crosswire_sycl.common.sources import Defines, function, source
from crosswire_sycl.device.launch import Constant, is_brief, launcher
from crosswire_sycl.reduce.accumulator import FOLDED_BY, accumulator

MOST_STEPS = 2048
"""Of a lane in one part: a chain of 256 batches."""
BATCH = 8
"""The elements that a lane joins before its total takes them. ``reduce.cl`` is written for 8."""
STRIP = 64
"""Vectors of floats in a page."""
LONGEST_SHUFFLED = SHUFFLED_STEPS[-1]
LONGEST_SINGLY = 12
"""From ``max``, ``argmax`` and ``var`` of 2^23 floats. A longer row fills most of a team."""
SUMMED_SINGLY_BYTES = 32
"""A team joins real sums so cheaply that it wins from here on."""
MANY_ROWS = 2**14
"""Fewer take under 20 µs either way, which is not worth a build for each length."""
_ARITHMETIC = {"argmin": 4, "argmax": 4, "var": 4, "std": 4}
"""The reductions whose state is a struct, and what a step costs beyond a sum's."""


def kernel(call: Call) -> Answer:
    kept, reduced = fold_reduction(call)
    reduction = _Reduction(call)
    if len(reduced.shape) == 1 and reduced.size <= _longest_short_row(call, kept):
        return _short_rows(reduction, kept, reduced)
    return _by_teams(reduction, kept, reduced)


class _Reduction:
    """Launches a call's kernels. Their parameters start with two arrays and the correction."""

    def __init__(self, call: Call) -> None:
        position = dtypes.int32 if fits_int32(call) else dtypes.int64
        self.device, self.name, self._brief = call.device, call.op.name, is_brief(call)
        (x,), (out,) = call.inputs, call.outputs
        short = self.name == "mean" and are_short(out.size, x.size // out.size)
        self._types = (self.name, x.dtype, out.dtype, position, short)
        self.arithmetic = accumulator(*self._types)
        self._correction = self.arithmetic.real.type(call.params.get("correction", 0))

    def launcher(
        self, name: str, defines: Defines, groups: Extent, group: Extent, *constants: Constant
    ) -> Callable[..., None]:
        built = function(self.device, _code(name, *self._types), name, contract=True, **defines)
        return launcher(built, groups, group, 2, self._correction, *constants, brief=self._brief)


def _longest_short_row(call: Call, kept: Loops) -> int:
    """Up to this length a work-item takes a whole row, in a kernel that is built for the length."""
    dtype, apart = call.inputs[0].dtype, kept.strides[0][-1] not in VECTOR_STEPS
    if not apart or kept.size < MANY_ROWS:
        return LONGEST_SHUFFLED if kept.size > SMALL else 0
    if call.op.name in ("sum", "mean") and dtype.kind != "c":
        return min(LONGEST_SINGLY, SUMMED_SINGLY_BYTES // dtype.itemsize)
    return LONGEST_SINGLY


def _short_rows(reduction: _Reduction, kept: Loops, reduced: Loops) -> Kernel:
    singly, ((step,),) = reduced.size > LONGEST_SHUFFLED, reduced.strides
    plan = grid.plan(reduction.device, kept, light=not singly)
    defines = plan.defines | {"LENGTH": reduced.size, "NEIGHBOURS": step == 1, "SINGLY": singly}
    defines["SEVERAL"] = reduced.size
    run = reduction.launcher("reduce_short", defines, plan.groups, plan.group, step, plan.constant)
    return Kernel(run, "reduce short rows", capturable=True)


def _by_teams(reduction: _Reduction, kept: Loops, reduced: Loops) -> Kernel:
    device, count = reduction.device, reduced.size
    along = Loops(reduced.shape, (*reduced.strides, (0,) * len(reduced.shape)))
    demands = teams.Demands(MOST_STEPS, count, _ARITHMETIC.get(reduction.name, 0), STRIP)
    plan = teams.plan(device, kept, along, demands)
    defines = plan.defines | {"STRIP": STRIP, "SEVERAL": BATCH}
    reduce = reduction.launcher("reduce", defines, plan.teams, plan.lanes, plan.constant)
    name = "reduce across rows" if plan.across else "reduce along rows"
    if plan.parts == 1:
        return Kernel(reduce, name, capturable=True)

    rows, parts = Loops(kept.shape, kept.strides[1:]), Loops((plan.parts,), ((1,),))
    last = teams.plan(device, rows, parts, teams.Demands(parts=1), teams.Way(False, 1))
    join = reduction.launcher(
        "reduce_parts", last.defines, last.teams, last.lanes, count, last.constant
    )

    def run(x: Handle, out: Handle, states: Handle) -> None:
        reduce(x, states)
        join(states, out)

    nbytes = kept.size * plan.parts * reduction.arithmetic.state_bytes
    states = Spec(device, dtypes.uint8, (nbytes,))
    return Kernel(run, f"{name}, in parts", capturable=True, scratch=(states,))


@cache
def _code(kernel: str, name: str, given: DType, result: DType, position: DType, short: bool) -> str:
    join = ""
    if name not in _ARITHMETIC:
        join = teams.join_lanes(FOLDED_BY.get(name, name), dtypes.widened(result), "sum")
    arithmetic = accumulator(name, given, result, position, short).source
    return f"{arithmetic}\n#define JOIN_TOTAL(sum) {join}\n{source(f'reduce/{kernel}.cl')}"
