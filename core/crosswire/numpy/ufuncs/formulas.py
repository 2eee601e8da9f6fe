"""The ufuncs that are no ops of Crosswire's. Their operands have the dtypes of NumPy's loop."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions.casting import widened
from crosswire.numpy.arguments import Function, cast
from crosswire.numpy.fusing import formula, kernel
from crosswire.numpy.routines.products import matmul, with_booleans
from crosswire.plugin import DType, dtypes
from crosswire.runtime.array import Array


def _rounded_once(function: Callable[..., Array]) -> Function:
    """A `formula` of floats that computes 16-bit ones in float32."""

    @wraps(function)
    def run(*operands: Array) -> Array:
        return cast(function(*map(widened, operands)), operands[0].dtype)

    return formula(run)


@_rounded_once
def _cbrt(x: Array) -> Array:
    size = abs(x)
    root = cw.exp(cw.log(size) * (1 / 3))
    # One step of Newton's method removes the error of the logarithm.
    root = root + (size / (root * root) - root) * (1 / 3)
    return cw.where(cw.isfinite(x) & (x != 0), cw.copysign(root, x), x)


@_rounded_once
def _logaddexp2(a: Array, b: Array) -> Array:
    above = cw.log1p(2.0 ** -abs(a - b)) * (1 / math.log(2))
    return cw.where(a == b, a + 1, cw.maximum(a, b) + above)


@_rounded_once
def _exp2(x: Array) -> Array:
    if x.dtype.kind == "c":
        return cw.exp(x * math.log(2))
    x = cw.clip(x, -4096, 4096)
    whole = cw.round(x)
    return _scaled(cw.exp((x - whole) * math.log(2)), whole)


@formula
def _heaviside(x: Array, at_zero: Array) -> Array:
    return cw.where(x == 0, at_zero, cw.where(x != x, x, cast(x > 0, x.dtype)))


def _ignoring_nan(extreme: Function) -> Function:
    def run(a: Array, b: Array) -> Array:
        if a.dtype.kind in "biu":
            return extreme(a, b)
        return extreme(cw.where(a != a, b, a), cw.where(b != b, a, b))

    return formula(run)


@formula
def _fmod(a: Array, b: Array) -> Array:
    if a.dtype.kind not in "iu":
        return cw.copysign(abs(a) % abs(b), a)
    rest = a % b
    return cw.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@formula
def _modf(x: Array) -> tuple[Array, Array]:
    whole = cw.trunc(x)
    return cw.copysign(cw.where(cw.isinf(x), 0, x - whole), x), whole


@formula
def _spacing(x: Array) -> Array:
    if x.dtype in dtypes.HALVES:
        # NumPy's float16 always looks upward. Its wider floats look away from zero.
        downward = (x < 0) & (x.dtype != dtypes.float16)
        step = cw.nextafter(x, cast(cw.where(downward, -math.inf, math.inf), x.dtype)) - x
        return cw.where(cw.isinf(x), math.nan, step)
    info = cw.finfo(x.dtype)
    # Small numbers are scaled up, so that no part of them is lost below.
    small = abs(x) < 2.0**-32
    size = cw.maximum(abs(x), info.smallest_normal)
    size = cw.where(small, size * 2.0**64, size)
    # The sum with a little over half a step rounds to the next float.
    step = (size + size * (info.eps / 2 * (1 + info.eps))) - size
    step = cw.where(small, step * 2.0**-64, step)
    return cw.where(x < 0, -step, step)


def _power_of_two(n: Array, dtype: DType) -> Array:
    """Exactly, which no device's ``pow`` promises. The power and its inverse must be normal."""
    size = abs(n)
    power = cast(1 << (size & 15), dtype)
    for bit in range(4, int(np.finfo(dtype).maxexp - 1).bit_length()):
        power = cw.where(size & (1 << bit), power * 2.0 ** (1 << bit), power)
    return cw.where(n < 0, 1 / power, power)


def _scaled(x: Array, n: Array) -> Array:
    """``x * 2**n``, rounded once. Two exact steps bring a large ``n`` into the normal range."""
    info = np.finfo(x.dtype)
    most = int(info.maxexp) - 2
    down = most - int(info.nmant) - 1  # It leaves the rounding of a subnormal result to the end.
    n = cast(cw.clip(n, -4 * most, 4 * most), dtypes.int32)
    for _ in range(2):
        x = cw.where(n > most, x * 2.0**most, cw.where(n < -most, x * 2.0**-down, x))
        n = cw.where(n > most, n - most, cw.where(n < -most, n + down, n))
    return x * _power_of_two(cw.clip(n, -most, most), x.dtype)


@formula
def _ldexp(x: Array, n: Array) -> Array:
    return cast(_scaled(widened(x), cast(n, dtypes.promote(n.dtype, dtypes.int32))), x.dtype)


@formula
def _frexp(x: Array) -> tuple[Array, Array]:
    wide, usual = widened(x), cw.isfinite(x) & (x != 0)
    # The logarithm may round across a whole number, which the last step corrects.
    exponent = cast(cw.where(usual, cw.floor(cw.log2(abs(wide))) + 1, 0), dtypes.int32)
    fraction = _scaled(wide, -exponent)
    over, under = usual & (abs(fraction) >= 1), usual & (abs(fraction) < 0.5)
    fraction = cw.where(over, fraction * 0.5, cw.where(under, fraction * 2, fraction))
    return cast(fraction, x.dtype), exponent + over - cast(under, dtypes.int32)


@formula
def _bitwise_count(x: Array) -> Array:
    unsigned = dtypes.uint64 if x.itemsize == 8 else dtypes.uint32
    bits = cast(cast(abs(x), f"u{x.itemsize}"), unsigned)
    ones = 2 ** (8 * unsigned.itemsize) - 1
    # Neighbouring fields of 1, 2 and 4 bits are added, and a product adds up the bytes.
    bits = bits - ((bits >> 1) & ones // 3)
    bits = (bits & ones // 5) + ((bits >> 2) & ones // 5)
    bits = (bits + (bits >> 4)) & ones // 17
    return cast((bits * (ones // 255)) >> (8 * unsigned.itemsize - 8), dtypes.uint8)


def _size(x: Any) -> Any:
    return np.uint64(0) - np.uint64(x) if x < 0 else np.uint64(x)


@kernel
def _common_divisors(a: Any, b: Any, out: Any) -> None:
    for i in cw.parallel(len(out)):
        x, y = _size(a[i]), _size(b[i])  # Not `math.gcd`, whose integers are signed.
        while y and int(x | y) >> 32:
            x, y = y, x % y
        # A GPU divides 64-bit integers several times more slowly.
        small_x, small_y = np.uint32(x), np.uint32(y)
        while small_y:
            small_x, small_y = small_y, small_x % small_y
        out[i] = np.uint64(small_x) if y else x


def _gcd(a: Array, b: Array) -> Array:
    """A kernel, as the number of Euclid's steps depends on the values."""
    shape = cw.broadcast_shapes(a.shape, b.shape)
    sizes = [cw.reshape(cw.broadcast_to(x, shape), -1) for x in (a, b)]
    out = cw.empty(sizes[0].shape, dtype=a.dtype, device=a.device)
    if out.size:
        _common_divisors(*sizes, out)
    return cw.reshape(out, shape)


@formula
def _multiple(a: Array, b: Array, divisor: Array) -> Array:
    unsigned = f"u{a.itemsize}"
    return cast(cast(abs(a), unsigned) // cast(divisor, unsigned), a.dtype) * abs(b)


def _lcm(a: Array, b: Array) -> Array:
    return _multiple(a, b, _gcd(a, b))


def _matvec(a: Array, v: Array) -> Array:
    if a.ndim < 2 or not v.ndim:
        raise ValueError(f"matvec takes matrices and vectors, not shapes {a.shape} and {v.shape}")
    return matmul(a, v) if v.ndim == 1 else matmul(a, v[..., None])[..., 0]


def _vecmat(v: Array, a: Array) -> Array:
    v = cw.conj(v) if v.dtype.kind == "c" else v
    return matmul(v, a) if v.ndim == 1 and a.ndim > 1 else _matvec(a.mT, v)


_degrees = _rounded_once(lambda x: x * (180 / math.pi))
_radians = _rounded_once(lambda x: x * (math.pi / 180))

BY_NAME: dict[str, Function] = {
    "bitwise_count": _bitwise_count,
    "cbrt": _cbrt,
    "deg2rad": _radians,
    "degrees": _degrees,
    "exp2": _exp2,
    "fabs": cw.abs,
    "float_power": cw.pow,
    "fmax": _ignoring_nan(cw.maximum),
    "fmin": _ignoring_nan(cw.minimum),
    "fmod": _fmod,
    "frexp": _frexp,
    "gcd": _gcd,
    "heaviside": _heaviside,
    "lcm": _lcm,
    "ldexp": _ldexp,
    "logaddexp2": _logaddexp2,
    "matvec": _matvec,
    "modf": _modf,
    "rad2deg": _degrees,
    "radians": _radians,
    "spacing": _spacing,
    "vecmat": _vecmat,
}
"""NumPy has had ``matvec`` and ``vecmat`` since version 2.2."""

PRODUCTS: dict[np.ufunc, Function] = {np.matmul: matmul, np.vecdot: with_booleans(cw.vecdot)}
