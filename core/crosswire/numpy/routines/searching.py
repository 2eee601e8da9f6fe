"""NumPy's functions that find positions, and that select by them."""

import math
from typing import Any

import numpy as np

from crosswire.functions import elementwise, searching, selecting, views
from crosswire.functions.host import created
from crosswire.numpy.arguments import (
    Lacking,
    array,
    arrays,
    cast,
    flattened,
    is_number,
    named,
    operands,
    parameter,
    require,
    stored,
)
from crosswire.numpy.fusing import formula
from crosswire.numpy.routines.selecting import within
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.plugin.spec import row_major
from crosswire.runtime.array import Array


def _where(condition: Any, /, *choices: Any) -> Any:
    if not choices:
        return searching.nonzero(array(condition))
    if is_number(condition):
        condition = arrays(condition, *choices)[0]
    return created(elementwise.where(*operands(condition, *choices)))


def _take(a: Array, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, axis = flattened(a if a.ndim else a[None], axis)
    positions = array(indices, a.device)
    if not isinstance(indices, Array | np.ndarray):
        indices, positions = parameter(indices).astype(dtypes.int64), cast(positions, dtypes.int64)
    else:
        checks.require_kind("take", positions.dtype, "biu")
    length = a.shape[checks.one_axis(axis, a.ndim)]
    if not length and positions.size and mode != "raise":
        raise IndexError("an empty axis has no element to take")
    if mode != "raise" or positions.dtype == dtypes.bool_:
        indices = within(positions, length, mode)
    return stored(selecting.take(a, indices, axis=axis), out, "no")


def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    if isinstance(indices, list | tuple) or isinstance(arr, list | tuple):
        raise TypeError("take_along_axis takes arrays")
    arr, indices = arrays(arr, indices)
    arr, axis = flattened(arr, axis)
    return selecting.take_along_axis(arr, indices, axis=axis)


def _positions(a: Array, length: int, mode: Any = "raise") -> Array:
    """Integers as int64 that lie in an axis. To raise for one that does not, it waits."""
    checks.require_kind("an index", a.dtype, "biu")
    if mode == "raise":
        require((a >= 0) & (a < length), f"an index is out of range for a length of {length}")
    return within(a, length, mode)


def _steps(shape: Any, order: Any) -> list[tuple[int, int]]:
    """The length of each axis, and the flat positions between its neighbours."""
    lengths = checks.as_shape(shape)
    if order not in ("C", "F") or not lengths or min(lengths) < 1 or math.prod(lengths) >= 2**63:
        raise Lacking(f"shape {lengths} in order {order!r}")
    steps = row_major(lengths) if order == "C" else row_major(lengths[::-1])[::-1]
    return list(zip(lengths, steps, strict=True))


@formula
def _unravelled(flat: Array, *axes: tuple[int, int]) -> tuple[Array, ...]:
    return tuple([flat // step % n for n, step in axes])


def _unravel_index(indices: Array, shape: Any, order: Any = "C") -> tuple[Array, ...]:
    axes = _steps(shape, order)
    return _unravelled(_positions(indices, math.prod(n for n, _ in axes)), *axes)


def _ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    axes = _steps(dims, order)
    modes = [mode] * len(axes) if isinstance(mode, str) else mode
    if len(multi_index) != len(axes):
        raise ValueError(f"shape {dims} takes {len(axes)} indices, not {len(multi_index)}")
    each = zip(arrays(*multi_index), axes, modes, strict=True)
    return sum([_positions(index, n, own) * step for index, (n, step), own in each])


def _nonzero(a: Array) -> tuple[Array, ...]:
    return searching.nonzero(a)


def _flatnonzero(a: Array) -> Array:
    return searching.nonzero(views.reshape(a, -1))[0]


FUNCTIONS = {
    **named(_where, _nonzero, _flatnonzero, _take, _take_along_axis),
    **named(_unravel_index, _ravel_multi_index),
}
