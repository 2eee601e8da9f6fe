"""Traces branches, loops and the jumps out of them.

A ``break``, ``continue`` or ``return`` is an exception. It unwinds Python as far as its target, or
to the end of the traced body that it stands in, where it becomes an `ir.Exit`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from types import CellType
from typing import Any, NamedTuple, NoReturn

from crosswire.lang import ir, state
from crosswire.lang.builder import current, hide
from crosswire.lang.conversions import cast, typed
from crosswire.lang.state import UNBOUND, Locals, Snapshot
from crosswire.lang.values import Type, Value, known, promoted, select, type_of
from crosswire.plugin import dtypes

MOST_SPECULATED = 12
"""A branch with up to this many cheap operations becomes a choice between their results."""
MOST_UNROLLED = 256
"""Items of a row, or of a range of values, that a comprehension or an unpacking may take."""


class Path(NamedTuple):
    """A body that ends by going to some place, and the locals as it does."""

    body: ir.Body
    snapshot: Snapshot


class Label:
    """A place that jumps lead to. ``kind`` is the keyword that jumps there."""

    def __init__(self, kind: str, exit: ir.Exit, find: Callable[[], Locals]) -> None:
        self.kind, self.exit, self._find = kind, exit, find
        self.paths: list[Path] = []
        self.result = CellType()
        """For ``return``, its value."""

    @cached_property
    def locals(self) -> Locals:
        found = self._find()
        if self.kind == "return":
            found.add("result", self.result)
        return found

    def arrive(self, by_exit: bool = True) -> None:
        """End the present body with a jump here."""
        body = current().body
        self.paths.append(Path(body, self.locals.snapshot()))
        if by_exit:
            body.append(ir.Exit(self.exit.target, self.exit.again))


class Jump(BaseException):
    """Without a label, it says that no path gets here, as all have jumped."""

    def __init__(self, label: Label | None) -> None:
        self.label = label


@dataclass(frozen=True)
class Range:
    """A ``range`` whose bounds may be a kernel's values. ``item`` maps each number of it."""

    start: Any
    stop: Any
    step: Any = 1
    unroll: int = 0
    item: Callable[[Any], Any] = lambda number: number

    def __iter__(self) -> Iterator[Any]:
        if len(range(self.start, self.stop, self.step)) > MOST_UNROLLED:
            raise TypeError(f"only a 'for' statement can go through over {MOST_UNROLLED} items")
        return self.items()

    def items(self) -> Iterator[Any]:
        """Those of a range whose bounds are known."""
        return map(self.item, range(self.start, self.stop, self.step))

    def counted(self) -> Range:
        """The same items, from a range that counts 0, 1, 2 and so on."""
        start, step = self.start, self.step
        if known(step) == 1:
            length = self.stop - start
        else:
            sign, size = (step > 0) * 2 - 1, abs(step)
            length = ((self.stop - start) * sign + size - 1) // size
        return Range(0, length, 1, self.unroll, lambda number: self.item(start + number * step))

    def __reversed__(self) -> Range:
        plain = self if known(self.step) == 1 else self.counted()
        return Range(plain.stop - 1, plain.start - 1, -1, self.unroll, plain.item)


def jump(kind: str, value: Any = None) -> NoReturn:
    label = next(label for label in reversed(current().jumps) if label.kind == kind)
    if isinstance(label, Refusal):
        raise TypeError(label.reason)
    label.result.cell_contents = value
    raise Jump(label)


class Refusal(NamedTuple):
    """Takes the place of a label that may not be jumped to."""

    kind: str
    reason: str


@contextmanager
def labels(*new: Label | Refusal) -> Iterator[None]:
    jumps = current().jumps
    jumps += new
    try:
        yield
    finally:
        del jumps[-len(new) :]


def traced(run: Callable[[], object], end: Callable[[], None]) -> ir.Body:
    """The body that ``run`` adds. ``end`` is called inside it, unless it ends in a jump."""
    with current().nested() as body:
        try:
            run()
        except Jump as found:
            if found.label:
                found.label.arrive()
        else:
            end()
    return body


def truth(x: Any) -> Any:
    """A Python boolean where that is known, and else a boolean value."""
    if isinstance(x, Value) and known(x) is None:
        return cast(x, dtypes.bool_)
    return bool(x)


def branch(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """Run one of two functions, and give its result."""
    condition = truth(test)
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    builder, scope, result, paths = current(), Locals(then, otherwise), CellType(), []
    scope.add("result", result)
    before, arms = scope.snapshot(), []
    builder.require_visible(condition.node)
    for arm in then, otherwise:
        scope.restore(before)
        arms.append(
            traced(
                partial(_into, result, arm),
                lambda: paths.append(Path(builder.body, scope.snapshot())),
            )
        )
    statements = [*arms[0], *arms[1]]
    if len(statements) <= MOST_SPECULATED and all(map(ir.is_speculable, statements)) and paths[1:]:
        hide(statements, False)
        builder.body += statements
        a, b = (path.snapshot for path in paths)
        scope.restore(state.chosen(scope.join(a, b), a, b, partial(select, condition)))
    else:
        _meet(scope, paths, ir.If(condition.node, *arms))
    return result.cell_contents


def _into(result: CellType, run: Callable[[], Any]) -> None:
    result.cell_contents = run()


def _meet(scope: Locals, paths: list[Path], statement: ir.Statement) -> None:
    """Add a statement, after which the locals are those of whichever path was taken in it."""
    body = current().body
    if not paths:
        body.append(statement)
        raise Jump(None)
    first, *others = [path.snapshot for path in paths]
    joined = scope.declared(state.escaping(scope.join(first, *others)), body)
    assign(joined, paths)
    body.append(statement)
    scope.restore(joined)


def assign(joined: Snapshot, paths: list[Path]) -> None:
    """Have each path give the variables of ``joined`` their values."""
    builder = current()
    for path in paths:
        with builder.reopened(path.body):
            if pairs := state.assignments(joined, path.snapshot):
                builder.body.append(ir.Assign(pairs))


def block(kind: str, run: Callable[[], Any], *reaching: Any) -> Any:
    """Run a function that a jump of this kind may leave early, and give the value of ``return``."""
    builder, node = current(), ir.Block()
    label, start = Label(kind, ir.Exit(node), partial(Locals, run, *reaching)), len(builder.body)
    last: Label | None = label
    try:
        with labels(label):
            run()
            label.result.cell_contents = None
    except Jump as found:
        if not label.paths and found.label is not label:
            raise
        last = found.label
    if not label.paths:
        return label.result.cell_contents
    node.body, builder.body[start:] = builder.body[start:], []
    if last:
        with builder.reopened(node.body):
            last.arrive(by_exit=last is not label)
    hide(node.body)
    _meet(label.locals, label.paths, node)
    return label.result.cell_contents


def unrolled(items: Any, body: Callable[[Any], None]) -> None:
    def run() -> None:
        for item in items:
            block("continue", partial(body, item), body)

    block("break", run, body)


def counting(numbers: Range, body: Callable[[Any], None], assigned: tuple[str, ...]) -> None:
    """Trace a loop over a range."""
    if known(numbers.step) == 0:
        raise ValueError("range() arg 3 must not be zero")
    if known(numbers.step) is None and current().checked:
        numbers = numbers.counted()
    bounds = numbers.start, numbers.stop, numbers.step
    types = [type_of(bound) for bound in bounds]
    if any(each.dtype.kind not in "biu" for each in types):
        raise TypeError("range() takes integers")
    own = promoted(*types, type_of(0))
    own = (
        type_of(0) if current().checked else Type(dtypes.promote(own.dtype, dtypes.int8), own.weak)
    )
    counter = ir.Variable(own.dtype)
    nodes = [typed(bound, own).node for bound in bounds]
    current().require_visible(*nodes)
    item = Value(own.dtype, counter, weak=own.weak)
    statement = ir.Loop(ir.Range(counter, *nodes), unroll=numbers.unroll)
    looping(statement, lambda: body(numbers.item(item)), Locals(body), assigned)


def looping(
    statement: ir.Loop, run: Callable[[], None], scope: Locals, assigned: tuple[str, ...]
) -> None:
    """Trace a body again and again, until the variables that it carries keep their types."""
    builder, entry = current(), scope.snapshot()
    carried = [
        state.varying(value) if name in assigned else value
        for name, value in zip(scope.names, entry, strict=True)
    ]
    while True:
        declarations: ir.Body = []
        inside = scope.declared(carried, declarations)
        scope.restore(inside)
        again = Label("continue", ir.Exit(statement, again=True), lambda: scope)
        out = Label("break", ir.Exit(statement), lambda: scope)
        with labels(again, out):
            statement.body = traced(run, partial(again.arrive, by_exit=False))
        paths = again.paths + out.paths
        after = scope.join(carried, *[path.snapshot for path in paths])
        wider = [old if old is UNBOUND else new for old, new in zip(carried, after, strict=True)]
        if all(old is new for old, new in zip(carried, wider, strict=True)):
            break
        carried = wider
        forget(statement.body)
    # A name that gets its first value in the loop keeps its last one afterwards.
    hide(declarations + ([statement.range.counter] if statement.range else []))
    fresh = state.escaping(
        [new if old is UNBOUND else None for old, new in zip(inside, after, strict=True)]
    )
    ends = [new if old is UNBOUND else old for old, new in zip(inside, fresh, strict=True)]
    hide(declarations, False)
    ends = scope.declared(ends, declarations)
    builder.body += declarations
    if pairs := state.assignments(inside, entry):
        builder.body.append(ir.Assign(pairs))
    assign(ends, paths)
    builder.body.append(statement)
    scope.restore(ends)
    if not statement.range and not out.paths:
        raise Jump(None)


def forget(body: ir.Body) -> None:
    """Drop the jumps that a discarded body made to the labels around it."""
    inner = {id(body), *[id(part) for statement in ir.walk(body) for part in ir.bodies(statement)]}
    for label in current().jumps:
        if isinstance(label, Label):
            label.paths = [path for path in label.paths if id(path.body) not in inner]
