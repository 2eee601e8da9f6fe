"""Reductions over any axes; by default over all. ``keepdims`` leaves those with length 1."""

from typing import Any

from crosswire.functions.casting import astype
from crosswire.ops.checks import Axes, hashable_axes
from crosswire.ops.reduce import REDUCTIONS, widens
from crosswire.plugin import DType, Op, dtypes
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import active, apply


def _reduce(name: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    op = REDUCTIONS[name]
    if (axis is None or type(axis) is int) and type(keepdims) is bool:
        # `apply` written out, as its keywords would add a third to the time of a small call.
        key = op, getattr(x, "_spec", None), ("axis", axis), ("keepdims", keepdims)
        if runner := active().runners.get(key):
            return runner(x)
    return _reduce_with(op, x, axis, keepdims)


def _reduce_with(op: Op, x: Array, axis: Axes, keepdims: bool, **params: Any) -> Array:
    return apply(op, x, axis=hashable_axes(axis), keepdims=keepdims, **params)


def _total(name: str, x: Array, axis: Axes, dtype: Any, keepdims: bool) -> Array:
    if dtype is None:
        return _reduce(name, x, axis, keepdims)
    dtype = dtypes.as_dtype(dtype)
    return _reduce_with(REDUCTIONS[name], readable_as(x, dtype), axis, keepdims, dtype=dtype)


def readable_as(x: Array, dtype: DType) -> Array:
    """What a kernel can total in ``dtype``. It widens within a kind; any other cast comes first."""
    return x if widens(spec_of(x).dtype, dtype) else astype(x, dtype)


def sum(x: Array, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The sum. Booleans and integers add up in 64 bits, unless ``dtype`` says otherwise.

    >>> print(cw.sum(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [2 7]
    """
    return _total("sum", x, axis, dtype, keepdims)


def prod(x: Array, /, *, axis: Axes = None, dtype: Any = None, keepdims: bool = False) -> Array:
    """The product. Booleans and integers multiply in 64 bits, unless ``dtype`` says otherwise.

    >>> print(cw.prod(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [ 0 12]
    """
    return _total("prod", x, axis, dtype, keepdims)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The arithmetic mean. Integers give the default float.

    >>> print(cw.mean(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [1.  3.5]
    """
    return _reduce("mean", x, axis, keepdims)


def var(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The variance, divided by the count less ``correction``.

    >>> print(cw.var(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [1.   0.25]
    """
    return _reduce_with(REDUCTIONS["var"], x, axis, keepdims, correction=correction)


def std(
    x: Array, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False
) -> Array:
    """The square root of `var`.

    >>> print(cw.std(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [1.  0.5]
    """
    return _reduce_with(REDUCTIONS["std"], x, axis, keepdims, correction=correction)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The least element, or NaN if there is one.

    >>> print(cw.min(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [0 3]
    """
    return _reduce("min", x, axis, keepdims)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The greatest element, or NaN if there is one.

    >>> print(cw.max(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [2 4]
    """
    return _reduce("max", x, axis, keepdims)


def argmin(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The position of the first least element, or of the first NaN, in row-major order.

    >>> print(cw.argmin(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [0 0]
    """
    return _reduce("argmin", x, axis, keepdims)


def argmax(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The position of the first greatest element, or of the first NaN, in row-major order.

    >>> print(cw.argmax(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [1 1]
    """
    return _reduce("argmax", x, axis, keepdims)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether some element is true.

    >>> print(cw.any(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [ True  True]
    """
    return _reduce("any", x, axis, keepdims)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether every element is true.

    >>> print(cw.all(cw.asarray([[0, 2], [3, 4]]), axis=1))
    [False  True]
    """
    return _reduce("all", x, axis, keepdims)
