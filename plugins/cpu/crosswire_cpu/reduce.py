"""Reductions, each written as a program over rows that may run through several axes."""

from functools import cache

import numpy as np

from crosswire.plugin import Answer, Call, DType, Kernel, Program, Unsupported, dtypes
from crosswire.plugin.dtypes import bool_, float64, int32, int64
from crosswire.plugin.layout import Loops, fold, fold_reduction
from crosswire.plugin.program import Builder
from crosswire_cpu import small

_LINEAR = ("sum", "mean")
_SPREADS = ("var", "std")


def kernel(call: Call) -> Answer:
    (x,), (out,) = call.inputs, call.outputs
    kinds = x.dtype.kind + out.dtype.kind
    if "c" in kinds and not (kinds == "cc" and call.op.name in _LINEAR):
        return Unsupported("complex arithmetic is left to NumPy")
    return (x.size <= small.REDUCTION and small.reduction(call, _native)) or _native(call)


def _native(call: Call) -> Kernel:
    from crosswire_cpu import launch, rows

    name, (x, out) = call.op.name, launch.operands(call)
    kept, reduced = fold_reduction(call)
    if x.dtype.kind == "c":
        kept, reduced = _by_parts(kept, reduced)
    given, wanted = dtypes.real_of(x.dtype), dtypes.real_of(out.dtype)
    (source, target), (walked,) = kept.strides, reduced.strides
    nowhere, still = (0,) * len(source), (0,) * len(walked)
    if name not in _SPREADS:
        program = _program(name, given, wanted, reduced.size < 2**31 - 1024)
        across, along = kept, Loops(reduced.shape, (walked, still))
        return rows.kernel(call, program, [x, out], across, along)
    scale = np.array(reduced.size / (reduced.size - call.params["correction"]))
    across = Loops(kept.shape, (source, source, nowhere, target))
    along = Loops(reduced.shape, (walked, still, still, still))
    return rows.kernel(call, _spread(name, given, wanted), [x, x, scale, out], across, along)


def _by_parts(kept: Loops, reduced: Loops) -> tuple[Loops, Loops]:
    """The loops over a complex array, taken as a real one with a last axis of 2."""
    shape, strides = (*kept.shape, 2), [(*[2 * s for s in steps], 1) for steps in kept.strides]
    doubled = tuple([2 * stride for stride in reduced.strides[0]])
    return fold(shape, strides), Loops(reduced.shape, (doubled,))


@cache
def _program(name: str, given: DType, wanted: DType, short: bool) -> Program:
    f = Builder([given])
    if name in ("any", "all"):
        return f.finish(f("max" if name == "any" else "min", f.cast(0, bool_)))
    if name in ("argmin", "argmax"):
        return f.finish(f.cast(f(name, 0, dtype=int32 if short else int64), wanted))
    if wanted == bool_:
        return f.finish(f("max" if name in ("max", "sum") else "min", f.cast(0, bool_)))
    working = wanted if wanted.kind in "iu" else dtypes.widened(dtypes.promote(given, wanted))
    return f.finish(f.cast(f(name, f.cast(0, working)), wanted))


@cache
def _spread(name: str, given: DType, wanted: DType) -> Program:
    """Its inputs: the array, the first element of each row, and the scale for the correction."""
    f = Builder([given, given, float64])
    x = f.cast(0, float64)
    if wanted == float64:
        variance = f("mean", f("square", f("subtract", x, f("mean", x))))
    else:
        # One walk will do: about a row's own element, float64 has bits to spare for what cancels.
        offset = f("subtract", x, f.cast(1, float64))
        variance = f("subtract", f("mean", f("square", offset)), f("square", f("mean", offset)))
        variance = f("maximum", variance, f.constant(0, float64))
    variance = f("multiply", variance, 2)
    return f.finish(f.cast(f("sqrt", variance) if name == "std" else variance, wanted))
