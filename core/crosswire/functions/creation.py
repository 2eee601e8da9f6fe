"""New arrays."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from crosswire.ops.fused import FUSED
from crosswire.plugin import Shape, Spec, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime import selection
from crosswire.runtime.array import Array, Number
from crosswire.runtime.dispatch import active, apply, converted
from crosswire.runtime.selection import DeviceLike
from crosswire.runtime.signature import default_dtype

ShapeLike = int | Sequence[int]


def as_shape(shape: ShapeLike) -> Shape:
    """A shape as a tuple of Python integers."""
    lengths = shape if isinstance(shape, tuple | list | np.ndarray) else (shape,)
    return tuple(map(operator.index, lengths))


def _spec(shape: ShapeLike, dtype: Any, device: DeviceLike | None, kind: str = "f") -> Spec:
    place, lengths = selection.device(device), as_shape(shape)
    if lengths and min(lengths) < 0:
        raise ValueError(f"shape {lengths} has a negative length")
    chosen = default_dtype(place, kind) if dtype is None else dtypes.as_dtype(dtype)
    place.require(chosen)
    return Spec(place, chosen, lengths)


def _like(x: Array, dtype: Any, device: DeviceLike | None) -> Spec:
    return _spec(x.shape, x.dtype if dtype is None else dtype, device or x.device)


def empty(shape: ShapeLike, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """An array whose values are not set.

    >>> cw.empty((2, 3)).shape
    (2, 3)
    """
    return active().empty(_spec(shape, dtype, device))


def full(
    shape: ShapeLike, fill_value: Number, *, dtype: Any = None, device: DeviceLike | None = None
) -> Array:
    """An array of one value, by default in that value's kind of dtype.

    >>> print(cw.full(2, 7))
    [7 7]
    """
    kind = dtypes.kind(np.asarray(fill_value).dtype) if dtype is None else ""
    return converted(fill_value, _spec(shape, dtype, device, kind))


def zeros(shape: ShapeLike, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """An array of zeros.

    >>> print(cw.zeros(2))
    [0. 0.]
    """
    return converted(0.0, _spec(shape, dtype, device))


def ones(shape: ShapeLike, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """An array of ones.

    >>> print(cw.ones(2, dtype=cw.int8))
    [1 1]
    """
    return converted(1.0, _spec(shape, dtype, device))


def empty_like(x: Array, /, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """`empty`, with the shape, dtype and device of ``x``.

    >>> cw.empty_like(cw.arange(3)).shape
    (3,)
    """
    return active().empty(_like(x, dtype, device))


def full_like(
    x: Array, /, fill_value: Number, *, dtype: Any = None, device: DeviceLike | None = None
) -> Array:
    """`full`, with the shape, dtype and device of ``x``.

    >>> print(cw.full_like(cw.arange(3), 7))
    [7 7 7]
    """
    return converted(fill_value, _like(x, dtype, device))


def zeros_like(x: Array, /, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """`zeros`, with the shape, dtype and device of ``x``.

    >>> print(cw.zeros_like(cw.arange(3)))
    [0 0 0]
    """
    return converted(0.0, _like(x, dtype, device))


def ones_like(x: Array, /, *, dtype: Any = None, device: DeviceLike | None = None) -> Array:
    """`ones`, with the shape, dtype and device of ``x``.

    >>> print(cw.ones_like(cw.arange(3)))
    [1 1 1]
    """
    return converted(1.0, _like(x, dtype, device))


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: DeviceLike | None = None,
) -> Array:
    """Evenly spaced values from ``start`` up to, but without, ``stop``.

    >>> print(cw.arange(1, 7, 2))
    [1 3 5]
    """
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise ValueError("arange needs a step that is not 0")
    whole = all(isinstance(value, int | np.integer) for value in (start, stop, step))
    count = -((start - stop) // step) if whole else math.ceil((stop - start) / step)
    spec = _spec(max(int(count), 0), dtype, device, "i" if whole else "f")
    working = dtypes.int64 if whole and spec.dtype.kind in "iu" else spec.device.default_float
    if working == dtypes.int64:
        start, step = ((int(value) + 2**63) % 2**64 - 2**63 for value in (start, step))
    f = Builder([working, working])
    value = f("add", f("multiply", f.cast(f("index", dtype=dtypes.int64), working), 1), 0)
    program = f.finish(f.cast(value, spec.dtype))
    result: Array = apply(FUSED, start, step, program=program, shape=spec.shape, device=spec.device)
    return result


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: Any = None,
    device: DeviceLike | None = None,
) -> Array:
    """A matrix with ones on its ``k``-th diagonal and zeros elsewhere.

    >>> print(cw.eye(2))
    [[1. 0.]
     [0. 1.]]
    """
    out = zeros((n_rows, n_rows if n_cols is None else n_cols), dtype=dtype, device=device)
    corner = out[max(-k, 0) :, max(k, 0) :]
    corner._view((min(corner.shape),), (out.shape[1] + 1,))[...] = 1
    return out
