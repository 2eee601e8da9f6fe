"""Kernels for programs with reductions along rows: softmax, the norms, and what ``jit`` fuses."""

from crosswire.plugin import Call, Kernel, Spec, dtypes
from crosswire.plugin.layout import Loops, ceil_div
from crosswire_sycl import programs, rowcode, teams
from crosswire_sycl.compile import function
from crosswire_sycl.launch import in_turn, is_brief, launcher

CACHED_ELEMENTS = 2**18
"""Of a slot that stays in a core's own cache."""
WORTH_MEMORY = 32
"""The cost from which a value is kept outside the cache, so that no work grows as the square."""
TOTAL_BYTES = 16


def kernel(call: Call, across: Loops, along: Loops) -> Kernel:
    program, device, operands = call.program, call.device, (*call.inputs, *call.outputs)
    assert program is not None
    demands = teams.Demands(arithmetic=programs.total_cost(program))
    plan, on_cpu = teams.plan(device.info, across, along, demands), device.info.kind == "cpu"
    cut, slot = plan.parts > 1, plan.steps * plan.lanes
    walks = [
        _walk(spec, step, k in plan.singly or plan.across)
        for k, (spec, (step,)) in enumerate(zip(operands, along.strides, strict=False))
    ]
    cached = on_cpu and not cut and slot <= CACHED_ELEMENTS
    code = rowcode.write(program, tuple(walks), cut, programs.COSTLY if cached else WORTH_MEMORY)

    inner = across.shape[-1]
    lines = across.size // inner * ceil_div(inner, plan.lanes if plan.across else 1)
    slot_bytes = slot * code.itemsize
    slots_bytes = (
        ceil_div((lines * plan.parts if cut else plan.teams) * code.slots * slot_bytes, TOTAL_BYTES)
        * TOTAL_BYTES
    )
    totals_bytes = cut * across.size * plan.parts * TOTAL_BYTES
    nbytes = slots_bytes + totals_bytes * sum(map(len, program.passes))
    workspace = Spec(device, dtypes.uint8, (max(nbytes, 1),))

    built = function(
        device,
        code.source,
        "rows",
        contract=False,
        PARAMETERS=programs.parameters(
            program, tuple([s.scalar for s in call.inputs]), plan.singly
        ),
        **plan.defines,
    )
    sizes = (plan.teams, plan.lanes, (*operands, workspace), slot_bytes, slots_bytes, totals_bytes)
    stages = [
        launcher(built, *sizes, i, plan.constant, brief=is_brief(call))
        for i in range(code.stages if cut else 1)
    ]
    name = "rows in parts" if cut else "rows"
    return Kernel(in_turn(stages), name, capturable=True, scratch=(workspace,))


def _walk(spec: Spec, step: int, far: bool) -> rowcode.Walk:
    return "scalar" if spec.scalar else "still" if not step else "far" if far else "near"
