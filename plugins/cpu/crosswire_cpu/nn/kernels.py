"""The code for attention. Keys come a block at a time, and the softmax is rescaled as it goes.

A *row* is one token of one query head. Those that share a head of keys are counted token by token.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

from crosswire.plugin import DType
from crosswire.plugin.dtypes import bool_, int32, int64
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.layout import ceil_div
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.exponential import exp
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma, maximum, minimum, transposed, where
from crosswire_cpu.common.written import summed
from crosswire_cpu.device import target

KEYS = 64
"""In a block."""
SUMS = 16 if target.VECTOR_BYTES == 64 or target.ARM else 8
"""The vectors of running sums that leave registers for their operands."""


class Form(NamedTuple):
    real: DType
    width: int
    v_width: int
    rows: int
    """In one work item."""
    masked: bool

    @property
    def lanes(self) -> int:
        return target.lanes(self.real)

    @property
    def partial(self) -> int:
        """The length of a row's result for some of the keys: sums, their total, and the peak."""
        return padded(self.v_width) + 2 * self.lanes


class Sizes(NamedTuple):
    kv_heads: Any
    group: Any
    tokens: Any
    keys: Any
    causal: Any
    parts: Any
    """Into how many the keys in use are cut, at most."""


def padded(width: int) -> int:
    """A width in whole vectors, and in whole steps of `_products`."""
    return ceil_div(width, 16) * 16


class _Head:
    """One head of keys, and some of its rows.

    ``table`` holds the `Sizes`, and then the four strides of each input.
    """

    def __init__(self, form: Form, index: Value, table: Pointer, lengths: Pointer) -> None:
        self.sizes = sizes = Sizes._make(table[i] for i in range(len(Sizes._fields)))
        self._strides = table + len(sizes)
        self.rows = sizes.tokens * sizes.group
        sets = (self.rows + (form.rows - 1)) // form.rows
        # The last tokens see the most keys, so they go first.
        self.first, index = (sets - 1 - index % sets) * form.rows, index // sets
        self._batch, self._head = index // sizes.kv_heads, index % sizes.kv_heads
        given = lengths[self._batch * self.stride(3, 0)].to(int64)
        self.length = maximum(minimum(given, sizes.keys), 0)

    def stride(self, operand: int, axis: int) -> Value:
        return self._strides[4 * operand + axis]

    def row(self, index: Value | int) -> Value:
        """Past the last row it gives that row again."""
        return minimum(self.first + index, self.rows - 1)

    def offset(self, operand: int, row: Value) -> Value:
        """Of a row of the queries or of the mask."""
        head = self._head * self.sizes.group + row % self.sizes.group
        return self._offset(operand, head, row // self.sizes.group)

    def key(self, operand: int, key: Value) -> Value:
        """The offset of a key or of a value."""
        return self._offset(operand, self._head, key)

    def output(self, row: Value) -> Value:
        """Which row of the result it is."""
        token = self._batch * self.sizes.tokens + row // self.sizes.group
        head = token * self.sizes.kv_heads + self._head
        return head * self.sizes.group + row % self.sizes.group

    def seen(self, row: Value) -> Value:
        """How many keys a row sees, which may be less than none."""
        return self.length - self.sizes.causal * (self.sizes.tokens - 1 - row // self.sizes.group)

    def span(self) -> Value:
        """The keys in each part."""
        return (self.length // (self.sizes.parts * KEYS) + 1) * KEYS

    def _offset(self, operand: int, head: Value, line: Value) -> Value:
        batch, heads, lines = (self.stride(operand, axis) for axis in range(3))
        return self._batch * batch + head * heads + line * lines


def _mask(code: Code, form: Form, width: int, at: Value | int) -> Value | None:
    """The lanes of a vector that are within a line, unless all always are."""
    if width == padded(width) or (isinstance(at, int) and at + form.lanes <= width):
        return None
    return code.counting(form.lanes, int32) < code.number(width) - at


def _piece(code: Code, form: Form, line: Pointer, width: int, at: Value | int) -> Value:
    return (line + at).load(form.lanes, _mask(code, form, width, at)).to(form.real)


def _zeros(code: Code, form: Form) -> Value:
    return code.number(0, form.real).splat(form.lanes)


def _greater(peak: Value, score: Value) -> Value:
    """A NaN is passed over here, and spoils the total instead."""
    return where(score > peak, score, peak)


def _weight(score: Value, peak: Value) -> Value:
    return exp(score - where(peak == -math.inf, 0, peak))


def _mean(sums: Value, total: Value) -> Value:
    return where(total == 0, 0, sums / total)


def _add_outer(sums: Sequence[Sequence[Variable]], left: list[Value], right: list[Value]) -> None:
    for totals, number in zip(sums, left, strict=True):
        for total, vector in zip(totals, right, strict=True):
            total.value = fma(vector, number, total.value)


def _prefetch(line: Pointer, width: int) -> None:
    for at in range(0, width, CACHE_LINE // line.dtype.itemsize):
        (line + at).prefetch()


@contextmanager
def _blocks(code: Code, start: Value | int, stop: Value) -> Iterator[tuple[Value, Value]]:
    """A loop that gives the first key of each block, and how many it has."""
    with code.loop(start, stop, KEYS) as first:
        yield first, minimum(stop - first, KEYS)


def many_rows(
    code: Code,
    item: Value,
    form: Form,
    table: Pointer,
    scale: Pointer,
    q: Pointer,
    k: Pointer,
    v: Pointer,
    lengths: Pointer,
    mask: Pointer,
    out: Pointer,
    queries: Pointer,
    lines: Pointer,
    scores: Pointer,
    sums: Pointer,
) -> None:
    """Each lane has a row, so keys and values need no turning and no sum crosses lanes."""
    head, lanes, rows = _Head(form, item, table, lengths), form.lanes, form.rows
    zeros = _zeros(code, form)
    seen, masks = code.stack(rows, int32), code.stack(rows)
    sources, targets = code.stack(rows), code.stack(rows)
    with code.loop(0, rows) as i:
        row = head.row(i)
        sources[i], targets[i] = head.offset(0, row), head.output(row) * form.v_width
        seen[i] = head.seen(row)
        if form.masked:
            masks[i] = head.offset(4, row)
    with code.loop(0, rows, lanes) as at, code.loop(0, form.width, lanes) as d:
        square = [_piece(code, form, q + sources[at + i], form.width, d) for i in range(lanes)]
        for j, vector in enumerate(transposed(square)):
            (queries + (d + j) * rows + at).store(vector * scale[0])
    peaks, totals, fades = (code.stack(rows, form.real) for _ in range(3))
    with code.loop(0, rows, lanes) as at:
        (peaks + at).store(zeros.full(-math.inf))
        (totals + at).store(zeros)
    with code.loop(0, padded(form.v_width) * rows, lanes) as at:
        (sums + at).store(zeros)

    def widen(operand: int, source: Pointer, width: int, first: Value, count: Value) -> None:
        with code.loop(0, count) as key:
            line = source + head.key(operand, first + key)
            with code.loop(0, padded(width), lanes) as d:
                (lines + key * padded(width) + d).store(_piece(code, form, line, width, d))

    with _blocks(code, 0, seen[rows - 1].to(int64)) as (first, count):
        widen(1, k, form.width, first, count)
        _products(code, form, lines, (padded(form.width), 1), count, form.width, queries, scores)
        with code.loop(0, rows, lanes) as at:
            before, visible = (peaks + at).load(lanes), (seen + at).load(lanes)
            peak, total = Variable(before), Variable(zeros)
            with code.loop(0, count) as key:
                place = scores + key * rows + at
                score, shown = place.load(lanes), visible > first + key
                if form.masked:
                    offsets = (masks + at).load(lanes) + (first + key) * head.stride(4, 3)
                    if mask.dtype == bool_:
                        shown &= (mask + offsets).gather()
                    else:
                        score += (mask + offsets).gather()
                score = where(shown, score, -math.inf)
                place.store(score)
                peak.value = _greater(peak.value, score)
            with code.loop(0, count) as key:
                place = scores + key * rows + at
                weight = _weight(place.load(lanes), peak.value)
                place.store(weight)
                total.value += weight
            fade = _weight(before, peak.value)
            (totals + at).store(fma((totals + at).load(lanes), fade, total.value))
            (peaks + at).store(peak.value)
            (fades + at).store(fade)
        widen(2, v, form.v_width, first, count)
        _products(
            code, form, lines, (1, padded(form.v_width)), form.v_width, count, scores, sums, fades
        )

    with code.loop(0, rows, lanes) as at, code.loop(0, form.v_width, lanes) as d:
        total_weight = (totals + at).load(lanes)
        square = [
            _mean((sums + (d + i) * rows + at).load(lanes), total_weight) for i in range(lanes)
        ]
        for j, vector in enumerate(transposed(square)):
            (out + targets[at + j] + d).store(vector, _mask(code, form, form.v_width, d))


def _products(
    code: Code,
    form: Form,
    a: Pointer,
    strides: tuple[int, int],
    count: Value | int,
    depth: Value | int,
    b: Pointer,
    c: Pointer,
    fades: Pointer | None = None,
) -> None:
    """``c = a @ b``, plus ``fades * c``. Lines past ``count``, to a multiple of 16, get rubbish."""
    starts = range(0, form.rows, form.lanes)
    steps = range(SUMS // len(starts))
    with code.loop(0, count, len(steps)) as line:
        sums = [[Variable(_zeros(code, form)) for _ in starts] for _ in steps]
        with code.loop(0, depth) as d:
            left = [(a + line * strides[0] + d * strides[1])[i * strides[0]] for i in steps]
            _add_outer(sums, left, [(b + d * form.rows + at).load(form.lanes) for at in starts])
        for i, (j, at) in product(steps, enumerate(starts)):
            place, total = c + line * form.rows + (i * form.rows + at), sums[i][j].value
            if fades is not None:
                total = fma(place.load(form.lanes), (fades + at).load(form.lanes), total)
            place.store(total)


def few_rows(
    code: Code,
    item: Value,
    form: Form,
    table: Pointer,
    scale: Pointer,
    q: Pointer,
    k: Pointer,
    v: Pointer,
    lengths: Pointer,
    partials: Pointer,
    terms: Pointer,
    scores: Pointer,
) -> None:
    """Vectors lie along the width. An item has one part of the keys, and `join` follows."""
    parts, lanes, rows = table[Sizes._fields.index("parts")], form.lanes, range(form.rows)
    head, zeros = _Head(form, item // parts, table, lengths), _zeros(code, form)
    start, totals = item % parts * head.span(), padded(form.v_width)
    results = partials + item * (form.rows * form.partial)
    with code.when(start < head.length):
        seen = code.stack(form.rows)
        for r in rows:
            seen[r] = head.seen(head.row(r))
            with code.loop(0, totals + lanes, lanes) as at:
                (results + r * form.partial + at).store(zeros)
            results[r * form.partial + totals + lanes] = code.number(-math.inf, form.real)
        pieces = range(0, form.width, lanes)
        queries = [
            [_piece(code, form, line, form.width, at) * scale[0] for at in pieces]
            for line in [q + head.offset(0, head.row(r)) for r in rows]
        ]
        with _blocks(code, start, minimum(start + head.span(), head.length)) as (first, count):
            with code.loop(0, count) as key:
                _prefetch(v + head.key(2, first + key), form.v_width)
                line = k + head.key(1, first + key)
                vectors = [_piece(code, form, line, form.width, at) for at in pieces]
                for r, query in enumerate(queries):
                    term = query[0] * vectors[0]
                    for a, b in zip(query[1:], vectors[1:], strict=True):
                        term = fma(a, b, term)
                    (terms + (key + r * KEYS) * lanes).store(term)
            fades = code.stack(form.rows, form.real)
            with code.loop(0, form.rows) as i:
                own = (
                    terms + i * KEYS * lanes,
                    scores + i * KEYS,
                    results + i * form.partial + totals,
                )
                fades[i] = _weigh(code, form, *own, count, minimum(seen[i] - first, count))
            step = SUMS // form.rows * lanes
            for left in range(0, form.v_width, step):
                columns = range(left, min(left + step, form.v_width), lanes)
                sums = [[Variable(zeros) for _ in columns] for _ in rows]
                with code.loop(0, count) as key:
                    if not left:
                        _prefetch(k + head.key(1, first + key + KEYS), form.width)
                    line = v + head.key(2, first + key)
                    vectors = [_piece(code, form, line, form.v_width, at) for at in columns]
                    _add_outer(sums, [scores[key + r * KEYS] for r in rows], vectors)
                for r, (j, column) in product(rows, enumerate(columns)):
                    place = results + (r * form.partial + column)
                    place.store(fma(place.load(lanes), fades[r], sums[r][j].value))


def _weigh(
    code: Code,
    form: Form,
    terms: Pointer,
    scores: Pointer,
    totals: Pointer,
    count: Value,
    seen: Value,
) -> Value:
    """Turns one row's terms into weights, and gives the factor for the sums so far."""
    lanes, before = form.lanes, totals[form.lanes]
    peaks = Variable(before.splat(lanes))
    with code.loop(0, count, lanes) as key:
        score = _each_summed([(terms + (key + i) * lanes).load(lanes) for i in range(lanes)])
        score = where(code.counting(lanes, int32) < seen - key, score, -math.inf)
        (scores + key).store(score)
        peaks.value = _greater(peaks.value, score)
    peak = peaks.value
    while peak.lanes > 1:
        peak = _greater(*peak.halves())
    fade = _weight(before, peak)
    total = Variable(totals.load(lanes) * fade)
    with code.loop(0, count, lanes) as key:
        weight = _weight((scores + key).load(lanes), peak)
        (scores + key).store(weight)
        total.value += weight
    totals.store(total.value)
    totals[lanes] = peak
    return fade


def _each_summed(vectors: list[Value]) -> Value:
    """The sum of each of as many vectors as they have lanes."""
    even, odd = (range(start, 2 * len(vectors), 2) for start in (0, 1))
    while len(vectors) > 1:
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(even, b) + a.shuffle(odd, b) for a, b in pairs]
    return vectors[0]


def join(
    code: Code,
    item: Value,
    form: Form,
    table: Pointer,
    lengths: Pointer,
    partials: Pointer,
    out: Pointer,
) -> None:
    """The results of `few_rows` for all the parts of the keys, as one."""
    head, lanes, totals = _Head(form, item, table, lengths), form.lanes, padded(form.v_width)
    size, columns = form.rows * form.partial, range(0, form.v_width, lanes)
    end = (head.length + head.span() - 1) // head.span() * size
    with code.loop(0, minimum(head.rows - head.first, form.rows)) as r:
        results = partials + item * head.sizes.parts * size + r * form.partial
        peak = Variable(code.number(-math.inf, form.real))
        with code.loop(0, end, size) as part:
            peak.value = _greater(peak.value, results[part + totals + lanes])
        sums = [Variable(_zeros(code, form)) for _ in (*columns, totals)]
        with code.loop(0, end, size) as part:
            fade = _weight(results[part + totals + lanes], peak.value)
            vectors = [(results + part + at).load(lanes) for at in (*columns, totals)]
            _add_outer([sums], [fade], vectors)
        line, total = out + head.output(head.first + r) * form.v_width, summed(sums.pop().value)
        for at, vector in zip(columns, sums, strict=True):
            (line + at).store(_mean(vector.value, total), _mask(code, form, form.v_width, at))
