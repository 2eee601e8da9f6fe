"""Chooses how to sort, partition or search. All but a search for many values is NumPy's."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, Kernel, dtypes
from crosswire.plugin.ordering import directed
from crosswire_cpu.device import library_threads
from crosswire_cpu.device.library import direct
from crosswire_cpu.sort import lines

VECTORISED_FROM = 1024
"""Elements. Below this, the extra passes cost more than the stable sort that they replace."""
SHORTEST_PACKED = 8
"""The length of a line. In shorter ones, sorting is the lesser part of the work."""
SEARCHED_FROM = 2048
"""Values. For fewer, NumPy takes so little time that a kernel is not worth compiling."""


def kernel(call: Call) -> Answer:
    name, x = call.op.name, call.inputs[0]
    if name == "searchsorted" and call.inputs[1].size >= SEARCHED_FROM:
        from crosswire_cpu.sort import search

        return search.kernel(call)
    if name not in _CHOICES or x.dtype in dtypes.HALVES:
        return None
    if x.size >= VECTORISED_FROM and "axis" in call.params:
        return None if name == "top_k" else _by_lines(call)
    return direct(call, _CHOICES[name](call), f"numpy.{name}")


def _by_lines(call: Call) -> Kernel:
    (x,), name, options = call.inputs, call.op.name, dict(call.params)
    axis = options.pop("axis")
    length, function = x.shape[axis], _OF_LINES[name]
    if name == "argsort" and (x.itemsize < 4 or length < SHORTEST_PACKED):
        function = lines.stable_argsort
    elif name in ("sort", "argsort"):
        options["threads"] = library_threads.COUNT * length // x.size
    function = partial(function, **options)
    function = partial(lines.in_blocks, function) if x.size > max(lines.BLOCK, length) else function
    order = (*range(axis), *range(axis + 1, x.ndim), axis)

    def run(x: HostArray, out: HostArray) -> None:
        function(x.transpose(order), out.transpose(order))

    return Kernel(run, f"numpy.{name}", library=True)


_OF_LINES: dict[str, Callable[..., None]] = {
    "sort": lines.sort,
    "argsort": lines.argsort,
    "partition_at": lines.partition,
    "argpartition_at": lines.argpartition,
}


def _sort(call: Call) -> Callable[..., Any]:
    return directed(np, call, partial(_stable_sort, axis=call.params["axis"]))


def _stable_sort(x: HostArray, axis: int) -> HostArray:
    out = x.copy()
    out.sort(axis, "stable")
    return out


def _argsort(call: Call) -> Callable[..., Any]:
    axis = call.params["axis"]
    return directed(np, call, lambda x: x.argsort(axis, "stable"))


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


_CHOICES: dict[str, Callable[[Call], Callable[..., Any]]] = {
    "sort": _sort,
    "argsort": _argsort,
    "partition_at": lambda call: partial(np.partition, **call.params),
    "argpartition_at": lambda call: partial(np.argpartition, **call.params),
    "top_k": _top_k,
    "searchsorted": _searchsorted,
    "flatnonzero": _flatnonzero,
}
