"""What the kernels of attention share.

Keys come a block at a time, and the softmax is rescaled as it goes. A *row* is one token of one
query head. Those that share a head of keys are counted token by token.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple, TypeAlias

from crosswire.plugin import DType
from crosswire.plugin.attention import Inputs
from crosswire.plugin.dtypes import int32, int64
from crosswire.plugin.layout import ceil_div
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.exponential import exp, tanh
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma, maximum, minimum, where
from crosswire_cpu.device import target

KEYS = 64
"""In a block."""
SUMS = 16 if target.VECTOR_BYTES == 64 or target.ARM else 8
"""The vectors of running sums that leave registers for their operands."""

MaskLayout: TypeAlias = Literal["", "by key", "contiguous", "strided"]


class Form(NamedTuple):
    real: DType
    width: int
    v_width: int
    rows: int
    """In one work item."""
    mask: MaskLayout
    """Whether a work item's rows have one mask, or else how each row's lies along the keys."""
    page_size: int
    """It is 0 without pages."""
    has_window: bool
    has_softcap: bool
    has_sinks: bool

    @property
    def lanes(self) -> int:
        return target.lanes(self.real)

    @property
    def partial(self) -> int:
        """The length of a row's result for some of the keys: sums, their total, and the peak."""
        return padded(self.v_width) + 2 * self.lanes


class Sizes(NamedTuple):
    kv_heads: Any
    group: Any
    tokens: Any
    keys: Any
    causal: Any
    window: Any
    last_page: Any
    parts: Any
    """Into how many the keys in use are cut, at most."""
    shortest_part: Any


class Block(NamedTuple):
    """Up to `KEYS` neighbouring keys, which lie in one page."""

    first: Value
    length: Value


def padded(width: int) -> int:
    """A width in whole vectors, and in whole steps of the products of tiles."""
    return ceil_div(width, 16) * 16


class Head:
    """One head of keys, and some of its rows.

    ``table`` holds the `Sizes`, and then the four strides of each of the `Inputs`.
    """

    def __init__(self, form: Form, index: Value, table: Pointer, given: Inputs) -> None:
        self._form, self._given = form, given
        self.sizes = sizes = Sizes._make(table[i] for i in range(len(Sizes._fields)))
        self._strides = table + len(sizes)
        self.rows = sizes.tokens * sizes.group
        sets = (self.rows + (form.rows - 1)) // form.rows
        # The last tokens see the most keys, so they go first.
        self.first, index = (sets - 1 - index % sets) * form.rows, index // sets
        self._batch, self._head = index // sizes.kv_heads, index % sizes.kv_heads
        length = given.lengths[self._batch * self.stride("lengths", 0)].to(int64)
        self.length = maximum(minimum(length, sizes.keys), 0)

    def stride(self, operand: str, axis: int) -> Value:
        return self._strides[4 * Inputs._fields.index(operand) + axis]

    def row(self, index: Value | int) -> Value:
        """Past the last row it gives that row again."""
        return minimum(self.first + index, self.rows - 1)

    def offset(self, operand: str, row: Value) -> Value:
        """Of a row of the queries, of the mask or of the sinks."""
        head = self._head * self.sizes.group + row % self.sizes.group
        return self._offset(operand, self._batch, head, row // self.sizes.group)

    def lines(self, operand: str, first: Value) -> Callable[[Value], Pointer]:
        """Finds the keys or the values of the block that starts there, by their number in it."""
        page, size = self._batch, self._form.page_size
        if size:
            entry = minimum(first, self.sizes.keys - 1) // size
            place = self._batch * self.stride("pages", 0) + entry * self.stride("pages", 3)
            page = maximum(minimum(self._given.pages[place].to(int64), self.sizes.last_page), 0)
            first = first % size
        start: Pointer = getattr(self._given, operand)
        start, stride = (
            start + self._offset(operand, page, self._head, first),
            self.stride(operand, 2),
        )
        return lambda key: start + key * stride

    @contextmanager
    def blocks(self, code: Code, start: Value, stop: Value) -> Iterator[Block]:
        """A loop over some keys."""
        size, following = self._form.page_size, Variable(start)
        with code.repeat() as until:
            first = following.value
            until(first >= stop)
            length = minimum(stop - first, KEYS)
            length = minimum(length, size - first % size) if size else length
            yield Block(first, length)
            following.value = first + length

    def output(self, row: Value) -> Value:
        """Which row of the result it is."""
        token = self._batch * self.sizes.tokens + row // self.sizes.group
        head = token * self.sizes.kv_heads + self._head
        return head * self.sizes.group + row % self.sizes.group

    def end(self, row: Value) -> Value:
        """The first key that a row does not see, which may be less than 0."""
        return self.length - self.sizes.causal * (self.sizes.tokens - 1 - row // self.sizes.group)

    def begin(self) -> Value:
        """The first key that any of the rows sees."""
        if not self._form.has_window:
            return self.length.full(0)
        return maximum(self.end(self.first) - self.sizes.window, 0)

    def is_seen(self, key: Value, end: Value) -> Value:
        """Whether a row that ends there sees the key. Both count from any key."""
        if not self._form.has_window:
            return key < end
        return (key < end) & (key >= end - self.sizes.window.to(end.dtype))

    def span(self) -> Value:
        """The keys in each part."""
        even = (self.length - self.begin()) // (self.sizes.parts * KEYS) + 1
        return maximum(even * KEYS, self.sizes.shortest_part)

    def sink(self, row: Value) -> Value:
        return self._given.sinks[self.offset("sinks", row)].to(self._form.real)

    def _offset(self, operand: str, batch: Value, head: Value, line: Value) -> Value:
        batches, heads, lines = (self.stride(operand, axis) for axis in range(3))
        return batch * batches + head * heads + line * lines


def capped(form: Form, factors: Pointer, product: Value) -> Value:
    """A score, from a key's product with a query that ``factors[0]`` has scaled."""
    return tanh(product) * factors[1] if form.has_softcap else product


def within(code: Code, form: Form, width: int, at: Value | int) -> Value | None:
    """The lanes of a vector that are within a line, unless all always are."""
    if width == padded(width) or (isinstance(at, int) and at + form.lanes <= width):
        return None
    return code.counting(form.lanes, int32) < code.number(width) - at


def piece(code: Code, form: Form, line: Pointer, width: int, at: Value | int) -> Value:
    """One vector of a query, a key or a value, with zeros past its end."""
    return (line + at).load(form.lanes, within(code, form, width, at)).to(form.real)


def zero_vector(code: Code, form: Form) -> Value:
    return code.number(0, form.real).splat(form.lanes)


def greater(peak: Value, score: Value) -> Value:
    """A NaN is passed over here, and spoils the total instead."""
    return where(score > peak, score, peak)


def weight_of(score: Value, peak: Value) -> Value:
    """It is 0, not NaN, while a row has seen no key."""
    return exp(score - where(peak == -math.inf, 0, peak))


def with_sink(total: Value, peak: Value, sink: Value) -> Value:
    """A row's total with its sink's weight. If that overflows, the row's mean is 0."""
    return total + weight_of(sink, peak)


def mean(sums: Value, total: Value) -> Value:
    return where(total == 0, 0, sums / total)


def add_outer(sums: Sequence[Sequence[Variable]], left: list[Value], right: list[Value]) -> None:
    """Add the outer product of some numbers and some vectors."""
    for totals, number in zip(sums, left, strict=True):
        for total, vector in zip(totals, right, strict=True):
            total.value = fma(vector, number, total.value)
