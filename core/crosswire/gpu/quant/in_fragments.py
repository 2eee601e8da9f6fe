"""Quantised weights times many tokens, on tensor cores, with a layer's neighbours.

A first launch rounds the tokens to float16 (see `halves`). In the second, each work-item loads one
block of each of its rows at a step, and decodes it straight into the left operands, while the
tokens pass through two buffers of shared memory. So the weights are read once for a tile of tokens,
and never stored. Where tiles are few, the grid's second axis cuts the columns into parts, and a
third launch adds those in order.

With experts, the tokens are sorted first (see `routes`), and each tile has its own matrix.
"""

from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.tensor_cores import VECTOR, Staged, staged_size, strided
from crosswire.gpu.quant import halves, layers, routes
from crosswire.gpu.quant.blocks import QUADS, compiled_for, left_operand, loaded_blocks
from crosswire.gpu.quant.halves import STEP, padded
from crosswire.gpu.quant.layers import Norm, operands, sizes
from crosswire.gpu.quant.results import Results, joining
from crosswire.gpu.quant.routes import Routes
from crosswire.lang import Pointer, Value, fragments
from crosswire.lang.fragments import LANES, PLACES, ROW_LANES, SIDE
from crosswire.plugin import Call, Kernel, Spec
from crosswire.plugin.dtypes import float32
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


def quant_narrow(
    x: Pointer,
    norm: Norm,
    narrowed: Pointer,
    units: Pointer | None,
    order: Pointer | None,
    *,
    layout: Layout,
    sharing: int = 1,
) -> None:
    place, cols = lang.group_id(), layout.cols
    token = place if order is None else order[place].astype(place.dtype) // sharing
    own = narrowed + place * padded(cols)
    unit = halves.narrow(x + token * cols, norm, cols, narrowed.dtype, lambda i: own + i * VECTOR)
    if units is not None and lang.local_id() == 0:
        units[place] = unit


def quant_in_fragments(
    narrowed: Pointer,
    units: Pointer,
    words: Pointer,
    results: Results,
    sorted_: Routes | None,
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
    length, pitch, dtype = results.length, padded(layout.cols), narrowed.dtype
    height, sub_groups = SIDE >> gated, lang.group_size() // LANES
    if sorted_ is None:
        across = (results.tokens - 1) // tile + 1
        band, first_token = lang.group_id() // across, lang.group_id() % across * tile
        count = results.tokens - first_token
    else:
        bands = (length - 1) // (sub_groups * STACK * height) + 1
        band, number = lang.group_id() % bands, lang.group_id() // bands
        if number >= sorted_.tiles():
            return
        expert, first_token, count = [x.astype(length.dtype) for x in sorted_.tile(number)]
        words += expert * (length << gated) * layout.words
    sub_group, (row, column) = band * sub_groups + lang.local_id() // LANES, fragments.corner()
    outputs = [sub_group * STACK * height + row + i for i in range(0, STACK * height, 8)]
    rows = [min(i, length - 1) + half * length for i in outputs for half in range(1 + gated)]
    size = staged_size(tile, STEP)
    staged = Staged(lang.shared(dtype, 2 * size), tile, STEP)

    def fetch(step: Any, buffer: Any) -> list[Any]:
        start = narrowed + (first_token * pitch + step * STEP)
        number = min(step * ROW_LANES + lang.local_id() % ROW_LANES, layout.cols // BLOCK - 1)
        blocks = [loaded_blocks(words + i * layout.words, layout, number, 1)[0] for i in rows]
        staged.moved(buffer).fill(strided(start, pitch), count, STEP)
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
            left = [left_operand(blocks[2 * i : 2 * i + 2], quad, dtype) for i in range(STACK)]
            for j in lang.unrolled(tile // SIDE):
                right = staged.moved(buffer).fragment(0, j * SIDE, quad * SIDE, right=True)
                for i in lang.unrolled(STACK):
                    sums[i][j] = fragments.multiply_add(left[i], right, sums[i][j])
        buffer ^= size

    for j in lang.unrolled(tile // SIDE):
        # No load may pass a store, so those of a fragment's tokens go first.
        pending = []
        for skip in [skip for down, skip in PLACES if down == 0]:
            token = j * SIDE + column + skip
            place = first_token + min(token, count - 1)
            unit, start = (
                units[place],
                (place if sorted_ is None else sorted_.order[place]) * length,
            )
            own = [line[j][PLACES.index((down, skip))] * unit for line in sums for down in (0, 8)]
            for i in lang.unrolled(len(outputs)):
                index, some = start + rows[i << gated], own[i << gated : i + 1 << gated]
                inside = (token < count) & (outputs[i] < length)
                pending.append((inside, index, some, results.others_at(index)))
        for inside, index, some, others in pending:
            if inside:
                results.store(index, some, others, lang.group_id(1))


def kernel(call: Call) -> Kernel:
    device, limits, cols = call.device, gpu.limits(call.device), call.inputs[0].shape[-1]
    (tokens, length, gated), is_routed = sizes(call), layers.has_experts(call)
    group, steps = min(GROUP, limits.group), ceil_div(cols, STEP)
    down = ceil_div(length << gated, group // LANES * STACK * SIDE)
    tile = min(max(RESIDENT), max(SIDE, next_power_of_two(routes.together(call))))
    is_narrow = is_routed or down * ceil_div(tokens, tile) < FEWEST_WIDE_TILES * limits.units
    if tile == max(RESIDENT) and is_narrow:
        tile //= 2
    while 4 * staged_size(tile, STEP) > limits.shared_bytes:
        tile //= 2
    tiles = down * routes.most_tiles(call, tile)
    wanted = min(limits.units * RESIDENT[tile] // tiles, steps // FEWEST_STEPS)
    parts = ceil_div(steps, span := ceil_div(steps, max(1, wanted)))
    scratch: tuple[Spec, ...] = (
        Spec(device, halves.dtype_for(call), (tokens, steps * STEP)),
        Spec(device, float32, (tokens,)),
    )
    scratch += (Spec(device, float32, (parts, tokens, length << gated)),) * (parts > 1)
    scratch += routes.scratch(call, tile) if is_routed else ()
    how = compiled_for(call, *scratch)

    x, words, norm, out, narrowed, units, *rest = operands(call, *scratch)
    results = Results(out, rest[0] if parts > 1 else None, tokens, length)
    sorted_ = Routes(*rest[-2:]) if is_routed else None
    runs = [routes.sorting(call, sorted_, tile)] if sorted_ else []
    args: tuple[Any, ...] = x, norm, narrowed, units, sorted_ and sorted_.order
    grid = tokens, halves.group_for(device, cols)
    runs.append(gpu.launch(device, quant_narrow, *grid, *args, **how, sharing=layers.sharing(call)))
    args = (tiles, parts), group, narrowed, units, words, results, sorted_, span
    runs.append(gpu.launch(device, quant_in_fragments, *args, **how, tile=tile, gated=gated))
    runs += [joining(call, results, parts, how["index"])] if parts > 1 else []
    name = "weights in fragments" + ", in parts" * (parts > 1)
    return layers.kernel_of(call, name, *runs, scratch=scratch)
