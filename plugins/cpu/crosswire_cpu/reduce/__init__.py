"""Reductions, each written as a program over rows that may run through several axes."""

from functools import cache
from typing import Any

import numpy as np

from crosswire.kernels import moments
from crosswire.plugin import Answer, Call, DType, Kernel, Program, Spec, Unsupported, dtypes
from crosswire.plugin.dtypes import bool_, float64, int32, int64, uint8
from crosswire.plugin.layout import Loops, fold, fold_reduction, memory_order
from crosswire.plugin.program import Builder
from crosswire.plugin.spec import row_major
from crosswire_cpu.fused import small
from crosswire_cpu.reduce import vectors

TRANSPOSED_FROM = 4
"""Elements of a row. Beside so many, copying its result once more costs little."""
INT32_POSITIONS = 2**31 - 1024
"""With room for a vector to reach past the end."""

_ANY_OF = ("any", "max", "sum")
_LINEAR = ("sum", "mean")
_SPREADS = ("var", "std")


def kernel(call: Call) -> Answer:
    (x,), (out,) = call.inputs, call.outputs
    kinds = x.dtype.kind + out.dtype.kind
    if out.dtype.kind == "c" and call.op.name == "prod":
        return small.complex_product(call)
    if "c" in kinds and not (kinds == "cc" and call.op.name in _LINEAR):
        return Unsupported("complex arithmetic is left to NumPy")
    if x.size <= small.REDUCTION:
        return small.reduction(call, _native) or _native(call)
    whole_vector = x.ndim == 1 == len(call.params["axis"]) and x.size <= small.ELEMENTWISE
    if whole_vector and "c" not in kinds and call.op.name not in _SPREADS:
        return vectors.kernel(call, _stages)
    return _native(call)


def _native(call: Call) -> Kernel:
    from crosswire_cpu.device import launch

    name, stages, scratch = _stages(call)
    return launch.native_kernel(name, call, *stages, scratch=scratch)


def _stages(call: Call) -> tuple[str, list[Any], tuple[Spec, ...]]:
    from crosswire_cpu.device import launch
    from crosswire_cpu.fused import elementwise, rows

    (x, out), (kept, reduced) = launch.operands(call), fold_reduction(call)
    if x.dtype.kind == "c":
        x, out = (part._replace(dtype=dtypes.real_of(part.dtype)) for part in (x, out))
        kept, reduced = _by_parts(kept, reduced)
    shape, (source, target) = kept
    in_order, scratch, last = row_major(shape), list[Spec](), []
    pays = reduced.size >= TRANSPOSED_FROM and call.inputs[0].size > small.ELEMENTWISE
    if len(shape) > 1 and target != in_order and pays:
        # The results are made in the input's order, where more loops merge, and then transposed.
        final, out = out, out._replace(number=2)
        scratch.append(call.outputs[0])
        loops = fold(shape, [in_order, target], memory_order(target, range(len(shape))))
        last.append(elementwise.copy(out, final, loops))
        kept = fold(shape, [source, in_order])
    name, stages = rows.stages(call, *_as_rows(call, x, out, kept, reduced), scratch)
    return name, [*stages, *last], tuple(scratch)


def _as_rows(
    call: Call, x: Any, out: Any, kept: Loops, reduced: Loops
) -> tuple[Program, list[Any], Loops, Loops]:
    """A program, its operands, and their loops across the rows and along them."""
    name, given, wanted = call.op.name, x.dtype, out.dtype
    (source, target), (walked,) = kept.strides, reduced.strides
    nowhere, still = (0,) * len(source), (0,) * len(walked)
    if name not in _SPREADS:
        short = name == "mean" and moments.are_short(kept.size, reduced.size)
        program = _program(name, given, wanted, reduced.size < INT32_POSITIONS, short)
        return program, [x, out], kept, Loops(reduced.shape, (walked, still))
    scale = np.array(reduced.size / (reduced.size - call.params["correction"]))
    across = Loops(kept.shape, (source, source, nowhere, target))
    along = Loops(reduced.shape, (walked, still, still, still))
    room = moments.headroom(reduced.size) if wanted == float64 else 0
    return _spread(name, given, wanted, room), [x, x, scale, out], across, along


def _by_parts(kept: Loops, reduced: Loops) -> tuple[Loops, Loops]:
    """The loops over a complex array, taken as a real one with a last axis of 2."""
    shape, strides = (*kept.shape, 2), [(*[2 * s for s in steps], 1) for steps in kept.strides]
    doubled = tuple([2 * stride for stride in reduced.strides[0]])
    return fold(shape, strides), Loops(reduced.shape, (doubled,))


@cache
def _program(name: str, given: DType, wanted: DType, fits_int32: bool, short: bool) -> Program:
    if wanted == given == bool_:
        # As bytes, which are quicker than masks. True counts as 255, so that `any` ends there.
        f = Builder([uint8])
        found = f("max", f("negative", 0)) if name in _ANY_OF else f("min", 0)
        return f.finish(f.cast(found, bool_))
    f = Builder([given])
    if wanted == bool_:
        return f.finish(f("max" if name in _ANY_OF else "min", f.cast(0, bool_)))
    if name in ("argmin", "argmax"):
        return f.finish(f.cast(f(name, 0, dtype=int32 if fits_int32 else int64), wanted))
    working = wanted if wanted.kind in "iu" else dtypes.widened(dtypes.promote(given, wanted))
    x = f.cast(0, working)
    value = moments.mean(f, x, given, short) if name == "mean" else f(name, x)
    return f.finish(f.cast(value, wanted))


@cache
def _spread(name: str, given: DType, wanted: DType, room: float) -> Program:
    """Its inputs: the array, the first element of each row, and the scale for the correction."""
    f = Builder([given, given, float64])
    x, per_unit = f.cast(0, float64), None
    if wanted == float64:
        offset, per_unit = moments.centred(f, x, given, room)
    else:
        # One walk will do: about a row's own element, float64 has bits to spare for what cancels.
        offset = f("subtract", x, f.cast(1, float64))
    variance = f("subtract", f("mean", f("square", offset)), f("square", f("mean", offset)))
    variance = f("multiply", f("maximum", variance, f.constant(0, float64)), 2)
    return f.finish(f.cast(moments.spread(f, name, variance, per_unit), wanted))
