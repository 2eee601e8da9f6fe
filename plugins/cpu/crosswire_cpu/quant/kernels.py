"""The code for quantised weights. Each lane has a row of its own, so no sum crosses lanes.

``x`` is first rounded to 8 bits. A few tokens then meet the weights as they come from memory. For
more, a panel of rows is unpacked once, and meets one group of tokens after another.
"""

from collections.abc import Sequence
from enum import IntEnum
from itertools import product
from typing import Any, NamedTuple

from crosswire.plugin.dtypes import float16, float32, int8, int32, int64, uint8, uint16, uint32
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.quant import BLOCK, CPU_TILE, Coding
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer, decoded
from crosswire_cpu.common.values import Value, fma, joined, maximum, minimum, summed, where
from crosswire_cpu.device import target
from crosswire_cpu.quant.dots import LARGEST, Dot, centres

LANES = target.lanes(uint32)
QUADS = BLOCK // 4
UNPACKED = QUADS + 2
"""The words for one block of one row in a panel: its codes, and up to two scales."""
_SHIFTER = 1.5 * 2**23
"""Adding it rounds a float32 to a whole number, which is then in the lowest bits."""


class Rounded(IntEnum):
    """The words for one block of one token, after its bytes. They lie [group][block][token]."""

    SCALE = QUADS
    SUMS = QUADS + 1
    """The bytes' sum as a float with offsets, else minus the zero times the sum of each run."""
    END = QUADS + 3


class Form(NamedTuple):
    """The sums that are in registers at a time: so many tiles of rows, by a group of tokens."""

    coding: Coding
    tiles: int
    tokens: int
    unpacks: bool


class Sizes(NamedTuple):
    """A `Layout` as the kernels read it."""

    rows: Any
    blocks: Any
    high: Any
    factors: Any
    scales: Any
    words: Any


def _runs(coding: Coding) -> int:
    """Into how many parts with a scale of their own a block falls."""
    return 2 if coding.span > BLOCK and not coding.offsets else 1


class _Packed(NamedTuple):
    """Neighbouring rows of a tile."""

    coding: Coding
    sizes: Sizes
    start: Pointer
    lanes: int

    def codes(self, block: Value, quad: int) -> Value:
        def section(first: Value | int, bits: int) -> Value:
            word = self._word(first + block * bits + quad % bits)
            return (word >> bits * (quad // bits)) & 0x01010101 * ((1 << bits) - 1)

        low, high_bits = section(0, self.coding.low_bits), self.coding.high_bits
        return low | section(self.sizes.high, high_bits) << 4 if high_bits else low

    def scales(self, block: Value) -> list[Value]:
        """One for each run, and then the floor if there are offsets."""
        span = block >> (self.coding.span // BLOCK).bit_length() - 1
        places = (2 * span, 2 * span + 1) if self.coding.offsets else (span, span)
        scales = [decoded(self._half(self.sizes.scales, at).to(uint16), float16) for at in places]
        if self.coding.span == BLOCK:
            return scales[:1]
        factors = self._half(self.sizes.factors, block).view(int32)
        return [s * (factors << 24 - 8 * i >> 24).to(float32) for i, s in enumerate(scales)]

    def _word(self, index: Value) -> Value:
        return (self.start + index * CPU_TILE).load(self.lanes)

    def _half(self, first: Value, index: Value) -> Value:
        return self._word(first + (index >> 1)) >> ((index & 1) << 4).to(uint32)


class _Unpacked(NamedTuple):
    """The same rows in a panel, which holds ``vectors`` such sets."""

    coding: Coding
    start: Pointer
    vectors: int

    def codes(self, block: Value, quad: int) -> Value:
        return self._place(block, quad).load(LANES)

    def scales(self, block: Value) -> list[Value]:
        count = _runs(self.coding) + self.coding.offsets
        return [self._place(block, QUADS + i).load(LANES).view(float32) for i in range(count)]

    def fill(self, block: Value, rows: _Packed) -> None:
        vectors = [rows.codes(block, quad) for quad in range(QUADS)] + rows.scales(block)
        for index, vector in enumerate(vectors):
            self._place(block, index).store(vector.view(uint32))

    def _place(self, block: Value, index: int) -> Pointer:
        return self.start + (block * UNPACKED + index) * (self.vectors * LANES)


def round_token(
    code: Code, token: Value, form: Form, x: Pointer, rounded: Pointer, tokens: Value, blocks: Value
) -> None:
    """The last token is repeated to fill its group."""
    coding, runs = form.coding, _runs(form.coding)
    x += minimum(token, tokens - 1) * blocks * BLOCK
    rounded += (token // form.tokens * blocks * form.tokens + token % form.tokens) * Rounded.END
    with code.loop(0, blocks) as block:
        values, place = (x + block * BLOCK).load(BLOCK), rounded + block * form.tokens * Rounded.END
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
        for run, part in enumerate(whole.halves() if runs > 1 else [whole]):
            if coding.offsets:
                place.view(float32)[Rounded.SUMS] = summed(part)
            else:
                place[Rounded.SUMS + run] = summed(part) * -coding.zero


def multiply(
    code: Code,
    item: Value,
    form: Form,
    rounded: Pointer,
    words: Pointer,
    out: Pointer,
    panel: Pointer,
    tokens: Value,
    share: Value,
    *layout: Value,
) -> None:
    """An item is a panel of rows, and ``share`` tokens."""
    sizes, height = Sizes(*layout), form.tiles * CPU_TILE
    panels = (sizes.rows + (height - 1)) // height
    row, first = item % panels * height, item // panels * share
    # A panel that reaches past the last tile reads that one again.
    tops = [minimum(row + at, (sizes.rows - 1) & -CPU_TILE) for at in range(0, height, CPU_TILE)]
    tiles = [words + top * sizes.words for top in tops]
    packed = [
        _Packed(form.coding, sizes, tile + at, LANES)
        for tile, at in product(tiles, range(0, CPU_TILE, LANES))
    ]
    unpacked = [_Unpacked(form.coding, panel + v * LANES, len(packed)) for v in range(len(packed))]
    if form.unpacks:
        with code.loop(0, sizes.blocks) as block:
            for copy, rows in zip(unpacked, packed, strict=True):
                copy.fill(block, rows)
    # Each step asks for its share of the next panel, as the processor's guesses end with a page.
    length = sizes.words * (form.tiles * CACHE_LINE)
    ahead = Variable(tiles[0].address + length)
    stride = length * form.tokens // (share * sizes.blocks) + 1
    with code.loop(first, minimum(first + share, tokens), form.tokens) as token:
        zero = code.number(0, float32).splat(LANES)
        sums = [[Variable(zero) for _ in packed] for _ in range(form.tokens)]
        with code.loop(0, sizes.blocks) as block:
            with code.loop(0, stride, CACHE_LINE) as at:
                Pointer.at(ahead.value + at, uint8).prefetch()
            ahead.value += stride
            x = rounded + (token * sizes.blocks + block * form.tokens) * Rounded.END
            _add_block(form.coding, unpacked if form.unpacks else packed, block, x, sums)
        for t, totals in enumerate(sums):
            with code.when(token + t < tokens):
                results = joined([total.value for total in totals])
                _store(code, out + (token + t) * sizes.rows + row, results, sizes.rows - row)


def _add_block(
    coding: Coding,
    vectors: Sequence[_Packed | _Unpacked],
    block: Value,
    x: Pointer,
    sums: list[list[Variable]],
) -> None:
    tokens, runs = [x + t * Rounded.END for t in range(len(sums))], _runs(coding)
    cells = list(product(range(len(tokens)), range(len(vectors))))
    parts: dict[tuple[int, int], Value] = {}
    for run in range(runs):
        starts = [token[Rounded.SUMS + run].splat(LANES) for token in tokens]
        plain = coding.offsets or centres(coding)
        dots = {(t, v): Dot(coding, starts[t].full(0) if plain else starts[t]) for t, v in cells}
        for quad in range(run * QUADS // runs, (run + 1) * QUADS // runs):
            for (t, v), dot in dots.items():
                dot.add(vectors[v].codes(block, quad), tokens[t][quad])
        scales = [rows.scales(block)[run] for rows in vectors]
        for (t, v), dot in dots.items():
            total = dot.total().to(float32)
            parts[t, v] = fma(total, scales[v], parts[t, v]) if run else total * scales[v]
    floors = [rows.scales(block)[-1] for rows in vectors]
    for (t, v), part in parts.items():
        floats = tokens[t].view(float32)
        if coding.offsets:
            part = fma(-floors[v], floats[Rounded.SUMS], part)
        sums[t][v].value = fma(part, floats[Rounded.SCALE], sums[t][v].value)


def _store(code: Code, place: Pointer, results: Value, room: Value) -> None:
    with code.either(room >= results.lanes) as (whole, part):
        with whole:
            place.store(results)
        with part, code.loop(0, room) as lane:
            place[lane] = results.lane(lane)


def dequantize_row(
    code: Code,
    item: Value,
    coding: Coding,
    words: Pointer,
    indices: Pointer,
    out: Pointer,
    *layout: Value,
) -> None:
    """An index that is out of range is the status."""
    sizes, given = Sizes(*layout), indices[item].to(int64)
    row = where(given < 0, given + sizes.rows, given)
    with code.when((row < 0) | (row >= sizes.rows)):
        code.leave(given)
    packed = _Packed(coding, sizes, words + (row & -CPU_TILE) * sizes.words + row % CPU_TILE, 1)
    with code.loop(0, sizes.blocks) as block:
        codes = joined([packed.codes(block, quad) for quad in range(QUADS)]).view(uint8)
        values, scales = codes.to(float32) - coding.zero, packed.scales(block)
        runs = _runs(coding)
        values *= joined([scale.splat(BLOCK // runs) for scale in scales[:runs]])
        values = values - scales[1] if coding.offsets else values
        (out + (item * sizes.blocks + block) * BLOCK).store(values)
