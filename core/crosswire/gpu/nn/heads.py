"""What the attention kernels share: where a row's keys lie, how they score, and where it goes.

A work-group has one head of the keys, and a `Tile` of the rows that attend to it. Row ``r`` is
token ``r // grouped`` of that head's query head ``r % grouped``. Where the tiles are too few to
fill the device, the grid's second axis deals each tile's keys out to several groups, a step at a
time. Their partial results are joined in the order of the groups: by the last group to finish on a
target with ``fence``, and by a second kernel on any other.

A kernel finds keys only through `Head.steps`, `Head.key` and `Head.value`, and scores them only
through `Head.score`.
"""

import math
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.common.arrivals import is_last
from crosswire.gpu.nn.softmax import COLUMNS, Partials, Softmax
from crosswire.kernels.divisors import Divisor
from crosswire.lang import Pointer, Value
from crosswire.plugin import dtypes

STEPS_ALONE = 2
"""Up to here, joining the results of several groups takes longer than the steps that it saves."""
JOINED_AT_ONCE = 16
"""The partial results whose loads a work-item has in flight together."""


class Strided(NamedTuple):
    """An operand and its first three strides."""

    data: Any
    batch_stride: Any
    head_stride: Any
    token_stride: Any

    def at(self, batch: Any, head: Any, token: Any) -> Any:
        start = self.data + (batch * self.batch_stride + head * self.head_stride)
        return start + token * self.token_stride


class Arguments(NamedTuple):
    """``parts`` and ``arrivals`` are None unless groups share the keys of a tile."""

    q: Strided
    k: Strided
    v: Strided
    lengths: Strided
    mask: Any
    mask_key_stride: Any
    out: Any
    parts: Any
    arrivals: Any
    scale: Any
    tokens: Any
    keys: Any
    sharers: Any
    """The most groups that share a tile."""
    kv_heads: Divisor
    batch: Divisor


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    grouped: int
    """The query heads of each head of the keys."""
    width: int
    v_width: int
    causal: bool
    in_vectors: bool
    """Whether the widths, the strides and the addresses allow vector loads."""


class Tile(NamedTuple):
    """A group's part of the output, and the keys that it takes at each step."""

    rows: int
    columns: int
    keys: int


def _divided(number: Value, by: Divisor) -> tuple[Any, Any]:
    quotient = by.quotient(number)
    return quotient, number - quotient * by.length


class Head:
    """A work-group's view of the call. Rows count from its tile's first."""

    @lang.compile_time
    def __init__(self, given: Arguments, variant: Variant, tile: Tile) -> None:
        self.given, self.variant, self.tile = given, variant, tile
        self.real = dtypes.widened(given.out.dtype)
        rest, self.number = _divided(lang.group_id(), given.kv_heads)
        rest, self.batch = _divided(rest, given.batch)
        across, rows = -(-variant.v_width // tile.columns), given.tokens * variant.grouped
        # Under a causal mask the last rows have the most work, so they start first.
        self.first_row = ((rows - 1) // tile.rows - rest // across) * tile.rows
        self.first_column = rest % across * tile.columns if across > 1 else 0
        self.rows = rows - self.first_row
        """Those from the tile's first on, which may be more than it holds."""
        length = given.lengths.at(self.batch, 0, 0)[0]
        self.length = lang.apply("clip", length, 0, given.keys)
        self.end = self.end_of(tile.rows - 1)
        """The first key that no row of the tile sees."""
        steps = (self.end + tile.keys - 1) // tile.keys
        most = 1 if given.parts is None else lang.apply("minimum", steps, given.sharers)
        self.sharers = lang.where(steps <= STEPS_ALONE, 1, most)
        """The groups of this tile that have work. The others must return at once."""

    def _query_of(self, row: Any) -> tuple[Any, Any]:
        """A row's head and token. Rows past the last repeat it, and are not stored."""
        grouped, row = self.variant.grouped, self.first_row + min(row, self.rows - 1)
        return self.number * grouped + row % grouped, row // grouped

    @lang.function
    def end_of(self, row: Any) -> Any:
        """The first key that a row does not see."""
        later = self.given.tokens - 1 - self._query_of(row)[1]
        return self.length - later if self.variant.causal else self.length

    def steps(self) -> Any:
        """The first key of each of this group's steps."""
        keys = self.tile.keys
        return lang.loop(lang.group_id(1) * keys, self.end, self.sharers * keys, unroll=1)

    def query(self, row: Any) -> Any:
        return self.given.q.at(self.batch, *self._query_of(row))

    def key(self, number: Value) -> Any:
        """Keys from `end` on may hold anything, so the one before stands in for them."""
        return self.given.k.at(self.batch, self.number, min(number, self.end - 1))

    def value(self, number: Value) -> Any:
        return self.given.v.at(self.batch, self.number, min(number, self.end - 1))

    def load(self, line: Pointer, first: Any, count: int, width: int, padded: bool) -> list[Any]:
        """Neighbours in a query, a key or a value. If it is ``padded``, zeros follow its end."""
        if self.variant.in_vectors:
            loaded = (line + (min(first, width - count) if padded else first)).load(count)
            inside = [first < width] * count
        else:
            columns = [first + i for i in range(count)]
            loaded = [line[min(column, width - 1) if padded else column] for column in columns]
            inside = [column < width for column in columns]
        values = [x.astype(self.real) for x in loaded]
        return [lang.where(inside[i], values[i], 0) for i in range(count)] if padded else values

    def score(self, product: Value, row: Any, key: Value) -> Any:
        """From the product of a query and a key. It is minus infinity if the key is hidden."""
        given, score = self.given, product * self.given.scale
        if given.mask is not None:
            line = given.mask.at(self.batch, *self._query_of(row))
            entry = line[min(key, self.end - 1) * given.mask_key_stride]
            if entry.dtype == dtypes.bool_:
                score = lang.where(entry, score, -math.inf)
            else:
                score += entry.astype(self.real)
        return lang.where(key < self.end_of(row), score, -math.inf)

    def deliver(self, row: Any, column: Any, softmax: Softmax) -> None:
        """Hand in this group's result for `COLUMNS` columns of the tile."""
        if self.given.parts is not None and self.sharers > 1:
            self._parts(row).at(lang.group_id(1)).store(column, softmax)
        else:
            self._store(row, column, softmax)

    def deliver_joined(self, partials: Partials, count: int) -> None:
        """The whole group hands in the tile, having left ``count`` results for each of its rows."""
        across = self.tile.columns // COLUMNS
        lang.barrier()
        for item in lang.loop(
            lang.local_id(), self.tile.rows * across, lang.group_size(), unroll=1
        ):
            row, column = item // across, item % across * COLUMNS
            self.deliver(row, column, partials.at(row * count).joined(count, column, min(count, 8)))

    def finish(self) -> None:
        """The whole group calls this once it has delivered all its results."""
        counters, sharers = self.given.arrivals, self.sharers
        if counters is None or sharers == 1:
            return
        lang.fence()
        if is_last(counters + lang.group_id(), sharers):
            self.join()

    def join(self) -> None:
        """Store the tile, from the partial results of all its groups."""
        across = self.tile.columns // COLUMNS
        items = min(self.tile.rows, self.rows) * across
        for item in lang.loop(lang.local_id(), items, lang.group_size(), unroll=1):
            row, column = item // across, item % across * COLUMNS
            self._store(row, column, self._parts(row).joined(self.sharers, column, JOINED_AT_ONCE))

    def _parts(self, row: Any) -> Partials:
        parts = Partials(self.given.parts, self.tile.columns)
        return parts.at((lang.group_id() * self.tile.rows + row) * self.given.sharers)

    def _store(self, row: Any, column: Any, softmax: Softmax) -> None:
        given, (head, token), width = self.given, self._query_of(row), self.variant.v_width
        heads, column = given.kv_heads.length * self.variant.grouped, self.first_column + column
        out = given.out + (((self.batch * given.tokens + token) * heads + head) * width + column)
        if row < self.rows and self.variant.in_vectors and width % self.tile.columns == 0:
            out.store(softmax.means())
        elif row < self.rows:
            for i, mean in zip(lang.unrolled(COLUMNS), softmax.means(), strict=True):
                if column + i < width:
                    out[i] = mean


def attention_join(given: Arguments, *, variant: Variant, tile: Tile) -> None:
    head = Head(given, variant, tile)
    if head.sharers > 1:
        head.join()
