"""The code for one tile of a sparse product. Pointers and widths count real numbers."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from crosswire.plugin import DType, csr
from crosswire.plugin.dtypes import int32, int64
from crosswire.plugin.layout import next_power_of_two
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import (
    Value,
    constant,
    fma,
    joined,
    maximum,
    minimum,
    plus_times,
    summed,
    where,
)
from crosswire_cpu.device import target

_MOST_JOINED = 8
"""Joining more numbers into one vector takes longer than a second multiplication."""

_CHAINS = 4
"""The latency of a multiply-add, in cycles."""

_flat = itertools.chain.from_iterable


class Form(NamedTuple):
    """What a kernel is compiled for."""

    total: DType
    """The real dtype of the sums."""
    parts: int
    """The lanes that one element of the result takes: two if it is complex."""
    complex_data: bool
    split: bool
    lanes: int
    vectors: int
    """How many vectors of a dense row are summed at once."""
    reach: int
    """Lanes that hold the terms of any row, where a vector does and no row is cut. Else 0."""


class _Tile:
    """A tile's record, with its rows and entries counted from its own first."""

    def __init__(self, structure: Pointer, indptr_start: Value, index: Value) -> None:
        record = structure + index * csr.RECORD
        self.row, self.entry, self.base = (
            record[i].to(int64) for i in (csr.ROW, csr.ENTRY, csr.BASE)
        )
        self.rows = record[csr.RECORD + csr.ROW].to(int64) - self.row
        self.entries = record[csr.RECORD + csr.ENTRY].to(int64) - self.entry
        self._ends = structure + indptr_start + self.row + 1

    def end(self, row: Value) -> Value:
        return self._ends[row].to(int64) - self.entry

    def begin(self, row: Value) -> Value:
        return maximum(self.end(row - 1), 0)

    def lengths(self, row: Value, count: int) -> Value:
        return (self._ends + row).load(count) - (self._ends + row + -1).load(count)

    @contextmanager
    def each_row(
        self, code: Code, split: bool, y: Pointer, carry: Pointer, width: Value | int
    ) -> Iterator[tuple[Value, Value, Value, Pointer]]:
        """A loop over the rows and any carry, with the bounds of their entries and their places."""
        begin = Variable(code.number(0))
        with code.loop(0, self.rows + int(split)) as row:
            end, place = Variable(self.entries), Variable(carry.address)
            with code.when(row < self.rows):
                end.value, place.value = self.end(row), (y + (self.row + row) * width).address
            yield row, begin.value, end.value, Pointer.at(place.value, y.dtype)
            begin.value = end.value


def by_vector(
    code: Code,
    index: Value,
    form: Form,
    data: Pointer,
    columns: Pointer,
    structure: Pointer,
    x: Pointer,
    y: Pointer,
    carries: Pointer,
    indptr_start: Value,
    terms: Pointer,
) -> None:
    """First all the tile's products, then its rows' sums, a vector of rows at a time.

    Neither loop branches on the length of a short row, which no predictor can learn.
    """
    tile = _Tile(structure, indptr_start, index)
    data, columns = data + tile.entry * (1 + form.complex_data), columns + tile.entry
    _multiply(code, form, tile.entries, data, columns, x + tile.base * form.parts, terms)
    _sum_rows(code, form, tile, terms, y + tile.row * form.parts)
    if form.split:
        rest = _lane_sums(code, form, terms, tile.begin(tile.rows), tile.entries)
        (carries + index * form.parts).store(summed(rest, form.parts))


def _multiply(
    code: Code,
    form: Form,
    entries: Value,
    data: Pointer,
    columns: Pointer,
    x: Pointer,
    terms: Pointer,
) -> None:
    parts, each = form.parts, form.lanes // form.parts

    def multiply(at: Value, count: int) -> None:
        places = [column * parts for column in _read_columns(columns + at, count)]
        factors = joined([(x + place).load(parts) for place in places]).to(form.total)
        lanes = range(count * parts)
        if form.complex_data:
            values = (data + 2 * at).load(2 * count).to(form.total)
            real, imaginary = (values.shuffle(i & ~1 | part for i in lanes) for part in (0, 1))
            products = fma(real, factors, imaginary * _times_i(factors))
        else:
            values = (data + at).load(count).to(form.total)
            products = values.shuffle(i // parts for i in lanes) * factors
        (terms + at * parts).store(products)

    whole = entries & -each
    with code.loop(0, whole, each) as at:
        # The processor's own prefetch stops while the rows are summed.
        (data + (at + csr.TILE) * (1 + form.complex_data)).prefetch()
        (columns + at + csr.TILE).prefetch()
        for start in range(0, each, _MOST_JOINED):
            multiply(at + start, min(each, _MOST_JOINED))
    with code.loop(whole, entries) as at:
        multiply(at, 1)


def _sum_rows(code: Code, form: Form, tile: _Tile, terms: Pointer, y: Pointer) -> None:
    parts, each = form.parts, form.lanes // form.parts

    def any_rows(rows: Sequence[Value]) -> list[Value]:
        bounds = itertools.pairwise([tile.begin(rows[0]), *map(tile.end, rows)])
        return [_lane_sums(code, form, terms, begin, end) for begin, end in bounds]

    def short_rows(first: Value) -> list[Value]:
        """Each row takes ``reach`` lanes, so that several share a vector."""
        sharing, lanes = form.lanes // form.reach, range(form.lanes)
        places = constant(code.builder, [lane % form.reach // parts for lane in lanes], int32)
        lengths, vectors = tile.lengths(first, each).to(int32), []
        for start in range(0, each, sharing):
            begins = [tile.end(first + start + i - 1) * parts for i in range(sharing)]
            loaded = joined([(terms + begin).load(form.reach) for begin in begins])
            inside = places < lengths.shuffle(start + lane // form.reach for lane in lanes)
            vectors.append(where(inside, loaded, loaded.full(0)))
        return vectors

    whole = tile.rows & -each
    with code.loop(0, whole, each) as row:
        sums = short_rows(row) if form.reach else any_rows([row + i for i in range(each)])
        (y + row * parts).store(_totals(sums, parts))
    with code.loop(whole, tile.rows) as row:
        (y + row * parts).store(summed(any_rows([row])[0], parts))


def _lane_sums(code: Code, form: Form, terms: Pointer, begin: Value, end: Value) -> Value:
    """A vector whose elements add up to the sum of these terms."""
    zero, end = code.number(0, form.total).splat(form.lanes), end * form.parts
    at, total = Variable(begin * form.parts), Variable(zero)
    with code.repeat() as until:
        until(end - at.value <= form.lanes)
        total.value += (terms + at.value).load(form.lanes)
        at.value += form.lanes
    inside = code.counting(form.lanes, int32) < end - at.value
    return total.value + where(inside, (terms + at.value).load(form.lanes), zero)


def by_matrix(
    code: Code,
    index: Value,
    form: Form,
    data: Pointer,
    columns: Pointer,
    structure: Pointer,
    x: Pointer,
    y: Pointer,
    carries: Pointer,
    indptr_start: Value,
    width: Value,
) -> None:
    """Each row of the result is summed in registers, in bands of a few vectors."""
    tile, step = _Tile(structure, indptr_start, index), 1 + form.complex_data
    data, columns, x = data + tile.entry * step, columns + tile.entry, x + tile.base * width
    zero = code.number(0, form.total).splat(form.lanes)
    starts = range(0, form.vectors * form.lanes, form.lanes)
    with code.loop(0, width, form.vectors * form.lanes) as across:
        left = minimum(width - across, form.vectors * form.lanes)
        masks = [code.counting(form.lanes, int32) < left - start for start in starts]
        with tile.each_row(code, form.split, y, carries + index * width, width) as turn:
            _, begin, end, place = turn
            # An addition waits for the one before, so few sums are each split into several chains.
            count = max(1, _CHAINS // next_power_of_two(form.vectors * step))
            chains = [[[Variable(zero) for _ in range(step)] for _ in starts] for _ in range(count)]
            whole, (sums, *others) = end - ((end - begin) & count - 1), chains
            for first, last, taking in (begin, whole, chains), (whole, end, [sums]):
                with code.loop(first, last, len(taking)) as at:
                    for i, chain in enumerate(taking):
                        line = x + columns[at + i].to(int64) * width + across
                        values = [data[(at + i) * step + p].to(form.total) for p in range(step)]
                        for start, mask, totals in zip(starts, masks, chain, strict=True):
                            factors = (line + start).load(form.lanes, mask).to(form.total)
                            for value, total in zip(values, totals, strict=True):
                                total.value = plus_times(total.value, factors, value)
            for chain in others:
                for total, part in zip(_flat(sums), _flat(chain), strict=True):
                    total.value += part.value
            for start, mask, (real, *imaginary) in zip(starts, masks, sums, strict=True):
                result = real.value + _times_i(imaginary[0].value) if imaginary else real.value
                (place + across + start).store(result, mask)


def diagonal(
    code: Code,
    index: Value,
    form: Form,
    data: Pointer,
    columns: Pointer,
    structure: Pointer,
    y: Pointer,
    carries: Pointer,
    indptr_start: Value,
    offset: Value,
) -> None:
    """Each row's sum of its entries in column ``row + offset``."""
    tile, parts = _Tile(structure, indptr_start, index), form.parts
    with tile.each_row(code, form.split, y, carries + index * parts, parts) as turn:
        row, begin, end, place = turn
        wanted = tile.row + row + offset - tile.base
        total = Variable(code.number(0, form.total).splat(parts))
        entries = code.loop(tile.entry + begin, tile.entry + end)
        with entries as at, code.when(columns[at].to(int64) == wanted):
            total.value += (data + at * parts).load(parts)
        place.store(total.value)


def carry(
    code: Code,
    index: Value,
    _: None,
    structure: Pointer,
    y: Pointer,
    carries: Pointer,
    width: Value,
) -> None:
    """Adds the carries of the tiles before to this tile's first row."""
    record = structure + index * csr.RECORD
    row = y + record[csr.ROW].to(int64) * width
    with code.loop(index - record[csr.CARRIES], index) as other, code.loop(0, width) as across:
        row[across] += carries[other * width + across]


def columns(
    code: Code,
    index: Value,
    _: None,
    indices: Pointer,
    starts: Pointer,
    counted: Pointer,
    bounds: Pointer,
) -> None:
    """Finds the bounds of a tile's indices, and counts its columns from the least."""
    first, end, lanes = starts[index], starts[index + 1], target.lanes(indices.dtype)
    whole = end - ((end - first) & lanes - 1)
    start = Variable(code.number(0, indices.dtype))
    with code.when(first < end):
        start.value = indices[first]
    lows, highs = Variable(start.value.splat(lanes)), Variable(start.value.splat(lanes))
    for begin, stop, count in (first, whole, lanes), (whole, end, 1):
        with code.loop(begin, stop, count) as at:
            (indices + at + csr.TILE).prefetch()
            given = (indices + at).load(count)
            lows.value, highs.value = minimum(lows.value, given), maximum(highs.value, given)
    low, high = lows.value, highs.value
    while low.lanes > 1:
        low, high = minimum(*low.halves()), maximum(*high.halves())
    bounds[2 * index], bounds[2 * index + 1] = low, high
    for begin, stop, count in (first, whole, lanes), (whole, end, 1):
        with code.loop(begin, stop, count) as at:
            (counted + at).store((indices + at).load(count) - low)


def _read_columns(columns: Pointer, count: int) -> list[Value]:
    """Loads are what limits a product, so 16-bit columns come four to a word."""
    if columns.dtype.itemsize > 2 or count < 4:
        return [columns[i].to(int64) for i in range(count)]
    words = [columns.view(int64)[i] for i in range(count // 4)]
    return [(word >> shift) & 0xFFFF for word in words for shift in range(0, 64, 16)]


def _times_i(pairs: Value) -> Value:
    signs = constant(pairs.builder, [-1, 1] * (pairs.lanes // 2), int32).to(pairs.dtype)
    return pairs.shuffle(i ^ 1 for i in range(pairs.lanes)) * signs


def _totals(rows: Sequence[Value], parts: int) -> Value:
    """One vector of the sums of each of these, whose elements take ``parts`` lanes."""
    while len(rows) > 1:
        lanes = range(2 * rows[0].lanes)
        even, odd = ([i for i in lanes if i // parts % 2 == side] for side in (0, 1))
        pairs = zip(rows[::2], rows[1::2], strict=True)
        rows = [a.shuffle(even, b) + a.shuffle(odd, b) for a, b in pairs]
    return rows[0]
