"""Makes a `Kernel` of a user's kernel, given a backend's way to launch one phase."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from crosswire.lang import ir
from crosswire.lang.builder import Builder, constant
from crosswire.lang.folding import evaluated
from crosswire.lang.loops import phases, ranges
from crosswire.lang.loops.phases import Cutter, HostStatement, Phase, Phases
from crosswire.lang.loops.ranges import Facts, Interval
from crosswire.lang.loops.specialize import Specializer
from crosswire.lang.loops.trace import Given, Traced
from crosswire.lang.pruning import pruned
from crosswire.lang.signature import Operand
from crosswire.plugin import Call, Handle, Kernel, Spec, dtypes

SMALL_SIZE = 4
"""A stride or a length up to this is compiled in, but for the length of a first axis."""
MODERATE = 2**30
"""Integers that fix no loop's length are only told apart as below this, or not."""
NUMBERS_KEPT = 1024


class Job(NamedTuple):
    """One phase, for the sizes of a call."""

    phase: Phase
    arguments: list[Operand | np.generic]
    """For each parameter: one of the arguments of the launch, or a number of the right dtype."""
    extents: list[Interval] | None
    """Bounds on those of its parallel loop, or None if the data decide."""
    work: float
    """Roughly the operations of one iteration, or of the whole phase if it has no parallel loop."""
    open_ended: bool
    """Whether it has a loop that may run far longer than ``work`` says."""
    partials: Operand | None
    """If the loop has reductions, scratch memory: a uint64 for each of them and each worker."""


class Launch(NamedTuple):
    run: Callable[..., object]
    source: Callable[[], str]
    reports: bool = True
    """Whether it needs a report from the device's journal, for an index that is out of range."""


Launcher: TypeAlias = Callable[[Job, int], Launch]
"""Gets a job, and the number of arguments that its launch will be called with."""


class _Variant(NamedTuple):
    """The kernel as it is compiled for some facts. Each map leads back to the traced kernel."""

    phases: Phases
    sources: dict[ir.Node, ir.Parameter]
    originals: dict[object, Any]


def kernel(call: Call, launcher: Launcher, workers: int) -> Kernel:
    """``workers`` is the most that the backend has add up the reductions of one loop."""
    binding = _Binding(call, launcher, workers)
    places = binding.integers
    if not places:
        only = binding.prepared(())
        return binding.as_kernel(only.run, lambda *_: only.source(), only.reports)
    deciding, prepared = binding.deciding, lru_cache(NUMBERS_KEPT)(binding.prepared)

    def for_numbers(handles: Sequence[Any]) -> Launch:
        known = []
        for k in places:
            n = int(handles[k])
            known.append((n, n) if k in deciding else _class_of(n))
        return prepared(tuple(known))

    return binding.as_kernel(
        lambda *handles: for_numbers(handles).run(*handles),
        lambda *given: for_numbers(given).source(),
        reports=True,
    )


def _class_of(n: int) -> Interval | None:
    return (
        (0, MODERATE)
        if 0 <= n <= MODERATE
        else (-MODERATE, MODERATE)
        if -MODERATE <= n < 0
        else None
    )


class _Binding:
    """One call. Its launches get the arguments of ``Kernel.run``, and then some more numbers."""

    def __init__(self, call: Call, launcher: Launcher, workers: int) -> None:
        self._call, self._launcher = call, launcher
        self._traced = traced = call.op.body
        self._sizes = traced.sizes(call)
        shape = _shape_of(traced)
        self.integers, self.deciding = shape.integers, shape.deciding
        # The state follows the workers' totals in one array, so that a call allocates only once.
        self._first_word, self._words = shape.reductions * workers, shape.words
        words = self._first_word + shape.words
        self._scratch = (Spec(call.device, dtypes.uint64, (words,)),) if words else ()
        self._specs = (*call.inputs, *call.outputs, *self._scratch)
        self._waits = shape.may_wait

    def as_kernel(
        self, run: Callable[..., object], source: Callable[..., str], reports: bool
    ) -> Kernel:
        name = self._traced.function.name
        return Kernel(
            run,
            name,
            capturable=not self._waits,
            scratch=self._scratch,
            reports=reports,
            source=source,
        )

    def prepared(self, integers: tuple[Interval | None, ...]) -> Launch:
        """The launches for what is known of the integer operands."""
        traced, known = self._traced, ranges.points(self._sizes)
        numbers = dict(zip(self.integers, integers, strict=True))
        for node, given in traced.sources.items():
            if given.part == "value" and (interval := numbers.get(given.operand)):
                known[node] = interval
        facts = ranges.analyse(traced.function.body, known)
        small = {
            node: size
            for node, size in self._sizes.items()
            if 0 < size <= SMALL_SIZE and traced.sources[node][1:] != ("shape", 0)
        }
        key = self._first_word, *facts.key(), *small.items()
        if (variant := traced.variants.get(key)) is None:
            variant = traced.variants[key] = _variant(traced, facts, small, self._first_word)
        extras = self._extras(variant)
        count = len(self._specs) + len(extras) + len(variant.phases.counters)
        launches = {
            phase: self._launcher(self._job(variant, phase, facts, extras), count)
            for phase in variant.phases
        }

        def source() -> str:
            return "\n".join([launch.source() for launch in launches.values()])

        reports = any(launch.reports for launch in launches.values())
        if not extras and all(isinstance(step, Phase) for step in variant.phases.steps):
            runs = [launch.run for launch in launches.values()]
            return Launch(runs[0] if len(runs) == 1 else partial(_in_turn, runs), source, reports)
        return Launch(
            partial(self._run_on_host, variant, launches, [*extras.values()]), source, reports
        )

    def _extras(self, variant: _Variant) -> dict[ir.Node, Callable[[Sequence[Any]], Any]]:
        """What gives each parameter that is only part of an operand, or is held differently."""
        extras: dict[ir.Node, Callable[[Sequence[Any]], Any]] = {}
        seen = set()
        for node, original in variant.sources.items():
            k = self._traced.sources[original].operand
            if (
                not node.space
                and original not in self._sizes
                and node.dtype != self._specs[k].dtype
            ):
                extras[node] = partial(_part, k, "imag" if k in seen else "real", node.dtype.type)
                seen.add(k)
        return extras

    def _job(
        self, variant: _Variant, phase: Phase, facts: Facts, extras: dict[ir.Node, Any]
    ) -> Job:
        state = Operand(len(self._specs) - 1, dtypes.uint64)
        later = [*extras, *variant.phases.counters]

        def argument(node: ir.Node) -> Operand | np.generic:
            if node is variant.phases.state:
                return state
            if node in later:
                return Operand(len(self._specs) + later.index(node), node.dtype, True)
            if (original := variant.sources[node]) in self._sizes:
                return node.dtype.type(self._sizes[original])
            return Operand(self._traced.sources[original].operand, node.dtype, not node.space)

        traced = [variant.originals[s] for s in phase.statements if s in variant.originals]
        work = sum(facts.work.get(s, 0) for s in traced[: 1 if phase.loop else None])
        extents = facts.extents.get(traced[0]) if phase.loop else []
        partials = state if phase.loop and phase.loop.reductions else None
        open_ended = not facts.open_ended.isdisjoint(ir.walk(traced))
        return Job(phase, [*map(argument, phase.sources)], extents, work + 1, open_ended, partials)

    def _run_on_host(
        self,
        variant: _Variant,
        launches: dict[Phase, Launch],
        extras: list[Callable[[Sequence[Any]], Any]],
        *handles: Handle,
    ) -> None:
        more = [extra(handles) for extra in extras]
        values: dict[ir.Node, Any] = {}
        for node, original in variant.sources.items():
            if not node.space:
                given: Any = self._sizes.get(
                    original, handles[self._traced.sources[original].operand]
                )
                values[node] = given if original in self._sizes else given.item()
        values |= dict(zip(self._extras(variant), [x.item() for x in more], strict=True))
        fetch = partial(self._fetch, handles[len(self._specs) - 1])
        _Host(variant.phases, launches, [*handles, *more], values, fetch).run()

    def _fetch(self, state: Handle) -> Any:
        device, words = self._call.device, np.empty(self._words, np.uint64)
        spec = Spec(device, dtypes.uint64, words.shape)
        device.runtime.download(device.runtime.view(state, spec, self._first_word), spec, words)
        return words


def _part(k: int, name: str, kind: Any, handles: Sequence[Any]) -> Any:
    return kind(getattr(handles[k], name))


def _in_turn(runs: list[Callable[..., object]], *handles: Handle) -> None:
    for run in runs:
        run(*handles)


def _variant(traced: Traced, facts: Facts, small: dict[ir.Node, int], first_word: int) -> _Variant:
    builder, nodes, sources = Builder(traced.target, 1, dtypes.int64), dict[ir.Node, ir.Node](), {}
    with builder.tracing():
        for node, given in traced.sources.items():
            dtype = dtypes.int32 if node in facts.narrow else node.dtype
            copy = ir.Parameter(
                node.dtype if given.part == "value" else dtype, name=node.name, space=node.space
            )
            sources[copy] = node
            nodes[node] = constant(small[node], dtype) if node in small else copy
        specializer = Specializer(facts, nodes)
        specializer.body(traced.function.body)
    function = ir.Function(traced.function.name, [*sources], pruned(builder.body))
    unwritten = {
        c for c, node in sources.items() if traced.sources[node].operand not in traced.written
    }
    originals = {copy: original for original, copy in specializer.targets.items()}
    return _Variant(Cutter(function, unwritten, traced.target).cut(first_word), sources, originals)  # type: ignore[arg-type]


class _Shape(NamedTuple):
    """What holds for every variant of a kernel."""

    integers: tuple[int, ...]
    """The operands that are integers, and that it uses."""
    deciding: frozenset[int]
    """Those of them that the extent of a parallel loop follows from."""
    words: int
    """Of its state, or 0 if it needs no scratch array."""
    reductions: int
    may_wait: bool


@lru_cache(maxsize=1024)
def _shape_of(traced: Traced) -> _Shape:
    body = traced.function.body
    loops = [s for s in ir.walk(body) if isinstance(s, ir.Parallel)]
    used = {node for statement in ir.walk(body) for node in ir.operands(statement)}
    numbers = {
        node: given.operand
        for node, given in traced.sources.items()
        if given == Given(given.operand)
        and not node.space
        and traced.dtypes[given.operand].kind in "iu"
    }
    needed, pending = set[ir.Node](), [extent for loop in loops for extent in loop.extents]
    ranged = {
        s.range.counter: ir.operands(s) for s in ir.walk(body) if isinstance(s, ir.Loop) and s.range
    }
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += ranged.get(node) or getattr(node, "args", ())  # type: ignore[call-overload]
    cutter = Cutter(traced.function, set(), traced.target)
    reductions = max([len(loop.reductions) for loop in loops], default=0)
    ahead = body[:-1] if loops and body[-1] is loops[0] else body if loops else []
    simple = not reductions and all(map(cutter.is_repeatable, ahead))
    return _Shape(
        tuple([k for node, k in numbers.items() if node in used]),
        frozenset([k for node, k in numbers.items() if node in needed]),
        0 if simple else phases.most_words(body),
        reductions,
        cutter.waits(),
    )


class _Leave(Exception):
    """Unwinds the host's statements as far as the target of an exit. Without one, all of them."""

    def __init__(self, exit: ir.Exit | None) -> None:
        self.exit = exit


class _Host:
    """Runs the statements that enclose parallel loops."""

    def __init__(
        self,
        cut: Phases,
        launches: dict[Phase, Launch],
        arguments: list[Any],
        values: dict[ir.Node, Any],
        fetch: Callable[[], Any],
    ) -> None:
        self._cut, self._launches, self._values, self._fetch = cut, launches, values, fetch
        self._places = {node: len(arguments) + k for k, node in enumerate(cut.counters)}
        self._arguments = arguments + [node.dtype.type(0) for node in cut.counters]
        self._state: Any = None

    def run(self) -> None:
        try:
            self._steps(self._cut.steps)
        except _Leave:  # An index was out of range, which the device reports.
            return

    def _steps(self, steps: list[Phase | HostStatement]) -> None:
        for step in steps:
            if isinstance(step, Phase):
                self._launches[step].run(*self._arguments)
                self._state = None
                if step.exits and (number := int(self._words()[phases.EXIT])):
                    raise _Leave(step.exits[number - 1])
            elif isinstance(statement := step.statement, ir.If):
                self._steps(step.bodies[not self._value(statement.condition)])
            elif isinstance(statement, ir.Exit):
                raise _Leave(statement)
            else:
                self._repeat(statement, step.bodies[0])

    def _repeat(self, statement: ir.Block | ir.Loop, body: list[Any]) -> None:
        counted = statement.range if isinstance(statement, ir.Loop) else None
        once = isinstance(statement, ir.Block)
        numbers = (
            range(*map(self._value, ir.operands(statement)))
            if counted
            else range(1 if once else 2**63 - 1)
        )
        for number in numbers:
            if counted:
                self._values[counted.counter] = number
                self._arguments[self._places[counted.counter]] = counted.counter.dtype.type(number)
            try:
                self._steps(body)
            except _Leave as leave:
                if leave.exit is None or leave.exit.target is not statement:
                    raise
                if not leave.exit.again:
                    return

    def _words(self) -> Any:
        if self._state is None:
            self._state = self._fetch()
        if self._cut.guarded and self._state[phases.FAILED]:
            raise _Leave(None)
        return self._state

    def _value(self, node: ir.Node) -> Any:
        if isinstance(node, ir.Constant):
            return node.value
        if node in self._values:
            return self._values[node]
        if (word := self._cut.words.get(node)) is not None:
            return self._words()[word:].view(node.dtype)[0].item()
        assert isinstance(node, ir.Operation)
        return evaluated(node.op, node.dtype, node.args[-1].dtype, [*map(self._value, node.args)])


def iterations(extents: list[Interval]) -> int:
    """The most that a parallel loop has."""
    return math.prod([high for _, high in extents])
