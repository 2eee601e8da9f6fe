"""Sorting and searching by NumPy. Its vectorised sort is not stable, so it is made so here."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, dtypes
from crosswire.plugin.sorting import directed
from crosswire_cpu.library import direct

VECTORISED_FROM = 1024
"""Elements. Below this, the extra passes cost more than the stable sort that they replace."""
SHORTEST_PACKED = 8
"""The length of a line. In shorter ones, sorting is the lesser part of the work."""


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name not in _CHOICES or call.inputs[0].dtype in dtypes.HALVES:
        return None
    return direct(call, _CHOICES[name](call), f"numpy.{name}")


def _sort(call: Call) -> Callable[..., Any]:
    (x,), axis = call.inputs, call.params["axis"]
    sort = _vectorised_sort if x.size >= VECTORISED_FROM and x.dtype.itemsize > 1 else _stable_sort
    return directed(np, call, partial(sort, axis=axis))


def _stable_sort(x: HostArray, axis: int) -> HostArray:
    out = x.copy()
    out.sort(axis, "stable")
    return out


def _vectorised_sort(x: HostArray, axis: int) -> HostArray:
    """Equal elements differ only in the sign of a zero, so the zeros are put back in order."""
    out = x.copy()
    out.sort(axis)
    if x.dtype.kind == "f" and (zeros := np.moveaxis(x, axis, -1) == 0).any():
        lines = np.moveaxis(out, axis, -1)
        lines[lines == 0] = np.moveaxis(x, axis, -1)[zeros]
    return out


def _argsort(call: Call) -> Callable[..., Any]:
    (x,), axis, descending = call.inputs, call.params["axis"], call.params["descending"]
    fits = x.dtype.itemsize == 4 and SHORTEST_PACKED <= x.shape[axis] <= 2**32
    if fits and x.size >= VECTORISED_FROM:
        return partial(_packed_argsort, axis=axis, descending=descending)
    return directed(np, call, lambda x: x.argsort(axis, "stable"))


def _packed_argsort(x: HostArray, axis: int, descending: bool) -> HostArray:
    """Sorts words of a 32-bit key above a position, of which no two are equal."""
    lines = np.moveaxis(x, axis, -1)
    keys = _signed_keys(lines)
    words = (~keys if descending else keys).astype(np.int64, order="C")
    words <<= 32
    words |= np.arange(lines.shape[-1])
    words.sort()
    words &= 2**32 - 1
    return np.moveaxis(words, -1, axis)


def _signed_keys(x: HostArray) -> HostArray:
    """Integers in the order of the elements."""
    bits, greatest = x.view(np.int32), np.int32(2**31 - 1)
    if x.dtype.kind != "f":
        return bits if x.dtype.kind == "i" else bits ^ ~greatest
    keys = bits & greatest
    keys *= np.sign(bits)
    keys[np.isnan(x)] = greatest
    return keys


def _searchsorted(call: Call) -> Callable[..., Any]:
    side = call.params["side"]
    return lambda table, values: table.searchsorted(values, side)


def _flatnonzero(call: Call) -> Callable[..., Any]:
    return lambda mask: mask.ravel().nonzero()[0]


_CHOICES = {
    "sort": _sort,
    "argsort": _argsort,
    "searchsorted": _searchsorted,
    "flatnonzero": _flatnonzero,
}
