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

BY_INVERSION_BELOW = 24
"""The mean of a count below which adding up its probabilities beats a draw from a gamma."""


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
    while True:
        z = math.sqrt(-2 * math.log(_uniform(stream))) * math.cos(math.tau * _uniform(stream))
        t = z / math.sqrt(9 * d)
        # The test is z²/2 + d - dv + d log v for v = (1 + t)³, with the terms that cancel left out.
        rest = math.log1p(t) - t * (1 - t * (1 / 2 - t / 3))
        rest = -t * t * t * t * (1 / 4 - t * (1 / 5 - t / 6)) if abs(t) < 1e-3 else rest
        if t > -1 and math.log(_uniform(stream)) < 3 * d * rest:
            break
    draw = d * (1 + t) * (1 + t) * (1 + t)
    return draw * _uniform(stream) ** (1 / shape) if shape < 1 else draw


def _by_inversion(stream: Any, first: Any, factor: Any, slope: Any, most: Any) -> Any:
    """The count k, where P(0) is ``first`` and P(k + 1) / P(k) is (factor - slope k) / (k + 1)."""
    while True:
        left, odds, k = _uniform(stream), first, 0
        while left > odds and k < most and odds > 0:
            left -= odds
            odds *= (factor - slope * k) / (k + 1)
            k += 1
        # Rounding may leave some probability over, which then goes to another draw.
        if left <= odds:
            return k


def binomial(stream: Any, trials: Any, chance: Any) -> Any:
    """Counts uniform values below ``chance``. The a-th least of n is a draw from a beta, and leaves
    only those on one side of it to count."""
    n, p, count = int(trials), chance, 0
    while n * min(p, 1 - p) >= BY_INVERSION_BELOW:
        a = min(int(n * p) + 1, n)
        below = gamma(stream, float(a))
        x = below / (below + gamma(stream, float(n + 1 - a)))
        if x < p:
            count, n, p = count + a, n - a, (p - x) / (1 - x)
        else:
            n, p = a - 1, p / x
    rare = min(p, 1 - p)
    ratio = rare / (1 - rare)
    k = _by_inversion(stream, math.exp(n * math.log1p(-rare)), n * ratio, ratio, min(n, 1000))
    return count + (k if p <= 0.5 else n - k)


def poisson(stream: Any, mean: Any) -> Any:
    """Counts arrivals before the time ``mean``. The time of the m-th is a draw from a gamma."""
    left, count = mean, 0
    while left >= BY_INVERSION_BELOW:
        m = int(left)
        time = gamma(stream, float(m))
        if time >= left:
            return count + binomial(stream, m - 1, left / time)
        count, left = count + m, left - time
    return count + _by_inversion(stream, math.exp(-left), left, 0.0, 1000)


def hypergeometric(stream: Any, ngood: Any, nbad: Any, nsample: Any) -> Any:
    """Each item has a uniform key, and the sample is those with the least. Each round counts the
    keys below a guess at the last one, and goes on among the items on one side of it."""
    good, bad, wanted, count = ngood, nbad, nsample, 0
    while good > 0 and bad > 0 and 0 < wanted < good + bad:
        guess = min(wanted / (good + bad), 1 - 2.0**-20)
        g, b = binomial(stream, good, guess), binomial(stream, bad, guess)
        if g + b <= wanted:
            count, wanted, good, bad = count + g, wanted - g - b, good - g, bad - b
        else:
            good, bad = g, b
    return count + min(good, wanted)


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
