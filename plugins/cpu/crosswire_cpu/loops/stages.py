"""The two functions of a phase: the parts of its parallel loop, and then its epilogue."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from crosswire.lang import ir
from crosswire.plugin.dtypes import int64, uint64
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.frame import Frame
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, maximum, minimum, where
from crosswire_cpu.device import target
from crosswire_cpu.loops import memory, primitives
from crosswire_cpu.loops.divergence import Divergence
from crosswire_cpu.loops.layout import Layout
from crosswire_cpu.loops.patience import STRIP, Patience
from crosswire_cpu.loops.writer import Writer

LONG_BODY = 150
"""Statements. Where masks are cheap, a longer body is written once, with one, and not twice."""


class _Stage:
    """A function whose words are a phase's parameters, a report, the totals and their count."""

    def __init__(self, layout: Layout, name: str) -> None:
        self.frame, self.phase = (frame := Frame(name, ())), (phase := layout.code.phase)
        frame.module.optimised = True
        self.code, values = frame.code, dict[ir.Node, Any]()
        for node, by_address in zip(phase.parameters, layout.by_address, strict=True):
            given: Any = (
                frame.pointer(node.dtype)
                if node.space or by_address
                else frame.word().to(node.dtype)
            )
            values[node] = given.load() if by_address else given
        report, self._totals, self.parts = frame.pointer(int64), frame.pointer(uint64), frame.word()
        self.patience = Patience(self.code, frame.words, layout.strip == 1)
        statements = ir.walk([*phase.epilogue, *[phase.loop] * bool(phase.loop)])  # type: ignore[list-item]
        changed = {
            s.args[0]
            for s in statements
            if isinstance(s, ir.Operation) and s.op != "load" and s.args
        }
        self.writer = partial(
            Writer, self.code, report, self.patience, set[ir.Node](phase.parameters) - changed
        )
        self.outer = self.writer(values)
        self.outer.body(phase.prelude)

    def total(self, number: int, part: Value, reduction: ir.Reduction) -> Pointer:
        return (self._totals + (self.parts * number + part)).view(reduction.total.dtype)

    def finish(self) -> Any:
        self.code.leave()
        return self.frame.module


def serial(layout: Layout, name: str) -> Any:
    stage = _Stage(layout, name)
    code, loop = stage.code, stage.phase.loop
    for number, each in enumerate(loop.reductions if loop else ()):
        total = stage.outer.values[each.total] = Variable(stage.outer.of(each.identity))
        with code.loop(0, stage.parts) as part:
            total.value = _joined(
                code, each.op, total.value, stage.total(number, part, each).load()
            )
    stage.outer.body(stage.phase.epilogue)
    return stage.finish()


def parallel(layout: Layout, name: str) -> Any:
    stage, lanes = _Stage(layout, name), layout.lanes
    code, frame, loop, outer = stage.code, stage.frame, stage.phase.loop, stage.outer
    assert loop is not None
    copies = []
    for node in [stage.phase.parameters[k] for k in layout.copied]:
        copies.append(
            (outer.values[node], copy := frame.workspace(node.dtype), length := frame.word())
        )
        outer.values[node] = copy
        with code.loop(0, length) as i:
            copy[i] = code.number(-0.0, node.dtype)
    extents = [outer.of(extent).to(int64) for extent in loop.extents]
    length = extents[layout.axis]
    in_row = (length + (lanes - 1)) // lanes
    vectors = math.prod(extents[: layout.axis], start=in_row)
    divergence = Divergence(
        loop.body, loop.counters[layout.axis], [r.partial for r in loop.reductions]
    )
    with code.loop(frame.start, frame.stop) as part:
        totals = [Variable(outer.of(each.identity).splat(lanes)) for each in loop.reductions]

        def iteration(
            outer_counters: list[Value], first: Value, width: int, count: Value | None
        ) -> None:
            writer = stage.writer(outer.values, lanes=lanes, divergence=divergence)
            writer.mask = frame.mask(count, lanes)
            writer.copies = {stage.phase.parameters[k] for k in layout.copied}
            own = loop.counters[layout.axis]
            writer.firsts[own] = first
            given = [*outer_counters, first.to(own.dtype) + code.counting(lanes, own.dtype)]
            _run(writer, loop, given, extents[layout.axis + 1 :], totals)

        share, more = vectors // stage.parts, vectors % stage.parts
        position, end = (share * n + minimum(n, more) for n in (part, part + 1))
        done = Variable(position)
        with code.repeat() as until:
            until(done.value >= end)
            row, skipped = done.value // in_row, done.value % in_row
            taken = minimum(minimum(in_row - skipped, end - done.value), layout.strip)
            counters: list[Value] = []
            for extent in extents[1 : layout.axis][::-1]:
                counters.insert(0, row % extent)
                row //= extent
            body = partial(iteration, [row, *counters][: layout.axis])
            first = skipped * lanes
            _sweep(frame, first, minimum(first + taken * lanes, length), lanes, loop, body)
            done.value += taken
            stage.patience.spend(taken * (STRIP // layout.strip))
        for number, (each, total) in enumerate(zip(loop.reductions, totals, strict=True)):
            value = total.value
            while value.lanes > 1:
                value = _joined(code, each.op, *value.halves())
            stage.total(number, part, each).store(value)
    for array, copy, size in copies:
        with code.loop(0, size) as i, code.when(copy[i] != 0):
            memory.update(code, "atomic_add", memory.Place(array, i, 1, None, 0), [copy[i]], True)
    return stage.finish()


def _sweep(
    frame: Frame, first: Value, last: Value, lanes: int, loop: ir.Parallel, body: Any
) -> None:
    if lanes > 1 and target.has("avx512bw") and len([*ir.walk(loop.body)]) > LONG_BODY:
        with frame.code.loop(first, last, lanes) as index:
            body(index, lanes, last - index)
    else:
        frame.sweep(first, last, lanes, 1, body)


def _run(
    writer: Writer,
    loop: ir.Parallel,
    counters: list[Value],
    inner: Sequence[Value],
    totals: list[Variable],
) -> None:
    """The body, inside a loop for each counter that comes after the one in vectors."""
    if inner:
        with writer.code.loop(0, inner[0]) as counter:
            return _run(writer, loop, [*counters, counter], inner[1:], totals)
    for node, value in zip(loop.counters, counters, strict=True):
        writer.values[node] = value.to(node.dtype)
    for each, total in zip(loop.reductions, totals, strict=True):
        writer.values[each.partial] = total.value
    writer.body(loop.body)
    for each, total in zip(loop.reductions, totals, strict=True):
        new = writer.of(each.updated)
        total.value = new if writer.mask is None else where(writer.mask, new, total.value)
    return None


def _joined(code: Code, op: str, a: Value, b: Value) -> Value:
    if op in ("minimum", "maximum"):
        return minimum(a, b) if op == "minimum" else maximum(a, b)
    return primitives.computed(code, op, a.dtype, [a, b])
