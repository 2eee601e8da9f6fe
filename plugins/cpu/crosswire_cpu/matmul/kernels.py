"""The code for one block of a real matrix product, as `Blocks` cuts it."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from crosswire.kernels.blocks import DEPTH, Blocks, Form
from crosswire.plugin.dtypes import int32
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.layout import next_power_of_two
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import (
    Value,
    joined,
    minimum,
    plus_times,
    summed,
    transposed,
    where,
)
from crosswire_cpu.common.written import Following
from crosswire_cpu.device import target
from crosswire_cpu.matmul import quads

_AHEAD_BYTES = 512
_EPILOGUE_ELEMENTS = 4096
"""So many results repay the call of an epilogue, and are still in the first cache."""


@dataclass
class _Side:
    """One matrix of an operand, and the lines of it that the block has."""

    start: Pointer
    first: Value
    end: Value
    line_stride: Value
    inner_stride: Value

    def at(self, line: Value, inner: Value) -> Pointer:
        return self.start + (line * self.line_stride + inner * self.inner_stride)

    def lines(self, first: Value, count: int, inner: Value) -> list[Pointer]:
        """Past the block's last line it gives that line again."""
        return [self.at(minimum(first + i, self.end - 1), inner) for i in range(count)]


class _Block(NamedTuple):
    a: _Side
    b: _Side
    c: Pointer
    begin: Value
    end: Value


@contextmanager
def _each_block(
    code: Code, item: Value, form: Form, a: Pointer, b: Pointer, c: Pointer, table: Pointer
) -> Iterator[tuple[_Block, Any]]:
    """A loop over the matrices of a work item. It gives the `Blocks` too, as values."""
    size = len(Blocks._fields)
    cut: Any = Blocks._make(table[i] for i in range(size))
    bounds = []
    for length, step in [
        (cut.n, cut.cols),
        (cut.m, cut.rows),
        (cut.batch, cut.run),
        (cut.k, cut.span),
    ]:
        count = (length + step - 1) // step
        first, item = item % count * step, item // count
        bounds.append((first, minimum(first + step, length)))
    cols, rows, matrices, (begin, end) = bounds
    if form.single:
        begin = code.number(0)
        cols, rows, end = (begin, cut.n), (begin, code.number(form.rows)), cut.k
        cut = cut._replace(m=rows[1])
    c += begin // cut.span * cut.batch * cut.m * cut.n
    with code.loop(*matrices) as matrix:
        left = matrix
        for loop in reversed(range(form.loops)):
            length, a_step, b_step = (table[size + 3 * loop + i] for i in range(3))
            turn, left = (left % length, left // length) if loop else (left, left)
            a, b = a + turn * a_step, b + turn * b_step
        sides = _Side(a, *rows, cut.a_line, cut.a_inner), _Side(b, *cols, cut.b_line, cut.b_inner)
        yield _Block(*sides, c + matrix * cut.m * cut.n, begin, end), cut


def _tiles(code: Code, form: Form, first: Value, end: Value, step: Value | int) -> Any:
    """A loop over the tiles along one axis of a block."""
    return nullcontext(first) if form.single else code.loop(first, end, step)


def panels(
    code: Code,
    item: Value,
    form: Form,
    a: Pointer,
    b: Pointer,
    c: Pointer,
    table: Pointer,
    strip: Pointer,
    packed: Pointer,
    epilogue: Following | None = None,
) -> None:
    """Vectors lie along the result's rows. A strip of ``a`` meets each panel of ``b`` in turn."""
    width = form.width
    with (
        _each_block(code, item, form, a, b, c, table) as (block, cut),
        _tiles(code, form, block.begin, block.end, cut.depth) as inner,
    ):
        depth = minimum(block.end - inner, cut.depth)
        if form.b != "in place":
            with _tiles(code, form, block.b.first, block.b.end, width) as col:
                panel = packed + (col - block.b.first) * cut.depth
                _pack_panel(code, form, block.b, col, inner, depth, panel)
        finished = Variable(block.a.first)
        with _tiles(code, form, block.a.first, block.a.end, form.rows) as wanted:
            # The last strip starts early rather than end past the matrix, and stores only its own.
            row = minimum(wanted, cut.m - form.rows)
            lines, step = _strip(code, form, block.a, row, inner, depth, strip)
            with _tiles(code, form, block.b.first, block.b.end, width) as col:
                if form.b == "in place":
                    panel, stride = block.b.at(col, inner), block.b.inner_stride
                else:
                    panel, stride = packed + (col - block.b.first) * cut.depth, code.number(width)
                places = _places(form, block.c, cut.n, row, col)
                left = block.b.end - col
                for masks in _whole_then_masked(code, left, form.lanes, form.vectors):
                    reading = [mask if form.b == "in place" else None for mask in masks]
                    sums = tile_sums(code, form, lines, step, panel, stride, reading, depth)
                    sums = _interleaved(sums) if form.swapped else sums
                    for i, place in enumerate(places):
                        if form.swapped and masks[0] is not None:
                            rest = left * form.rows - i * width
                            masks = first_lanes(code, rest, form.lanes, form.vectors)
                        with code.when(row + i >= wanted):
                            _add_or_store(code, place, sums[i], masks, inner > block.begin)
            if epilogue:
                end, columns = (
                    minimum(wanted + form.rows, block.a.end),
                    (block.b.first, block.b.end),
                )
                is_due = (end - finished.value) * (columns[1] - columns[0]) >= _EPILOGUE_ELEMENTS
                with code.when((inner + depth == block.end) & (is_due | (end == block.a.end))):
                    start = (block.c.address - c.address) // c.dtype.itemsize
                    finish(code, epilogue, start, (finished.value, end), columns, cut.n)
                    finished.value = end


def finish(
    code: Code,
    epilogue: Following,
    start: Value,
    rows: tuple[Value, Value],
    columns: tuple[Value, Value],
    width: Value,
) -> None:
    """Apply an epilogue to a block of the matrix that starts at a position of the output."""
    together = where(columns[1] - columns[0] == width, rows[1] - rows[0], 1)
    with code.loop(*rows, together) as row:
        first = start + row * width
        epilogue(first + columns[0], first + (together - 1) * width + columns[1])


def _places(form: Form, c: Pointer, n: Value, row: Value, col: Value) -> list[Pointer]:
    """Where each row of a tile's registers is stored. It prefetches those of the next tile."""
    step = form.width if form.swapped else n
    first = c + (col * form.rows if form.swapped else row * n + col)
    places = [first + i * step for i in range(form.rows)]
    if form.width * form.total.itemsize > CACHE_LINE:
        for place, lane in itertools.product(places, range(0, form.width, form.lanes)):
            (place + form.rows * step + lane).prefetch()
    return places


def tile_sums(
    code: Code,
    form: Form,
    lines: list[Pointer],
    step: Value,
    panel: Pointer,
    stride: Value,
    masks: list[Value | None],
    depth: Value,
) -> list[list[Value]]:
    """The products of some lines of the left operand with a panel, over ``depth`` steps."""
    zero = code.number(0, form.total).splat(form.lanes)
    sums = [[Variable(zero) for _ in masks] for _ in lines]
    with code.loop(0, depth) as d:
        places = [panel + d * stride + v * form.lanes for v in range(form.vectors)]
        right = [
            p.load(form.lanes, mask).to(form.total) for p, mask in zip(places, masks, strict=True)
        ]
        if form.b == "in place":
            for place in places:
                (place + _AHEAD_BYTES // panel.dtype.itemsize).prefetch()
        for line, totals in zip(lines, sums, strict=True):
            left = line[d * step].to(form.total)
            for total, vector in zip(totals, right, strict=True):
                total.value = _plus_product(form, total.value, left, vector)
    return [[total.value for total in totals] for totals in sums]


def _plus_product(form: Form, total: Value, left: Value, right: Value) -> Value:
    if not form.quads:
        return plus_times(total, right, left)
    return quads.plus_products(total, *((right, left) if form.swapped else (left, right)))


def _interleaved(tile: list[list[Value]]) -> list[list[Value]]:
    """The transpose of a tile, cut into vectors and rows as the tile is."""
    rows, lanes, vectors = len(tile), tile[0][0].lanes, len(tile[0])
    flat = []
    for column in zip(*tile, strict=True):
        whole = joined([column[min(i, rows - 1)] for i in range(next_power_of_two(rows))])
        picks = [row * lanes + lane for lane in range(lanes) for row in range(rows)]
        flat += [whole.shuffle(picks[at : at + lanes]) for at in range(0, len(picks), lanes)]
    return [flat[at : at + vectors] for at in range(0, len(flat), vectors)]


def _add_or_store(
    code: Code, place: Pointer, sums: list[Value], masks: list[Value | None], adds: Value
) -> None:
    lanes = sums[0].lanes
    parts = [(place + v * lanes, Variable(total), masks[v]) for v, total in enumerate(sums)]
    with code.when(adds):
        for part, total, mask in parts:
            total.value += part.load(lanes, mask)
    for part, total, mask in parts:
        part.store(total.value, mask)


def _strip(
    code: Code, form: Form, a: _Side, row: Value, inner: Value, depth: Value, strip: Pointer
) -> tuple[list[Pointer], Value]:
    """Where each row of a tile starts, and the step along it, after any copy into ``strip``."""
    first = a.at(row, inner)
    lines = [first + i * a.line_stride for i in range(form.rows)]
    if form.a == "along":
        lanes = target.lanes(form.total)
        with code.loop(0, depth, lanes) as d:
            for (mask,) in _whole_then_masked(code, depth - d, lanes):
                for i, line in enumerate(lines):
                    (strip + i * DEPTH + d).store((line + d).load(lanes, mask))
        return [strip + i * DEPTH for i in range(form.rows)], code.number(1)
    if form.a == "across":
        with code.loop(0, depth) as d:
            (strip + d * form.rows).store((first + d * a.inner_stride).load(form.rows))
        return [strip + i for i in range(form.rows)], code.number(form.rows)
    return lines, a.inner_stride


def _pack_panel(
    code: Code, form: Form, b: _Side, col: Value, inner: Value, depth: Value, panel: Pointer
) -> None:
    """Copies columns of ``b`` so that each step of a tile reads on from the last."""
    lanes, width = form.lanes, form.width
    if form.b == "along":
        with code.loop(0, width, lanes) as across:
            lines = b.lines(col + across, lanes, inner)
            with code.loop(0, depth, lanes) as d:
                for (mask,) in _whole_then_masked(code, depth - d, lanes):
                    square = transposed([(line + d).load(lanes, mask) for line in lines])
                    for i, vector in enumerate(square):
                        (panel + (d + i) * width + across).store(vector)
        return
    stride = 1 if form.b == "across" else b.line_stride
    for masks in _whole_then_masked(code, b.end - col, lanes, form.vectors):
        with code.loop(0, depth) as d:
            for v, mask in enumerate(masks):
                vector = b.at(col + v * lanes, inner + d).load(lanes, mask, stride)
                (panel + d * width + v * lanes).store(vector)


def dots(
    code: Code, item: Value, form: Form, a: Pointer, b: Pointer, c: Pointer, table: Pointer
) -> None:
    """Vectors lie along the inner axis, which is contiguous in both operands."""
    zero, lanes = code.number(0, form.total).splat(form.lanes), form.lanes
    with (
        _each_block(code, item, form, a, b, c, table) as (block, cut),
        _tiles(code, form, block.a.first, block.a.end, form.rows) as row,
        _tiles(code, form, block.b.first, block.b.end, form.vectors) as col,
    ):
        lefts = block.a.lines(row, form.rows, block.begin)
        rights = block.b.lines(col, form.vectors, block.begin)
        sums = {(i, j): Variable(zero) for i in range(form.rows) for j in range(form.vectors)}

        def step(at: Value, mask: Value | None) -> None:
            for line in (*lefts, *rights):
                (line + at + _AHEAD_BYTES // a.dtype.itemsize).prefetch()
            left, right = (
                [(p + at).load(lanes, mask).to(form.total) for p in side]
                for side in (lefts, rights)
            )
            for (i, j), total in sums.items():
                total.value = _plus_product(form, total.value, left[i], right[j])

        length = block.end - block.begin
        whole = length & -lanes
        with code.loop(0, whole, lanes) as at:
            step(at, None)
        with code.when(whole < length):
            step(whole, code.counting(lanes, int32) < length - whole)
        for (i, j), total in sums.items():
            with code.when((row + i < block.a.end) & (col + j < block.b.end)):
                block.c[(row + i) * cut.n + col + j] = summed(total.value)


def _whole_then_masked(
    code: Code, count: Value, lanes: int, vectors: int = 1
) -> Iterator[list[Value | None]]:
    """Has its loop's body written twice: for a ``count`` that fills the vectors, and for less.

    Masks are slow before AVX-512.
    """
    if lanes == 1:
        yield [None]
        return
    with code.either(count >= lanes * vectors) as (whole, part):
        with whole:
            yield [None] * vectors
        with part:
            yield first_lanes(code, count, lanes, vectors)


def first_lanes(code: Code, count: Value, lanes: int, vectors: int) -> list[Value | None]:
    """The masks that keep the first ``count`` elements of some vectors."""
    return [code.counting(lanes, int32) < count - v * lanes for v in range(vectors)]
