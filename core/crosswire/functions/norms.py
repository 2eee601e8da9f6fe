"""Sizes of vectors and matrices. 16-bit floats are computed in float32 and rounded once.

No step overflows or underflows unless the result does, and none waits for the device.
"""

import math
from functools import cache
from typing import Literal

import numpy as np

from crosswire.functions import elementwise, reductions
from crosswire.functions.casting import astype, floating, widened
from crosswire.functions.composite import composite
from crosswire.functions.contractions import folded
from crosswire.functions.decompositions import svdvals
from crosswire.functions.searching import count_nonzero
from crosswire.functions.views import expand_dims, moveaxis, reshape
from crosswire.ops import checks
from crosswire.ops.fused import FUSED
from crosswire.plugin import DType, Program, Shape, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply


def _finished(norm: Array, x: Array, axes: Shape, keepdims: bool) -> Array:
    norm = astype(norm, dtypes.real_of(checks.floating(x.device, x.dtype)), copy=False)
    return expand_dims(norm, axes) if keepdims else norm


def _extreme(sizes: Array, axes: checks.Axes, order: float) -> Array:
    """The least for a negative order, else the greatest, which is 0 where there are none."""
    if order < 0:
        return reductions.min(sizes, axis=axes)
    return (reductions.max if sizes.size else reductions.sum)(sizes, axis=axes)


def _in_rows(x: Array, axes: Shape) -> Array:
    """Real floats with the elements' magnitudes, and those axes as the last one."""
    sizes = elementwise.abs(x) if x.dtype.kind == "c" else floating(x)
    # A cut axis merges only with the axes after it. Of the others, memory order spares a copy.
    cut, strides = getattr(sizes, "axis", None), sizes._spec.strides
    order = sorted(axes, key=lambda axis: (axis != cut, -abs(strides[axis])))
    rows = moveaxis(sizes, order, range(-len(axes), 0))
    kept = rows.shape[: x.ndim - len(axes)]
    return reshape(rows, (*kept, math.prod(rows.shape[len(kept) :])))


def _euclidean(x: Array, axes: Shape) -> Array:
    rows = _in_rows(x, axes)
    if not rows.size:
        return reductions.sum(rows, axis=-1)
    info = rows.device.info
    if rows.dtype == dtypes.float16:
        program = _root_of_squares(rows.dtype, dtypes.float32)
    # On a CPU, float64 costs less than three sums. On most GPUs it costs far more.
    elif rows.dtype != dtypes.float64 and info.kind == "cpu" and dtypes.float64 in info.dtypes:
        program = _root_of_squares(rows.dtype, dtypes.float64)
    else:
        program = _root_of_scaled_squares(rows.dtype)
    return folded(program, rows)


@cache
def _root_of_squares(dtype: DType, wide: DType) -> Program:
    """For a ``wide`` dtype that holds the square of every value."""
    f = Builder([dtype])
    root = f("sqrt", f("sum", f("square", f.cast(0, wide))))
    return f.finish(f.cast(root, dtypes.widened(dtype)))


@cache
def _root_of_scaled_squares(dtype: DType) -> Program:
    """One pass with three sums, after Blue: of the squares as they are, scaled up and scaled down.

    The scales are powers of two, so they cost no digits. The plain sum tells which one to use.
    """
    f, wide = Builder([dtype]), dtypes.widened(dtype)
    x = f.cast(0, wide)
    square = f("square", x)
    half, shift = np.finfo(wide).maxexp // 2, np.finfo(wide).maxexp * 7 // 10
    zero, one, inf, low, high, up, down = (
        f.constant(value, wide)
        for value in (0.0, 1.0, math.inf, 2.0**-half, 2.0**half, 2.0**shift, 2.0**-shift)
    )
    # The other elements add nothing to a sum that overflows. Scaled down, they would have
    # subnormal squares, on which a CPU is many times slower.
    huge = f("where", f("greater", square, high, dtype=dtypes.bool_), x, zero)
    terms = square, f("square", f("multiply", x, up)), f("square", f("multiply", huge, down))
    plain, raised, lowered = (f("sum", term) for term in terms)
    under, over = (
        f("less", plain, low, dtype=dtypes.bool_),
        f("equal", plain, inf, dtype=dtypes.bool_),
    )
    total = f("where", under, raised, f("where", over, lowered, plain))
    scale = f("where", under, down, f("where", over, up, one))
    return f.finish(f("multiply", f("sqrt", total), scale))


def _of_order(x: Array, axes: Shape, order: float) -> Array:
    # Up to a square root, every power is in range, while the ratio of two elements may not be.
    if abs(order) <= 0.5 or not x.size:
        return reductions.sum(elementwise.abs(widened(x)) ** order, axis=axes) ** (1 / order)
    rows = _in_rows(x, axes)
    program = _scaled_powers(rows.dtype, "max" if order > 0 else "min")
    layout = {"shape": rows.shape, "axis": rows.ndim - 1, "per_row": program.outputs}
    scale, total = apply(FUSED, rows, order, program=program, **layout)
    return (scale * total ** (1 / order))[..., 0]


@cache
def _scaled_powers(dtype: DType, extreme: str) -> Program:
    """The magnitude whose power is the greatest, and the sum of the powers relative to that one."""
    wide = dtypes.widened(dtype)
    f = Builder([dtype, wide])
    size = f("abs", f.cast(0, wide))
    scale = f(extreme, size)
    usable = f(
        "logical_and",
        f("isfinite", scale, dtype=dtypes.bool_),
        f("greater", scale, f.constant(0.0, wide), dtype=dtypes.bool_),
    )
    scale = f("where", usable, scale, f.constant(1.0, wide))
    return f.finish(scale, f("sum", f("pow", f("divide", size, scale), 1)))


@composite
def vector_norm(
    x: Array, /, *, axis: checks.Axes = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """``sum(abs(x) ** ord) ** (1 / ord)``. Order 0 counts, and infinite orders take an extreme.

    >>> print(cw.linalg.vector_norm(cw.asarray([3.0, 4.0])))
    5.0
    """
    axes = checks.some_axes(axis, spec_of(x).ndim)
    if isinstance(ord, str):
        raise ValueError(f"vector_norm's ord is a number, not {ord!r}")
    if ord == 2:
        norm = _euclidean(x, axes)
    elif ord == 0:
        norm = count_nonzero(x, axis=axes)
    elif math.isinf(ord):
        norm = _extreme(elementwise.abs(floating(x)), axes, ord)
    elif ord == 1:
        norm = reductions.sum(elementwise.abs(floating(x)), axis=axes)
    else:
        norm = _of_order(x, axes, float(ord))
    return _finished(norm, x, axes, keepdims)


@composite
def matrix_norm(
    x: Array, /, *, keepdims: bool = False, ord: float | Literal["fro", "nuc"] = "fro"
) -> Array:
    """A norm of each matrix.

    ``"fro"`` is Euclidean, and ``"nuc"`` adds the singular values. Orders 1, 2 and ``inf`` take the
    greatest column sum, singular value and row sum; their negatives take the least.

    >>> print(cw.linalg.matrix_norm(cw.asarray([[1.0, -2.0], [3.0, 4.0]]), ord=1))
    6.0
    """
    checks.require_matrices("matrix_norm", spec_of(x).shape)
    axes = x.ndim - 2, x.ndim - 1
    if ord == "fro":
        norm = _euclidean(x, axes)
    elif ord == "nuc":
        norm = reductions.sum(svdvals(widened(x)), axis=-1)
    elif ord in (2, -2):
        norm = _extreme(svdvals(x), -1, ord)
    elif ord in (1, -1, math.inf, -math.inf):
        sums = reductions.sum(elementwise.abs(floating(x)), axis=-2 if abs(ord) == 1 else -1)
        norm = _extreme(sums, -1, ord)
    else:
        raise ValueError(f"matrix_norm's ord is 'fro', 'nuc', ±1, ±2 or ±inf, not {ord!r}")
    return _finished(norm, x, axes, keepdims)
