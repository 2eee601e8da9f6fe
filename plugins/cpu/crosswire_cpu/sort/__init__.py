"""Chooses how to sort, partition or search. All but a search for many values is NumPy's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, Kernel, Spec, dtypes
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
    (x,), axis = call.inputs, call.params["axis"]
    function = _along_last_axis(call)
    if x.size > max(lines.BLOCK, x.shape[axis]):
        function = partial(lines.in_blocks, function)
    order = (*range(axis), *range(axis + 1, x.ndim), axis)

    def run(x: HostArray, out: HostArray) -> None:
        function(x.transpose(order), out.transpose(order))

    return Kernel(run, f"numpy.{call.op.name}", library=True)


def _along_last_axis(call: Call) -> Callable[[HostArray, HostArray], None]:
    (x,), name, params = call.inputs, call.op.name, call.params
    length = x.shape[params["axis"]]
    threads = library_threads.COUNT * length // x.size
    if name == "sort" and x.itemsize > 1:
        return partial(lines.sort, descending=params["descending"], threads=threads)
    if name == "argsort" and x.itemsize >= 4 and length >= SHORTEST_PACKED:
        return partial(lines.argsort, descending=params["descending"], threads=threads)
    if name == "partition_at":
        return partial(lines.partition, kth=params["kth"])
    # For the rest, the method for small arrays is the fastest for large ones too.
    line = replace(
        call, inputs=(Spec(x.device, x.dtype, (length,)),), params={**params, "axis": -1}
    )
    return partial(lines.store, _CHOICES[name](line))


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
