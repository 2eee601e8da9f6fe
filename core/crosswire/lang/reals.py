"""The elementwise ops of booleans, integers and real floats, with the standard's special cases.

Each function takes values of one dtype, which is no 16-bit float.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from crosswire.lang import ir
from crosswire.lang.builder import current
from crosswire.lang.conversions import cast, unsigned
from crosswire.lang.folding import COMPARISONS
from crosswire.lang.tracing import function
from crosswire.lang.values import OPERATORS, Value, known, literal, primitive
from crosswire.plugin.dtypes import bool_, uint16

_Table = dict[str, Callable[..., Any]]


def where(condition: Any, a: Any, b: Any) -> Any:
    return OPERATORS["where"](condition, a, b)


def _same(x: Value) -> Value:
    return x


def _sign(x: Value) -> Any:
    return where(x > 0, 1, where(x < 0, -1, where(x == 0, 0, x)))


def _floor_divide(a: Value, b: Value) -> Any:
    if _left_to_analysis(a, b):
        return primitive("floor_divide", a, b)
    safe = _safe_divisor(b)
    quotient = primitive("divide", a, safe)
    if a.kind == "i":
        inexact = primitive("modulo", a, safe) != 0
        quotient = where(b == -1, _negative(a), quotient - (inexact & ((a < 0) != (b < 0))))
    return where(b == 0, 0, quotient)


def _remainder(a: Value, b: Value) -> Any:
    if _left_to_analysis(a, b):
        return primitive("remainder", a, b)
    return _with_sign_of(b, primitive("modulo", a, _safe_divisor(b)))


def _left_to_analysis(a: Value, b: Value) -> bool:
    """At the loop level, the operands' ranges will often show that no special case can arise."""
    return current().checked and None in (known(a), known(b))


def _safe_divisor(b: Value) -> Any:
    """A processor traps for 0, and for the least integer divided by -1."""
    return where((b == 0) | (b == -1) if b.kind == "i" else b == 0, 1, b)


def _with_sign_of(b: Value, rest: Value) -> Any:
    return rest if b.kind == "u" else where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _negative(x: Value) -> Any:
    return primitive("wrapping_subtract", 0, x)


def _shift(op: str, x: Value, count: Value) -> Any:
    bits = 8 * x.dtype.itemsize
    within = cast(count, unsigned(x.dtype)) < bits
    shifted = primitive(op, x, where(within, count, bits - 1))
    return shifted if op == "shift_right" and x.kind == "i" else where(within, shifted, 0)


@function
def _power(base: Value, exponent: Value) -> Any:
    result, square, left = literal(1, base.dtype), base, where(exponent < 0, exponent & 1, exponent)
    while left != 0:
        result = where(left & 1, primitive("wrapping_multiply", result, square), result)
        square, left = primitive("wrapping_multiply", square, square), left >> 1
    return where((exponent < 0) & (base != 1) & (base != -1), 0, result)


def _float_remainder(a: Value, b: Value) -> Any:
    rest = primitive("modulo", a, b)
    return where(rest == 0, primitive("copysign", 0, b), _with_sign_of(b, rest))


def _float_floor_divide(a: Value, b: Value) -> Any:
    # From the exact remainder, as floor(1.0 / 0.1) is 10 where the answer is 9.
    rest = primitive("modulo", a, b)
    quotient = (a - rest) / b - ((rest != 0) & ((rest < 0) != (b < 0)))
    whole = primitive("floor", quotient)
    whole = where(quotient - whole > 0.5, whole + 1, whole)
    return where(b == 0, a / b, where(quotient == 0, primitive("copysign", 0, a / b), whole))


def _extreme(name: str, a: Value, b: Value) -> Any:
    """The greater or the lesser, or NaN if either is. Of two zeros, either may be the result."""
    if current().target.has(name, a.dtype):
        return primitive(name, a, b)
    return where((a > b if name == "maximum" else a < b) | (a != a), a, b)


def hypot(a: Value, b: Value) -> Any:
    # A library's function may round the largest number up to infinity.
    most, least = primitive("max", abs(a), abs(b)), primitive("min", abs(a), abs(b))
    return where(least < most * 2.0**-30, most, primitive("hypot", a, b))


def _logaddexp(a: Value, b: Value) -> Any:
    rest = primitive("log1p", primitive("exp", -abs(a - b)))
    return where(a == b, a + math.log(2), where(a > b, a, b) + rest)


def _approximate_divide(a: Value, b: Value) -> Any:
    has = current().target.has("approximate_divide", a.dtype)
    return primitive("approximate_divide", a, b) if has else a / b


def next_half(x: Value, toward: Value) -> Any:
    """``nextafter`` for the 16-bit floats."""
    bits = x.view(uint16)
    moved = where((x < toward) == (x > 0), bits + 1, bits - 1)
    moved = where(x == 0, where(toward > 0, literal(1, uint16), 0x8001), moved).view(x.dtype)
    return where((x != x) | (toward != toward), x + toward, where(x == toward, toward, moved))


def _ops(**names: str) -> _Table:
    return {name: partial(primitive, op) for name, op in names.items()}


def _clip(x: Value, low: Value, high: Value) -> Any:
    apply = OPERATORS["apply"]
    return apply("minimum", apply("maximum", x, low), high)


_ANY: _Table = {
    **{name: partial(primitive, name, dtype=bool_) for name in COMPARISONS},
    **dict.fromkeys(["positive", "conj"], _same),
    "sign": _sign,
    "clip": _clip,
}
WHOLE: _Table = _ANY | {
    **_ops(add="wrapping_add", subtract="wrapping_subtract", multiply="wrapping_multiply"),
    **_ops(bitwise_and="and", bitwise_or="or", bitwise_xor="xor", bitwise_invert="not"),
    **_ops(minimum="min", maximum="max"),
    **dict.fromkeys(["ceil", "floor", "trunc", "round"], _same),
    "negative": _negative,
    "square": lambda x: primitive("wrapping_multiply", x, x),
    "abs": lambda x: where(x < 0, _negative(x), x) if x.kind == "i" else x,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "pow": _power,
    "bitwise_left_shift": partial(_shift, "shift_left"),
    "bitwise_right_shift": partial(_shift, "shift_right"),
    **dict.fromkeys(["isnan", "isinf"], lambda x: literal(False, bool_)),
    "isfinite": lambda x: literal(True, bool_),
}
BOOLEAN: _Table = WHOLE | {
    **_ops(add="or", maximum="or", logical_or="or", logical_xor="xor", logical_not="not"),
    **_ops(multiply="and", minimum="and", logical_and="and"),
}
FLOATING: _Table = _ANY | {
    **{name: partial(primitive, name) for name in ir.MATH},
    **{name: partial(primitive, name) for name in ("add", "subtract", "multiply", "divide")},
    **{name: partial(_extreme, name) for name in ("maximum", "minimum")},
    **_ops(negative="negative", round="rint", fmod="modulo", fmin="min", fmax="max"),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "floor_divide": _float_floor_divide,
    "remainder": _float_remainder,
    "approximate_divide": _approximate_divide,
    "hypot": hypot,
    "logaddexp": _logaddexp,
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isfinite": lambda x: abs(x) < math.inf,
    "signbit": lambda x: x.view(f"i{x.dtype.itemsize}") < 0,
}
