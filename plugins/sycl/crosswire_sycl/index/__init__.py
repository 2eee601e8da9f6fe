"""Getting and setting through integer arrays, on the CPU device."""

import numpy as np

from crosswire.kernels.launches import Extent, Run
from crosswire.plugin import Answer, Call, Kernel
from crosswire.plugin.journal import reporting
from crosswire.plugin.layout import fold, memory_order
from crosswire.plugin.selection import selection_of
from crosswire_sycl.common import cgen, grid, teams
from crosswire_sycl.common.loops import VECTOR_STEPS
from crosswire_sycl.common.sources import Defines, function, source
from crosswire_sycl.device.launch import Constant, is_brief, launcher
from crosswire_sycl.device.opencl import LANES
from crosswire_sycl.index import segments

LINKED_ELEMENTS = 2048
"""A CPU scatters these singly in about a microsecond, and a replay then needs no launch."""
SHORTEST_RUN = 256
"""Of a slice's elements, that one core of a CPU takes, so that few cache lines are shared."""


def kernel(call: Call) -> Answer:
    build = {"gather": _gather, "scatter": _scatter, "segment_sum": segments.kernel}
    return build[call.op.name](call)


def _gather(call: Call) -> Kernel:
    selection = selection_of(call)
    loops = fold(selection.selected.shape, selection.strides())
    plan = grid.plan(call.device, loops, light=True)
    if any(strides[-1] for strides in loops.strides[2:]):
        plan.defines["VECTORISED"] = False
    run = _launcher(call, "gather", plan.defines, plan.groups, plan.group, plan.constant)
    return Kernel(run, "gather", capturable=True)


def _scatter(call: Call) -> Kernel:
    selection = selection_of(call)
    shape, strides = selection.selected.shape, selection.strides()
    free = [axis for axis in range(len(shape)) if axis not in selection.picks]
    slices = fold(shape, strides, memory_order(strides[0], free))
    picks = fold(shape, strides, selection.picks)
    in_runs = all(steps[-1] in VECTOR_STEPS for steps in slices.strides)
    small = selection.selected.size <= LINKED_ELEMENTS
    lanes = LANES if in_runs and slices.shape[-1] >= LANES // 2 and not small else 1
    demands = teams.Demands(parts=1, strip=SHORTEST_RUN // lanes)
    plan = teams.plan(call.device, slices, picks, demands, teams.Way(True, lanes))
    structs = ("Axes", "Plan") if small else None
    run = _launcher(
        call, "scatter", plan.defines, plan.teams, lanes, plan.constant, structs=structs
    )
    return Kernel(run, "scatter in order", capturable=True)


def _launcher(
    call: Call,
    name: str,
    defines: Defines,
    groups: Extent,
    group: Extent,
    *constants: Constant,
    structs: tuple[str, ...] | None = None,
) -> Run:
    """A kernel that includes ``index.cl``. Its first constant is the indexed axes."""
    selection = selection_of(call)
    size, indices = selection.array.itemsize, selection.indices
    types = [f"X({k}, {cgen.ctype(index.dtype)})" for k, index in enumerate(indices)]
    defines = defines | {
        "Element": "uint4" if size == 16 else f"u{8 * size}",
        "AXES": len(indices),
        "INDICES(X)": " ".join(types),
    }
    built = function(call.device, source(f"index/{name}.cl"), name, contract=True, **defines)
    # After the inputs come the output, if there is one, and the report.
    operands = len(call.inputs) + (name != "scatter") + 1
    axes = np.array(selection.lengths + selection.steps, np.int64)
    brief = is_brief(call)
    run = launcher(built, groups, group, operands, axes, *constants, brief=brief, structs=structs)
    return reporting(run)
