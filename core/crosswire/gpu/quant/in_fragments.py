"""Quantised weights times several or many tokens, on tensor cores, with a layer's neighbours.

A first launch rounds the tokens to float16 (see `halves`). In the second, each group takes *tasks*
in turn: some rows, a tile of tokens, and a part of the columns. It goes through those a *stage* at
a time, while the next stages fill a ring in shared memory, even if they belong to the next task.
Each work-item decodes one block of each of its rows at a step, straight into the left operands. At
a task's end, the sums of the sub-groups meet in the slot that has just been used. If the columns
have several parts, a third launch adds those in order.

With experts, the tokens are sorted first (see `routes`), and each tile has its own matrix.
"""

from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu import epilogues
from crosswire.gpu.common.tensor_cores import VECTOR, Staged, staged_size, strided
from crosswire.gpu.quant import halves, layers, routes, shapes
from crosswire.gpu.quant.blocks import QUADS, Block, block_of, compiled_for, prefetching
from crosswire.gpu.quant.halves import STEP, padded
from crosswire.gpu.quant.layers import Norm, operands, sizes
from crosswire.gpu.quant.routes import Routes
from crosswire.gpu.quant.shapes import LINES, Shape
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value, fragments
from crosswire.lang.fragments import LANES, PLACES, ROW_LANES, SIDE, Fragment
from crosswire.plugin import Call, DType, Kernel, Spec
from crosswire.plugin.dtypes import float16, float32, uint32
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.quant import BLOCK, Layout

JOINING_GROUP = 256
MOST_EARLY = 4
"""Up to so many results of a work-item have their epilogue's loads made before the product."""


class Results(NamedTuple):
    """``out`` is ``tokens`` by ``length``. If the columns are cut, sums go to ``parts`` first."""

    out: Any
    parts: Any
    tokens: Any
    length: Any

    def part(self, number: Any, half: int, gated: bool) -> Any:
        return self.parts + (number * (1 + gated) + half) * (self.tokens * self.length)


class Task(NamedTuple):
    """Its first row among all the weights, output, token and stage, and the tokens from there."""

    row: Any
    output: Any
    token: Any
    stage: Any
    tokens: Any
    part: Any


class Cursor(NamedTuple):
    """A stage of a task, which has this ``number``."""

    number: Any
    task: Task
    stage: Any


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
    parts: Value,
    span: Value,
    *,
    layout: Layout,
    shape: Shape,
    gated: bool,
) -> None:
    """A part has ``span`` stages. With ``gated``, the first half of a task's rows are gates."""
    lang.keep_resident(shape.resident)
    if shape.late:
        lang.start_late()
    length, height, pitch = results.length, shape.rows >> gated, padded(layout.cols)
    down = (length - 1) // height + 1
    across = (results.tokens - 1) // shape.tile + 1 if sorted_ is None else sorted_.count()
    tasks, panel = down * across * parts, shape.panel(layout, height)
    size, folds = shape.slot_words(layout), SIDE // min(shape.tile, SIDE)
    ring, sub_group = lang.shared(uint32, shape.slots * size), lang.local_id() // LANES
    along, (row, column) = sub_group % shape.along, fragments.corner()
    row = sub_group // shape.along * shape.stack * SIDE + (panel.own_row(row) if panel else row)
    block = along * shape.depth * ROW_LANES + lang.local_id() % ROW_LANES
    skips, steps = lang.unrolled(0, shape.stack * SIDE, LINES), lang.unrolled(shape.depth)
    read = Pointer.stream if shape.once else Pointer.load

    def task_of(number: Any) -> Task:
        part, number = number % parts, min(number, tasks - 1) // parts
        if sorted_ is None:
            output, token = number // across * height, number % across * shape.tile
            return Task(output, output, token, part * span, results.tokens - token, part)
        expert, token, tokens = [x.astype(length.dtype) for x in sorted_.tile(number // down)]
        output = number % down * height
        return Task(expert * (length << gated) + output, output, token, part * span, tokens, part)

    def after(at: Cursor) -> Cursor:
        if at.stage + 1 < at.task.stage + span:
            return at._replace(stage=at.stage + 1)
        task = task_of(at.number + lang.group_count())
        return Cursor(at.number + lang.group_count(), task, task.stage)

    def weights_in(slot: Any) -> Pointer:
        return ring + (slot + shape.token_words)

    def fetch_weights(at: Cursor, slot: Any, read: Any = read) -> Any:
        """To the slot if there is a panel, and else to the blocks that it gives."""
        first, left = words + at.task.row * layout.words, length - at.task.output
        if panel:
            for half in lang.unrolled(1 + gated):
                to = weights_in(slot) + half * height * panel.words
                panel.fill(to, first + half * length * layout.words, layout, left, at.stage)
            return None
        rows = [min((row + i) % height, left - 1) + (row + i) // height * length for i in skips]
        start, last = at.stage * (shape.cols // BLOCK) + block, layout.cols // BLOCK - 1
        return [
            [block_of(first + i * layout.words, layout, number, 0, read).loaded(read) for i in rows]
            for number in [min(start + step * ROW_LANES, last) for step in steps]
        ]

    def tokens_in(slot: Any) -> Staged:
        return Staged((ring + slot).view(float16), shape.tile, shape.cols // folds)

    def fetch_tokens(at: Cursor, slot: Any) -> None:
        """Of eight tokens, the second half of each step lies where eight more would."""
        staged, start, run = tokens_in(slot), at.stage * shape.cols, STEP // folds
        for fold in lang.unrolled(folds):
            find = strided(narrowed + (at.task.token * pitch + start + fold * run), pitch)
            staged.moved(fold * staged_size(staged.rows, staged.length)).fill(
                lambda row, skip, i: find(row, skip, i // run * STEP + i % run),  # noqa: B023
                at.task.tokens,
                (pitch - min(start, pitch)) // folds,
            )

    def multiply(sums: list[list[Any]], blocks: list[Block], slot: Any, step: int) -> None:
        staged = tokens_in(slot).moved((along * shape.depth + step) * (STEP // folds))
        for first in lang.unrolled(QUADS // folds):
            lefts = [_operands(blocks, quad) for quad in range(first, QUADS, QUADS // folds)]
            for j in lang.unrolled(len(sums[0])):
                whole = staged.fragment(0, j * SIDE, first * SIDE, right=True)
                for fold, left in enumerate(lefts):
                    right = (
                        whole._replace(words=[*whole.words[1:], whole.words[0]]) if fold else whole
                    )
                    for i in lang.unrolled(shape.stack):
                        sums[i][j] = fragments.multiply_add(left[i], right, sums[i][j])

    def prepare(task: Task, j: int) -> list[Any]:
        """What this work-item needs to store its share of a fragment's tokens."""
        found, count = [], min(shape.tile, SIDE) * height
        for skip in lang.unrolled(0, count, lang.group_size()):
            item = skip + lang.local_id()
            token, output = j * SIDE + item // height, task.output + item % height
            inside = (item < count) & (token < task.tokens) & (output < length)
            place = task.token + min(token, task.tokens - 1)
            index = (place if sorted_ is None else sorted_.order[place]) * length
            index += min(output, length - 1)
            others = epilogues.others_at(results.out, index) if results.parts is None else []
            found.append((inside, item, index, units[place], others))
        return found

    def finish(task: Task, sums: list[Any], shares: list[Any], slot: Any) -> None:
        met, lines = (ring + slot).view(float32), min(shape.tile, SIDE)
        lang.barrier()
        own = (met + ((along * lines + column) * shape.pitch + row)).computed()
        for i in lang.unrolled(shape.stack):
            for (lower, later), value in zip(PLACES, sums[i], strict=True):
                if later < lines:
                    own[later * shape.pitch + i * SIDE + lower] = value
        lang.barrier()
        apart = lang.unrolled(0, shape.along * lines * shape.pitch, lines * shape.pitch)
        for inside, item, index, unit, others in shares:
            if inside:
                own = (met + (item // height * shape.pitch + item % height)).computed()
                both = [sum([own[i + k] for k in apart]) * unit for i in (0, height)[: 1 + gated]]
                if results.parts is None:
                    value = epilogues.finished(results.out, both, others)
                    epilogues.plain(results.out)[index] = value
                else:
                    for half, value in enumerate(both):
                        results.part(task.part, half, gated)[index] = value

    if sorted_ is not None and lang.group_id() >= tasks:
        return
    # Weights go first, as they can load while the kernel in front runs.
    task = task_of(lang.group_id())
    cursors = [Cursor(lang.group_id(), task, task.stage)]
    for _ in lang.unrolled(shape.slots - 1 + shape.ahead):
        cursors.append(after(cursors[-1]))
    following = fetch_weights(cursors[0], 0)
    for i in lang.unrolled(1, len(cursors) - 1):
        if cursors[i].number < tasks:
            fetch_weights(cursors[i], i * size, prefetching)
    for i in lang.unrolled(shape.slots - 1):
        if i == 0 or cursors[i].number < tasks:
            fetch_tokens(cursors[i], i * size)
        lang.close_copies()
    coming, slot = cursors[shape.slots - 1], (shape.slots - 1) * size
    is_early = min(shape.tile, SIDE) * height <= MOST_EARLY * lang.group_size()
    for number in lang.loop(lang.group_id(), tasks, lang.group_count(), unroll=1):
        task = task_of(number)
        early = prepare(task, 0) if is_early else []
        sums = [[fragments.zeros() for _ in range(0, shape.tile, SIDE)] for _ in skips[::2]]
        for _ in lang.loop(0, span, unroll=1):
            lang.await_copies(shape.slots - 2)
            blocks = following
            if coming.number < tasks:
                following = fetch_weights(coming, slot)
                fetch_tokens(coming, slot)
                coming = after(coming)
            lang.close_copies()
            slot = lang.where(slot == (shape.slots - 1) * size, 0, slot + size)
            if panel:
                own = (weights_in(slot) + row * panel.words).computed()
                blocks = [
                    [block_of(own + i * panel.words, panel, number).loaded() for i in skips]
                    for number in [block + step * ROW_LANES for step in steps]
                ]
            for step in steps:
                multiply(sums, blocks[step], slot, step)
        for j in lang.unrolled(len(sums[0])):
            finish(
                task,
                [line[j] for line in sums],
                early if early and j == 0 else prepare(task, j),
                slot,
            )


def _operands(blocks: list[Block], quad: int) -> list[Fragment]:
    """Each has that quad of two blocks, which lie eight rows apart."""
    pairs = [block.pairs(quad, float16) for block in blocks]
    both = zip(pairs[::2], pairs[1::2], strict=True)
    return [Fragment(float16, [upper[0], lower[0], upper[1], lower[1]]) for upper, lower in both]


def quant_join(results: Results, parts: Value, *, gated: bool) -> None:
    place = lang.group_id() * lang.group_size() + lang.local_id()
    if place < results.tokens * results.length:
        sums, others = (
            [lang.cast(0, float32)] * (1 + gated),
            epilogues.others_at(results.out, place),
        )
        for number in lang.loop(0, parts, unroll=8):
            sums = [x + results.part(number, half, gated)[place] for half, x in enumerate(sums)]
        epilogues.plain(results.out)[place] = epilogues.finished(results.out, sums, others)


def joining(call: Call, results: Results, parts: int, index: DType) -> Run:
    """The launch that makes the output from ``results.parts``."""
    group, (tokens, length, gated) = min(JOINING_GROUP, gpu.limits(call.device).group), sizes(call)
    groups = ceil_div(tokens * length, group)
    return gpu.launch(
        call.device, quant_join, groups, group, results, parts, index=index, gated=gated
    )


def kernel(call: Call, chosen: tuple[Shape, int] | None = None) -> Kernel:
    device, cols, is_routed = call.device, call.inputs[0].shape[-1], layers.has_experts(call)
    (tokens, length, gated), (shape, parts) = sizes(call), chosen or shapes.quickest(call)
    across = routes.most_tiles(call, shape.tile) if is_routed else ceil_div(tokens, shape.tile)
    span = ceil_div(cols, shape.cols * parts)
    tasks = across * ceil_div(length << gated, shape.rows) * parts
    scratch: tuple[Spec, ...]
    scratch = Spec(device, float16, (tokens, padded(cols))), Spec(device, float32, (tokens,))
    scratch += (Spec(device, float32, (parts, tokens, length << gated)),) * (parts > 1)
    scratch += routes.scratch(call, shape.tile) if is_routed else ()
    how = compiled_for(call, *scratch)

    x, words, norm, out, narrowed, units, *rest = operands(call, *scratch)
    results = Results(out, rest[0] if parts > 1 else None, tokens, length)
    sorted_ = Routes(*rest[-2:]) if is_routed else None
    runs = [routes.sorting(call, sorted_, shape.tile)] if sorted_ else []
    wide, args = (
        halves.group_for(device, cols),
        (x, norm, narrowed, units, sorted_ and sorted_.order),
    )
    runs.append(
        gpu.launch(device, quant_narrow, tokens, wide, *args, **how, sharing=layers.sharing(call))
    )
    grid = min(tasks, gpu.limits(device).units * shape.resident), shape.group
    args = narrowed, units, words, results, sorted_, parts, span
    runs.append(
        gpu.launch(device, quant_in_fragments, *grid, *args, **how, shape=shape, gated=gated)
    )
    if parts > 1:
        runs.append(joining(call, results, parts, how["index"]))
    name = "weights in fragments" + ", in parts" * (parts > 1)
    return layers.kernel_of(call, name, *runs, scratch=scratch)
