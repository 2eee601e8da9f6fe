"""``x[key]`` and ``x[key] = value``, with NumPy's rules for slices, integer arrays and masks."""

import operator
from typing import Any, NamedTuple

import numpy as np

from crosswire.functions.casting import astype
from crosswire.functions.elementwise import minimum
from crosswire.functions.host import asarray
from crosswire.functions.searching import flatnonzero, nonzero
from crosswire.functions.shortcuts import adopted, small_host_view
from crosswire.functions.views import broadcast_to, moveaxis, reshape
from crosswire.ops.elementwise import WHERE
from crosswire.ops.index import GATHER, SCATTER, selected_shape
from crosswire.plugin import Device, NumpyBackend, Shape, Spec, dtypes
from crosswire.plugin.failures import out_of_range
from crosswire.plugin.layout import check_bounds
from crosswire.runtime.array import Array, Placeholder, may_overlap, same_view
from crosswire.runtime.dispatch import (
    apply,
    apply_into,
    assign,
    converted,
    filled,
    require_writable,
)

_NUMPYS_VIEW = NumpyBackend.view
_BASIC = frozenset({int, slice, type(None), type(...)})
_NEEDS_NO_CAST = {"b": (bool,), "i": (int,), "u": (int,), "f": (int, float)}
_NUMBERS = (int, float, complex, np.generic)
_SEQUENCES = (list, tuple, range, np.ndarray)
_FANCY = (Array, *_SEQUENCES, bool, np.bool_)


class _Selection(NamedTuple):
    """A view, and the index arrays that address its consecutive axes from ``axis`` on."""

    view: Array
    indices: list[Array]
    axis: int


def getitem(x: Array, key: Any) -> Array:
    if type(key) is slice and x._spec.shape:
        return _part(x, key)
    if (type(key) is Array or isinstance(key, Placeholder)) and x._spec.shape:
        if key._spec.dtype is dtypes.int64:
            return apply(GATHER, x, key, axis=0)
        if key._spec.dtype is dtypes.bool_ and key._spec.shape == x._spec.shape:
            if key.device is x.device and (host := small_host_view(x)) is not None:
                return adopted(x.device, [host[small_host_view(key)]])[0]
            if x._spec.contiguous:
                return apply(GATHER, x._view((x.size,)), flatnonzero(key), axis=0)
    parts = key if type(key) is tuple else (key,)
    if _BASIC.issuperset(map(type, parts)):
        view = _sliced(x, parts)
    else:
        view, indices, axis = select(x, parts)
        if indices:
            return apply(GATHER, view, *indices, axis=axis)
    # One element is a copy, as NumPy's scalar is, so that `x[0], x[1] = x[1], x[0]` swaps them.
    return view if view._spec.ndim or ... in parts else filled(view, view._spec)


def setitem(x: Array, key: Any, value: Any) -> None:
    if isinstance(key, Array):
        if key._spec.dtype is dtypes.bool_ and _filled_under_mask(x, key, value):
            return
        if _is_plain_scatter(x, key, value):
            apply(SCATTER, x, value, key, axis=0)
            return
    parts = key if type(key) is tuple else (key,)
    indices: list[Array]
    if _BASIC.issuperset(map(type, parts)):
        view, indices, axis = _sliced(x, parts), [], 0
    else:
        view, indices, axis = select(x, parts)
    if isinstance(value, _SEQUENCES):
        value = asarray(value, dtype=x.dtype, device=x.device)
    shape = selected_shape(view._spec, [i._spec for i in indices], axis) if indices else view.shape
    if isinstance(value, Array):
        extra = value.ndim - len(shape)
        if extra > 0 and all(length == 1 for length in value.shape[:extra]):
            value = reshape(value, value.shape[extra:])
        # `x[i] += y` ends by storing the view that it has just updated.
        if not indices and same_view(value, view):
            return
    if not indices:
        return assign(view, value)
    require_writable(view)
    if not isinstance(value, Array):
        value = converted(value, Spec(x.device, x.dtype, ()))
    value, *indices = (
        converted(a, a._spec.dense()) if a.device is x.device and may_overlap(a, x) else a
        for a in (astype(value, x.dtype, copy=False), *indices)
    )
    apply(SCATTER, view, broadcast_to(value, shape), *indices, axis=axis)


def _filled_under_mask(x: Array, mask: Array, value: Any) -> bool:
    """``x[mask] = number`` needs no positions, so it never waits, and it can be traced."""
    spec, shape = x._spec, mask._spec.shape
    number = isinstance(value, _NUMBERS)
    if shape != spec.shape[: len(shape)] or not (
        number or (isinstance(value, Array) and not value.ndim)
    ):
        return False
    if shape != spec.shape:
        mask = reshape(mask, (*shape, *[1] * (spec.ndim - len(shape))))
    if type(value) not in _NEEDS_NO_CAST.get(spec.dtype.kind, ()):
        value = converted(value, Spec(spec.device, spec.dtype, ()))
    apply_into(x, WHERE, mask, value, x)
    return True


def _is_plain_scatter(x: Array, index: Array, value: Any) -> bool:
    """Whether the operands are fit for a kernel as they are: the common case, told quickly."""
    spec = x._spec
    return (
        type(value) is Array
        and index._spec.dtype is dtypes.int64
        and value._spec.dtype is spec.dtype
        and value._spec.shape == index._spec.shape + spec.shape[1:]
        and spec.contiguous
        and not x._root._read_only
        and spec.size > 0
        and spec.shape != ()
        and spec.device is value._spec.device is index._spec.device
        and not (may_overlap(value, x) or may_overlap(index, x))
    )


def select(x: Array, parts: tuple[Any, ...]) -> _Selection:
    """What the parts of a key address."""
    for part in parts:
        if isinstance(part, _FANCY):
            return _select_by_arrays(x, parts)
    return _Selection(_sliced(x, parts), [], 0)


def _part(x: Array, key: slice) -> Array:
    """The view that one slice selects. Loops make so many of these that it is written out."""
    spec = x._spec
    start, stop, step = key.indices(spec.shape[0])
    if step != 1 or stop <= start or type(x) is not Array or not spec.size:
        return _sliced(x, (key,))
    part, offset = spec.with_length(stop - start), x._offset + start * spec.strides[0]
    root, backend = x if x._base is None else x._base, spec.device.runtime
    if type(backend).view is _NUMPYS_VIEW:
        return Array(part, x._handle[start:stop], root, offset)
    return Array(part, backend.view(root._handle, part, offset), root, offset)


def _sliced(x: Array, parts: tuple[Any, ...]) -> Array:
    """The view that integers, slices, None and ``...`` select."""
    lengths, steps = x._spec.shape, x._spec.strides
    if len(parts) == 1 and type(parts[0]) is int and lengths:
        return x._view(lengths[1:], steps[1:], _position(parts[0], lengths[0]) * steps[0])
    spare = len(lengths) - len(parts) + parts.count(None) + (ellipses := parts.count(...))
    if spare < 0 or ellipses > 1:
        raise IndexError(f"too many indices, or ellipses, for an array of shape {lengths}")
    shape: list[int] = []
    strides: list[int] = []
    axis = skip = 0
    for part in parts:
        if type(part) is slice:
            start, stop, step = part.indices(lengths[axis])
            shape.append(
                stop - start if step == 1 and stop > start else len(range(start, stop, step))
            )
            strides.append(steps[axis] * step)
            skip += start * steps[axis]
            axis += 1
        elif part is None:
            shape.append(1)
            strides.append(0)
        elif part is ...:
            shape += lengths[axis : axis + spare]
            strides += steps[axis : axis + spare]
            axis += spare
        else:
            usual = type(part) is int and 0 <= part < lengths[axis]
            skip += (part if usual else _position(part, lengths[axis])) * steps[axis]
            axis += 1
    device, dtype = x._spec.device, x._spec.dtype
    spec = Spec(device, dtype, (*shape, *lengths[axis:]), (*strides, *steps[axis:]))
    if type(x) is Array and spec.ndim and spec.size and type(device.runtime).view is _NUMPYS_VIEW:
        # NumPy's own indexing makes the handle in a quarter of the time.
        return Array(spec, x._handle[parts], x if x._base is None else x._base, x._offset + skip)
    return x._seen_as(spec, skip)


def _position(part: Any, length: int) -> int:
    try:
        index = operator.index(part)
    except TypeError:
        raise IndexError(
            f"an index is an integer, a slice, None, ... or an array, not {part!r}"
        ) from None
    if not -length <= index < length:
        raise out_of_range(index, length)
    return index % length


def _select_by_arrays(x: Array, parts: tuple[Any, ...]) -> _Selection:
    given = [_as_array(part) if isinstance(part, _FANCY) else part for part in parts]
    widths = [_axes_taken(part) for part in given]
    basic: list[Any] = []
    picks: dict[int, Any] = {}  # By axis of the sliced view.
    source = axis = 0
    for part, width in zip(given, widths, strict=True):
        if part is ...:
            width = max(x.ndim - sum(widths), 0)
        if not isinstance(part, Array | np.ndarray):
            basic.append(part)
            axis += width if part is ... else part is None or type(part) is slice
        elif part.dtype != dtypes.bool_:
            basic.append(slice(None))
            picks[axis] = part
            axis += 1
        elif not _fits(part.shape, x.shape[source : source + width]):
            raise IndexError(f"a mask of shape {part.shape} does not fit an array of {x.shape}")
        else:
            basic += [slice(None)] * width or [None]
            picks.update(enumerate(_true_positions(part), axis))
            axis += width or 1
        source += width
    view = _sliced(x, tuple(basic))
    indices = [index_array(index, view.shape[axis], x.device) for axis, index in picks.items()]
    # As in NumPy: the picked axes stay in place if nothing stands between them, else they go first.
    picking = [i for i, p in enumerate(given) if not (p is None or p is ... or type(p) is slice)]
    if picking[-1] - picking[0] < len(picking):
        return _Selection(view, indices, min(picks))
    return _Selection(moveaxis(view, tuple(picks), tuple(range(len(picks)))), indices, 0)


def _fits(mask: Shape, axes: Shape) -> bool:
    """The standard lets an empty axis of a mask stand for an axis of any length."""
    return len(mask) == len(axes) and all(m in (n, 0) for m, n in zip(mask, axes, strict=True))


def _as_array(part: Any) -> Any:
    index = part if isinstance(part, Array) else np.asarray(part)
    if isinstance(part, list | tuple | range) and index.size == 0:
        return np.asarray(part, np.int64)
    if index.dtype.kind not in "biu":
        raise IndexError(f"an index array holds integers or booleans, not {index.dtype}")
    return index


def _axes_taken(part: Any) -> int:
    if isinstance(part, Array | np.ndarray) and part.dtype == dtypes.bool_:
        return part.ndim
    return 0 if part is None or part is ... else 1


def _true_positions(mask: Any) -> Any:
    if isinstance(mask, np.ndarray):
        return np.nonzero(np.atleast_1d(mask))
    return nonzero(mask if mask.ndim else mask[None])


def index_array(given: Any, length: int, device: Device) -> Array:
    """Positions along an axis of this length, as kernels take them. Host values are checked now."""
    if type(given) is Array and given._spec.dtype is dtypes.int64:
        return given
    index = _as_array(given)
    if index.dtype == dtypes.bool_:
        raise IndexError("positions are integers, not booleans: use x[mask]")
    if isinstance(index, np.ndarray):
        check_bounds(index, length)
        return asarray(index, dtype=dtypes.int64, device=device)
    if index.dtype == dtypes.uint64:
        # Past 2^63 the cast would wrap to a negative index, which may be in range.
        index = minimum(index, 2**63 - 1)
    return astype(index, dtypes.int32 if index.dtype == dtypes.int32 else dtypes.int64, copy=False)
