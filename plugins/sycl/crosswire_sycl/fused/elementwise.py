"""Kernels for programs without reductions: one op, a copy, or a chain that ``jit`` has fused."""

from functools import lru_cache

from crosswire.plugin import Call, Kernel, Program
from crosswire.plugin.layout import Loops
from crosswire_sycl.common import grid
from crosswire_sycl.common.sources import function, source
from crosswire_sycl.device.launch import is_brief, launcher
from crosswire_sycl.fused import steps

LINKED_STEPS = 2**15
"""As many loads, stores and additions as scalar code does in the time of a launch."""


def kernel(call: Call, loops: Loops) -> Kernel:
    assert call.program is not None
    cost, operands = steps.total_cost(call.program), (*call.inputs, *call.outputs)
    linkable = loops.size * (cost + len(operands)) <= LINKED_STEPS
    code = _code(call.program, tuple([spec.scalar for spec in call.inputs]))
    plan = grid.plan(call.device, loops, light=cost < steps.COSTLY)
    built = function(call.device, code, "elementwise", contract=False, **plan.defines)
    run = launcher(
        built,
        plan.groups,
        plan.group,
        operands,
        plan.constant,
        brief=is_brief(call),
        structs=("Grid",) if linkable else None,
    )
    return Kernel(run, "elementwise", capturable=True)


@lru_cache(maxsize=4096)
def _code(program: Program, scalars: steps.Scalars) -> str:
    body = [steps.define(program, scalars, value) for value in range(len(program.dtypes))]
    body += [steps.store(program, output) for output in range(len(program.outputs))]
    return (
        f"#define PARAMETERS {steps.parameters(program, scalars)}\n"
        f"#define BODY {' '.join(body)}\n{source('fused/elementwise.cl')}"
    )
