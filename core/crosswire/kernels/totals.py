"""The partial result of each reduction, so that a kernel holds only the loops.

A `Total` is a compile-time constant. Its state is a tuple of values, which loops carry and
`lang.Team` joins::

    total = total_of("prod", x.dtype, out.dtype)
    state = total.empty()
    for start in range(...):
        state = total.extended(state, (x + start).load(4))
    out[row] = total.finish(team.reduce(state, total.join), length)

Sums are kept in the result's own precision, so a kernel must keep its serial chains short: a few
thousand additions, joined in a tree. A product, a mean and a spread are right wherever their
results can be represented.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from crosswire import lang
from crosswire.kernels import moments, scaled
from crosswire.kernels.scaled import Scaled, stretched
from crosswire.lang import Pointer, Value, cast, trees, where
from crosswire.lang.teams import chosen
from crosswire.plugin import DType, dtypes

State: TypeAlias = Any

MOST_NARROW_FACTORS = 1 << 19
"""The exponents of this many float64 or complex128 factors add up within an int32."""
_MOST_SQUARES = 2.0**40
"""New squares up to this sum, in the unit of a spread, need no larger unit."""


@dataclass(frozen=True)
class Total:
    """A total that is one plain value. The other totals have the same methods.

    An element may have any dtype that casts to ``dtype``. Only `Search` reads its ``position``.
    Only `Spread` reads ``origin``, which is any one element, the same throughout a reduction.
    """

    op: str
    """The elementwise op that joins two values."""
    dtype: DType
    """What it computes in, which is no 16-bit float."""

    @property
    def ignores_repeats(self) -> bool:
        """Whether an element may be taken twice."""
        return self.op in ("minimum", "maximum")

    @property
    def parts(self) -> tuple[DType, ...]:
        """The dtypes of a state."""
        return (self.dtype,)

    def empty(self) -> State:
        """The state of no elements."""
        return (cast(_identity(self.op, self.dtype), self.dtype),)

    def one(self, x: Value, position: Any = None, origin: Any = None) -> State:
        """The state of one element."""
        return (cast(x, self.dtype),)

    def join(self, a: State, b: State) -> State:
        """The state of the elements of both, in any order."""
        # An extreme tests its first operand for NaN, which a running total then need not wait for.
        return (lang.apply(self.op, b[0], a[0]),)

    def then(self, a: State, b: State) -> State:
        """As `join`, where all the positions of ``b`` follow those of ``a``."""
        return self.join(a, b)

    def several(
        self, xs: Sequence[Value], used: Any = None, positions: Any = None, origin: Any = None
    ) -> State:
        """The state of some elements, whose positions rise.

        ``used`` has a condition for each. Those that fail come last, and their elements may be
        anything. Neighbours that share one condition object are tested together.
        """
        runs = _runs(used, len(xs))
        states = [self._of_run(xs[run], (positions or [])[run], origin) for run, _ in runs]
        state = chosen(runs[0][1], states[0], self.empty())
        for (_, is_used), later in zip(runs[1:], states[1:], strict=True):
            # With a branch here, a compiler would put off the load until it is taken.
            state = chosen(is_used, self.then(state, later), state)
        return state

    def extended(
        self,
        state: State,
        xs: Sequence[Value],
        used: Any = None,
        positions: Any = None,
        origin: Any = None,
    ) -> State:
        """``then(state, several(...))``, which some totals do in fewer steps."""
        return self.then(state, self.several(xs, used, positions, origin))

    def finish(self, state: State, count: Any, correction: Any = 0) -> Any:
        """The result over ``count`` elements. The caller rounds it to a 16-bit float."""
        return state[0]

    def _of_run(self, xs: Sequence[Value], positions: Any, origin: Any) -> State:
        if self.op == "add" and self.dtype.kind in "iu" and _is_narrow_integer(xs[0].dtype):
            return self.one(tree([cast(x, dtypes.int32) for x in xs], lambda a, b: a + b))
        places = positions or [None] * len(xs)
        return tree([self.one(x, at, origin) for x, at in zip(xs, places, strict=True)], self.then)


@dataclass(frozen=True)
class Mean(Total):
    """A sum for each of ``scales``, of the values times that power of two.

    The second stands in for the first where that has overflowed.
    """

    scales: tuple[float, ...]

    @property
    def parts(self) -> tuple[DType, ...]:
        return (self.dtype,) * len(self.scales)

    def empty(self) -> State:
        return (cast(0, self.dtype),) * len(self.scales)

    def one(self, x: Value, position: Any = None, origin: Any = None) -> State:
        return tuple([_times(cast(x, self.dtype), scale) for scale in self.scales])

    def join(self, a: State, b: State) -> State:
        return tuple([x + y for x, y in zip(a, b, strict=True)])

    def finish(self, state: State, count: Any, correction: Any = 0) -> Any:
        total, scale = state[0], self.scales[0]
        if len(state) == 1:
            return _times(_over(total, count), 1 / scale)
        fits = lang.apply("isfinite", total)
        mean = _over(where(fits, total, state[1]), count)
        return where(fits, mean, _times(mean, 1 / self.scales[1]))

    def _of_run(self, xs: Sequence[Value], positions: Any, origin: Any) -> State:
        values, sums = [cast(x, self.dtype) for x in xs], []
        for scale in self.scales:
            total = _times(values[0], scale)
            for value in values[1:]:
                total = total + value if scale == 1 else lang.fma(scale, value, total)
            sums.append(total)
        return tuple(sums)


@dataclass(frozen=True)
class Product(Total):
    """A product of real or complex floats, as a `Scaled` number."""

    exponent: DType

    @property
    def parts(self) -> tuple[DType, ...]:
        return self.dtype, self.exponent

    def empty(self) -> State:
        return Scaled(cast(1, self.dtype), cast(0, self.exponent))

    def one(self, x: Value, position: Any = None, origin: Any = None) -> State:
        return scaled.split(cast(x, self.dtype), self.exponent)

    def join(self, a: State, b: State) -> State:
        return a.times(b).normal()

    def several(
        self, xs: Sequence[Value], used: Any = None, positions: Any = None, origin: Any = None
    ) -> State:
        return self.extended(self.empty(), xs, used)

    @lang.function
    def extended(
        self,
        state: State,
        xs: Sequence[Value],
        used: Any = None,
        positions: Any = None,
        origin: Any = None,
    ) -> State:
        """The factors are multiplied as they are, and again with exponents only if that failed."""
        factors = [cast(x, self.dtype) for x in xs]
        if used is not None:
            factors = [where(is_used, x, 1) for is_used, x in zip(used, factors, strict=True)]
        products, is_sound = scaled.plain_products(factors)
        if is_sound:
            return Scaled(state.mantissa * products[-1], state.exponent).normal()
        for start in lang.unrolled(0, len(factors), 4):
            some = tree([scaled.split(x) for x in factors[start : start + 4]], Scaled.times)
            state = self.join(state, some)
        return state

    def finish(self, state: State, count: Any, correction: Any = 0) -> Any:
        return state.value()


@dataclass(frozen=True)
class Search(Total):
    """The position of the first extreme value. A NaN beats every number."""

    position: DType

    @property
    def parts(self) -> tuple[DType, ...]:
        return self.dtype, self.position

    def empty(self) -> State:
        return *Total.empty(self), cast(np.iinfo(self.position).max, self.position)

    def one(self, x: Value, position: Any = None, origin: Any = None) -> State:
        return cast(x, self.dtype), cast(position, self.position)

    def join(self, a: State, b: State) -> State:
        is_tie_won = ~self._beats(a[0], b[0]) & (b[1] < a[1])
        return chosen(self._beats(b[0], a[0]) | is_tie_won, b, a)

    def then(self, a: State, b: State) -> State:
        return chosen(self._beats(b[0], a[0]) | (a[1] == self.empty()[1]), b, a)

    def finish(self, state: State, count: Any, correction: Any = 0) -> Any:
        return state[1]

    def _beats(self, a: Value, b: Value) -> Any:
        holds = b >= a if self.op == "maximum" else b <= a
        return ~holds & ~lang.apply("isnan", b)


@dataclass(frozen=True)
class Spread(Total):
    """A variance or a standard deviation, by Chan's update.

    A state is a count, a unit, a sum of squares and the components of a mean. It is of distances
    from the origin, so that a large mean costs no digits. They are halved, as a whole one may
    overflow. The unit is a power of two near the greatest of them, so that no square leaves the
    range, or 0 while all of them are.
    """

    takes_root: bool

    @property
    def parts(self) -> tuple[DType, ...]:
        return (dtypes.real_of(self.dtype),) * (5 if self.dtype.kind == "c" else 4)

    def empty(self) -> State:
        return tuple([cast(0, part) for part in self.parts])

    def one(self, x: Value, position: Any = None, origin: Any = None) -> State:
        return self.several([x], origin=origin)

    def join(self, a: State, b: State) -> State:
        count, unit = a[0] + b[0], lang.apply("fmax", a[1], b[1])
        share = _share(b[0], count)
        ratio_a, ratio_b = a[1] * scaled.per_unit(unit), b[1] * scaled.per_unit(unit)
        squares, means = lang.fma(a[2] * ratio_a, ratio_a, b[2] * ratio_b * ratio_b), []
        for mean_a, mean_b in zip(a[3:], b[3:], strict=True):
            apart = lang.fma(mean_b, ratio_b, -(mean_a * ratio_a))
            means.append(lang.fma(apart, share, mean_a * ratio_a))
            squares = lang.fma(apart, apart * (a[0] * share), squares)
        return count, unit, squares, *means

    def several(
        self, xs: Sequence[Value], used: Any = None, positions: Any = None, origin: Any = None
    ) -> State:
        count, means = self._count(used, len(xs)), []
        components = [_masked(each, used) for each in self._half_distances(xs, origin)]
        greatest = tree([abs(x) for each in components for x in each], _larger)
        squares = cast(0, count.dtype)
        for distances in components:
            in_unit = [distance * scaled.per_unit(greatest) for distance in distances]
            mean = _share(tree(in_unit, lambda a, b: a + b), count)
            for apart in _masked([distance - mean for distance in in_unit], used):
                squares = lang.fma(apart, apart, squares)
            means.append(mean)
        return count, where(greatest > 0, scaled.unit(greatest), 0), squares, *means

    @lang.function
    def extended(
        self,
        state: State,
        xs: Sequence[Value],
        used: Any = None,
        positions: Any = None,
        origin: Any = None,
    ) -> State:
        """Nearly always, new elements fit the state's unit, and its mean can serve as their centre.

        Taking out the shift of the mean then cancels at most half of their squares.
        """
        earlier, unit = state[:2]
        if earlier >= len(xs):
            count, factor = earlier + self._count(used, len(xs)), scaled.per_unit(unit)
            squares, excess, means = 0, 0, []
            for distances, mean in zip(self._half_distances(xs, origin), state[3:], strict=True):
                aparts = _masked([lang.fma(x, factor, -mean) for x in distances], used)
                for apart in aparts:
                    squares = lang.fma(apart, apart, squares)
                total = tree(aparts, lambda a, b: a + b)
                shift = lang.approximate_divide(total, count)
                excess = lang.fma(total, shift, excess)
                means.append(mean + shift)
            if squares <= where(unit > 0, _MOST_SQUARES, 0):
                return count, unit, state[2] + (squares - excess), *means
        return self.join(state, self.several(xs, used, origin=origin))

    def finish(self, state: State, count: Any, correction: Any = 0) -> Any:
        unit, squares = state[1:3]
        variance = 4 * squares / (cast(count, unit.dtype) - cast(correction, unit.dtype))
        return lang.apply("sqrt", variance) * unit if self.takes_root else variance * unit * unit

    def _half_distances(self, xs: Sequence[Value], origin: Value) -> list[list[Any]]:
        """A list for each component."""
        values = [scaled.components(cast(x, self.dtype)) for x in xs]
        return [
            [lang.fma(value[c], 0.5, start * -0.5) for value in values]
            for c, start in enumerate(scaled.components(cast(origin, self.dtype)))
        ]

    def _count(self, used: Any, length: int) -> Any:
        count = cast(0, self.parts[0])
        for run, is_used in _runs(used, length):
            count = where(is_used, run.stop, count)
        return count


_OPS = {
    **dict.fromkeys(["sum", "mean", "var", "std"], "add"),
    **dict.fromkeys(["min", "argmin", "all"], "minimum"),
    **dict.fromkeys(["max", "argmax", "any"], "maximum"),
    "prod": "multiply",
}


@lang.compile_time
def total_of(
    name: str,
    given: DType,
    result: DType,
    length: float = math.inf,
    rows: int = 1,
    index: DType = dtypes.int32,
) -> Total:
    """The total of a reduction from one dtype to another. Positions have the ``index`` dtype.

    It is cheaper for some calls if it knows that they have so many ``rows`` of at most ``length``.
    """
    op, dtype = _OPS[name], dtypes.widened(result)
    if name.startswith("arg"):
        return Search(op, dtypes.widened(given), index)
    if name in ("var", "std"):
        return Spread(op, given if given.kind == "c" else dtype, name == "std")
    if name == "prod" and dtype.kind in "fc":
        return Product(op, dtype, dtypes.int32 if length <= MOST_NARROW_FACTORS else dtypes.int64)
    if name != "mean":
        return Total(op, dtype)
    if not moments.fills_range(given, dtype):
        return Mean(op, dtype, (1,))
    is_short = length < math.inf and moments.are_short(rows, int(length))
    return Mean(op, dtype, (1 / moments.SHORT_ROW,) if is_short else (1, 1 / moments.HEADROOM))


@lang.compile_time
def state_bytes(parts: Sequence[DType]) -> int:
    """The room that `store_state` takes for a state of these dtypes."""
    sizes = [part.itemsize for part in parts]
    return -(-sum(sizes) // max(sizes)) * max(sizes)


@lang.compile_time
def store_state(memory: Pointer, slot: Any, state: State) -> None:
    """Keep a state, or a tuple or a list of states, in scratch memory of uint8."""
    for pointer, value in zip(_places(memory, slot, state), trees.leaves(state), strict=True):
        pointer[0] = value


@lang.compile_time
def load_state(memory: Pointer, slot: Any, like: State) -> State:
    """What `store_state` kept of a state that had the same form as ``like``."""
    return trees.rebuilt(like, iter([pointer[0] for pointer in _places(memory, slot, like)]))


@lang.compile_time
def tree(items: Sequence[Any], join: Callable[[Any, Any], Any]) -> Any:
    """The items joined in order, half by half."""
    half = len(items) // 2
    return join(tree(items[:half], join), tree(items[half:], join)) if half else items[0]


def _places(memory: Pointer, slot: Any, state: State) -> list[Pointer]:
    """The widest parts come first, so that each is aligned."""
    parts = [value.dtype for value in trees.leaves(state)]
    start, places = memory + slot * state_bytes(parts), {}
    for k in sorted(range(len(parts)), key=lambda k: -parts[k].itemsize):
        places[k], start = start.view(parts[k]), start + parts[k].itemsize
    return [places[k] for k in range(len(parts))]


@lang.compile_time
def _runs(used: Any, length: int) -> list[tuple[slice, Any]]:
    """The stretches of elements that share a condition, each with that condition."""
    if used is None:
        return [(slice(0, length), True)]
    starts = [i for i in range(length) if i == 0 or used[i] is not used[i - 1]]
    return [(slice(a, b), used[a]) for a, b in zip(starts, [*starts[1:], length], strict=True)]


@lang.compile_time
def _identity(op: str, dtype: DType) -> Any:
    if op in ("add", "multiply"):
        return int(op == "multiply")
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if op == "minimum" else np.iinfo(dtype).min
    if dtype.kind == "b":
        return op == "minimum"
    return math.inf if op == "minimum" else -math.inf


def _is_narrow_integer(dtype: DType) -> bool:
    return dtype.kind in "biu" and dtype.itemsize <= 2


def _masked(values: list[Any], used: Any) -> list[Any]:
    return values if used is None else [where(u, x, 0) for u, x in zip(used, values, strict=True)]


def _larger(a: Value, b: Value) -> Any:
    return lang.apply("fmax", a, b)


def _share(part: Value, count: Value) -> Any:
    return lang.approximate_divide(part, _larger(count, cast(1, count.dtype)))


def _times(x: Value, factor: float) -> Any:
    return x if factor == 1 else stretched(x, factor)


def _over(x: Value, count: Any) -> Any:
    return scaled.assembled([part / cast(count, part.dtype) for part in scaled.components(x)])
