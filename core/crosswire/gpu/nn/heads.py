"""What the attention kernels share: where a row's keys lie, how they score, and where it goes.

A work-group has one head of the keys, and a `Tile` of the rows that attend to it. Row ``r`` is
token ``r // grouped`` of that head's query head ``r % grouped``. Where the tiles are too few to
fill the device, the grid's second axis deals each tile's keys out to several groups, a step at a
time. Their partial results are joined in the order of the groups: by the last group to finish on a
target with ``fence``, and by a second kernel on any other. Sequences that each have their own
length get their groups from `shares` instead.

A kernel finds keys only through its `Head`, which knows the window and the pages.
"""

import math
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.common.arrivals import is_last
from crosswire.gpu.common.tensor_cores import Finder, strided
from crosswire.gpu.nn.shares import Share, dealt
from crosswire.gpu.nn.softmax import COLUMNS, Partials, Softmax
from crosswire.kernels.divisors import Divisor
from crosswire.lang import Pointer, Value
from crosswire.plugin import dtypes

STEPS_ALONE = 2
"""Up to here, joining the results of several groups takes longer than the steps that it saves."""
KEYS_ALONE = 512
"""The same for a sequence among others, whose group then need not read their lengths."""
SHORTEST_RUN = 16
"""With shorter runs of keys in a page, each copy looks up its own."""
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


class Table(NamedTuple):
    """The pages of each sequence."""

    data: Any
    batch_stride: Any
    entry_stride: Any
    last_entry: Any
    last_page: Any

    def page(self, batch: Any, entry: Any) -> Any:
        """What the table holds, which may lie outside the pool."""
        entry = min(entry, self.last_entry)
        return self.data[batch * self.batch_stride + entry * self.entry_stride]


class Arguments(NamedTuple):
    """What a call lacks is None, as are ``parts`` and ``arrivals`` unless groups share a tile."""

    q: Strided
    k: Strided
    v: Strided
    lengths: Strided
    mask: Any
    mask_key_stride: Any
    sinks: Any
    table: Any
    out: Any
    parts: Any
    arrivals: Any
    scale: Any
    softcap: Any
    window: Any
    tokens: Any
    keys: Any
    sharers: Any
    """The most groups that share a tile."""
    kv_heads: Divisor
    places: Divisor
    """The sequences, and the ``sharers`` too where those are dealt out."""


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    grouped: int
    """The query heads of each head of the keys."""
    width: int
    v_width: int
    causal: bool
    page_size: int
    """It is 0 without pages."""
    is_dealt: bool
    """Whether the sequences share groups in proportion to their lengths."""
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
        across, rows = -(-variant.v_width // tile.columns), given.tokens * variant.grouped
        # The tiles of one row are neighbours, so that they find each other's keys in the cache.
        self.first_column = lang.group_id() % across * tile.columns if across > 1 else 0
        rest, self.number = _divided(lang.group_id() // across, given.kv_heads)
        rest, place = _divided(rest, given.places)
        # Under a causal mask the last rows have the most work, so they start first.
        self.first_row = ((rows - 1) // tile.rows - rest) * tile.rows
        self.rows = rows - self.first_row
        """Those from the tile's first on, which may be more than it holds."""
        if variant.is_dealt:
            sequences, alone = given.places.length - given.sharers, KEYS_ALONE // tile.keys
            share = dealt(place, given.sharers, sequences, self._steps_of, alone)
            stack = rest * given.kv_heads.length + self.number
            stack = stack * across + lang.group_id() % across
            self._leader = stack * given.sharers + place - share.number
        else:
            share = Share(place, lang.group_id(1), None)
            self._leader = lang.group_id() * given.sharers
        self.batch, self.share = share.sequence, share.number
        self.length = self._length_of(self.batch)
        self.begin, self.end = self.begin_of(0), self.end_of(tile.rows - 1)
        """The tile's rows see only the keys from the first of these, and before the second."""
        self.run = math.gcd(variant.page_size, tile.keys) if variant.page_size else 1
        """Steps consist of runs of so many keys, each of which lies in one page."""
        origin = self.begin // self.run * self.run
        self.first = origin + self.share * tile.keys
        """The first key of this group's first step."""
        steps = (self.end - origin + tile.keys - 1) // tile.keys
        most = 1 if given.parts is None else lang.apply("minimum", steps, given.sharers)
        self.sharers = share.count if variant.is_dealt else lang.where(steps > STEPS_ALONE, most, 1)
        self.is_idle = self.share >= self.sharers
        """Such a group must return at once."""

    def _length_of(self, sequence: Any) -> Any:
        return lang.apply("clip", self.given.lengths.at(sequence, 0, 0)[0], 0, self.given.keys)

    @lang.function
    def _steps_of(self, sequence: Any) -> Any:
        given, keys = self.given, self._length_of(sequence)
        if given.window is not None:
            keys = min(keys, given.window + given.tokens - 1)
        return (keys + self.tile.keys - 1) // self.tile.keys

    def _query_of(self, row: Any) -> tuple[Any, Any]:
        """A row's head and token. Rows past the last repeat it, and are not stored."""
        grouped, row = self.variant.grouped, self.first_row + min(row, self.rows - 1)
        return self.number * grouped + row % grouped, row // grouped

    @lang.function
    def end_of(self, row: Any) -> Any:
        """The first key that a row does not see."""
        later = self.given.tokens - 1 - self._query_of(row)[1]
        return self.length - later if self.variant.causal else self.length

    @lang.function
    def begin_of(self, row: Any) -> Any:
        """The first key that a row sees."""
        return 0 if self.given.window is None else max(self.end_of(row) - self.given.window, 0)

    def steps(self) -> Any:
        """The first key of each of this group's steps."""
        return lang.loop(self.first, self.end, self.sharers * self.tile.keys, unroll=1)

    def query(self, row: Any) -> Any:
        return self.given.q.at(self.batch, *self._query_of(row))

    def key(self, number: Value) -> Any:
        return self._line(self.given.k, number)

    def value(self, number: Value) -> Any:
        return self._line(self.given.v, number)

    def _line(self, operand: Strided, number: Value) -> Any:
        """Keys that no row sees may hold anything, so the nearest seen one stands in for them."""
        number, size = min(number, self.end - 1), self.variant.page_size
        if not size:
            return operand.at(self.batch, self.number, number)
        if self.given.window is not None:
            number = max(number, self.begin)
        return self._paged(operand, self.given.table.page(self.batch, number // size), number)

    def _paged(self, operand: Strided, page: Value, number: Value) -> Any:
        page = lang.apply("clip", page, 0, self.given.table.last_page)
        return operand.at(page, self.number, number % self.variant.page_size)

    def pages(self, start: Value) -> list[Any]:
        """The page of each run of a step. A kernel asks early, as its copies wait for them."""
        size, table = self.variant.page_size, self.given.table
        runs = range(0, self.tile.keys, self.run) if size and self.run >= SHORTEST_RUN else ()
        return [table.page(self.batch, (start + skip) // size) for skip in runs]

    def finder(self, operand: Strided, start: Value, pages: list[Any], at_once: int) -> Finder:
        """For a step's keys or values, of which a group copies ``at_once``. It reads none."""
        if not self.variant.page_size:
            return strided(self._line(operand, start), operand.token_stride)
        if not pages or self.run % min(at_once, self.tile.keys):
            return lambda row, skip, offset: self._line(operand, start + row + skip) + offset
        firsts = [self._paged(operand, page, start + i * self.run) for i, page in enumerate(pages)]
        finders = [strided(first, operand.token_stride) for first in firsts]
        return lambda row, skip, offset: finders[skip // self.run](row, skip % self.run, offset)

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
        if given.softcap is not None:
            score = given.softcap * lang.apply("tanh", score * (1 / given.softcap))
        if given.mask is not None:
            line = given.mask.at(self.batch, *self._query_of(row))
            entry = line[min(key, self.end - 1) * given.mask_key_stride]
            if entry.dtype == dtypes.bool_:
                score = lang.where(entry, score, -math.inf)
            else:
                score += entry.astype(self.real)
        return self.if_seen(score, key, self.end_of(row))

    def if_seen(self, score: Value, key: Any, end: Value) -> Any:
        """Minus infinity, unless a row that ends there sees the key. Both count from any key."""
        window = self.given.window
        is_seen = key < end if window is None else (key < end) & (key >= end - window)
        return lang.where(is_seen, score, -math.inf)

    def deliver(self, row: Any, column: Any, softmax: Softmax) -> None:
        """Hand in this group's result for `COLUMNS` columns of the tile."""
        if self.given.parts is not None and self.sharers > 1:
            self._parts(row).at(self.share).store(column, softmax)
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
        if is_last(counters + self._leader, sharers):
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
        return parts.at(self._leader * self.tile.rows + row * self.sharers)

    def _store(self, row: Any, column: Any, softmax: Softmax) -> None:
        given, (head, token), width = self.given, self._query_of(row), self.variant.v_width
        heads, column = given.kv_heads.length * self.variant.grouped, self.first_column + column
        out = given.out + (((self.batch * given.tokens + token) * heads + head) * width + column)
        if given.sinks is not None:
            softmax = softmax.with_sink(given.sinks.at(0, head, 0)[0].astype(self.real))
        if row < self.rows and self.variant.in_vectors and width % self.tile.columns == 0:
            out.store(softmax.means())
        elif row < self.rows:
            for i, mean in zip(lang.unrolled(COLUMNS), softmax.means(), strict=True):
                if column + i < width:
                    out[i] = mean


def attention_join(given: Arguments, *, variant: Variant, tile: Tile) -> None:
    head = Head(given, variant, tile)
    if (head.sharers > 1) & (head.share == 0):
        head.join()
