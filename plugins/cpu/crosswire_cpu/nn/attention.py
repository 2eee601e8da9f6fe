"""What the kernels of attention share.

Keys come a block at a time, and the softmax is rescaled as it goes. A *row* is one token of one
query head. Those that share a head of keys are counted token by token.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

from crosswire.plugin import DType
from crosswire.plugin.dtypes import int32, int64
from crosswire.plugin.layout import ceil_div
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.exponential import exp
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, fma, maximum, minimum, where
from crosswire_cpu.device import target

KEYS = 64
"""In a block."""
SUMS = 16 if target.VECTOR_BYTES == 64 or target.ARM else 8
"""The vectors of running sums that leave registers for their operands."""


class Form(NamedTuple):
    real: DType
    width: int
    v_width: int
    rows: int
    """In one work item."""
    mask: Literal["", "by key", "contiguous", "strided"]
    """Whether a work item's rows have one mask, or else how each row's lies along the keys."""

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
    parts: Any
    """Into how many the keys in use are cut, at most."""


def padded(width: int) -> int:
    """A width in whole vectors, and in whole steps of the products of tiles."""
    return ceil_div(width, 16) * 16


class Head:
    """One head of keys, and some of its rows.

    ``table`` holds the `Sizes`, and then the four strides of each input.
    """

    def __init__(self, form: Form, index: Value, table: Pointer, lengths: Pointer) -> None:
        self.sizes = sizes = Sizes._make(table[i] for i in range(len(Sizes._fields)))
        self._strides = table + len(sizes)
        self.rows = sizes.tokens * sizes.group
        sets = (self.rows + (form.rows - 1)) // form.rows
        # The last tokens see the most keys, so they go first.
        self.first, index = (sets - 1 - index % sets) * form.rows, index // sets
        self._batch, self._head = index // sizes.kv_heads, index % sizes.kv_heads
        given = lengths[self._batch * self.stride(3, 0)].to(int64)
        self.length = maximum(minimum(given, sizes.keys), 0)

    def stride(self, operand: int, axis: int) -> Value:
        return self._strides[4 * operand + axis]

    def row(self, index: Value | int) -> Value:
        """Past the last row it gives that row again."""
        return minimum(self.first + index, self.rows - 1)

    def offset(self, operand: int, row: Value) -> Value:
        """Of a row of the queries or of the mask."""
        head = self._head * self.sizes.group + row % self.sizes.group
        return self._offset(operand, head, row // self.sizes.group)

    def key(self, operand: int, key: Value) -> Value:
        """The offset of a key or of a value."""
        return self._offset(operand, self._head, key)

    def output(self, row: Value) -> Value:
        """Which row of the result it is."""
        token = self._batch * self.sizes.tokens + row // self.sizes.group
        head = token * self.sizes.kv_heads + self._head
        return head * self.sizes.group + row % self.sizes.group

    def seen(self, row: Value) -> Value:
        """How many keys a row sees, which may be less than none."""
        return self.length - self.sizes.causal * (self.sizes.tokens - 1 - row // self.sizes.group)

    def span(self) -> Value:
        """The keys in each part."""
        return (self.length // (self.sizes.parts * KEYS) + 1) * KEYS

    def _offset(self, operand: int, head: Value, line: Value) -> Value:
        batch, heads, lines = (self.stride(operand, axis) for axis in range(3))
        return self._batch * batch + head * heads + line * lines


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


def mean(sums: Value, total: Value) -> Value:
    return where(total == 0, 0, sums / total)


def add_outer(sums: Sequence[Sequence[Variable]], left: list[Value], right: list[Value]) -> None:
    """Add the outer product of some numbers and some vectors."""
    for totals, number in zip(sums, left, strict=True):
        for total, vector in zip(totals, right, strict=True):
            total.value = fma(vector, number, total.value)


@contextmanager
def blocks(code: Code, start: Value | int, stop: Value) -> Iterator[tuple[Value, Value]]:
    """A loop that gives the first key of each block, and how many it has."""
    with code.loop(start, stop, KEYS) as first:
        yield first, minimum(stop - first, KEYS)
