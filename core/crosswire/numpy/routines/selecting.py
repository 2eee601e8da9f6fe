"""NumPy's functions that pick elements by conditions, and that apply a function along axes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import crosswire as cw
from crosswire.functions.host import created
from crosswire.numpy.arguments import (
    array,
    arrays,
    cast,
    common_dtype,
    flattened,
    has_kernels,
    in_dtype,
    named,
    operands,
    parameter,
    require,
    require_cast,
    stored,
    vector,
)
from crosswire.numpy.fusing import FUSED_FROM, fused, kernel
from crosswire.numpy.routines.shapes import diagonal
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array

CHOSEN_BY_TESTS = 8
"""Up to this many choices are picked in one pass. More are stacked, and then gathered."""


@kernel
def _unravel(places: Any, lengths: Any, dtype: Any, out: Any) -> None:
    for i in cw.parallel(len(places)):
        rest = cw.astype(places[i], dtype)
        for axis in range(len(lengths) - 1, 0, -1):
            rest, out[axis, i] = divmod(rest, cw.astype(lengths[axis], dtype))
        out[0, i] = rest


def argwhere(a: Array) -> Array:
    if not a.ndim:
        return cw.empty((int(bool(a)), 0), dtype=cw.int64)
    if a.size < FUSED_FROM or not has_kernels(a.device):
        return cw.stack(cw.nonzero(a), axis=1)
    (places,) = cw.nonzero(cw.reshape(a, -1))
    out = cw.empty((a.ndim, len(places)), dtype=cw.int64)
    _unravel(places, a.shape, cw.uint32 if a.size < 2**32 else cw.uint64, out)
    return out.T


def within(positions: Array, length: int, mode: Any) -> Array:
    """Positions as int64, wrapped or clipped as ``mode`` says. ``"raise"`` leaves them alone."""
    positions = cast(positions, dtypes.int64)
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"mode is 'raise', 'wrap' or 'clip', not {mode!r}")
    if mode == "raise":
        return positions
    return positions % length if mode == "wrap" else cw.clip(positions, 0, length - 1)


@fused
def _chosen(which: Array, *choices: Array) -> Array:
    result = choices[0]
    for number, choice in enumerate(choices):
        result = cw.where(which == number, choice, result)
    return result


def choose(a: Array, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    require_cast(a.dtype, dtypes.int64, "safe")
    given = operands(*choices)
    if not given:
        raise ValueError("there is nothing to choose from")
    dtype = common_dtype(*given)
    given = [in_dtype(v, dtype) for v in given]
    which = within(a, len(given), mode)
    if mode == "raise":
        require((which >= 0) & (which < len(given)), f"a choice is not one of {len(given)}")
    if len(given) <= CHOSEN_BY_TESTS:
        return stored(_chosen(which, *given), out, "unsafe")
    which, *given = cw.broadcast_arrays(which, *given)
    return stored(cw.take_along_axis(cw.stack(given), which[None], axis=0)[0], out, "unsafe")


def compress(condition: Any, a: Array, axis: Any = None, out: Any = None) -> Any:
    condition = parameter(condition)
    if condition.ndim != 1:
        raise ValueError(f"the condition is a vector, not of shape {condition.shape}")
    a, axis = flattened(a if a.ndim else a[None], axis)
    return stored(cw.take(a, condition.nonzero()[0], axis=axis), out, "no")


def extract(condition: Any, arr: Array) -> Array:
    return compress(parameter(condition).reshape(-1), arr)


@fused
def _first_true(default: Any, *pairs: Any) -> Array:
    for condition, choice in zip(pairs[-2::-2], pairs[::-2], strict=True):
        default = cw.where(condition, choice, default)
    return default


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("select needs one choice for each condition, and at least one")
    conditions, given = arrays(*condlist), operands(*choicelist, default)
    for condition in conditions:
        checks.require_kind("a condition of select", condition.dtype, "b")
    dtype = common_dtype(*given)
    given = arrays(*given)
    for value in given:
        require_cast(value.dtype, dtype, "same_kind")
    *choices, default = (cast(value, dtype) for value in given)
    pairs = [x for pair in zip(conditions, choices, strict=True) for x in pair]
    return created(_first_true(default, *pairs))


def piecewise(x: Array, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Array:
    masks = cast(array(condlist), dtypes.bool_)
    masks = masks[None] if not masks.ndim or (masks.ndim == 1 and x.ndim) else masks
    conditions = list(cw.unstack(masks))
    if len(funclist) == len(conditions) + 1:
        conditions.append(~cw.any(masks, axis=0))
    elif len(funclist) != len(conditions):
        raise ValueError(f"{len(conditions)} conditions take as many functions, or one more")
    out = cw.zeros_like(x)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            out[condition] = piece
        elif (values := x[condition]).size:
            out[condition] = piece(values, *args, **kw)
    return out


def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag takes a vector or a matrix, not shape {v.shape}")
    out = cw.zeros((len(v) + abs(k),) * 2, dtype=v.dtype)
    diagonal(out, k)[...] = v
    return out


def diagflat(v: Array, k: int = 0) -> Array:
    return diag(vector(v), k)


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Array, *args: Any, **kwargs: Any
) -> Array:
    axis = checks.one_axis(axis, arr.ndim)
    lines = cw.moveaxis(arr, axis, -1)
    batch = lines.shape[:-1]
    if 0 in batch:
        raise ValueError(f"shape {arr.shape} has no line along axis {axis} to apply a function to")
    rows: Iterable[Array] = [lines[...]]
    for _ in batch:
        rows = itertools.chain.from_iterable(rows)
    results = (array(func1d(row, *args, **kwargs)) for row in rows)
    first = next(results)
    out = cw.empty((math.prod(batch), *first.shape), dtype=first.dtype)
    for place, result in enumerate(itertools.chain([first], results)):
        out[place] = result
    out = cw.reshape(out, (*batch, *first.shape))
    return cw.moveaxis(out, range(len(batch), out.ndim), range(axis, axis + first.ndim))


def apply_over_axes(func: Callable[..., Any], a: Array, axes: Any) -> Array:
    def step(x: Array, axis: int) -> Array:
        result = array(func(x, axis := axis + a.ndim * (axis < 0)))
        if result.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"the function gave shape {result.shape} for shape {x.shape}")
        return result if result.ndim == x.ndim else cw.expand_dims(result, axis)

    return functools.reduce(step, checks.as_shape(axes), a)


FUNCTIONS = {
    **named(argwhere, choose, compress, extract, select, piecewise, diag, diagflat),
    **named(apply_along_axis, apply_over_axes),
}
