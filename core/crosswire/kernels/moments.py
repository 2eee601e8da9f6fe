"""Means and spreads as steps of a `Program`, right wherever the result can be represented.

Sums and squares leave the range of a float long before their results do. So values are scaled by
powers of two, which rounds nothing.
"""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from crosswire.plugin import DType, dtypes
from crosswire.plugin.program import Builder

HEADROOM = 2.0**40
"""More than the elements of any row, so that a sum of values divided by it cannot overflow."""
SHORT_ROW = 2.0**8
"""Elements. Up to here, joining the lanes of one more sum adds a quarter to a norm's time."""
MANY_ROWS = 1024
"""With fewer short rows, the call itself takes longer than that."""
MODERATE = frozenset(
    {"acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cos", "sin", "tanh"}
    | {"log", "log10", "log1p", "log2", "sign", "softmax", "sqrt"}
)
"""Ops whose finite results are so far below the largest float that no sum of them overflows."""


def headroom(length: int) -> float:
    """A power of two that is at least a row's length. There are few, as each is compiled in."""
    return next(room for room in (SHORT_ROW, 2.0**20, HEADROOM, math.inf) if length <= room)


def fills_range(given: DType, working: DType) -> bool:
    """Whether values of one dtype can lie near the ends of the range of another."""
    if dtypes.kind(given) not in "fc":
        return False
    return bool(ml_dtypes.finfo(given).maxexp >= ml_dtypes.finfo(working).maxexp)


def least_size(dtype: DType) -> float:
    """The least number whose distance to its neighbours is a normal number."""
    return 4 * float(np.finfo(dtype).smallest_normal / np.finfo(dtype).eps)


def are_short(rows: int, length: int) -> bool:
    """Whether a mean should take only the sum of shrunk values.

    That costs the last bits of values within a factor of `SHORT_ROW` of the subnormal ones.
    """
    return length <= SHORT_ROW and rows >= MANY_ROWS


def mean(f: Builder, x: int, given: DType, short: bool = False, room: float = HEADROOM) -> int:
    """The mean of values that were cast from ``given``. See `are_short`.

    With the row's own `headroom`, it shares a sum with a variance of the same values.
    """
    if not fills_range(given, f.dtype(x)):
        return f("mean", x)
    room = SHORT_ROW if short else min(room, HEADROOM)
    restored = _times(f, f("mean", _times(f, x, 1 / room)), room)
    if short:
        return restored
    plain = f("mean", x)
    return f("where", f("isfinite", plain, dtype=dtypes.bool_), plain, restored)


class Scaled(NamedTuple):
    """Values that count in a unit, which is a power of two for each row."""

    values: int
    per_unit: int | None = None
    """The reciprocal of the unit, or None for 1."""


def scaled(f: Builder, x: int, given: DType, room: float) -> Scaled:
    """The values in a unit in which their squares can be added up. ``room`` is a `headroom`."""
    return _scaled(f, x, _times(f, x, 1 / room), room, None) if _wide(f, x, given) else Scaled(x)


def centred(f: Builder, x: int, given: DType, room: float, least: int | None = None) -> Scaled:
    """As `scaled`, for the distances from a first estimate of the mean.

    The caller takes their mean out too: the estimate's rounding is large in an offset row.
    Rows that are smaller than ``least`` get its unit.
    """
    if not _wide(f, x, given):
        return Scaled(f("subtract", x, f("mean", x)))
    shrunk = _times(f, x, 1 / room)
    values, per_unit = _scaled(f, x, shrunk, room, least)
    assert per_unit is not None
    centre = f("multiply", f("mean", shrunk), _times(f, per_unit, room))
    return Scaled(f("subtract", values, centre), per_unit)


def spread(f: Builder, name: str, variance: int, per_unit: int | None) -> int:
    """The ``var`` or ``std``, from the variance of scaled values."""
    value = f("sqrt", variance) if name == "std" else variance
    if per_unit is None:
        return value
    unit = f("reciprocal", per_unit)
    value = f("multiply", value, unit)
    return value if name == "std" else f("multiply", value, unit)


def _wide(f: Builder, x: int, given: DType) -> bool:
    return fills_range(given, f.dtype(x))


def _times(f: Builder, x: int, factor: float) -> int:
    return f("multiply", x, f.constant(factor, f.dtype(x)))


def _scaled(f: Builder, x: int, shrunk: int, room: float, least: int | None) -> Scaled:
    """The unit lies as far below the sum of the sizes as the range of their squares allows."""
    dtype = f.dtype(x)
    precision = float(np.finfo(dtype).epsneg)
    floor = f.constant(least_size(dtype) / precision, dtype)
    if least is not None:
        floor = f("add", floor, _times(f, least, 1 / room))
    size = f("add", f("sum", f("abs", shrunk)), floor)
    # The distance to the float below is a power of two.
    step = f("subtract", size, _times(f, size, 1 - precision))
    per_unit = f("divide", f.constant(1 / room / precision, dtype), step)
    return Scaled(f("multiply", x, per_unit), per_unit)
