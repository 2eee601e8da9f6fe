"""Writes the body of ``rows.cl`` for a program.

Value ``n`` is ``v<n>`` in each stage that uses it. A reduction adds up in ``s<n>`` and then in
``t<n>``, which outlives its stage.
"""

from functools import lru_cache
from itertools import count
from typing import Literal, NamedTuple, TypeAlias

from crosswire.plugin import Program, dtypes
from crosswire_sycl.common import cgen, folds
from crosswire_sycl.common.sources import source
from crosswire_sycl.common.teams import join_lanes
from crosswire_sycl.fused import steps

Walk: TypeAlias = Literal["scalar", "still", "near", "far"]
"""How an operand moves along a row. A far one takes a load or a cache line for each element."""

_BEATS = {"min": "<", "max": ">"}


class Code(NamedTuple):
    """A kernel's source, and the counts that size its launches and workspace."""

    source: str
    stages: int
    reductions: int
    slots: int
    itemsize: int
    """Of the widest value that is kept."""
    total_bytes: int
    """The room for any one of its totals, which keeps all that follows it aligned."""


class _Stage(NamedTuple):
    reductions: tuple[int, ...]
    outputs: list[int]
    """The numbers of the outputs that it stores."""
    computed: list[int]
    loaded: list[int]
    """The reductions and kept values of earlier stages that it uses."""
    kept: list[int]


@lru_cache(maxsize=1024)
def write(
    program: Program,
    walks: tuple[Walk, ...],
    singly: tuple[int, ...],
    cut: bool,
    worth_keeping: int,
) -> Code:
    """The kernel. Values that cost at least ``worth_keeping`` are not computed twice."""
    return _Writer(program, walks, cut, worth_keeping).code(singly)


class _Writer:
    def __init__(
        self, program: Program, walks: tuple[Walk, ...], cut: bool, worth_keeping: int
    ) -> None:
        self.program, self.walks, self.cut = program, walks, cut
        self.scalars = tuple([walk == "scalar" for walk in walks[: len(program.inputs)]])
        self.reductions = steps.reductions(program)
        self.uniform = steps.uniform(program, walks)
        self.stages = self._stages(worth_keeping)
        self.slots = self._slots()

    def code(self, singly: tuple[int, ...]) -> Code:
        lines = [f"{self._total(value).ctype} t{value};" for value in self.reductions]
        for number, stage in enumerate(self.stages):
            lines += [f"STAGE({number}) {{", *self._stage(stage), "}"]
        slots, body = len({*self.slots.values()}), " \\\n".join(lines)
        totals = [self._total(value) for value in self.reductions]
        definitions = "".join(dict.fromkeys([total.definitions for total in totals]))
        text = (
            f"{definitions}"
            f"#define PARAMETERS {steps.parameters(self.program, self.scalars, singly)}\n"
            f"#define REDUCTIONS {len(self.reductions)}\n"
            f"#define SLOTS {slots}\n#define CUT {int(self.cut)}\n"
            f"#define BODY {body}\n{source('fused/rows.cl')}"
        )
        sizes = [dtypes.widened(self.program.dtypes[value]).itemsize for value in self.slots]
        room = max(dtypes.complex128.itemsize, *[total.nbytes for total in totals])
        return Code(text, len(self.stages), len(totals), slots, max(sizes, default=0), room)

    def _stages(self, worth_keeping: int) -> list[_Stage]:
        """A stage for each pass. An output is stored by the first that can compute it."""
        program, stages = self.program, []
        known, seen = set[int](), set[int]()
        waiting = {
            number: {*program.needed([value])} & {*self.reductions}
            for number, value in enumerate(program.outputs)
        }
        for reductions in (*program.passes, ()):
            outputs = [number for number, needs in waiting.items() if needs <= known]
            waiting = {number: waiting[number] for number in waiting if number not in outputs}
            targets = [program.step(value).args[0] for value in reductions]
            targets += [program.outputs[number] for number in outputs]
            computed = program.needed(targets, known)
            used = [program.step(value).args for value in computed if value >= len(self.scalars)]
            loaded = sorted(known & {*targets}.union(*used))
            seen.update(computed, reductions)
            later = {arg for v, step in program.numbered() if v not in seen for arg in step.args}
            kept = []
            for value in computed:
                if value in later - self.uniform and self._cost(value, known) >= worth_keeping:
                    kept.append(value)
                    known.add(value)
            known.update(reductions)
            stages.append(_Stage(reductions, outputs, computed, loaded, kept))
        return stages

    def _cost(self, value: int, known: set[int]) -> int:
        return sum(
            steps.cost(self.program.step(needed).op)
            if needed >= len(self.scalars)
            else steps.COSTLY * (self.walks[needed] == "far")
            for needed in self.program.needed([value], known | self.uniform)
        )

    def _slots(self) -> dict[int, int]:
        """The slot of each kept value, which is free again after the last stage that loads it."""
        last = {value: i for i, stage in enumerate(self.stages) for value in stage.loaded}
        slots: dict[int, int] = {}
        for number, stage in enumerate(self.stages):
            for value in filter(last.__contains__, stage.kept):
                taken = {slot for other, slot in slots.items() if last[other] >= number}
                slots[value] = next(slot for slot in count() if slot not in taken)
        return slots

    def _stage(self, stage: _Stage) -> list[str]:
        """What is done once for a row, then the walk along it, then the joining of its totals."""
        before, each = self._values(stage)
        start, end, after = [], [], []
        for value in stage.reductions:
            (arg,), types = self.program.step(value).args, self.program.dtypes
            fold = self._total(value)
            term = fold.term(cgen.cast(types[arg], fold.dtype, f"v{arg}"))
            before.append(f"t{value} = {fold.identity};")
            for total, added in self._chain(value, term).items():
                start.append(f"{fold.ctype} {total} = {fold.identity};")
                each.append(added)
                end.append(self._add(value, "t", total))
            after.append(self._join(value))
            if self.cut:
                after.append(f"if (ELEMENT_LANE == 0) {self._totals(value)}[task.part] = t{value};")
        walk = ["EACH_CHAIN {", *start, "EACH_ELEMENT(", *self._ahead(stage), *each, ")", *end, "}"]
        return [*before, *(walk if each else ()), *after]

    def _chain(self, value: int, term: str) -> dict[str, str]:
        """The variables in which a reduction adds up some terms, and what adds one to each."""
        step, best, nan = self.program.step(value), f"s{value}", f"n{value}"
        if step.op not in _BEATS or dtypes.kind(step.dtype) != "f":
            return {best: self._add(value, "s", term)}
        # With NaN kept apart, a term waits for the one before by one instruction, not three.
        return {
            best: f"{best} = {term} {_BEATS[step.op]} {best} ? {term} : {best};",
            nan: f"{nan} = {term} != {term} ? {term} : {nan};",
        }

    def _values(self, stage: _Stage) -> tuple[list[str], list[str]]:
        """A stage's loads, steps and stores: those before its walk, and those at each element."""
        program, before, each = self.program, [], []
        for value in stage.loaded:
            if value in self.slots:
                each.append(f"const {self._ctype(value)} v{value} = {self._kept(value)};")
            else:
                before += self._result(value)
        for value in stage.computed:
            if value in self.uniform:
                before.append(steps.define(program, self.scalars, value, "ROW_AT"))
            else:
                each.append(steps.define(program, self.scalars, value))
        each += [f"{self._kept(value)} = v{value};" for value in stage.kept if value in self.slots]
        for number in stage.outputs:
            if self.walks[len(self.scalars) + number] != "still":
                each.append(steps.store(program, number))
            elif program.outputs[number] in self.uniform:
                before.append(f"ONCE_A_ROW {steps.store(program, number, 'ROW_AT')}")
            else:
                each.append(f"ONCE_A_ROW {steps.store(program, number)}")
        return before, each

    def _ahead(self, stage: _Stage) -> list[str]:
        """The prefetches of a stage's operands."""
        inputs, outputs = len(self.scalars), stage.outputs
        if not self.cut and len(self.stages) > 2 and stage is self.stages[-2]:
            # This stage finds its row in the cache, so memory is free to bring the last's outputs.
            outputs = outputs + self.stages[-1].outputs
        touched = [value for value in stage.computed if value < inputs]
        touched += [inputs + number for number in outputs]
        return [f"AHEAD(a{k}, {k})" for k in touched if self.walks[k] in ("near", "far")]

    def _result(self, value: int) -> list[str]:
        """What defines a reduction of an earlier stage."""
        gathered = [
            f"t{value} = {self._total(value).identity};",
            f"EACH_PART {self._add(value, 't', f'{self._totals(value)}[part]')}",
            self._join(value),
        ]
        fold, dtype = self._total(value), self.program.dtypes[value]
        result = cgen.cast(fold.dtype, dtype, fold.value(f"t{value}", "plan.length"))
        return [*(gathered if self.cut else ()), f"const {self._ctype(value)} v{value} = {result};"]

    def _ctype(self, value: int) -> str:
        return cgen.ctype(self.program.dtypes[value])

    def _kept(self, value: int) -> str:
        return f"KEPT({self._ctype(value)}, {self.slots[value]})"

    def _totals(self, value: int) -> str:
        return f"TOTALS({self._total(value).ctype}, {self.reductions.index(value)})"

    def _total(self, value: int) -> folds.Fold:
        step = self.program.step(value)
        return folds.fold(step.op, step.dtype)

    def _add(self, value: int, total: str, term: str) -> str:
        return f"{total}{value} = {self._total(value).join(f'{total}{value}', term)};"

    def _join(self, value: int) -> str:
        step = self.program.step(value)
        return join_lanes(step.op, step.dtype, f"t{value}")
