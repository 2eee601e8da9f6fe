"""The transcendental functions of complex numbers, made of those of real numbers.

They have the array standard's special cases, and the sign of a zero picks the side of a branch cut.
No step overflows unless the result does. Each component is accurate on its own, also near 0 and
near the branch points, except in ``pow`` and where the two terms of ``expm1``'s real part cancel.
The hyperbolic tangent and the inverse functions follow Kahan's "Branch Cuts for Complex Elementary
Functions".
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.lang.complexes import make_complex
from crosswire.lang.reals import where
from crosswire.lang.tracing import function
from crosswire.lang.values import Value, literal, primitive
from crosswire.plugin.dtypes import float32, float64, int32

ONE_SIDED = 20
"""From here on, ``exp(-x)`` is lost beside ``exp(x)`` in any dtype."""
EXPONENT_STEP = {float32: 64, float64: 640}
"""``exp`` of this plus `ONE_SIDED` is finite, and of thrice this overflows with any factor."""
RESCALING_BITS = 64
"""An even power of two that makes every subnormal number normal."""
MOST_FACTORS = 100
"""As in NumPy, smaller whole exponents multiply, so that the square of i is exactly -1."""

_copysign, _atan2, _hypot = (partial(primitive, name) for name in ("copysign", "atan2", "hypot"))


def _is_finite(x: Value) -> Any:
    return abs(x) < math.inf


def _is_infinite(x: Value) -> Any:
    return abs(x) == math.inf


def _is_huge(size: Value) -> Any:
    """Whether 1 is lost beside it. Below that, its square is finite."""
    return size > 2 / float(np.finfo(size.dtype).eps)


def _rescaled(x: Value, y: Value) -> tuple[Any, Any, Callable[[Callable[[float], float]], Any]]:
    """Components whose magnitude is neither subnormal nor near overflow.

    The third result gives any function of the factor that undoes the scaling.
    """
    facts, most = np.finfo(x.dtype), primitive("max", abs(x), abs(y))
    large, small = most > float(facts.max) / 4, most < float(facts.smallest_normal) * 4

    def of_factor(of: Callable[[float], float]) -> Any:
        usual = literal(of(1), x.dtype)
        return where(large, of(4), where(small, of(2.0**-RESCALING_BITS), usual))

    scale = of_factor(lambda factor: 1 / factor)
    return x * scale, y * scale, of_factor


def _squares_plus(x: Value, y: Value, term: Any) -> Any:
    """``x² + y² + term``, with the rounding errors added back in case the term cancels the rest."""
    wide = abs(x) > abs(y)
    x, y = where(wide, x, y), where(wide, y, x)
    xx, yy = x * x, y * y
    both = xx + yy
    # In this order, each sum is exact for as long as it cancels.
    nearly = (both + term) + (yy - (both - xx))
    return nearly + primitive("fma", x, x, -xx) + primitive("fma", y, y, -yy)


def _sqrt(z: Value) -> Any:
    x, y, of_factor = _rescaled(z.real, z.imag)
    greater = primitive("sqrt", (abs(x) + _hypot(x, y)) * 0.5) * of_factor(math.sqrt)
    lesser = where(greater == 0, 0, abs(z.imag) / (2 * greater))
    real, imag = where(z.real < 0, lesser, greater), where(z.real < 0, greater, lesser)
    upright = _is_infinite(y)
    return make_complex(where(upright, math.inf, real), where(upright, y, _copysign(imag, y)))


def _log_magnitude(x: Value, y: Value, name: str = "log") -> Any:
    """Accurate unless the magnitude is near 1."""
    x, y, of_factor = _rescaled(x, y)
    return primitive(name, _hypot(x, y)) + of_factor(getattr(math, name))


@function
def _logarithm(x: Value, y: Value, excess: Value, name: str = "log") -> Any:
    """Of ``x + iy``, whose squared magnitude is ``1 + excess``."""
    per_nat = getattr(math, name)(math.e)
    if (excess > -0.5) & (excess < 1):
        real = primitive("log1p", excess) * (per_nat / 2)
    else:
        real = _log_magnitude(x, y, name)
    angle = _atan2(y, x)
    return make_complex(real, angle if name == "log" else angle * per_nat)


def _log(z: Value, name: str = "log") -> Any:
    return _logarithm(z.real, z.imag, _squares_plus(z.real, z.imag, -1), name)


def _log1p(z: Value) -> Any:
    return _logarithm(1 + z.real, z.imag, _squares_plus(z.real, z.imag, 2 * z.real))


def _lowered(x: Value) -> tuple[Any, Callable[[Value], Any]]:
    """An exponent that is less than a large ``x``, and what multiplies by ``exp`` of the rest.

    A small sine can bring ``exp(x) * sin(y)`` back into range, so it is multiplied first.
    """
    step, one = EXPONENT_STEP[x.dtype], literal(1, x.dtype)
    once, twice = x > step + ONE_SIDED, x > 2 * step + ONE_SIDED
    first, second = (where(taken, math.exp(step), one) for taken in (once, twice))
    return where(twice, x - 2 * step, where(once, x - step, x)), lambda v: v * first * second


def _direction(z: Value) -> tuple[Any, Any]:
    """The cosine and the sine of the imaginary part. An infinite real part outweighs a NaN."""
    overruled = _is_infinite(z.real) & ~_is_finite(z.imag)
    return where(overruled, 1, primitive("cos", z.imag)), primitive("sin", z.imag)


def _times(a: Value, b: Value) -> Any:
    """A product in which a zero outweighs an infinity and a NaN."""
    return where((a == 0) | (b == 0), _copysign(0, a) * _copysign(0, b), a * b)


def _exp(z: Value) -> Any:
    (x, raised), (cosine, sine) = _lowered(z.real), _direction(z)
    size = primitive("exp", x)
    vanishes = (z.imag == 0) | (x == -math.inf)
    imag = where(vanishes, _copysign(0, where(sine == sine, sine, z.imag)), raised(sine) * size)
    return make_complex(raised(cosine) * size, imag)


@function
def _expm1(z: Value) -> Any:
    whole = _exp(z)
    if abs(z.real) < 1:
        half = primitive("sin", z.imag * 0.5)
        # Adding 0 turns a real part of -0 into the +0 that the standard wants.
        real = primitive("expm1", z.real) * primitive("cos", z.imag) - 2 * half * half + 0.0
    else:
        real = whole.real - 1
    return make_complex(real, whole.imag)


def _hyperbolic(z: Value, odd: bool) -> Any:
    """``sinh`` if it is ``odd``, and else ``cosh``."""
    (x, raised), (cosine, sine) = _lowered(abs(z.real)), _direction(z)
    sinh, cosh = _copysign(primitive("sinh", x), z.real), primitive("cosh", x)
    along, across = (sinh, cosh) if odd else (cosh, sinh)
    return make_complex(_times(raised(cosine), along), _times(raised(sine), across))


@function
def _tanh(z: Value) -> Any:
    x, y = z.real, z.imag
    tangent = primitive("tan", y)
    secant_squared = 1 + tangent * tangent
    if abs(x) > ONE_SIDED:
        real = where(_is_finite(y) | _is_infinite(x), _copysign(1, x), math.nan)
        imag = 4 * tangent / secant_squared * primitive("exp", -2 * abs(x))
    else:
        sinh = primitive("sinh", x)
        divisor = 1 + secant_squared * sinh * sinh
        real = secant_squared * primitive("sqrt", 1 + sinh * sinh) * sinh / divisor
        imag = tangent / divisor
    on_axis = _is_infinite(x) | (y == 0)
    return make_complex(where(x == 0, x, real), where(on_axis, _copysign(0, y), imag))


@function
def _arc(z: Value, of_sine: bool) -> Any:
    """``asin``, or else ``acos``, from the roots of ``1 - z`` and ``1 + z``. No terms cancel."""
    x, y = z.real, z.imag
    if _is_huge(primitive("max", abs(x), abs(y))):
        rise, run = (x, abs(y)) if of_sine else (abs(y), x)
        height = _log_magnitude(x, y) + math.log(2)
    else:
        less, more = _sqrt(make_complex(1 - x, -y)), _sqrt(make_complex(1 + x, y))
        if of_sine:
            rise, run = x, less.real * more.real - less.imag * more.imag
        else:
            # The angle of (more.real + i less.real) squared.
            rise, run = 2 * less.real * more.real, (more.real - less.real) * (more.real + less.real)
        height = primitive("asinh", less.real * more.imag - less.imag * more.real)
    angle = where(x == 0, x if of_sine else math.pi / 2, _atan2(rise, run))
    return make_complex(angle, _copysign(height, y if of_sine else -y))


def _acosh(z: Value) -> Any:
    arc = _arc(z, of_sine=False)
    return make_complex(abs(arc.imag), _copysign(arc.real, z.imag))


@function
def _atanh(z: Value) -> Any:
    x, y = abs(z.real), z.imag
    half_size = _hypot(x * 0.5, y * 0.5)
    if _is_huge(half_size):  # The real part is that of 1 / z.
        real = where(_is_infinite(half_size), 0, x * 0.25 / half_size / half_size)
        imag = where(y == y, _copysign(math.pi / 2, y), y)
    else:
        if (x == 1) & _is_huge(1 / abs(y)):  # The square of y may underflow.
            real = (math.log(2) - primitive("log", abs(y))) * 0.5
        else:
            real = primitive("log1p", 4 * x / ((1 - x) * (1 - x) + y * y)) * 0.25
        imag = _atan2(2 * y, 0 - _squares_plus(x, y, -1)) * 0.5
    return make_complex(_copysign(where(x == 0, x, real), z.real), imag)


@function
def _pow(base: Value, exponent: Value) -> Any:
    count = abs(exponent.real)
    if exponent == 0:
        power = literal(1, base.dtype)
    elif base == 0:
        power = where(exponent.real > 0, literal(0, base.dtype), complex(math.nan, math.nan))
    elif (exponent.imag == 0) & (count < MOST_FACTORS) & (count == primitive("rint", count)):
        power = _multiplied(base, count.astype(int32))
        if exponent.real < 0:
            power = 1 / power
    else:
        power = _exp(exponent * _log(base))
    return power


@function
def _multiplied(base: Value, count: Value) -> Any:
    """A positive power. It never multiplies by 1, which would turn an infinity into a NaN."""
    while count & 1 == 0:
        base, count = base * base, count >> 1
    product = base
    while count > 1:
        base, count = base * base, count >> 1
        product = where(count & 1, product * base, product)
    return product


def _mirrored(odd: Callable[[Value], Any]) -> Callable[[Value], Any]:
    """``-i f(iz)``. For an odd function that is real on the real axis, that swaps the parts."""

    def mirrored(z: Value) -> Any:
        result = odd(make_complex(z.imag, z.real))
        return make_complex(result.imag, result.real)

    return mirrored


_sinh, _asin = partial(_hyperbolic, odd=True), partial(_arc, of_sine=True)
TRANSCENDENTAL: dict[str, Callable[..., Any]] = {
    **{name: partial(_log, name=name) for name in ("log", "log2", "log10")},
    "log1p": _log1p,
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _expm1,
    "pow": _pow,
    "sinh": _sinh,
    "cosh": partial(_hyperbolic, odd=False),
    "tanh": _tanh,
    "sin": _mirrored(_sinh),
    "cos": lambda z: _hyperbolic(make_complex(-z.imag, z.real), odd=False),
    "tan": _mirrored(_tanh),
    "asin": _asin,
    "acos": partial(_arc, of_sine=False),
    "atan": _mirrored(_atanh),
    "asinh": _mirrored(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
}
