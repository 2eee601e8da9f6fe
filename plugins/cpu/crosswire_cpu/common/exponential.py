"""Exponentials, logarithms and ``tanh`` in vectors, as softmax and the activations live on them.

``exp`` and ``log`` are within one unit in the last place, and the others within two.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from crosswire.plugin.dtypes import float32, float64, int32
from crosswire_cpu.common.values import Value, alike, call, fma, intrinsic, joined, unsigned, where
from crosswire_cpu.device import target


class _Format(NamedTuple):
    """How many terms each series takes, and ln 2 in two parts, of which the first is short."""

    exp_terms: int
    log_terms: int
    tanh_terms: int
    ln2_high: float
    ln2_low: float


_FORMATS = {
    float32: _Format(8, 4, 8, 0.693359375, -2.1219444005469057e-4),
    float64: _Format(14, 10, 18, 0.6931471803691238, 1.9082149292705877e-10),
}
TANH_SERIES_BELOW = 0.55
"""From here on, ``tanh`` is over a half, and its formula in ``exp`` no longer cancels."""
TANH_IS_ONE = 20
_USUAL_ROUNDING = 4
"""What an instruction of AVX-512 takes for "as all others round"."""


def exp(x: Value) -> Value:
    info = np.finfo(x.dtype)
    limit = (info.nmant + 3 - info.minexp) * math.log(2)
    # Lanes that must give 0 are kept from underflowing, which is slow on some processors.
    vanishes, bias = x < -limit, info.maxexp - 1
    series, n, twice_biased = _reduced(where(vanishes, 0, where(x > limit, limit, x)), 2 * bias)
    if target.has("avx512bw"):
        return where(vanishes, 0, _scaled(series, n))
    # 2^n is applied in two halves, as it may itself be out of range where the result is not.
    half = twice_biased >> 1
    first, second = ((part << info.nmant).view(x.dtype) for part in (half, twice_biased - half))
    return where(vanishes, 0, series * first * second)


def expm1(x: Value) -> Value:
    """``2^n (e^r - 1) + 2^n - 1``. It takes half of that first, as ``2^n`` may be out of range."""
    info, ln2 = np.finfo(x.dtype), math.log(2)
    low, high = -(info.nmant + 3) * ln2, (info.maxexp + 0.25) * ln2
    r, _, biased = _split(where(x < low, low, where(x > high, high, x)), info.maxexp - 2)
    terms = [1 / math.factorial(power) for power in range(2, _FORMATS[x.dtype].exp_terms + 1)]
    half = (biased << info.nmant).view(x.dtype)
    whole = 2 * fma(half, fma(r * r, polynomial(r, terms), r), half - 0.5)
    return where(abs(x) < float(info.eps) / 4, x, whole)


def log1p(x: Value) -> Value:
    """The logarithm of the rounded sum, corrected for what the rounding took off."""
    whole = x + 1
    corrected = log(whole) + (x - (whole - 1)) / whole
    return where((whole == 1) | (x == math.inf), x, where(whole == 0, -math.inf, corrected))


def logaddexp(a: Value, b: Value) -> Value:
    """Equal infinities have no difference, so equal arguments are a case of their own."""
    a, b = alike(a, b)
    return where(a == b, a + math.log(2), where(a > b, a, b) + log1p(exp(-abs(a - b))))


def tanh(x: Value) -> Value:
    info, size, square = np.finfo(x.dtype), abs(x), x * x
    odd_terms = _tanh_series(_FORMATS[x.dtype].tanh_terms)
    near_zero = fma(size * square, polynomial(square, odd_terms[1:]), size)
    series, _, biased = _reduced(2 * where(size > TANH_IS_ONE, TANH_IS_ONE, size), info.maxexp - 1)
    further = 1 - 2 / fma(series, (biased << info.nmant).view(x.dtype), 1)
    return intrinsic("copysign", where(size < TANH_SERIES_BELOW, near_zero, further), x)


def log(x: Value) -> Value:
    """``n ln 2 + 2 atanh(s)`` for ``x = 2^n (1 + f)`` and ``s = f / (2 + f)``."""
    info, form, word = np.finfo(x.dtype), _FORMATS[x.dtype], unsigned(x.dtype)
    subnormal, boost = x < float(info.smallest_normal), info.nmant + 1
    lowest, one = (x.full(number).view(word) for number in (math.sqrt(0.5), 1))
    bits = where(subnormal, x * 2.0**boost, x).view(word) + (one - lowest)
    n = (bits >> info.nmant).to(int32).to(x.dtype) - (info.maxexp - 1)
    n = where(subnormal, n - boost, n)
    f = ((bits & (2**info.nmant - 1)) + lowest).view(x.dtype) - 1
    s, half_square = f / (2 + f), 0.5 * f * f
    series = polynomial(s * s, [2 / (2 * k + 3) for k in range(form.log_terms)])
    small = fma(s, fma(s * s, series, half_square), n * form.ln2_low) - half_square
    special = where(x == 0, -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), fma(n, form.ln2_high, f + small), special)


def _reduced(x: Value, bias: int) -> tuple[Value, Value, Value]:
    """As `_split`, with ``e^r`` in the place of ``r``."""
    r, n, biased = _split(x, bias)
    terms = [1 / math.factorial(power) for power in range(_FORMATS[x.dtype].exp_terms)]
    return polynomial(r, terms), n, biased


def _split(x: Value, bias: int) -> tuple[Value, Value, Value]:
    """For ``x = n ln 2 + r``: ``r``, ``n``, and a word whose lowest bits are ``n + bias``."""
    form = _FORMATS[x.dtype]
    # Adding so large a number rounds to a whole one.
    shifter = 1.5 * 2.0 ** np.finfo(x.dtype).nmant + bias
    shifted = fma(x, 1 / math.log(2), shifter)
    n = shifted - shifter
    r = fma(n, -form.ln2_low, fma(n, -form.ln2_high, x))
    return r, n, shifted.view(unsigned(x.dtype))


def _scaled(x: Value, n: Value) -> Value:
    """``x * 2^n``, in one instruction of AVX-512."""
    lanes = target.lanes(x.dtype)
    if x.lanes > lanes:
        return joined([_scaled(*pair) for pair in zip(x.halves(), n.halves(), strict=True)])
    picks = [lane % x.lanes for lane in range(lanes)]
    a, b = x.shuffle(picks), n.shuffle(picks)
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if x.dtype == float32 else 'd'}.512"
    every_lane, rounding = ir.IntType(lanes)(-1), ir.IntType(32)(_USUAL_ROUNDING)
    raw = call(a.builder, name, a.raw.type, a.raw, b.raw, a.raw, every_lane, rounding)
    return a.made(raw).shuffle(range(x.lanes))


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """With the coefficients of rising powers."""
    total = x.full(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def _tanh_series(count: int) -> list[float]:
    """The coefficients of the odd powers, from ``tanh' = 1 - tanh^2``."""
    found = [Fraction(1)]
    for k in range(1, count):
        found.append(
            -sum(a * b for a, b in zip(found, found[::-1], strict=True)) / Fraction(2 * k + 1)
        )
    return list(map(float, found))
