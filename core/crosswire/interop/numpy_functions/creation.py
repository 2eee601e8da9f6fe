"""NumPy's new arrays and copies. It passes on those that take no array when they get ``like=``."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.functions import creation, views
from crosswire.functions.casting import astype as cast_to
from crosswire.functions.host import asarray
from crosswire.interop.numpy_functions.arguments import (
    Function,
    Lacking,
    array,
    arrays,
    at_least,
    axis_order,
    is_number,
    require_cast,
    require_fit,
)
from crosswire.ops import checks
from crosswire.plugin import Shape, dtypes
from crosswire.runtime.array import Array


class _NoRecords(UnsupportedError, TypeError):
    """Not a fallback, as by this `TypeError` Dask knows to keep each field in a device array."""


def _laid_out(make: Callable[[Shape], Array], shape: Shape, axes: list[int]) -> Array:
    """The layout decides whether a later ``reshape`` is a view, and so where its writes land."""
    if axes == sorted(axes):
        return make(shape)
    new = make(tuple([shape[axis] for axis in axes]))
    return views.permute_dims(new, [axes.index(axis) for axis in range(len(axes))])


def _new(function: Function) -> Function:
    def create(shape: Any, dtype: Any = None, order: Any = "C") -> Array:
        shape = checks.as_shape(shape)
        return _laid_out(lambda s: function(s, dtype=dtype), shape, axis_order(order, len(shape)))

    return create


def _like(function: Function) -> Function:
    def create(
        a: Array, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
    ) -> Array:
        if np.dtype(dtype).names:
            raise _NoRecords(f"no array of {a.device} can have the fields of {np.dtype(dtype)}")
        shape = a.shape if shape is None else checks.as_shape(shape)
        dtype, axes = a.dtype if dtype is None else dtype, axis_order(order, len(shape), a)
        return _laid_out(lambda s: function(s, dtype=dtype, device=a.device), shape, axes)

    return create


_empty, _empty_like = _new(creation.empty), _like(creation.empty)


def _holding(new: Array, value: Any) -> Array:
    new[...] = value if is_number(value) else array(value, new.device)
    require_fit(new, value)
    return new


def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Array:
    if dtype is None:
        fill_value = array(fill_value)
        dtype = fill_value.dtype
    return _holding(_empty(shape, dtype, order), fill_value)


def _full_like(a: Array, fill_value: Any, *args: Any, **options: Any) -> Array:
    return _holding(_empty_like(a, *args, **options), fill_value)


def copied(a: Array, order: Any = "K") -> Array:
    if order == "C" or (order == "K" and a._spec.contiguous):
        return asarray(a, copy=True)
    axes = axis_order(order, a.ndim, a)
    return _laid_out(lambda _: asarray(views.permute_dims(a, axes), copy=True), a.shape, axes)


def _is_in(order: Any, a: Array) -> bool:
    """Whether an array is laid out as ``order`` asks."""
    in_rows, in_columns = a._spec.contiguous, a.T._spec.contiguous
    return {"C": in_rows, "F": in_columns, "A": in_rows or in_columns}.get(order, order == "K")


def astype(
    a: Array,
    dtype: Any,
    order: Any = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Array:
    """The method. ``device`` is the standard's."""
    dtype = dtypes.as_dtype(dtype)
    if casting != "unsafe":
        require_cast(a.dtype, dtype, casting)
    if order != "K" and not _is_in(order, a):
        a, copy = copied(a, order), False
    return cast_to(a, dtype, copy=copy, device=device)


def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    order = "K" if order is None or (order == "A" and not copy) else order
    if isinstance(object, np.ndarray | np.generic):
        # Here the layout of the source counts, and an array on the device may have another.
        if order == "K" and object.flags.f_contiguous and not object.flags.c_contiguous:
            order = "F"
        object = array(object) if copy is not False else object
    a = asarray(object, dtype=dtype, copy=False if copy is False else None)
    if copy is False and not _is_in(order, a):
        raise ValueError(f"copy=False, but this array must be copied to be in order {order!r}")
    fresh = isinstance(object, list | tuple)
    return at_least(ndmin, copied(a, order) if (copy and not fresh) or not _is_in(order, a) else a)


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return _array(a, dtype, order=order, copy=copy)


def _arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    new = creation.arange(start, stop, 1 if step is None else step, dtype=dtype)
    whole = all(isinstance(v, int | np.integer | None) for v in (start, stop, step))
    if new.dtype.kind == "b" or (new.dtype.kind in "iu" and not whole):
        raise Lacking(f"these steps in {new.dtype}")
    return new


def _eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: Any = "C") -> Array:
    new = creation.eye(N, M, k=k, dtype=dtype)
    return new if axis_order(order, 2) == [0, 1] else copied(new, order)


def _meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy"
) -> tuple[Array, ...]:
    if sparse or not copy:
        raise Lacking("grids that are sparse or views")
    return creation.meshgrid(*arrays(*xi), indexing=indexing)


FUNCTIONS: dict[str, Function] = {
    "empty": _empty,
    "zeros": _new(creation.zeros),
    "ones": _new(creation.ones),
    "full": _full,
    "empty_like": _empty_like,
    "zeros_like": _like(creation.zeros),
    "ones_like": _like(creation.ones),
    "full_like": _full_like,
    "copy": lambda a, order="K", subok=False: copied(a, order),
    "astype": lambda x, dtype, /, *, copy=True, device=None: astype(
        x, dtype, copy=copy, device=device
    ),
    "array": _array,
    "asarray": _asarray,
    "asanyarray": _asarray,
    "arange": _arange,
    "eye": _eye,
    "meshgrid": _meshgrid,
}
