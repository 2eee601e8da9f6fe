"""Writes statements of the kernel language as LLVM, for one iteration or a vector of them.

In a vector, a branch that lanes take differently runs both arms, each under a mask, and a loop runs
until its last lane has left. Code is skipped when none of its lanes is running, so a uniform value
can always be computed as a scalar.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from crosswire.lang import ir
from crosswire.lang.loops.ranges import reads_data
from crosswire.plugin.dtypes import bool_, int64
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, minimum, where
from crosswire_cpu.loops import memory, primitives
from crosswire_cpu.loops.divergence import Divergence
from crosswire_cpu.loops.patience import STRIP, Patience

OUT_OF_RANGE = 2
"""The status of a stage in which an index was."""


@dataclass
class _Target:
    """Where the exits of a block or a loop lead: to a label, or to a mask of waiting lanes."""

    after: Any
    again: Any = None


class Writer:
    """``values`` has what statements read from outside. ``mask`` is None while all lanes run."""

    def __init__(
        self,
        code: Code,
        report: Pointer,
        patience: Patience,
        constant: set[ir.Node],
        values: dict[ir.Node, Any],
        lanes: int = 1,
        divergence: Divergence | None = None,
    ) -> None:
        self.code, self.values, self.lanes = code, dict(values), lanes
        self.firsts: dict[ir.Node, Value] = {}
        """Of each value with a stride, that of the first lane, in 64 bits."""
        self.mask: Value | None = None
        self.copies: set[ir.Node] = set()
        """The pointers to memory that no other thread updates."""
        self.streams: set[ir.Node] = set()
        """The pointers to arrays that no near cache holds."""
        self._report, self._patience, self._constant = report, patience, constant
        self._divergence = divergence if lanes > 1 else None
        self._targets: dict[object, _Target] = {}
        self._end: Any = None
        """What to do when no lane is left in the present body."""

    def of(self, node: ir.Node) -> Any:
        if isinstance(node, ir.Constant):
            return self.code.number(node.value, node.dtype)
        value = self.values[node]
        return value.value if isinstance(value, Variable) else value

    def body(self, body: ir.Body) -> bool:
        """False if it ends in a jump, after which nothing may be written."""
        return all(getattr(self, f"_{type(s).__name__.lower()}")(s) is not False for s in body)

    def _varies(self, node: ir.Node) -> bool:
        return self._divergence is not None and not self._divergence.is_uniform(node)

    def _parts(self, statement: object) -> bool:
        return self._divergence is not None and self._divergence.parts(statement)

    def _running(self) -> Value:
        return self.code.number(True, bool_).splat(self.lanes) if self.mask is None else self.mask

    def _among_running(self, condition: Value) -> Value:
        # A choice, as the lanes that are not running may hold poison.
        return (
            condition.splat(self.lanes) if self.mask is None else where(self.mask, condition, False)
        )

    def _new_mask(self) -> Variable:
        return Variable(self.code.number(False, bool_).splat(self.lanes))

    def _variable(self, node: ir.Variable) -> None:
        zero = self.code.number(0, node.dtype)
        self.values[node] = Variable(zero.splat(self.lanes) if self._varies(node) else zero)

    def _buffer(self, node: ir.Buffer) -> None:
        self.values[node] = self.code.stack(node.length * self.lanes, node.dtype)

    def _assign(self, statement: ir.Assign) -> None:
        new = [self.of(value) for _, value in statement.pairs]
        for (node, _), value in zip(statement.pairs, new, strict=True):
            variable = self.values[node]
            masked = self.mask is not None and self._varies(node)
            variable.value = where(self.mask, value, variable.value) if masked else value  # type: ignore[arg-type]

    def _branching(
        self, run: Callable[[], bool], mask: Value | None, left: Variable | None
    ) -> None:
        """Write a body that ends at the next label. The lanes that reach its end join ``left``."""
        builder, outer = self.code.builder, (self.mask, self._end)
        self.mask, self._end = mask, builder.append_basic_block()
        if run():
            if left:
                left.value |= self._running()
            builder.branch(self._end)
        builder.position_at_end(self._end)
        self.mask, self._end = outer

    def _go_on(self, left: Variable | None) -> None:
        """Continue with the lanes that have come through a statement, if there are any."""
        if left:
            self.mask, builder = left.value, self.code.builder
            builder.cbranch(self.mask.any().raw, onward := builder.append_basic_block(), self._end)
            builder.position_at_end(onward)

    def _loses_lanes(self, statement: ir.Statement) -> bool:
        """Whether some lanes may leave through a statement to wait further out."""
        inside = {*ir.walk([statement])}
        exits = [each for each in inside if isinstance(each, ir.Exit)]
        return any(each.target not in inside and self._parts(each.target) for each in exits)

    def _if(self, statement: ir.If) -> None:
        test, left = (
            self.of(statement.condition),
            self._new_mask() if self._loses_lanes(statement) else None,
        )
        for arm, condition in zip(ir.bodies(statement), (test, ~test), strict=True):
            mask = self._among_running(condition) if self._parts(statement) else self.mask
            taken = mask.any() if mask is not None and self._parts(statement) else condition
            if arm or left:
                with self.code.when(taken):
                    self._branching(lambda arm=arm: self.body(arm), mask, left)  # type: ignore[misc]
        self._go_on(left)

    def _exit(self, statement: ir.Exit) -> bool:
        target = self._targets[statement.target]
        place = target.again if statement.again else target.after
        if isinstance(place, Variable):
            place.value |= self._running()
        self.code.builder.branch(self._end if isinstance(place, Variable) else place)
        return False

    def _block(self, block: ir.Block) -> None:
        builder = self.code.builder
        if not self._parts(block):
            self._targets[block] = _Target(after := builder.append_basic_block())
            if self.body(block.body):
                builder.branch(after)
            return builder.position_at_end(after)
        self._targets[block] = _Target(left := self._new_mask())
        self._branching(lambda: self.body(block.body), self.mask, left)
        return self._go_on(left if self._loses_lanes(block) else None)

    def _loop(self, loop: ir.Loop) -> None:
        if self._parts(loop):
            return self._parting_loop(loop)
        builder = self.code.builder
        after = builder.append_basic_block()

        def one_pass() -> None:
            self._targets[loop] = _Target(after, again := builder.append_basic_block())
            if self.body(loop.body):
                builder.branch(again)
            builder.position_at_end(again)

        if loop.range:
            self._count(loop.range, one_pass)
        else:
            with self.code.repeat():
                one_pass()
                self._patience.spend(1)
        builder.branch(after)
        return builder.position_at_end(after)

    def _count(self, counted: ir.Range, one_pass: Callable[[], None]) -> None:
        """A long loop runs in strips, so that the inner one has no exit to keep it from vectors."""
        code, bounds = self.code, (counted.start, counted.stop, counted.step)
        start, stop, step = (self.of(node).to(int64) for node in bounds)
        distance = start - stop if _is_downward(counted) else stop - start
        trips = where(distance > 0, (distance - 1) // abs(step) + 1, 0)

        def passes(first: Value | int, last: Value) -> None:
            with code.loop(first, last) as number:
                self.values[counted.counter] = (start + number * step).to(counted.counter.dtype)
                one_pass()

        if self._patience.long or counted.counter.dtype == int64:
            with code.loop(0, trips, STRIP) as first:
                passes(first, last := minimum(trips - first, STRIP) + first)
                self._patience.spend(last - first)
        else:
            passes(0, trips)
            if any(map(reads_data, bounds)):
                self._patience.spend(trips)

    def _parting_loop(self, loop: ir.Loop) -> None:
        code, counted, outer = self.code, loop.range, self.mask
        left, again, looping = self._new_mask(), self._new_mask(), Variable(self._running())
        self._targets[loop] = _Target(left, again)
        if counted:
            start = self.of(counted.start)
            counter = Variable(start.splat(self.lanes) if self._varies(counted.counter) else start)
        with code.repeat() as until:
            mask = looping.value
            if counted:
                self.values[counted.counter], stop = counter.value, self.of(counted.stop)
                inside = counter.value > stop if _is_downward(counted) else counter.value < stop
                left.value |= where(mask, ~inside, False)
                mask = where(mask, inside, False)
            until(~mask.any())
            again.value = code.number(False, bool_)
            self._branching(lambda: self.body(loop.body), mask, again)
            looping.value = again.value
            if counted:
                counter.value += self.of(counted.step)
            self._patience.spend(1)
        self.mask = outer
        self._go_on(left if self._loses_lanes(loop) else None)

    def _operation(self, node: ir.Operation) -> None:
        code, op = self.code, node.op
        if op == "fail":
            self._fail(node)
            return
        if op in ("load", "store") or op in ir.ATOMICS:
            self.values[node] = self._access(node)
            return
        args = [self.of(arg) for arg in node.args]
        if op == "component":
            result = args[0][node.args[1].value]  # type: ignore[attr-defined]
        elif op == "offset":
            result = memory.moved(args[0], args[1]).view(node.dtype)
        elif op == "address":
            result = memory.address(args[0])
        else:
            divides = op in ("divide", "modulo") and node.dtype.kind != "f"
            if divides and self.mask is not None and args[1].lanes > 1:
                args[1] = where(self.mask, args[1], 1)
            result = primitives.computed(code, op, node.dtype, args)
            if self.lanes == 1 and op in ("add", "subtract", "multiply") and node.dtype.kind == "i":
                result.raw.flags.append("nsw")
        self.values[node] = result
        if self._divergence and self._divergence.stride(node):
            self.firsts[node] = primitives.computed(code, op, int64, [*map(self._first, node.args)])

    def _first(self, node: ir.Node) -> Value:
        return self.firsts[node] if self._varies(node) else self.of(node).to(int64)

    def _place(self, node: ir.Operation) -> memory.Place:
        (base, index), lanes, shape = node.args[:2], self.lanes, self._divergence
        pointer = self.of(base)
        if shape is None:
            return memory.Place(pointer, self.of(index), 1, None, 0)
        if base.space == "private":  # The lanes' arrays interleave.
            at, own = self.of(index) * lanes, self.code.counting(lanes, index.dtype)
            varies = self._varies(index)
            return memory.Place(
                pointer, at + own if varies else at, lanes, self.mask, None if varies else 1
            )
        stride = shape.stride(index)
        has_records = stride and self.mask is None and node.count > 1
        is_strided = has_records or memory.is_worth_a_stride(stride)
        if self._varies(base) or node.op in ir.ATOMICS or not is_strided:
            near = index in shape.consecutive and not self._varies(base)
            return memory.Place(pointer, self.of(index), lanes, self.mask, None, near)
        return memory.Place(pointer, self._first(index), lanes, self.mask, stride)

    def _access(self, node: ir.Operation) -> Any:
        code, place, base = self.code, self._place(node), node.args[0]
        values = [self.of(arg) for arg in node.args[2:]]
        if node.op in ir.ATOMICS:
            return memory.update(code, node.op, place, values, shared=base not in self.copies)
        if base.space == "private" and place.stride == 1:
            # Whole vectors, which LLVM can keep in registers.
            old = place.first().load(self.lanes)
            if values:
                place.first().store(where(self._running(), values[0], old))
            return old
        if values:
            return memory.store(code, place, values)
        if base in self.streams:
            memory.prefetch(place)
        parts = memory.load(code, place, node.count)
        for part in parts if base in self._constant and place.stride == 0 else ():
            part.raw.set_metadata("invariant.load", code.builder.module.add_metadata([]))
        return parts if node.count > 1 else parts[0]

    def _fail(self, node: ir.Operation) -> None:
        code = self.code
        lane = 0 if self.mask is None else memory.first_lane(memory.lane_bits(self.mask))
        for k, arg in enumerate(node.args):
            self._report[k] = self.of(arg).lane(lane)
        code.leave(OUT_OF_RANGE)
        code.builder.position_at_end(code.builder.append_basic_block())


def _is_downward(counted: ir.Range) -> bool:
    return isinstance(counted.step, ir.Constant) and counted.step.value < 0
