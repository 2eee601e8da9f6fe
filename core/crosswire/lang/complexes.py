"""The arithmetic of complex numbers. Each function takes values of one complex dtype."""

import math
from collections.abc import Callable
from typing import Any

from crosswire.lang.conversions import typed
from crosswire.lang.reals import hypot, where
from crosswire.lang.values import OPERATORS, Type, Value, primitive, promoted, type_of, weak


def make_complex(real: Any, imag: Any) -> Any:
    """The complex number with exactly these components."""
    common = promoted(type_of(real), type_of(imag), weak("c"))
    part = Type(common.dtype.type(0).real.dtype)
    return Value(common.dtype, typed(real, part).node, typed(imag, part).node, weak=common.weak)


def _by_parts(name: str) -> Callable[..., Any]:
    def apply(*args: Value) -> Any:
        function = OPERATORS[name]
        return make_complex(function(*[z.real for z in args]), function(*[z.imag for z in args]))

    return apply


def _multiply(a: Value, b: Value) -> Any:
    return make_complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _shrunk(z: Value, by: Any) -> Any:
    return make_complex(z.real / by, z.imag / by)


def _divide(a: Value, b: Value) -> Any:
    """Smith's method, in which no square overflows."""
    wide = abs(b.real) >= abs(b.imag)
    large, small = where(wide, b.real, b.imag), where(wide, b.imag, b.real)
    ratio = where((large == 0) & (small == 0), 0, small / large)
    along = make_complex(a.real + a.imag * ratio, a.imag - a.real * ratio)
    across = make_complex(a.real * ratio + a.imag, a.imag * ratio - a.real)
    zero = b == 0
    return _shrunk(
        where(zero, a, where(wide, along, across)), where(zero, 0, large + small * ratio)
    )


def _sign(z: Value) -> Any:
    sign, infinite = OPERATORS["sign"], [abs(part) == math.inf for part in (z.real, z.imag)]
    most = primitive("max", abs(z.real), abs(z.imag))
    scaled = _shrunk(z, most)
    unit = where(most == 0, 0, _shrunk(scaled, primitive("hypot", scaled.real, scaled.imag)))
    on_axis = make_complex(where(infinite[0], sign(z.real), 0), where(infinite[0], 0, sign(z.imag)))
    unit = where(infinite[0] != infinite[1], on_axis, unit)
    return where(z != z, complex(math.nan, math.nan), unit)


COMPLEX: dict[str, Callable[..., Any]] = {
    **{name: _by_parts(name) for name in ("add", "subtract", "negative", "positive", "round")},
    "conj": lambda z: make_complex(z.real, -z.imag),
    "multiply": _multiply,
    "square": lambda z: _multiply(z, z),
    "divide": _divide,
    "reciprocal": lambda z: 1 / z,
    "abs": lambda z: hypot(z.real, z.imag),
    "sign": _sign,
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "isnan": lambda z: z != z,
    "isinf": lambda z: (abs(z.real) == math.inf) | (abs(z.imag) == math.inf),
    "isfinite": lambda z: (abs(z.real) < math.inf) & (abs(z.imag) < math.inf),
}
