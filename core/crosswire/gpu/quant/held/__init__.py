"""Quantised weights times several tokens, which stay in registers while the weights stream past.

A first launch rounds each *part* of a token's columns into a *record*. In the second, a group has
one part of a run of the rows, and each of its sub-groups has a *slice* of that part. A sub-group
keeps its slice of a tile of tokens as the right operands of tensor cores. At each *turn* it
multiplies 16 rows, and leaves their sums in shared memory. So no sub-group waits for another until
a *round* of turns ends, when the slices' sums are added. A third launch adds any parts.

`in_halves` and `in_bytes` are two ways to round and to multiply, with the same functions. With
experts, the tokens are sorted first (see `routes`), and each tile has its own matrix.
"""

from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.joins import each_sum
from crosswire.gpu.quant import halves, layers, routes
from crosswire.gpu.quant.blocks import QUAD, compiled_for
from crosswire.gpu.quant.held import in_bytes, in_halves, shapes
from crosswire.gpu.quant.held.rows import Rows
from crosswire.gpu.quant.held.shapes import LINES, SUMS, Shape
from crosswire.gpu.quant.layers import Norm, operands, sizes
from crosswire.gpu.quant.results import Results, joining
from crosswire.gpu.quant.routes import Routes
from crosswire.gpu.quant.tokens import squares_of
from crosswire.lang import Pointer, Value, fragments
from crosswire.lang.fragments import LANES, SIDE
from crosswire.plugin import Call, DType, Kernel, Spec
from crosswire.plugin.dtypes import float32, uint32
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.quant import Layout

ROUNDED = 2 * QUAD
"""The columns that a work-item rounds."""


def _way(shape: Shape) -> Any:
    return in_bytes if shape.in_bytes else in_halves


def quant_records(
    x: Pointer,
    norm: Norm,
    records: Pointer,
    order: Pointer | None,
    *,
    layout: Layout,
    shape: Shape,
    dtype: DType,
    sharing: int,
) -> None:
    """A group rounds one part of a token. For a norm, it reads the other parts too."""
    place, part, cols, width = lang.group_id(), lang.group_id(1), layout.cols, shape.cols
    x += (place if order is None else order[place].astype(place.dtype) // sharing) * cols
    way, parts, item = _way(shape), ceil_div(cols, width), lang.local_id()
    columns = [lang.where(i < width, part * width + i, cols) for i in way.columns(item)]
    sources, squares = [x] if norm.weight is None else [x, norm.weight], []
    values, *by = halves.quads_at(sources, columns, cols, False)
    if by:
        squares, values = squares_of(values), [a * b for a, b in zip(values, by[0], strict=True)]
    if by and parts > 1:
        step = lang.group_size() * ROUNDED
        for i in lang.loop(item * ROUNDED, (parts - 1) * width, step, unroll=2):
            first = lang.where(i < part * width, i, i + width)
            (other,) = halves.quads_at([x], [first, first + QUAD], cols, False)
            squares = each_sum(squares, squares_of(other))
    record = records + (place * parts + part) * way.record_words(shape)
    way.round_to(record, values, squares, norm, cols, shape, dtype)


def quant_held(
    records: Pointer,
    words: Pointer,
    results: Results,
    sorted_: Routes | None,
    share: Value,
    *,
    layout: Layout,
    shape: Shape,
    dtype: DType,
    gated: bool,
) -> None:
    """A group has ``share`` outputs. With ``gated``, a turn's first eight rows are their gates."""
    lang.keep_resident(shape.resident)
    way, length, height = _way(shape), results.length, SIDE >> gated
    tile, band = (lang.group_id(axis) for axis in ((2, 0) if sorted_ is None else (0, 2)))
    top, part, parts = band * share, lang.group_id(1), ceil_div(layout.cols, shape.cols)
    slice_, (row, column) = lang.local_id() // LANES, fragments.corner()
    first_token, count = tile * shape.tile, results.tokens - tile * shape.tile
    if sorted_ is not None:
        if tile >= sorted_.tiles():
            return
        expert, first_token, count = [x.astype(length.dtype) for x in sorted_.tile(tile)]
        words += expert * (length << gated) * layout.words
    end, stride = min(top + share, length), shape.turns * height
    rows = Rows(words, layout, shape, length, end, part, gated)

    def place_of(token: Any) -> Any:
        return first_token + min(token, count - 1)

    def record_of(token: Any) -> Pointer:
        return records + (place_of(token) * parts + part) * way.record_words(shape)

    # Weights go first, as they can load while the kernel in front runs.
    packed, eighths = way.load(rows, top), lang.unrolled(0, shape.tile, LINES)
    for turn in lang.unrolled(1, way.AHEAD + 1):
        rows.prefetch(top + turn * height)
    held = way.Held([record_of(skip + row) for skip in eighths], rows, dtype)

    # At a round's end, each sub-group adds up the sums of eight tokens of one turn.
    size, own_turn = shape.slices * LANES * SUMS, slice_ // len(eighths)
    met = lang.shared(float32, shape.turns * len(eighths) * size)
    tokens = [slice_ % len(eighths) * LINES + column + i for i in (0, 1)]

    def prepare(start: Any) -> list[Any]:
        """For each of this work-item's results: its test, its place, its sums and its loads."""
        found = []
        for t, token in enumerate(tokens):
            line = place_of(token) if sorted_ is None else sorted_.order[place_of(token)]
            for skip in lang.unrolled(0, height, LINES):
                output = start + own_turn * height + row + skip
                index = line * length + min(output, length - 1)
                picks = (t, t + 2) if gated else (t + 2 * skip // LINES,)
                loads = way.unit_of(record_of(token), shape), results.others_at(index)
                found.append(((token < count) & (output < end), index, picks, *loads))
        return found

    for start in lang.loop(top, end, stride, unroll=1):
        shares = prepare(start) if shape.tile == LINES else []  # Others lack the registers.
        target = lang.local_id() * SUMS
        for output in lang.loop(start, min(start + stride, end), height, unroll=1):
            taken = held.take(packed)
            if output + height < end:
                packed = way.load(rows, output + height)
            if way.AHEAD:
                rows.prefetch(output + (way.AHEAD + 1) * height)
            sums = held.multiply(taken)
            for j in lang.unrolled(len(eighths)):
                (met + (target + j * size)).store(sums[j * SUMS : (j + 1) * SUMS])
            target += len(eighths) * size
        shares = shares or prepare(start)
        lang.barrier()
        if (own_turn < shape.turns) & (start + own_turn * height < end):
            own = (met + (slice_ * size + lang.local_id() % LANES * SUMS)).computed()
            totals = own.load(SUMS)
            for skip in lang.unrolled(LANES * SUMS, size, LANES * SUMS):
                totals = each_sum(totals, (own + skip).load(SUMS))
            for inside, index, picks, unit, others in shares:
                if inside:
                    results.store(index, [totals[i] * unit for i in picks], others, part)
        if start + stride < end:
            lang.barrier()


def kernel(call: Call) -> Kernel:
    device, is_routed, (tokens, length, gated) = call.device, layers.has_experts(call), sizes(call)
    (shape, share), cols = shapes.quickest(call), call.inputs[0].shape[-1]
    parts, tiles = ceil_div(cols, shape.cols), routes.most_tiles(call, shape.tile)
    scratch: tuple[Spec, ...]
    scratch = (Spec(device, uint32, (tokens, parts, _way(shape).record_words(shape))),)
    scratch += (Spec(device, float32, (parts, tokens, length << gated)),) * (parts > 1)
    scratch += routes.scratch(call, shape.tile) if is_routed else ()
    how = compiled_for(call, *scratch)
    how.update(shape=shape, dtype=halves.dtype_for(call))

    x, words, norm, out, records, *rest = operands(call, *scratch)
    results = Results(out, rest[0] if parts > 1 else None, tokens, length)
    sorted_ = Routes(*rest[-2:]) if is_routed else None
    runs = [routes.sorting(call, sorted_, shape.tile)] if sorted_ else []
    wide = max(LANES, next_power_of_two(shape.cols // ROUNDED))
    args: tuple[Any, ...] = (tokens, parts), wide, x, norm, records, sorted_ and sorted_.order
    runs.append(gpu.launch(device, quant_records, *args, **how, sharing=layers.sharing(call)))
    grid = ceil_div(length, share), parts, tiles
    args = grid[::-1] if sorted_ else grid, shape.slices * LANES, records, words, results, sorted_
    runs.append(gpu.launch(device, quant_held, *args, share, **how, gated=gated))
    runs += [joining(call, results, parts, how["index"])] if parts > 1 else []
    name = "held tokens" + " in bytes" * shape.in_bytes + ", in parts" * (parts > 1)
    return layers.kernel_of(call, name, *runs, scratch=scratch)
