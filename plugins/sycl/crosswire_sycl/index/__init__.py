"""Getting and setting through integer arrays."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from crosswire.kernels import cgen
from crosswire.plugin import Answer, Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import broadcast_strides, fold, memory_order
from crosswire.plugin.spec import row_major
from crosswire_sycl.common import grid, teams
from crosswire_sycl.common.loops import VECTOR_STEPS
from crosswire_sycl.device.compile import Defines, function, refusal, source
from crosswire_sycl.device.launch import Constant, Extent, in_turn, is_brief, launcher, reporting
from crosswire_sycl.device.opencl import LANES
from crosswire_sycl.index import segments

FEW_PICKS = 64
"""Up to here, a GPU's team is through them in the time of two more launches."""
SHORTEST_RUN = 256
"""Of a slice's elements, that one core of a CPU takes, so that few cache lines are shared."""


def kernel(call: Call) -> Answer:
    build = {"gather": _gather, "scatter": _scatter, "segment_sum": segments.kernel}
    return refusal(call.device) or build[call.op.name](call) if call.op.name in build else None


class _Selection:
    """The operands of ``index.cl``, over the shape of ``other``, which is the selected one."""

    def __init__(self, call: Call, other: Spec, indices: Sequence[Spec]) -> None:
        x, first = call.inputs[0], call.params["axis"]
        last, after = first + len(indices), x.ndim - first - len(indices)
        self.call, self.shape = call, other.shape
        self.picks = range(first, other.ndim - after)
        picked = other.shape[first : other.ndim - after]
        across_picks = [*(broadcast_strides(index, picked) for index in indices), row_major(picked)]
        *of_indices, self.number = [(0,) * first + s + (0,) * after for s in across_picks]
        within = (*x.strides[:first], *[0] * len(picked), *x.strides[last:])
        self.strides = [within, other.strides, *of_indices]
        self.count, self.places = math.prod(picked), math.prod(x.shape[first:last])
        self.axes = np.array(x.shape[first:last] + x.strides[first:last], np.int64)
        types = [f"X({k}, {cgen.ctype(index.dtype)})" for k, index in enumerate(indices)]
        self._defines: Defines = {
            "Element": "uint4" if x.dtype.itemsize == 16 else f"u{8 * x.dtype.itemsize}",
            "AXES": len(indices),
            "INDICES(X)": " ".join(types),
        }

    def launcher(
        self,
        name: str,
        defines: Defines,
        groups: Extent,
        group: Extent,
        *constants: Constant,
    ) -> Callable[..., None]:
        call, defines = self.call, self._defines | defines
        built = function(call.device, source(f"index/{name}.cl"), name, contract=True, **defines)
        operands = len(call.inputs) + (name != "scatter") + 1
        run = launcher(built, groups, group, operands, *constants, brief=is_brief(call))
        return reporting(call.device, run)


def _gather(call: Call) -> Kernel:
    selection, info = _Selection(call, call.outputs[0], call.inputs[1:]), call.device.info
    loops = fold(selection.shape, selection.strides)
    plan = grid.plan(call.device, loops, light=True)
    if info.kind == "cpu" and any(strides[-1] for strides in loops.strides[2:]):
        plan.defines["VECTORISED"] = False
    shape = plan.groups, plan.group
    run = selection.launcher("gather", plan.defines, *shape, selection.axes, plan.constant)
    return Kernel(run, "gather", capturable=True)


def _scatter(call: Call) -> Kernel:
    selection, info = _Selection(call, call.inputs[1], call.inputs[2:]), call.device.info
    if info.kind != "cpu" and FEW_PICKS < selection.count < 2**32:
        return _scatter_by_claims(selection)
    free = [axis for axis in range(len(selection.shape)) if axis not in selection.picks]
    slices = fold(selection.shape, selection.strides, memory_order(selection.strides[0], free))
    picks = fold(selection.shape, selection.strides, selection.picks)
    in_runs = all(strides[-1] in VECTOR_STEPS for strides in slices.strides)
    lanes = LANES if info.kind != "cpu" or (in_runs and slices.shape[-1] >= LANES // 2) else 1
    plan = teams.plan(
        call.device,
        slices,
        picks,
        teams.Demands(parts=1, strip=SHORTEST_RUN // lanes),
        teams.Way(True, lanes),
    )
    shape = plan.teams, plan.lanes
    run = selection.launcher("scatter", plan.defines, *shape, selection.axes, plan.constant)
    return Kernel(run, "scatter in order", capturable=True)


def _scatter_by_claims(selection: _Selection) -> Kernel:
    device, strides = selection.call.device, [*selection.strides, selection.number]
    stages = []
    for stage, axes in enumerate((selection.picks, selection.picks, None)):
        plan = grid.plan(device, fold(selection.shape, strides, axes), light=True)
        constants = stage, selection.axes, plan.constant
        stages.append(
            selection.launcher("claim", plan.defines, plan.groups, plan.group, *constants)
        )
    table = Spec(device, dtypes.uint32, (selection.places,))
    return Kernel(in_turn(stages), "scatter by claims", capturable=True, scratch=(table,))
