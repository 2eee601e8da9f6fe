"""What one pass of the radix sort reads and writes, and where.

Arrays are dense, of shape (outer, length, inner). Passes go to and fro between the output and a
spare array, so that the last ends in the output. What moves is an *item*, a list of these numbers:

- for ``sort``, the element's bits;
- for ``argsort``, one word with the position above the key, if both have at most 32 bits;
- or else the key, and then the position, which has two spare arrays of its own.

An item's key is less the least key of its line, so that a narrow range has few digits.
"""

from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.sort.keys import Order, line_start
from crosswire.lang import Value
from crosswire.plugin.dtypes import int32, uint64

DIGIT_BITS = 8
DIGITS = 1 << DIGIT_BITS


class Lines(NamedTuple):
    """The arguments of every launch. Each line is cut in ``parts`` of ``share`` elements."""

    x: Any
    out: Any
    spare: Any
    positions: Any
    """The two arrays of positions, one after the other, or None."""
    flip: Any
    """That of the `Order`."""
    size: Any
    length: Any
    inner: Any
    """None stands for 1, and then offsets need no products."""
    parts: Any
    share: Any
    """It has the dtype of positions within a line."""

    def own_part(self) -> "Part":
        line, step = lang.group_id() // self.parts, 1 if self.inner is None else self.inner
        begin = (lang.group_id() - line * self.parts).astype(self.share.dtype) * self.share
        end = min(begin + self.share, self.length.astype(begin.dtype))
        return Part(line * self.parts, line_start(line, self.length, step), step, begin, end)


class Part(NamedTuple):
    """The positions of a line from ``begin`` to ``end``, which one work-group moves."""

    first_group: Any
    """Of those that share the line."""
    start: Any
    step: Any
    begin: Any
    end: Any

    def offset(self, position: Value) -> Any:
        return self.start + position * self.step

    def clamped(self, first: Value, apart: int, count: int) -> list[Any]:
        """Evenly spaced positions. Those past the end repeat the last, so loads need no branch."""
        return [min(first + k * apart, self.end - 1) for k in range(count)]


class Pass(NamedTuple):
    lines: Lines
    part: Part
    order: Order
    least: Any
    """The least key of the line."""
    number: Any
    count: Any
    """The passes that the line needs."""

    def digit(self, item: list[Any]) -> Any:
        order = self.order
        key = (
            item[0].astype(order.key_dtype) if order.positions else order.key(item[0]) - self.least
        )
        return (key >> (self.number * DIGIT_BITS).astype(key.dtype)).astype(int32) & DIGITS - 1

    def read(self, places: list[Any]) -> list[list[Any]]:
        """The items at these positions before this pass."""
        x, part = self.lines.x, self.part
        if not self.order.positions:
            source = x.or_else(self._arrays(1)[0], only_if=self.number == 0)
            return [[source[part.offset(place)]] for place in places]
        if self.number > 0:
            return self.read_again(places)
        keys = [self.order.key(x[part.offset(place)]) - self.least for place in places]
        pairs = zip(keys, places, strict=True)
        if self.lines.positions is None:
            return [[place.astype(uint64) << 32 | key] for key, place in pairs]
        return [[key.astype(uint64), place] for key, place in pairs]

    def read_again(self, places: list[Any]) -> list[list[Any]]:
        """The same, for a pass that is not the first."""
        sources = self._arrays(1)
        return [[source[self.part.offset(place)] for source in sources] for place in places]

    def write(self, place: Value, item: list[Any]) -> None:
        (words, *positions), offset = self._arrays(0), self.part.offset(place)
        is_result = self.order.positions and self.number == self.count - 1
        origin = item[1].astype(uint64) if positions else item[0].astype(uint64) >> 32
        words[offset] = lang.where(is_result, origin, item[0]) if self.order.positions else item[0]
        if positions and not is_result:
            positions[0][offset] = item[1]

    def _arrays(self, ago: int) -> list[Any]:
        """The array for each number of an item, as this pass or an earlier one writes them."""
        lines, side = self.lines, (self.count - self.number + ago) & 1
        words = lines.out.or_else(lines.spare, only_if=side)
        return [words] if lines.positions is None else [words, lines.positions + side * lines.size]
