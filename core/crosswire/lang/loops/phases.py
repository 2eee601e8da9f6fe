"""Cuts a kernel into phases, each of which a backend can run with one or two launches.

A phase has at most one parallel loop. The host runs the branches and loops that enclose one. Values
pass from phase to phase through the ``state``, a scratch array of 64-bit words, unless they can be
computed again.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from crosswire.lang import control, ir
from crosswire.lang.builder import Builder, constant
from crosswire.lang.folding import can_evaluate
from crosswire.lang.loops.copying import Copier
from crosswire.lang.pointers import Pointer
from crosswire.lang.pruning import pruned
from crosswire.lang.values import Value, literal
from crosswire.plugin.dtypes import bool_, int64, uint64

FAILED, EXIT, FIRST_VALUE = range(3)
"""Words of the state: whether an index was out of range, and which exit a phase has taken."""


@dataclass(eq=False, repr=False)
class Phase:
    """``prelude`` has no effects. Every worker of ``loop`` runs it, and so does the one worker that
    runs ``epilogue`` once they have all finished. After a ``fail`` the epilogue need not run.

    Each of ``parameters`` stands for the entry of ``sources`` in its place: a parameter of the
    kernel, its state, or the counter of a loop on the host.
    """

    name: str
    parameters: list[ir.Parameter]
    sources: list[ir.Node]
    prelude: ir.Body
    loop: ir.Parallel | None
    epilogue: ir.Body
    statements: ir.Body
    """The statements of the kernel that it was made from."""
    exits: list[ir.Exit]
    """If the word `EXIT` is not 0 afterwards, the host takes the exit of that number."""

    @cached_property
    def may_fail(self) -> bool:
        """Whether any check is left in it."""
        everything = ir.walk([*self.prelude, *[self.loop][: bool(self.loop)], *self.epilogue])  # type: ignore[list-item]
        return any(getattr(statement, "op", "") == "fail" for statement in everything)


class HostStatement(NamedTuple):
    """An `ir.If`, `ir.Block`, `ir.Loop` or `ir.Exit` that the host runs, with its bodies."""

    statement: Any
    bodies: tuple[list[Any], ...]


Step: TypeAlias = Phase | HostStatement


@dataclass(eq=False)
class Phases:
    steps: list[Step]
    state: ir.Parameter
    words: dict[ir.Node, int] = field(default_factory=dict)
    """Where each value that is kept lies in the state."""
    counters: list[ir.Node] = field(default_factory=list)
    """Those of the loops on the host."""
    guarded: bool = False
    """Whether the word `FAILED` is in use."""

    def __iter__(self) -> Iterator[Phase]:
        return _phases(self.steps)


def most_words(body: ir.Body) -> int:
    """An upper bound on the size of the state."""
    count = FIRST_VALUE
    for statement in body:
        count += _words(statement) + len(getattr(statement, "reductions", ()))
        if not isinstance(statement, ir.Parallel):
            count += sum(map(most_words, ir.bodies(statement)))
    return count


def _words(node: Any) -> int:
    return -(-node.length * node.dtype.itemsize // 8) if isinstance(node, ir.Buffer) else 1


def _phases(steps: list[Any]) -> Iterator[Any]:
    for step in steps:
        if isinstance(step, HostStatement):
            for body in step.bodies:
                yield from _phases(body)
        else:
            yield step


class Cutter:
    """``constant`` has the pointers that the kernel never writes through."""

    def __init__(self, function: ir.Function, constant: set[ir.Node], target: ir.Target) -> None:
        self._function, self.target, self._constant = function, target, constant
        self.first_word = 0
        self._on_host: set[object] = set()
        """The blocks and loops that the host runs."""
        self._read_by_host: set[ir.Node] = set()
        self.result = Phases([], ir.Parameter(uint64, name="state", space="global"))

    def waits(self) -> bool:
        """Whether the host must read the state to run the kernel."""
        pieces = _phases(self._pieces(self._function.body))
        return any(map(self._exits, pieces)) or bool(self._read_by_host)

    def cut(self, first_word: int) -> Phases:
        """The state starts at this word of its array."""
        result, self.first_word = self.result, first_word
        pieces = self._pieces(self._function.body)
        users: dict[ir.Node, set[int]] = defaultdict(set)
        serial = list(_phases(pieces))
        for piece in serial:
            for node in self._mentioned(piece):
                users[node].add(id(piece))
        word = FIRST_VALUE
        for node in {**users, **dict.fromkeys(self._read_by_host)}:
            if len(users[node]) > 1 or node in self._read_by_host:
                result.words[node] = word
                word += _words(node)
        waits = any(map(self._exits, serial)) or bool(self._read_by_host)
        # A later phase trusts the ranges of values that a failed one would have left unwritten.
        early = [s for piece in serial[:-1] for s in piece if not isinstance(s, ir.Parallel)]
        result.guarded = _can_fail(self._function.body if waits else early)
        result.steps = self._steps(pieces)
        if result.guarded:
            result.steps.insert(0, _PhaseWriter(self).clearing(self._function.name))
        return result

    def _pieces(self, body: ir.Body) -> list[Any]:
        """Lists of statements, each for one phase, and what the host runs between them."""
        pieces: list[Any] = [[]]
        for statement in body:
            if isinstance(statement, ir.Parallel):
                pieces.append([statement])
            elif self._is_for_host(statement):
                self._on_host.add(statement)
                self._read_by_host.update(*map(self._unknown_to_host, ir.operands(statement)))
                if isinstance(statement, ir.Loop) and statement.range:
                    self.result.counters.append(statement.range.counter)
                bodies = tuple(map(self._pieces, ir.bodies(statement)))
                pieces += [HostStatement(statement, bodies), []]
            else:
                pieces[-1].append(statement)
        # A piece of values that can all be computed again is left to those who need them.
        return [p for p in pieces if isinstance(p, HostStatement) or not all(map(self._is_idle, p))]

    def _is_idle(self, statement: ir.Statement) -> bool:
        return self.is_repeatable(statement) and statement not in self._read_by_host

    def _is_for_host(self, statement: ir.Statement) -> bool:
        if any(isinstance(part, ir.Parallel) for part in ir.walk([statement])):
            return True
        if isinstance(statement, ir.If) and self._unknown_to_host(statement.condition):
            return False
        return isinstance(statement, ir.If | ir.Exit) and bool(self._exits([statement]))

    def _exits(self, piece: ir.Body) -> list[ir.Exit]:
        return [s for s in ir.walk(piece) if isinstance(s, ir.Exit) and s.target in self._on_host]

    def _unknown_to_host(self, node: ir.Node) -> list[ir.Node]:
        """What the host must read from the device, to work a value out."""
        if isinstance(node, ir.Constant | ir.Parameter) or node in self.result.counters:
            return []
        if isinstance(node, ir.Operation) and can_evaluate(node):
            return [part for arg in node.args for part in self._unknown_to_host(arg)]
        return [node]

    def is_repeatable(self, node: Any) -> bool:
        if not isinstance(node, ir.Operation):
            return False
        if node.op == "component":  # The state has room for a part of a load, and not the whole.
            return self.is_repeatable(node.args[0])
        return node.op not in ir.PINNED or (node.op == "load" and node.args[0] in self._constant)

    def _mentioned(self, piece: ir.Body) -> dict[ir.Node, None]:
        """The values that a piece defines or needs, apart from those that are computed again."""
        found: dict[ir.Node, None] = {}
        seen, pending = set[ir.Node](), list[Any]()
        for statement in ir.walk(piece):
            pending += [statement, *ir.operands(statement)]
            pending += [variable for variable, _ in getattr(statement, "pairs", ())]
            pending += [each.total for each in getattr(statement, "reductions", ())]
        while pending:
            if isinstance(node := pending.pop(), ir.Node) and node not in seen:
                seen.add(node)
                if self.is_repeatable(node):
                    pending += node.args  # type: ignore[attr-defined]
                elif (
                    not isinstance(node, ir.Constant | ir.Parameter)
                    and node not in self.result.counters
                ):
                    found[node] = None
        return found

    def _steps(self, pieces: list[Any]) -> list[Step]:
        steps: list[Step] = []
        for piece in pieces:
            if isinstance(piece, HostStatement):
                steps.append(piece._replace(bodies=tuple(map(self._steps, piece.bodies))))
            else:
                phase = _PhaseWriter(self).write(self._function.name, piece, self._exits(piece))
                steps += [phase] if phase.loop or phase.epilogue else []
        return steps


def _can_fail(body: ir.Body) -> bool:
    return any(getattr(statement, "op", "") == "fail" for statement in ir.walk(body))


class _PhaseWriter(Copier):
    """Fetches each value of another phase in the prelude, and stores those that others need."""

    def __init__(self, cutter: Cutter) -> None:
        self._cutter, self._phases = cutter, cutter.result
        self._parameters: dict[ir.Node, ir.Parameter] = {}
        self._exits: list[ir.Exit] = []
        self._rest = ir.Block()
        with Builder(cutter.target, 1, int64).tracing():
            super().__init__()
        self._state = Pointer(self._parameter(self._phases.state), uint64, cutter.first_word)

    def clearing(self, name: str) -> Phase:
        with self.builder.tracing():
            self._state[FAILED] = 0
        return self._finish(name, 0, [])

    def write(self, name: str, piece: ir.Body, exits: list[ir.Exit]) -> Phase:
        builder, words, self._exits = self.builder, self._phases.words, exits
        statements = list(ir.walk(piece))
        with builder.tracing():
            self._fetch_all(statements)
            alive = self._state[FAILED] == 0 if self._phases.guarded else literal(True, bool_)
            loop = piece[0] if isinstance(piece[0], ir.Parallel) else None
            if loop:
                extent = self.of(loop.extents[0])
                none = builder.emit(
                    "select", extent.dtype, alive.node, extent, constant(0, extent.dtype)
                )
            prelude = len(builder.body)
            if loop:
                self.copy_parallel(loop)
                self.targets[loop].extents[0] = none
            kept = [v for s in statements for v, _ in getattr(s, "pairs", ()) if v in words]
            kept += [s for s in piece if isinstance(s, ir.Variable) and s in words]
            for variable in dict.fromkeys(kept):
                first = None if variable in piece else self.nodes[variable]
                Copier.copy_variable(self, variable)
                if first:
                    builder.body.append(ir.Assign([(self.nodes[variable], first)]))  # type: ignore[list-item]
            for reduction in loop.reductions if loop else ():
                self._keep(reduction.total)
            if exits:
                self._state[EXIT] = 0
            with builder.nested() as self._rest.body:
                control.branch(
                    alive, lambda: None, lambda: builder.body.append(ir.Exit(self._rest))
                )
                self.body(piece[bool(loop) :])
            builder.body.append(self._rest)
            for variable in dict.fromkeys(kept):
                self._keep(variable)
        return self._finish(name, prelude, piece)

    def _finish(self, name: str, length: int, piece: ir.Body) -> Phase:
        prelude = set(self.builder.body[:length])
        body = pruned(self.builder.body)
        count = sum(statement in prelude for statement in body)
        loop: Any = body[count] if body[count:] and isinstance(body[count], ir.Parallel) else None
        used = {node for statement in ir.walk(body) for node in ir.operands(statement)}
        given = {source: node for source, node in self._parameters.items() if node in used}
        epilogue = body[count + bool(loop) :]
        return Phase(
            name, [*given.values()], [*given], body[:count], loop, epilogue, piece, self._exits
        )

    def _fetch_all(self, statements: list[ir.Statement]) -> None:
        own: set[object] = {
            s for s in statements if not (isinstance(s, ir.Buffer) and s in self._phases.words)
        }
        for statement in statements:
            if isinstance(statement, ir.Loop) and statement.range:
                own.add(statement.range.counter)
            elif isinstance(statement, ir.Parallel):
                own.update(
                    statement.counters, *[(r.partial, r.total) for r in statement.reductions]
                )
        for statement in statements:
            assigned = [variable for variable, _ in getattr(statement, "pairs", ())]
            for node in (*ir.operands(statement), *assigned):
                if node not in own:
                    self._fetch(node)

    def _fetch(self, node: ir.Node) -> None:
        if node in self.nodes or isinstance(node, ir.Constant):
            return
        if isinstance(node, ir.Parameter) or node in self._phases.counters:
            self.nodes[node] = self._parameter(node)
        elif isinstance(node, ir.Buffer):
            self.nodes[node] = self._slot(node).moved(node.dtype)
        elif isinstance(node, ir.Operation) and self._cutter.is_repeatable(node):
            for arg in node.args:
                self._fetch(arg)
            Copier.copy_operation(self, node)
        else:
            self.nodes[node] = self._slot(node)[0].node
            self.nodes[node].name = node.name

    def _parameter(self, source: ir.Node) -> ir.Parameter:
        node = ir.Parameter(source.dtype, name=source.name, space=source.space)
        return self._parameters.setdefault(source, node)

    def _slot(self, node: ir.Node) -> Pointer:
        return (self._state + self._phases.words[node]).view(node.dtype)

    def _keep(self, node: ir.Node) -> None:
        if node in self._phases.words:
            self._slot(node)[0] = Value(node.dtype, self.of(node))

    def operation(self, node: ir.Operation) -> ir.Node:
        if node.op == "fail" and self._phases.guarded:
            self._state[FAILED] = 1
        args = [*map(self.of, node.args)]
        space = args[0].space if node.space else None
        return self.builder.emit(node.op, node.dtype, *args, count=node.count, space=space)

    def copy_operation(self, node: ir.Operation) -> None:
        super().copy_operation(node)
        self._keep(node)

    def copy_variable(self, node: ir.Variable) -> None:
        if node not in self._phases.words:
            super().copy_variable(node)

    def copy_buffer(self, node: ir.Buffer) -> None:
        if node not in self._phases.words:
            super().copy_buffer(node)

    def copy_exit(self, statement: ir.Exit) -> None:
        if statement not in self._exits:
            return super().copy_exit(statement)
        self._state[EXIT] = self._exits.index(statement) + 1
        return self.builder.body.append(ir.Exit(self._rest))
