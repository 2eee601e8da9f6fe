"""Traces a parallel loop. A local from outside that the loop assigns must be a reduction."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from crosswire.lang import control, ir, library
from crosswire.lang.builder import current
from crosswire.lang.complexes import make_complex
from crosswire.lang.control import Range, Refusal
from crosswire.lang.conversions import cast, typed
from crosswire.lang.elementwise import apply, where
from crosswire.lang.state import Locals, Unusable, content
from crosswire.lang.values import Type, Value, is_number, literal, primitive, promoted, type_of
from crosswire.plugin import DType, dtypes
from crosswire.plugin.dtypes import bool_, float32, float64, int64, uint64

_REFUSALS = (
    Refusal("break", "a parallel loop has no order to 'break' from: use 'continue', or range()"),
    Refusal("return", "a parallel loop cannot 'return': reduce into a local, and return that"),
)
_BITWISE = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}


def joined(op: str, a: Value, b: Value) -> Any:
    """Two values of one dtype, joined as an `ir.Reduction` says."""
    return primitive(op, a, b) if op in ("min", "max") else apply(_BITWISE.get(op, op), a, b)


def reduced_type(op: str, term: Type) -> Type:
    """What a term makes of its reduction's type. Sums and products of integers have 64 bits."""
    if op not in ("add", "multiply") or term.dtype.kind not in "biu":
        return term
    return Type(uint64 if term.dtype.kind == "u" else int64, term.weak)


class Accumulator(Unusable):
    """Stands for such a local in the loop. All that can be done with it is to join a term to it."""

    def __init__(self, name: str, op: str, type: Type, parts: tuple[Value, ...]) -> None:
        super().__init__(
            f"{name!r} would be carried from one iteration of a parallel loop to the next: only a "
            f"reduction may be, as in {name} += x or {name} = max({name}, x). Give {name!r} a new "
            "value at the top of the loop, or use range()"
        )
        self.name, self.op, self.type, self.parts = name, op, type, parts

    def taken_apart(self) -> tuple[Any, ...]:
        return (Accumulator, self.name), self.parts, lambda new: self._with(tuple(new))

    def reduces(self, op: str, term: Any) -> Accumulator:
        builder: Any = current()
        wanted = promoted(self.type, reduced_type(op, type_of(term)))
        if wanted.dtype.kind not in (
            "biu" if op in _BITWISE else "biufVc" if op == "add" else "biufV"
        ):
            raise TypeError(f"a parallel loop cannot reduce {wanted.dtype} in this way")
        if not builder.note_reduction(self.name, op, wanted):
            self.refuse()
        if (op, wanted) != (self.op, self.type):  # The next trace will start with these.
            return self
        terms = _parts(typed(term, self.type), self.parts[0].dtype)
        if len(terms) == len(self.parts):
            return self._with(tuple(map(partial(_joined_term, op), self.parts, terms)))
        pairs = map(_compensated, self.parts[::2], self.parts[1::2], terms)
        return self._with(tuple([part for pair in pairs for part in pair]))

    def _with(self, parts: tuple[Value, ...]) -> Accumulator:
        return Accumulator(self.name, self.op, self.type, parts)

    def __sub__(self, term: Any) -> Accumulator:
        return self.reduces(
            "add", apply("negative", typed(term, reduced_type("add", type_of(term))))
        )


for _name, _op in {"add": "add", "mul": "multiply", "and": "and", "or": "or", "xor": "xor"}.items():
    for _method in f"__{_name}__", f"__r{_name}__":
        setattr(Accumulator, _method, lambda self, term, op=_op: self.reduces(op, term))


def _joined_term(op: str, total: Value, term: Value) -> Any:
    if op in ("min", "max") and total.kind == "f":  # A processor has one instruction for this.
        return where(term < total if op == "min" else term > total, term, total)
    return cast(joined(op, total, term), total.dtype)


def _compensated(total: Value, error: Value, term: Value) -> tuple[Any, Any]:
    """Kahan's sum, for a device without float64. ``error`` is yet to be added."""
    corrected = term + error
    new = total + corrected
    return new, where(apply("isfinite", new), corrected - (new - total), 0)


def _parts(value: Value, dtype: DType) -> list[Value]:
    return [
        cast(part, dtype) for part in ([value.real, value.imag] if value.kind == "c" else [value])
    ]


def _identities(op: str, dtype: DType) -> list[Value]:
    """What each real part of a worker's total starts at, in the dtype that it is kept in."""
    real, count = dtypes.widened(dtypes.real_of(dtype)), 2 if dtype.kind == "c" else 1
    if op in ("add", "multiply") and real == float32:
        real = float64 if current().target.float64 else real
        count *= 2 if real == float32 and op == "add" else 1
    if op in ("min", "minimum", "max", "maximum"):
        info: Any = np.iinfo(real) if real.kind in "iu" else None
        ends = (
            (info.min, info.max)
            if info
            else (False, True)
            if real == bool_
            else (-math.inf, math.inf)
        )
        return [literal(ends[op.startswith("min")], real)]
    return [literal({"multiply": 1, "and": -1}.get(op, -0.0), real)] * count


def _finished(op: str, first: Any, totals: list[Value], wanted: Type) -> Any:
    """The local after the loop, from its value before and the workers' totals."""
    firsts = _parts(typed(first, wanted), totals[0].dtype)
    if len(totals) > len(firsts):
        totals = [a + b for a, b in zip(totals[::2], totals[1::2], strict=True)]
    parts = list(map(partial(_joined_term, op), firsts, totals))
    return typed(make_complex(*parts) if parts[1:] else parts[0], wanted)


@dataclass(frozen=True)
class ParallelLoop:
    """What ``parallel`` gives in a kernel."""

    ranges: tuple[Range, ...]

    def __iter__(self) -> Any:
        raise TypeError("parallel() must be what a 'for' statement loops over")

    def trace_loop(self, body: Callable[[Any], None], assigned: tuple[str, ...]) -> None:
        builder: Any = current()
        if builder.in_parallel:
            with control.labels(_REFUSALS[1]):
                return self._in_turn(body, assigned, ())
        scope, extents = (
            Locals(body),
            [cast(apply("maximum", r.stop, 0), int64) for r in self.ranges],
        )
        counters = [ir.Variable(int64) for _ in extents]
        statement = ir.Parallel(counters, [extent.node for extent in extents])
        entry, cells = scope.snapshot(), dict(zip(scope.names, scope.cells, strict=False))
        own = {name: cells[name] for name in assigned}
        before = {name: content(cell) for name, cell in own.items() if is_number(content(cell))}
        with builder.parallel(body.__code__.co_firstlineno) as site:
            starts = {
                name: _start(name, value, *site.reduction(name)) for name, value in before.items()
            }
            for name, cell in own.items():
                cell.cell_contents = starts[name][0] if name in starts else _private(name)
            numbers = [Value(int64, counter, weak=True) for counter in counters]
            with control.labels(*_REFUSALS):
                run = partial(control.block, "continue", lambda: body(self.index(numbers)), body)
                # If every path raises, the end is never reached, and nothing is reduced.
                ends = {name: content(cell) for name, cell in own.items()}
                statement.body = control.traced(
                    run, lambda: ends.update({name: content(cell) for name, cell in own.items()})
                )
        builder.body.append(statement)
        scope.restore(entry)
        for name, cell in own.items():
            end = ends[name]
            if isinstance(end, Accumulator) and end.name == name and end.op:
                reductions = _reductions(end, *starts[name])
                statement.reductions += reductions
                totals = [Value(each.total.dtype, each.total) for each in reductions]
                cell.cell_contents = builder.bind(
                    name, _finished(end.op, before[name], totals, end.type)
                )
            elif isinstance(end, Accumulator) and end.name == name:
                continue
            else:
                cell.cell_contents = _private(name)
        return None

    def index(self, numbers: list[Any]) -> Any:
        index = tuple(
            [each.item(number) for each, number in zip(self.ranges, numbers, strict=True)]
        )
        return index if index[1:] else index[0]

    def _in_turn(
        self, body: Callable[[Any], None], assigned: tuple[str, ...], outer: tuple[Any, ...]
    ) -> None:
        """A parallel loop inside another is an ordinary one."""

        def step(number: Any) -> None:
            if len(numbers := (*outer, number)) < len(self.ranges):
                return self._in_turn(body, assigned, numbers)
            with control.labels(_REFUSALS[0]):
                return body(self.index([*numbers]))

        control.counting(Range(0, self.ranges[len(outer)].stop), step, assigned)


def parallel(*ranges: Any) -> ParallelLoop:
    if not ranges:
        raise TypeError("parallel() needs at least one length or range")
    counted = []
    for each in ranges:
        numbers = None if hasattr(type(each), "as_range") else library.as_range(each)
        if numbers is None and not (is_number(each) and type_of(each).dtype.kind in "iu"):
            raise TypeError("parallel() takes integers and ranges, as in parallel(*x.shape)")
        counted.append((numbers or Range(0, typed(each, Type(int64, True)))).counted())
    return ParallelLoop(tuple(counted))


def _private(name: str) -> Unusable:
    return Unusable(
        f"each iteration of the parallel loop has its own {name!r}, so it has no value here: store "
        f"it in an array, or reduce it, as in {name} += x, {name} |= x or {name} = max({name}, x)"
    )


def _start(name: str, first: Any, op: str, wanted: Type | None) -> tuple[Accumulator, list[Value]]:
    wanted = promoted(type_of(first), wanted or type_of(first))
    identities = _identities(op, wanted.dtype) if op else []
    parts = tuple([Value(each.dtype, ir.Variable(each.dtype, name=name)) for each in identities])
    return Accumulator(name, op, wanted, parts), identities


def _reductions(
    end: Accumulator, start: Accumulator, identities: list[Value]
) -> list[ir.Reduction]:
    parts: Any = zip(identities, start.parts, end.parts, strict=True)
    return [
        ir.Reduction(
            end.op, identity.node, first.node, last.node, ir.Variable(first.dtype, name=end.name)
        )
        for identity, first, last in parts
    ]
