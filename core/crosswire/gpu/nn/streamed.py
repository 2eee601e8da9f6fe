"""Attention for a few rows of each head, as in decoding, which is bound by reading the keys.

Keys and values go from memory straight to registers. A team of ``lanes`` work-items in one
sub-group shares a key, and each of them holds runs of `PIECE` elements of it and of every query.
Each team keeps a softmax of its own over the keys that it sees. Those are joined at the end, first
by shuffles and then through shared memory.
"""

from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.common.joins import each_maximum, each_sum
from crosswire.gpu.nn.heads import Arguments, Head, Tile, Variant
from crosswire.gpu.nn.launches import over_tiles, typical_rows
from crosswire.gpu.nn.softmax import COLUMNS, Partials, Softmax, empty, partial_size
from crosswire.lang import Pointer, Team
from crosswire.plugin import Call, Kernel, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two

# The sizes were set by decoding on an H200.
GROUP = 256
PIECE = 8
SUMS_BYTES = 128
"""The most that a work-item keeps in sums for all its rows. Its queries take as much again."""
KEY_BYTES = 64
"""What a work-item loads of the keys at each step, and as much of the values."""

MOST_ROWS = 16
"""With more rows to a head, tiles read the keys less often. It was chosen by reasoning."""


def attention_streamed(given: Arguments, *, variant: Variant, tile: Tile, lanes: int) -> None:
    head, team, sub_group = Head(given, variant, tile), Team(lanes), lang.target().sub_group
    teams, rows = lang.group_size() // lanes, lang.unrolled(tile.rows)
    columns = [first + team.member * PIECE for first in range(0, tile.columns, lanes * PIECE)]
    lang.keep_resident(2 if head.real == dtypes.float32 else 1)

    def load(line: Pointer, width: int) -> list[Any]:
        padded = width < tile.columns
        return [x for first in columns for x in head.load(line, first, PIECE, width, padded)]

    queries = [load(head.query(row), variant.width) for row in rows]
    if head.is_idle:
        return
    running = [empty(head.real, len(columns) * PIECE) for _ in rows]
    for start in head.steps():
        numbers = [start + team.number + distance for distance in range(0, tile.keys, teams)]
        keys = [load(head.key(number), variant.width) for number in numbers]
        values = [load(head.value(number), variant.v_width) for number in numbers]
        for row in rows:
            products = team.reduce([_dot(queries[row], key) for key in keys], each_sum)
            scores = [head.score(x, row, n) for x, n in zip(products, numbers, strict=True)]
            running[row] = running[row].raised(max(running[row].top, *scores))
            for j in lang.unrolled(len(scores)):
                running[row] = running[row].added(running[row].weight(scores[j]), values[j])

    peers, count = Team(sub_group // lanes, apart=lanes), lang.group_size() // sub_group
    memory = lang.shared(head.real, tile.rows * count * partial_size(tile.columns))
    partials = Partials(memory, tile.columns)
    for row in rows:
        own = running[row].raised(peers.reduce(running[row].top, each_maximum))
        total, *sums = peers.reduce([own.total, *own.sums], each_sum)
        if peers.member == 0:
            partial = partials.at(row * count + lang.local_id() // sub_group)
            for i in lang.unrolled(0, len(sums), COLUMNS):
                some = Softmax(own.top, total, sums[i : i + COLUMNS])
                partial.store(columns[i // PIECE] + i % PIECE, some)
    head.deliver_joined(partials, count)
    head.finish()


@lang.compile_time
def _dot(a: list[Any], b: list[Any]) -> Any:
    total = a[0] * b[0]
    for x, y in zip(a[1:], b[1:], strict=True):
        total = lang.fma(x, y, total)
    return total


def kernel(call: Call, may_split: bool) -> Kernel | None:
    """None where tiles are better, where heads are too wide, or where there are no shuffles."""
    limits, (_, k, v, *_) = gpu.limits(call.device), call.inputs
    real, width = dtypes.widened(call.outputs[0].dtype), max(k.shape[3], v.shape[3])
    lanes = min(limits.sub_group, next_power_of_two(ceil_div(width, PIECE)))
    held = ceil_div(width, lanes * PIECE) * PIECE
    rows = min(typical_rows(call), SUMS_BYTES // (held * real.itemsize))
    if limits.sub_group == 1 or not rows or typical_rows(call) > MOST_ROWS:
        return None
    rows = ceil_div(typical_rows(call), ceil_div(typical_rows(call), rows))
    group = min(GROUP, limits.group)
    partial_bytes = rows * partial_size(lanes * held) * real.itemsize
    while group // limits.sub_group * partial_bytes >= limits.shared_bytes:
        group //= 2
    if group < limits.sub_group:
        return None
    keys = max(1, KEY_BYTES // (held * k.itemsize))
    tile = Tile(rows, lanes * held, group // lanes * keys)
    wanted = limits.units * GROUP // group * may_split
    return over_tiles(
        call, attention_streamed, tile, group, wanted=wanted, vector=PIECE, lanes=lanes
    )
