"""Sums of products over shared axes, and products of vectors."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from crosswire.functions import reductions
from crosswire.functions.casting import common_dtype, promoted
from crosswire.functions.composite import composite
from crosswire.functions.elementwise import conj
from crosswire.functions.joining import stack
from crosswire.functions.products import matmul
from crosswire.functions.views import diagonal, moveaxis, reshape, unstack
from crosswire.ops import checks
from crosswire.ops.fused import FUSED
from crosswire.plugin import DType, Program, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply


@composite
def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """The sum of products over pairs of axes: those listed, or the last and first ``axes``.

    >>> cw.tensordot(cw.ones((2, 3, 4)), cw.ones((3, 4, 5))).shape
    (2, 5)
    """
    if not isinstance(axes, Sequence):
        if axes < 0:
            raise ValueError(f"tensordot cannot sum over {axes} axes")
        axes = range(-axes, 0), range(axes)
    left, right = (
        checks.some_axes(a, spec_of(x).ndim) for a, x in zip(axes, (x1, x2), strict=True)
    )
    if [x1.shape[a] for a in left] != [x2.shape[a] for a in right]:
        raise ValueError(f"axes {left} of shape {x1.shape} do not match axes {right} of {x2.shape}")
    a = moveaxis(x1, left, range(-len(left), 0))
    return contract(a, moveaxis(x2, right, range(len(right))), 0, len(left))


def contract(a: Array, b: Array, batch: int, summed: int) -> Array:
    """One matrix product of arrays laid out as (batch, own, summed) and (batch, summed, own)."""
    lead, rows = a.shape[:batch], a.shape[batch : a.ndim - summed]
    inner, columns = b.shape[batch : batch + summed], b.shape[batch + summed :]
    if not summed:
        b = reshape(b, (*lead, *[1] * len(rows), *columns))
        return reshape(a, (*a.shape, *[1] * len(columns))) * b
    m, k, n = map(math.prod, (rows, inner, columns))
    product = matmul(reshape(a, (*lead, m, k)), reshape(b, (*lead, k, n)))
    return reshape(product, (*lead, *rows, *columns))


def _vectors(name: str, x1: Array, x2: Array, axis: int) -> tuple[Array, Array]:
    """Both arrays with their vectors, which have one length, along the last axis."""
    checks.require_kind(name, common_dtype(x1, x2), "iufc")
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"{name} needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}")
    return a, b


@composite
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The dot products of vectors along an axis, with those of ``x1`` conjugated.

    >>> print(cw.vecdot(cw.asarray([[1, 2], [3, 4]]), cw.asarray([1, 10])))
    [21 43]
    """
    a, b = _vectors("vecdot", x1, x2, axis)
    return sum_of_products(conj(a) if a.dtype.kind == "c" else a, b, common_dtype(a, b))


def sum_of_products(a: Array, b: Array, dtype: DType) -> Array:
    """``sum(a * b, axis=-1)`` in ``dtype``. The products of real arrays are never stored."""
    if dtype.kind == "c" or not (a.size and b.size):
        return reductions.sum(a * b, axis=-1, dtype=dtype)
    return folded(_sum_of_products(a.dtype, b.dtype, dtype), a, b)


def folded(program: Program, *arrays: Array) -> Array:
    """The result of a program that reduces arrays, not empty, along their last axis."""
    shape = checks.broadcast(*[x.shape for x in arrays])
    last, stored = len(shape) - 1, program.outputs
    return apply(FUSED, *arrays, program=program, shape=shape, axis=last, per_row=stored)[..., 0]


@cache
def _sum_of_products(a: DType, b: DType, dtype: DType) -> Program:
    f, wide = Builder([a, b]), dtypes.widened(dtype)
    return f.finish(f.cast(f("sum", f("multiply", f.cast(0, wide), f.cast(1, wide))), dtype))


@composite
def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross products of vectors of length 3 along an axis.

    >>> print(cw.linalg.cross(cw.asarray([1, 0, 0]), cw.asarray([0, 1, 0])))
    [0 0 1]
    """
    x1, x2 = promoted(*_vectors("cross", x1, x2, axis))
    if x1.shape[-1] != 3:
        raise ValueError(f"cross needs vectors of length 3, not {x1.shape[-1]}")
    components = *unstack(x1, axis=-1), *unstack(x2, axis=-1)
    shape = checks.broadcast(x1.shape, x2.shape)[:-1]
    return stack(apply(FUSED, *components, program=_cross(x1.dtype), shape=shape), axis=axis)


@cache
def _cross(dtype: DType) -> Program:
    f = Builder([dtype] * 6)
    a, b = ([f.cast(first + i, dtypes.widened(dtype)) for i in range(3)] for first in (0, 3))
    parts = [
        f("subtract", f("multiply", a[i - 2], b[i - 1]), f("multiply", a[i - 1], b[i - 2]))
        for i in range(3)
    ]
    return f.finish(*[f.cast(part, dtype) for part in parts])


@composite
def outer(x1: Array, x2: Array, /) -> Array:
    """The matrix of each element of one vector times each of another.

    >>> print(cw.linalg.outer(cw.asarray([1, 2]), cw.asarray([1, 10])))
    [[ 1 10]
     [ 2 20]]
    """
    if spec_of(x1).ndim != 1 or spec_of(x2).ndim != 1:
        raise ValueError(f"outer takes vectors, not shapes {x1.shape} and {x2.shape}")
    return x1[:, None] * x2


@composite
def trace(x: Array, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """The `sum` of each matrix's `diagonal`.

    >>> print(cw.linalg.trace(cw.asarray([[1, 2], [3, 4]])))
    5
    """
    return reductions.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)
