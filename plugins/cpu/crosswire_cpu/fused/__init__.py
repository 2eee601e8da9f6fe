"""Runs programs: single elementwise ops, softmax and the norms, and what ``jit`` has fused.

| Modules | Job |
|---|---|
| `small` | hands small and complex calls to NumPy, with no compile |
| `complex_functions` | runs costly functions of many complex numbers as loop programs |
| `elementwise`, `packed` | choose and write kernels without reductions, and for very short rows |
| `rows`, `rowcode` | choose, and write, kernels with reductions |
| `walks`, `form`, `costs` | a program's passes along a row, what is compiled in, and its time |
| `writer` | the base of all those kernels, and of `crosswire_cpu.scan`'s |
"""

import math
from functools import partial

import numpy as np

from crosswire.plugin import Answer, Call, Kernel, Program, Unsupported, lengths
from crosswire_cpu.fused import complex_functions, small

COPIES = {size: Program((np.dtype(f"u{size}"),), (), (0,)) for size in (1, 2, 4, 8)}
"""One kernel moves all the dtypes of one size."""


def kernel(call: Call) -> Answer:
    real = all(dtype.kind != "c" for dtype in _program(call).dtypes)
    few = math.prod(call.shape) <= small.ELEMENTWISE
    single = call.op.family == "elementwise" and (few or not real)
    if single and (found := small.elementwise(call, _native if real else None)):
        return found if real else complex_functions.quicker(call, found)
    if real and lengths.vary() and math.prod(call.shape) <= small.STAND_IN:
        if single:
            return _without_compiling(call) or small.elementwise(call, _native) or _native(call)
        if call.op.family == "fused" and not _program(call).reduces:
            return _without_compiling(call) or Unsupported("its ops take less time than a compile")
    return _native(call) if real else Unsupported("complex arithmetic is left to NumPy")


def _program(call: Call) -> Program:
    program = call.program
    assert program is not None
    if not program.steps and len(program.inputs) == len(program.outputs) == 1:
        return COPIES.get(program.inputs[0].itemsize, program)
    return program


def _without_compiling(call: Call) -> Kernel | None:
    from crosswire_cpu.device import compile

    return compile.if_at_hand(partial(_native, call))


def _native(call: Call) -> Kernel:
    from crosswire_cpu.fused import elementwise, rows

    program = _program(call)
    return (rows if program.reduces else elementwise).kernel(call, program)
