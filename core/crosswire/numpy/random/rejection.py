"""Kernels for the distributions whose draws take a varying number of steps.

Each element has a stream of its own, which starts from a word of the generator's. A sampler is a
function of that stream and of the element's parameters, and its loops end for any parameters that
`Generator` lets through.
"""

import math
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.fusing import kernel
from crosswire.random import GAMMA, LAST_SHIFT, ROUNDS

BY_INVERSION_BELOW = 20
"""The mean of a count below which adding up its probabilities beats rejection."""
STIRLING_FROM = 10
"""From here on, three terms of Stirling's series are within 1e-10 of its sum."""


@kernel
def sample(sampler: Any, seeds: Any, out: Any, *parameters: Any) -> None:
    for i in cw.parallel(len(out)):
        out[i] = sampler([seeds[i]], *[values[i] for values in parameters])


def _uniform(stream: Any) -> Any:
    """Above 0 and below 1, also when it is rounded to float32."""
    stream[0] += np.uint64(GAMMA)
    z = stream[0]
    for shift, factor in ROUNDS:
        z = (z ^ z >> shift) * np.uint64(factor)
    u = (int((z ^ z >> LAST_SHIFT) >> 12) + 0.5) * 2.0**-52
    return u if u < 1 else 1 - 2.0**-24


def gamma(stream: Any, shape: Any) -> Any:
    """Marsaglia and Tsang's method. A shape below 1 is raised by 1, and the draw scaled back."""
    if not 0 < shape < math.inf:
        return shape
    d = shape + (2 / 3 if shape < 1 else -1 / 3)
    spread = 1 / math.sqrt(9 * d)
    while True:
        z = math.sqrt(-2 * math.log(_uniform(stream))) * math.cos(math.tau * _uniform(stream))
        t, u = z * spread, _uniform(stream)
        if u < 1 - 0.0331 * (z * z) * (z * z):  # Their squeeze, which spares two logarithms.
            break
        # The test is z²/2 + d - dv + d log v for v = (1 + t)³, with the terms that cancel left out.
        rest = math.log1p(t) - t * (1 - t * (1 / 2 - t / 3))
        rest = -t * t * t * t * (1 / 4 - t * (1 / 5 - t / 6)) if abs(t) < 1e-3 else rest
        if t > -1 and math.log(u) < 3 * d * rest:
            break
    draw = d * (1 + t) * (1 + t) * (1 + t)
    return draw * _uniform(stream) ** (1 / shape) if shape < 1 else draw


def _by_inversion(stream: Any, first: Any, ratio: Any, most: Any) -> Any:
    """The count k, where P(0) is ``first`` and P(k + 1) / P(k) is ``ratio(k)``."""
    while True:
        left, odds, k = _uniform(stream), first, 0.0
        while left > odds and k < most and odds > 0:
            left -= odds
            odds *= ratio(k)
            k += 1
        # Rounding may leave some probability over, which then goes to another draw.
        if left <= odds:
            return int(k)


def _stirling_rest(x: Any) -> Any:
    """What ``lgamma(x)`` has beyond the leading terms of Stirling's series."""
    if x < STIRLING_FROM:
        return math.lgamma(x) - (x - 0.5) * math.log(x) + x - math.log(math.tau) / 2
    t = 1 / x
    return t * (1 / 12 - t * t * (1 / 360 - t * t * (1 / 1260)))


def _curvature(x: Any, step: Any) -> Any:
    """``lgamma(x + step) - lgamma(x) - step * log(x)``, with the terms that cancel left out."""
    t = step / x
    rest = math.log1p(t) - t
    rest = -t * t * (1 / 2 - t * (1 / 3 - t * (1 / 4 - t / 5))) if abs(t) < 1e-3 else rest
    leading = (x + step - 0.5) * rest + (step - 0.5) * t
    return leading + _stirling_rest(x + step) - _stirling_rest(x)


def _from_mode(stream: Any, lead: Any, variance: Any, odds: Any, rising: Any, falling: Any) -> Any:
    """How far a count is from its mode, by Stadlober's ratio of uniforms.

    ``lead`` is the mean less the mode. A step d has a chance in proportion to ``odds ** d``, over
    ``gamma(x + d)`` for each x of ``rising``, and ``gamma(x - d)`` for each of ``falling``.
    """
    width = 2 * math.sqrt(2 / math.e * (variance + 0.5)) + 3 - 2 * math.sqrt(3 / math.e)
    ratio, least, most = odds, -math.inf, math.inf
    for x in falling:
        ratio, most = ratio * x, min(most, x - 1)
    for x in rising:
        ratio, least = ratio / x, max(least, 1 - x)
    slope = math.log(ratio)
    while True:
        u = _uniform(stream)
        step = cw.floor(lead + 0.5 + width * (_uniform(stream) - 0.5) / u)
        if step < least or step > most:
            continue
        height = step * slope
        for x in rising:
            height -= _curvature(x, step)
        for x in falling:
            height -= _curvature(x, -step)
        if not 2 * math.log(u) > height:
            return int(step)


def poisson(stream: Any, mean: Any) -> Any:
    if mean < BY_INVERSION_BELOW:
        return _by_inversion(stream, math.exp(-mean), lambda k: mean / (k + 1), 1000)
    mode = int(mean)
    return mode + _from_mode(stream, mean - mode, mean, mean, (mode + 1.0,), ())


def binomial(stream: Any, trials: Any, chance: Any) -> Any:
    """It counts the rarer outcome."""
    n, p = int(trials), min(chance, 1 - chance)
    mean, odds = n * p, p / (1 - p)
    if mean < BY_INVERSION_BELOW:
        first = math.exp(n * math.log1p(-p))
        count = _by_inversion(stream, first, lambda k: (n - k) * odds / (k + 1), min(n, 1000))
    else:
        mode = int(mean + p)
        factorials = (mode + 1.0,), (n - mode + 1.0,)
        count = mode + _from_mode(stream, mean - mode, mean * (1 - p), odds, *factorials)
    return count if chance <= 0.5 else n - count


def hypergeometric(stream: Any, ngood: Any, nbad: Any, nsample: Any) -> Any:
    """It counts the rarer kind, in the lesser of the sample and the rest."""
    total = int(ngood + nbad)
    rare, part = int(min(ngood, nbad)), int(min(nsample, total - nsample))
    few, many, others = float(min(rare, part)), float(max(rare, part)), total - rare - part + 1.0
    mean = few * many / max(total, 1)
    if mean < BY_INVERSION_BELOW:
        curved = _curvature(others, few) - _curvature(others + many, few)
        first = math.exp(curved - few * math.log1p(many / others))
        count = _by_inversion(
            stream, first, lambda k: (few - k) * (many - k) / ((k + 1) * (others + k)), few
        )
    else:
        mode = int((few + 1) * (many + 1) / (total + 2))
        variance = mean * (1 - few / total) * (total - many) / (total - 1)
        factorials = (mode + 1.0, others + mode), (few - mode + 1, many - mode + 1)
        count = mode + _from_mode(stream, mean - mode, variance, 1.0, *factorials)
    count = count if part == nsample else rare - count
    return count if rare == ngood else nsample - count


def zipf(stream: Any, a: Any) -> Any:
    """Devroye's rejection from a Pareto distribution, cut off at what int64 holds."""
    if a > 100:
        return 1
    b, least = 2 ** (a - 1), 2 ** (-62 * (a - 1))
    while True:
        x = max(int((least + (1 - least) * _uniform(stream)) ** (1 / (1 - a))), 1)
        excess = math.expm1((a - 1) * math.log1p(1 / x))
        if _uniform(stream) * x * excess * b <= (1 + excess) * math.expm1((a - 1) * math.log(2)):
            return x


def vonmises(stream: Any, kappa: Any) -> Any:
    """An angle around 0, by Best and Fisher's rejection from a wrapped Cauchy distribution."""
    if not kappa > 1e-6:
        return math.pi * (2 * _uniform(stream) - 1) + 0 * kappa
    if kappa > 1e5:  # It is normal by now, and the test below would cancel.
        size = math.sqrt(-2 * math.log(_uniform(stream)) / kappa)
        return size * math.cos(math.tau * _uniform(stream))
    half = 0.5 / kappa
    excess = half + half * half / (1 + math.sqrt(1 + half * half))
    while True:
        # In terms of 1 - cos, of the proposal and then of the angle, nothing cancels.
        drop = 2 * math.sin(math.pi / 2 * _uniform(stream)) ** 2
        gap = excess * drop / (2 + excess - drop)
        y = kappa * (excess + gap)
        if math.log(y / _uniform(stream)) + 1 >= y:
            angle = 2 * math.asin(math.sqrt(min(gap / 2, 1)))
            return angle if _uniform(stream) < 0.5 else -angle
