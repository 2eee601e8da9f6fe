"""NumPy's objects that make arrays when they are indexed: ``mgrid``, ``ogrid``, ``r_``, ``c_``."""

from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions.host import is_special
from crosswire.numpy.arguments import (
    array,
    cast,
    common_dtype,
    first_array,
    held,
    in_dtype,
    is_number,
)
from crosswire.numpy.routines.ranges import ix_, linspace
from crosswire.ops import checks
from crosswire.plugin import DType
from crosswire.runtime import selection
from crosswire.runtime.array import Array


def _numbers(key: slice) -> tuple[Any, Any, Any]:
    start, stop, step = (
        checks.plain(v) if isinstance(v, Array) else v for v in (key.start, key.stop, key.step)
    )
    return start or 0, stop, 1 if step is None else step


def _dtype(keys: tuple[slice, ...]) -> DType:
    numbers = [abs(v) if np.iscomplexobj(v) else v for key in keys for v in _numbers(key)]
    return held(np.result_type(0, *numbers))


def _line(key: slice, dtype: DType | None) -> Array:
    """An imaginary step is a count of values, of which the last is the stop."""
    start, stop, step = _numbers(key)
    if np.iscomplexobj(step):
        return linspace(start, stop, int(abs(step)), dtype=dtype)
    return cast(cw.arange(start, stop, step), dtype)


class _Grid:
    def __init__(self, sparse: bool) -> None:
        self._sparse = sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _line(key, _dtype((key,)) if np.iscomplexobj(_numbers(key)[2]) else None)
        lines = ix_(*[_line(each, _dtype(key)) for each in key])
        return lines if self._sparse else cw.stack(cw.broadcast_arrays(*lines))


class _Joiner:
    """Joins what it is indexed with along an axis, after it has given each part enough axes."""

    def __init__(self, axis: int, ndim: int, position: int) -> None:
        self._defaults = axis, ndim, position

    def __getitem__(self, key: Any) -> Array:
        items, settings = list(key) if isinstance(key, tuple) else [key], self._defaults
        if isinstance(items[0], str):
            directive = items.pop(0)
            if directive in ("r", "c"):
                raise cw.UnsupportedError("no array is a numpy.matrix: use atleast_2d")
            given = tuple(map(int, directive.split(",")))[:3]
            settings = (*given, *settings[len(given) :])  # type: ignore[assignment]
        if any(isinstance(item, str) for item in items):
            raise ValueError("a directive must be the first entry")
        if any(map(is_special, items)):
            raise TypeError("r_ and c_ keep no mask, and no subclass: use numpy.ma.mr_")
        x = first_array(items)
        with selection.use(selection.device() if x is None else x.device):
            return _joined(items, *settings)


def _joined(items: list[Any], axis: int, ndim: int, position: int) -> Array:
    """``position`` is where the first axis of a part goes, or if negative where its last does."""
    parts = [
        _line(v, _dtype((v,))) if isinstance(v, slice) else v if is_number(v) else array(v)
        for v in items
    ]
    dtype = common_dtype(*parts)
    shaped = []
    for part in parts:
        x = in_dtype(part, dtype)
        spare = max(ndim - x.ndim, 0)
        before = min(position if position >= 0 else max(spare + position + 1, 0), spare)
        shaped.append(cw.reshape(x, (1,) * before + x.shape + (1,) * (spare - before)))
    return cw.concat(shaped, axis=axis)


mgrid, ogrid = _Grid(sparse=False), _Grid(sparse=True)
r_, c_ = _Joiner(0, 1, -1), _Joiner(-1, 2, 0)
