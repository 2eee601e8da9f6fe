"""How quantised weights lie in memory, whatever format they came in.

A row of weights is a run of uint32 words, in up to four sections. A *block* is 32 columns, a
*quad* is 4, and a *span* is the columns that share a float16 scale.

======== ===================== ===================================================================
section  words                 holds
======== ===================== ===================================================================
low      4 or 8 for a block    the low 4 bits of each code, or all 8
high     0, 1 or 2 for a block the bits above the low 4
factors  1 for 2 blocks        two bytes for each block, where ``span`` is 256
scales   1 for 2 float16       ``scale`` for each span, or ``scale, floor`` with ``offsets``
======== ===================== ===================================================================

Codes are unsigned. In a section of ``n`` bits a code, quad ``q`` (0 to 7) of a block is
``word[q % n] >> n * (q // n)``, masked to ``n`` bits in each byte: four codes in the order of their
columns, ready for ``dp4a`` or VNNI. With the block's two factor bytes ``a`` and ``b``, a weight is

- ``scale * (code - zero)`` where ``span`` is 32 (Q4_0, Q5_0, Q8_0);
- ``scale * a * code - floor * b`` with ``offsets``; ``a`` and ``b`` are below 64 (Q4_K, Q5_K);
- else ``scale * a * (code - zero)`` in the block's first 16 columns, and the same with ``b`` in
  the others; ``a`` and ``b`` are signed (Q6_K).

A row is padded to 16 bytes. The array has shape (tiles, `Layout.words`, tile): word ``w`` of row
``r`` is at ``[r // tile, w, r % tile]``. Rows that only fill up the last tile are zero words.
"""

from dataclasses import dataclass
from functools import cached_property

from crosswire.plugin.device import Device

BLOCK = 32
CPU_TILE = 16
"""Rows that are interleaved on a CPU: one for each 32-bit lane of the widest vectors."""


@dataclass(frozen=True)
class Coding:
    """What a kernel is compiled for."""

    bits: int
    span: int = BLOCK
    offsets: bool = False

    @property
    def low_bits(self) -> int:
        return 8 if self.bits == 8 else 4

    @property
    def high_bits(self) -> int:
        return self.bits - self.low_bits

    @property
    def zero(self) -> int:
        """The code that stands for 0."""
        return 0 if self.offsets else 1 << (self.bits - 1)


@dataclass(frozen=True)
class Layout:
    """One matrix. ``cols`` is a multiple of the span. Sections start at these words of a row."""

    coding: Coding
    rows: int
    cols: int

    @cached_property
    def high(self) -> int:
        return self.cols // BLOCK * self.coding.low_bits

    @cached_property
    def factors(self) -> int:
        return self.cols // BLOCK * self.coding.bits

    @cached_property
    def scales(self) -> int:
        return self.factors + (self.cols // BLOCK // 2 if self.coding.span > BLOCK else 0)

    @cached_property
    def halves(self) -> int:
        """The float16 numbers in a row's last section."""
        return self.cols // self.coding.span * (1 + self.coding.offsets)

    @cached_property
    def words(self) -> int:
        """The length of a row, with its padding."""
        return -(-(2 * self.scales + self.halves) // 8) * 4


def tile_on(device: Device) -> int:
    """The rows that are interleaved in weights made for a device."""
    return CPU_TILE if device.info.kind == "cpu" else 1
