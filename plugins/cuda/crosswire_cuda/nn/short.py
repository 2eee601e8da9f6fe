"""Float32 attention on tensor cores for short sequences, which do not repay a copy into `planes`.

A sub-group keeps the scores of 16 rows for all the keys. Both products go along the width a slice
at a time, and the next slice is loaded meanwhile. Operands are split into their planes as they are
read: keys and values on their way to shared memory, and queries and weights in registers.
"""

from collections.abc import Callable
from typing import Any

from crosswire import lang
from crosswire.gpu.common.joins import each_maximum, each_sum
from crosswire.gpu.common.tensor_cores import Staged, as_neighbours, of_row, staged_size
from crosswire.gpu.nn.heads import Arguments, Head, Tile, Variant
from crosswire.gpu.nn.launches import over_tiles, tiles_of
from crosswire.gpu.nn.softmax import COLUMNS, Softmax, empty
from crosswire.lang import Team, fragments
from crosswire.lang.fragments import LANES, PLACES, ROW_LANES, SIDE, Fragment
from crosswire.plugin import Call, Kernel, dtypes
from crosswire.plugin.attention import inputs_of, most_keys
from crosswire.plugin.layout import ceil_div
from crosswire_cuda.nn.planes import PLANES, parts_of

# These were set on an H200.
GROUP, RESIDENT = 128, 2
SLICE = 32
"""The columns that are staged at a time."""
FEWEST_COLUMNS = 64
"""Where tiles are few, the values' columns are cut to so many. Each tile repeats the scores."""


def attention_in_planes(given: Arguments, *, variant: Variant, tile: Tile) -> None:
    head, team = Head(given, variant, tile), Team(ROW_LANES)
    lang.keep_resident(RESIDENT)
    lang.start_late()
    top, (row, column) = lang.local_id() // LANES * SIDE, fragments.corner()
    rows, is_busy = [top + row, top + row + 8], top < head.rows
    if head.end <= 0:
        for first in lang.loop(2 * column, tile.columns, SIDE, unroll=1):
            head.deliver(rows[0], first, empty(head.real, COLUMNS))
            head.deliver(rows[1], first, empty(head.real, COLUMNS))
        return
    staged = _Slice(head)
    skips, steps = lang.unrolled(0, tile.keys, SIDE), lang.unrolled(0, SLICE, SIDE)

    products = [fragments.zeros() for _ in skips]
    keys = staged.load(head.key, 0, variant.width)
    queries = [_queries(head, rows, d + column) for d in steps]
    for following in lang.loop(SLICE, variant.width + SLICE, SLICE, unroll=1):
        staged.put(keys)
        left = [_in_planes(some) for some in queries]
        if following < variant.width:
            keys = staged.load(head.key, following, variant.width)
            queries = [_queries(head, rows, following + d + column) for d in steps]
        if is_busy:
            products = each_sum(products, [staged.product(left, skip, False) for skip in skips])

    values = staged.load(head.value, head.first_column, variant.v_width)
    own_keys = [head.first + column + skip + j for skip in skips for i, j in PLACES if i == 0]
    lines, softmaxes = [[x for sums in products for x in of_row(sums, i)] for i in (0, 8)], []
    for i in lang.unrolled(2):
        scores = [head.score(x, rows[i], key) for x, key in zip(lines[i], own_keys, strict=True)]
        own = Softmax(team.reduce(max(*scores), each_maximum), 0, [])
        lines[i] = [own.weight(score) for score in scores]
        softmaxes.append(own._replace(total=team.reduce(sum(lines[i]), each_sum)))

    weights = [_in_planes(_of_rows(lines, skip // SIDE * COLUMNS)) for skip in skips]
    for first in lang.loop(0, tile.columns, SLICE, unroll=1):
        staged.put(values)
        if first + SLICE < tile.columns:
            values = staged.load(head.value, head.first_column + first + SLICE, variant.v_width)
        if is_busy:
            found = [staged.product(weights, d, True) for d in steps]
            for i in lang.unrolled(2):
                for j in lang.unrolled(len(steps)):
                    skip, some = as_neighbours(of_row(found[j], 8 * i))
                    head.deliver(rows[i], first + steps[j] + skip, softmaxes[i]._replace(sums=some))


class _Slice:
    """The planes of `SLICE` columns of all the keys or of all the values, in shared memory."""

    @lang.compile_time
    def __init__(self, head: Head) -> None:
        self.head, keys, across = head, head.tile.keys, SLICE // COLUMNS
        size = staged_size(keys, SLICE)
        memory = lang.shared(dtypes.bfloat16, PLANES * size)
        self.planes = [Staged(memory + i * size, keys, SLICE) for i in range(PLANES)]
        self.line, self.column = lang.local_id() // across, lang.local_id() % across * COLUMNS
        self.skips = range(0, keys, lang.group_size() // across)

    def load(self, find: Callable[[Any], Any], first: Any, width: int) -> list[Any]:
        """This work-item's part of the slice that starts at a column."""
        head, is_padded = self.head, width % SLICE > 0 or width % self.head.tile.columns > 0
        lines = [find(head.first + self.line + skip) for skip in self.skips]
        return [head.load(x, first + self.column, COLUMNS, width, is_padded) for x in lines]

    @lang.compile_time
    def put(self, loaded: list[Any]) -> None:
        """The whole group calls this."""
        own = staged_size(self.line, SLICE) + self.column
        lang.barrier()
        for skip, some in zip(self.skips, loaded, strict=True):
            for plane, part in zip(self.planes, _in_planes(some), strict=True):
                place = (plane.memory + own).computed() + staged_size(skip, SLICE)
                place.view(dtypes.uint32).store(list(part.words))
        lang.barrier()

    @lang.compile_time
    def product(self, left: list[list[Fragment]], line: int, transposed: bool) -> Any:
        """One fragment of sums. Tensor cores truncate, so the lesser planes are added up apart."""
        sums = [fragments.zeros(), fragments.zeros()]
        for step, own in enumerate(left):
            for j, plane in enumerate(self.planes):
                right = plane.fragment(0, line, step * SIDE, right=True, transposed=transposed)
                for i in range(PLANES - j):
                    sums[i + j > 0] = fragments.multiply_add(own[i], right, sums[i + j > 0])
        return each_sum(*sums)


def _queries(head: Head, rows: list[Any], column: Any) -> list[Any]:
    """This work-item's elements of one fragment."""
    width, lines = head.variant.width, [head.query(row) for row in rows]
    pairs = [head.load(x, column + j, 2, width, width % SLICE > 0) for j in (0, 8) for x in lines]
    return [x for pair in pairs for x in pair]


@lang.compile_time
def _in_planes(values: list[Any]) -> list[Fragment]:
    planes = zip(*map(parts_of, values), strict=True)
    return [fragments.rounded(plane, dtypes.bfloat16) for plane in planes]


@lang.compile_time
def _of_rows(lines: list[list[Any]], first: int) -> list[Any]:
    """A fragment's elements, from those of a work-item's two rows."""
    return [lines[row // 8][first + column // 4 + column % 2] for row, column in PLACES]


def kernel(call: Call) -> Kernel:
    given, rows = inputs_of(call), GROUP // LANES * SIDE
    slices, units = ceil_div(given.v.shape[3], SLICE), call.device.info.compute_units
    while (
        slices * SLICE >= 2 * FEWEST_COLUMNS and 2 * tiles_of(call, rows, slices * SLICE) <= units
    ):
        slices = ceil_div(slices, 2)
    tile = Tile(rows, slices * SLICE, ceil_div(most_keys(given), SIDE) * SIDE)
    return over_tiles(call, attention_in_planes, tile, GROUP, wanted=0, vector=COLUMNS)
