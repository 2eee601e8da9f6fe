"""Quantised weights times several or many tokens, on tensor cores, with a layer's neighbours.

A first launch rounds the tokens to float16 (see `halves`). In the second, each work-item loads one
block of each of its rows at a step, and decodes it straight into the left operands, while the
tokens pass through two buffers of shared memory. So the weights are read once for a tile of tokens,
and never stored. Where tiles are few, the grid's second axis cuts the columns into parts, and a
third launch adds those in order.
"""

from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu import epilogues
from crosswire.gpu.common.tensor_cores import VECTOR, Staged, staged_size, strided
from crosswire.gpu.quant import halves
from crosswire.gpu.quant.blocks import QUADS, Block, block_of, compiled_for
from crosswire.gpu.quant.halves import STEP, padded
from crosswire.gpu.quant.layers import Norm, operands, sizes
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value, fragments
from crosswire.lang.fragments import LANES, PLACES, ROW_LANES, SIDE
from crosswire.plugin import Call, DType, Kernel, Spec
from crosswire.plugin.dtypes import float16, float32
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.quant import BLOCK, Layout

# These were chosen by counting registers. Other values have not been timed.
GROUP = 128
STACK = 2
"""The fragments of weights that a sub-group has."""
RESIDENT = {16: 4, 32: 4, 64: 3, 128: 2}
"""The groups that share a compute unit, by the tokens of their tile."""
FEWEST_STEPS = 4
"""Of a part."""
FEWEST_WIDE_TILES = 1.5
"""For each compute unit. With fewer of the widest tiles, those of half the tokens are used."""


class Results(NamedTuple):
    """``out`` is ``tokens`` by ``length``. If the columns are cut, sums go to ``parts`` first."""

    out: Any
    parts: Any
    tokens: Any
    length: Any

    def finished(self, place: Any, sums: list[Value]) -> Any:
        """An element of the output, from its sum in each half of the rows."""
        return epilogues.finished(self.out, sums, epilogues.others_at(self.out, place))

    def part(self, number: Any, half: int, gated: bool) -> Any:
        return self.parts + (number * (1 + gated) + half) * (self.tokens * self.length)


def quant_narrow(
    x: Pointer, norm: Norm, narrowed: Pointer, units: Pointer | None, *, layout: Layout
) -> None:
    token, cols = lang.group_id(), layout.cols
    own = narrowed + token * padded(cols)
    unit = halves.narrow(x + token * cols, norm, cols, narrowed.dtype, lambda i: own + i * VECTOR)
    if units is not None and lang.local_id() == 0:
        units[token] = unit


def quant_in_fragments(
    narrowed: Pointer,
    units: Pointer,
    words: Pointer,
    results: Results,
    span: Value,
    *,
    layout: Layout,
    tile: int,
    gated: bool,
) -> None:
    """A group takes ``span`` steps for ``tile`` tokens. A fragment's upper half may be gates."""
    lang.keep_resident(RESIDENT[tile])
    if tile > 2 * SIDE:
        lang.start_late()
    tokens, length, pitch = results.tokens, results.length, padded(layout.cols)
    across, height = (tokens - 1) // tile + 1, SIDE >> gated
    first_token, (row, column) = lang.group_id() % across * tile, fragments.corner()
    sub_group = lang.group_id() // across * (lang.group_size() // LANES) + lang.local_id() // LANES
    outputs = [sub_group * STACK * height + row + i for i in range(0, STACK * height, 8)]
    rows = [min(i, length - 1) + half * length for i in outputs for half in range(1 + gated)]
    size = staged_size(tile, STEP)
    staged = Staged(lang.shared(float16, 2 * size), tile, STEP)

    def fetch(step: Any, buffer: Any) -> list[Block]:
        start = narrowed + (first_token * pitch + step * STEP)
        number = min(step * ROW_LANES + lang.local_id() % ROW_LANES, layout.cols // BLOCK - 1)
        blocks = [block_of(words + i * layout.words, layout, number).loaded() for i in rows]
        staged.moved(buffer).fill(strided(start, pitch), tokens - first_token, STEP)
        return blocks

    first, buffer = lang.group_id(1) * span, 0
    end, following = min(first + span, pitch // STEP), fetch(first, 0)
    sums = [[fragments.zeros() for _ in range(0, tile, SIDE)] for _ in range(STACK)]
    for step in lang.loop(first, end, unroll=1):
        lang.await_copies()
        blocks = following
        if step + 1 < end:
            following = fetch(step + 1, buffer ^ size)
        for quad in lang.unrolled(QUADS):
            decoded = [block.nearly(quad) for block in blocks]
            left = [
                fragments.rounded([*upper[:2], *lower[:2], *upper[2:], *lower[2:]], float16)
                for upper, lower in zip(decoded[::2], decoded[1::2], strict=True)
            ]
            for j in lang.unrolled(tile // SIDE):
                right = staged.moved(buffer).fragment(0, j * SIDE, quad * SIDE, right=True)
                for i in lang.unrolled(STACK):
                    sums[i][j] = fragments.multiply_add(left[i], right, sums[i][j])
        buffer ^= size

    for j in lang.unrolled(tile // SIDE):
        # No load may pass a store, so those of a fragment's tokens go first.
        pending = []
        for skip in [skip for down, skip in PLACES if down == 0]:
            token = first_token + j * SIDE + column + skip
            last = min(token, tokens - 1)
            unit = units[last]
            own = [line[j][PLACES.index((down, skip))] * unit for line in sums for down in (0, 8)]
            for i in lang.unrolled(len(outputs)):
                place, some = last * length + rows[i << gated], own[i << gated : i + 1 << gated]
                some = [results.finished(place, some)] if results.parts is None else some
                pending.append(((token < tokens) & (outputs[i] < length), place, some))
        for inside, place, some in pending:
            if inside and results.parts is None:
                epilogues.plain(results.out)[place] = some[0]
            elif results.parts is not None and inside:
                for half in lang.unrolled(len(some)):
                    results.part(lang.group_id(1), half, gated)[place] = some[half]


def quant_join(results: Results, parts: Value, *, gated: bool) -> None:
    place = lang.group_id() * lang.group_size() + lang.local_id()
    if place < results.tokens * results.length:
        sums = [lang.cast(0, float32)] * (1 + gated)
        for number in lang.loop(0, parts, unroll=8):
            sums = [x + results.part(number, half, gated)[place] for half, x in enumerate(sums)]
        epilogues.plain(results.out)[place] = results.finished(place, sums)


def joining(call: Call, results: Results, parts: int, index: DType) -> Run:
    """The launch that makes the output from ``results.parts``."""
    group, (tokens, length, gated) = min(halves.GROUP, gpu.limits(call.device).group), sizes(call)
    groups = ceil_div(tokens * length, group)
    return gpu.launch(
        call.device, quant_join, groups, group, results, parts, index=index, gated=gated
    )


def kernel(call: Call) -> Kernel:
    device, limits, cols = call.device, gpu.limits(call.device), call.params["layout"].cols
    tokens, length, gated = sizes(call)
    group, steps = min(GROUP, limits.group), ceil_div(cols, STEP)
    down = ceil_div(length << gated, group // LANES * STACK * SIDE)
    tile = min(max(RESIDENT), max(SIDE, next_power_of_two(tokens)))
    if tile == max(RESIDENT) and down * ceil_div(tokens, tile) < FEWEST_WIDE_TILES * limits.units:
        tile //= 2
    while 4 * staged_size(tile, STEP) > limits.shared_bytes:
        tile //= 2
    tiles = down * ceil_div(tokens, tile)
    wanted = min(limits.units * RESIDENT[tile] // tiles, steps // FEWEST_STEPS)
    parts = ceil_div(steps, span := ceil_div(steps, max(1, wanted)))
    scratch: tuple[Spec, ...]
    scratch = Spec(device, float16, (tokens, steps * STEP)), Spec(device, float32, (tokens,))
    scratch += (Spec(device, float32, (parts, tokens, length << gated)),) * (parts > 1)
    how = compiled_for(call, *scratch)

    x, words, norm, out, narrowed, units, *partials = operands(call, *scratch)
    results = Results(out, partials[0] if partials else None, tokens, length)
    wide, args = min(halves.GROUP, limits.group), (narrowed, units, words, results, span)
    runs = [
        gpu.launch(device, quant_narrow, tokens, wide, x, norm, narrowed, units, **how),
        gpu.launch(
            device, quant_in_fragments, (tiles, parts), group, *args, **how, tile=tile, gated=gated
        ),
    ]
    if partials:
        runs.append(joining(call, results, parts, how["index"]))
    return gpu.kernel("weights in fragments" + ", in parts" * (parts > 1), *runs, scratch=scratch)
