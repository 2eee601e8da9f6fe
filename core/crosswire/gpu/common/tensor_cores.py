"""The ways of 16-bit matrices to tensor cores, through shared memory, and of their sums back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.lang import Pointer, Value, fragments
from crosswire.plugin.dtypes import uint16
from crosswire.plugin.layout import next_power_of_two

VECTOR = 8
"""The elements of one copy. As many follow each row, so that eight rows meet no bank twice."""
Finder = Callable[[Any, int, Any], Pointer]
"""Gives an address from a row, a constant number of rows more, and an offset in that row."""


def strided(first: Pointer, stride: Any) -> Finder:
    """For rows that lie evenly apart. A work-item then keeps one address for all its copies."""
    return lambda row, skip, offset: (first + (row * stride + offset)).computed() + skip * stride


def staged_size(rows: int, length: int) -> int:
    """The elements of shared memory that a `Staged` takes."""
    return rows * (length + VECTOR)


class Staged(NamedTuple):
    """``rows`` by ``length`` elements in shared memory. Both are whole fragments."""

    memory: Pointer
    rows: int
    length: int

    def following(self, rows: int, length: int) -> "Staged":
        """The one that lies after this one."""
        return Staged(self.memory + staged_size(self.rows, self.length), rows, length)

    def moved(self, elements: Any) -> "Staged":
        return self._replace(memory=self.memory + elements)

    @property
    def rows_at_once(self) -> int:
        """Those that the group copies together. A `Finder` is asked for the rows below that."""
        return lang.group_size() // next_power_of_two(self.length // VECTOR)

    def fill(
        self, find: Finder, rows: Any, length: Any, step: Any = None, blank: Any = None
    ) -> None:
        """The whole group copies the ``rows`` by ``length`` elements that exist, and zeros after.

        Without the ``step`` between their elements, the rows consist of whole aligned vectors.
        They can be read after `lang.await_copies`. The first ``blank`` rows become zeros too.
        """
        item, group, pitch = lang.local_id(), lang.group_size(), self.length + VECTOR
        if step is not None:
            for place in lang.loop(item, self.rows * self.length, group, unroll=VECTOR):
                row, column = place // self.length, place % self.length
                bits = find(min(row, rows - 1), 0, min(column, length - 1) * step).view(uint16)[0]
                inside = (row < rows) & (column < length)
                inside = inside if blank is None else inside & (row >= blank)
                self.memory.view(uint16)[row * pitch + column] = lang.where(inside, bits, 0)
            return
        across = next_power_of_two(self.length // VECTOR)
        first, column, down = item // across, item % across * VECTOR, self.rows_at_once
        own = (self.memory + (first * pitch + column)).computed()
        if across * VECTOR == self.length or column < self.length:
            for skip in lang.unrolled(0, self.rows, down):
                if skip + down <= self.rows or first + skip < self.rows:
                    wanted = (skip < rows - first) & (column < length)
                    wanted = wanted if blank is None else wanted & (skip >= blank - first)
                    (own + skip * pitch).start_copy(find(first, skip, column), wanted)

    def fragment(self, first: Any, line: int, inner: int, **how: bool) -> Any:
        """The operand at ``inner`` and ``line`` after the row or column that is line ``first``.

        ``how`` has the keywords of `fragments.load`.
        """
        pitch = self.length + VECTOR
        apart, along = (1, pitch) if how.get("transposed") else (pitch, 1)
        return fragments.load(
            self.memory + first * apart, pitch, line * apart + inner * along, **how
        )


def of_row(sums: Sequence[Value], row: int) -> list[Any]:
    """A work-item's four sums in the row that is 0 or 8 below its corner."""
    return [x for x, place in zip(sums, fragments.PLACES, strict=True) if place[0] == row]


def as_neighbours(own: Sequence[Value]) -> tuple[Any, list[Any]]:
    """Trades four sums `of_row` for four that are neighbours, and gives the first one's column."""
    odd, column = lang.local_id() % 2 == 1, fragments.corner()[1]
    got = lang.shuffle_xor([lang.where(odd, own[i], own[i + 2]) for i in (0, 1)], 1)
    pairs = zip([*got, *own[2:]], [*own[:2], *got], strict=True)
    return lang.where(odd, column + 6, column), [lang.where(odd, x, y) for x, y in pairs]
