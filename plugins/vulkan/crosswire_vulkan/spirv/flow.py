"""Branches and loops. The IR's variables are the function's, which a driver keeps in registers.

SPIR-V can leave only the innermost loop. A block is a loop of one pass, and an exit to a target
further out sets a flag, which is tested after each loop on the way there.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from crosswire.lang import ir
from crosswire.lang.conversions import unsigned
from crosswire.plugin.dtypes import bool_
from crosswire_vulkan.spirv.arithmetic import Arithmetic
from crosswire_vulkan.spirv.module import BOOL, Code, type_of

MOST_UNROLLED = 2048
"""The statements that the passes of a loop may have together, when they are written out."""


@dataclass
class _Open:
    """A loop that is being written. Its flags are cleared at the line ``start``."""

    target: ir.Block | ir.Loop
    merge: str
    again: str
    start: int
    flags: dict[bool, str] = field(default_factory=dict)
    crossing: dict[tuple[Any, bool], None] = field(default_factory=dict)
    """The exits that lead out of it, to a target further out."""


class Flow(ABC):
    """Each statement's method says whether control can reach the next."""

    def __init__(self, code: Code) -> None:
        self.code, self.arithmetic = code, Arithmetic(code)
        self.results: dict[ir.Node, Any] = {}
        self.outermost: set[ir.Block] = set()
        """The blocks whose exits return."""
        self.postponed: list[Callable[[], None]] = []
        """What is written late: ahead of ``await_copies`` or an exit, or as a pass ends."""
        self._open: list[_Open] = []

    @abstractmethod
    def operation(self, node: ir.Operation | ir.Buffer) -> Any:
        """What `value` is to give for it."""

    def value(self, node: ir.Node) -> Any:
        if isinstance(node, ir.Constant):
            return self.code.constant(node.value, node.dtype)
        if isinstance(node, ir.Variable):
            return self.code.emit("Load", type_of(node.dtype), self.results[node])
        return self.results[node]

    def body(self, body: ir.Body, is_arm: bool = False) -> bool:
        first = len(self.postponed)
        for statement in body:
            if self.postponed[first:] and any(map(_is_deadline, ir.walk([statement]))):
                self._catch_up(first)
            self.code.hint = _identifier(getattr(statement, "name", ""))
            if isinstance(statement, ir.Operation | ir.Buffer):
                self.results[statement] = self.operation(statement)
            elif not getattr(self, f"_{type(statement).__name__.lower()}")(statement):
                return False
        if not is_arm:
            self._catch_up(first)
        return True

    def _catch_up(self, first: int) -> None:
        for write in self.postponed[first:]:
            write()
        del self.postponed[first:]

    def _variable(self, variable: ir.Variable, first: str = "") -> bool:
        self.results[variable] = own = self.code.variable(type_of(variable.dtype))
        self.code.say("Store", own, first or self.code.constant(0, variable.dtype))
        return True

    def _assign(self, statement: ir.Assign) -> bool:
        values = [self._as(variable, node) for variable, node in statement.pairs]
        for (variable, _), value in zip(statement.pairs, values, strict=True):
            self.code.say("Store", self.results[variable], value)
        return True

    def _as(self, model: ir.Node, node: ir.Node) -> str:
        return self.arithmetic.cast(model.dtype, node.dtype, self.value(node))

    def _if(self, statement: ir.If) -> bool:
        code, test = self.code, self.value(statement.condition)
        merge, arms = code.fresh("merge"), ir.bodies(statement)
        labels = [code.fresh("then"), code.fresh("else") if statement.otherwise else merge]
        code.say("SelectionMerge", merge, "None")
        code.say("BranchConditional", test, *labels)
        goes_on = merge in labels
        for label, arm in zip(labels, arms, strict=True):
            if label != merge:
                code.label(label)
                if self.body(arm, is_arm=True):
                    code.say("Branch", merge)
                    goes_on = True
        code.label(merge)
        if not goes_on:
            code.say("Unreachable")
        return goes_on

    def _block(self, block: ir.Block) -> bool:
        if block in self.outermost or not _is_left(block):
            return self.body(block.body)
        return self._repeat(block, "None")

    def _loop(self, loop: ir.Loop) -> bool:
        if not (counted := loop.range):
            return self._repeat(loop, "None")
        self._variable(counted.counter, self._as(counted.counter, counted.start))
        bounds = [node.value for node in ir.operands(loop) if isinstance(node, ir.Constant)]
        if loop.unroll < 2 or not self.code.abilities.unrolls:
            return self._repeat(loop, "DontUnroll" if loop.unroll else "None")
        if len(bounds) == 3 and len(range(*map(int, bounds))) <= loop.unroll:
            return self._repeat(loop, "Unroll")
        # A driver may ignore a request to unroll in part, so the passes are written out here.
        if not _is_left(loop) and loop.unroll * len([*ir.walk(loop.body)]) <= MOST_UNROLLED:
            self._repeat(loop, "DontUnroll", loop.unroll)
        return self._repeat(loop, "DontUnroll")

    def _repeat(self, target: ir.Block | ir.Loop, control: str, passes: int = 1) -> bool:
        code, counted = self.code, target.range if isinstance(target, ir.Loop) else None
        header, first, again, merge = map(code.fresh, ("loop", "first", "again", "done"))
        code.say("Branch", header)
        code.label(header)
        code.say("LoopMerge", merge, again, control)
        code.say("Branch", first)
        code.label(first)
        if counted:
            test = self._has_passes(counted, passes)
            code.say("BranchConditional", test, inside := code.fresh("body"), merge)
            code.label(inside)
        self._open.append(own := _Open(target, merge, again, len(code.lines)))
        code.lines.append("")
        for left in reversed(range(passes)):
            if not self.body(target.body):
                break
            if counted and left:
                self._advance(counted)
        else:
            code.say("Branch", again)
        self._open.pop()
        clear = [f"OpStore {flag} {code.constant(False, bool_)}" for flag in own.flags.values()]
        code.lines[own.start] = "\n".join(clear)
        code.label(again)
        if isinstance(target, ir.Block):
            code.say("BranchConditional", code.constant(False, bool_), header, merge)
        else:
            if counted:
                self._advance(counted)
            code.say("Branch", header)
        code.label(merge)
        for outer, is_again in own.crossing:
            with code.when(code.emit("Load", BOOL, self._flag(outer, is_again))):
                self._exit(ir.Exit(outer, is_again))
        return True

    def _has_passes(self, counted: ir.Range, passes: int) -> str:
        dtype, apply = counted.counter.dtype, self.arithmetic.apply
        ends = [self.value(counted.counter), self._as(counted.counter, counted.stop)]
        down = isinstance(counted.step, ir.Constant) and counted.step.value < 0
        low, high = ends[::-1] if down else ends
        test = apply("less", bool_, dtype, low, high)
        if passes == 1:
            return test
        word, steps = unsigned(dtype), self.code.constant((passes - 1) * (-1) ** down, dtype)
        needed = apply("multiply", word, word, self._as(counted.counter, counted.step), steps)
        enough = apply("less", bool_, word, needed, apply("subtract", word, word, high, low))
        return apply("and", bool_, bool_, test, enough)

    def _advance(self, counted: ir.Range) -> None:
        counter = counted.counter
        now, step = self.value(counter), self._as(counter, counted.step)
        following = self.arithmetic.apply("add", counter.dtype, counter.dtype, now, step)
        self.code.say("Store", self.results[counter], following)

    def _exit(self, statement: ir.Exit) -> bool:
        code, target, again = self.code, statement.target, statement.again
        if target in self.outermost:
            code.say("Return")
        elif (inner := self._open[-1]).target is target:
            code.say("Branch", inner.again if again else inner.merge)
        else:
            code.say("Store", self._flag(target, again), code.constant(True, bool_))
            inner.crossing[target, again] = None
            code.say("Branch", inner.merge)
        return False

    def _flag(self, target: object, again: bool) -> str:
        flags = next(each.flags for each in self._open if each.target is target)
        if again not in flags:
            flags[again] = self.code.variable(BOOL, "leaving")
        return flags[again]


def _is_deadline(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Exit) or getattr(statement, "op", "") == "await_copies"


def _is_left(target: ir.Block | ir.Loop) -> bool:
    return any(isinstance(each, ir.Exit) and each.target is target for each in ir.walk(target.body))


@lru_cache(maxsize=4096)
def _identifier(name: str) -> str:
    return re.sub(r"[^0-9A-Za-z]+", "_", name).strip("_")
