"""NumPy's scalars as operands, and the exponents that integers cannot have."""

from functools import cache
from typing import Any

import numpy as np

from crosswire.functions import reductions
from crosswire.ops import checks
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.plugin import Device, DType, Op, Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active, filled

STRONG = frozenset(np.dtype(code).type for code in np.typecodes["AllInteger"] + "FD")
"""The scalars that keep their dtype. A NumPy float counts for its kind alone, like Python's, so
that ``x / np.sqrt(2)`` does not take float16 to float64."""


def scalar_array(value: Any, device: Device) -> Array:
    """A NumPy scalar as an array of its dtype, or in single precision where there is no double."""
    return filled(value, Spec(device, checks.held(device, dtypes.as_dtype(value.dtype)), ()))


def with_dtype(value: Any, x: Array) -> Any:
    """An operand that promotes with ``x`` as this scalar does in NumPy."""
    number = _number_for(x._spec.dtype, value.dtype)
    return number(value) if number else scalar_array(value, x.device)


@cache
def _number_for(dtype: DType, own: DType) -> type | None:
    """The type of Python's that can stand in for a scalar that leaves ``dtype`` as it is."""
    return None if dtypes.promote(dtype, own) != dtype else complex if own.kind == "c" else int


def promoting(*operands: Any) -> tuple[Any, ...]:
    """The operands of one op, with each `STRONG` scalar made to count for its dtype."""
    x = next((v for v in operands if isinstance(v, Array)), None)
    return tuple([v if x is None or type(v) not in STRONG else with_dtype(v, x) for v in operands])


def binary(op: Op, a: Any, b: Any) -> Array:
    """`apply` for two operands. A `STRONG` scalar counts for its dtype, and so has no runner."""
    key = op, getattr(a, "_spec", None) or type(a), getattr(b, "_spec", None) or type(b)
    if runner := active().runners.get(key) or active().resized(key):
        return runner(a, b)
    if type(b) in STRONG and isinstance(a, Array):
        return binary(op, a, with_dtype(b, a))
    if type(a) in STRONG and isinstance(b, Array):
        return binary(op, with_dtype(a, b), b)
    return active().learn(key, op, (a, b), {})(a, b)


def power(op: Op, base: Any, exponent: Any) -> Array:
    """`binary`, for ``pow``."""
    result = binary(op, base, exponent)
    if (type(exponent) is not int or exponent < 0) and result._spec.dtype.kind == "i":
        refuse_negative_powers(result, exponent)
    return result


def refuse_negative_powers(result: Array, exponent: Any) -> None:
    """Raise if a result of integers has a negative exponent. It waits for an array of those."""

    def error() -> ValueError:
        return ValueError("integers to negative integer powers are not allowed: use a float")

    if not result.size:
        return
    if not isinstance(exponent, Array):
        if isinstance(exponent, int | np.integer) and exponent < 0:
            raise error()
    elif exponent.dtype.kind == "i":
        active().raise_if(reductions.any(binary(ELEMENTWISE["less"], exponent, 0)), error)
