"""Attention for a prompt: two products of tiles for each block of keys, with a row in each lane."""

import math
from itertools import product

from crosswire.plugin.attention import Inputs
from crosswire.plugin.dtypes import bool_, int32, int64
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma, transposed, where
from crosswire_cpu.nn.attention import (
    SUMS,
    Form,
    Head,
    add_outer,
    capped,
    greater,
    mean,
    padded,
    piece,
    weight_of,
    with_sink,
    within,
    zero_vector,
)


def many_rows(
    code: Code,
    item: Value,
    form: Form,
    table: Pointer,
    factors: Pointer,
    out: Pointer,
    queries: Pointer,
    lines: Pointer,
    scores: Pointer,
    sums: Pointer,
    *inputs: Pointer,
) -> None:
    """Each lane has a row, so keys and values need no turning and no sum crosses lanes."""
    given = Inputs(*inputs)
    head, lanes, rows = Head(form, item, table, given), form.lanes, form.rows
    q, mask, zeros = given.q, given.mask, zero_vector(code, form)
    ends, masks, sinks = code.stack(rows, int32), code.stack(rows), code.stack(rows, form.real)
    sources, targets = code.stack(rows), code.stack(rows)
    with code.loop(0, rows) as i:
        row = head.row(i)
        sources[i], targets[i] = head.offset("q", row), head.output(row) * form.v_width
        ends[i] = head.end(row)
        if form.mask:
            masks[i] = head.offset("mask", row)
        if form.has_sinks:
            sinks[i] = head.sink(row)
    with code.loop(0, rows, lanes) as at, code.loop(0, form.width, lanes) as d:
        square = [piece(code, form, q + sources[at + i], form.width, d) for i in range(lanes)]
        for j, vector in enumerate(transposed(square)):
            (queries + (d + j) * rows + at).store(vector * factors[0])
    peaks, totals, fades = (code.stack(rows, form.real) for _ in range(3))
    with code.loop(0, rows, lanes) as at:
        (peaks + at).store(zeros.full(-math.inf))
        (totals + at).store(zeros)
    with code.loop(0, padded(form.v_width) * rows, lanes) as at:
        (sums + at).store(zeros)

    def widen(operand: str, width: int, first: Value, count: Value) -> None:
        find = head.lines(operand, first)
        with code.loop(0, count) as key:
            line = find(key)
            with code.loop(0, padded(width), lanes) as d:
                (lines + key * padded(width) + d).store(piece(code, form, line, width, d))

    def masked(score: Value, entry: Value) -> Value:
        return where(entry != 0, score, -math.inf) if mask.dtype == bool_ else score + entry

    def mask_rows(at: Value, first: Value, count: Value) -> None:
        """Squares of the mask are transposed in registers, as a gather takes much longer."""
        step = 1 if form.mask == "contiguous" else head.stride("mask", 3)
        with code.loop(0, count, lanes) as key:
            left = code.counting(lanes, int32) < count - key
            starts = [mask + (masks[at + i] + (first + key) * step) for i in range(lanes)]
            square = [start.load(lanes, left, step).to(form.real) for start in starts]
            for i, entries in enumerate(transposed(square)):
                place = scores + (key + i) * rows + at
                place.store(masked(place.load(lanes), entries))

    with head.blocks(code, head.begin(), ends[rows - 1].to(int64)) as (first, count):
        widen("k", form.width, first, count)
        _products(code, form, lines, (padded(form.width), 1), count, form.width, queries, scores)
        if form.has_softcap:
            with code.loop(0, count * rows, lanes) as at:
                (scores + at).store(capped(form, factors, (scores + at).load(lanes)))
        with code.loop(0, rows, lanes) as at:
            if form.mask in ("contiguous", "strided"):
                mask_rows(at, first, count)
            before, end = (peaks + at).load(lanes), (ends + at).load(lanes)
            peak, total = Variable(before), Variable(zeros)
            with code.loop(0, count) as key:
                place = scores + key * rows + at
                score = place.load(lanes)
                if form.mask == "by key":
                    entry = mask[masks[0] + (first + key) * head.stride("mask", 3)]
                    score = masked(score, entry.to(form.real).splat(lanes))
                score = where(head.is_seen((first + key).to(int32), end), score, -math.inf)
                place.store(score)
                peak.value = greater(peak.value, score)
            with code.loop(0, count) as key:
                place = scores + key * rows + at
                weight = weight_of(place.load(lanes), peak.value)
                place.store(weight)
                total.value += weight
            fade = weight_of(before, peak.value)
            (totals + at).store(fma((totals + at).load(lanes), fade, total.value))
            (peaks + at).store(peak.value)
            (fades + at).store(fade)
        widen("v", form.v_width, first, count)
        _products(
            code, form, lines, (1, padded(form.v_width)), form.v_width, count, scores, sums, fades
        )

    with code.loop(0, rows, lanes) as at, code.loop(0, form.v_width, lanes) as d:
        total_weight = (totals + at).load(lanes)
        if form.has_sinks:
            total_weight = with_sink(total_weight, *[(x + at).load(lanes) for x in (peaks, sinks)])
        square = [
            mean((sums + (d + i) * rows + at).load(lanes), total_weight) for i in range(lanes)
        ]
        for j, vector in enumerate(transposed(square)):
            (out + targets[at + j] + d).store(vector, within(code, form, form.v_width, d))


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
        sums = [[Variable(zero_vector(code, form)) for _ in starts] for _ in steps]
        with code.loop(0, depth) as d:
            left = [(a + line * strides[0] + d * strides[1])[i * strides[0]] for i in steps]
            add_outer(sums, left, [(b + d * form.rows + at).load(form.lanes) for at in starts])
        for i, (j, at) in product(steps, enumerate(starts)):
            place, total = c + line * form.rows + (i * form.rows + at), sums[i][j].value
            if fades is not None:
                total = fma(place.load(form.lanes), (fades + at).load(form.lanes), total)
            place.store(total)
