"""Straight-line programs: what one elementwise or row kernel computes.

A single ``add``, a softmax and a chain that ``jit`` has fused are all programs, so one kernel
generator serves them all.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from crosswire.plugin.dtypes import DType

ROW_REDUCTIONS = frozenset({"sum", "mean", "prod", "min", "max"})


class Step(NamedTuple):
    """One op on earlier values, rounded to ``dtype``.

    ``op`` is an elementwise op, whose arguments have one dtype (but for the condition of
    ``where``), as casts are steps of their own (``astype``). Or it is one of `ROW_REDUCTIONS`,
    which reduces along the call's ``axis`` and gives every element of the row that result. Or it
    has no arguments: ``index`` is the element's row-major position in the call's shape, and
    ``constant`` is ``value``.
    """

    op: str
    args: tuple[int, ...]
    dtype: DType
    value: int | float = 0


@dataclass(frozen=True)
class Program:
    """Values are numbered: first the inputs, then the steps. It holds no shape or stride."""

    inputs: tuple[DType, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.inputs, self.steps, self.outputs))

    @cached_property
    def dtypes(self) -> tuple[DType, ...]:
        """The dtype of each value."""
        return (*self.inputs, *(step.dtype for step in self.steps))

    @cached_property
    def reduces(self) -> bool:
        """Whether any step is a row reduction."""
        return any(step.op in ROW_REDUCTIONS for step in self.steps)

    @cached_property
    def counts(self) -> bool:
        """Whether any step is the element's position."""
        return any(step.op == "index" for step in self.steps)

    @cached_property
    def per_row(self) -> frozenset[int]:
        """The steps that are the same all along a row: reductions, and what is made of those."""
        found: set[int] = set()
        for value, step in self.numbered():
            if step.op in ROW_REDUCTIONS or (step.op != "index" and found.issuperset(step.args)):
                found.add(value)
        return frozenset(found)

    @cached_property
    def passes(self) -> tuple[tuple[int, ...], ...]:
        """The reductions, grouped by the earliest walk along the row that can compute them."""
        depth = [0] * len(self.inputs)
        groups: dict[int, list[int]] = {}
        for value, step in self.numbered():
            reduces = step.op in ROW_REDUCTIONS
            depth.append(max((depth[arg] for arg in step.args), default=0) + reduces)
            if reduces:
                groups.setdefault(depth[value], []).append(value)
        return tuple(tuple(groups[level]) for level in sorted(groups))

    def needed(self, targets: Iterable[int], known: Iterable[int] = ()) -> list[int]:
        """The inputs and steps, in order, that give ``targets`` from the ``known`` values."""
        wanted, have = set(targets), set(known)
        for value, step in reversed(list(self.numbered())):
            if value in wanted and value not in have:
                wanted.update(step.args)
        return sorted(wanted - have)

    def step(self, value: int) -> Step:
        """The step that gives a value which is not an input."""
        return self.steps[value - len(self.inputs)]

    def numbered(self) -> Iterable[tuple[int, Step]]:
        """Each step with the number of its value."""
        return enumerate(self.steps, len(self.inputs))


class Builder:
    """Writes a `Program` step by step. Each method returns the number of a value."""

    def __init__(self, inputs: Iterable[DType]) -> None:
        self._inputs = tuple(inputs)
        self._steps: list[Step] = []

    def dtype(self, value: int) -> DType:
        count = len(self._inputs)
        return self._inputs[value] if value < count else self._steps[value - count].dtype

    def add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._inputs) + len(self._steps) - 1

    def __call__(self, op: str, *args: int, dtype: DType | None = None) -> int:
        """Apply ``op``. The result has the dtype of the last argument, unless one is given."""
        return self.add(Step(op, args, self.dtype(args[-1]) if dtype is None else dtype))

    def constant(self, value: float, dtype: DType) -> int:
        return self.add(Step("constant", (), dtype, value))

    def cast(self, value: int, dtype: DType) -> int:
        return value if self.dtype(value) == dtype else self("astype", value, dtype=dtype)

    def finish(self, *outputs: int) -> Program:
        return Program(self._inputs, tuple(self._steps), outputs)
