"""Any map-reduce that scans along one axis.

A team walks a row piece by piece, and carries its total along. In each piece, a work-item takes
``batch`` vectors of ``width`` neighbours. Elements past the end repeat earlier ones: they follow
all that is stored, so they change nothing.

Few long rows are cut into parts, and a first launch finds the total of each but the last. Unlike a
look-back among running groups, that gives the same bits every time, on any device.
"""

import math
from functools import partial
from typing import Any, Literal, NamedTuple, TypeAlias

from crosswire import gpu, lang
from crosswire.gpu.common.map_reduce import MapReduce, MapReduceCall
from crosswire.gpu.common.nests import Nest, nest
from crosswire.gpu.common.teams import COALESCED, RESIDENT_ITEMS, fitting_group
from crosswire.gpu.common.vectors import load_vector, store_vector
from crosswire.gpu.scan.running import LARGEST_TEAM, Running, running_of
from crosswire.kernels.totals import MOST_NARROW_FACTORS, load_state, state_bytes, store_state
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Kernel, Spec, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two

Access: TypeAlias = Literal["fixed", "dense", "strided"]
"""An operand's stride along a row is 0, or 1, or anything."""

# The sizes were set by timing on an H200, apart from `TOGETHER`.
GROUP = LARGEST_TEAM
WIDTH = 4
BYTES_IN_FLIGHT = 64
"""For each work-item."""
TOGETHER = 2
"""A scan by a team of several sub-groups takes two barriers, which this many vectors share. Two
take all 64 registers on an H200, so larger states go alone. It has not been timed."""
FEWEST_PARTS = 4
"""Fewer do not make up for reading the input twice."""


class Sizes(NamedTuple):
    rows: Any
    length: Any
    parts: Any
    part_length: Any


class Scanning(NamedTuple):
    """All that the kernels are compiled for."""

    program: MapReduce
    totals: tuple[Running, ...]
    accesses: tuple[Access, ...]
    team: lang.Team
    width: int
    batch: int
    together: int
    """How many vectors of a batch share the barriers of one scan by the team."""


class _Part:
    """A team's stretch of one row. Its states are lists, with one for each total."""

    def __init__(
        self, operands: Any, sizes: Sizes, across: Nest, steps: Any, how: Scanning
    ) -> None:
        self.operands, self.across, self.steps, self.how = operands, across, steps, how
        own = lang.group_id() * (lang.group_size() // how.team.size) + how.team.number
        self.is_wanted, self.row = own < sizes.rows, lang.apply("minimum", own, sizes.rows - 1)
        self.slots = self.row.astype(dtypes.int64) * sizes.parts
        self.begin = lang.group_id(1) * sizes.part_length
        self.end = lang.apply("minimum", sizes.length, self.begin + sizes.part_length)

    def pieces(self) -> Any:
        """The loop over the start of each piece."""
        how = self.how
        return lang.loop(self.begin, self.end, how.batch * how.team.size * how.width, unroll=1)

    def firsts(self, start: Value) -> list[Any]:
        """Where this work-item's vectors begin in a piece."""
        team, width = self.how.team, self.how.width
        return [start + (b * team.size + team.member) * width for b in range(self.how.batch)]

    def load(self, inputs: Any, first: Value) -> list[dict[int, Any]]:
        """Those inputs at each element of a vector."""
        first, width = min(first, self.end - 1), self.how.width
        vectors = {k: self._vector(k, first) for k in inputs}
        return [{k: vectors[k][i] for k in inputs} for i in range(width)]

    def terms(self, elements: Any, first: Value) -> list[Any]:
        """A vector of terms for each total."""
        program = self.how.program
        terms = [program.terms(x, partial(self._index, first + i)) for i, x in enumerate(elements)]
        return list(zip(*terms, strict=True))

    def store(self, elements: Any, results: Any, first: Value) -> None:
        """Run the epilogue on a vector of results for each total, and write its outputs."""
        program = self.how.program
        outputs = [
            program.outputs(x, [each[i] for each in results], partial(self._index, first + i))
            for i, x in enumerate(elements)
        ]
        for k, values in enumerate(zip(*outputs, strict=True), len(program.prologue.inputs)):
            row = self.operands[k] + self.across.offset(k, self.row)
            if self.how.accesses[k] == "dense":
                store_vector(row + first, values, self.end - first)
            else:
                for i, value in enumerate(values):
                    if i == 0 or first + i < self.end:
                        row[(first + i) * self.steps[k]] = value

    def empty(self) -> list[Any]:
        return [total.empty() for total in self.how.totals]

    def of_vectors(self, terms: Any) -> list[Any]:
        return [total.of_vector(terms[n]) for n, total in enumerate(self.how.totals)]

    def join(self, a: Any, b: Any) -> list[Any]:
        return [total.join(a[n], b[n]) for n, total in enumerate(self.how.totals)]

    def carried(self, a: Any, b: Any) -> list[Any]:
        return [total.carried(a[n], b[n]) for n, total in enumerate(self.how.totals)]

    def of_team(self, states: Any, to_all: bool) -> list[Any]:
        return self.carried(self.empty(), self.how.team.reduce(states, self.join, to_all))

    def _vector(self, k: int, first: Value) -> list[Any]:
        operand, access, width = self.operands[k], self.how.accesses[k], self.how.width
        if not isinstance(operand, Pointer):
            return [operand] * width
        row = operand + self.across.offset(k, self.row)
        if access == "fixed":
            return [row[0]] * width
        if access == "dense":
            return load_vector(row + first, width, self.end - first)
        return [row[min(first + i, self.end - 1) * self.steps[k]] for i in range(width)]

    def _index(self, at: Value) -> Any:
        k = len(self.operands)
        return self.across.offset(k, self.row) + at * self.steps[k]


def total_parts(
    operands: list[Any], totals: Pointer, sizes: Sizes, across: Nest, steps: Any, *, how: Scanning
) -> None:
    lang.keep_resident(RESIDENT_ITEMS // lang.group_size())
    part = _Part(operands, sizes, across, steps, how)
    carry = part.empty()
    for start in part.pieces():
        firsts = part.firsts(start)
        held = [part.load(how.program.read_before, first) for first in firsts]
        for first, elements in zip(firsts, held, strict=True):
            carry = part.carried(carry, part.of_vectors(part.terms(elements, first)))
    carry = part.of_team(carry, to_all=False)
    if part.is_wanted and how.team.member == 0:
        store_state(totals, part.slots + lang.group_id(1), carry)


def scan(
    operands: list[Any],
    totals: Pointer | None,
    sizes: Sizes,
    across: Nest,
    steps: Any,
    *,
    how: Scanning,
) -> None:
    lang.keep_resident(RESIDENT_ITEMS // lang.group_size())
    part, team = _Part(operands, sizes, across, steps, how), how.team
    inputs = sorted({*how.program.read_before, *how.program.read_after})
    carry = part.empty()
    if totals is not None:
        for earlier in range(team.member, lang.group_id(1), team.size):
            carry = part.carried(carry, load_state(totals, part.slots + earlier, carry))
        carry = part.of_team(carry, to_all=True)
    for start in part.pieces():
        firsts = part.firsts(start)
        held = [part.load(inputs, first) for first in firsts]
        for begin in lang.unrolled(0, how.batch, how.together):
            some = lang.unrolled(begin, begin + how.together)
            terms = [part.terms(held[b], firsts[b]) for b in some]
            befores, wholes = team.scan(
                [part.of_vectors(each) for each in terms],
                [part.empty()] * how.together,
                lambda a, b: list(map(part.join, a, b)),
            )
            for b, own, before, whole in zip(some, terms, befores, wholes, strict=True):
                before, carry = part.join(carry, before), part.carried(carry, whole)
                if part.is_wanted and firsts[b] < part.end:
                    results = [
                        total.results(before[n], own[n]) for n, total in enumerate(how.totals)
                    ]
                    part.store(held[b], results, firsts[b])


def kernel(work: MapReduceCall) -> Kernel:
    device, program, limits = work.device, work.program, gpu.limits(work.device)
    rows, length, count = work.kept.size, work.along.size, len(program.prologue.inputs)
    longest = MOST_NARROW_FACTORS if length <= MOST_NARROW_FACTORS else math.inf
    widens = limits.target.float64 and limits.target.fast_float64
    totals = tuple([running_of(r.name, r.dtype, widens, longest) for r in program.reductions])
    nbytes = state_bytes([part for total in totals for part in total.parts])
    steps = tuple([stride for (stride,) in work.along.strides])
    threads = limits.threads // 2

    # Where a row's results are not neighbours, neighbouring work-items take neighbouring rows.
    apart = 1 if steps[count] == 1 else min(next_power_of_two(work.kept.shape[-1]), COALESCED)
    most_together = TOGETHER if nbytes <= VECTOR_BYTES else 1
    group = fitting_group(
        device, min(GROUP, limits.group), COALESCED if apart > 1 else 1, nbytes * most_together
    )
    width = WIDTH if max([out.itemsize for out in work.specs[count:]]) < 8 else WIDTH // 2
    vectors = next_power_of_two(ceil_div(length, width))
    # A sub-group scans without barriers, so a row gets more only where that fills the device.
    fewest = (limits.sub_group if limits.sub_group > 1 else COALESCED) // apart
    size = min(vectors, group // apart, max(fewest, next_power_of_two(ceil_div(threads, rows))))
    loaded = sum([max(spec.itemsize, 4) for spec in work.specs[:count] if not spec.scalar])
    batch = max(1, min(vectors // size, BYTES_IN_FLIGHT // (width * max(loaded, 4))))
    batch = 1 << batch.bit_length() - 1  # A power of two, so that `together` divides it.
    together = 1 if size * apart <= limits.sub_group else min(batch, most_together)
    tiles, piece = ceil_div(rows, group // size), size * batch * width
    parts = min(threads // group // tiles, ceil_div(length, piece))
    part_length = ceil_div(length, piece * (parts if parts >= FEWEST_PARTS else 1)) * piece
    parts = ceil_div(length, part_length)

    accesses = tuple([_ACCESSES.get(step, "strided") for step in steps])
    team = lang.Team(size, group // size if apart > 1 else 1)
    how = Scanning(program, totals, accesses, team, width, batch, together)
    operands = work.operands
    loops = Sizes(rows, length, parts, part_length), nest(work.kept, work.index_dtype), steps
    launch = partial(gpu.launch, device, index=work.index_dtype, how=how)
    if parts == 1:
        return gpu.kernel("scan", launch(scan, tiles, group, operands, None, *loops))
    memory = gpu.Operand(len(operands), dtypes.uint8)
    return gpu.kernel(
        "scan in parts",
        launch(total_parts, (tiles, parts - 1), group, operands, memory, *loops),
        launch(scan, (tiles, parts), group, operands, memory, *loops),
        scratch=(Spec(device, dtypes.uint8, (rows * parts * nbytes,)),),
    )


_ACCESSES: dict[int, Access] = {0: "fixed", 1: "dense"}
