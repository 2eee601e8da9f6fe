"""Packed weights in shared memory, which they reach without passing through registers.

A *panel* has some columns of some rows. Its own rows are laid out as those of a narrower matrix.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from crosswire import lang
from crosswire.lang import Pointer
from crosswire.plugin.quant import Layout

VECTOR_WORDS = 4


@dataclass(frozen=True)
class Panel(Layout):
    """Each of its sections starts at a whole vector. ``cols`` is a power of two."""

    @staticmethod
    def exists(layout: Layout) -> bool:
        """Whether such a matrix has whole words in each section, as copies need."""
        return layout.cols % layout.coding.span == 0 and layout.halves % 2 == 0

    @cached_property
    def scales(self) -> int:
        return -(-Layout(self.coding, 0, self.cols).scales // VECTOR_WORDS) * VECTOR_WORDS

    @cached_property
    def words(self) -> int:
        """An odd number of vectors, so that eight rows start in different banks."""
        return -(-(2 * self.scales + self.halves) // 8) * VECTOR_WORDS | VECTOR_WORDS

    def own_row(self, row: Any) -> Any:
        """Which of eight rows a fragment's ``row`` takes, so that neighbours share no bank."""
        return row // 2 + row % 2 * 4 if self.coding.low_bits == 4 else row

    def fill(self, memory: Pointer, first: Pointer, layout: Layout, rows: Any, number: Any) -> None:
        """The group copies a panel's ``number``-th columns of the ``rows`` that exist at ``first``.

        The scales of all others become zeros. They can be read after `lang.await_copies`.
        """
        item, group, plain = lang.local_id(), lang.group_size(), Layout(self.coding, 0, self.cols)
        sections = zip(_sections(self), _sections(plain), _sections(layout), strict=True)
        for (target, _), (_, length), (source, whole) in [each for each in sections if each[1][1]]:
            width = 1 if length % VECTOR_WORDS or source % VECTOR_WORDS else VECTOR_WORDS
            across = length // width
            row, word, down = item // across, item % across * width, group // across
            to = (memory + (row * self.words + target + word)).computed()
            start = (first + (row * layout.words + source + word + number * length)).computed()
            left = lang.where(word + number * length < whole, rows - row, 0)
            for skip in lang.unrolled(0, self.rows, down):
                if skip + down <= self.rows or row + skip < self.rows:
                    own = to + skip * self.words
                    own.stream_copy(start + skip * layout.words, skip < left, 4 * width)


def _sections(layout: Layout) -> list[tuple[int, int]]:
    """The first word of each, and its length."""
    starts = 0, layout.high, layout.factors, layout.scales
    ends = *starts[1:], layout.scales + -(-layout.halves // 2)
    return [(start, end - start) for start, end in zip(starts, ends, strict=True)]
