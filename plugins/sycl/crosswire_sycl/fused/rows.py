"""Kernels for programs with reductions along rows: softmax, the norms, and what ``jit`` fuses."""

from crosswire.kernels.launches import in_turn
from crosswire.plugin import Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import Loops, ceil_div
from crosswire_sycl.common import teams
from crosswire_sycl.common.sources import function
from crosswire_sycl.device.launch import is_brief, launcher
from crosswire_sycl.fused import rowcode, steps

CACHED_ELEMENTS = 2**18
"""Of a slot that stays in a core's own cache."""
WORTH_MEMORY = 32
"""The cost from which a value is kept outside the cache, so that no work grows as the square."""
SMALLEST_WORKSPACE = 4096
"""Bytes. Small shapes then share one spec, and making one takes 3 µs."""


def kernel(call: Call, across: Loops, along: Loops) -> Kernel:
    program, device, operands = call.program, call.device, (*call.inputs, *call.outputs)
    assert program is not None
    arithmetic = steps.row_cost(program, tuple([spec.scalar for spec in call.inputs]))
    demands = teams.Demands(arithmetic=arithmetic, passes=len(program.passes) + 1)
    plan = teams.plan(device, across, along, demands)
    cut, slot = plan.parts > 1, plan.steps * plan.lanes
    walks = [
        _walk(spec, along.strides[k][0], k in plan.singly or plan.across)
        for k, spec in enumerate(operands)
    ]
    cached = not cut and slot <= CACHED_ELEMENTS
    worth_keeping = steps.COSTLY if cached else WORTH_MEMORY
    code = rowcode.write(program, tuple(walks), plan.singly, cut, worth_keeping)

    # The workspace has the totals of each reduction, and then the slots of each owner.
    inner = across.shape[-1]
    lines = across.size // inner * ceil_div(inner, plan.lanes if plan.across else 1)
    owners = lines * plan.parts if cut else plan.teams
    totals_bytes = cut * across.size * plan.parts * code.total_bytes
    slot_bytes = slot * code.itemsize
    nbytes = code.reductions * totals_bytes + owners * code.slots * slot_bytes
    workspace = Spec(device, dtypes.uint8, (max(nbytes, SMALLEST_WORKSPACE),))

    shape, brief = (plan.teams, plan.lanes, (*operands, workspace)), is_brief(call)
    built = function(device, code.source, "rows", contract=False, LARGE=not brief, **plan.defines)
    stages = [
        launcher(built, *shape, totals_bytes, slot_bytes, stage, plan.constant, brief=brief)
        for stage in range(code.stages if cut else 1)
    ]
    name = "rows in parts" if cut else "rows"
    return Kernel(in_turn(stages), name, capturable=True, scratch=(workspace,))


def _walk(spec: Spec, step: int, far: bool) -> rowcode.Walk:
    return "scalar" if spec.scalar else "still" if not step else "far" if far else "near"
