"""NumPy's new arrays and copies."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.functions import creation, elementwise, views
from crosswire.functions.casting import astype as cast_to
from crosswire.functions.host import asarray, from_dlpack, is_special
from crosswire.numpy.arguments import (
    Function,
    Lacking,
    array,
    arrays,
    at_least,
    axis_order,
    chosen,
    first_array,
    is_number,
    named,
    require,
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
        shape, dtype = checks.as_shape(shape), chosen(dtype)
        return _laid_out(lambda s: function(s, dtype=dtype), shape, axis_order(order, len(shape)))

    return create


def _like(function: Function) -> Function:
    def create(
        a: Array, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None
    ) -> Array:
        if np.dtype(dtype).names:
            raise _NoRecords(f"no array of {a.device} can have the fields of {np.dtype(dtype)}")
        shape = a.shape if shape is None else checks.as_shape(shape)
        dtype, axes = a.dtype if dtype is None else chosen(dtype), axis_order(order, len(shape), a)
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
    if order not in ("C", "F", "A", "K", None):
        raise Lacking(f"order={order!r}")
    in_rows, in_columns = a._spec.contiguous, a.T._spec.contiguous
    return {"C": in_rows, "F": in_columns, "A": in_rows or in_columns}.get(order, order == "K")


def in_order(a: Array, order: Any) -> Array:
    """The array itself if it is laid out as ``order`` asks, or else a copy that is."""
    return a if _is_in(order, a) else copied(a, order)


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
    dtype = dtypes.as_dtype(chosen(dtype))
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
    ndmax: int | None = None,
) -> Array:
    as_it_is = type(object) is Array and not copy and dtype is ndmax is None
    if as_it_is and order in ("K", "C", "A", None) and object._spec.contiguous:
        return at_least(ndmin, object)
    if ndmax is not None:
        raise Lacking("ndmax")
    order = "K" if order is None or (order == "A" and not copy) else order
    if is_special(object) and subok:
        raise Lacking(f"what a {type(object).__name__} adds to its values")
    if isinstance(object, np.ndarray | np.generic):
        # Here the layout of the source counts, and an array on the device may have another.
        if order == "K" and object.flags.f_contiguous and not object.flags.c_contiguous:
            order = "F"
    elif isinstance(object, list | tuple) and copy is not False and first_array(object) is not None:
        object = array(object)
    a = asarray(object, dtype=chosen(dtype), copy=False if copy is False else None)
    if copy is False and not _is_in(order, a):
        raise ValueError(f"copy=False, but this array must be copied to be in order {order!r}")
    fresh = isinstance(object, list | tuple)
    return at_least(ndmin, copied(a, order) if (copy and not fresh) or not _is_in(order, a) else a)


def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: bool | None = None) -> Array:
    return _array(a, dtype, order=order, copy=copy)


def _asanyarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array:
    return _array(a, dtype, order=order, copy=copy, subok=True)


def _asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Array:
    x = _asarray(a, dtype, order)
    require(elementwise.isfinite(x), "the array must not hold an infinity or a NaN")
    return x


def _require(a: Any, dtype: Any = None, requirements: Any = None) -> Array:
    """Every array is aligned, and none is of a subclass."""
    if not requirements:
        return _array(a, dtype, copy=None, subok=True)
    wanted = {_REQUIREMENTS[name.upper()] for name in requirements}
    if wanted >= {"C", "F"}:
        raise ValueError("an array cannot be required to be in both orders")
    order = min(wanted & {"C", "F"}, default="A")
    x = _array(a, dtype, copy=None, order=order, subok="E" not in wanted)
    return x if all(x.flags[flag] for flag in wanted & {"W", "O"}) else copied(x, order)


_REQUIREMENTS = {
    name: names[0]
    for names in (
        ("C", "C_CONTIGUOUS", "CONTIGUOUS"),
        ("F", "F_CONTIGUOUS", "FORTRAN"),
        *[("A", "ALIGNED"), ("W", "WRITEABLE"), ("O", "OWNDATA"), ("E", "ENSUREARRAY")],
    )
    for name in names
}


def _arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Array:
    new = creation.arange(start, stop, 1 if step is None else step, dtype=chosen(dtype))
    given = [v for v in (start, stop, step) if not isinstance(v, int | None)]
    whole = all(isinstance(v, Array | np.generic) and v.dtype.kind in "iu" for v in given)
    if new.dtype.kind == "b" or (new.dtype.kind in "iu" and not whole):
        raise Lacking(f"these steps in {new.dtype}")
    return new


def _eye(N: int, M: int | None = None, k: int = 0, dtype: Any = None, order: Any = "C") -> Array:
    new = creation.eye(N, M, k=k, dtype=chosen(dtype))
    return new if axis_order(order, 2) == [0, 1] else copied(new, order)


def _meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy"
) -> tuple[Array, ...]:
    lines = arrays(*xi)
    if copy and not sparse:
        return creation.meshgrid(*lines, indexing=indexing)
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing is 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(lines)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    lines = [
        views.reshape(x, (1,) * axis + (x.size,) + (1,) * (len(axes) - axis - 1), copy=copy or None)
        for x, axis in zip(lines, axes, strict=True)
    ]
    return tuple(lines) if sparse else views.broadcast_arrays(*lines)


FUNCTIONS: dict[str, Function] = {
    "empty": _empty,
    "zeros": _new(creation.zeros),
    "ones": _new(creation.ones),
    "full": _full,
    "empty_like": _empty_like,
    "zeros_like": _like(creation.zeros),
    "ones_like": _like(creation.ones),
    "full_like": _full_like,
    "copy": lambda a, order="K", subok=False: copied(array(a), order),
    "astype": lambda x, dtype, /, *, copy=True, device=None: astype(
        array(x), dtype, copy=copy, device=device
    ),
    "array": _array,
    "asarray": _asarray,
    **named(_asanyarray, _asarray_chkfinite, _require, from_dlpack),
    "ascontiguousarray": lambda a, dtype=None: _array(a, dtype, copy=None, order="C", ndmin=1),
    "asfortranarray": lambda a, dtype=None: _array(a, dtype, copy=None, order="F", ndmin=1),
    "arange": _arange,
    "eye": _eye,
    "meshgrid": _meshgrid,
}
