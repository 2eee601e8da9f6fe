"""The distributions of NumPy's generators, which `Generator` and `RandomState` both have."""

import math
import operator
import warnings
from functools import cache, partial, wraps
from inspect import isfunction
from typing import Any

import crosswire as cw
from crosswire import random
from crosswire.numpy.arguments import cast, is_number, require
from crosswire.numpy.fusing import FUSED_FROM
from crosswire.numpy.random import rejection
from crosswire.numpy.random.draws import (
    ANY,
    CHANCE,
    COUNT,
    MEAN_COUNT,
    NOT_NEGATIVE,
    POSITIVE,
    SOME_CHANCE,
    Domain,
    Draws,
    parameter,
)
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active

_FINITE = Domain("finite", lambda x: abs(x) < math.inf)


def _batch(size: Any) -> tuple[int, ...]:
    return () if size is None else checks.as_shape(size)


def _noncentral(d: Draws, df: Any, nonc: Any) -> Array:
    """A chi-square whose degrees of freedom gain twice a Poisson count."""
    if is_number(df) and df >= 1:  # One degree can take all of the shift.
        return 2 * d.gamma((df - 1) / 2) + cw.square(d.normal() + nonc**0.5)
    mean = d.array(nonc / 2)
    extra = d.poisson(cw.where(mean < 9e18, mean, 0))
    return 2 * d.gamma(df / 2 + cw.where(mean < 9e18, cast(extra, d.dtype), mean))


class Distributions(random.Generator):
    """Each method is NumPy's of the same name. Parameters may be arrays, and broadcast."""

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, low=(low, ANY), high=(high, ANY))
        low, high = d.values
        require(_FINITE.holds(high - low), "the range of uniform is not finite", OverflowError)
        return low + (high - low) * d.uniform()

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, loc=(loc, ANY), scale=(scale, NOT_NEGATIVE))
        return d.values[0] + d.values[1] * d.normal()

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
        return cw.exp(self.normal(mean, sigma, size))

    def exponential(self, scale: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, scale=(scale, NOT_NEGATIVE))
        return d.values[0] * d.exponential()

    def rayleigh(self, scale: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, scale=(scale, NOT_NEGATIVE))
        return d.values[0] * cw.sqrt(2 * d.exponential())

    def weibull(self, a: Any, size: Any = None) -> Array:
        d = Draws(self, size, a=(a, NOT_NEGATIVE))
        a = d.array(d.values[0])
        return cw.where(a == 0, 0, cw.exp(cw.log(d.exponential()) / a))

    def pareto(self, a: Any, size: Any = None) -> Array:
        d = Draws(self, size, a=(a, POSITIVE))
        return cw.expm1(d.exponential() / d.values[0])

    def power(self, a: Any, size: Any = None) -> Array:
        d = Draws(self, size, a=(a, POSITIVE))
        return cw.exp(cw.log(d.inside()) / d.values[0])

    def gumbel(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, loc=(loc, ANY), scale=(scale, NOT_NEGATIVE))
        return d.values[0] - d.values[1] * cw.log(d.exponential())

    def laplace(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, loc=(loc, ANY), scale=(scale, NOT_NEGATIVE))
        u = d.inside()
        return d.values[0] + d.values[1] * cw.copysign(cw.log(2 * cw.minimum(u, 1 - u)), u - 0.5)

    def logistic(self, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, loc=(loc, ANY), scale=(scale, NOT_NEGATIVE))
        u = d.inside()
        return d.values[0] + d.values[1] * cw.log(u / (1 - u))

    def standard_cauchy(self, size: Any = None) -> Array:
        return cw.tan(math.pi * (Draws(self, size).inside() - 0.5))

    def triangular(self, left: Any, mode: Any, right: Any, size: Any = None) -> Array:
        d = Draws(self, size, left=(left, ANY), mode=(mode, ANY), right=(right, ANY))
        left, mode, right = d.values
        ordered = (left <= mode) & (mode <= right) & (left < right)
        require(ordered, "triangular needs left <= mode <= right, and left < right")
        area = d.uniform() * (right - left)
        rising = left + cw.sqrt(area * (mode - left))
        falling = right - cw.sqrt((right - left - area) * (right - mode))
        return cw.where(area <= mode - left, rising, falling)

    def wald(self, mean: Any, scale: Any, size: Any = None) -> Array:
        """Michael, Schucany and Haas's method: one of the two roots of a quadratic."""
        d = Draws(self, size, mean=(mean, POSITIVE), scale=(scale, POSITIVE))
        mean, scale = d.values
        y = cw.square(d.normal()) * (mean / (2 * scale))
        ratio = 1 + y + cw.sqrt(y * (y + 2))
        return cw.where(d.uniform() * (1 + ratio) <= ratio, mean / ratio, mean * ratio)

    def geometric(self, p: Any, size: Any = None) -> Array:
        d = Draws(self, size, p=(p, SOME_CHANCE))
        trials = cw.ceil(cw.log(d.inside()) / cw.log1p(-d.array(d.values[0])))
        return cast(cw.maximum(trials, 1), dtypes.int64)

    def logseries(self, p: Any, size: Any = None) -> Array:
        """Kemp's method: a geometric count, whose chance is itself drawn."""
        d = Draws(self, size, p=(p, Domain("from 0 up to 1", lambda x: (x >= 0) & (x < 1))))
        log_chance = cw.log1p(-cw.exp(d.inside() * cw.log1p(-d.array(d.values[0]))))
        return cast(1 + cw.log(d.inside()) / log_chance, dtypes.int64)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, shape=(shape, NOT_NEGATIVE), scale=(scale, NOT_NEGATIVE))
        return d.gamma(d.values[0]) * d.values[1]

    def beta(self, a: Any, b: Any, size: Any = None) -> Array:
        d = Draws(self, size, a=(a, POSITIVE), b=(b, POSITIVE))
        if all(is_number(shape) and 1 <= shape < 1e30 for shape in d.values):  # Nothing underflows.
            first, second = map(d.gamma, d.values)
            return first / (first + second)
        unit = cw.minimum(cw.maximum(*map(d.array, d.values)), 1)
        (a, a_decay), (b, b_decay) = (d.log_gamma(shape, unit) for shape in d.values)
        return cw.nn.sigmoid(a - b - (a_decay - b_decay) / unit)

    def chisquare(self, df: Any, size: Any = None) -> Array:
        d = Draws(self, size, df=(df, POSITIVE))
        return 2 * d.gamma(d.values[0] / 2)

    def noncentral_chisquare(self, df: Any, nonc: Any, size: Any = None) -> Array:
        d = Draws(self, size, df=(df, POSITIVE), nonc=(nonc, NOT_NEGATIVE))
        return _noncentral(d, *d.values)

    def f(self, dfnum: Any, dfden: Any, size: Any = None) -> Array:
        d = Draws(self, size, dfnum=(dfnum, POSITIVE), dfden=(dfden, POSITIVE))
        m, n = d.values
        return d.gamma(m / 2) / d.gamma(n / 2) * (n / m)

    def noncentral_f(self, dfnum: Any, dfden: Any, nonc: Any, size: Any = None) -> Array:
        d = Draws(
            self, size, dfnum=(dfnum, POSITIVE), dfden=(dfden, POSITIVE), nonc=(nonc, NOT_NEGATIVE)
        )
        m, n, nonc = d.values
        return _noncentral(d, m, nonc) / d.gamma(n / 2) * (n / (2 * m))

    def standard_t(self, df: Any, size: Any = None) -> Array:
        d = Draws(self, size, df=(df, POSITIVE))
        return d.normal() * cw.sqrt(d.values[0] / 2 / d.gamma(d.values[0] / 2))

    def vonmises(self, mu: Any, kappa: Any, size: Any = None) -> Array:
        d = Draws(self, size, mu=(mu, ANY), kappa=(kappa, NOT_NEGATIVE))
        angles = d.by_kernel(rejection.vonmises, d.dtype, d.values[1]) + d.values[0]
        return angles - math.tau * cw.round(angles / math.tau)

    def poisson(self, lam: Any = 1.0, size: Any = None) -> Array:
        d = Draws(self, size, lam=(lam, MEAN_COUNT))
        return d.poisson(*d.values)

    def binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        d = Draws(self, size, n=(n, COUNT), p=(p, CHANCE))
        return d.by_kernel(rejection.binomial, dtypes.int64, *d.values)

    def negative_binomial(self, n: Any, p: Any, size: Any = None) -> Array:
        d = Draws(self, size, n=(n, Domain("above 0", lambda x: x > 0)), p=(p, SOME_CHANCE))
        n, p = d.values
        require((n + 10 * n**0.5) * (1 - p) / p < 9e18, "these counts would not fit int64")
        return d.poisson(d.gamma(n) * ((1 - p) / p))

    def hypergeometric(self, ngood: Any, nbad: Any, nsample: Any, size: Any = None) -> Array:
        few = Domain("an integer from 0 up to 10^9", lambda x: (x >= 0) & (x < 10**9), whole=True)
        d = Draws(self, size, ngood=(ngood, few), nbad=(nbad, few), nsample=(nsample, COUNT))
        enough = parameter(ngood) + parameter(nbad) >= parameter(nsample)
        require(enough, "nsample must be at most ngood + nbad")
        return d.by_kernel(rejection.hypergeometric, dtypes.int64, *d.values)

    def zipf(self, a: Any, size: Any = None) -> Array:
        d = Draws(self, size, a=(a, Domain("above 1", lambda x: x > 1)))
        return d.by_kernel(
            rejection.zipf, dtypes.int64, cw.maximum(d.array(*d.values), 1 + cw.finfo(d.dtype).eps)
        )

    def dirichlet(self, alpha: Any, size: Any = None) -> Array:
        if (alpha := parameter(alpha)).ndim != 1:
            raise ValueError(f"alpha is a vector, not of shape {alpha.shape}")
        d = Draws(self, (*_batch(size), len(alpha)), alpha=(alpha, NOT_NEGATIVE))
        if not len(alpha := d.values[0]):
            return d.uniform()
        unit = cw.minimum(cw.max(alpha), 1)
        logs, decays = d.log_gamma(alpha, unit)
        logs = logs - (decays - cw.min(decays, axis=-1, keepdims=True)) / unit
        return cw.where(alpha == 0, 0, cw.nn.softmax(logs, axis=-1))

    def multinomial(self, n: Any, pvals: Any, size: Any = None) -> Array:
        """Halves of the categories share out their trials by a binomial draw, level by level."""
        if not (pvals := parameter(pvals)).ndim or not pvals.shape[-1]:
            raise ValueError("pvals needs an axis with at least one probability")
        given = Draws(self, None, n=(parameter(n)[..., None], COUNT), pvals=(pvals, CHANCE))
        (counts, chances), k = given.values, pvals.shape[-1]
        taken = pvals[..., :-1].sum(axis=-1, keepdims=True)
        slack = max(1e-12, k * cw.finfo(pvals.dtype).eps) if pvals.dtype.kind == "f" else 0
        require(taken <= 1 + slack, "the probabilities before the last add up to more than 1")
        last = cw.maximum(1 - cw.sum(chances[..., :-1], axis=-1, keepdims=True), 0)
        spare = [(0, 0)] * (chances.ndim - 1) + [(0, 2 ** (k - 1).bit_length() - k)]
        levels = [cw.pad(cw.concat([chances[..., :-1], last], axis=-1), spare)]
        while levels[-1].shape[-1] > 1:
            levels.append(levels[-1][..., ::2] + levels[-1][..., 1::2])
        batch = given.shape[:-1] if size is None else _batch(size)
        counts = cw.broadcast_to(counts, (*batch, 1)).copy()
        for whole, parts in zip(levels[:0:-1], levels[-2::-1], strict=True):
            share = cw.where(whole > 0, cw.minimum(parts[..., ::2] / whole, 1), 0)
            d = Draws(self, counts.shape, counts=(counts, ANY))
            first = d.by_kernel(rejection.binomial, dtypes.int64, counts, share)
            counts = cw.reshape(
                cw.stack([first, counts - first], axis=-1), (*batch, parts.shape[-1])
            )
        return counts[..., :k].copy()

    def multivariate_normal(
        self,
        mean: Any,
        cov: Any,
        size: Any = None,
        check_valid: str = "warn",
        tol: float = 1e-8,
        *,
        method: str = "svd",
    ) -> Array:
        """``svd`` and ``eigh`` are one method here, as the matrix is symmetric."""
        mean, cov = parameter(mean), parameter(cov)
        if mean.ndim != 1 or cov.shape != mean.shape * 2:
            raise ValueError(f"a mean of shape {mean.shape} does not fit cov of shape {cov.shape}")
        if method not in ("svd", "eigh", "cholesky") or check_valid not in (
            "warn",
            "raise",
            "ignore",
        ):
            raise ValueError(
                "method is svd, eigh or cholesky, and check_valid warn, raise or ignore"
            )
        mean, cov = Draws(self, None, mean=(mean, ANY), cov=(cov, ANY)).values
        if method == "cholesky":
            factor = cw.linalg.cholesky(cov)
        else:
            variances, axes = cw.linalg.eigh(cov)
            factor = axes * cw.sqrt(abs(variances))
            slack = max(tol, 16 * len(mean) * cw.finfo(cov).eps)
            scale = 1 + cw.linalg.matrix_norm(cov)
            if check_valid != "ignore" and not cw.all(
                abs(factor @ factor.T - cov) <= slack * scale
            ):
                message = "covariance is not symmetric positive-semidefinite."
                if check_valid == "raise":
                    raise ValueError(message)
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        return mean + Draws(self, (*_batch(size), len(mean)), mean=(mean, ANY)).normal() @ factor.T

    def bytes(self, length: int) -> bytes:
        words = Draws(self, -(-operator.index(length) // 8)).words()
        return cw.to_numpy(words).tobytes()[:length]


def _fused(method: Any) -> Any:
    """A large draw runs under `jit`, so its arithmetic joins the kernel that makes its bits."""
    place, jitted = method.__code__.co_varnames.index("size"), cache(partial(cw.jit, method))

    @wraps(method)
    def draw(*args: Any, **kwargs: Any) -> Any:
        size = args[place] if place < len(args) else kwargs.get("size")
        is_large = size is not None and math.prod(checks.as_shape(size)) >= FUSED_FROM
        return (jitted() if is_large and active() is EAGER else method)(*args, **kwargs)

    return draw


for _name, _method in [*vars(Distributions).items()]:
    if isfunction(_method) and _name != "bytes":
        setattr(Distributions, _name, _fused(_method))
