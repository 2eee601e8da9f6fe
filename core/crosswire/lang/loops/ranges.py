"""Finds the range of every integer of a kernel, given those of its sizes and numbers.

That shows which indices need no check, which divisions have no special case, and which 64-bit
integers fit in 32 bits. It takes a fraction of a millisecond, so it is done for each new size, and
the kernel is compiled again only if the `Facts` differ.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import numpy as np

from crosswire.lang import ir
from crosswire.plugin import DType
from crosswire.plugin.dtypes import int32, int64

Interval: TypeAlias = tuple[int, int]
"""The least value and the greatest."""
_Refined: TypeAlias = dict[ir.Node, Interval]

UNKNOWN_TRIPS = 32
"""What the estimate of work assumes of a loop whose length depends on the data."""
VAST = 2**60
"""A bound that is this high says only that nothing is known."""
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
_NEGATED = {"less": "greater_equal", "less_equal": "greater", "equal": "not_equal"}
_NEGATED |= {b: a for a, b in _NEGATED.items()}
_COSTS = dict.fromkeys(ir.MATH - {"abs", "fma", "floor", "ceil", "trunc", "rint"}, 20)
_COSTS |= dict.fromkeys(["divide", "modulo", "floor_divide", "remainder", "sqrt", *ir.ATOMICS], 8)


@dataclass
class Facts:
    """What holds in one call."""

    narrow: set[ir.Node] = field(default_factory=set)
    """The 64-bit values that fit in 32 bits, and the ops whose operands all do."""
    cases: dict[ir.Node, str] = field(default_factory=dict)
    """By op: ``exact`` if it cannot wrap, or has ordinary operands; ``near`` for a remainder that
    one step finds; and for ``index``, those of ``negative`` and ``outside`` that can happen."""
    extents: dict[ir.Parallel, list[Interval] | None] = field(default_factory=dict)
    """None for a loop whose extents depend on the data."""
    work: dict[ir.Statement, float] = field(default_factory=dict)
    """Roughly how many operations a statement takes, or one iteration of a parallel loop."""
    open_ended: set[ir.Statement] = field(default_factory=set)
    """The loops whose work is a guess."""

    def key(self) -> tuple[frozenset[object], ...]:
        """What generated code depends on."""
        return frozenset(self.narrow), frozenset(self.cases.items())


@cache
def whole(dtype: DType) -> Interval:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def points(sizes: Mapping[ir.Node, int]) -> dict[ir.Node, Interval]:
    return {node: (size, size) for node, size in sizes.items()}


def analyse(body: ir.Body, parameters: Mapping[ir.Node, Interval]) -> Facts:
    analysis = _Analysis(parameters)
    analysis.body(body, {})
    for node, interval in analysis.values.items():
        if not isinstance(node, ir.Operation) and node.dtype == int64 and _fits(interval):
            analysis.facts.narrow.add(node)
    return analysis.facts


def _fits(interval: Interval, dtype: DType = int32) -> bool:
    low, high = whole(dtype)
    return low <= interval[0] and interval[1] <= high


def _union(a: Interval | None, b: Interval) -> Interval:
    return b if a is None else (min(a[0], b[0]), max(a[1], b[1]))


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    values = [function(x, y) for x in a for y in b]
    return min(values), max(values)


def _bitwise(op: str, a: Interval, b: Interval) -> Interval | None:
    if op == "and":
        return (
            (0, min([high for low, high in (a, b) if low >= 0])) if max(a[0], b[0]) >= 0 else None
        )
    return (0, (1 << max(a[1], b[1]).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None


_RULES: dict[str, Callable[..., Interval | None]] = {
    "add": lambda a, b: (a[0] + b[0], a[1] + b[1]),
    "subtract": lambda a, b: (a[0] - b[1], a[1] - b[0]),
    "multiply": lambda a, b: _corners(int.__mul__, a, b),
    "min": lambda a, b: (min(a[0], b[0]), min(a[1], b[1])),
    "max": lambda a, b: (max(a[0], b[0]), max(a[1], b[1])),
    "not": lambda a: (~a[1], ~a[0]),
    "cast": lambda a: a,
    "floor_divide": lambda a, b: _corners(int.__floordiv__, a, b) if b[0] > 0 else None,
    "remainder": lambda a, b: (0, max(b[1] - 1, 0)) if b[0] >= 0 else None,
    "shift_left": lambda a, b: _corners(int.__lshift__, a, b) if 0 <= b[0] <= b[1] < 31 else None,
    "shift_right": lambda a, b: _corners(int.__rshift__, a, b) if 0 <= b[0] <= b[1] < 31 else None,
    "index": lambda i, n: (
        (0, max(n[1] - 1, 0)) if i[0] < 0 or i[0] >= n[1] else (i[0], min(i[1], n[1] - 1))
    ),
    **{op: lambda a, b, op=op: _bitwise(op, a, b) for op in ("and", "or", "xor")},
}


class _Analysis:
    """``refined`` holds what the conditions on the present path add to `values`."""

    def __init__(self, parameters: Mapping[ir.Node, Interval]) -> None:
        self.values: dict[ir.Node, Interval] = dict(parameters)
        self.facts = Facts()
        self._next: dict[ir.Node, Interval | None] = {}
        """For each variable that a running loop carries, what the present pass has assigned."""
        self._paths: dict[ir.Node, list[tuple[ir.Node, _Refined]]] = {}
        """For each boolean that a branch gives: its value on each path, and what holds there."""

    def of(self, node: ir.Node, refined: _Refined) -> Interval:
        if isinstance(node, ir.Constant):
            return int(node.value), int(node.value)
        return refined.get(node) or self.values.get(node) or whole(node.dtype)

    def body(self, body: ir.Body, refined: _Refined) -> tuple[_Refined | None, float]:
        """What holds at its end, or None if it ends in a jump; and its work."""
        work, fresh = 0.0, set[ir.Node]()
        for statement in body:
            cost = 0.0
            if isinstance(statement, ir.Operation):
                self._operation(statement, refined)
                cost = _COSTS.get(statement.op, 1)
            elif isinstance(statement, ir.Variable):
                fresh.add(statement)
                if _is_whole(statement):
                    self.values[statement], self._paths[statement] = (0, 0), []
                continue
            elif isinstance(statement, ir.Assign):
                self._assign(statement, refined, fresh)
            elif isinstance(statement, ir.Exit):
                return None, work
            elif isinstance(statement, ir.If):
                after, cost = self._if(statement, refined)
                if after is None:
                    return None, work + cost
                refined = after
            elif isinstance(statement, ir.Loop):
                cost = self._loop(statement, refined)
            elif isinstance(statement, ir.Parallel):
                cost = self._parallel(statement, refined)
            elif isinstance(statement, ir.Block):
                cost = self.body(statement.body, refined)[1]
            self.facts.work[statement] = cost
            work, fresh = work + cost, set()
        return refined, work

    def _operation(self, node: ir.Operation, refined: _Refined) -> None:
        facts, op = self.facts, node.op.removeprefix("wrapping_")
        facts.narrow.discard(node)
        facts.cases.pop(node, None)
        if not all(map(_is_whole, node.args)):
            if _is_whole(node):
                self.values[node] = whole(node.dtype)
            return
        args = [self.of(arg, refined) for arg in node.args]
        if op == "select":
            args[1:] = [
                self.of(arg, self._given(node.args[0], holds, refined))
                for arg, holds in zip(node.args[1:], (True, False), strict=True)
            ]
        exact: Interval | None = (0, 1)
        if node.dtype.kind in "iu":
            rule = _RULES.get(op)
            exact = _union(*args[1:]) if op == "select" else rule(*args) if rule else None
            exact = exact if exact and _fits(exact, node.dtype) else None
            self.values[node] = exact or whole(node.dtype)
        if exact and _fits(exact) and all(map(_fits, args[:1] if op == "cast" else args)):
            facts.narrow.add(node)
        if case := _case(op, args, exact):
            facts.cases[node] = case

    def _assign(self, statement: ir.Assign, refined: _Refined, fresh: set[ir.Node]) -> None:
        new = [(v, self.of(value, refined)) for v, value in statement.pairs if _is_whole(v)]
        for variable, value in statement.pairs:
            if variable in fresh or variable in self._next:
                self._paths.pop(variable, None)
            elif variable.dtype.kind == "b" and variable in self._paths:
                self._paths[variable].append((value, refined))
        for variable, interval in new:
            if variable in self._next:
                self._next[variable] = _union(self._next[variable], interval)
            else:
                before = None if variable in fresh else self.values[variable]
                self.values[variable] = _union(before, interval)

    def _if(self, statement: ir.If, refined: _Refined) -> tuple[_Refined | None, float]:
        (a, first), (b, second) = (
            self.body(arm, self._given(statement.condition, holds, refined))
            for arm, holds in zip(ir.bodies(statement), (True, False), strict=True)
        )
        return b if a is None else a if b is None else refined, max(first, second)

    def _given(self, test: ir.Node, holds: bool, refined: _Refined) -> _Refined:
        """What is known where a condition has this value."""
        if not isinstance(test, ir.Operation):
            # As for `a and b`, where only one path gives true.
            ways = [way for way in self._paths.get(test, ()) if self.of(way[0], {}) != (0, 0)]
            if holds and len(ways) == 1:
                return self._given(ways[0][0], True, refined | ways[0][1])
            return refined
        if test.op == "not":
            return self._given(test.args[0], not holds, refined)
        if test.op == ("and" if holds else "or"):
            return self._given(test.args[1], holds, self._given(test.args[0], holds, refined))
        if test.op not in _NEGATED or test.args[0].dtype.kind not in "iu":
            return refined
        op, (x, y) = test.op if holds else _NEGATED[test.op], test.args
        op, x, y = (_MIRRORED[op], y, x) if op in _MIRRORED else (op, x, y)
        a, b = self.of(x, refined), self.of(y, refined)
        if op == "equal":
            a = b = max(a[0], b[0]), min(a[1], b[1])
        elif op == "not_equal":
            a, b = _without(a, b), _without(b, a)
        else:
            gap = op == "less"
            a, b = (a[0], min(a[1], b[1] - gap)), (max(b[0], a[0] + gap), b[1])
        return refined | {node: new for node, new in ((x, a), (y, b)) if new[0] <= new[1]}

    def _parallel(self, loop: ir.Parallel, refined: _Refined) -> float:
        extents = [self.of(extent, refined) for extent in loop.extents]
        for counter, (_, high) in zip(loop.counters, extents, strict=True):
            self.values[counter] = 0, max(high - 1, 0)
        vague = any(map(reads_data, loop.extents)) or max(high for _, high in extents) > VAST
        self.facts.extents[loop] = None if vague else extents
        return self.body(loop.body, refined)[1]

    def _loop(self, loop: ir.Loop, refined: _Refined) -> float:
        trips: float = UNKNOWN_TRIPS
        self.facts.open_ended.add(loop)
        if counted := loop.range:
            start, stop, step = (self.of(node, refined) for node in ir.operands(loop))
            if step[0] > 0:
                inside = start[0], max(start[0], stop[1] - 1)
            else:
                inside = min(stop[0] + 1, start[1]), start[1]
            refined = refined | {counted.counter: inside}
            # The counter also takes the first value that ends the loop.
            self.values[counted.counter] = _union(_union(start, stop), _RULES["add"](inside, step))  # type: ignore[arg-type]
            if _fits(inside) and not any(map(reads_data, ir.operands(loop))):
                trips = min(inside[1] - inside[0] + 1, 1 << 24) / abs(step[0])
                self.facts.open_ended.remove(loop)
        entry = {variable: self.values[variable] for variable in _carried(loop, self._next)}
        assumed, narrowed = entry, False
        while True:
            self.values |= assumed
            self._next |= dict.fromkeys(entry)
            work = self.body(loop.body, refined)[1]
            found = {v: _union(self._next.pop(v), entry[v]) for v in entry}
            if narrowed or found == assumed:
                return work * trips
            # Once nothing grows, what was found is a bound too, and a tighter one.
            wider = {v: _widened(assumed[v], found[v], v.dtype) for v in entry}
            narrowed = wider == assumed
            assumed = found if narrowed else wider


def _case(op: str, args: list[Interval], exact: Interval | None) -> str:
    if op == "index":
        (low, high), (length, _) = args
        return "negative " * (low < 0) + "outside" * (low < -length or high >= length) or "exact"
    if op in ("floor_divide", "remainder"):
        (low, high), (least, _) = args
        if op == "remainder" and least > 0 and -least <= low and high < 2 * least:
            return "near"
        return "exact" if low >= 0 and least > 0 else ""
    return "exact" if exact and op in ("add", "subtract", "multiply") else ""


def _is_whole(node: ir.Node) -> bool:
    return node.dtype.kind in "biu" and not node.space


def _without(a: Interval, b: Interval) -> Interval:
    return (a[0] + (a[0] == b[0]), a[1] - (a[1] == b[0])) if b[0] == b[1] else a


def _widened(old: Interval, new: Interval, dtype: DType) -> Interval:
    low, high = whole(dtype)
    return low if new[0] < old[0] else old[0], high if new[1] > old[1] else old[1]


def _carried(loop: ir.Loop, outer: Mapping[ir.Node, object]) -> list[ir.Node]:
    """The integers that a loop assigns and does not declare, but for those of a loop around it."""
    statements = list(ir.walk(loop.body))
    assigned = {v: None for s in statements if isinstance(s, ir.Assign) for v, _ in s.pairs}
    own = {statement for statement in statements if isinstance(statement, ir.Variable)}
    return [v for v in assigned if v not in own and v not in outer and _is_whole(v)]


def reads_data(node: ir.Node) -> bool:
    """Whether a value is computed from an element of an array."""
    if not isinstance(node, ir.Operation):
        return False
    return node.op in ir.PINNED or any(map(reads_data, node.args))
