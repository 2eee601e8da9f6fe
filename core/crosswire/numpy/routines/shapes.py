"""NumPy's views, and its questions about shapes and dtypes."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from crosswire.functions import datatypes, views
from crosswire.functions.host import created, is_scalar
from crosswire.numpy.arguments import (
    Function,
    Lacking,
    array,
    arrays,
    at_least,
    axis_order,
    computed,
    first_array,
    folded_axes,
    is_number,
    named,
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
    if order == "K" and not a._spec.repeats:
        a, order = views.permute_dims(a, axis_order("K", a.ndim, a)), "C"
    return views.reshape(contiguous(a.T if _in_columns(a, order) else a), -1)


def _transpose(a: Array, axes: Sequence[int] | None = None) -> Array:
    return a.T if axes is None else views.permute_dims(a, checks.as_shape(axes))


def _squeeze(a: Array, axis: Any = None) -> Array:
    view = views.squeeze(a, folded_axes(a, axis))
    return a if is_scalar(a) else view


def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = checks.one_axis(axis1, a.ndim), checks.one_axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return views.permute_dims(a, tuple(order))


def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return views.diagonal(views.moveaxis(a, [axis1, axis2], (-2, -1)), offset=offset)


def _size(a: Array, axis: Any = None) -> int:
    return math.prod([a.shape[i] for i in checks.some_axes(axis, a.ndim)])


def _dtype_of(given: Any) -> Any:
    return given.dtype if isinstance(given, Array) else given


def _result_type(*given: Any) -> DType:
    if any(getattr(value, "dtype", None) == dtypes.bfloat16 for value in given):
        return datatypes.result_type(*given)
    return np.result_type(*map(_dtype_of, given))


def _at_least(change: Function) -> Function:
    def reshaped(*arys: Any) -> Any:
        results = tuple([change(array(x)) for x in arys])
        return results[0] if len(results) == 1 else results

    return reshaped


def with_three_axes(a: Array) -> Array:
    """As ``numpy.atleast_3d``."""
    return a if a.ndim > 2 else views.expand_dims(a, ((0, 1, 2), (0, 2), 2)[a.ndim])


def _flipped(m: Array, axis: int) -> Array:
    if m.ndim <= axis:
        raise ValueError(f"an array of shape {m.shape} has no axis {axis} to flip")
    return views.flip(m, axis=axis)


def _rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = checks.some_axes(tuple(axes), m.ndim)
    turned = views.flip(m, axis=((), second, (first, second), first)[k % 4])
    return _swapaxes(turned, first, second) if k % 2 else turned


def _rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis = checks.one_axis(axis, a.ndim)
    start = start if start == a.ndim else checks.one_axis(start, a.ndim)
    return views.moveaxis(a, axis, start - (axis < start))


def _common_type(*arrays: Any) -> Any:
    return np.common_type(*[np.empty(0, x.dtype) for x in arrays])


def _min_scalar_type(a: Any, /) -> DType:
    if not isinstance(a, Array):
        return np.min_scalar_type(a)
    return a.dtype if a.ndim else np.min_scalar_type(a.dtype.type(a.item()))


def _asked(question: Function, ours: Function) -> Function:
    """A question that NumPy answers for whatever is not on a device."""

    def ask(a: Any, *args: Any, **options: Any) -> Any:
        if first_array([a]) is None:
            return question(a, *args, **options)
        return ours(array(a), *args, **options)

    return ask


_QUESTIONS: dict[str, Function] = {
    "shape": lambda a: a.shape,
    "ndim": lambda a: a.ndim,
    "size": _size,
    "iscomplexobj": lambda x: x.dtype.kind == "c",
    "isrealobj": lambda x: x.dtype.kind != "c",
    "isfortran": lambda a: a.flags.fnc,
}

FUNCTIONS: dict[str, Function] = {
    **named(_reshape, _ravel, _transpose, _swapaxes, _squeeze, diagonal, _rot90, _rollaxis),
    **named(_result_type, _common_type, _min_scalar_type),
    **{name: _asked(getattr(np, name), ours) for name, ours in _QUESTIONS.items()},
    "isscalar": lambda x: is_scalar(x) if isinstance(x, Array) else np.isscalar(x),
    "permute_dims": _transpose,
    "matrix_transpose": lambda x, /: array(x).mT,
    "moveaxis": lambda a, source, destination: views.moveaxis(array(a), source, destination),
    "expand_dims": lambda a, axis: views.expand_dims(array(a), checks.as_shape(axis)),
    "flip": lambda m, axis=None: computed(views.flip(array(m), axis=axis)),
    "flipud": lambda m: _flipped(array(m), 0),
    "fliplr": lambda m: _flipped(array(m), 1),
    "atleast_1d": _at_least(partial(at_least, 1)),
    "atleast_2d": _at_least(partial(at_least, 2)),
    "atleast_3d": _at_least(with_three_axes),
    "unstack": lambda x, /, *, axis=0: tuple(map(computed, views.unstack(array(x), axis=axis))),
    "broadcast_to": lambda array, shape, subok=False: views.broadcast_to(arrays(array)[0], shape),
    "broadcast_arrays": lambda *args, subok=False: views.broadcast_arrays(
        *map(created, arrays(*args))
    ),
    "real": lambda val: (val if is_number(val) else array(val)).real,
    "imag": lambda val: (val if is_number(val) else array(val)).imag,
    "can_cast": lambda from_, to, casting="safe": np.can_cast(_dtype_of(from_), to, casting),
}
