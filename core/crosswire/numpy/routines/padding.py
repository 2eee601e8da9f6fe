"""``numpy.pad``. Crosswire's own has the modes that copy, and those that compute are here."""

from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions import padding
from crosswire.functions.host import created
from crosswire.numpy.arguments import Function, Lacking, along, cast, named, parameter, placed
from crosswire.numpy.routines.quantiles import median
from crosswire.numpy.routines.ranges import linspace
from crosswire.runtime.array import Array

_STATISTICS: dict[str, Function] = {
    "maximum": cw.max,
    "minimum": cw.min,
    "mean": cw.mean,
    "median": median,
}
_KEYWORDS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    "reflect": "reflect_type",
    "symmetric": "reflect_type",
    **dict.fromkeys(_STATISTICS, "stat_length"),
}


def pad(array: Array, pad_width: Any, mode: Any = "constant", **options: Any) -> Array:
    if callable(mode):
        raise Lacking("a function as the mode of pad")
    if unknown := options.keys() - {_KEYWORDS.get(mode)}:
        raise ValueError(f"the mode {mode!r} of pad does not take {min(unknown)}")
    if isinstance(pad_width, dict):
        by_axis = np.zeros((array.ndim, 2), int)
        for axis, width in pad_width.items():
            by_axis[axis] = width
        pad_width = by_axis
    odd = options.pop("reflect_type", "even") == "odd"
    if mode == "empty" or (mode in padding.MODES and not odd):
        return created(cw.pad(array, pad_width, "constant" if mode == "empty" else mode, **options))
    if mode not in _KEYWORDS:
        raise ValueError(f"pad has no mode {mode!r}")
    (option,) = options.values() or [None]
    pairs = padding.widths_of(pad_width, array.ndim)
    if any(any(pair) and not n for n, pair in zip(array.shape, pairs, strict=True)):
        raise ValueError(f"only the mode constant can pad an empty axis of shape {array.shape}")
    if not (array.size and array.ndim):
        return created(cw.pad(array, pad_width))
    if mode == "linear_ramp":
        option = cw.broadcast_to(
            placed(parameter(0 if option is None else option)), (len(pairs), 2)
        )
    else:
        option = np.broadcast_to(np.array(option), (len(pairs), 2))
    for axis, widths in enumerate(pairs):
        if odd:
            array = _reflected_oddly(array, axis, *widths, skip=int(mode == "reflect"))
            continue
        # Seen backwards, what comes after an array comes before it.
        inward = array, cw.flip(array, axis=axis)
        before, after = (
            _before(x, axis, width, mode, option[axis, side])
            for side, (x, width) in enumerate(zip(inward, widths, strict=True))
        )
        array = cw.concat([before, array, cw.flip(after, axis=axis)], axis=axis)
    return array


def _before(x: Array, axis: int, width: int, mode: str, option: Any) -> Array:
    if mode == "linear_ramp":
        return linspace(option, x[along(axis, 0)], width, False, dtype=x.dtype, axis=axis)
    if option is not None and option < 0:
        raise ValueError("stat_length cannot be negative")
    near = x[along(axis, slice(None if option is None else round(option)))]
    value = _STATISTICS[mode](near, axis=axis, keepdims=True)
    value = cast(cw.round(value) if x.dtype.kind in "iu" else value, x.dtype)
    return cw.broadcast_to(value, (*x.shape[:axis], width, *x.shape[axis + 1 :]))


def _reflected_oddly(x: Array, axis: int, before: int, after: int, skip: int) -> Array:
    """Each round mirrors at most one period through the value at each end."""
    period = x.shape[axis] - skip
    if x.shape[axis] == 1:
        return cw.pad(x, [(before, after) if a == axis else (0, 0) for a in range(x.ndim)], "edge")
    parts = [x]
    while len(parts) == 1 or before or after:
        reach, parts = (x.shape[axis] - skip) // period * period, []
        for inward, width in (x, min(before, reach)), (cw.flip(x, axis=axis), min(after, reach)):
            edge, near = (
                inward[along(axis, slice(1))],
                inward[along(axis, slice(skip, skip + width))],
            )
            parts.append(cast(2 * edge - near, x.dtype))
        x = cw.concat([cw.flip(parts[0], axis=axis), x, parts[1]], axis=axis)
        before, after = max(before - reach, 0), max(after - reach, 0)
    return x


FUNCTIONS = named(pad)
