"""Getting and setting through integer arrays.

The index arrays broadcast together, and address consecutive axes from ``axis`` on. They are int32
or int64, and negative values count from the end. An index out of range touches no memory, and
raises `IndexError` at the call or by the next wait. Of duplicates in ``scatter``, the last wins.

``segment_sum(x, ids, count=)`` adds each row of ``x`` (n, width) into row ``ids[i]`` of its output
(count, width), which has the dtype of ``x`` or a wider one. ``ids`` (n,) is an index array in any
order, and n is not 0. Rows that nothing is added to are zeros. The bits are the same at every
call, so no floating-point atomics; a float32 total must not stall at 2^24.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from crosswire.ops import checks
from crosswire.ops.reduce import total_dtype
from crosswire.plugin import Call, Device, HostArray, Op, Shape, Spec
from crosswire.plugin.layout import check_bounds


def selected_shape(x: Spec, indices: Sequence[Spec], axis: int) -> Shape:
    """The shape of ``x[:, ..., *indices]``."""
    try:
        picked = checks.broadcast(*[index.shape for index in indices])
    except ValueError as error:
        raise IndexError(f"index arrays of {error}") from None
    if 0 in x.shape[axis : axis + len(indices)] and 0 not in picked:
        raise IndexError(f"no index is in range for an axis of length 0 (shape {x.shape})")
    return (*x.shape[:axis], *picked, *x.shape[axis + len(indices) :])


def _gather(op: Op, device: Device, x: Spec, *indices: Spec, axis: int) -> Call:
    out = Spec(device, x.dtype, selected_shape(x, indices, axis))
    return Call(op, device, (x, *indices), (out,), {"axis": axis}, operations=out.size)


def _scatter(op: Op, device: Device, x: Spec, values: Spec, *indices: Spec, axis: int) -> Call:
    """``values`` is an array of ``x``'s dtype, already broadcast to the selected shape."""
    return Call(op, device, (x, values, *indices), (), {"axis": axis}, operations=values.size)


def _segment_sum(op: Op, device: Device, x: Spec, ids: Spec, *, count: int) -> Call:
    out = Spec(device, total_dtype(device, x.dtype), (count, x.shape[1]))
    constant = None if ids.size else 0
    return Call(
        op, device, (x, ids), (out,), {"count": count}, operations=x.size, constant=constant
    )


def _checked(call: Call, indices: Sequence[Any]) -> list[HostArray]:
    """The indices on the host, in range and not negative: libraries wrap or clip those past it."""
    hosts = [call.device.runtime.to_numpy(index) for index in indices]
    lengths = call.inputs[0].shape[call.params["axis"] :][: len(hosts)]
    for host, length in zip(hosts, lengths, strict=True):
        check_bounds(host, length)
    return [np.asarray(h.astype(np.int64) % n) for h, n in zip(hosts, lengths, strict=True)]


def _key(call: Call, hosts: Sequence[HostArray]) -> tuple[Any, ...]:
    arrays = [call.device.runtime.from_numpy(host, call.device) for host in hosts]
    return (*[slice(None)] * call.params["axis"], *arrays)


def _gather_library(xp: Any, call: Call) -> Callable[..., Any]:
    return lambda x, *indices: x[_key(call, _checked(call, indices))]


def _scatter_library(xp: Any, call: Call) -> Callable[..., Any]:
    shape, axis = call.inputs[0].shape, call.params["axis"]

    def scatter(x: Any, values: Any, *indices: Any) -> Any:
        hosts = [np.ravel(host) for host in np.broadcast_arrays(*_checked(call, indices))]
        end, count = axis + len(hosts), hosts[0].size
        # Libraries write duplicates in any order, so only the last of each is passed on.
        _, from_end = np.unique(np.ravel_multi_index(hosts, shape[axis:end])[::-1], True)
        last = count - 1 - from_end
        values = xp.reshape(values, (*shape[:axis], count, *shape[end:]))[_key(call, [last])]
        return call.device.runtime.set_items(x, _key(call, [h[last] for h in hosts]), values)

    return scatter


GATHER = Op("gather", "index", _gather, _gather_library, exact=True)
SCATTER = Op("scatter", "index", _scatter, _scatter_library, exact=True, updates=True)
SEGMENT_SUM = Op("segment_sum", "index", _segment_sum)
