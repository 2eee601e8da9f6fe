"""NumPy's functions that cut arrays up, and that copy them with elements added or left out."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import (
    along,
    array,
    at_least,
    cast,
    flattened,
    named,
    parameter,
    placed,
    require,
    require_cast,
    vector,
)
from crosswire.numpy.routines.joining import concatenate
from crosswire.ops import checks
from crosswire.plugin import Shape, Spec
from crosswire.runtime.array import Abstract, Array

FEW_SECTIONS = 64
"""The views of a split into at most so many are remembered."""


def _keys(shape: Shape, cuts: Any, axis: int) -> list[Any]:
    length, axis = shape[axis], checks.one_axis(axis, len(shape))
    if isinstance(cuts, tuple | range):
        borders = [0, *cuts, length]
    elif (count := int(cuts)) > 0:
        each, extra = divmod(length, count)
        borders = [i * each + min(i, extra) for i in range(count + 1)]
    else:
        raise ValueError(f"an array cannot be split into {count} sections")
    return [along(axis, slice(*ends)) for ends in pairwise(borders)]


@lru_cache(maxsize=256)
def _sections(spec: Spec, count: int, axis: int) -> list[tuple[Spec, int]]:
    """The spec of each part, and the elements before it."""
    parts = [Abstract(spec)[key] for key in _keys(spec.shape, count, axis)]
    return [(part._spec, part._offset) for part in parts]


def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts = indices_or_sections
    if type(cuts) is int and type(axis) is int and cuts <= FEW_SECTIONS and type(ary) is Array:
        return [ary._seen_as(*part) for part in _sections(ary._spec, cuts, axis)]
    return [ary[key] for key in _keys(ary.shape, checks.plain(cuts), axis)]


def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts = (
        indices_or_sections
        if type(indices_or_sections) is int
        else checks.plain(indices_or_sections)
    )
    if not isinstance(cuts, (tuple, range)) and ary.shape[axis] % cuts:
        raise ValueError(f"a length of {ary.shape[axis]} does not split into {cuts} equal sections")
    return array_split(ary, cuts, axis)


def _split_along(ary: Array, cuts: Any, axis: int, fewest_axes: int) -> list[Array]:
    if ary.ndim < fewest_axes:
        raise ValueError(f"this split needs {fewest_axes} axes or more, not shape {ary.shape}")
    return split(ary, cuts, axis)


def hsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _split_along(ary, indices_or_sections, int(ary.ndim > 1), 1)


def vsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _split_along(ary, indices_or_sections, 0, 2)


def dsplit(ary: Array, indices_or_sections: Any) -> list[Array]:
    return _split_along(ary, indices_or_sections, 2, 3)


def append(arr: Array, values: Array, axis: Any = None) -> Array:
    return concatenate([arr, values], axis)


def _depth(blocks: Any) -> int:
    if isinstance(blocks, tuple):
        raise TypeError("blocks are arranged in lists, not in tuples")
    if not isinstance(blocks, list):
        return 0
    if len(depths := set(map(_depth, blocks))) != 1:
        raise ValueError("the lists of blocks cannot be empty, or be nested to different depths")
    return 1 + depths.pop()


def block(arrays: Any) -> Array:
    leaves: list[Array] = []

    def converted(blocks: Any) -> Any:
        if isinstance(blocks, list):
            return list(map(converted, blocks))
        leaves.append(array(blocks))
        return leaves[-1]

    depth, nested = _depth(arrays), converted(arrays)
    ndim = max(depth, *[leaf.ndim for leaf in leaves])

    def joined(blocks: Any, level: int) -> Array:
        if not level:
            return at_least(ndim, blocks)
        return concatenate([joined(part, level - 1) for part in blocks], -level)

    return joined(nested, depth) if depth else nested.copy("K")


def _positions(obj: Any, length: int, last: int) -> Any:
    """A `parameter` of positions from ``-length`` to ``last``, counted from the front."""
    places = parameter(obj)
    if not places.size and isinstance(obj, list | tuple):
        return places.astype(np.int64)
    if places.dtype.kind not in "iu":
        raise IndexError(f"positions are integers, not {places.dtype}")
    message = f"an index is out of range for an axis of length {length}"
    require((places >= -length) & (places <= last), message, IndexError)
    places = places.astype(np.int64)
    return places + (places < 0) * length


def delete(arr: Array, obj: Any, axis: Any = None) -> Array:
    arr, axis = flattened(arr, axis)
    length = arr.shape[axis := checks.one_axis(axis, arr.ndim)]
    if type(obj) is int:
        start = int(_positions(obj, length, length - 1))
        obj = slice(start, start + 1)
    if type(obj) is slice and (gone := range(length)[obj]).step == 1:
        ends = slice(gone.start), slice(max(gone.start, gone.stop), None)
        return cw.concat([arr[along(axis, end)] for end in ends], axis=axis)
    given: Any = obj if type(obj) is slice else parameter(obj)
    kept: Any = (cw if isinstance(given, Array) else np).ones(length, dtype=bool)
    if type(obj) is not slice and given.dtype == bool:
        if given.shape != (length,):
            raise ValueError(f"a mask of shape {given.shape} does not fit a length of {length}")
        kept = ~given
    else:
        kept[obj if type(obj) is slice else _positions(obj, length, length - 1)] = False
    return cw.take(arr, placed(kept.nonzero()[0]), axis=axis)


def insert(arr: Array, obj: Any, values: Any, axis: Any = None) -> Array:
    arr, axis = flattened(arr, axis)
    length = arr.shape[axis := checks.one_axis(axis, arr.ndim)]
    given = np.arange(length)[obj] if type(obj) is slice else parameter(obj)
    if given.ndim > 1 or (given.dtype == bool and given.ndim != 1):
        raise ValueError(f"insert takes one position or a vector, not shape {given.shape}")
    given = given.nonzero()[0] if given.dtype == bool else given
    places = _positions(given if given.size or hasattr(obj, "dtype") else [], length, length)
    new = values if isinstance(values, Array) else cw.asarray(values, dtype=arr.dtype)
    if given.size == 1:
        new = at_least(arr.ndim, new)
        new = new if given.ndim else cw.moveaxis(new, 0, axis)
        places = cw.broadcast_to(placed(places), new.shape[axis])
    places = placed(places)
    out = cw.empty(
        (*arr.shape[:axis], length + len(places), *arr.shape[axis + 1 :]), dtype=arr.dtype
    )
    if given.size == 1 and not isinstance(given, Array):
        start = int(_positions(given, length, length).item())
        out[along(axis, slice(start))] = arr[along(axis, slice(start))]
        out[along(axis, slice(start, start + len(places)))] = new
        out[along(axis, slice(start + len(places), None))] = arr[along(axis, slice(start, None))]
        return out
    old, order = cw.arange(length), cw.argsort(places)
    out[along(axis, old + cw.searchsorted(places[order], old, side="right"))] = arr
    out[along(axis, places + cw.argsort(order))] = new
    return out


def resize(a: Array, new_shape: Any) -> Array:
    shape = checks.as_shape(new_shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"shape {shape} has a negative length")
    size, flat = math.prod(shape), cw.reshape(a, -1)
    if not (size and a.size):
        return cw.zeros(shape, dtype=a.dtype)
    return cw.reshape(cw.tile(flat[:size], -(-size // a.size))[:size], shape)


def trim_zeros(filt: Array, trim: str = "fb", axis: Any = None) -> Array:
    if trim.lower() not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim is 'f', 'b' or 'fb', not {trim!r}")
    key, axes = [slice(None)] * filt.ndim, checks.some_axes(axis, filt.ndim)
    for trimmed in axes:
        others = tuple([other for other in range(filt.ndim) if other != trimmed])
        used = cw.any(filt, axis=others)
        if not cw.any(used):
            key[trimmed] = slice(0)
            continue
        start = int(cw.argmax(used)) if "f" in trim.lower() else 0
        key[trimmed] = slice(start, len(used) - int(cw.argmax(used[::-1])) * ("b" in trim.lower()))
    return filt[tuple(key)] if axes else filt


def ediff1d(ary: Array, to_end: Any = None, to_begin: Any = None) -> Array:
    flat = cw.reshape(ary, -1)
    parts = [None if edge is None else vector(edge) for edge in (to_begin, to_end)]
    for part in filter(lambda part: part is not None, parts):
        require_cast(array(part).dtype, ary.dtype, "same_kind")
    parts.insert(1, flat[1:] - flat[:-1])
    given = [cast(part, ary.dtype) for part in parts if part is not None]
    return cw.concat(given) if len(given) > 1 else given[0]


FUNCTIONS = {
    **named(array_split, split, hsplit, vsplit, dsplit),
    **named(append, block, delete, insert, resize, trim_zeros, ediff1d),
}
