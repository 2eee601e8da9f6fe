"""The graph of a long trace, from one plan for each statement that its loops repeat.

Planning takes about ten times as long as an eager op, so the passes cannot see a whole long trace.
A *statement* is a run of its entries, up to the first write into part of an array from outside.
Each view from outside is an argument, so turns that differ in their offsets are equal statements.
A statement ends sooner where an argument that it writes would overlap another.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from crosswire.plugin import Spec
from crosswire.schedule.compiled import finished, ways
from crosswire.schedule.graph import Buffer, Graph, Node, Ref, are_apart
from crosswire.schedule.passes.fuse import Fusability
from crosswire.schedule.passes.lower import has_kernels, lower
from crosswire.schedule.recording.graphs import Nodes, view
from crosswire.schedule.recording.numbers import TracedNumber
from crosswire.schedule.recording.record import Code, Entry, Signature
from crosswire.schedule.recording.tracer import Trace

FEWEST_TURNS = 32
"""A statement that comes up less often would not repay its plan, and keeps a kernel for each op."""
LONG, LONGEST = 32, 256
"""Entries. A long statement ends where its first op comes up again, so that the next is equal."""

Argument = tuple[Code, Spec]


class _Form(NamedTuple):
    """What equal statements have in common. Codes count from the statement's start."""

    entries: tuple[Entry, ...]
    numbers: tuple[str | int, ...]
    """The text of each constant, and the place on the tape of each other."""
    results: tuple[int, ...]
    """The values that are used later."""
    sources: tuple[Any, ...]


class _Statement:
    """One form, with its plan once that is needed."""

    __slots__ = ("form", "numbers", "plan", "sources", "turns")

    def __init__(self, form: _Form, numbers: Sequence[Any]) -> None:
        self.form, self.numbers, self.turns = form, numbers, 0
        self.sources = dict(enumerate(form.sources))
        self.plan: Graph | None = None


def planned(trace: Trace, graph: Graph, results: Sequence[int]) -> Graph:
    """``graph`` with the trace's kernels, and with the values of these codes as its results."""
    inputs = trace.input_refs([buffer.whole for buffer in graph.arguments], graph)
    refs: list[Any] = [None] * len(trace.values) + inputs[::-1]
    nodes, fusable = Nodes(graph.tape), Fusability()
    for statement, arguments, before in list(_statements(trace, results)):
        form, given = statement.form, [view(refs, *argument) for argument in arguments]
        if statement.turns < FEWEST_TURNS or len(form.entries) == 1:
            made = nodes.add(form.entries, given, statement.numbers, statement.sources, "")
            made = [made[code] for code in form.results]
        else:
            plan = statement.plan = statement.plan or _plan(statement, given, graph, fusable)
            made = _repeat(plan, given, nodes.nodes)
        for code, ref in zip(form.results, made, strict=True):
            refs[before + code] = ref
    graph = replace(graph, nodes=nodes.nodes, results=[refs[code] for code in results])
    return finished([graph], fusable, tidy=False)


def _plan(statement: _Statement, given: list[Ref], graph: Graph, fusable: Fusability) -> Graph:
    form, nodes = statement.form, Nodes(graph.tape)
    arguments = [Buffer(ref.spec, "argument") for ref in given]
    refs = nodes.add(
        form.entries, [b.whole for b in arguments], statement.numbers, statement.sources, ""
    )
    results = [refs[code] for code in form.results]
    graph = replace(graph, arguments=arguments, nodes=nodes.nodes, results=results)
    return lower(next(filter(has_kernels, ways(graph, (), fusable, once=True))), fusable)


def _repeat(plan: Graph, given: list[Ref], nodes: list[Node]) -> list[Ref]:
    """Add a plan's nodes on these arguments and on new temporaries, and give its results."""
    bases = dict(zip(plan.arguments, given, strict=True))

    def moved(x: Any) -> Any:
        if type(x) is not Ref:
            return x
        if (base := bases.get(buffer := x.buffer)) is None:
            if buffer.external:
                return x
            base = bases[buffer] = Buffer(buffer.spec).whole
        return base if x.spec is base.spec and not x.offset else base.at(x.spec, x.offset)

    for node in plan.nodes:
        nodes.append(node.with_operands((*map(moved, node.inputs),), (*map(moved, node.outputs),)))
    return [*map(moved, plan.results)]


def _statements(
    trace: Trace, results: Sequence[int]
) -> Iterator[tuple[_Statement, list[Argument], int]]:
    """Each in order, with its arguments and the last code before its own values."""
    entries, known = trace.entries, dict[tuple[Any, ...], _Statement]()
    numbers = [x.place if type(x) is TracedNumber else repr(x) for x in trace.numbers]
    last_use = _last_uses(entries) | dict.fromkeys(results, len(entries))
    roles = {s: _role(s, count) for s, count in Counter([entry[0] for entry in entries]).items()}
    start = before = number = 0
    while start < len(entries):
        own, arguments, made, taken = _run_from(trace, start, start + LONGEST, before, roles)
        first, start = start, start + len(own)
        used = [code for code in range(1, made + 1) if last_use.get(before + code, 0) >= start]
        texts = numbers[number : number + taken]
        form = (*own,), (*texts,), (*used,), (*map(trace.sources.get, range(first, start)),)
        if (statement := known.get(form)) is None:
            values = trace.numbers[number : number + taken]
            statement = known[form] = _Statement(_Form(*form), values)
        statement.turns += 1
        yield statement, arguments, before
        before, number = before + made, number + taken


def _last_uses(entries: Sequence[Entry]) -> dict[int, int]:
    """For each value, the position of the last entry that has it as an operand."""
    return {
        code if type(code) is int else code[0]: position
        for position, entry in enumerate(entries)
        for code in entry[1:]
    }


class _Role(NamedTuple):
    """What a signature means for a statement."""

    arrays: list[Spec]
    numbers: int
    outputs: int
    targets: list[int]
    """The positions in an entry of the arrays that it writes."""
    alone: bool
    """It is rare, so that its neighbours recur more often without it, or it must not be dropped."""


def _role(signature: Signature, count: int) -> _Role:
    specs = signature.operands
    places = [k for k, spec in enumerate(specs) if not spec.scalar]
    return _Role(
        [specs[k] for k in places],
        len(specs) - len(places),
        len(signature.outputs),
        [1 + places.index(k) for k in signature.targets],
        count < FEWEST_TURNS or bool(signature.urgent),
    )


def _run_from(
    trace: Trace, start: int, stop: int, before: int, roles: dict[Signature, _Role]
) -> tuple[list[Entry], list[Argument], int, int]:
    """A statement's entries and arguments, and how many values and numbers it has."""
    own: list[Entry] = []
    arguments: dict[Argument, int] = {}
    entries, sources, written = trace.entries, trace.sources, set[int]()
    made = taken = 0
    for position in range(start, min(stop, len(entries))):
        entry = entries[position]
        specs, numbers, outputs, targets, ends = roles[entry[0]]
        if ends and own:
            break
        if len(own) >= LONG and entry[0] is own[0][0] and sources[position] == sources[start]:
            break
        local, at = [entry[0]], 0
        for spec in specs:
            is_whole = type(code := entry[at := at + 1]) is int
            if (root := code if is_whole else code[0]) > before:
                local.append(code - before if is_whole else (root - before, code[1]))
            elif root in written and (code, spec) not in arguments:
                return _run_from(trace, start, position, before, roles)
            else:
                local.append(arguments.setdefault((code, spec), ~len(arguments)))
        for at in targets:
            if type(local[at]) is int and local[at] < 0:
                meets = _meets_another((entry[at], specs[at - 1]), arguments)
                if meets and own:
                    return _run_from(trace, start, position, before, roles)
                ends = ends or meets or type(entry[at]) is not int
                written.add(entry[at])
        own.append((*local,))
        made, taken = made + outputs, taken + numbers
        if ends:
            break
    return own, [*arguments], made, taken


def _meets_another(target: Argument, arguments: dict[Argument, int]) -> bool:
    """Whether a written argument may share an element with another, which no plan expects."""
    code, spec = target
    root, offset = (code, 0) if isinstance(code, int) else code
    for other in arguments:
        code = other[0]
        if (code if isinstance(code, int) else code[0]) == root and other != target:
            distance = (0 if isinstance(code, int) else code[1]) - offset
            if not are_apart(spec, other[1], distance):
                return True
    return False
