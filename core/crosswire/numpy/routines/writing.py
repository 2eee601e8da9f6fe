"""NumPy's functions that write into their first argument."""

from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import (
    array,
    cast,
    is_number,
    mask_of,
    named,
    parameter,
    placed,
    require_cast,
    vector,
    writable,
)
from crosswire.numpy.fusing import fused
from crosswire.numpy.routines.editing import resize
from crosswire.numpy.routines.selecting import within
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array


def _values(given: Any, a: Array, casting: str = "unsafe") -> Array:
    """A vector in the dtype of the array that it is written to."""
    if isinstance(given, Array | np.ndarray):
        require_cast(given.dtype, a.dtype, casting)
        return cast(vector(given), a.dtype)
    return cw.reshape(cw.asarray(given, dtype=a.dtype), -1)


def _write_flat(a: Array, key: Any, values: Array) -> None:
    flat = cw.reshape(a, -1)
    flat[key] = values
    if flat._root is not a._root:
        a[...] = cw.reshape(flat, a.shape)


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    dst = writable(dst)
    if is_number(src):
        # NumPy decides whether a number may become this dtype, and what it then is.
        held = np.empty((), np.float32 if dst.dtype == dtypes.bfloat16 else dst.dtype)
        np.copyto(held, src, casting)
        src = held.item()
    else:
        require_cast((src := array(src)).dtype, dst.dtype, casting)
        src = cast(src, dst.dtype) if where is not True else src
    dst[...] = src if where is True else cw.where(mask_of(where, dst), src, dst)


def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    a, places = writable(a), parameter(ind).reshape(-1)
    if isinstance(ind, Array | np.ndarray):
        require_cast(places.dtype, dtypes.int64, "safe")
    if places.size and not a.size:
        raise IndexError("an empty array has no element to replace")
    values, places = _values(v, a), places.astype(np.int64)
    if mode != "raise":
        places = within(placed(places), a.size, mode)
    if values.size:
        _write_flat(a, places, values if values.size == 1 else resize(values, places.size))


def _mask_like(mask: Any, a: Array) -> Array:
    flags = cast(array(mask), dtypes.bool_)
    if flags.size != a.size:
        raise ValueError(f"a mask of {flags.size} elements does not fit an array of {a.size}")
    return cw.reshape(flags, a.shape)


def putmask(a: Any, /, mask: Any, values: Any) -> None:
    flags, values = _mask_like(mask, writable(a)), _values(values, a, "safe")
    if values.size:
        a[...] = cw.where(flags, values[0] if values.size == 1 else resize(values, a.shape), a)


@fused
def _place(arr: Array, flags: Array, values: Array) -> None:
    taken = cw.reshape(values[:1], ())
    if values.size > 1:
        narrow = dtypes.int32 if max(flags.size, values.size) < 2**31 else dtypes.int64
        turns = (cw.cumulative_sum(cw.reshape(flags, -1), dtype=narrow) - 1) % values.size
        taken = cw.reshape(values[turns], arr.shape)
    arr[...] = cw.where(flags, taken, arr)


def place(arr: Any, mask: Any, vals: Any) -> None:
    flags, values = _mask_like(mask, writable(arr)), _values(vals, arr, "safe")
    if not values.size:
        if cw.any(flags):
            raise ValueError("there are no values to place")
        return
    _place(arr, flags, values)


def put_along_axis(arr: Any, indices: Array, values: Any, axis: Any) -> None:
    arr = writable(arr)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"positions are integers, not {indices.dtype}")
    if indices.ndim != (1 if axis is None else arr.ndim):
        raise ValueError(f"indices of shape {indices.shape} do not fit shape {arr.shape}")
    if axis is None:
        return _write_flat(arr, indices, values)
    axis = checks.one_axis(axis, arr.ndim)
    lines = [cw.reshape(cw.arange(n), (n,) + (1,) * a) for a, n in enumerate(arr.shape[::-1])][::-1]
    arr[*lines[:axis], indices, *lines[axis + 1 :]] = values


def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    a = writable(a)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"shape {a.shape} is neither a matrix nor has axes of one length")
    values = _values(val, a)
    if not (values.size and a.size):
        return
    if wrap and a.ndim == 2:
        step = a.shape[1] + 1
        return _write_flat(a, slice(None, None, step), resize(values, -(-a.size // step)))
    line = a
    while line.ndim > 1:
        line = cw.linalg.diagonal(line)
    line[...] = values if values.size == 1 else resize(values, line.size)


FUNCTIONS = named(copyto, put, putmask, place, put_along_axis, fill_diagonal)
