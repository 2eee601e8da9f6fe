"""The code for one work item of a product with packed weights: a block of rows, and one panel.

It first notes where each tap of each row starts in the input, with a run of zeros for the padding.
Then each tile of rows meets a stretch of the panel, while the next stretch is prefetched, so that
weights which come from memory cost no wait. Bias and epilogue follow in the first cache.
"""

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

from crosswire.kernels import blocks
from crosswire.kernels.windows import Axis
from crosswire.plugin import DType, Program, dtypes
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.operations import evaluate
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, maximum, minimum, plus_times, where
from crosswire_cpu.device import target
from crosswire_cpu.matmul import quads
from crosswire_cpu.matmul.kernels import first_lanes

MOST_ROWS = 8
"""Of a tile, each of which takes a register for its address."""
LAST_ROWS = 2
"""Of the tiles that finish a block."""
REGISTERS = blocks.SUM_REGISTERS[target.VECTOR_BYTES]
_ADDRESSES = target.lanes(dtypes.int64)
SPARE = _ADDRESSES + MOST_ROWS
"""Notes past the end of a block, which whole vectors write and prefetches read."""


class Form(NamedTuple):
    """What a kernel is compiled for."""

    total: DType
    vectors: int
    ragged: bool
    """The last panel is not full."""
    biased: bool
    depthwise: bool
    epilogue: Program | None
    along: tuple[bool, ...]
    """Whether each other input of the epilogue differs from filter to filter."""

    @property
    def lanes(self) -> int:
        return target.lanes(self.total)

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def rows(self) -> int:
        return min(REGISTERS // self.vectors, MOST_ROWS)


class Sizes(NamedTuple):
    """A work item has a ``block`` of the ``rows``. Lengths and strides count words of the input."""

    rows: Any
    block: Any
    filters: Any
    panels: Any
    channels: Any
    taps: Any
    depth: Any
    rank: Any


def item(
    code: Code,
    number: Value,
    form: Form,
    x: Pointer,
    weights: Pointer,
    bias: Pointer,
    table: Pointer,
    zeros: Pointer,
    starts: Pointer,
    out: Pointer,
    *others: Any,
) -> None:
    size = Sizes._make(table[i] for i in range(len(Sizes._fields)))
    top, panel = number // size.panels * size.block, number % size.panels
    count, k = minimum(size.block, size.rows - top), size.taps * size.channels
    notes = _Notes(starts, size.block + SPARE)
    _note_starts(code, size, table + len(size), x, zeros, top, count, notes)
    column, tile = panel * form.width, code.stack(form.rows * form.width, form.total)
    masks: list[Value | None] = [None] * form.vectors
    if form.ragged:
        masks = first_lanes(code, size.filters - column, form.lanes, form.vectors)
    with code.loop(0, k, size.depth) as begin:
        end = minimum(begin + size.depth, k)
        stretch = weights + panel * k * form.width
        # What follows the last panel is the first, for the next block.
        following = (panel * k + end) % (size.panels * k)
        ahead = Variable((weights + following * form.width).address)
        tiles = (count + (form.rows - 1)) // form.rows
        rate = code.number(form.width * form.total.itemsize - 1) // tiles + 1

        def multiply(row: Value, rows: int, into: Pointer) -> None:
            if form.depthwise:
                sums = _own_sums(code, form, notes, row, rows, stretch, begin, end, column, masks)
            else:
                sums = _sums(code, form, size, notes, row, rows, stretch, begin, end, ahead, rate)
            for i, vector in enumerate(itertools.chain(*sums)):
                (into + i * form.lanes).store(vector)

        with code.loop(0, count, form.rows) as row:
            rows = minimum(count - row, form.rows)
            places = _Places(form, out, others, top + row, column, size.filters, masks)
            places.prefetch(code, rows)
            with code.either(rows == form.rows) as (whole, part):
                with whole:
                    multiply(row, form.rows, tile)
                with part, code.loop(0, rows, LAST_ROWS) as i:
                    multiply(row + i, LAST_ROWS, tile + i * form.width)
            places.store(code, rows, tile, bias, begin == 0, end == k)


class _Notes(NamedTuple):
    """The address at which each tap of each of a block's rows starts."""

    starts: Pointer
    pitch: Value

    def of(self, tap: Value, row: Value) -> Pointer:
        return self.starts + (tap * self.pitch + row)


def _note_starts(
    code: Code,
    size: Sizes,
    table: Pointer,
    x: Pointer,
    zeros: Pointer,
    top: Value,
    count: Value,
    notes: _Notes,
) -> None:
    """It writes whole vectors along the last axis, and each line overwrites what one left over."""
    fields = len(Axis._fields)

    def axis_at(number: Value) -> Any:
        return Axis._make(table[number * fields + i] for i in range(fields))

    last, distances = axis_at(size.rank - 1), table + size.rank * fields
    with (
        code.loop(top // last.outputs, (top + count - 1) // last.outputs + 1) as line,
        code.loop(0, size.taps) as tap,
    ):
        distance, origin = distances + tap * size.rank, line * last.outputs
        rest, offset, inside = Variable(line), Variable(code.number(0)), Variable(line >= 0)
        with code.loop(2, size.rank + 1) as back:
            axis = axis_at(size.rank - back)
            place = (
                rest.value % axis.outputs * axis.stride + distance[size.rank - back] - axis.before
            )
            inside.value &= place.view(dtypes.uint64) < axis.length
            rest.value, offset.value = rest.value // axis.outputs, offset.value + place * axis.step
        first, end = maximum(origin, top), minimum(origin + last.outputs, top + count)
        with code.loop(first, end, _ADDRESSES) as row:
            places = (code.counting(_ADDRESSES) + (row - origin)) * last.stride
            places += distance[size.rank - 1] - last.before
            addresses = places * (last.step * x.dtype.itemsize) + (x + offset.value).address
            is_input = (places.view(dtypes.uint64) < last.length) & inside.value
            notes.of(tap, row - top).store(where(is_input, addresses, zeros.address))
        notes.of(tap, end - top).store(zeros.address)


def _sums(
    code: Code,
    form: Form,
    size: Sizes,
    notes: _Notes,
    row: Value,
    rows: int,
    panel: Pointer,
    begin: Value,
    end: Value,
    ahead: Variable,
    rate: Value,
) -> list[list[Value]]:
    """The products of some rows with a stretch. Each step moves ``ahead`` by ``rate`` bytes."""
    zero = code.number(0, form.total).splat(form.lanes)
    sums = [[Variable(zero) for _ in range(form.vectors)] for _ in range(rows)]
    tap = Variable(begin // size.channels)
    with code.loop(tap.value * size.channels, end, size.channels) as origin:
        lines = [Pointer.at(notes.of(tap.value, row)[i], panel.dtype) for i in range(rows)]
        first, last = maximum(begin - origin, 0), minimum(end - origin, size.channels)
        for i in range(rows, 2 * rows):
            (Pointer.at(notes.of(tap.value, row)[i], panel.dtype) + first).prefetch()
        with code.loop(first, last) as channel:
            step = panel + (origin + channel) * form.width
            right = [(step + v * form.lanes).load(form.lanes) for v in range(form.vectors)]
            Pointer.at(ahead.value, panel.dtype).prefetch()
            ahead.value += rate
            for line, totals in zip(lines, sums, strict=True):
                left = line[channel]
                for total, vector in zip(totals, right, strict=True):
                    if form.total.kind == "i":
                        total.value = quads.plus_products(total.value, left, vector)
                    else:
                        total.value = plus_times(total.value, vector, left)
        tap.value += 1
    return [[total.value for total in totals] for totals in sums]


def _own_sums(
    code: Code,
    form: Form,
    notes: _Notes,
    row: Value,
    rows: int,
    panel: Pointer,
    begin: Value,
    end: Value,
    column: Value,
    masks: list[Value | None],
) -> list[list[Value]]:
    """`_sums` where each filter reads only its own channel."""
    zero = code.number(0, form.total).splat(form.lanes)
    sums = [[Variable(zero) for _ in masks] for _ in range(rows)]
    with code.loop(begin, end) as tap:
        step = panel + tap * form.width
        right = [(step + v * form.lanes).load(form.lanes) for v in range(form.vectors)]
        for i, totals in enumerate(sums):
            line = Pointer.at(notes.of(tap, row)[i], panel.dtype) + column
            for v, total in enumerate(totals):
                left = (line + v * form.lanes).load(form.lanes, masks[v])
                total.value = plus_times(total.value, right[v], left)
    return [[total.value for total in totals] for totals in sums]


@dataclass
class _Places:
    """Where a tile lies in the output, and in the other inputs of the epilogue."""

    form: Form
    out: Pointer
    others: tuple[Any, ...]
    row: Value
    column: Value
    filters: Value
    masks: list[Value | None]

    def of(self, i: Value, v: int) -> tuple[Pointer, list[Pointer]]:
        """Those of one vector of one row."""
        row, column = self.row + i, self.column + v * self.form.lanes
        each = zip(self.others[::2], self.others[1::2], self.form.along, strict=True)
        inputs = [x + (row * down + (column if along else 0)) for x, down, along in each]
        return self.out + (row * self.filters + column), inputs

    def prefetch(self, code: Code, rows: Value) -> None:
        with code.loop(0, rows) as i:
            for v in range(self.form.vectors):
                out, inputs = self.of(i, v)
                for place in out, *itertools.compress(inputs, self.form.along):
                    place.prefetch()

    def store(
        self, code: Code, rows: Value, tile: Pointer, bias: Pointer, begins: Value, ends: Value
    ) -> None:
        form, lanes = self.form, self.form.lanes
        zero = code.number(0, form.total).splat(lanes)
        with code.loop(0, rows) as i:
            places = [self.of(i, v) for v in range(form.vectors)]
            totals = [Variable(zero) for _ in places]
            with code.either(begins) as (at_first, later):
                with at_first:
                    for v, mask in enumerate(self.masks if form.biased else ()):
                        totals[v].value = (bias + (self.column + v * lanes)).load(lanes, mask)
                with later:
                    for total, (out, _), mask in zip(totals, places, self.masks, strict=True):
                        total.value = out.view(form.total).load(lanes, mask)
            sums = [
                total.value + (tile + (i * form.width + v * lanes)).load(lanes)
                for v, total in enumerate(totals)
            ]
            vectors = list(zip(sums, places, self.masks, strict=True))
            with code.either(ends) as (at_last, earlier):
                with at_last:
                    for vector, (out, inputs), mask in vectors:
                        out.store(_Results(form, vector, inputs, mask).finished(code), mask)
                with earlier:
                    for vector, (out, _), mask in vectors:
                        out.view(form.total).store(vector, mask)


class _Results(NamedTuple):
    """A vector of whole sums, as the source of the epilogue's values."""

    form: Form
    sums: Value
    others: list[Pointer]
    mask: Value | None

    def read(self, operand: int) -> Value:
        if not operand:
            return self.sums
        along = self.form.along[operand - 1]
        return self.others[operand - 1].load(self.form.lanes, self.mask, int(along))

    def used(self, lanes: int) -> int:
        return lanes

    def finished(self, code: Code) -> Value:
        if (program := self.form.epilogue) is None:
            return self.sums
        values = evaluate(code, program, program.outputs, {}, self)
        return values[program.outputs[0]].splat(self.form.lanes)
