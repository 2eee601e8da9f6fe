"""Attention for a few tokens: the keys in use are cut into parts, whose results are then joined."""

import math
from itertools import product

from crosswire.plugin.attention import Inputs
from crosswire.plugin.dtypes import int32
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma, minimum, summed, where
from crosswire_cpu.nn.attention import (
    KEYS,
    SUMS,
    Form,
    Head,
    Sizes,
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


def few_rows(
    code: Code,
    item: Value,
    form: Form,
    table: Pointer,
    factors: Pointer,
    partials: Pointer,
    terms: Pointer,
    scores: Pointer,
    *inputs: Pointer,
) -> None:
    """Vectors lie along the width. An item has one part of the keys, and `join` follows."""
    parts, lanes, rows = table[Sizes._fields.index("parts")], form.lanes, range(form.rows)
    given = Inputs(*inputs)
    head, zeros = Head(form, item // parts, table, given), zero_vector(code, form)
    start, totals = head.begin() + item % parts * head.span(), padded(form.v_width)
    results = partials + item * (form.rows * form.partial)
    with code.when(start < head.length):
        ends = code.stack(form.rows)
        for r in rows:
            ends[r] = head.end(head.row(r))
            with code.loop(0, totals + lanes, lanes) as at:
                (results + r * form.partial + at).store(zeros)
            results[r * form.partial + totals + lanes] = code.number(-math.inf, form.real)
        pieces = range(0, form.width, lanes)
        queries = [
            [piece(code, form, line, form.width, at) * factors[0] for at in pieces]
            for line in [given.q + head.offset("q", head.row(r)) for r in rows]
        ]
        with head.blocks(code, start, minimum(start + head.span(), head.length)) as (first, count):
            keys, values = head.lines("k", first), head.lines("v", first)
            following = head.lines("k", first + count)
            with code.loop(0, count) as key:
                _prefetch(values(key), form.v_width)
                line = keys(key)
                vectors = [piece(code, form, line, form.width, at) for at in pieces]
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
                fades[i] = _weigh(code, form, head, factors, *own, count, ends[i] - first)
            step = SUMS // form.rows * lanes
            for left in range(0, form.v_width, step):
                columns = range(left, min(left + step, form.v_width), lanes)
                sums = [[Variable(zeros) for _ in columns] for _ in rows]
                with code.loop(0, count) as key:
                    if not left:
                        _prefetch(following(key), form.width)
                    line = values(key)
                    vectors = [piece(code, form, line, form.v_width, at) for at in columns]
                    add_outer(sums, [scores[key + r * KEYS] for r in rows], vectors)
                for r, (j, column) in product(rows, enumerate(columns)):
                    place = results + (r * form.partial + column)
                    place.store(fma(place.load(lanes), fades[r], sums[r][j].value))


def _weigh(
    code: Code,
    form: Form,
    head: Head,
    factors: Pointer,
    terms: Pointer,
    scores: Pointer,
    totals: Pointer,
    count: Value,
    end: Value,
) -> Value:
    """Turns one row's terms into weights, and gives the factor for the sums so far."""
    lanes, before = form.lanes, totals[form.lanes]
    peaks = Variable(before.splat(lanes))
    with code.loop(0, count, lanes) as key:
        score = _each_summed([(terms + (key + i) * lanes).load(lanes) for i in range(lanes)])
        own = code.counting(lanes, int32) + key.to(int32)
        is_seen = head.is_seen(own, end.to(int32)) & (own < count.to(int32))
        score = where(is_seen, capped(form, factors, score), -math.inf)
        (scores + key).store(score)
        peaks.value = greater(peaks.value, score)
    peak = peaks.value
    while peak.lanes > 1:
        peak = greater(*peak.halves())
    fade = weight_of(before, peak)
    total = Variable(totals.load(lanes) * fade)
    with code.loop(0, count, lanes) as key:
        weight = weight_of((scores + key).load(lanes), peak)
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
    partials: Pointer,
    out: Pointer,
    *inputs: Pointer,
) -> None:
    """The results of `few_rows` for all the parts of the keys, as one."""
    head, lanes, totals = Head(form, item, table, Inputs(*inputs)), form.lanes, padded(form.v_width)
    size, columns = form.rows * form.partial, range(0, form.v_width, lanes)
    end = (head.length - head.begin() + head.span() - 1) // head.span() * size
    with code.loop(0, minimum(head.rows - head.first, form.rows)) as r:
        results = partials + item * head.sizes.parts * size + r * form.partial
        peak = Variable(code.number(-math.inf, form.real))
        with code.loop(0, end, size) as part:
            peak.value = greater(peak.value, results[part + totals + lanes])
        sums = [Variable(zero_vector(code, form)) for _ in (*columns, totals)]
        with code.loop(0, end, size) as part:
            fade = weight_of(results[part + totals + lanes], peak.value)
            vectors = [(results + part + at).load(lanes) for at in (*columns, totals)]
            add_outer([sums], [fade], vectors)
        line, total = out + head.output(head.first + r) * form.v_width, summed(sums.pop().value)
        if form.has_sinks:
            total = with_sink(total, peak.value, head.sink(head.first + r))
        for at, vector in zip(columns, sums, strict=True):
            (line + at).store(mean(vector.value, total), within(code, form, form.v_width, at))


def _prefetch(line: Pointer, width: int) -> None:
    for at in range(0, width, CACHE_LINE // line.dtype.itemsize):
        (line + at).prefetch()
