"""How quantised weights lie in memory, whatever format they came in.

A row of weights is a run of uint32 words, in up to four sections. A *block* is 32 columns, a
*quad* is 4, and a *span* is the columns that share a scale.

======== ====================== ==================================================================
section  words                  holds
======== ====================== ==================================================================
low      2, 4 or 8 for a block  the low 2 or 4 bits of each code, or all 8
high     0, 1 or 2 for a block  the bits above those
factors  1 for 2 or 4 blocks    `Coding.factor_bytes` for each block, where ``span`` is 256
scales   1 for 2 float16        ``scale`` for each span, or ``scale, floor`` with ``offsets``
======== ====================== ==================================================================

Codes are unsigned. In a section of ``n`` bits a code, quad ``q`` (0 to 7) of a block is
``word[q % n] >> n * (q // n)``, masked to ``n`` bits in each byte: four codes in the order of their
columns, ready for ``dp4a`` or VNNI. With the block's two factor bytes ``a`` and ``b``, a weight of
a *basic* coding is

- ``scale * (code - zero)`` where ``span`` is 32 (Q4_0, Q5_0, Q8_0);
- ``scale * a * code - floor * b`` with ``offsets``; ``a`` and ``b`` are below 64 (Q4_K, Q5_K);
- else ``scale * a * (code - zero)`` in the block's first 16 columns, and the same with ``b`` in
  the others; ``a`` and ``b`` are signed (Q6_K).

Only the hook ``crosswire_quant_extended`` is asked for the other codings. A weight of those is

- as in Q6_K, with 2 low bits and 1 high bit (Q3_K);
- ``scale * code - floor`` with ``offsets``, where ``span`` is 32 (Q4_1, Q5_1);
- ``scale * (a & 15) * code - floor * (a >> 4)`` in the block's first 16 columns, and the same with
  ``b`` in the others, where codes have 2 bits; ``a`` and ``b`` are unsigned (Q2_K);
- ``scale * table[code]``, where a ``table`` has 16 signed bytes and ``span`` is 32 (IQ4_NL);
- ``scale * a * table[code]`` where ``span`` is 256: a block has only the signed ``a`` (IQ4_XS);
- ``2.0 ** (e - 128) * table[code]`` with ``powers``: in place of a float16, the last section has
  one unsigned byte ``e`` for each block (MXFP4).

A row is padded to 16 bytes. The array has shape (tiles, `Layout.words`, tile): word ``w`` of row
``r`` is at ``[r // tile, w, r % tile]``. Rows that only fill up the last tile are zero words. The
matrices of experts each have that shape, and lie along a further axis in front.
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
    table: tuple[int, ...] = ()
    powers: bool = False

    @property
    def low_bits(self) -> int:
        return 8 if self.bits == 8 else 4 if self.bits >= 4 else 2

    @property
    def high_bits(self) -> int:
        return self.bits - self.low_bits

    @property
    def zero(self) -> int:
        """The code that stands for 0. With offsets or a table, nothing is taken off a code."""
        return 0 if self.offsets or self.table else 1 << (self.bits - 1)

    @property
    def factor_bytes(self) -> int:
        """How many a block has."""
        return 0 if self.span == BLOCK else 1 if self.table else 2

    @property
    def runs(self) -> int:
        """Into how many parts with factors of their own a block falls."""
        return 2 if self.factor_bytes == 2 and (self.bits == 2 or not self.offsets) else 1

    @property
    def is_basic(self) -> bool:
        """Whether the hook ``crosswire_quant`` is asked for it."""
        return self.bits >= 4 and not self.table and (self.span > BLOCK or not self.offsets)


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
        return self.factors + self.cols // BLOCK * self.coding.factor_bytes // 4

    @cached_property
    def halves(self) -> int:
        """The float16 numbers in a row's last section, or the pairs of bytes with ``powers``."""
        spans = self.cols // self.coding.span
        return -(-spans // 2) if self.coding.powers else spans * (1 + self.coding.offsets)

    @cached_property
    def words(self) -> int:
        """The length of a row, with its padding."""
        return -(-(2 * self.scales + self.halves) // 8) * 4


def tile_on(device: Device) -> int:
    """The rows that are interleaved in weights made for a device."""
    return CPU_TILE if device.info.kind == "cpu" else 1
