"""``x[key]`` and ``x[key] = value``, with NumPy's rules for slices, integer arrays and masks."""

from typing import Any, NamedTuple

import numpy as np

from crosswire.functions import shortcuts
from crosswire.functions.casting import astype
from crosswire.functions.elementwise import minimum
from crosswire.functions.host import asarray, from_parts
from crosswire.functions.searching import flatnonzero, nonzero
from crosswire.functions.slicing import of_first_axis, of_matrix, sliced
from crosswire.functions.views import broadcast_to, moveaxis, reshape
from crosswire.ops.elementwise import WHERE
from crosswire.ops.index import GATHER, SCATTER, selected_shape
from crosswire.plugin import Device, Shape, Spec, dtypes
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
    kind, spec = type(key), x._spec
    if kind is tuple:
        if len(key) == 2 == spec.ndim:
            if type(key[0]) is int is type(key[1]):
                if (found := shortcuts.element(x, key)) is not None:
                    return found
            elif (found := of_matrix(x, key)) is not None:
                return found
        if key and type(key[-1]) is not slice and (found := shortcuts.at(x, key)) is not None:
            return found
    elif kind is slice:
        if spec.ndim:
            return of_first_axis(x, key)
    elif kind is int:
        found = shortcuts.element(x, key) if spec.ndim == 1 else shortcuts.at(x, (key,))
        if found is not None:
            return found
    elif (kind is Array or isinstance(key, Placeholder)) and spec.ndim:
        if (found := shortcuts.picked(x, key)) is not None:
            return found
        if key._spec.dtype is dtypes.int64:
            return apply(GATHER, x, key, axis=0)
        if key._spec.dtype.kind in "iu" and key._spec.ndim:
            return apply(GATHER, x, index_array(key, spec.shape[0], spec.device), axis=0)
        if key._spec.dtype is dtypes.bool_ and key._spec.shape == spec.shape and spec.contiguous:
            return apply(GATHER, x._view((spec.size,)), flatnonzero(key), axis=0)
    parts = key if type(key) is tuple else (key,)
    if _BASIC.issuperset(map(type, parts)):
        view = sliced(x, parts)
    else:
        view, indices, axis = select(x, parts)
        if indices:
            return apply(GATHER, view, *indices, axis=axis)
    # One element is a copy, as NumPy's scalar is, so that `x[0], x[1] = x[1], x[0]` swaps them.
    return view if view._spec.ndim or ... in parts else filled(view, view._spec)


def setitem(x: Array, key: Any, value: Any) -> None:
    if x._spec.form.in_numpy and shortcuts.stored(x, key, value):
        return
    if not x._spec.contiguous:
        require_writable(x)  # Although the part that the key selects may repeat no element.
    if isinstance(key, Array):
        if key._spec.dtype is dtypes.bool_ and _filled_under_mask(x, key, value):
            return
        if _is_plain_scatter(x, key, value):
            apply(SCATTER, x, value, key, axis=0)
            return
    parts = key if type(key) is tuple else (key,)
    indices: list[Array]
    if len(parts) == 2 == x._spec.ndim and (block := of_matrix(x, parts)) is not None:
        view, indices, axis = block, [], 0
    elif _BASIC.issuperset(map(type, parts)):
        view, indices, axis = sliced(x, parts), [], 0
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
    return _Selection(sliced(x, parts), [], 0)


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
    view = sliced(x, tuple(basic))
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
    if type(part) is list and any(issubclass(kind, Array) for kind in {*map(type, part)}):
        # As in `x[[i, pivot]]`, which need not wait for the pivot.
        part = from_parts(part, None, next(x.device for x in part if isinstance(x, Array)))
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
