"""Programs without reductions: one op, a copy, or a chain that ``jit`` has fused.

A work-item takes ``width`` neighbours in the output's memory order. It loads all their inputs
before it stores, as an output may be one of them. Inputs that lie across that order go to `tiled`.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, Literal, TypeAlias

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest, index_dtype, nest
from crosswire.gpu.common.steps import evaluate_outputs
from crosswire.gpu.common.vectors import load_vector, store_vector
from crosswire.gpu.fused import tiled
from crosswire.gpu.fused.sizes import most_unrolled
from crosswire.gpu.launching import Bound, prepare
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Kernel, Program, Shape, Spec, dtypes
from crosswire.plugin.call import OPS
from crosswire.plugin.layout import NARROW_REACH, Loops, ceil_div, fold_program
from crosswire.plugin.spec import row_major

Access: TypeAlias = Literal["dense", "single", "unit", "repeated", "strided"]
"""The offset is the position, or 0. Or a vector lies in one row, with a stride of 1, or of 0."""

# The sizes were set by copies and sums of 2^24 values on an H200.
GROUP = 256
FILLING_GROUP = 512
"""Without loads, groups of the usual size end faster than the device starts them."""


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
        if accesses[k] == "single":
            return 0
        return first + i if accesses[k] == "dense" else loops.offset(k, first + i)

    def fetch(k: int) -> list[Any]:
        if not isinstance(operands[k], Pointer):
            return [operands[k]] * width
        if accesses[k] in ("single", "repeated"):
            return [operands[k][offset(k, 0)]] * width
        if accesses[k] == "strided":
            places = [i and lang.where(i < left, i, 0) for i in range(width)]
            return [operands[k][offset(k, i)] for i in places]
        return load_vector(
            operands[k] + offset(k, 0), width, left if accesses[k] == "dense" else None
        )

    inputs, position = [fetch(k) for k in range(count)], partial(offset, len(operands))
    outputs = evaluate_outputs(program, inputs, width, position, accesses[-1] == "dense")
    for k, values in enumerate(outputs, count):
        if accesses[k] in ("dense", "unit"):
            store_vector(
                operands[k] + offset(k, 0), values, left if accesses[k] == "dense" else None
            )
        else:
            for i in lang.unrolled(width):
                if i == 0 or i < left:
                    operands[k][offset(k, i)] = values[i]


def kernel(call: Call) -> Kernel:
    loops, _ = fold_program(call)
    return tiled.kernel(call, loops) or _flat(call, loops)


@lru_cache(maxsize=256)
def copier(given: Spec, target: Spec) -> Kernel:
    """The kernel that copies an array, into another layout or dtype."""
    astype = OPS["astype"]
    return kernel(astype.rule(astype, target.device, given, dtype=target.dtype, out=target))


def _flat(call: Call, loops: Loops) -> Kernel:
    program, device, size = call.program, call.device, loops.size
    assert program is not None
    sizes = [spec.itemsize for spec in (*call.inputs, *call.outputs) if not spec.scalar]
    group = FILLING_GROUP if len(sizes) == len(call.outputs) else GROUP
    group = min(group, gpu.limits(device).group)
    width = min(VECTOR_BYTES // max(sizes), most_unrolled(program))
    dense, index = row_major(loops.shape), index_dtype(call)
    accesses = [
        "dense" if own == dense else _access(loops.shape, own, width) for own in loops.strides
    ]
    for k, spec in enumerate(call.inputs):
        if spec.scalar:
            accesses[k] = "single"
    is_plain = {"dense", "single"}.issuperset(accesses)
    args = gpu.operands(call), size, None if is_plain else nest(loops, index)
    constants = {"program": program, "accesses": tuple(accesses), "width": width}
    bound, numbers = prepare(device, elementwise, group, args, index, False, constants)
    run = bound.launcher(ceil_div(size, group * width), numbers)
    resize = None
    if call.op.resize and len(dense) == 1 < size and index == dtypes.int32:
        resize = _resizer(call, loops, bound, group * width, numbers[1:])
    return Kernel(run, "elementwise", capturable=True, resize=resize)


def _access(shape: Shape, strides: Shape, width: int) -> Access:
    if shape == (1,):
        return "dense"
    if not any(strides):
        return "single"
    if shape[-1] % width or strides[-1] not in (0, 1):
        return "strided"
    return "unit" if strides[-1] else "repeated"


def _resizer(
    call: Call, loops: Loops, bound: Bound, per_group: int, strides: list[int]
) -> Callable[[tuple[Spec, ...], Spec], Kernel | None]:
    """`Kernel.resize` for a call with one loop. It takes those whose loop has the same strides."""
    specs = (*call.inputs, *call.outputs)
    steps = [own[0] for own, spec in zip(loops.strides, specs, strict=False) if not spec.scalar]
    longest = (NARROW_REACH - 1) // max(1, *map(abs, steps))

    def resize(inputs: tuple[Spec, ...], output: Spec) -> Kernel | None:
        size = output.size
        if size > longest:
            return None
        for spec, step in zip((*inputs, output), steps, strict=True):
            if spec.size != (size if step else 1):
                return None
            if step and not (step == 1 if spec.contiguous else spec.strides == (step,)):
                return None
        run = bound.launcher(-(-size // per_group), (size, *strides))
        return Kernel(run, "elementwise", 0, True)

    return resize
