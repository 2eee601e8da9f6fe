"""The code for products with quantised weights. No sum crosses lanes.

``x`` is first rounded to 8 bits. A few tokens then meet the weights as they come from memory. For
more, a panel of rows is unpacked once, and meets one group of tokens after another. With a
gate, the same rows of both halves of the matrix are multiplied in turn, and their sums then joined.
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from crosswire.plugin import Program
from crosswire.plugin.dtypes import float32, int8, int32, uint8
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.quant import BLOCK, CPU_TILE, Coding
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.operations import evaluate
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma, joined, maximum, minimum, summed, where
from crosswire_cpu.quant.blocks import LANES, QUADS, Packed, Sizes, Unpacked
from crosswire_cpu.quant.dots import LARGEST, Dot, centres, zero_of

_SHIFTER = 1.5 * 2**23
"""Adding it rounds a float32 to a whole number, which is then in the lowest bits."""


class Rounded(IntEnum):
    """The words for one block of one token, after its bytes."""

    SCALE = QUADS
    SUMS = QUADS + 1
    """The sum of each run's bytes: as a float with offsets, and else times minus the zero."""
    END = QUADS + 3


class Form(NamedTuple):
    """The sums that are in registers at a time: so many tiles of rows, by a group of tokens."""

    coding: Coding
    tiles: int
    groups: tuple[int, ...]
    """The sizes of group that there is code for, in rising order."""
    unpacks: bool
    gate: Program | None
    """An epilogue that joins the two halves of the rows. `Sizes.rows` then counts one half."""


class Buffers(NamedTuple):
    rounded: Pointer
    out: Pointer
    panel: Pointer
    halves: Pointer
    """The sums that a gate has yet to join, as [token][half][row]."""


class _Halves(NamedTuple):
    """The inputs of a gate."""

    sums: Pointer
    height: int

    def read(self, operand: int) -> Value:
        return (self.sums + operand * self.height).load(self.height)

    def used(self, lanes: int) -> int:
        return lanes


class Work(NamedTuple):
    """A panel of one matrix, from ``row`` on, and how many tokens meet it."""

    matrix: Pointer
    row: Value
    tokens: Value
    source: Callable[[Value], Value]
    """The row of ``x`` for each of those tokens."""
    target: Callable[[Value], Value]
    """Its row of the result."""


def round_token(
    code: Code, token: Value, coding: Coding, x: Pointer, rounded: Pointer, blocks: Value
) -> None:
    with code.loop(token * blocks, (token + 1) * blocks) as block:
        values, place = (x + block * BLOCK).load(BLOCK), rounded + block * Rounded.END
        # As integers, NaN and infinity are the largest, so they spoil the scale.
        largest = abs(values).view(int32)
        while largest.lanes > 1:
            largest = maximum(*largest.halves())
        largest = largest.view(float32)
        # The reciprocal of a tiny block's size would overflow.
        shares = values / where(largest == 0, 1, largest)
        whole = fma(shares, LARGEST, _SHIFTER).view(int32) - shares.full(_SHIFTER).view(int32)
        place.view(int8).store(whole)
        place.view(float32)[Rounded.SCALE] = largest / LARGEST
        for run, part in enumerate(whole.halves() if coding.runs > 1 else [whole]):
            if coding.offsets:
                place.view(float32)[Rounded.SUMS + run] = summed(part)
            else:
                place[Rounded.SUMS + run] = summed(part) * -zero_of(coding)


def multiply(code: Code, item: Value, form: Form, words: Pointer, *args: Any) -> None:
    """An item is a panel of rows, and ``share`` tokens."""
    buffers, (tokens, share), sizes = Buffers(*args[:4]), args[4:6], Sizes(*args[6:])
    height = form.tiles * CPU_TILE
    panels = (sizes.rows + (height - 1)) // height
    row, first = item % panels * height, item // panels * share
    work = Work(words, row, minimum(share, tokens - first), first.__add__, first.__add__)
    multiply_panel(code, form, sizes, buffers, work, words + (row + height) * sizes.words)


def multiply_panel(
    code: Code, form: Form, sizes: Sizes, buffers: Buffers, work: Work, following: Pointer
) -> None:
    """``following`` is the panel that this thread is likely to take next."""
    store = partial(store_results, code, work, buffers.out, sizes.rows)
    if form.gate is None:
        _sum_panel(code, form, sizes, buffers, work, following.address, store)
        return
    height, second = form.tiles * CPU_TILE, work.matrix + (sizes.rows + work.row) * sizes.words
    with code.loop(0, 2) as half:

        def keep(member: Value, sums: Value) -> None:
            (buffers.halves + (2 * member + half) * height).store(sums)

        own = work._replace(matrix=work.matrix + half * sizes.rows * sizes.words)
        ahead = where(half == 0, second.address, following.address)
        _sum_panel(code, form, sizes, buffers, own, ahead, keep)
    with code.loop(0, work.tokens) as member:
        source = _Halves(buffers.halves + 2 * height * member, height)
        values = evaluate(code, form.gate, form.gate.outputs, {}, source)
        store(member, values[form.gate.outputs[0]].splat(height))


def _sum_panel(
    code: Code,
    form: Form,
    sizes: Sizes,
    buffers: Buffers,
    work: Work,
    following: Value,
    store: Callable[[Value, Value], None],
) -> None:
    # A panel that reaches past the last tile reads that one again.
    last, most = (sizes.rows - 1) & -CPU_TILE, form.groups[-1]
    tops = [minimum(work.row + tile * CPU_TILE, last) for tile in range(form.tiles)]
    packed = [
        Packed(form.coding, sizes, work.matrix + top * sizes.words + at, LANES)
        for top, at in product(tops, range(0, CPU_TILE, LANES))
    ]
    count = len(packed)
    unpacked = [Unpacked(form.coding, buffers.panel + v * LANES, count) for v in range(count)]
    if form.unpacks:
        with code.loop(0, sizes.blocks) as block:
            for copy, rows in zip(unpacked, packed, strict=True):
                copy.fill(block, rows)
    # Each step asks for its share of the next panel, as the processor's guesses end with a page.
    steps, ahead = (work.tokens + (most - 1)) // most * sizes.blocks, Variable(following)
    stride = sizes.words * (form.tiles * CACHE_LINE) // steps + 1

    def group(members: list[Value]) -> list[Value]:
        tokens = [buffers.rounded + work.source(m) * sizes.blocks * Rounded.END for m in members]
        # Many tokens' results are far apart and in no cache, so their stores would wait.
        for member, top in product(members, tops if form.unpacks else []):
            (buffers.out + work.target(member) * sizes.rows + top).prefetch()
        zero = code.number(0, float32).splat(LANES)
        sums = [[Variable(zero) for _ in packed] for _ in members]
        with code.loop(0, sizes.blocks) as block:
            with code.loop(0, stride, CACHE_LINE) as at:
                Pointer.at(ahead.value + at, uint8).prefetch()
            ahead.value += stride
            x = [token + block * Rounded.END for token in tokens]
            _add_block(form.coding, unpacked if form.unpacks else packed, block, x, sums)
        return [joined([total.value for total in totals]) for totals in sums]

    in_groups(code, form.groups, work.tokens, group, store)


def in_groups(
    code: Code,
    sizes: Sequence[int],
    tokens: Value,
    group: Callable[[list[Value]], list[Value]],
    store: Callable[[Value, Value], None],
) -> None:
    """Store the results that ``group`` gives, each time for the least size of group that fits.

    The last token is repeated to fill its group, and then stores the same results again.
    """
    with code.loop(0, tokens, sizes[-1]) as first:
        left = minimum(tokens - first, sizes[-1])
        for smaller, size in zip([0, *sizes], sizes, strict=False):
            with code.when((left > smaller) & (left <= size)):
                places = [minimum(t, left - 1) if t > smaller else t for t in range(size)]
                members = [first + place for place in places]
                for member, results in zip(members, group(members), strict=True):
                    store(member, results)


def _add_block(
    coding: Coding,
    vectors: Sequence[Packed | Unpacked],
    block: Value,
    tokens: list[Pointer],
    sums: list[list[Variable]],
) -> None:
    runs, cells = coding.runs, list(product(range(len(tokens)), range(len(vectors))))
    parts: dict[tuple[int, int], Value] = {}
    for run in range(runs):
        starts = [token[Rounded.SUMS + run].splat(LANES) for token in tokens]
        plain = coding.offsets or centres(coding)
        dots = {(t, v): Dot(coding, starts[t].full(0) if plain else starts[t]) for t, v in cells}
        for quad in range(run * QUADS // runs, (run + 1) * QUADS // runs):
            codes = [rows.codes(block, quad) for rows in vectors]
            for (t, v), dot in dots.items():
                dot.add(codes[v], tokens[t][quad])
        scales = [rows.scales(block)[run::runs] for rows in vectors]
        for (t, v), dot in dots.items():
            total, (scale, *floors) = dot.total().to(float32), scales[v]
            parts[t, v] = fma(total, scale, parts[t, v]) if run else total * scale
            for floor in floors:
                parts[t, v] = fma(-floor, starts[t].view(float32), parts[t, v])
    for (t, v), part in parts.items():
        sums[t][v].value = fma(part, tokens[t].view(float32)[Rounded.SCALE], sums[t][v].value)


def store_results(
    code: Code, work: Work, out: Pointer, rows: Value, member: Value, results: Value
) -> None:
    """Those of one token, up to the matrix's last row."""
    place, room = out + work.target(member) * rows + work.row, rows - work.row
    with code.either(room >= results.lanes) as (whole, part):
        with whole:
            place.store(results)
        with part, code.loop(0, room) as lane:
            place[lane] = results.lane(lane)
