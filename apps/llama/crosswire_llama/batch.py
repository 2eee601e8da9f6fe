"""What one pass of the network reads: some tokens of each of several sequences.

A sequence's keys and values lie in *pages* of the cache, which need not be neighbours. The state of
its recurrent layers, if the model has any, lies in one *state row*. Page 0 and state row 0 belong
to no sequence. Padding writes there, or to the unused end of its own sequence's last page.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

import crosswire as cw

PAGE = 64
"""The tokens in a page of the cache."""


def pages_for(tokens: int) -> int:
    """The pages that hold so many tokens."""
    return -(-tokens // PAGE)


@dataclass(frozen=True)
class CacheSize:
    """How much the cache holds, page 0 and state row 0 included."""

    pages: int
    state_rows: int


@dataclass(frozen=True)
class Chunk:
    """Tokens that continue a sequence, of which ``start`` tokens are in the cache already."""

    tokens: Sequence[int]
    start: int
    pages: Sequence[int]
    state_row: int
    total: int = 0
    """The tokens of the whole sequence, if more follow these. See `Config.short_context`."""


@dataclass(frozen=True)
class Batch:
    """Chunks as int32 arrays on a device, with a row for each sequence.

    A row's tokens after its first ``counts`` are padding, and a count may be 0. Padding changes no
    sequence's cache or state, and its results are finite and mean nothing. A sequence whose start
    is 0 begins with an empty recurrent state, whatever its state row holds. In a model without
    recurrent layers, a row may attend to keys that an earlier row of the same batch writes.
    """

    tokens: cw.Array
    """(sequences, length)"""
    starts: cw.Array
    counts: cw.Array
    state_rows: cw.Array
    totals: cw.Array
    pages: cw.Array
    """(sequences, entries). It covers the padding too, with page 0."""

    @classmethod
    def of(
        cls, chunks: Sequence[Chunk], device: cw.Device, shape: tuple[int, int], entries: int
    ) -> "Batch":
        """The chunks, padded to the ``shape`` of `tokens`."""
        tokens, pages = np.zeros(shape, np.int32), np.zeros((shape[0], entries), np.int32)
        numbers = np.zeros((4, shape[0]), np.int32)
        for row, chunk in enumerate(chunks):
            tokens[row, : len(chunk.tokens)] = chunk.tokens
            pages[row, : len(chunk.pages)] = chunk.pages
            total = chunk.total or chunk.start + len(chunk.tokens)
            numbers[:, row] = chunk.start, len(chunk.tokens), chunk.state_row, total
        return cls(*(cw.asarray(x, device=device) for x in (tokens, *numbers, pages)))

    def arrays(self) -> list[cw.Array]:
        """What the constructor takes."""
        return [getattr(self, field.name) for field in fields(self)]

    def to_device(self, device: cw.Device) -> "Batch":
        return Batch(*(x.to_device(device) for x in self.arrays()))

    @cached_property
    def positions(self) -> cw.Array:
        """Each token's place in its sequence, of shape (sequences, length)."""
        return self.starts[:, None] + self._columns

    @cached_property
    def real(self) -> cw.Array:
        """Which tokens are not padding, of shape (sequences, length)."""
        return self._columns < self.counts[:, None]

    @cached_property
    def slots(self) -> cw.Array:
        """Each token's place in a cache of ``pages * PAGE`` tokens, of shape (tokens,)."""
        page = cw.take_along_axis(self.pages, self.positions // PAGE, axis=1)
        return cw.reshape(page * PAGE + self.positions % PAGE, (-1,))

    @cached_property
    def lengths(self) -> cw.Array:
        """The ``kv_length`` of causal attention. It counts the padding, to align the tokens."""
        return self.starts + self.tokens.shape[1]

    @property
    def _columns(self) -> cw.Array:
        return cw.arange(self.tokens.shape[1], dtype=cw.int32, device=self.tokens.device)
