"""What Python's built-ins, `math` and NumPy's scalar functions mean for a kernel's values."""

import builtins
import cmath
import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any

import numpy as np

from crosswire.lang import trees
from crosswire.lang.builder import current
from crosswire.lang.complexes import make_complex
from crosswire.lang.control import Range, truth
from crosswire.lang.conversions import cast, typed, value_of
from crosswire.lang.elementwise import apply, where
from crosswire.lang.tracing import function
from crosswire.lang.values import NUMBERS, OPERATORS, Value, known, type_of, weak
from crosswire.plugin import dtypes, promotion

_RENAMED = {"fabs": "abs", "gamma": "tgamma", "absolute": "abs", "power": "pow", "rint": "round"}
_RENAMED |= {"conjugate": "conj", "invert": "bitwise_invert", "true_divide": "divide"}
_RENAMED |= {f"{side}_shift": f"bitwise_{side}_shift" for side in ("left", "right")}
_RENAMED |= {
    f"arc{name}": f"a{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"]
}
_MATH = (
    "sqrt exp exp2 expm1 log1p log2 log10 sin cos tan sinh cosh tanh asin acos atan asinh acosh "
    "atanh atan2 copysign nextafter erf erfc gamma lgamma cbrt fmod fabs pow isnan isinf isfinite"
)


def as_range(items: Any) -> Range | None:
    """What a loop over these items counts through, unless the loop is to be unrolled."""
    if isinstance(items, range):
        return Range(items.start, items.stop, items.step)
    find = getattr(type(items), "as_range", None)
    return items if isinstance(items, Range) else find(items) if find else None


def make_range(*bounds: Any) -> Any:
    if all(known(bound) is not None for bound in bounds):
        return range(*bounds)
    return Range(*bounds) if bounds[1:] else Range(0, *bounds)


def _reversed(items: Any) -> Any:
    numbers = as_range(items)
    return reversed(items) if numbers is None else numbers.__reversed__()


def _zip(*lists: Any, strict: bool = False) -> Any:
    ranges = [as_range(items) for items in lists]
    if not all(ranges):
        return zip(*lists, strict=strict)
    counted = [numbers.counted() for numbers in ranges if numbers]
    length = _extreme(min, *[numbers.stop for numbers in counted])
    return Range(0, length, item=lambda i: tuple([numbers.item(i) for numbers in counted]))


def _enumerate(items: Any, start: Any = 0) -> Any:
    if (numbers := as_range(items)) is None:
        return enumerate(items, start)
    counted = numbers.counted()
    return Range(0, counted.stop, item=lambda i: (start + i, counted.item(i)))


def _len(items: Any) -> Any:
    numbers = None if isinstance(items, range) else as_range(items)
    return len(items) if numbers is None else _extreme(max, numbers.counted().stop, 0)


def _sum(items: Any, start: Any = 0) -> Any:
    return sum(items, start) if as_range(items) is None else _folded_row(operator.add, items, start)


@function
def _folded_row(join: Callable[[Any, Any], Any], items: Any, total: Any) -> Any:
    for item in items:
        total = join(total, item)
    return total


def _extreme(native: Any, *args: Any, **named: Any) -> Any:
    if len(args) == 1 and not named and hasattr(type(args[0]), "as_range"):
        return _folded_row(partial(_extreme_of_two, native.__name__), args[0], args[0][0])
    items = list(args if args[1:] else args[0])
    if key := named.get("key"):
        return _extreme_by(native.__name__, items, key)
    if not any(map(_is_traced, trees.leaves(items))):
        return native(items, **named)
    if isinstance(items[0], tuple):
        raise TypeError(f"{native.__name__}() of tuples needs a key, as in key=lambda p: p[0]")
    return reduce(partial(_extreme_of_two, native.__name__), items)


def _extreme_by(name: str, items: list[Any], key: Any) -> Any:
    builder: Any = current()
    keys = list(map(builder.callee(key) if builder.checked else key, items))
    best = keys[0], items[0]
    for pair in zip(keys[1:], items[1:], strict=True):
        better = truth(pair[0] > best[0] if name == "max" else pair[0] < best[0])
        if isinstance(better, Value) or builder.evaluates:
            best = trees.mapped(partial(where, better), pair, best)
        elif better:
            best = pair
    return best[1]


def _extreme_of_two(name: str, a: Any, b: Any) -> Any:
    for own, other in (a, b), (b, a):
        if hasattr(type(own), "reduces"):
            return own.reduces(name, other)
    if "f" not in (dtypes.kind(type_of(a).dtype), dtypes.kind(type_of(b).dtype)):
        return apply(f"{name}imum", a, b)
    if not current().checked:
        return apply(f"f{name}", a, b)
    return where(b > a if name == "max" else b < a, b, a)


def _is_traced(x: Any) -> bool:
    return isinstance(x, Value) or hasattr(type(x), "refuse")


def _folded(join: Callable[[Any, Any], Any], start: bool, items: Iterable[Any]) -> Any:
    return reduce(join, map(truth, items), start)


def _whole(x: Any) -> Any:
    if type_of(x).dtype.kind in "iu" and not current().checked:
        return x
    return typed(value_of(x).astype(weak("i").dtype), weak("i"))


def _rounded(name: str, x: Any, digits: Any = None) -> Any:
    if digits is None:
        return _whole(apply(name, x))
    return apply(name, x * 10.0**digits) / 10.0**digits


def _floating(x: Any) -> Any:
    return x if dtypes.kind(type_of(x).dtype) == "f" else typed(x, weak("f"))


def _real_function(name: str, *args: Any) -> Any:
    if any(type_of(arg).dtype.kind == "c" for arg in args):
        raise TypeError("the functions of math take real numbers: use cmath")
    return apply(name, *map(_floating, args))


def _log(of: Callable[..., Any], x: Any, base: Any = None) -> Any:
    return of("log", x) if base is None else of("log", x) / of("log", base)


def _complex_function(name: str, z: Any) -> Any:
    return apply(name, z if type_of(z).dtype.kind == "c" else make_complex(z, 0))


def _complex(real: Any, imag: Any = 0) -> Any:
    return (
        real + 1j * imag
        if "c" in (value_of(real).kind, value_of(imag).kind)
        else make_complex(real, imag)
    )


@function
def _gcd(a: Any, b: Any) -> Any:
    a, b = abs(a), abs(b)
    while b:
        a, b = b, a % b
    return a


@function
def _isqrt(n: Any) -> Any:
    """Newton's method from above, which is exact also on a device without float64."""
    root = 1 << (_bit_length(n) + 1) // 2
    while (better := (root + n // root) // 2) < root:
        root = better
    return root * (n > 0)


def _is_close(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Any:
    apart = abs(_floating(a) - b)
    allowed = apply("maximum", rel_tol * apply("maximum", abs(a), abs(b)), abs_tol)
    return (a == b) | (apply("isfinite", apart) & (apart <= allowed))


def _magnitude(x: Value) -> Any:
    if x.kind not in "biu":
        raise TypeError(f"only an integer has bits to count, and this is {x.dtype}")
    return (abs(x.astype(dtypes.int64)) if x.kind == "i" else x).astype(dtypes.uint64)


def _ones(bits: Any) -> Any:
    """Of a uint64, by sums of neighbouring fields."""
    bits -= bits >> 1 & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + (bits >> 2 & 0x3333333333333333)
    return typed((bits + (bits >> 4) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101 >> 56, weak("i"))


def _bit_length(x: Any) -> Any:
    bits = _magnitude(value_of(x))
    return _ones(reduce(lambda bits, shift: bits | bits >> shift, (1, 2, 4, 8, 16, 32), bits))


OPERATORS.update(bit_count=lambda x: _ones(_magnitude(x)), bit_length=_bit_length)


def _power(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is not None:
        raise TypeError("pow() takes no modulus in a kernel: square and multiply in a loop")
    return value_of(base) ** exp


_ALWAYS: dict[Any, Callable[..., Any]] = {
    range: make_range,
    reversed: _reversed,
    zip: _zip,
    enumerate: _enumerate,
    len: _len,
    sum: _sum,
    min: partial(_extreme, min),
    max: partial(_extreme, max),
    any: partial(_folded, operator.or_, False),
    all: partial(_folded, operator.and_, True),
}
_OF_NUMBERS: dict[Any, Callable[..., Any]] = {
    bool: truth,
    int: _whole,
    float: lambda x: typed(x, weak("f")),
    complex: _complex,
    round: partial(_rounded, "round"),
    divmod: lambda a, b: (value_of(a) // b, value_of(a) % b),
    builtins.pow: _power,
    math.gcd: lambda *args: reduce(_gcd, map(_whole, args), 0),
    math.isqrt: lambda n: _isqrt(_whole(n)),
    math.isclose: _is_close,
    **{
        getattr(math, name): partial(_real_function, _RENAMED.get(name, name))
        for name in _MATH.split()
    },
    **{getattr(math, name): partial(_rounded, name) for name in ("floor", "ceil", "trunc")},
    math.log: partial(_log, _real_function),
    math.hypot: lambda *args: reduce(partial(_real_function, "hypot"), args),
    **dict.fromkeys([math.radians, np.radians, np.deg2rad], lambda x: x * (math.pi / 180)),
    **dict.fromkeys([math.degrees, np.degrees, np.rad2deg], lambda x: x * (180 / math.pi)),
    **{
        getattr(cmath, name): partial(_complex_function, name)
        for name in _MATH.split()
        if hasattr(cmath, name)
    },
    cmath.log: partial(_log, _complex_function),
    cmath.phase: lambda z: apply("atan2", z.imag, z.real),
    cmath.rect: lambda size, angle: make_complex(
        size * apply("cos", angle), size * apply("sin", angle)
    ),
    np.where: where,
    np.clip: partial(apply, "clip"),
    np.round: partial(apply, "round"),
    np.real: operator.attrgetter("real"),
    np.imag: operator.attrgetter("imag"),
    **{dtype.type: lambda x, dtype=dtype: value_of(x).astype(dtype) for dtype in dtypes.ALL},
}


def replacement(callee: Any) -> Any:
    """What a kernel calls in the place of a function of Python or NumPy, or None."""
    if isinstance(callee, np.dtype):
        return lambda x: x.astype(callee) if isinstance(x, Value) else cast(x, callee)
    if isinstance(callee, np.ufunc) and callee not in _OF_NUMBERS:
        name = _RENAMED.get(callee.__name__, callee.__name__)
        known_op = name in promotion.RULES or name in ("exp2", "cbrt", "fmod", "fmin", "fmax")
        return partial(_on_numbers, callee, partial(apply, name)) if known_op else None
    try:
        if callee in _OF_NUMBERS:
            return partial(_on_numbers, callee, _OF_NUMBERS[callee])
        return _ALWAYS.get(callee)
    except TypeError:  # It cannot be hashed.
        return None


def _on_numbers(native: Any, traced: Any, *args: Any, **named: Any) -> Any:
    """Constants go to the function itself. Where that raises, they get the device's result."""
    if any(map(_is_traced, args)):
        return traced(*args, **named)
    try:
        with np.errstate(all="ignore"):
            result = native(*args, **named)
    except (ArithmeticError, ValueError):
        if not all(isinstance(arg, NUMBERS) for arg in args):
            raise
        return traced(*args, **named)
    # NumPy's functions of Python's numbers give its own, which would no longer be weak.
    stays_weak = isinstance(native, np.ufunc) and not any(isinstance(a, np.generic) for a in args)
    return result.item() if stays_weak and isinstance(result, np.generic) else result
