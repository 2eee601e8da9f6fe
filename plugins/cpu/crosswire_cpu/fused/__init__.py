"""Runs programs: single elementwise ops, softmax and the norms, and what ``jit`` has fused."""

import math

import numpy as np

from crosswire.plugin import Answer, Call, Convert, Kernel, Program, Spec, Unsupported
from crosswire.plugin.layout import fold_program
from crosswire_cpu.fused import small

COPIES = {size: Program((np.dtype(f"u{size}"),), (), (0,)) for size in (1, 2, 4, 8)}
"""One kernel moves all the dtypes of one size."""


def kernel(call: Call) -> Answer:
    program = _program(call)
    real = all(dtype.kind != "c" for dtype in program.dtypes)
    few = math.prod(call.shape) <= small.ELEMENTWISE
    single = call.op.family == "elementwise" and (few or not real)
    if single and (found := small.elementwise(call, _native if real else None)):
        return found
    if not real:
        return Unsupported("complex arithmetic is left to NumPy")
    if program.reduces and not few:
        inputs = tuple([spec.dense() if _crosses(call, spec) else spec for spec in call.inputs])
        if inputs != call.inputs:
            return Convert(*inputs)
    return _native(call)


def _program(call: Call) -> Program:
    program = call.program
    assert program is not None
    if not program.steps and len(program.inputs) == len(program.outputs) == 1:
        return COPIES.get(program.inputs[0].itemsize, program)
    return program


def _crosses(call: Call, spec: Spec) -> bool:
    """Whether an input is transposed beside an output, so that no direction of lanes suits both."""
    steps = [stride for stride in spec.strides if stride]
    return 1 in steps[:-1] and any(out.shape == spec.shape for out in call.outputs)


def _native(call: Call) -> Kernel:
    from crosswire_cpu.device import launch
    from crosswire_cpu.fused import elementwise, rows

    program, args, (across, along) = _program(call), launch.operands(call), fold_program(call)
    if program.reduces:
        scratch: list[Spec] = []
        name, stages = rows.stages(call, program, args, across, along, scratch)
        return launch.native_kernel(name, call, *stages, scratch=tuple(scratch))
    name, stage = elementwise.stage(program, args, across)
    return launch.native_kernel(name, call, stage)
