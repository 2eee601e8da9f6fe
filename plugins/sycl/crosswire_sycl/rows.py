"""Kernels for programs with reductions along rows: softmax, the norms, and what ``jit`` fuses."""

from crosswire.plugin import Call, Handle, Kernel, Spec, dtypes
from crosswire.plugin.layout import Loops, ceil_div
from crosswire_sycl import programs, rowcode, teams
from crosswire_sycl.compile import function
from crosswire_sycl.launch import launcher
from crosswire_sycl.loops import KNOWN_STEPS
from crosswire_sycl.opencl import LANES

LIMITS = teams.Limits(steps=64 * 256, parts=1024)
"""Every task of a cut row joins the totals of all its parts, so they must be few."""
CACHED_STEPS = 4096
"""Up to this many, a slot of floats takes 256 KiB, and stays in a core's own cache."""
WORTH_MEMORY = 32
"""The cost from which a value is kept outside the cache, so that no work grows as the square."""
TOTAL_BYTES = 16


def kernel(call: Call, across: Loops, along: Loops) -> Kernel:
    program, device, operands = call.program, call.device, (*call.inputs, *call.outputs)
    assert program is not None
    plan = teams.plan(device.info, across, along, LIMITS)
    cut = plan.parts > 1
    walks = tuple([_walk(plan, spec, s) for spec, (s,) in zip(operands, along.strides)])  # noqa: B905
    cached = device.info.kind == "cpu" and not cut and plan.steps <= CACHED_STEPS
    code = rowcode.write(program, walks, cut, programs.COSTLY if cached else WORTH_MEMORY)

    inner = across.shape[-1]
    lines = plan.rows // inner * ceil_div(inner, LANES if plan.across else 1)
    slot_bytes = plan.steps * LANES * code.itemsize
    slots_bytes = (lines * plan.parts if cut else plan.teams) * code.slots * slot_bytes
    totals_bytes = cut * plan.rows * plan.parts * TOTAL_BYTES
    nbytes = slots_bytes + totals_bytes * sum(map(len, program.passes))
    workspace = Spec(device, dtypes.uint8, (max(nbytes, 1),))

    built = function(device, code.source, "rows", contract=False, **plan.defines)
    sizes = (plan.groups, plan.group, (*operands, workspace), slot_bytes, slots_bytes, totals_bytes)
    stages = [launcher(built, *sizes, i, plan.constant) for i in range(code.stages if cut else 1)]
    if not cut:
        return Kernel(stages[0], "rows", capturable=True, scratch=(workspace,))

    def run(*handles: Handle) -> None:
        for stage in stages:
            stage(*handles)

    return Kernel(run, "rows in parts", capturable=True, scratch=(workspace,))


def _walk(plan: teams.Plan, spec: Spec, stride: int) -> rowcode.Walk:
    if spec.scalar or not stride:
        return "scalar" if spec.scalar else "still"
    return "near" if stride in KNOWN_STEPS and not plan.across else "far"
