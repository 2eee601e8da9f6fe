"""`pad`, as copies of slices."""

import itertools
import math
from functools import lru_cache
from typing import Any

import numpy as np

from crosswire.functions.casting import astype
from crosswire.functions.composite import composite
from crosswire.functions.creation import full
from crosswire.functions.host import asarray
from crosswire.functions.selecting import take
from crosswire.functions.views import broadcast_to
from crosswire.ops import checks
from crosswire.ops.windows import Pairs
from crosswire.plugin import Spec
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import SIGNATURES_KEPT, active, assign

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(x: Array, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """A copy with more elements before and after each axis, as NumPy's ``pad`` gives them.

    ``pad_width`` and ``constant_values`` are each one number, one pair (before, after), or a pair
    for each axis. ``mode`` is ``constant``, ``edge``, ``reflect``, ``symmetric`` or ``wrap``.

    >>> print(cw.pad(cw.asarray([1, 2, 3]), (2, 1), "reflect"))
    [3 2 1 2 3 2]
    """
    if mode not in MODES:
        raise ValueError(f"pad has the modes {', '.join(MODES)}, not {mode!r}")
    widths = widths_of(pad_width, spec_of(x).ndim)
    if type(constant_values) is int and not constant_values:
        return _pad(x, widths=widths, mode=mode)
    if mode != "constant":
        raise ValueError(f"pad takes constant_values only in the mode constant, not in {mode}")
    if isinstance(constant_values, int | float | complex):
        values = full((), constant_values, dtype=x.dtype, device=x.device)
    else:
        values = astype(asarray(constant_values, device=x.device), x.dtype, copy=False)
    return _pad(x, broadcast_to(values, (x.ndim, 2)), widths=widths, mode=mode)


def widths_of(pad_width: Any, ndim: int) -> Pairs:
    """The widths before and after each axis."""
    return _widths(checks.plain(pad_width), ndim)


@lru_cache(maxsize=SIGNATURES_KEPT)
def _widths(given: Any, ndim: int) -> Pairs:
    try:
        widths = np.broadcast_to(given, (ndim, 2))
    except ValueError:
        raise ValueError(
            f"pad takes one width, one pair, or a pair for each of the {ndim} axes, not {given}"
        ) from None
    if widths.dtype.kind not in "iu":
        raise TypeError(f"the widths of pad are integers, not {given}")
    if np.min(given) < 0:
        raise ValueError(f"the widths of pad cannot be negative, as in {given}: slice to crop")
    return checks.plain(widths)


@composite
def _pad(x: Array, *values: Array, widths: Pairs, mode: str) -> Array:
    shape = tuple([n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)])
    if mode != "constant" and any(m and not n for n, m in zip(x.shape, shape, strict=True)):
        raise ValueError(f"only the mode constant can pad an empty axis of shape {x.shape}")
    out = active().empty(Spec(x.device, x.dtype, shape))
    if mode == "constant":
        inside = [slice(first, first + n) for n, (first, _) in zip(x.shape, widths, strict=True)]
        assign(out[*inside, ...], x)
        # At a corner the later axis wins, so each leaves out the padding of those that follow.
        for axis, side in itertools.product(range(x.ndim), (0, 1)):
            if widths[axis][side]:
                edge = slice(inside[axis].stop, None) if side else slice(inside[axis].start)
                value = values[0][axis, side, ...] if values else False
                assign(out[..., edge, *inside[axis + 1 :]], value)
        return out
    pieces = []
    for axis, (n, pair) in enumerate(zip(x.shape, widths, strict=True)):
        if max(pair) > {"edge": math.inf, "reflect": max(n - 1, 0)}.get(mode, n):
            # Many repetitions take one gather, and not a copy each.
            places: Any = np.pad(np.arange(n), pair, mode)  # type: ignore[call-overload]
            x, pair = take(x, places, axis=axis), (0, 0)
        pieces.append(_pieces(x.shape[axis], *pair, mode))
    for block in itertools.product(*pieces):
        assign(out[*[target for target, _ in block], ...], x[*[source for _, source in block], ...])
    return out


def _pieces(n: int, before: int, after: int, mode: str) -> list[tuple[slice, slice]]:
    """Each part of an axis in the result, with the slice of the input that it holds."""
    if mode == "edge":
        first, last = slice(1), slice(n - 1, n)
    elif mode == "wrap":
        first, last = slice(n - before, n), slice(after)
    else:
        skip = int(mode == "reflect")
        # Counted from the end, a stop can lie before the first element.
        first = slice(before - 1 + skip, skip - 1 - n, -1)
        last = slice(-1 - skip, -1 - skip - after, -1)
    sides = [(slice(before), first)][:before] + [(slice(before + n, None), last)][:after]
    return [(slice(before, before + n), slice(None)), *sides]
