"""One call of a distribution: its parameters, its shape, and the plain draws that it is made of."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import crosswire as cw
from crosswire.functions.host import is_special
from crosswire.numpy import arguments
from crosswire.numpy.arguments import computed, first_array, is_number, require
from crosswire.numpy.random import rejection
from crosswire.ops import checks
from crosswire.plugin import Spec, dtypes
from crosswire.random import Generator, exponential
from crosswire.runtime import selection
from crosswire.runtime.array import Array


class Domain(NamedTuple):
    """The values that a parameter may have. Where NumPy lets NaN through, so does ``holds``."""

    text: str
    holds: Callable[[Any], Any]
    whole: bool = False


ANY = Domain("real", lambda x: True)
POSITIVE = Domain("above 0", lambda x: (x > 0) | (x != x))
NOT_NEGATIVE = Domain("at least 0", lambda x: (x >= 0) | (x != x))
CHANCE = Domain("from 0 to 1", lambda x: (x >= 0) & (x <= 1))
SOME_CHANCE = Domain("above 0 and at most 1", lambda x: (x > 0) & (x <= 1))
COUNT = Domain("an integer that is at least 0", lambda x: x >= 0, whole=True)
MEAN_COUNT = Domain("from 0 to 9e18", lambda x: (x >= 0) & (x <= 9e18))


def parameter(value: Any) -> Any:
    """`arguments.parameter`, where NumPy cannot stand in, as it has another stream."""
    if is_special(value):
        name = type(value).__name__
        raise TypeError(f"a {name} means more than its values: pass numpy.asarray() of it")
    return arguments.parameter(value)


class Draws:
    """``values`` has the parameters, checked and as floats or int64 of the device."""

    def __init__(self, source: Generator, size: Any, **parameters: tuple[Any, Domain]) -> None:
        x = first_array([value for value, _ in parameters.values()])
        self._source = source
        self.device = selection.device(source._device or (None if x is None else x.device))
        self.dtype = self.device.default_float
        self.values = [self._checked(name, *given) for name, given in parameters.items()]
        shapes = [value.shape for value in self.values if isinstance(value, Array)]
        self.shape = checks.broadcast(*shapes) if size is None else checks.as_shape(size)
        if shapes and checks.broadcast(*shapes, self.shape) != self.shape:
            raise ValueError(f"parameters of shapes {shapes} do not fit the size {size}")

    def _checked(self, name: str, value: Any, domain: Domain) -> Any:
        given = value if is_number(value) and not domain.whole else parameter(value)
        if np.iscomplexobj(given):
            raise TypeError(f"{name} must be {domain.text}")
        require(domain.holds(given), f"{name} must be {domain.text}")
        if is_number(given):
            return given + 0.0
        dtype = dtypes.int64 if domain.whole else self.dtype
        return cw.asarray(given, dtype=dtype, device=self.device)

    def array(self, value: Any) -> Array:
        """A number or an array, as an array of the device."""
        if type(value) is float:  # Under `jit` this is an operand, and no upload.
            return cw.full((), value, dtype=self.dtype, device=self.device)
        return cw.asarray(value, device=self.device)

    def uniform(self) -> Array:
        """From 0 up to, but without, 1."""
        return Generator.random(self._source, self.shape, self.dtype, device=self.device)

    def inside(self) -> Array:
        """Above 0 and below 1."""
        return cw.maximum(self.uniform(), cw.finfo(self.dtype).eps / 4)

    def normal(self) -> Array:
        return Generator.standard_normal(self._source, self.shape, self.dtype, device=self.device)

    def exponential(self) -> Array:
        return exponential(self._source, Spec(self.device, self.dtype, self.shape))

    def words(self) -> Array:
        """Of 64 random bits each."""
        return Generator.integers(self._source, 2**64, None, self.shape, "u8", device=self.device)

    def gamma(self, shape: Any) -> Array:
        return self.by_kernel(rejection.gamma, self.dtype, shape)

    def log_gamma(self, shape: Any, unit: Any) -> tuple[Array, Array]:
        """The logarithm of `gamma` as ``a - b / unit``, which is in range for the least shapes."""
        return cw.log(self.gamma(shape + 1)), self.exponential() * (unit / shape)

    def poisson(self, mean: Any) -> Array:
        return self.by_kernel(rejection.poisson, dtypes.int64, mean)

    def by_kernel(self, sampler: Callable[..., Any], dtype: Any, *parameters: Any) -> Array:
        """Each element from one of the functions of `rejection`."""
        flat = [cw.reshape(cw.broadcast_to(self.array(p), self.shape), -1) for p in parameters]
        out = cw.empty(math.prod(self.shape), dtype=dtype, device=self.device)
        if out.size:
            rejection.sample(sampler, cw.reshape(self.words(), -1), out, *flat)
        return computed(cw.reshape(out, self.shape))
