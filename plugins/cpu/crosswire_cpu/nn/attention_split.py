"""Attention for a few tokens: the keys in use are cut into parts, whose results are then joined."""

import math
from itertools import product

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
    blocks,
    greater,
    mean,
    padded,
    piece,
    weight_of,
    within,
    zero_vector,
)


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
    head, zeros = Head(form, item // parts, table, lengths), zero_vector(code, form)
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
            [piece(code, form, line, form.width, at) * scale[0] for at in pieces]
            for line in [q + head.offset(0, head.row(r)) for r in rows]
        ]
        with blocks(code, start, minimum(start + head.span(), head.length)) as (first, count):
            with code.loop(0, count) as key:
                _prefetch(v + head.key(2, first + key), form.v_width)
                line = k + head.key(1, first + key)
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
                fades[i] = _weigh(code, form, *own, count, minimum(seen[i] - first, count))
            step = SUMS // form.rows * lanes
            for left in range(0, form.v_width, step):
                columns = range(left, min(left + step, form.v_width), lanes)
                sums = [[Variable(zeros) for _ in columns] for _ in rows]
                with code.loop(0, count) as key:
                    if not left:
                        _prefetch(k + head.key(1, first + key + KEYS), form.width)
                    line = v + head.key(2, first + key)
                    vectors = [piece(code, form, line, form.v_width, at) for at in columns]
                    add_outer(sums, [scores[key + r * KEYS] for r in rows], vectors)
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
    lengths: Pointer,
    partials: Pointer,
    out: Pointer,
) -> None:
    """The results of `few_rows` for all the parts of the keys, as one."""
    head, lanes, totals = Head(form, item, table, lengths), form.lanes, padded(form.v_width)
    size, columns = form.rows * form.partial, range(0, form.v_width, lanes)
    end = (head.length + head.span() - 1) // head.span() * size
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
        for at, vector in zip(columns, sums, strict=True):
            (line + at).store(mean(vector.value, total), within(code, form, form.v_width, at))


def _prefetch(line: Pointer, width: int) -> None:
    for at in range(0, width, CACHE_LINE // line.dtype.itemsize):
        (line + at).prefetch()
