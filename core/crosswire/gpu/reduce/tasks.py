"""One result of a reduction as a work-item sees it: where its elements lie, and its outputs."""

from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from crosswire import lang
from crosswire.gpu.common.map_reduce import MapReduce
from crosswire.gpu.common.nests import Nest
from crosswire.gpu.common.vectors import as_stored, load_parts, packed, store_vector, unpacked
from crosswire.gpu.reduce.schedules import Schedule
from crosswire.kernels.totals import (
    Total,
)
from crosswire.lang import Pointer, Value

Access: TypeAlias = Literal["fixed", "dense", "unit", "repeated", "strided"]
"""How the prologue reads an input. It is the same all along the reduced loops; or its offset there
is the position; or the stride within a vector is 1, or 0, or anything."""
_VECTORS = ("dense", "unit")


class Sizes(NamedTuple):
    results: Any
    length: Any
    """The elements that make one result."""
    used: Any
    """The teams of a group that have work."""
    correction: Any


class Reducing(NamedTuple):
    """All that the kernels are compiled for."""

    program: MapReduce
    totals: tuple[Total, ...]
    schedule: Schedule
    accesses: tuple[Access, ...]
    """Of the inputs that the prologue reads."""
    lead: int
    in_order: bool
    is_one_round: bool


class Task:
    """One result of a team, or ``across`` neighbouring ones. Its states are by result and total."""

    def __init__(
        self, number: int, operands: Any, sizes: Sizes, kept: Nest, along: Nest, how: Reducing
    ) -> None:
        self.operands, self.sizes, self.kept, self.along = operands, sizes, kept, along
        self.how, plan, team = how, how.schedule, how.schedule.team.number
        # Other kernels walk forward, so the cache holds the end of what the last one read or wrote.
        group = lang.group_count() - 1 - lang.group_id() if plan.by_columns else lang.group_id()
        own = (group * plan.tasks + number) * sizes.used + team
        self.is_wanted = (team < sizes.used) & (own * plan.across < sizes.results)
        # Spare teams repeat a result whose elements their neighbours load anyway.
        spare = lang.apply("maximum", team + 1 - sizes.used, 0)
        self.result = lang.apply(
            "minimum", (own - spare) * plan.across, sizes.results - plan.across
        )
        self.head, self.body = 0, sizes.length
        if plan.peels:
            row = self.row(how.lead)
            skew = (row.address // row.dtype.itemsize).astype(sizes.length.dtype)
            self.head = -(skew & plan.width - 1) & plan.width - 1
            self.body = sizes.length - (plan.width - 1) & -plan.width

    def row(self, k: int) -> Pointer:
        """An operand's first element for this task."""
        row = self.operands[k] + self.kept.offset(k, self.result)
        return row

    def first_elements(self, k: int) -> list[Any]:
        """An input at the first reduced element, for each result."""
        across = self.how.schedule.across
        if not isinstance(self.operands[k], Pointer):
            return [self.operands[k]] * across
        return [self.row(k)[i * self.kept.step(k)] for i in range(across)]

    def is_aligned(self) -> Any:
        """Whether its vectors are, in all the inputs that have some."""
        how, aligned = self.how, True
        for k, access in zip(how.program.read_before, how.accesses, strict=True):
            if access in _VECTORS and not (how.schedule.peels and k == how.lead):
                aligned &= (self.row(k) + self.head).is_aligned(how.schedule.width)
        return aligned

    def load(self, at: Any, width: int, is_aligned: bool = False) -> dict[int, list[Any]]:
        """A vector of each input that varies, as it is stored, at a place in the reduced loops."""
        how, vectors = self.how, {}
        for k, access in zip(how.program.read_before, how.accesses, strict=True):
            if access != "fixed":
                start = self.row(k) + (at if access == "dense" else self.along.offset(k, at))
                if access in _VECTORS and is_aligned:
                    vectors[k] = load_parts(start, width)
                else:
                    step = 1 if access in _VECTORS else self._step(k)
                    count = 1 if access == "repeated" else width
                    vectors[k] = packed([as_stored(start)[i * step] for i in range(count)])
        return vectors

    @lang.compile_time
    def values(self, vectors: dict[int, list[Any]], width: int) -> dict[int, list[Any]]:
        """The values of what `load` gave. A repeated input has just one."""
        accesses = dict(zip(self.how.program.read_before, self.how.accesses, strict=True))
        return {
            k: unpacked(parts, self.operands[k].dtype, 1 if accesses[k] == "repeated" else width)
            for k, parts in vectors.items()
        }

    @lang.compile_time
    def terms(self, fixed: Any, vectors: Any, at: Any, i: int) -> list[Any]:
        """The term of each total, from element ``i`` of the vectors that were loaded ``at``."""
        inputs = {k: values[i % len(values)] for k, values in (fixed | vectors).items()}
        return self.how.program.terms(inputs, partial(self._counted, len(self.operands), at, i))

    def position(self, at: Any, i: int) -> Any:
        """What a search gives for that element."""
        if self.how.in_order:
            return at if self.how.schedule.by_columns else at + i
        return self._counted(len(self.along.strides) - 1, at, i)

    def store(self, states: list[Any]) -> None:
        """Run the epilogue on the finished totals, and write its outputs."""
        program, sizes = self.how.program, self.sizes
        inputs = {k: self.first_elements(k) for k in program.read_after}
        outputs = [
            program.outputs(
                {k: values[i] for k, values in inputs.items()},
                [
                    total.finish(state, sizes.length, sizes.correction)
                    for total, state in zip(self.how.totals, own, strict=True)
                ],
                partial(self._counted, len(self.operands), 0, i),
            )
            for i, own in enumerate(states)
        ]
        for k, values in enumerate(zip(*outputs, strict=True), len(program.prologue.inputs)):
            if len(values) == 1 or self.kept.step(k) == 1:
                store_vector(self.row(k), values)
            else:
                for i, value in enumerate(values):
                    self.row(k)[i * self.kept.step(k)] = value

    def _step(self, k: int) -> Any:
        return (self.kept if self.how.schedule.by_columns else self.along).step(k)

    def _counted(self, k: int, at: Any, i: int) -> Any:
        within = self.along.offset(k, at) if isinstance(at, Value) else 0
        return self.kept.offset(k, self.result) + within + i * self._step(k)
