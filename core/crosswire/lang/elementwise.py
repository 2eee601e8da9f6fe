"""Crosswire's elementwise ops inside a kernel: promotion, and the op for that kind of number."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.lang import complexes, reals, transcendentals
from crosswire.lang.builder import current
from crosswire.lang.conversions import cast, is_beyond, too_long, typed, view
from crosswire.lang.folding import COMPARISONS
from crosswire.lang.values import (
    OPERATORS,
    Type,
    Value,
    known,
    primitive,
    promoted,
    select,
    type_of,
    weak,
)
from crosswire.plugin import DType, dtypes, promotion
from crosswire.plugin.dtypes import HALVES, bool_, int64, uint64

_EXACT = {"minimum", "maximum", "clip", "floor_divide", "remainder", *COMPARISONS}
"""These do not wrap, so a weak integer must keep its value even beside a narrow one."""
_KEEP_ROUNDED = {"positive", "negative", "abs", "conj", "sign", "copysign", "minimum", "maximum"}
_KEEP_ROUNDED |= {"clip", "floor", "ceil", "trunc", "round", "nextafter"}
"""These give a 16-bit float that needs no rounding."""
_KEEP_BOOLEANS = {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_invert", *COMPARISONS}
_PROMISED = {
    **{name: name for name in ("add", "subtract", "multiply", "negative")},
    "floor_divide": "divide",
    "remainder": "modulo",
    "bitwise_left_shift": "shift_left",
    "bitwise_right_shift": "shift_right",
}
"""The ops of the IR that do for integers, where the author has promised ordinary operands."""
_FLOAT_ONLY = {"fma", "rsqrt", "exp2", "sinpi", "cospi", "erf", "erfc", "tgamma", "lgamma", "cbrt"}
_FLOAT_ONLY |= {"fmod", "fmin", "fmax", "approximate_divide"}
"""The functions of floats that kernels have, and arrays do not."""


def apply(name: str, *args: Any, promised: bool = False) -> Any:
    """The elementwise op of that name, with the promotion and the special cases that arrays get."""
    if name == "where":
        return where(*args)
    if not promised and (quick := current().shortcut(apply, name, args)) is not None:
        return quick
    if name in ("minimum", "maximum") and hasattr(type(args[0]), "reduces"):
        return args[0].reduces(name, args[1])
    if name in ("minimum", "maximum") and hasattr(type(args[1]), "reduces"):
        return args[1].reduces(name, args[0])
    common = promoted(*map(type_of, args))
    if name in _FLOAT_ONLY:
        kinds, (dtype, gives) = "biuf", promotion.signature("hypot", common.dtype, weak("f").dtype)
    else:
        kinds = promotion.RULES[name][0]
        dtype, gives = promotion.signature(name, common.dtype, weak("f").dtype)
    if dtypes.kind(common.dtype) not in kinds:
        raise TypeError(f"{name} does not take {common.dtype}")
    if dtype.kind in "iu" and current().checked and any(map(partial(is_beyond, dtype), args)):
        return _beyond_range(name, args, dtype)
    if name in _EXACT and (exact := _exactly(name, args, dtype, promised)) is not None:
        result = cast(exact, gives)
    else:
        result = _computed(name, dtype, gives, [cast(arg, dtype) for arg in args], promised)
    # A comparison is weak, so that `(a > b) + (a > c)` counts as it does for Python's numbers.
    return Value(gives, *result.nodes, weak=common.weak or gives == bool_ != dtype)


def where(condition: Any, a: Any, b: Any) -> Any:
    """``a`` if the condition holds, else ``b``. Both are computed."""
    common = promoted(type_of(a), type_of(b))
    return select(cast(condition, bool_), typed(a, common), typed(b, common))


def _computed(name: str, dtype: DType, gives: DType, args: list[Value], promised: bool) -> Any:
    if dtype in HALVES:
        if name == "nextafter":
            return reals.next_half(*args)
        exact = reals.FLOATING[name](*[cast(arg, dtypes.float32) for arg in args])
        return exact if name in _KEEP_ROUNDED else cast(exact, gives)
    if promised and dtype.kind in "iu" and name in _PROMISED:
        return _as_promised(_PROMISED[name], *args)
    return _BY_KIND[dtype.kind][name](*args)


def _as_promised(op: str, *args: Value) -> Any:
    """A compiler cannot tell that a dividend is not negative, and would correct for it."""
    divisor = known(args[-1]) if op in ("divide", "modulo") else None
    if divisor is None or divisor < 1 or divisor & (divisor - 1):
        return primitive(op, *args)
    if op == "divide":
        return primitive("shift_right", args[0], divisor.bit_length() - 1)
    return primitive("and", args[0], divisor - 1)


def _exactly(name: str, args: tuple[Any, ...], dtype: DType, promised: bool) -> Any:
    """The result for integers of which one may not fit ``dtype``. None for any other operands."""
    types = [type_of(arg) for arg in args]
    if any(each.dtype.kind not in "biu" for each in types):
        return None
    if dtype.kind in "biu" and all(map(partial(_fits, dtype), args, types)):
        return None
    if all(each.dtype != uint64 for each in types):
        wide = dtypes.promote(*[int64 if _is_huge(arg) else type_of(arg).dtype for arg in args])
        return _computed(name, wide, wide, [cast(arg, wide) for arg in args], promised)
    if name not in COMPARISONS:
        return None
    a, b = args
    negative = [arg < 0 if type_of(arg).dtype.kind == "i" else False for arg in args]
    by_sign = apply(name, negative[1], negative[0])
    return where(negative[0] | negative[1], by_sign, apply(name, cast(a, uint64), cast(b, uint64)))


def _fits(dtype: DType, x: Any, own: Type) -> bool:
    if not own.weak or own.dtype == bool_:
        return True
    if (number := known(x)) is None:
        return np.can_cast(own.dtype, dtype)
    return bool(np.iinfo(dtype).min <= number <= np.iinfo(dtype).max) or number >= 2**63


def _beyond_range(name: str, args: tuple[Any, ...], dtype: DType) -> Any:
    """An integer op with a Python integer that `is_beyond` its dtype."""
    huge = next(arg for arg in args if is_beyond(dtype, arg))
    if name in COMPARISONS:
        return cast(getattr(np, name)(*[(x > 0) * 2 - 1 if x is huge else 0 for x in args]), bool_)
    if name == "remainder" and dtype.kind == "u" and args[1] is huge and huge > 0:
        return args[0]
    raise too_long(huge, dtype)


def _is_huge(x: Any) -> bool:
    return isinstance(x, int) and abs(x) >= 2**31


def _operate(name: str, *args: Any) -> Any:
    if (quick := current().shortcut(_operate, name, args)) is not None:
        return quick
    types = [type_of(arg) for arg in args]
    # Python's own booleans are integers to all but the comparisons and the bitwise operators.
    if (
        name not in _KEEP_BOOLEANS
        and promoted(*types).dtype == bool_
        and any(t.weak for t in types)
    ):
        args = tuple([typed(arg, weak("i")) for arg in args])
    if name == "pow" and type_of(args[1]).weak and (power := _small_power(*args)) is not None:
        return power
    return apply(name, *args, promised=not current().checked)


def _small_power(x: Any, exponent: Any) -> Any:
    """``x ** 2`` and its like without a call of ``pow``, or None for other exponents."""
    number, base = known(exponent), type_of(x)
    if not isinstance(number, int | float):
        return None
    if base.weak and base.dtype.kind in "bi" and number < 0:
        return apply("pow", typed(x, weak("f")), number)
    x = typed(x, promoted(base, type_of(exponent)))
    return x if number == 1 else apply("square", x) if number == 2 else None


_BY_KIND: dict[str, dict[str, Callable[..., Any]]] = {
    "b": reals.BOOLEAN,
    "i": reals.WHOLE,
    "u": reals.WHOLE,
    "f": reals.FLOATING,
    "c": complexes.COMPLEX | transcendentals.TRANSCENDENTAL,
}
OPERATORS.update({name: partial(_operate, name) for name in promotion.RULES})
OPERATORS["astype"] = lambda x, dtype: cast(x, dtype, saturate=current().checked)
OPERATORS.update(view=view, where=where, apply=apply)
