"""The arithmetic of running sums and products.

A work-item takes a vector of at most four neighbours. It gives their total to its team, learns the
total of all that comes before them, and computes its results from that. Sums of float32 are kept in
more digits, so that their rounding errors do not pile up: in float64 where that is fast, and
otherwise as pairs of float32.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from crosswire.kernels import scaled
from crosswire.kernels.moments import fills_range
from crosswire.kernels.scaled import Scaled
from crosswire.kernels.totals import Product, State, Total, total_of, tree
from crosswire.lang import Value, cast, where
from crosswire.lang.teams import chosen
from crosswire.plugin import DType, dtypes

LARGEST_TEAM = 256
"""A float64 has room for the mantissas of this many work-items, and a few more."""


@dataclass(frozen=True)
class Running:
    """A running total that is one plain value. The others have the same methods."""

    total: Total

    @property
    def parts(self) -> tuple[DType, ...]:
        """The dtypes of a state."""
        return self.total.parts

    def empty(self) -> State:
        dtype = self.total.dtype
        if self.total.op == "add" and dtype.kind in "fc":
            # Adding a negative zero changes nothing, not even another.
            return (cast(complex(-0.0, -0.0), dtype),)
        return self.total.empty()

    def of_vector(self, xs: Sequence[Value]) -> State:
        return tree([self.total.one(x) for x in xs], self.join)

    def join(self, a: State, b: State) -> State:
        """The state of both. It is safe among the members of one team."""
        return self.total.join(a, b)

    def carried(self, a: State, b: State) -> State:
        """As `join`, for a state that goes through any number of these."""
        return self.join(a, b)

    def results(self, before: State, xs: Sequence[Value]) -> list[Any]:
        """The running total at each element."""
        values = []
        for x in xs:
            before = self.join(before, self.total.one(x))
            values.append(before[0])
        return values


class PairedSum(Running):
    """For each component, a float32 sum and the sum of its rounding errors.

    Once a sum is infinite or NaN, its errors are NaN and are ignored.
    """

    @property
    def parts(self) -> tuple[DType, ...]:
        return (dtypes.float32,) * (self.total.dtype.itemsize // 2)

    def empty(self) -> State:
        zero = cast(-0.0, dtypes.float32)
        return ((zero, zero),) * (len(self.parts) // 2)

    def of_vector(self, xs: Sequence[Value]) -> State:
        state = tuple([(x, cast(-0.0, x.dtype)) for x in self._components(xs[0])])
        for x in xs[1:]:
            state = self._plus(state, x)
        return state

    def join(self, a: State, b: State) -> State:
        return tuple([_added((x[0], x[1] + y[1]), y[0]) for x, y in zip(a, b, strict=True)])

    def carried(self, a: State, b: State) -> State:
        """The errors go back into the sum, or they would grow into a sum that has its own."""
        pairs = self.join(a, b)
        return tuple([chosen(abs(pair[1]) > 0, _exact_sum(*pair), pair) for pair in pairs])

    def results(self, before: State, xs: Sequence[Value]) -> list[Any]:
        values = []
        for x in xs:
            before = self._plus(before, x)
            parts = [where(abs(error) > 0, total + error, total) for total, error in before]
            values.append(scaled.assembled(parts))
        return values

    def _components(self, x: Value) -> list[Any]:
        return scaled.components(cast(x, self.total.dtype))

    def _plus(self, state: State, x: Value) -> State:
        return tuple([_added(*each) for each in zip(state, self._components(x), strict=True)])


class RunningProduct(Running):
    """A `Scaled` number. Within a vector, factors get exponents only if plain products fail."""

    def of_vector(self, xs: Sequence[Value]) -> State:
        products, is_sound = self._plain_products(xs)
        if is_sound:
            return self.total.one(products[-1])
        return tree([self.total.one(x) for x in xs], Scaled.times).normal()

    def join(self, a: State, b: State) -> State:
        is_roomy = dtypes.real_of(self.total.dtype) == dtypes.float64
        return a.times(b) if is_roomy else self.carried(a, b)

    def carried(self, a: State, b: State) -> State:
        return self.total.join(a, b)

    def results(self, before: State, xs: Sequence[Value]) -> list[Any]:
        products, is_sound = self._plain_products(xs)
        if is_sound:
            return [before.value(product) for product in products]
        values, running = [], before.normal()
        for x in xs:
            running = running.times(self.total.one(x))
            values.append(running.value())
        return values

    def _plain_products(self, xs: Sequence[Value]) -> tuple[list[Any], Any]:
        factors = [cast(x, self.total.dtype) for x in xs]
        products, is_sound = scaled.plain_products(factors, wants_all=True)
        # Four floats of a narrower range cannot leave this one.
        is_narrower = xs[0].kind in "fc" and not fills_range(xs[0].dtype, self.total.dtype)
        return products, is_narrower or is_sound


@cache
def running_of(name: str, result: DType, has_fast_float64: bool, length: float) -> Running:
    """The running ``sum`` or ``prod`` in a dtype, of rows of at most ``length``."""
    dtype = dtypes.widened(result)
    if dtype.kind in "fc" and has_fast_float64:
        dtype = dtypes.promote(dtype, dtypes.float64)
    total = total_of(name, dtype, dtype, length)
    if isinstance(total, Product):
        return RunningProduct(total)
    return (PairedSum if dtypes.real_of(dtype) == dtypes.float32 else Running)(total)


def _exact_sum(a: Value, b: Value) -> tuple[Any, Any]:
    """The rounded sum and its error, by Knuth's method."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _added(pair: tuple[Any, Any], x: Value) -> tuple[Any, Any]:
    total, error = _exact_sum(pair[0], x)
    return total, pair[1] + error
