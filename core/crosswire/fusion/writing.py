"""Writes a launch of scheduled loop programs as a group-level kernel.

Each term is computed in the outermost loop that has all its axes. Reductions that have the same
axes share a loop, with any stores that have those too. Choices that have the same tests share a
branch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from itertools import accumulate
from operator import and_
from typing import Any

from crosswire import lang
from crosswire.fusion import costs, fast_paths, programs, states, terms, timing
from crosswire.fusion.arguments import Arguments
from crosswire.fusion.launches import Member
from crosswire.fusion.programs import Store, loops_in
from crosswire.fusion.terms import Term
from crosswire.lang import Pointer, cast, control, ir
from crosswire.lang.builder import Builder
from crosswire.lang.pruning import pruned
from crosswire.lang.signature import Operand
from crosswire.plugin import dtypes
from crosswire.plugin.abilities import Processor
from crosswire.plugin.layout import NARROW_REACH, ceil_div

LONGEST_CHAIN = 512
"""Iterations. A longer reduction is added up in blocks, which bounds its rounding error."""
LONG_LAUNCHES = 5
"""A kernel that takes as long as this many launches has little to gain by an early start."""

Join = Callable[[Any, Any], Any]


def written(
    members: Sequence[Member],
    processor: Processor,
    target: ir.Target,
    report: Operand | None = None,
    aligned: bool = False,
) -> tuple[ir.Function, Arguments]:
    """One launch of a call. If all its arrays are ``aligned``, it makes vector loads and stores."""
    found = terms.walk([root for member in members for root in member.schedule.program.roots])
    bounds = [term.bounds for term in found if hasattr(term, "bounds")]
    firsts = [0, *accumulate([member.schedule.groups for member in members])]
    reach = max([firsts[-1] * processor.group, *[max(-low, high) for low, high, _ in bounds]])
    # The index of a complex number is doubled.
    arguments = Arguments(dtypes.int32 if 2 * reach < NARROW_REACH else dtypes.int64, report)
    builder = Builder(target, processor.group, arguments.index_dtype)

    def write(start: int, stop: int) -> None:
        """The members in a range, each in the groups from its first on."""
        if stop - start > 1:
            middle = (start + stop) // 2
            is_early = lang.group_id() < arguments.number(firsts[middle])
            control.branch(is_early, partial(write, start, middle), partial(write, middle, stop))
        else:
            group = lang.group_id() - arguments.number(firsts[start]) if start else lang.group_id()
            _Writer(members[start], processor, arguments, aligned).write(group)

    with builder.tracing():
        if len(members) == 1 and _is_long_and_narrow(members[0].schedule, processor):
            lang.start_late()
        # A boolean is converted where it is first asked for, which must be outside every branch.
        for operand in (x for member in members for x in member.operands if x.scalar):
            arguments.operand(operand)
        write(0, len(members))
    facts = arguments.parameters, pruned(builder.body), processor.group
    return ir.Function("fused_loops", *facts, starts_early=builder.starts_early), arguments


def _is_long_and_narrow(schedule: timing.Schedule, processor: Processor) -> bool:
    """Whether its time depends on how evenly its few groups are dealt among a GPU's units."""
    if processor.in_vectors or schedule.groups * schedule.group >= processor.items:
        return False
    return costs.arithmetic(schedule.program, processor) > LONG_LAUNCHES * processor.launch_us


@lang.function
def _carried(start: Any, stop: Any, step: Any, unroll: int, state: Any, body: Any) -> Any:
    for at in lang.loop(start, stop, step, unroll=unroll):
        state = body(at, state)
    return state


class _Writer:
    def __init__(
        self, member: Member, processor: Processor, arguments: Arguments, aligned: bool
    ) -> None:
        schedule, self._operands = member
        self._schedule, self._processor = schedule, processor
        self._given, self._aligned = arguments, aligned
        self._values: dict[Term, Any] = {}
        self._bound = frozenset(schedule.outer)
        self._arms: dict[tuple[Term, ...], int] = {}
        """By the tests of each choice around here, the number of the arm that this is."""
        self._is_outermost = True
        """Whether every work-item of the group is here, in no loop and in no arm of a choice."""
        self._team, local = lang.Team(schedule.team, schedule.apart), lang.local_id()
        self._member = local if schedule.team == schedule.group else self._team.member
        self._stores: dict[tuple[Term, ...], list[Store]] = {}
        """Those that are yet to be written, by the axes of their loops."""
        for store in schedule.program.stores:
            inner = tuple([axis for axis in store.axes if axis not in self._bound])
            self._stores.setdefault(inner, []).append(store)

    def write(self, group: Any) -> None:
        is_own = self._place(group)
        control.branch(
            is_own if self._schedule.program.in_place else True, self._body, lambda: None
        )

    def _body(self) -> None:
        self._compute(self._schedule.program.roots)
        for axes, stores in self._stores.items():
            roots = [term for store in stores for term in store.roots]
            self._loops(axes, roots, (), partial(self._store, axes, stores), None, True)

    def _place(self, group: Any) -> Any:
        """Find this work-item's point of the outer axes, and whether that is its own.

        Work-items past the end repeat the last point.
        """
        schedule, spacing, given = self._schedule, self._schedule.spacing, self._given
        teams, number, rest = schedule.group // schedule.team, self._team.number, group
        near = 0 if spacing == 1 else number if spacing == teams else number % spacing
        is_own = True
        if spacing < teams:
            rest, last = (
                rest * (teams // spacing) + number // spacing,
                schedule.teams // spacing - 1,
            )
            is_own, rest = rest <= given.number(last), given.least(rest, last)
        for axis in schedule.outer[::-1]:
            (steps, length), size, own = schedule.extent(axis), axis.data.size, rest
            if axis is not schedule.outer[0]:
                rest = given.quotient(own, steps)
                own -= rest * given.number(steps)
            own = given.least(own * length, size - length) if size % length else own * length
            self._values[axis], near = own + near, 0
        return is_own

    @contextmanager
    def _inside(self, axis: Term | None = None, value: Any = None) -> Iterator[None]:
        """A loop over an axis, or else an arm of a choice. What it computes is then forgotten."""
        before = self._values, self._bound, self._arms, self._is_outermost
        self._values = {term: x for term, x in self._values.items() if axis not in term.free}
        self._is_outermost = False
        if axis:
            self._values[axis], self._bound, self._arms = value, self._bound | {axis}, {}
        yield
        self._values, self._bound, self._arms, self._is_outermost = before

    def _compute(self, roots: Sequence[Term]) -> None:
        """All that these terms are certain to need, and whose axes have values here."""
        values, depths = self._values, dict[Term, int]()
        for term in terms.walk(roots, lambda term: term not in values, into_arms=False):
            depths[term] = max([depths.get(arg, 0) for arg in term.args], default=0)
            depths[term] += term.op == "choice"
        # Loops and branches come as late as they can, so that they find much computed already.
        stages = {term: (term.height, n) for term, n in depths.items() if term.free <= self._bound}
        found = sorted(stages, key=stages.__getitem__)
        runs = self._runs([(term.data, term.args[0]) for term in found if term.op == "load"])
        batches = fast_paths.batches(stages)
        early = fast_paths.early_loads(stages) if batches else {}

        def compute(term: Term) -> None:
            if term.op == "choice":
                peers = [t for t in found if t.op == "choice" and t.height == term.height]
                self._choose([each for each in peers if each.args[2:] == term.args[2:]])
            elif loops_in([term]):
                peers = [each for each in loops_in(found) if each.height == term.height]
                self._reduce([each for each in peers if each.data.axes == term.data.axes])
            elif batch := batches.get(term):
                args = [*early.get(stages[term], ()), *[x for each in batch for x in each.args]]
                compute_all(terms.walk(args, lambda term: term not in values, into_arms=False))
                values.update(zip(batch, fast_paths.values(batch, values), strict=True))
            elif term.op == "load" and (run := runs.get((term.data, term.args[0]))):
                start = self._operand(term.data) + self._given.index(run[0], values)
                loads = [terms.load(term.data, term.dtype, index) for index in run]
                values.update(zip(loads, start.load(len(run)), strict=True))
            elif term.op != "element":
                values[term] = self._value(term, [values.get(arg) for arg in term.args])

        def compute_all(some: list[Term]) -> None:
            for term in some:
                if term not in values and term.free <= self._bound:
                    compute(term)

        compute_all(found)

    def _operand(self, number: int) -> Any:
        return self._given.operand(self._operands[number])

    def _runs(self, accesses: list[tuple[int, Term]]) -> dict[tuple[int, Term], list[Term]]:
        operands = self._schedule.program.operands
        return programs.runs(accesses, operands, self._processor) if self._aligned else {}

    def _value(self, term: Term, args: list[Any]) -> Any:
        match term.op, term.data:
            case "apply", "real" | "imag":
                value = getattr(args[0], term.data)
            case ("apply", "astype") | ("position", _):
                value = args[0]
            case "apply", "divide_by_product":
                value = lang.fma(args[0], args[1], args[0] * args[2])
            case "apply", name:
                value = lang.apply(name, *args)
            case "constant", (number, _):
                value = number
            case "part", number:
                value = args[0][number]
            case "finish", (count, correction):
                count = self._given.number(count) if count < NARROW_REACH else count
                value = term.args[0].data.total.finish(args[0], count, correction)
            case "load", number:
                operand = self._operand(number)
                return operand[args[0]] if isinstance(operand, Pointer) else operand
            case "reduce", _:
                return states.taken(term, None, True, self._values, self._processor.has_fma)
            case _:
                return self._given.index(term, self._values)
        return cast(value, term.dtype)

    def _choose(self, choices: list[Term]) -> None:
        tests, known = choices[0].args[2:], self._arms

        def arm(number: int) -> list[Any]:
            with self._inside():
                self._arms = known | {tests: number}
                self._compute(roots := [each.args[number] for each in choices])
                return [self._values[root] for root in roots]

        holds = reduce(and_, [self._values[test] >= 0 for test in tests])
        found = control.branch(
            known[tests] == 0 if tests in known else holds, lambda: arm(0), lambda: arm(1)
        )
        self._values.update(zip(choices, found, strict=True))

    def _store(self, axes: Sequence[Term], stores: list[Store], state: Any, counts: Any) -> Any:
        def store() -> None:
            values = {(each.operand, each.offset): self._values[each.value] for each in stores}
            runs = self._runs([*values])
            for operand, index in values:
                if (run := runs.get((operand, index), [index]))[0] is index:
                    start = self._operand(operand) + self._values[index]
                    start.store([values[operand, each] for each in run])

        is_shared = bool(axes) and self._schedule.sharing(axes[-1]) > 1
        control.branch((is_shared or self._member == 0) & counts, store, lambda: None)
        return state

    def _reduce(self, reductions: list[Term]) -> None:
        totals, axes = [each.data.total for each in reductions], reductions[0].data.axes
        waiting = self._stores.get(axes, []) if self._is_outermost else []
        are_ready = waiting and all(store.height < reductions[0].height for store in waiting)
        stores = self._stores.pop(axes) if are_ready else []

        def take(old: list[Any], counts: Any) -> list[Any]:
            if stores:
                self._store(axes, stores, None, counts)
            given = counts, self._values, self._processor.has_fma
            return [states.taken(x, at, *given) for x, at in zip(reductions, old, strict=True)]

        elements = [element for each in reductions for element in each.args[1:]]
        roots = [*elements, *[term for store in stores for term in store.roots]]
        empty = [total.empty() for total in totals]
        found = self._loops(axes, roots, empty, take, states.joiner(totals), self._is_outermost)
        if self._is_outermost and self._schedule.sharing(axes[-1]) > 1:
            found = states.joined_in(self._team, totals, found)
        self._values.update(zip(reductions, found, strict=True))

    def _loops(
        self,
        axes: Sequence[Term],
        roots: list[Term],
        empty: Any,
        take: Join,
        join: Join | None,
        may_share: bool,
    ) -> Any:
        """Loops in which ``take(state, counts)`` gives the next state, once ``roots`` are computed.

        The team may share the last. Its last iteration is moved back to end with the axis, and
        ``counts`` is false for the positions that this repeats.
        """
        if not axes:
            return take(empty, True)
        (axis, *inner), given = axes, self._given
        team = self._schedule.sharing(axis) if may_share and not inner else 1
        size, span = axis.data.size, axis.data.span
        body, step = terms.walk(roots, lambda term: axis in term.free), team * span
        scans = [term for term in body if term.op == "scan" and term.args[0] is axis]

        @lang.compile_time
        def iteration(start: Any, carried: Any) -> Any:
            state, carries = carried
            own = given.least(start, size - step) if size % step else start
            own = own + self._member * span if team > 1 else own
            counts = size % step == 0 or own >= start
            with self._inside(axis, own):
                pairs = zip(scans, carries, strict=True)
                carries = [self._scan(scan, carry, counts, team) for scan, carry in pairs]
                self._compute(roots)
                if not inner:
                    return take(state, counts), carries
                found = self._loops(inner, roots, empty, take, join, may_share)
                return join(state, found) if join else state, carries

        unroll = 1 if inner or self._processor.in_vectors else timing.unrolling(body, axis)
        carried, stop = (empty, [*map(states.no_carry, scans)]), given.number(size)
        if (trips := ceil_div(size, step)) <= LONGEST_CHAIN or scans or not join:
            return _carried(0, stop, step, unroll, carried, iteration)[0]
        length = given.number(step * max(math.isqrt(trips), LONGEST_CHAIN // 4))

        @lang.compile_time
        def block(start: Any, state: Any) -> Any:
            end = given.least(start + length, size)
            return join(state, _carried(start, end, step, unroll, carried, iteration)[0])

        return _carried(0, stop, length, 1, empty, block)

    def _scan(self, scan: Term, carry: Any, counts: Any, team: int) -> Any:
        self._compute(scan.args[2:])
        xs, sharing = [self._values[x] for x in scan.args[2:]], self._team if team > 1 else None
        self._values[scan], carry = states.scanned(xs, carry, counts, sharing)
        return carry
