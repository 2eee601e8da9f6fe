"""Attention on tensor cores, for queries, keys and values of one 16-bit dtype.

A sub-group keeps the scores and the sums of 16 or 32 rows in fragments, and the scores become the
left operand of the second product without leaving its registers. The tile's queries stay in shared
memory. A step's values are copied there while its keys are multiplied, and the next keys while the
values are. Where a tile has few rows, as in decoding, several sub-groups share each step's keys,
and join their results at the end.
"""

from functools import partial
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.joins import each_maximum, each_sum
from crosswire.gpu.common.tensor_cores import (
    VECTOR,
    Staged,
    as_neighbours,
    of_row,
    staged_size,
)
from crosswire.gpu.nn.heads import Arguments, Head, Strided, Tile, Variant
from crosswire.gpu.nn.launches import over_tiles, tiles_of, typical_rows
from crosswire.gpu.nn.softmax import COLUMNS, Partials, Softmax, empty, partial_size
from crosswire.lang import Team, fragments
from crosswire.lang.fragments import LANES, PLACES, ROW_LANES, SIDE
from crosswire.lang.groups import keep_apart
from crosswire.plugin import Call, Kernel, dtypes, lengths
from crosswire.plugin.attention import likely_keys
from crosswire.plugin.layout import ceil_div, next_power_of_two

WIDEST = 512
MOST_COLUMNS = 256
"""For over 8 rows, wider values take two tiles, each of which computes the scores."""
MOST_SUMS = 128
"""Of a work-item."""

# These were set on an H200.
DOWN, KEYS = 4, 64
"""The sub-groups of a group, and the keys of a step."""
DECODING_ACROSS = 8
"""The sub-groups of a group that has a single fragment of rows."""
MANY_TILES = 0.4
"""For each compute unit. With more, such groups are smaller, which hides their starts and ends."""
DECODING_ITEMS = 512
"""The work-items of such groups for which a compute unit must have registers."""
FEWEST_TALL_TILES = 2
"""For each compute unit. With fewer, a sub-group takes 16 rows instead of 32."""
LONG_WALK = 8
"""With more steps than this for each compute unit, decoding keeps twice the bytes in flight."""
NARROW = 64
"""Up to this width, it also takes twice the keys at each step."""


class Sharing(NamedTuple):
    """A group has ``down`` sub-groups with different rows, by ``across`` with different keys."""

    down: int
    across: int


def attention_in_fragments(
    given: Arguments, *, variant: Variant, tile: Tile, sharing: Sharing
) -> None:
    head, dtype, width = Head(given, variant, tile), given.q.data.dtype, _padded(variant.width)
    pages = head.pages(head.first)
    if head.is_idle:
        return
    is_light = sharing.down == 1 and tile.columns <= MOST_SUMS
    lang.keep_resident(DECODING_ITEMS // lang.group_size() if is_light else 1)
    if sharing.down > 1:
        lang.start_late()
    memory = lang.shared(dtype, _shared_size(tile, width, sharing))
    queries = Staged(memory, _padded(tile.rows), width)
    keys = queries.following(tile.keys, width)
    values = keys.following(tile.keys, tile.columns)
    height, count = queries.rows // sharing.down, tile.keys // sharing.across
    top = lang.local_id() // LANES // sharing.across * height
    share, (row, column) = Team(sharing.across, LANES).member, fragments.corner()
    own_values = values.moved(staged_size(share * count, tile.columns))
    # A work-item's rows, and its sub-group's keys, lie at these distances from the first.
    rows, skips = lang.unrolled(0, min(height, tile.rows), 8), lang.unrolled(0, count, SIDE)
    stack, columns = lang.unrolled(0, height, SIDE), lang.unrolled(0, tile.columns, SIDE)
    own_keys = [skip + j for skip in skips for i, j in PLACES if i == 0]
    # Without a mask or a cap, scores stay unscaled, which saves a product for each.
    is_plain = given.mask is None and given.softcap is None
    scale = given.scale if is_plain else 1.0
    step, team = None if variant.in_vectors else 1, Team(ROW_LANES)

    @lang.function
    def fill(staged: Staged, operand: Strided, length: Any, start: Any, pages: list[Any]) -> None:
        find = head.finder(operand, start, pages, staged.rows if step else staged.rows_at_once)
        blank = None if given.window is None or head.run == 1 else head.begin - start
        staged.fill(find, head.end - start, length, step, blank)

    fill_keys = partial(fill, keys, given.k, variant.width)
    own_columns = given.v._replace(data=given.v.data + head.first_column)
    fill_values = partial(fill, values, own_columns, variant.v_width - head.first_column)
    if head.first < head.end:
        queries.fill(lambda n, skip, d: head.query(n + skip) + d, queries.rows, variant.width, step)
        fill_keys(head.first, pages)
        fill_values(head.first, pages)
    running = [empty(head.real, len(columns) * COLUMNS) for _ in rows]
    for start in head.steps():
        lang.await_copies()
        if start > head.first:
            fill_values(start, pages)
        following = start + head.sharers * tile.keys
        pages = head.pages(following)
        products = [[fragments.zeros() for _ in skips] for _ in stack]
        for d in lang.unrolled(0, width, SIDE):
            left = [queries.fragment(top, i, d) for i in stack]
            for j in lang.unrolled(len(skips)):
                right = keys.fragment(share * count, skips[j], d, right=True)
                for i in lang.unrolled(len(stack)):
                    products[i][j] = fragments.multiply_add(left[i], right, products[i][j])
        lang.await_copies()
        if following < head.end:
            fill_keys(following, pages)

        scores, key = _by_rows(products, rows), start + share * count + column
        is_edge = start + tile.keys > head.end_of(0)
        if given.window is not None:
            is_edge |= start < head.begin_of(tile.rows - 1)
        if not is_plain:
            scores = [
                [head.score(x, top + row + i, key + j) for x, j in zip(line, own_keys, strict=True)]
                for line, i in zip(scores, rows, strict=True)
            ]
        elif is_edge:
            keep_apart()  # Or every step would pay for what few need.
            ends = [head.end_of(top + row + i) - key for i in rows]
            scores = [
                [head.if_seen(x, j, end) for x, j in zip(line, own_keys, strict=True)]
                for line, end in zip(scores, ends, strict=True)
            ]
        tops = [max(own.top, *line) for own, line in zip(running, scores, strict=True)]
        tops = team.reduce(tops, each_maximum)
        running = [own.raised(new, scale) for own, new in zip(running, tops, strict=True)]
        for i in lang.unrolled(len(rows)):
            scores[i] = [running[i].weight(score, scale) for score in scores[i]]
            running[i] = running[i]._replace(total=sum(scores[i], running[i].total))

        weights, sums = _by_fragments(scores), _by_fragments([own.sums for own in running])
        for j in lang.unrolled(len(skips)):
            left = [fragments.rounded(line[j], dtype) for line in weights]
            for c in lang.unrolled(len(columns)):
                right = own_values.fragment(0, columns[c], skips[j], right=True, transposed=True)
                for i in lang.unrolled(len(stack)):
                    sums[i][c] = fragments.multiply_add(left[i], right, sums[i][c])
        running = [x._replace(sums=y) for x, y in zip(running, _by_rows(sums, rows), strict=True)]

    totals = team.reduce([own.total for own in running], each_sum)
    partials = Partials(memory.view(head.real), tile.columns)
    if sharing.across > 1:
        lang.barrier()
    for i in lang.unrolled(len(rows)):
        own_row = top + row + rows[i]
        for c in lang.unrolled(len(columns)):
            skip, some = as_neighbours(running[i].sums[c * COLUMNS : (c + 1) * COLUMNS])
            softmax = Softmax(running[i].top * scale, totals[i], some)
            if tile.rows % 8 == 0 or own_row < tile.rows:
                if sharing.across > 1:
                    partials.at(own_row * sharing.across + share).store(columns[c] + skip, softmax)
                else:
                    head.deliver(own_row, columns[c] + skip, softmax)
    if sharing.across > 1:
        head.deliver_joined(partials, sharing.across)
    head.finish()


def _by_rows(grid: Any, rows: tuple[int, ...]) -> list[list[Any]]:
    """A work-item's sums in each of its rows, from those in each of a grid of fragments."""
    return [[x for sums in grid[row // SIDE] for x in of_row(sums, row % SIDE)] for row in rows]


@lang.compile_time
def _by_fragments(lines: list[list[Any]]) -> list[list[Any]]:
    """The reverse of `_by_rows`, with zeros for rows that it has left out."""
    lines = lines + [[lang.cast(0, dtypes.float32)] * len(lines[0])] * (len(lines) % 2)
    return [
        [
            [lines[top + row // 8][first + column // 4 + column % 2] for row, column in PLACES]
            for first in range(0, len(lines[0]), COLUMNS)
        ]
        for top in range(0, len(lines), 2)
    ]


def _padded(length: int) -> int:
    return ceil_div(length, SIDE) * SIDE


def _shared_size(tile: Tile, width: int, sharing: Sharing) -> int:
    """In 16-bit elements. The sub-groups' results take the place of the operands."""
    operands = staged_size(_padded(tile.rows) + tile.keys, width)
    operands += staged_size(tile.keys, tile.columns)
    results = 2 * tile.rows * sharing.across * partial_size(tile.columns)
    return max(operands, results * (sharing.across > 1))


def kernel(call: Call, may_split: bool) -> Kernel | None:
    """None without tensor cores for the dtype, and for very wide heads, and for a scale up to 0."""
    limits, (q, k, v, *_), rows = gpu.limits(call.device), call.inputs, typical_rows(call)
    width, columns = _padded(k.shape[3]), _padded(v.shape[3])
    suits = q.dtype == k.dtype and fragments.multiplies(limits.target, q.dtype)
    if not suits or not call.params["scale"] > 2.0**-126 or max(width, columns) > WIDEST:
        return None
    if columns > MOST_COLUMNS and rows > SIDE // 2:
        columns = _padded(columns // 2)
    most = limits.group // LANES
    down = min(DOWN, most, next_power_of_two(ceil_div(rows, SIDE)))
    across = min(DECODING_ACROSS if down == 1 else DOWN, most) // down
    tiles = tiles_of(call, SIDE, columns)
    if down == 1 and tiles > MANY_TILES * limits.units:
        across = max(1, across // (4 if width > MOST_COLUMNS else 2))
    steps = tiles * ceil_div(likely_keys(call), across * SIDE)
    is_long = down > 1 or (steps > LONG_WALK * limits.units and not lengths.vary())
    if down == 1:
        tile = Tile(min(rows, SIDE), columns, across * SIDE << (is_long and width <= NARROW))
    else:
        tall = columns <= MOST_SUMS and rows > down * SIDE and not lengths.vary()
        tall &= tiles_of(call, 2 * down * SIDE, columns) >= FEWEST_TALL_TILES * limits.units
        tile = Tile(down * SIDE << tall, columns, KEYS)
    while 2 * (_shared_size(tile, width, Sharing(down, across)) + VECTOR) > limits.shared_bytes:
        if tile.keys > 2 * across * SIDE or (across > 1 and tile.keys > across * SIDE):
            tile = tile._replace(keys=tile.keys // 2)
        elif across > 1:
            across //= 2
        elif tile.rows > SIDE:
            tile = tile._replace(rows=tile.rows // 2)
            down = min(down, tile.rows // SIDE)
        else:
            return None
    return over_tiles(
        call,
        attention_in_fragments,
        tile,
        down * across * LANES,
        wanted=(limits.units << is_long) * may_split,
        vector=VECTOR,
        sharing=Sharing(down, across),
    )
