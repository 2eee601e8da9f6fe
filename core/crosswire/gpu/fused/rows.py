"""Programs with reductions along rows: softmax, the norms, and what ``jit`` fuses.

A team of work-items shares each row. If the row fits in their registers, memory is read and written
once. On a device with clusters, a team may be several groups for that. A longer row is streamed:
each pass loads it again, piece by piece. Where such rows are very long and too few to fill the
device, each is split into parts for several groups. A pass is then a launch, which leaves its
totals in scratch memory for the later launches to join. A program whose outputs all come from the
totals of one pass holds nothing, so it goes to the kernel of the ``reduce`` family.

Spare teams repeat the last row, as they must reach every barrier, and store nothing. A work-item
stores an element only after its last load of it, so an output may be one of the inputs.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu import reduce
from crosswire.gpu.common.nests import Nest, index_dtype, nest
from crosswire.gpu.common.staging import store_staged
from crosswire.gpu.common.steps import evaluate
from crosswire.gpu.common.vectors import SECTOR_BYTES
from crosswire.gpu.fused import row_schedules
from crosswire.gpu.fused.row_pieces import Piece, body_of
from crosswire.gpu.fused.row_schedules import COALESCED, Schedule, Walk
from crosswire.gpu.fused.row_totals import join_each, joined, totals_of
from crosswire.kernels.totals import State, load_state, state_bytes, store_state
from crosswire.lang import Pointer, Value
from crosswire.plugin import Answer, Call, Convert, Program, Spec, Unsupported, dtypes
from crosswire.plugin.layout import Loops, ceil_div, fold_program
from crosswire.plugin.program import ROW_REDUCTIONS

MOST_STREAMED_PASSES = 8
"""Each pass over a streamed row computes its values anew, so the work grows as the square."""
WORTH_TRANSPOSING = 1 << 19
"""Elements from which a transposing copy takes less time on an H200 than a sector for each."""


class Rows(NamedTuple):
    """The loops of a call. The last strides are those of the position, if a step needs it."""

    count: Any
    length: Any
    across: Nest
    steps: tuple[Any, ...]
    """The strides along a row."""


def rows_in_registers(
    operands: list[Any], rows: Rows, *, program: Program, walks: tuple[Walk, ...], plan: Schedule
) -> None:
    row = _Row(operands, rows, program, walks, plan)
    piece = Piece(plan, row.body, row.team.member)
    if plan.resident:
        lang.keep_resident(plan.resident)
    held: list[dict[int, Any]] = [{} for _ in piece.places]
    for reductions in _passes(program):
        totals = totals_of(program, reductions, streams=False)
        columns = row.elements(piece, held, _reduced(program, reductions))
        states = [total.several(xs, piece.used) for total, xs in zip(totals, columns, strict=True)]
        row.finish(reductions, totals, joined(row.team, totals, states, to_all=True))
    if plan.stages or row.is_wanted:
        for first in lang.unrolled(0, plan.vectors, plan.stored):
            some = Piece(plan, row.body, row.team.member, some=slice(first, first + plan.stored))
            row.store_elements(some, held[first * plan.width :][: len(some.places)])
        row.store_per_row()


def rows_streamed(
    operands: list[Any],
    rows: Rows,
    scratch: list[Pointer],
    *,
    program: Program,
    walks: tuple[Walk, ...],
    plan: Schedule,
    launch: int | None,
) -> None:
    """Rows in parts take a ``launch`` for each pass, and a last one for the outputs."""
    row = _Row(operands, rows, program, walks, plan)
    team, size = row.team, plan.team * plan.vectors * plan.width
    part, parts = (0, 1) if launch is None else (lang.group_id(1), lang.group_count(1))
    pieces = (row.body.length + (size - 1)) // size

    def slot(part: Any) -> Any:
        return row.number * parts + part if plan.apart == 1 else part * rows.count + row.number

    def piece_at(number: Any, walk: int) -> tuple[Piece, list[dict[int, Any]]]:
        # Every other walk goes backward, so that it starts on what the cache still holds.
        start = (pieces - 1 - number if walk % 2 else number) * size
        piece = Piece(plan, row.body, team.member, start)
        return piece, [{} for _ in piece.places]

    passes = _passes(program)
    for walk, reductions in enumerate(passes):
        totals, reduced = totals_of(program, reductions), _reduced(program, reductions)
        states = [total.empty() for total in totals]
        if launch is not None and walk < launch:
            for other in lang.loop(team.member, parts, team.size, unroll=4):
                states = join_each(totals, states, load_state(scratch[walk], slot(other), states))
        else:
            row.compute_uniform(reduced)
            for number in lang.loop(part, pieces, parts, unroll=1):
                piece, held = piece_at(number, walk)
                each = zip(totals, states, row.elements(piece, held, reduced), strict=True)
                states = [total.extended(state, xs, piece.used) for total, state, xs in each]
        states = joined(team, totals, states, to_all=walk != launch)
        if walk == launch:
            if row.is_wanted & (team.member == 0):
                store_state(scratch[walk], slot(part), states)
            return
        row.finish(reductions, totals, states)
    if not row.is_wanted:
        return
    row.compute_uniform(program.outputs)
    if row.moving_outputs:
        for number in lang.loop(part, pieces, parts, unroll=1):
            row.store_elements(*piece_at(number, len(passes)))
    if part == 0:
        row.store_per_row()


class _Row:
    """The row of a work-item's team, and the values that are the same all along it.

    Inputs are loaded at their first use, so that a norm's weights take no registers until then.
    """

    def __init__(
        self,
        operands: list[Any],
        rows: Rows,
        program: Program,
        walks: tuple[Walk, ...],
        plan: Schedule,
    ) -> None:
        self.rows, self.program, self.walks, self.plan = rows, program, walks, plan
        self.team, teams = lang.Team(plan.team, plan.apart), plan.rows
        own = lang.group_id() // plan.cluster
        own = own * teams + self.team.number if teams > 1 else own
        self.is_wanted = teams == 1 or own < rows.count
        self.number = lang.where(self.is_wanted, own, rows.count - 1)
        self.arrays = operands
        self.operands = [
            each + rows.across.offset(k, self.number) if isinstance(each, Pointer) else each
            for k, each in enumerate(operands)
        ]
        self.outputs = dict(enumerate(program.outputs, len(program.inputs)))
        self.moving_outputs = [k for k in self.outputs if walks[k] != "still"]
        # An output leads if one can, as loads can shift and stores cannot.
        order = [*self.outputs, *range(len(program.inputs))]
        self.leader = next((k for k in order if walks[k] == "unit"), order[0])
        self.body = body_of(self.operands[self.leader], rows.length, plan)
        self.uniform = _uniform(program, walks)
        self.values: dict[int, Any] = {}

    @lang.compile_time
    def compute_uniform(self, targets: Iterable[int]) -> None:
        """Compute all that these values need and that is the same along the row."""
        wanted = [n for n in self.program.needed(targets, self.values) if n in self.uniform]
        for k in wanted:
            if k < len(self.program.inputs):
                given = self.operands[k]
                self.values[k] = given[0] if isinstance(given, Pointer) else given
        self.values = evaluate(self.program, wanted, self.values, partial(self._position, 0))

    @lang.compile_time
    def elements(
        self, piece: Piece, held: list[dict[int, Any]], targets: Sequence[int]
    ) -> list[list[Any]]:
        """Each target's elements in a piece. ``held`` keeps the values of each element."""
        self.compute_uniform(targets)
        needed = self.program.needed(targets, held[0].keys() | self.values.keys())
        inputs, steps = len(self.program.inputs), list[int]()
        # The first pass has all its loads in flight at once. Later ones are short of registers.
        for number in _by_first_use(self.program, needed) if held[0] else needed:
            if number < inputs:
                self._evaluate(piece, held, steps)
                for values, x in zip(held, piece.load(*self._access(number)), strict=True):
                    values[number] = x
            else:
                steps.append(number)
        self._evaluate(piece, held, targets)
        return [[values[target] for values in held] for target in targets]

    @lang.compile_time
    def finish(self, reductions: Sequence[int], totals: list[Any], states: list[State]) -> None:
        for number, total, state in zip(reductions, totals, states, strict=True):
            exact = total.finish(state, self.rows.length)
            self.values[number] = lang.cast(exact, self.program.dtypes[number])

    def store_elements(self, piece: Piece, held: list[dict[int, Any]]) -> None:
        """Write a piece of each output that has a value for every element."""
        columns = self.elements(piece, held, [self.outputs[k] for k in self.moving_outputs])
        for k, values in zip(self.moving_outputs, columns, strict=True):
            if self.plan.stages:
                store_staged(self.arrays[k], self.rows.count, values)
            else:
                piece.store(*self._access(k), values)

    def store_per_row(self) -> None:
        """Write the other outputs."""
        stored = {k: number for k, number in self.outputs.items() if k not in self.moving_outputs}
        self.compute_uniform(stored.values())
        if self.team.member == 0:
            for k, number in stored.items():
                self.operands[k][0] = self.values[number]

    def _evaluate(self, piece: Piece, held: list[dict[int, Any]], targets: Sequence[int]) -> None:
        for values, place in zip(held, piece.places, strict=True) if targets else ():
            position = partial(self._position, place)
            values.update(evaluate(self.program, targets, values | self.values, position))

    def _access(self, k: int) -> tuple[Pointer, Any, bool]:
        step = None if self.walks[k] == "unit" else self.rows.steps[k]
        return self.operands[k], step, self.plan.peels and k == self.leader

    def _position(self, place: Any) -> Value:
        return self.rows.across.offset(-1, self.number) + place * self.rows.steps[-1]


@lang.compile_time
def _uniform(program: Program, walks: tuple[Walk, ...]) -> set[int]:
    found = {k for k in range(len(program.inputs)) if walks[k] == "still"}
    for number, step in program.numbered():
        is_still = walks[-1] == "still" if step.op == "index" else found.issuperset(step.args)
        if is_still or step.op in ROW_REDUCTIONS:
            found.add(number)
    return found


@lang.compile_time
@lru_cache(maxsize=1024)
def _passes(program: Program) -> list[list[int]]:
    """The program's passes, without the reductions that no output needs."""
    needed = set(program.needed(program.outputs))
    return [kept for each in program.passes if (kept := [n for n in each if n in needed])]


def _by_first_use(program: Program, needed: list[int]) -> list[int]:
    """The same values, where each input and its cast come just before the first step on them."""
    inputs = {n for n in needed if n < len(program.inputs)}
    casts = {
        n: program.step(n).args
        for n in needed
        if n not in inputs and program.step(n).op == "astype" and program.step(n).args[0] in inputs
    }
    order: list[int] = []
    for number in needed:
        if number not in inputs and number not in casts:
            for arg in program.step(number).args:
                order += [*casts.get(arg, ()), arg] if arg in inputs or arg in casts else []
            order.append(number)
    return list(dict.fromkeys(order + needed))


def _reduced(program: Program, reductions: Sequence[int]) -> list[int]:
    return [program.step(number).args[0] for number in reductions]


def kernel(call: Call) -> Answer:
    program, device = call.program, call.device
    assert program is not None
    across, along = fold_program(call)
    is_large = across.size * along.size >= WORTH_TRANSPOSING
    if is_large and (copies := _copies(call, across, along)):
        return copies
    if streamed := reduce.of_row_totals(call):
        return streamed
    walks, index = row_schedules.walks_of(along), index_dtype(call)
    plan, parts = row_schedules.schedule(call, across, along, walks)
    # Many rows that lie across memory in an input alone may fit a group once that is transposed.
    is_long = (plan.streams or plan.cluster > 1) and across.shape[-1] >= COALESCED
    is_mixed = is_large and is_long and walks[len(call.inputs)] == "unit"
    if is_mixed and (copies := _copies(call, across, along, crossing=True)):
        return copies
    groups = ceil_div(across.size, plan.rows) * plan.cluster, parts
    steps = tuple([step for (step,) in along.strides])
    operands, rows = gpu.operands(call), Rows(across.size, along.size, nest(across, index), steps)
    launch = partial(gpu.launch, device, index=index, program=program, walks=walks, plan=plan)
    if not plan.streams:
        run = launch(rows_in_registers, groups, plan.group, operands, rows)
        return gpu.kernel("rows in registers", run)
    if len(passes := _passes(program)) > MOST_STREAMED_PASSES:
        return Unsupported(f"more than {MOST_STREAMED_PASSES} passes over rows that fit no group")
    launch = partial(launch, rows_streamed, groups, plan.group, operands, rows)
    if parts == 1:
        return gpu.kernel("rows streamed", launch([], launch=None))
    rooms = [state_bytes([p for t in totals_of(program, each) for p in t.parts]) for each in passes]
    scratch = tuple([Spec(device, dtypes.uint8, (across.size * parts * room,)) for room in rooms])
    memories = gpu.operands(call, *scratch)[len(operands) :]
    runs = [launch(memories, launch=number) for number in range(len(passes) + 1)]
    return gpu.kernel("rows in parts", *runs, scratch=scratch)


def _copies(call: Call, across: Loops, along: Loops, crossing: bool = False) -> Convert | None:
    """The request to copy inputs whose neighbours lie neither along a row nor in the next.

    With ``crossing``, those that have them in the next row are copied too.
    """
    wanted = list(call.inputs)
    for k, spec in enumerate(call.inputs):
        outer = [abs(stride) * spec.itemsize for stride in across.strides[k]]
        nearest = abs(along.strides[k][0]) * spec.itemsize
        nearest = nearest if crossing else min(outer.pop(), nearest)
        if nearest >= SECTOR_BYTES and any(0 < apart < SECTOR_BYTES for apart in outer):
            wanted[k] = spec.dense()
    return None if tuple(wanted) == call.inputs else Convert(*wanted)
