"""Functions that work element by element. Operands broadcast; a number takes the array's dtype."""

from crosswire.functions.comparing import compare
from crosswire.functions.datatypes import iinfo
from crosswire.functions.operands import STRONG, binary, power, promoting, scalar_array
from crosswire.ops.activations import ERF
from crosswire.ops.elementwise import ELEMENTWISE as _OPS
from crosswire.ops.elementwise import WHERE
from crosswire.runtime.array import Array, Operand, spec_of
from crosswire.runtime.dispatch import apply, unary


def abs(x: Array, /) -> Array:
    """The absolute value; of a complex number, its magnitude.

    >>> print(cw.abs(cw.asarray([-2, 3])))
    [2 3]
    """
    return unary(_OPS["abs"], x)


def acos(x: Array, /) -> Array:
    """The inverse cosine, in radians.

    >>> print(cw.acos(cw.asarray([0.0, 0.5])))
    [1.57079633 1.04719755]
    """
    return unary(_OPS["acos"], x)


def acosh(x: Array, /) -> Array:
    """The inverse hyperbolic cosine.

    >>> print(cw.acosh(cw.asarray([1.0, 2.0])))
    [0.        1.3169579]
    """
    return unary(_OPS["acosh"], x)


def add(x1: Operand, x2: Operand, /) -> Array:
    """``x1 + x2``.

    >>> print(cw.add(cw.asarray([1, 2, 3]), 2))
    [3 4 5]
    """
    return binary(_OPS["add"], x1, x2)


def asin(x: Array, /) -> Array:
    """The inverse sine, in radians.

    >>> print(cw.asin(cw.asarray([0.0, 0.5])))
    [0.         0.52359878]
    """
    return unary(_OPS["asin"], x)


def asinh(x: Array, /) -> Array:
    """The inverse hyperbolic sine.

    >>> print(cw.asinh(cw.asarray([0.0, 0.5])))
    [0.         0.48121183]
    """
    return unary(_OPS["asinh"], x)


def atan(x: Array, /) -> Array:
    """The inverse tangent, in radians.

    >>> print(cw.atan(cw.asarray([0.0, 0.5])))
    [0.         0.46364761]
    """
    return unary(_OPS["atan"], x)


def atan2(x1: Operand, x2: Operand, /) -> Array:
    """The angle of the point (x2, x1), in radians.

    >>> print(cw.atan2(cw.asarray([0.0, 1.0]), 1.0))
    [0.         0.78539816]
    """
    return binary(_OPS["atan2"], x1, x2)


def atanh(x: Array, /) -> Array:
    """The inverse hyperbolic tangent.

    >>> print(cw.atanh(cw.asarray([0.0, 0.5])))
    [0.         0.54930614]
    """
    return unary(_OPS["atanh"], x)


def bitwise_and(x1: Operand, x2: Operand, /) -> Array:
    """``x1 & x2``.

    >>> print(cw.bitwise_and(cw.asarray([1, 2, 3]), 2))
    [0 2 2]
    """
    return binary(_OPS["bitwise_and"], x1, x2)


def bitwise_invert(x: Array, /) -> Array:
    """Every bit flipped, as ``~x``.

    >>> print(cw.bitwise_invert(cw.asarray([0, 5])))
    [-1 -6]
    """
    return unary(_OPS["bitwise_invert"], x)


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Array:
    """``x1 << x2``. A shift by the dtype's width or more gives 0.

    >>> print(cw.bitwise_left_shift(cw.asarray([1, 2, 3]), 2))
    [ 4  8 12]
    """
    return binary(_OPS["bitwise_left_shift"], x1, x2)


def bitwise_or(x1: Operand, x2: Operand, /) -> Array:
    """``x1 | x2``.

    >>> print(cw.bitwise_or(cw.asarray([1, 2, 3]), 2))
    [3 2 3]
    """
    return binary(_OPS["bitwise_or"], x1, x2)


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Array:
    """``x1 >> x2``, which keeps the sign.

    >>> print(cw.bitwise_right_shift(cw.asarray([-8, 8]), 2))
    [-2  2]
    """
    return binary(_OPS["bitwise_right_shift"], x1, x2)


def bitwise_xor(x1: Operand, x2: Operand, /) -> Array:
    """``x1 ^ x2``.

    >>> print(cw.bitwise_xor(cw.asarray([1, 2, 3]), 2))
    [3 0 1]
    """
    return binary(_OPS["bitwise_xor"], x1, x2)


def ceil(x: Array, /) -> Array:
    """The least whole number that is not below ``x``.

    >>> print(cw.ceil(cw.asarray([-1.5, 1.5])))
    [-1.  2.]
    """
    return unary(_OPS["ceil"], x)


def conj(x: Array, /) -> Array:
    """The complex conjugate.

    >>> print(cw.conj(cw.asarray([1 + 2j])))
    [1.-2.j]
    """
    return unary(_OPS["conj"], x)


def copysign(x1: Operand, x2: Operand, /) -> Array:
    """The magnitude of ``x1`` with the sign of ``x2``.

    >>> print(cw.copysign(cw.asarray([1.0, -2.0]), -1.0))
    [-1. -2.]
    """
    return binary(_OPS["copysign"], x1, x2)


def cos(x: Array, /) -> Array:
    """The cosine of radians.

    >>> print(cw.cos(cw.asarray([0.0, 0.5])))
    [1.         0.87758256]
    """
    return unary(_OPS["cos"], x)


def cosh(x: Array, /) -> Array:
    """The hyperbolic cosine.

    >>> print(cw.cosh(cw.asarray([0.0, 0.5])))
    [1.         1.12762597]
    """
    return unary(_OPS["cosh"], x)


def divide(x1: Operand, x2: Operand, /) -> Array:
    """``x1 / x2``. Integers give the default float.

    >>> print(cw.divide(cw.asarray([1, 2, 3]), 2))
    [0.5 1.  1.5]
    """
    return binary(_OPS["divide"], x1, x2)


def equal(x1: Operand, x2: Operand, /) -> Array:
    """``x1 == x2``.

    >>> print(cw.equal(cw.asarray([1, 2, 3]), 2))
    [False  True False]
    """
    return compare(_OPS["equal"], x1, x2)


def erf(x: Array, /) -> Array:
    """The error function of real numbers.

    >>> print(cw.erf(cw.asarray([-1.0, 0.5])))
    [-0.84270079  0.52049988]
    """
    return unary(ERF, x)


def exp(x: Array, /) -> Array:
    """e to the power of ``x``.

    >>> print(cw.exp(cw.asarray([0.0, 0.5])))
    [1.         1.64872127]
    """
    return unary(_OPS["exp"], x)


def expm1(x: Array, /) -> Array:
    """``exp(x) - 1``, accurate near 0.

    >>> print(cw.expm1(cw.asarray([0.0, 0.5])))
    [0.         0.64872127]
    """
    return unary(_OPS["expm1"], x)


def floor(x: Array, /) -> Array:
    """The greatest whole number that is not above ``x``.

    >>> print(cw.floor(cw.asarray([-1.5, 1.5])))
    [-2.  1.]
    """
    return unary(_OPS["floor"], x)


def floor_divide(x1: Operand, x2: Operand, /) -> Array:
    """``x1 // x2``. An integer divided by 0 gives 0.

    >>> print(cw.floor_divide(cw.asarray([-7, 7]), 2))
    [-4  3]
    """
    return binary(_OPS["floor_divide"], x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Array:
    """``x1 > x2``.

    >>> print(cw.greater(cw.asarray([1, 2, 3]), 2))
    [False False  True]
    """
    return compare(_OPS["greater"], x1, x2)


def greater_equal(x1: Operand, x2: Operand, /) -> Array:
    """``x1 >= x2``.

    >>> print(cw.greater_equal(cw.asarray([1, 2, 3]), 2))
    [False  True  True]
    """
    return compare(_OPS["greater_equal"], x1, x2)


def hypot(x1: Operand, x2: Operand, /) -> Array:
    """``sqrt(x1**2 + x2**2)``, without overflow on the way.

    >>> print(cw.hypot(cw.asarray([3.0, 0.0]), 4.0))
    [5. 4.]
    """
    return binary(_OPS["hypot"], x1, x2)


def isfinite(x: Array, /) -> Array:
    """Whether each element is neither infinite nor NaN.

    >>> print(cw.isfinite(cw.asarray([1.0, cw.inf])))
    [ True False]
    """
    return unary(_OPS["isfinite"], x)


def isinf(x: Array, /) -> Array:
    """Whether each element is infinite.

    >>> print(cw.isinf(cw.asarray([1.0, cw.inf])))
    [False  True]
    """
    return unary(_OPS["isinf"], x)


def isnan(x: Array, /) -> Array:
    """Whether each element is NaN.

    >>> print(cw.isnan(cw.asarray([1.0, cw.nan])))
    [False  True]
    """
    return unary(_OPS["isnan"], x)


def less(x1: Operand, x2: Operand, /) -> Array:
    """``x1 < x2``.

    >>> print(cw.less(cw.asarray([1, 2, 3]), 2))
    [ True False False]
    """
    return compare(_OPS["less"], x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Array:
    """``x1 <= x2``.

    >>> print(cw.less_equal(cw.asarray([1, 2, 3]), 2))
    [ True  True False]
    """
    return compare(_OPS["less_equal"], x1, x2)


def log(x: Array, /) -> Array:
    """The natural logarithm.

    >>> print(cw.log(cw.asarray([1.0, 2.0])))
    [0.         0.69314718]
    """
    return unary(_OPS["log"], x)


def log10(x: Array, /) -> Array:
    """The logarithm to base 10.

    >>> print(cw.log10(cw.asarray([1.0, 100.0])))
    [0. 2.]
    """
    return unary(_OPS["log10"], x)


def log1p(x: Array, /) -> Array:
    """``log(1 + x)``, accurate near 0.

    >>> print(cw.log1p(cw.asarray([0.0, 0.5])))
    [0.         0.40546511]
    """
    return unary(_OPS["log1p"], x)


def log2(x: Array, /) -> Array:
    """The logarithm to base 2.

    >>> print(cw.log2(cw.asarray([1.0, 8.0])))
    [0. 3.]
    """
    return unary(_OPS["log2"], x)


def logaddexp(x1: Operand, x2: Operand, /) -> Array:
    """``log(exp(x1) + exp(x2))``, without overflow on the way.

    >>> print(cw.logaddexp(cw.asarray([1000.0]), 0.0))
    [1000.]
    """
    return binary(_OPS["logaddexp"], x1, x2)


def logical_and(x1: Operand, x2: Operand, /) -> Array:
    """Whether both are true.

    >>> print(cw.logical_and(cw.asarray([True, False]), True))
    [ True False]
    """
    return binary(_OPS["logical_and"], x1, x2)


def logical_not(x: Array, /) -> Array:
    """Whether each element is false.

    >>> print(cw.logical_not(cw.asarray([True, False])))
    [False  True]
    """
    return unary(_OPS["logical_not"], x)


def logical_or(x1: Operand, x2: Operand, /) -> Array:
    """Whether either is true.

    >>> print(cw.logical_or(cw.asarray([True, False]), False))
    [ True False]
    """
    return binary(_OPS["logical_or"], x1, x2)


def logical_xor(x1: Operand, x2: Operand, /) -> Array:
    """Whether exactly one is true.

    >>> print(cw.logical_xor(cw.asarray([True, False]), True))
    [False  True]
    """
    return binary(_OPS["logical_xor"], x1, x2)


def maximum(x1: Operand, x2: Operand, /) -> Array:
    """The greater of the two, or NaN if either is.

    >>> print(cw.maximum(cw.asarray([1, 2, 3]), 2))
    [2 2 3]
    """
    return binary(_OPS["maximum"], x1, x2)


def minimum(x1: Operand, x2: Operand, /) -> Array:
    """The lesser of the two, or NaN if either is.

    >>> print(cw.minimum(cw.asarray([1, 2, 3]), 2))
    [1 2 2]
    """
    return binary(_OPS["minimum"], x1, x2)


def multiply(x1: Operand, x2: Operand, /) -> Array:
    """``x1 * x2``.

    >>> print(cw.multiply(cw.asarray([1, 2, 3]), 2))
    [2 4 6]
    """
    return binary(_OPS["multiply"], x1, x2)


def negative(x: Array, /) -> Array:
    """``-x``.

    >>> print(cw.negative(cw.asarray([-2, 3])))
    [ 2 -3]
    """
    return unary(_OPS["negative"], x)


def nextafter(x1: Operand, x2: Operand, /) -> Array:
    """The next representable value after ``x1`` toward ``x2``.

    >>> print(cw.nextafter(cw.asarray([0.0]), 1.0))
    [5.e-324]
    """
    return binary(_OPS["nextafter"], x1, x2)


def not_equal(x1: Operand, x2: Operand, /) -> Array:
    """``x1 != x2``.

    >>> print(cw.not_equal(cw.asarray([1, 2, 3]), 2))
    [ True False  True]
    """
    return compare(_OPS["not_equal"], x1, x2)


def positive(x: Array, /) -> Array:
    """``+x``, a copy.

    >>> print(cw.positive(cw.asarray([-2, 3])))
    [-2  3]
    """
    return unary(_OPS["positive"], x)


def pow(x1: Operand, x2: Operand, /) -> Array:
    """``x1 ** x2``. An integer to a negative integer power raises `ValueError`.

    >>> print(cw.pow(cw.asarray([1, 2, 3]), 2))
    [1 4 9]
    """
    return power(_OPS["pow"], x1, x2)


def reciprocal(x: Array, /) -> Array:
    """``1 / x``.

    >>> print(cw.reciprocal(cw.asarray([2.0, 4.0])))
    [0.5  0.25]
    """
    return unary(_OPS["reciprocal"], x)


def remainder(x1: Operand, x2: Operand, /) -> Array:
    """``x1 % x2``, which has the sign of ``x2``.

    >>> print(cw.remainder(cw.asarray([-7, 7]), 3))
    [2 1]
    """
    return binary(_OPS["remainder"], x1, x2)


def round(x: Array, /) -> Array:
    """The nearest whole number; halves go to the even one.

    >>> print(cw.round(cw.asarray([0.5, 1.5])))
    [0. 2.]
    """
    return unary(_OPS["round"], x)


def sign(x: Array, /) -> Array:
    """-1, 0 or 1; of a complex number, ``x / abs(x)``.

    >>> print(cw.sign(cw.asarray([-2, 0, 3])))
    [-1  0  1]
    """
    return unary(_OPS["sign"], x)


def signbit(x: Array, /) -> Array:
    """Whether the sign bit is set, as it is in -0.0.

    >>> print(cw.signbit(cw.asarray([-0.0, 0.0])))
    [ True False]
    """
    return unary(_OPS["signbit"], x)


def sin(x: Array, /) -> Array:
    """The sine of radians.

    >>> print(cw.sin(cw.asarray([0.0, 0.5])))
    [0.         0.47942554]
    """
    return unary(_OPS["sin"], x)


def sinh(x: Array, /) -> Array:
    """The hyperbolic sine.

    >>> print(cw.sinh(cw.asarray([0.0, 0.5])))
    [0.         0.52109531]
    """
    return unary(_OPS["sinh"], x)


def sqrt(x: Array, /) -> Array:
    """The square root.

    >>> print(cw.sqrt(cw.asarray([4.0, 9.0])))
    [2. 3.]
    """
    return unary(_OPS["sqrt"], x)


def square(x: Array, /) -> Array:
    """``x * x``.

    >>> print(cw.square(cw.asarray([-2, 3])))
    [4 9]
    """
    return unary(_OPS["square"], x)


def subtract(x1: Operand, x2: Operand, /) -> Array:
    """``x1 - x2``.

    >>> print(cw.subtract(cw.asarray([1, 2, 3]), 2))
    [-1  0  1]
    """
    return binary(_OPS["subtract"], x1, x2)


def tan(x: Array, /) -> Array:
    """The tangent of radians.

    >>> print(cw.tan(cw.asarray([0.0, 0.5])))
    [0.         0.54630249]
    """
    return unary(_OPS["tan"], x)


def tanh(x: Array, /) -> Array:
    """The hyperbolic tangent.

    >>> print(cw.tanh(cw.asarray([0.0, 0.5])))
    [0.         0.46211716]
    """
    return unary(_OPS["tanh"], x)


def trunc(x: Array, /) -> Array:
    """The nearest whole number toward zero.

    >>> print(cw.trunc(cw.asarray([-1.5, 1.5])))
    [-1.  1.]
    """
    return unary(_OPS["trunc"], x)


def clip(x: Array, /, min: Operand | None = None, max: Operand | None = None) -> Array:
    """``x`` held between two bounds, either of which may be None.

    >>> print(cw.clip(cw.asarray([1, 5, 9]), 2, 6))
    [2 5 6]
    """
    if (type(min) is int or type(max) is int) and spec_of(x).dtype.kind in "iu":
        # A bound that no element can pass need not fit the dtype.
        limits = iinfo(x.dtype)
        min = None if type(min) is int and min < limits.min else min
        max = None if type(max) is int and max > limits.max else max
    if min is not None and max is not None:
        if type(min) in STRONG or type(max) in STRONG:
            x, min, max = promoting(x, min, max)
        return apply(_OPS["clip"], x, min, max)
    if min is not None:
        return maximum(x, min)
    return positive(x) if max is None else minimum(x, max)


def where(condition: Array, x1: Operand, x2: Operand, /) -> Array:
    """``x1`` where the condition holds, and ``x2`` elsewhere.

    >>> print(cw.where(cw.asarray([True, False]), cw.asarray([1, 2]), 0))
    [1 0]
    """
    if (type(x1) in STRONG or type(x2) in STRONG) and isinstance(condition, Array):
        x1, x2 = (scalar_array(v, condition.device) if type(v) in STRONG else v for v in (x1, x2))
    return apply(WHERE, condition, x1, x2)
