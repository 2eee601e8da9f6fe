"""Sizes of vectors and matrices. 16-bit floats are computed in float32 and rounded once."""

import math
from functools import cache
from typing import Literal

from crosswire.functions import elementwise, reductions
from crosswire.functions.casting import astype, floating, widened
from crosswire.functions.composite import composite
from crosswire.functions.contractions import folded
from crosswire.functions.decompositions import svdvals
from crosswire.functions.searching import count_nonzero
from crosswire.functions.views import expand_dims, moveaxis, reshape
from crosswire.ops import checks
from crosswire.plugin import DType, Program, Shape, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array, spec_of


def _finished(norm: Array, x: Array, axes: Shape, keepdims: bool) -> Array:
    norm = astype(norm, dtypes.real_of(checks.floating(x.device, x.dtype)), copy=False)
    return expand_dims(norm, axes) if keepdims else norm


def _extreme(sizes: Array, axes: checks.Axes, order: float) -> Array:
    """The least for a negative order, else the greatest, which is 0 where there are none."""
    if order < 0:
        return reductions.min(sizes, axis=axes)
    return (reductions.max if sizes.size else reductions.sum)(sizes, axis=axes)


def _euclidean(x: Array, axes: Shape) -> Array:
    sizes = elementwise.abs(x) if x.dtype.kind == "c" else floating(x)
    rows = moveaxis(sizes, sorted(axes), range(-len(axes), 0))
    kept = rows.shape[: x.ndim - len(axes)]
    rows = reshape(rows, (*kept, math.prod(rows.shape[len(kept) :])))
    return (
        folded(_root_of_squares(rows.dtype), rows) if rows.size else reductions.sum(rows, axis=-1)
    )


@cache
def _root_of_squares(dtype: DType) -> Program:
    f = Builder([dtype])
    return f.finish(f("sqrt", f("sum", f("square", f.cast(0, dtypes.widened(dtype))))))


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
        norm = reductions.sum(elementwise.abs(widened(x)) ** ord, axis=axes) ** (1 / ord)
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
