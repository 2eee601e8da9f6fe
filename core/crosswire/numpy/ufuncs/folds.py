"""The methods of ufuncs. Each takes NumPy's ufunc and our call of it, and then its arguments.

An associative ufunc is folded as a tree, in a number of steps that is logarithmic in the length.
Any other takes one step for each position along the axis.
"""

import functools
import operator
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import (
    NOT_GIVEN,
    Function,
    Lacking,
    array,
    arrays,
    cast,
    has_kernels,
    mask_of,
    merged,
    one_or_tuple,
    parameter,
    require,
    stored,
)
from crosswire.numpy.fusing import fused
from crosswire.numpy.routines import FUNCTIONS
from crosswire.numpy.ufuncs.calls import UFUNCS
from crosswire.numpy.ufuncs.scattering import combined_in_ranges, folded_in_ranges, update_at
from crosswire.ops import checks
from crosswire.plugin import DType, dtypes
from crosswire.runtime.array import Array

_AS_FUNCTIONS: dict[tuple[np.ufunc, str], str] = {
    (np.add, "reduce"): "sum",
    (np.multiply, "reduce"): "prod",
    (np.minimum, "reduce"): "min",
    (np.maximum, "reduce"): "max",
    (np.fmin, "reduce"): "nanmin",
    (np.fmax, "reduce"): "nanmax",
    (np.logical_and, "reduce"): "all",
    (np.logical_or, "reduce"): "any",
    (np.add, "accumulate"): "cumulative_sum",
    (np.multiply, "accumulate"): "cumulative_prod",
}
ASSOCIATIVE = frozenset(
    {np.add, np.multiply, np.minimum, np.maximum, np.fmin, np.fmax, np.hypot, np.gcd}
    | {np.logaddexp, np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor}
    | {np.bitwise_and, np.bitwise_or, np.bitwise_xor}
)
"""They commute too."""
MOST_PARTS = 16
"""That one level of a tree combines, in one kernel."""


def _target(out: Any) -> Any:
    (out,) = out if type(out) is tuple else (out,)
    return out


def _working(ufunc: np.ufunc, a: Array, dtype: Any, out: Any) -> DType:
    """The dtype that NumPy folds in, which a fold of one element on the host shows."""
    if ufunc.nin != 2 or ufunc.nout != 1 or ufunc.signature:
        raise ValueError(f"{ufunc.__name__} does not combine two elements into one")
    if dtype is None and a.dtype == dtypes.bfloat16 and not ufunc.__name__.startswith("logical"):
        return a.dtype
    found = ufunc.reduce(np.ones(1, a.dtype), dtype=dtype, keepdims=True).dtype
    if dtype is None and isinstance(out, Array) and out.dtype != found:
        raise Lacking("a fold into an array of another dtype")
    return checks.held(a.device, dtypes.as_dtype(found))


def _tree(combine: Function, rows: Array) -> Array:
    """Folds the first axis, which is not empty."""
    spare: list[Array] = []
    while len(rows) > 1:
        parts = min(len(rows), MOST_PARTS)
        whole = len(rows) - len(rows) % parts
        spare += cw.unstack(rows[whole:])
        rows = _of_parts(combine, rows[:whole], parts)
    return functools.reduce(combine, spare, rows[0].copy())


@fused
def _of_parts(combine: Function, rows: Array, count: int) -> Array:
    """Combines equal parts of the first axis with each other."""
    shape = count, len(rows) // count, *rows.shape[1:]
    return functools.reduce(combine, cw.unstack(cw.reshape(rows, shape)))


def _reduce(
    ufunc: np.ufunc,
    combine: Function,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = NOT_GIVEN,
    where: Any = True,
) -> Any:
    (a,), out, axis = arrays(array), _target(out), one_or_tuple(axis)
    axis = None if not a.ndim and axis in (0, -1) else axis
    working = _working(ufunc, a, dtype, None if ufunc in _TOTALS else out)
    if (name := _AS_FUNCTIONS.get((ufunc, "reduce"))) and initial is not None:
        options = {} if initial is NOT_GIVEN else {"initial": initial}
        if ufunc in _TOTALS:
            return FUNCTIONS["numpy"][name](a, axis, dtype, out, keepdims, where=where, **options)
        if name not in ("all", "any") or not options:
            a = cast(a, working)
            return FUNCTIONS["numpy"][name](a, axis, out, keepdims, where=where, **options)
    if ufunc not in ASSOCIATIVE and len(checks.some_axes(axis, a.ndim)) > 1:
        raise ValueError(f"{ufunc.__name__} depends on the order, and so folds only one axis")
    a = cast(a, working)
    start = None if initial is None else ufunc.identity if initial is NOT_GIVEN else initial
    if start is not None:
        start = cast(arrays(a, start)[1], working) if initial is NOT_GIVEN else _like(start, a)
    if where is not True:
        if ufunc.identity is None or start is None:
            raise Lacking(f"a mask in a fold of {ufunc.__name__}")
        a = cw.where(mask_of(where, a), a, cast(arrays(a, ufunc.identity)[1], working))
    lines, kept = merged(a, axis)
    rows = cw.moveaxis(lines, -1, 0)
    if not len(rows):
        if start is None:
            raise ValueError(f"{ufunc.__name__} has no identity, and so folds no empty axis")
        total = cw.broadcast_to(start, rows.shape[1:]).copy()
    elif ufunc in ASSOCIATIVE:
        total = _tree(UFUNCS[ufunc], rows)  # The dtype is settled, and `jit` can skip its Python.
        total = total if start is None else combine(start, total)
    else:
        first, rest = (rows[0].copy(), rows[1:]) if start is None else (start, rows)
        total = functools.reduce(combine, rest, first)
    return stored(cw.reshape(total, kept) if keepdims else total, out, "unsafe")


_TOTALS = np.add, np.multiply
_FOLDS: dict[np.ufunc, Function] = {np.add: cw.sum, np.minimum: cw.min, np.maximum: cw.max}


def _like(value: Any, a: Array) -> Array:
    if np.ndim(value):
        raise ValueError("initial is one value")
    return cw.full((), value, dtype=a.dtype, device=a.device)


def _running(combine: Function, rows: Array) -> Array:
    """The odd positions are the running fold of neighbouring pairs, and give the even ones."""
    out = cw.empty(rows.shape, dtype=rows.dtype, device=rows.device)
    out[:1] = rows[:1]
    if (count := len(rows)) > 1:
        out[1::2] = pairs = _running(combine, combine(rows[: count - 1 : 2], rows[1::2]))
        out[2::2] = combine(pairs[: (count - 1) // 2], rows[2::2])
    return out


def _accumulate(
    ufunc: np.ufunc,
    combine: Function,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    (a,), out = arrays(array), _target(out)
    if not a.ndim:
        raise TypeError("a zero-dimensional array has no axis to accumulate along")
    (axis,) = checks.some_axes(one_or_tuple(axis), a.ndim)
    if name := _AS_FUNCTIONS.get((ufunc, "accumulate")):
        return FUNCTIONS["numpy"][name](a, axis=axis, dtype=dtype, out=out)
    rows = cw.moveaxis(cast(a, _working(ufunc, a, dtype, out)), axis, 0)
    if combine(rows[:0], rows[:0]).dtype != rows.dtype:
        raise TypeError(f"{ufunc.__name__} cannot take its own result")
    if ufunc in ASSOCIATIVE:
        totals = _running(combine, rows)
    else:
        totals = rows.copy()
        for i in range(1, len(rows)):
            totals[i] = combine(totals[i - 1], rows[i])
    return stored(cw.moveaxis(totals, 0, axis), out, "unsafe")


def _reduceat(
    ufunc: np.ufunc,
    combine: Function,
    array: Any,
    indices: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    (a, starts), out = arrays(array, indices), _target(out)
    if ufunc not in ASSOCIATIVE:
        raise Lacking(f"reduceat for {ufunc.__name__}, which depends on the order")
    if not a.ndim or starts.ndim != 1 or (starts.size and not np.can_cast(starts.dtype, "i8")):
        raise TypeError("reduceat takes an array with an axis, and a vector of integers")
    axis = checks.one_axis(operator.index(axis), a.ndim)
    rows = cw.moveaxis(cast(a, _working(ufunc, a, dtype, out)), axis, 0)
    starts, given = (
        cast(starts, dtypes.int64),
        indices if starts is indices else parameter(indices),
    )
    message = f"an index of reduceat is out of range for a length of {len(rows)}"
    require((given >= 0) & (given < len(rows)), message, IndexError)
    stops = cw.concat([starts[1:], cw.full_like(starts[:1], len(rows))])
    plain = ufunc in _FOLDS and rows.dtype.kind in "iuf" and rows.dtype not in dtypes.HALVES
    if plain and rows.size and starts.size and has_kernels(a.device):
        totals = folded_in_ranges(ufunc, _FOLDS[ufunc], rows, starts, stops)
    else:
        totals = combined_in_ranges(combine, rows, starts, stops)
    return stored(cw.moveaxis(totals, 0, axis), out, "unsafe")


def _outer(ufunc: np.ufunc, combine: Function, A: Any, B: Any, /, **options: Any) -> Any:
    if ufunc.nin != 2 or ufunc.signature:
        raise ValueError(f"outer needs an elementwise ufunc of two operands, not {ufunc.__name__}")
    a, b = arrays(A, B)
    return combine(cw.reshape(a, a.shape + (1,) * b.ndim), b, **options)


def _at(ufunc: np.ufunc, combine: Function, a: Any, indices: Any, b: Any = None, /) -> None:
    if not isinstance(a, Array) or b is None:
        raise Lacking("at for one operand, or into a NumPy array")
    values = array(b)
    if ufunc is np.subtract and values.dtype.kind != "b" and a.dtype.kind != "b":
        values = -cast(values, dtypes.promote(a.dtype, values.dtype))
        ufunc, combine = np.add, cw.add
    if ufunc not in ASSOCIATIVE:
        raise Lacking(f"at for {ufunc.__name__}, which depends on the order")
    step = combine(*[cw.empty(0, dtype=x.dtype) for x in (a, values)]).dtype
    # Sums and products of integers wrap to the same result, whenever they are narrowed.
    wraps = ufunc in _TOTALS and {step.kind, a.dtype.kind} <= {"i", "u"}
    if not (step == a.dtype or wraps or step.kind == a.dtype.kind in "fc"):
        raise Lacking(f"at with steps in {step}, each rounded to {a.dtype}")
    atomic = ufunc in (np.minimum, np.maximum) and step == a.dtype and has_kernels(a.device)
    update_at(ufunc, combine, a, indices, cast(values, step), atomic)


METHODS: dict[str, Function] = {
    "reduce": _reduce,
    "accumulate": _accumulate,
    "reduceat": _reduceat,
    "outer": _outer,
    "at": _at,
}
