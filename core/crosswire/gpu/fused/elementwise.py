"""Programs without reductions: one op, a copy, or a chain that ``jit`` has fused.

A work-item takes ``width`` neighbours in the output's memory order. It loads all their inputs
before it stores, as an output may be one of them.
"""

from functools import lru_cache, partial
from typing import Any, Literal, TypeAlias

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, index_dtype, nest
from crosswire.gpu.common.steps import evaluate
from crosswire.gpu.common.vectors import load_vector, store_vector
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Kernel, Program, Shape, Spec
from crosswire.plugin.call import OPS
from crosswire.plugin.layout import ceil_div, fold_program
from crosswire.plugin.spec import row_major

Access: TypeAlias = Literal["dense", "unit", "repeated", "strided"]
"""The offset is the position; or a vector lies in one row, where the stride is 1, or 0; or none."""

# The sizes were set by copies and sums of 2^24 values on an H200.
GROUP = 256
FILLING_GROUP = 512
"""Without loads, groups of the usual size end faster than the device starts them."""
LONG_PROGRAM = 24
"""Steps past which arithmetic hides the loads, so that unrolling only slows the compiler."""
LONG_PROGRAM_WIDTH = 4


def elementwise(
    operands: list[Any],
    size: Value,
    loops: Nest,
    *,
    program: Program,
    accesses: tuple[Access, ...],
    width: int,
) -> None:
    first = (lang.group_id() * lang.group_size() + lang.local_id()) * width
    if first >= size:
        return
    left, count = size - first, len(program.inputs)

    def offset(k: int, i: Any) -> Any:
        return first + i if accesses[k] == "dense" else loops.offset(k, first + i)

    def fetch(k: int) -> list[Any]:
        if not isinstance(operands[k], Pointer):
            return [operands[k]] * width
        if accesses[k] == "repeated":
            return [operands[k][offset(k, 0)]] * width
        if accesses[k] == "strided":
            return [operands[k][offset(k, lang.where(i < left, i, 0))] for i in range(width)]
        return load_vector(
            operands[k] + offset(k, 0), width, left if accesses[k] == "dense" else None
        )

    inputs = [fetch(k) for k in range(count)]
    results = [
        evaluate(
            program,
            program.outputs,
            {k: inputs[k][i] for k in range(count)},
            partial(offset, len(operands), i),
        )
        for i in range(width)
    ]
    for k, number in enumerate(program.outputs, count):
        values = [result[number] for result in results]
        if accesses[k] in ("dense", "unit"):
            store_vector(
                operands[k] + offset(k, 0), values, left if accesses[k] == "dense" else None
            )
        else:
            for i in lang.unrolled(width):
                if i < left:
                    operands[k][offset(k, i)] = values[i]


def kernel(call: Call) -> Kernel:
    assert call.program is not None
    loops, _ = fold_program(call)
    sizes = [spec.itemsize for spec in (*call.inputs, *call.outputs) if not spec.scalar]
    group = FILLING_GROUP if len(sizes) == len(call.outputs) else GROUP
    group, width = min(group, gpu.limits(call.device).group), VECTOR_BYTES // max(sizes)
    if len(call.program.steps) > LONG_PROGRAM:
        width = min(width, LONG_PROGRAM_WIDTH)
    dense, index = row_major(loops.shape), index_dtype(call)
    accesses = [
        "dense" if own == dense else _access(loops.shape, own, width) for own in loops.strides
    ]
    run = gpu.launch(
        call.device,
        elementwise,
        ceil_div(loops.size, group * width),
        group,
        gpu.operands(call),
        loops.size,
        nest(loops, index),
        index=index,
        program=call.program,
        accesses=tuple(accesses),
        width=width,
    )
    return gpu.kernel("elementwise", run)


@lru_cache(maxsize=256)
def copier(given: Spec, target: Spec) -> Kernel:
    """The kernel that copies an array, into another layout or dtype."""
    astype = OPS["astype"]
    return kernel(astype.rule(astype, target.device, given, dtype=target.dtype, out=target))


def _access(shape: Shape, strides: Shape, width: int) -> Access:
    if shape == (1,):
        return "dense"
    if not any(strides) or (strides[-1] == 0 and shape[-1] % width == 0):
        return "repeated"
    return "unit" if strides[-1] == 1 and shape[-1] % width == 0 else "strided"
