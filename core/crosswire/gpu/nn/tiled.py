"""Attention for many rows, as in a prompt, which is bound by arithmetic. It suits any call.

A step is two matrix products through shared memory: the tile's queries times some keys, and then
the weights times the values. A team of `LANES` work-items has a few rows, and each of them keeps
a few scores and sums of each of those rows in registers. The operands are staged a slice of
the inner axis at a time, so no width is too great.
"""

from collections.abc import Callable
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.joins import each_maximum, each_sum
from crosswire.gpu.nn.heads import Arguments, Head, Tile, Variant
from crosswire.gpu.nn.launches import over_tiles, tiles_of, typical_rows
from crosswire.gpu.nn.softmax import COLUMNS, Softmax, empty
from crosswire.lang import Pointer, Team
from crosswire.plugin import Call, Kernel, Shape, dtypes, lengths
from crosswire.plugin.attention import likely_keys
from crosswire.plugin.layout import ceil_div, next_power_of_two

# The sizes were chosen by counting registers and accesses to shared memory, not by timing.
GROUP = 128
LANES = 16
KEYS = 64
MOST_TEAM_ROWS = 8
MOST_COLUMNS = 256
"""Wider values take several tiles, each of which computes the scores."""
SUMS_BYTES = 256
"""The most that a work-item keeps in sums. Narrow sub-groups have registers for half as much."""
DEPTH = 32
"""The most of an inner axis that is staged at a time."""
RESIDENT = 3
LONG = 1024
"""The fewest rows and keys for large tiles, which waste more along a causal mask."""
PADDING = 4
"""Elements after each staged line, with which a team's vector loads meet no bank twice."""


def attention_tiled(given: Arguments, *, variant: Variant, tile: Tile, depth: int) -> None:
    head, team = Head(given, variant, tile), Team(LANES)
    if head.is_idle:
        return
    resident, unroll = (RESIDENT, 2) if lang.group_size() <= GROUP else (1, 4)
    lang.keep_resident(resident)
    lang.start_late()
    # A work-item's rows, keys and columns lie at these distances from its first.
    row, rows = team.number, lang.unrolled(0, tile.rows, lang.group_size() // LANES)
    key, own_keys = team.member, lang.unrolled(0, tile.keys, LANES)
    column, columns = team.member * COLUMNS, lang.unrolled(0, tile.columns, LANES * COLUMNS)
    # The second product's operands take the place of the first's.
    memory = lang.shared(head.real, _staged(tile, depth))
    queries = _Panel(head, memory, tile.rows, depth, variant.width)
    keys = _Panel(head, queries.following, tile.keys, depth, variant.width)
    weights = _Panel(head, memory, tile.rows, tile.keys, tile.keys)
    values = _Panel(head, weights.following, depth, tile.columns, variant.v_width)

    running = [empty(head.real, len(columns) * COLUMNS) for _ in rows]
    for start in head.steps():
        products = [[lang.cast(0, head.real)] * len(own_keys) for _ in rows]
        for first in lang.loop(0, variant.width, depth, unroll=1):
            loaded = queries.load(head.query, 0, first), keys.load(head.key, start, first)
            lang.barrier()
            queries.put(loaded[0])
            keys.put(loaded[1])
            lang.barrier()
            for d in lang.loop(0, depth, COLUMNS, unroll=unroll):
                right = list(zip(*keys.get(key, d, own_keys), strict=True))
                products = _with_product(products, queries.get(row, d, rows), right)

        scores = [
            [head.score(x, row + i, start + key + j) for x, j in zip(line, own_keys, strict=True)]
            for line, i in zip(products, rows, strict=True)
        ]
        tops = [max(own.top, *line) for own, line in zip(running, scores, strict=True)]
        tops = team.reduce(tops, each_maximum)
        lang.barrier()
        for i in lang.unrolled(len(rows)):
            running[i] = running[i].raised(tops[i])
            line = [running[i].weight(score) for score in scores[i]]
            running[i] = running[i]._replace(total=running[i].total + sum(line[1:], line[0]))
            for j in lang.unrolled(len(own_keys)):
                weights.at(row, key)[rows[i] * weights.pitch + own_keys[j]] = line[j]

        sums = [own.sums for own in running]
        for first in lang.loop(0, min(tile.keys, head.end - start), depth, unroll=1):
            some = values.load(head.value, start + first, head.first_column)
            if first > 0:
                lang.barrier()
            values.put(some)
            lang.barrier()
            for d in lang.loop(0, depth, COLUMNS, unroll=unroll):
                right = values.get(d, column, lang.unrolled(COLUMNS), columns)
                sums = _with_product(sums, weights.get(row, first + d, rows), right)
        running = [own._replace(sums=line) for own, line in zip(running, sums, strict=True)]

    totals = team.reduce([own.total for own in running], each_sum)
    for i in lang.unrolled(len(rows)):
        for c in lang.unrolled(len(columns)):
            some = running[i].sums[c * COLUMNS : (c + 1) * COLUMNS]
            softmax = Softmax(running[i].top, totals[i], some)
            head.deliver(row + rows[i], column + columns[c], softmax)
    head.finish()


@lang.compile_time
def _with_product(sums: Any, left: Any, right: Any) -> Any:
    """``sums + left @ right``, for lists of rows."""
    for d, line in enumerate(right):
        sums = [
            [lang.fma(factors[d], x, total) for x, total in zip(line, totals, strict=True)]
            for factors, totals in zip(left, sums, strict=True)
        ]
    return sums


class _Panel:
    """``lines`` by ``length`` elements in shared memory, of an operand that is ``width`` wide."""

    @lang.compile_time
    def __init__(self, head: Head, memory: Pointer, lines: int, length: int, width: int) -> None:
        self.head, self.memory, self.lines, self.width = head, memory, lines, width
        self.pitch, self.padded = length + PADDING, width % length != 0
        self.following = memory + lines * self.pitch
        across = length // COLUMNS
        self.down = lang.group_size() // across
        self.line, self.column = lang.local_id() // across, lang.local_id() % across * COLUMNS

    def at(self, line: Any, column: Any) -> Pointer:
        return (self.memory + (line * self.pitch + column)).computed()

    def get(self, line: Any, column: Any, down: Shape, across: Shape = (0,)) -> list[Any]:
        """The vectors at constant distances from an element, as a list for each line."""
        first, pitch = self.at(line, column), self.pitch
        return [[x for j in across for x in (first + (i * pitch + j)).load(COLUMNS)] for i in down]

    def load(self, find: Callable[[Any], Pointer], line: Any, column: Any) -> list[Any]:
        """This work-item's part of the panel that starts there. ``find`` gives a line's address."""
        lines = [find(line + self.line + skip) for skip in range(0, self.lines, self.down)]
        column += self.column
        return [self.head.load(x, column, COLUMNS, self.width, self.padded) for x in lines]

    def put(self, vectors: list[Any]) -> None:
        if self.lines >= self.down or self.line < self.lines:
            for i in lang.unrolled(len(vectors)):
                (self.at(self.line, self.column) + i * self.down * self.pitch).store(vectors[i])


def _staged(tile: Tile, depth: int) -> int:
    """The elements of shared memory that the operands of either product take."""
    second = tile.rows * (tile.keys + PADDING) + depth * (tile.columns + PADDING)
    return max((tile.rows + tile.keys) * (depth + PADDING), second)


def kernel(call: Call, may_split: bool) -> Kernel:
    limits, (_, k, v, *_) = gpu.limits(call.device), call.inputs
    itemsize, group = dtypes.widened(call.outputs[0].dtype).itemsize, min(GROUP, limits.group)
    teams, sums = group // LANES, (SUMS_BYTES if limits.sub_group >= 32 else SUMS_BYTES // 2)
    columns = min(MOST_COLUMNS, next_power_of_two(max(v.shape[3], LANES * COLUMNS)))
    each = next_power_of_two(ceil_div(typical_rows(call), teams))
    each = min(each, MOST_TEAM_ROWS, sums * LANES // (columns * itemsize))
    tile = Tile(each * teams, columns, KEYS)
    depth = DEPTH if k.shape[3] % DEPTH == 0 else DEPTH // 2

    def fits(tile: Tile, depth: int) -> bool:
        # A team that spans sub-groups joins the maxima and the totals of its rows in shared memory.
        slots = 2 * tile.rows * (LANES // limits.sub_group + 1) * (limits.sub_group < LANES)
        return (_staged(tile, depth) + slots + PADDING) * itemsize <= limits.shared_bytes

    # Twice the work-items, keys and depth take up to 18 % less time on an H200.
    large = Tile(2 * tile.rows, columns, 2 * KEYS)
    suits = (
        itemsize == 4
        and limits.sub_group >= 32
        and limits.group >= 2 * GROUP
        and not lengths.vary()
    )
    suits &= k.shape[3] % (2 * DEPTH) == 0 and min(typical_rows(call), likely_keys(call)) >= LONG
    if suits and fits(large, 2 * DEPTH) and tiles_of(call, large.rows, columns) >= 2 * limits.units:
        tile, depth, group = large, 2 * DEPTH, 2 * GROUP
    while not fits(tile, depth):
        if depth > COLUMNS and (depth == DEPTH or tile.rows == teams):
            depth //= 2
        else:
            tile = tile._replace(rows=tile.rows // 2)
    wanted = (RESIDENT if group <= GROUP else 1) * limits.units * may_split
    return over_tiles(
        call, attention_tiled, tile, group, wanted=wanted, vector=COLUMNS, depth=depth
    )
