"""The views that integers, slices, None and ``...`` select.

Loops make these by the million, so the keys of vectors and matrices are written out. Where the
handles are NumPy's arrays, its own indexing makes them, in a quarter of the time.
"""

import operator
from functools import lru_cache
from typing import Any

from crosswire.plugin import Spec
from crosswire.plugin.failures import out_of_range
from crosswire.plugin.spec import RECENT_SPECS
from crosswire.runtime.array import Array


def of_first_axis(x: Array, key: slice) -> Array:
    """The view for one slice, of an array that has an axis."""
    spec = x._spec
    start, stop, step = key.indices(spec.shape[0])
    if step != 1 or stop <= start or not spec.size:
        return sliced(x, (key,))
    part, skip = spec.with_length(stop - start), start * spec.strides[0]
    if spec.form.in_numpy and type(x) is Array:
        root = x if x._base is None else x._base
        return Array(part, x._handle[start:stop], root, x._offset + skip)
    return x._seen_as(part, skip)


def of_matrix(x: Array, key: tuple[Any, ...]) -> Array | None:
    """The view for two parts, if each is a position or a run of some, and one is a run."""
    spec, (i, j) = x._spec, key
    m, n = spec.shape
    if type(i) is slice:
        i, stop, step = i.indices(m)
        if (rows := stop - i) <= 0 or step != 1:
            return None
    elif type(i) is int and -m <= i < m:
        i, rows = i % m, 0
    else:
        return None
    if type(j) is slice:
        j, stop, step = j.indices(n)
        if (columns := stop - j) <= 0 or step != 1:
            return None
    elif type(j) is int and rows and -n <= j < n:
        j, columns = j % n, 0
    else:
        return None
    part, (down, across) = _block(spec, rows, columns), spec.strides
    skip = i * down + j * across
    if spec.form.in_numpy and type(x) is Array:
        return Array(part, x._handle[key], x if x._base is None else x._base, x._offset + skip)
    return x._seen_as(part, skip)


@lru_cache(maxsize=RECENT_SPECS)
def _block(spec: Spec, rows: int, columns: int) -> Spec:
    """The spec of a part of a matrix. A length of 0 stands for an axis that an integer removes."""
    first, last = int(not rows), 1 + bool(columns)
    return Spec(spec.device, spec.dtype, (rows, columns)[first:last], spec.strides[first:last])


def sliced(x: Array, parts: tuple[Any, ...]) -> Array:
    """The view for any parts."""
    whole = x._spec
    lengths, steps = whole.shape, whole.strides
    shape: list[int] = []
    strides: list[int] = []
    axis = skip = 0
    for part in parts:
        if part is None:
            shape.append(1)
            strides.append(0)
        elif part is ...:
            spare = whole.ndim - len(parts) + parts.count(None) + 1
            if spare < 0 or parts.count(...) > 1:
                raise _too_many(whole)
            shape += lengths[axis : axis + spare]
            strides += steps[axis : axis + spare]
            axis += spare
        elif axis >= whole.ndim:
            raise _too_many(whole)
        elif type(part) is slice:
            start, stop, step = part.indices(lengths[axis])
            shape.append(
                stop - start if step == 1 and stop > start else len(range(start, stop, step))
            )
            strides.append(steps[axis] * step)
            skip += start * steps[axis]
            axis += 1
        else:
            usual = type(part) is int and 0 <= part < lengths[axis]
            skip += (part if usual else _position(part, lengths[axis])) * steps[axis]
            axis += 1
    spec = Spec(whole.device, whole.dtype, (*shape, *lengths[axis:]), (*strides, *steps[axis:]))
    if type(x) is Array and spec.ndim and spec.size and spec.form.in_numpy:
        return Array(spec, x._handle[parts], x if x._base is None else x._base, x._offset + skip)
    return x._seen_as(spec, skip)


def _too_many(spec: Spec) -> IndexError:
    return IndexError(f"too many indices, or ellipses, for an array of shape {spec.shape}")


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
