"""Checks and promotion that the families share, so that every device gives the same errors."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from crosswire.plugin import Device, DType, Op, Shape, Spec, dtypes
from crosswire.plugin.promotion import with_number

Axes = int | Sequence[int] | None
ShapeLike = int | Sequence[int]

_KIND_NAMES = {"b": "boolean", "i": "integer", "u": "integer", "f": "real floating", "c": "complex"}


def as_shape(shape: Any) -> Shape:
    """An integer or several, as a tuple of Python's integers."""
    if type(shape) is int:
        return (shape,)
    several = type(shape) is tuple or isinstance(shape, Sequence) or getattr(shape, "ndim", False)
    return tuple(map(operator.index, shape if several else (shape,)))


def one_axis(axis: int, ndim: int) -> int:
    """An axis, counted from the front."""
    index = operator.index(axis)
    if not -ndim <= index < ndim:
        raise np.exceptions.AxisError(index, ndim)
    return index % ndim


def some_axes(axes: Axes, ndim: int) -> tuple[int, ...]:
    """Distinct axes, counted from the front, in the order given. None means all."""
    if axes is None:
        return tuple(range(ndim))
    if type(axes) is int:
        return (one_axis(axes, ndim),)
    found = tuple(one_axis(a, ndim) for a in (axes if isinstance(axes, Sequence) else [axes]))
    if len(set(found)) < len(found):
        raise ValueError(f"an axis is repeated in {axes}")
    return found


def hashable_axes(axes: Any) -> Any:
    """An axis or several, as a key of a cache."""
    if axes is None or type(axes) is int or type(axes) is tuple:
        return axes
    several = isinstance(axes, Sequence) or getattr(axes, "ndim", False)
    return as_shape(axes) if several else operator.index(axes)


def plain(value: Any) -> Any:
    """A parameter with its lists as tuples, and its arrays as the numbers that they hold."""
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    return tuple(map(plain, value)) if isinstance(value, list | tuple) else value


def broadcast(*shapes: Shape) -> Shape:
    """The shape that all of these broadcast to."""
    longest = max(shapes, key=len) if shapes else ()
    if shapes.count(longest) + (shapes.count(()) if longest else 0) == len(shapes):
        return tuple(longest)
    result = [1] * len(longest)
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = length
            elif length not in (1, result[axis]):
                raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(result)


def require_kind(op: Op | str, dtype: DType, kinds: str) -> None:
    """Raise `TypeError` unless the dtype is of one of ``kinds``."""
    if dtypes.kind(dtype) not in kinds:
        accepted = " or ".join(dict.fromkeys(_KIND_NAMES[kind] for kind in kinds))
        raise TypeError(f"{op} takes {accepted} arrays, not {dtype}")


def require_arrays(op: Op, *specs: Spec) -> None:
    """Raise `TypeError` where a number stands in the place of an array."""
    for spec in specs:
        if spec.scalar:
            raise TypeError(f"{op} takes arrays, not numbers: make one with asarray()")


def require_matrices(op: Op | str, shape: Shape, *, square: bool = False) -> None:
    """Raise `ValueError` unless the last two axes are those of a matrix."""
    if len(shape) < 2 or (square and shape[-1] != shape[-2]):
        raise ValueError(f"{op} takes {'square ' * square}matrices, not shape {shape}")


def common_dtype(device: Device, specs: Iterable[Spec]) -> DType:
    """The promoted dtype. A scalar counts for its kind alone, never for its size."""
    specs = list(specs)
    arrays = [spec.dtype for spec in specs if not spec.scalar]
    dtype = dtypes.promote(*arrays) if arrays else dtypes.bool_
    for spec in specs:
        if spec.scalar:
            dtype = with_number(dtype, spec.dtype)
    return held(device, dtype)


def held(device: Device, dtype: DType) -> DType:
    """A promoted dtype, in single precision on a device without double."""
    if not device.holds(dtype) and dtype in (dtypes.float64, dtypes.complex128):
        return dtypes.complex64 if dtype.kind == "c" else dtypes.float32
    return dtype


def floating(device: Device, dtype: DType) -> DType:
    """The dtype itself if it is floating, else the device's default float."""
    return dtype if dtypes.kind(dtype) in "fc" else device.default_float
