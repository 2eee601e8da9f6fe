"""Refuses a parallel loop in which an iteration visibly touches an element that another writes.

It accepts whatever it cannot tell. The reference device finds the other conflicts as they happen.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from crosswire.lang import ir
from crosswire.lang.loops.arrays import Access
from crosswire.lang.tracing import located

NEAR = 4
"""Iterations. Elements that lie further apart may both exist only in a loop that ends earlier."""

_Sum: TypeAlias = dict[ir.Node | None, int]
"""A sum of multiples of nodes. None stands for 1."""
_SIGNS = {"wrapping_add": 1, "wrapping_subtract": -1}
_ORDERINGS = ("less", "less_equal", "greater", "greater_equal")


class _Reach(NamedTuple):
    """The loop's counters that a value depends on: by arithmetic, and in any way."""

    direct: frozenset[ir.Node] = frozenset()
    any: frozenset[ir.Node] = frozenset()

    def __or__(self, other: "_Reach") -> "_Reach":
        return _Reach(self.direct | other.direct, self.any | other.any)


def check(body: ir.Body, accesses: Sequence[Access]) -> None:
    for statement in ir.walk(body):
        if isinstance(statement, ir.Parallel):
            _Loop(statement, accesses).check()


class _Loop:
    def __init__(self, loop: ir.Parallel, accesses: Sequence[Access]) -> None:
        self._extents = {
            counter: extent.value if isinstance(extent, ir.Constant) else None
            for counter, extent in zip(loop.counters, loop.extents, strict=True)
        }
        self._reach: dict[ir.Node, _Reach] = defaultdict(_Reach)
        for counter in self._extents:
            self._reach[counter] = _Reach(frozenset([counter]), frozenset([counter]))
        self._conditions: dict[ir.Statement, tuple[ir.Node, ...]] = {}
        for _ in range(2):  # The second time, the variables that loops carry are known.
            self._survey(loop.body, ())
        self._arrays: dict[ir.Node, list[Access]] = defaultdict(list)
        for access in accesses:
            base = access.array.pointer.base
            if access.marker in self._conditions and base not in self._conditions:
                self._arrays[base].append(access)

    def _survey(self, body: ir.Body, conditions: tuple[ir.Node, ...]) -> None:
        reach = self._reach
        for statement in body:
            self._conditions[statement] = conditions
            found = _Reach()
            for node in ir.operands(statement):
                found |= reach[node]
            if isinstance(statement, ir.Operation):
                if statement.op in ir.ATOMICS or statement.args[0].space == "private":
                    found = _Reach(frozenset(self._extents), frozenset(self._extents))
                elif statement.op == "load":
                    found = _Reach(any=found.any)
                reach[statement] = found
            elif isinstance(statement, ir.Assign):
                control = frozenset[ir.Node]().union(*[reach[test].any for test in conditions])
                for variable, value in statement.pairs:
                    reach[variable] |= reach[value] | _Reach(any=control)
            elif isinstance(statement, ir.Loop) and statement.range:
                # Its bounds may give each iteration a run of its own, as a sparse matrix's do.
                start = reach[statement.range.start].any
                reach[statement.range.counter] = _Reach(start, found.any)
            test = (statement.condition,) if isinstance(statement, ir.If) else ()
            for inner in ir.bodies(statement):
                self._survey(inner, conditions + test)
            if test and any(isinstance(part, ir.Exit) for part in ir.walk([statement])):
                conditions += test

    def check(self) -> None:
        for accesses in self._arrays.values():
            for write in accesses:
                if write.kind == "store":
                    self._check_shared_element(write, accesses)
                if write.kind != "load" and all(
                    map(self._is_plain, self._conditions[write.marker])
                ):
                    for other in accesses:
                        self._check_neighbour(write, other)

    def _check_shared_element(self, write: Access, accesses: list[Access]) -> None:
        reach, conditions, name = _Reach(), self._conditions[write.marker], write.array.name
        for index in write.indices:
            reach |= self._reach[index]
        singled = {c for test in conditions for c in self._singled_out(test)}
        several = {counter for counter, extent in self._extents.items() if extent != 1} - singled
        sums = list(map(_as_sum, write.indices))
        if several - reach.direct and any(
            other.kind == "load" and list(map(_as_sum, other.indices)) == sums for other in accesses
        ):
            raise located(
                f"several iterations of the parallel loop may update this element of {name} at "
                f"once: use atomic_add({name}, index, value), atomic_min or atomic_max",
                *write.place,
            )
        if several - reach.any and not any(self._reach[test].any for test in conditions):
            raise located(
                f"several iterations of the parallel loop write this element of {name}: index it "
                "by each counter of the loop, or reduce into a local and store that afterwards",
                *write.place,
            )

    def _singled_out(self, test: ir.Node) -> frozenset[ir.Node]:
        """The counters of which a condition may let only one value through."""
        if not isinstance(test, ir.Operation):
            return self._reach[test].direct
        if test.op in ("and", "or", "not"):
            return frozenset[ir.Node]().union(*map(self._singled_out, test.args))
        return frozenset() if test.op in _ORDERINGS else self._reach[test].direct

    def _is_plain(self, test: ir.Node) -> bool:
        """Whether a condition lets through neighbours, as a test for the edge of an array does."""
        if not self._reach[test].any:
            return True
        if isinstance(test, ir.Operation) and test.op in ("and", "or", "not"):
            return all(map(self._is_plain, test.args))
        if not isinstance(test, ir.Operation) or test.op not in (*_ORDERINGS, "not_equal"):
            return False
        terms = [term for arg in test.args for term in _as_sum(arg) if term]
        return all(term in self._extents or not self._reach[term].any for term in terms)

    def _check_neighbour(self, write: Access, other: Access) -> None:
        if other.kind == write.kind == "atomic":
            return
        distances: dict[ir.Node, int] = {}
        for a, b in zip(map(_as_sum, write.indices), map(_as_sum, other.indices), strict=True):
            apart = a.pop(None, 0) - b.pop(None, 0)
            varying = [term for term in a if term and self._reach[term].any]
            if a != b or (apart and not varying):
                return
            if len(varying) == 1 and varying[0] in self._extents:
                distance, rest = divmod(apart, a[varying[0]])
                reaches = abs(distance) < (self._extents[varying[0]] or NEAR + 1)
                if rest or not reaches or distances.setdefault(varying[0], distance) != distance:
                    return
        if any(distances.values()) and all(map(self._is_plain, self._conditions[other.marker])):
            name = write.array.name
            raise located(
                f"this iteration of the parallel loop touches an element of {name} that another "
                "writes: write to a second array, or use range() if the order matters",
                *other.place,
            )


def _as_sum(node: ir.Node) -> _Sum:
    if isinstance(node, ir.Constant):
        return {None: int(node.value)} if node.value and node.dtype.kind != "f" else {}
    if not isinstance(node, ir.Operation) or node.op not in (*_SIGNS, "wrapping_multiply"):
        return {node: 1}
    a, b = map(_as_sum, node.args)
    if node.op in _SIGNS:
        terms = {term: a.get(term, 0) + _SIGNS[node.op] * b.get(term, 0) for term in a | b}
        return {term: factor for term, factor in terms.items() if factor}
    for factor, rest in (a, b), (b, a):
        if list(factor) == [None]:
            return {term: count * factor[None] for term, count in rest.items()}
    return {node: 1}
