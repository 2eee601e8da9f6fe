"""``numpy.random.Generator``, on the stream of `crosswire.random`."""

import math
import operator
from typing import Any, Self

import numpy as np

import crosswire as cw
from crosswire import random
from crosswire.numpy.arguments import array, cast, chosen, computed, require, require_cast
from crosswire.numpy.fusing import FUSED_FROM, formula
from crosswire.numpy.random import ciphers, rejection
from crosswire.numpy.random.distributions import Distributions
from crosswire.numpy.random.draws import ANY, COUNT, NOT_NEGATIVE, Domain, Draws, parameter
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.selection import DeviceLike

ENCIPHERED_FROM = 1 << 14
"""Positions. An order of fewer comes from a sort, which makes all orders equally likely."""
LONGEST_PACKED = 1 << 26
"""Elements of a sorted line. Up to here, the high bits of at most one key in 4,096 are tied."""


@formula
def _packed(keys: Array, places: Array, scramble: Array, low: int) -> Array:
    return (keys | low) ^ places ^ scramble


@formula
def _unpacked(keys: Array, scramble: Array, low: int) -> Array:
    return cast((~keys & low) ^ scramble, dtypes.int64)


class Generator(Distributions):
    """NumPy's methods, with Crosswire's stream. Make one with `default_rng`."""

    def _filled(self, draw: Any, size: Any, dtype: Any, out: Any) -> Array:
        """``draw`` takes the size, the dtype and the device."""
        if out is None:
            with selection.use(self._device or selection.device()) as device:
                return draw(size, chosen(dtype), device=device)
        if not isinstance(out, Array) or out.dtype != (
            dtype if dtype is not float else out.device.default_float
        ):
            raise TypeError("out must be a Crosswire array of the dtype that is asked for")
        if size is not None and checks.as_shape(size) != out.shape:
            raise ValueError(f"the size {size} is not the shape of out, {out.shape}")
        out[...] = draw(out.shape, out.dtype, device=out.device)
        return out

    def random(self, size: Any = None, dtype: Any = float, out: Any = None) -> Array:  # type: ignore[override]
        return self._filled(super().random, size, dtype, out)

    def standard_normal(self, size: Any = None, dtype: Any = float, out: Any = None) -> Array:  # type: ignore[override]
        return self._filled(super().standard_normal, size, dtype, out)

    def standard_exponential(
        self, size: Any = None, dtype: Any = float, method: str = "zig", out: Any = None
    ) -> Array:
        """Both of NumPy's methods draw from the same distribution, and are one here."""
        return self._filled(
            _in_dtype(lambda size: Draws(self, size).exponential()), size, dtype, out
        )

    def standard_gamma(
        self, shape: Any, size: Any = None, dtype: Any = float, out: Any = None
    ) -> Array:
        return self._filled(_in_dtype(lambda size: self.gamma(shape, 1.0, size)), size, dtype, out)

    def integers(  # type: ignore[override]
        self, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: bool = False
    ) -> Array:
        low, high = (0, low) if high is None else (low, high)
        dtype = dtypes.as_dtype(dtype)
        if size is not None and 0 in checks.as_shape(size):
            return cw.empty(size, dtype=dtype, device=self._device)
        if dtype == dtypes.bool_:
            require(parameter(high) + endpoint <= 2, "booleans are 0 or 1")
            return cast(self.integers(low, high, size, dtypes.uint8, endpoint), dtype)
        if not any(isinstance(end, Array) or np.ndim(end) for end in (low, high)):
            return super().integers(int(low), int(high), size, dtype, endpoint)
        limits, (low, high) = cw.iinfo(dtype), map(parameter, (low, high))
        most = limits.max + (not endpoint)
        require((low <= high) if endpoint else (low < high), "low must be below high")
        require((low >= limits.min) & (high <= most), f"the bounds must fit {dtype}")
        whole = Domain("an integer", ANY.holds, whole=True)
        d = Draws(self, size, low=(_wrapped(low), whole), high=(_wrapped(high), whole))
        low, high = (cast(end, dtypes.uint64) for end in d.values)
        return cast(low + random.below(self, high - low + bool(endpoint), d.shape), dtype)

    def _order(self, shape: Any, axis: int, like: Any = 0) -> Array:
        """Along an axis, positions in a random order. Keys of 64 bits are as good as distinct."""
        device = like.device if isinstance(like, Array) else self._device
        keys = random.Generator.integers(self, 2**64, None, shape, "u8", device=device)
        length = keys.shape[axis := checks.one_axis(axis, keys.ndim)]
        if keys.size < FUSED_FROM or length > LONGEST_PACKED:
            return cw.argsort(keys, axis=axis)
        # A sort is quicker than an argsort, so the low bits of each key give way to its position.
        # Those are scrambled, so that a tie of the high bits is as likely to go either way.
        low = (1 << (length - 1).bit_length()) - 1
        scramble = random.Generator.integers(self, low + 1, None, (), "u8", device=device)
        places = cw.arange(length, dtype=cw.uint64, device=keys.device)
        places = cw.reshape(places, (length,) + (1,) * (keys.ndim - axis - 1))
        packed = cw.sort(_packed(keys, places, scramble, low), axis=axis)
        return _unpacked(packed, scramble, low)

    def _distinct(self, n: int, count: int, like: Any = 0) -> Array:
        """The first ``count`` of ``n`` positions in a random order."""
        if n < ENCIPHERED_FROM:
            order = self._order(n, 0, like)
            return order if count == n else order[:count].copy()
        device = like.device if isinstance(like, Array) else self._device
        keys = random.Generator.integers(self, 2**32, None, ciphers.KEYS, "u4", device=device)
        return ciphers.first_of_order(count, n, keys)

    def permutation(self, x: Any, axis: int = 0) -> Array:
        if isinstance(x, int | np.integer) or (
            isinstance(x, Array) and not x.ndim and x.dtype.kind in "iu"
        ):
            return self._distinct(n := max(int(x), 0), n)
        x = array(parameter(x), selection.device(self._device) if self._device else None)
        n = x.shape[checks.one_axis(axis, x.ndim)]
        return cw.take(x, self._distinct(n, n, x), axis=axis)

    def shuffle(self, x: Any, axis: int = 0) -> None:
        if isinstance(x, Array):
            x[...] = self.permutation(x, axis)
        elif isinstance(x, np.ndarray):
            x[...] = x.take(cw.to_numpy(self.permutation(x.shape[axis])), axis)
        elif axis:
            raise NotImplementedError("only an array can be shuffled along another axis than 0")
        else:
            x[:] = [x[i] for i in self.permutation(len(x)).tolist()]

    def permuted(self, x: Any, *, axis: Any = None, out: Any = None) -> Array:
        x = array(parameter(x), selection.device(self._device) if self._device else None)
        lines, axis = (cw.reshape(x, -1), 0) if axis is None else (x, axis)
        mixed = cw.take_along_axis(lines, self._order(lines.shape, axis, x), axis=axis)
        if out is None:
            return cw.reshape(mixed, x.shape)
        if out.shape != x.shape:
            raise ValueError(f"out has shape {out.shape}, and x {x.shape}")
        require_cast(x.dtype, out.dtype, "safe")
        out[...] = cw.reshape(mixed, x.shape)
        return out

    def choice(
        self,
        a: Any,
        size: Any = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        shuffle: bool = True,
    ) -> Any:
        """A sample is in a random order whatever ``shuffle`` is."""
        pool, shape = parameter(a), () if size is None else checks.as_shape(size)
        if not pool.ndim and pool.dtype.kind not in "iu":
            raise ValueError("choice takes a sequence, or an integer")
        n, count = pool.shape[axis] if pool.ndim else int(pool), math.prod(shape)
        if min(shape, default=0) < 0:
            raise ValueError(f"size {size} has a negative length")
        if (n < 1 and count) or (count > n and not replace):
            raise ValueError(f"a sample of {count} cannot be taken from {n}")
        arrays = [x for x in (pool, p) if isinstance(x, Array)]
        with selection.use(self._device or (arrays[0].device if arrays else selection.device())):
            if p is not None:
                picks = self._weighted(n, count, replace, parameter(p))
            else:
                picks = self.integers(n, size=count) if replace else self._distinct(n, count)
            picks = cw.reshape(picks, shape)
            if pool.ndim and pool.dtype not in dtypes.ALL:
                return pool.take(cw.to_numpy(picks), axis)  # No device holds strings or objects.
            return computed(cw.take(array(a), picks, axis=axis) if pool.ndim else picks)

    def _weighted(self, n: int, count: int, replace: bool, p: Any) -> Array:
        if p.shape != (n,):
            raise ValueError(f"p has shape {p.shape}, for {n} values to choose from")
        (chances,) = Draws(self, None, p=(p, NOT_NEGATIVE)).values
        slack = math.sqrt(cw.finfo(p.dtype if p.dtype.kind == "f" else chances.dtype).eps)
        require(abs(p.sum() - 1) <= slack, "the probabilities do not add up to 1")
        if replace:
            running = cw.cumulative_sum(chances)
            draws = Draws(self, count).uniform()
            return cw.searchsorted(running / running[-1], draws, side="right")
        require((p > 0).sum() >= count, f"fewer than {count} probabilities are above 0")
        # Each arrives after an exponential time, at its own rate.
        return cw.top_k(chances / Draws(self, n).exponential(), count).indices

    def multivariate_hypergeometric(
        self, colors: Any, nsample: int, size: Any = None, method: str = "marginals"
    ) -> Array:
        """Both of NumPy's methods draw from the same distribution, and are one here."""
        colors, batch = (
            np.asarray(checks.plain(colors)),
            () if size is None else checks.as_shape(size),
        )
        if (
            colors.ndim != 1
            or (colors.size and colors.dtype.kind not in "iu")
            or (colors < 0).any()
        ):
            raise ValueError("colors is a vector of integers that are at least 0")
        left, d = int(colors.sum()), Draws(self, batch, nsample=(operator.index(nsample), COUNT))
        if nsample > left or method not in ("marginals", "count"):
            raise ValueError("nsample is at most the sum of colors, and method marginals or count")
        wanted, out = d.values[0], cw.empty((*batch, len(colors)), dtype=int, device=d.device)
        for i, own in enumerate(colors.tolist()):
            left -= own
            out[..., i] = taken = d.by_kernel(rejection.hypergeometric, int, own, left, wanted)
            wanted = wanted - taken
        return out

    def spawn(self, n_children: int) -> list["Generator"]:
        seeds = np.random.SeedSequence(self._reserve(1)).spawn(n_children)
        return [default_rng(seed, device=self._device) for seed in seeds]

    def __copy__(self, memo: object = None) -> Self:
        return type(self)(self._state, self._device)

    __deepcopy__ = __copy__

    def __reduce__(self) -> tuple[Any, ...]:
        return default_rng, (random.Generator(self._state, self._device),)


def _wrapped(bounds: Any) -> Any:
    """As int64. NumPy holds the greatest bound, 2^64, as an object."""
    exact = np.asarray(bounds % 2**64, np.uint64) if bounds.dtype.kind == "O" else bounds
    return exact.astype(np.int64)


def _in_dtype(draw: Any) -> Any:
    def drawn(size: Any, dtype: Any, device: DeviceLike) -> Array:
        checks.require_kind("this distribution", dtypes.as_dtype(dtype), "f")
        with selection.use(device):
            return cast(draw(size), dtype)

    return drawn


def default_rng(seed: Any = None, *, device: DeviceLike | None = None) -> Generator:
    """As ``numpy.random.default_rng``. It draws on ``device``, or else where new arrays go.

    Given a generator of `crosswire.random`, it makes one that continues a copy of that stream.

    >>> import crosswire.numpy as np
    >>> print(np.sort(np.random.default_rng(0).choice(4, size=4, replace=False)))
    [0 1 2 3]
    """
    if isinstance(seed, Generator) and device is None:
        return seed
    plain = seed if isinstance(seed, random.Generator) else random.default_rng(checks.plain(seed))
    return Generator(plain._state, plain._device if device is None else selection.device(device))


default_rng.__module__ = Generator.__module__ = "crosswire.numpy.random"
