"""The running state of each reduction, in generated code."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeAlias

import numpy as np

from crosswire.plugin import DType, Program, Step, dtypes
from crosswire_cpu.common import scaled
from crosswire_cpu.common.code import Code
from crosswire_cpu.common.operations import cast
from crosswire_cpu.common.values import Value, maximum, minimum, where

State: TypeAlias = tuple[Value, ...]

COMBINE: dict[str, Callable[[Value, Value], Value]] = {
    "sum": operator.add,
    "mean": operator.add,
    "prod": operator.mul,
    "min": minimum,
    "max": maximum,
}
SEARCHES = ("argmin", "argmax")
"""Steps that only this plugin's own programs have. They give a position along the row."""
REDUCTIONS = frozenset({*COMBINE, *SEARCHES})


class Accumulator:
    """A few values are joined in their own dtype, and such parts in a total, which may be wider."""

    def __init__(self, code: Code, program: Program, number: int) -> None:
        self.code, self.step = code, program.step(number)
        self.argument = self.step.args[0]
        self.part: tuple[DType, ...] = (dtypes.widened(self.step.dtype),)
        self.position_dtype = self.step.dtype if self.step.op in SEARCHES else dtypes.int64
        piles_up = self.step.op in ("sum", "mean") and self.part[0].kind == "f"
        self.total: tuple[DType, ...] = (dtypes.float64,) if piles_up else self.part

    def start(self, fields: Sequence[DType], lanes: int) -> State:
        """The state of no values, as a `part` or a `total`."""
        first, *others = fields
        numbers = [self.code.number(identity(self.step.op, first), first)]
        return tuple(n.splat(lanes) for n in numbers + [self.code.number(0, d) for d in others])

    def of(self, x: Value, position: Value, mask: Value | None = None) -> State:
        """The part that holds one value in each lane, or none outside the mask."""
        x = x.to(self.part[0])
        x = x if mask is None else where(mask, x, identity(self.step.op, x.dtype))
        return (x, *[position.to(dtype).splat(x.lanes) for dtype in self.part[1:]])

    def join(self, earlier: State, later: State) -> State:
        """Both, in the dtypes of the first."""
        return (COMBINE[self.step.op](earlier[0], later[0].to(earlier[0].dtype)),)

    def join_unordered(self, a: State, b: State) -> State:
        """Both, whichever came first in the row."""
        return self.join(a, b)

    def joined(self, parts: Sequence[State]) -> State:
        """The parts of a whole short row, in order, for its `result`."""
        return reduce(self.join, parts)

    def narrowed(self, state: State, lanes: int) -> State:
        """The lanes of a longer vector, folded onto its first ones."""
        if state[0].lanes == lanes:
            return state
        low, high = zip(*[field.halves() for field in state], strict=True)
        return self.join(self.narrowed(low, lanes), self.narrowed(high, lanes))

    def collapsed(self, state: State) -> State:
        """All the lanes as one."""
        while state[0].lanes > 1:
            state = self.join_unordered(*zip(*[field.halves() for field in state], strict=True))
        return state

    def grouped(self, state: State, size: int) -> State:
        """One lane for each run of ``size`` lanes."""
        while size > 1:
            ways, lanes = size if size % 2 else 2, state[0].lanes
            picked = [tuple(f.shuffle(range(k, lanes, ways)) for f in state) for k in range(ways)]
            state, size = reduce(self.join, picked), size // ways
        return state

    def saturated(self, state: State) -> Value:
        """For a reduction that `saturates`, whether no further value can change it."""
        opposite = "min" if self.step.op == "max" else "max"
        return (state[0] == identity(opposite, self.step.dtype)).any()

    def result(self, state: State, count: Value) -> Value:
        """The step's value, for rows of ``count`` elements."""
        return cast(state[0] / count if self.step.op == "mean" else state[-1], self.step.dtype)


class Search(Accumulator):
    """The best value so far and its position. A NaN is best, and of equals, the first."""

    def __init__(self, code: Code, program: Program, number: int) -> None:
        super().__init__(code, program, number)
        self.part = self.total = dtypes.widened(program.dtypes[self.argument]), self.step.dtype

    def join(self, earlier: State, later: State) -> State:
        return _chosen(self._beats(later[0], earlier[0]), later, earlier)

    def join_unordered(self, a: State, b: State) -> State:
        wins = self._beats(b[0], a[0]) | (~self._beats(a[0], b[0]) & (b[1] < a[1]))
        return _chosen(wins, b, a)

    def _beats(self, new: Value, old: Value) -> Value:
        return ~(new <= old if self.step.op == "argmax" else new >= old) & (old == old)


class Product(Accumulator):
    """A product of floats, as a mantissa and an exponent."""

    ROOM = 4
    """The factors that a mantissa can take before it must be normalised, subnormal ones too."""

    def __init__(self, code: Code, program: Program, number: int) -> None:
        super().__init__(code, program, number)
        self.part = self.part[0], scaled.signed(self.part[0])
        self.total = dtypes.float64, dtypes.int64

    def of(self, x: Value, position: Value, mask: Value | None = None) -> State:
        x = x.to(self.part[0])
        return scaled.split(x if mask is None else where(mask, x, 1))

    def join(self, earlier: State, later: State) -> State:
        return self._normal(self._times(earlier, later))

    def narrowed(self, state: State, lanes: int) -> State:
        factors = 1
        while state[0].lanes > lanes:
            if factors == self.ROOM:
                state, factors = self._normal(state), 1
            halves = zip(*[field.halves() for field in state], strict=True)
            state, factors = self._times(*halves), 2 * factors
        return state

    def join_unordered(self, a: State, b: State) -> State:
        """The lanes of one vector, which are normalised and few."""
        return self._times(a, b)

    def joined(self, parts: Sequence[State]) -> State:
        state = parts[0]
        for count, part in enumerate(parts[1:], 1):
            state = self._times(state if count % self.ROOM else self._normal(state), part)
        return state

    def grouped(self, state: State, size: int) -> State:
        lanes = state[0].lanes
        columns = [tuple(f.shuffle(range(k, lanes, size)) for f in state) for k in range(size)]
        return self.joined(columns)

    def result(self, state: State, count: Value) -> Value:
        mantissa, exponent = self._normal(state)
        first, second = scaled.powers(exponent, mantissa.dtype)
        return cast(mantissa * first * second, self.step.dtype)

    def _times(self, a: State, b: State) -> State:
        return a[0] * b[0].to(a[0].dtype), a[1] + b[1].to(a[1].dtype)

    def _normal(self, state: State) -> State:
        mantissa, exponent = scaled.split(state[0])
        return mantissa, state[1] + exponent


def accumulator(code: Code, program: Program, number: int) -> Accumulator:
    """What computes a reduction step."""
    step = program.step(number)
    multiplies = step.op == "prod" and dtypes.kind(step.dtype) == "f"
    kind = Product if multiplies else Search if step.op in SEARCHES else Accumulator
    return kind(code, program, number)


def saturates(step: Step) -> bool:
    """Whether a reduction often reaches a value that nothing changes, as ``any`` and ``all`` do."""
    return step.dtype in (dtypes.bool_, dtypes.uint8) and step.op in ("min", "max")


def identity(op: str, dtype: DType) -> float:
    """The value that leaves a reduction as it is."""
    if not op.endswith(("min", "max")):
        return op == "prod"
    least = op.endswith("max")
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if least else np.iinfo(dtype).max
    return not least if dtype.kind == "b" else -np.inf if least else np.inf


def _chosen(mask: Value, yes: State, no: State) -> State:
    return tuple(where(mask, a, b) for a, b in zip(yes, no, strict=True))
