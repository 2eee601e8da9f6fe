"""NumPy's views, and its questions about shapes and dtypes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from crosswire.functions import datatypes, views
from crosswire.functions.host import created, is_scalar
from crosswire.interop.numpy_functions.arguments import (
    Function,
    Lacking,
    array,
    arrays,
    computed,
    one_or_tuple,
)
from crosswire.ops import checks
from crosswire.plugin import DType, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import contiguous


def _in_columns(a: Array, order: Any) -> bool:
    """Whether ``order`` asks for the first axis to change fastest."""
    if order in ("C", None) or (order == "A" and a._spec.contiguous):
        return False
    if order not in ("F", "A"):
        raise Lacking(f"order={order!r}")
    return order == "F" or a.T._spec.contiguous


def _reshape(a: Array, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Array:
    if order != "C" and _in_columns(a, order):
        return views.reshape(a.T, checks.as_shape(shape)[::-1], copy=copy).T
    return views.reshape(a, shape, copy=copy)


def _ravel(a: Array, order: Any = "C") -> Array:
    if order == "K" and (a._spec.contiguous or a.T._spec.contiguous):
        order = "A"
    return views.reshape(contiguous(a.T if _in_columns(a, order) else a), -1)


def _transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    return a.T if axes is None else views.permute_dims(a, axes)


def _squeeze(a: Array, axis: Any = None) -> Array:
    view = views.squeeze(a, one_or_tuple(axis))
    return a if is_scalar(a) else view


def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = (checks.one_axis(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return views.permute_dims(a, order)


def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return views.diagonal(views.moveaxis(a, (axis1, axis2), (-2, -1)), offset=offset)


def _size(a: Array, axis: Any = None) -> int:
    return math.prod([a.shape[i] for i in checks.some_axes(axis, a.ndim)])


def _dtype_of(given: Any) -> Any:
    return given.dtype if isinstance(given, Array) else given


def _result_type(*given: Any) -> DType:
    if any(getattr(value, "dtype", None) == dtypes.bfloat16 for value in given):
        return datatypes.result_type(*given)
    return np.result_type(*map(_dtype_of, given))


FUNCTIONS: dict[str, Function] = {
    "reshape": _reshape,
    "ravel": _ravel,
    "transpose": _transpose,
    "swapaxes": _swapaxes,
    "squeeze": _squeeze,
    "diagonal": diagonal,
    "matrix_transpose": views.matrix_transpose,
    "moveaxis": lambda a, source, destination: views.moveaxis(a, source, destination),
    "expand_dims": lambda a, axis: views.expand_dims(a, checks.as_shape(axis)),
    "flip": lambda m, axis=None: computed(views.flip(m, axis=axis)),
    "unstack": lambda x, /, *, axis=0: tuple(map(computed, views.unstack(array(x), axis=axis))),
    "broadcast_to": lambda array, shape, subok=False: views.broadcast_to(array, shape),
    "broadcast_arrays": lambda *args, subok=False: views.broadcast_arrays(
        *map(created, arrays(*args))
    ),
    "real": lambda val: views.real(val),
    "imag": lambda val: views.imag(val),
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": _size,
    "iscomplexobj": lambda x: x.dtype.kind == "c",
    "isrealobj": lambda x: x.dtype.kind != "c",
    "result_type": _result_type,
    "can_cast": lambda from_, to, casting="safe": np.can_cast(_dtype_of(from_), to, casting),
}
