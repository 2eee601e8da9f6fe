"""Sorting, and small searches, by NumPy. Its vectorised sort is not stable, so it is made so."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, dtypes
from crosswire.plugin.ordering import directed
from crosswire_cpu.device.library import direct

VECTORISED_FROM = 1024
"""Elements. Below this, the extra passes cost more than the stable sort that they replace."""
SHORTEST_PACKED = 8
"""The length of a line. In shorter ones, sorting is the lesser part of the work."""
SEARCHED_FROM = 2048
"""Values. For fewer, NumPy takes so little time that a kernel is not worth compiling."""


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name == "searchsorted" and call.inputs[1].size >= SEARCHED_FROM:
        from crosswire_cpu.sort import search

        return search.kernel(call)
    if name not in _CHOICES or call.inputs[0].dtype in dtypes.HALVES:
        return None
    if name == "top_k" and call.inputs[0].size >= VECTORISED_FROM:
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
    fits = x.dtype.itemsize >= 4 and x.shape[axis] >= SHORTEST_PACKED
    if fits and x.size >= VECTORISED_FROM:
        return partial(_packed_argsort, axis=axis, descending=descending)
    return directed(np, call, lambda x: x.argsort(axis, "stable"))


def _packed_argsort(x: HostArray, axis: int, descending: bool) -> HostArray:
    """Sorts words that hold a key's upper bits above its position, so that no two are equal."""
    keys = _signed_keys(np.moveaxis(x, axis, -1))
    keys = ~keys if descending else keys
    length = keys.shape[-1]
    place_bits = (length - 1).bit_length()
    key_bits = 1 + max(int(keys.max()), ~int(keys.min())).bit_length()
    dropped = max(key_bits + place_bits - 64, 0)
    words = np.right_shift(keys, dropped, dtype=np.int64, order="C")
    words <<= place_bits
    words |= np.arange(length)
    words.sort()
    words &= (1 << place_bits) - 1
    if dropped:
        # The stable sort is a merge sort, which is quick on what is nearly in order.
        nearly = np.take_along_axis(keys, words, -1)
        if (nearly[..., 1:] < nearly[..., :-1]).any():
            words = np.take_along_axis(words, nearly.argsort(stable=True), -1)
    return np.moveaxis(words, -1, axis)


def _signed_keys(x: HostArray) -> HostArray:
    """Integers in the order of the elements."""
    bits = x.view(f"i{x.itemsize}")
    greatest = bits.dtype.type(np.iinfo(bits.dtype).max)
    if x.dtype.kind != "f":
        return bits if x.dtype.kind == "i" else bits ^ ~greatest
    keys = bits & greatest
    keys *= np.sign(bits)
    keys[np.isnan(x)] = greatest
    return keys


def _top_k(call: Call) -> Callable[..., Any]:
    """For small arrays, which are quicker to sort whole than the core's calls are to make."""
    axis, k = call.params["axis"], call.params["k"]
    last = call.inputs[0].shape[axis] - 1
    backwards, greatest = ((*[slice(None)] * axis, slice(None, end, -1)) for end in (None, -k - 1))

    def top_k(x: HostArray) -> tuple[HostArray, HostArray]:
        x = x[backwards]
        return _stable_sort(x, axis)[greatest], last - x.argsort(axis, "stable")[greatest]

    return top_k


def _searchsorted(call: Call) -> Callable[..., Any]:
    side = call.params["side"]
    return lambda table, values: table.searchsorted(values, side)


def _flatnonzero(call: Call) -> Callable[..., Any]:
    return lambda mask: mask.ravel().nonzero()[0]


_CHOICES = {
    "sort": _sort,
    "argsort": _argsort,
    "top_k": _top_k,
    "searchsorted": _searchsorted,
    "flatnonzero": _flatnonzero,
}
