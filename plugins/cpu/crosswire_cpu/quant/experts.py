"""The code for products with experts, which reads each expert's weights once.

A *pick* is one element of the array of experts. `sort_picks` lists the picks by their expert, and
cuts that list into *batches* of one expert each. A *unit* of work is a panel of rows for a batch.
Only the kernel learns how many units there are, so it spreads them evenly over its items.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from crosswire.plugin.dtypes import float32
from crosswire.plugin.quant import CPU_TILE
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma, joined, minimum, summed
from crosswire_cpu.quant.blocks import LANES, Sizes, checked_index
from crosswire_cpu.quant.kernels import (
    Buffers,
    Form,
    Work,
    in_groups,
    multiply_panel,
    store_results,
)

FLOAT_ROWS = 4
"""The rows of float weights whose sums are in registers at a time."""
FLOAT_PANEL = 32


class Batch(IntEnum):
    """The words of a batch. The number of batches lies in front of them all."""

    EXPERT = 0
    FIRST = 1
    COUNT = 2
    END = 3


class Routes(NamedTuple):
    """What `sort_picks` wrote, and how the units are laid out."""

    order: Pointer
    batches: Pointer
    most_batches: Value
    sharing: Value
    """How many picks in a row have one row of ``x``."""
    pitch: Value
    """The elements from one expert's weights to the next."""


def sort_picks(
    code: Code,
    item: Value,
    longest: int,
    picks: Pointer,
    order: Pointer,
    batches: Pointer,
    places: Pointer,
    count: Value,
    experts: Value,
) -> None:
    """A counting sort. No batch has more than ``longest`` picks."""
    with code.loop(0, experts) as expert:
        places[expert] = 0
    with code.loop(0, count) as pick:
        places[checked_index(code, picks[pick], experts)] += 1
    start, made = Variable(code.number(0)), Variable(code.number(0))
    with code.loop(0, experts) as expert:
        end, places[expert] = start.value + places[expert], start.value
        with code.loop(start.value, end, longest) as first:
            batch = batches + 1 + made.value * Batch.END
            batch[Batch.EXPERT], batch[Batch.FIRST] = expert, first
            batch[Batch.COUNT] = minimum(end - first, longest)
            made.value += 1
        start.value = end
    batches[0] = made.value
    with code.loop(0, count) as pick:
        place = places + checked_index(code, picks[pick], experts)
        order[place[0]] = pick
        place[0] += 1


def _with_unit(
    code: Code,
    item: Value,
    routes: Routes,
    weights: Pointer,
    rows: Value,
    height: int,
    do: Callable[[Work, Work], None],
) -> None:
    """Call ``do`` with this item's unit and the next one, unless the item has none."""
    panels, count = (rows + (height - 1)) // height, routes.batches[0]

    def work(unit: Value) -> Work:
        batch = routes.batches + 1 + minimum(unit // panels, count - 1) * Batch.END
        target = (routes.order + batch[Batch.FIRST]).__getitem__

        def source(member: Value) -> Value:
            return target(member) // routes.sharing

        matrix = weights + batch[Batch.EXPERT] * routes.pitch
        return Work(matrix, unit % panels * height, batch[Batch.COUNT], source, target)

    unit, following = ((item + k) * count // routes.most_batches for k in range(2))
    with code.when(unit < following):
        do(work(unit), work(following))


def multiply(code: Code, item: Value, form: Form, words: Pointer, *args: Any) -> None:
    buffers, routes, sizes = Buffers(*args[:4]), Routes(*args[4:9]), Sizes(*args[9:])

    def do(work: Work, following: Work) -> None:
        ahead = following.matrix + following.row * sizes.words
        multiply_panel(code, form, sizes, buffers, work, ahead)

    _with_unit(code, item, routes, words, sizes.rows, form.tiles * CPU_TILE, do)


def multiply_floats(
    code: Code,
    item: Value,
    form: tuple[tuple[int, ...], bool],
    x: Pointer,
    weights: Pointer,
    out: Pointer,
    *args: Any,
) -> None:
    """Here the lanes lie along a row. ``form`` has the groups, and whether that has no gaps."""
    routes, (rows, cols, down, across) = Routes(*args[:5]), args[5:]
    groups, stride = form[0], 1 if form[1] else across

    def group(work: Work, members: list[Value]) -> list[Value]:
        tokens = [x + work.source(member) * cols for member in members]
        lines = [work.matrix + minimum(work.row + r, rows - 1) * down for r in range(FLOAT_ROWS)]
        zero = code.number(0, float32).splat(LANES)
        sums = [[Variable(zero) for _ in lines] for _ in tokens]

        def add(col: Value, mask: Value | None) -> None:
            parts = [(line + col * stride).load(LANES, mask, stride) for line in lines]
            for token, totals in zip(tokens, sums, strict=True):
                values = (token + col).load(LANES, mask)
                for total, part in zip(totals, parts, strict=True):
                    total.value = fma(values, part, total.value)

        whole = cols & -LANES
        with code.loop(0, whole, LANES) as col:
            for line in lines:
                (line + FLOAT_ROWS * down + col * stride).prefetch()
            add(col, None)
        with code.when(whole < cols):
            add(whole, code.counting(LANES) < cols - whole)
        return [joined([summed(total.value) for total in totals]) for totals in sums]

    def do(work: Work, _: Work) -> None:
        with code.loop(work.row, minimum(work.row + FLOAT_PANEL, rows), FLOAT_ROWS) as row:
            part = work._replace(row=row)
            store = partial(store_results, code, part, out, rows)
            in_groups(code, groups, part.tokens, partial(group, part), store)

    _with_unit(code, item, routes, weights, rows, FLOAT_PANEL, do)
