"""The special functions that are short compositions, and so fuse with their neighbours."""

import math

import crosswire as cw
from crosswire.runtime.array import Array

erf, expit, expm1, log1p = cw.erf, cw.nn.sigmoid, cw.expm1, cw.log1p


def logit(x: Array) -> Array:
    # Near 1/2 the odds are near 1, and their logarithm would lose its digits.
    return cw.where(cw.abs(x - 0.5) < 0.25, cw.log1p((2 * x - 1) / (1 - x)), cw.log(x / (1 - x)))


def log_expit(x: Array) -> Array:
    return cw.minimum(x, 0) - cw.log1p(cw.exp(-cw.abs(x)))


def xlogy(x: Array, y: Array) -> Array:
    return cw.where((x == 0) & (y == y), 0, x * cw.log(y))


def xlog1py(x: Array, y: Array) -> Array:
    return cw.where((x == 0) & (y == y), 0, x * cw.log1p(y))


def entr(x: Array) -> Array:
    return cw.where(x < 0, -math.inf, cw.where(x == 0, 0, -x * cw.log(x)))


def rel_entr(x: Array, y: Array) -> Array:
    ratio = x / y
    log = cw.where((ratio > 0.5) & (ratio < 2), cw.log1p((x - y) / y), cw.log(ratio))
    is_normal = (ratio > cw.finfo(x.dtype).smallest_normal) & (ratio < math.inf)
    inside = x * cw.where(is_normal, log, cw.log(x) - cw.log(y))
    outside = cw.where((x == 0) & (y >= 0), 0, cw.full_like(ratio, math.inf))
    return cw.where(((x > 0) & (y > 0)) | (x != x) | (y != y), inside, outside)


def exprel(x: Array) -> Array:
    half = cw.expm1(x / 2)  # The whole exponential overflows before the result does.
    quotient = cw.where(x == math.inf, x, half / x * (half + 2))
    return cw.where(cw.abs(x) < cw.finfo(x.dtype).eps, 1, quotient)
