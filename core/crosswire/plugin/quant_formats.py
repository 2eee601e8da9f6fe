"""The GGUF formats that are repacked, without loss, into `crosswire.plugin.quant`'s layout."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from crosswire.plugin.backend import HostArray
from crosswire.plugin.quant import BLOCK, Coding, Layout

CHUNK = 1 << 20
"""Weights repacked at a time, so that every step's arrays stay in the cache."""


@dataclass(frozen=True)
class Format:
    """A file's block, which holds one span."""

    coding: Coding
    fields: tuple[tuple[str, int], ...]
    """The names and lengths of its runs of bytes."""
    codes: Callable[[HostArray], HostArray]
    """From blocks to a byte for each weight."""
    factors: Callable[[HostArray], HostArray] | None = None
    furthest_factor: int = 1
    """The factor of the largest magnitude that the file can hold."""
    adds_floor: bool = False
    """The file holds the floor with the other sign."""

    @cached_property
    def block(self) -> np.dtype[np.void]:
        return np.dtype([(name, np.uint8, length) for name, length in self.fields])


def _spread(packed: HostArray, bits: int, run: int) -> HostArray:
    """Each ``run`` bytes hold ``run`` codes in their lowest bits, the next ones above, etc."""
    flat = np.ascontiguousarray(packed).reshape(-1).view(np.uint64)
    mask = np.uint64(0x0101010101010101 * ((1 << bits) - 1))
    # Runs move as single elements, since NumPy is slow over short last axes.
    planes = [((flat >> shift) & mask).view(f"V{run}") for shift in range(0, 8, bits)]
    return np.stack(planes, axis=-1).reshape(-1).view(np.uint8)


def _joined(low: HostArray, high: HostArray, low_bits: int = 4) -> HostArray:
    return (low.view(np.uint64) | (high.view(np.uint64) << low_bits)).view(np.uint8)


def _four_bits(blocks: HostArray) -> HostArray:
    return _spread(blocks["low"], 4, 16)


def _five_bits(blocks: HostArray) -> HostArray:
    high = np.unpackbits(blocks["high"].reshape(-1), bitorder="little")
    return _joined(_four_bits(blocks), high)


def _signed_factors(blocks: HostArray, run: int, high_run: int) -> HostArray:
    """Six bits each, less 32. Their low 4 bits and their top 2 lie as `_spread` takes them."""

    def pieces(packed: HostArray, bits: int, run: int) -> HostArray:
        shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
        return (packed.reshape(-1, 1, run) >> shifts & (1 << bits) - 1).reshape(-1)

    return (pieces(blocks["factors"], 4, run) | pieces(blocks["tops"], 2, high_run) << 4) - 32


def _six_bit_pairs(blocks: HostArray) -> HostArray:
    """Four factors and four floors whole, then four of each in pieces."""
    a, b, rest = np.ascontiguousarray(blocks["factors"]).view(np.uint32).T
    low, top = 0x0F0F0F0F, 0x30303030
    factors = np.stack([a & 0x3F3F3F3F, (rest & low) | (a >> 2 & top)], axis=-1)
    floors = np.stack([b & 0x3F3F3F3F, (rest >> 4 & low) | (b >> 2 & top)], axis=-1)
    return np.stack([factors.view(np.uint8), floors.view(np.uint8)], axis=-1)


_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_DOUBLED_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)

FORMATS = {
    "Q4_0": Format(Coding(4), (("scales", 2), ("low", 16)), _four_bits),
    "Q5_0": Format(Coding(5), (("scales", 2), ("high", 4), ("low", 16)), _five_bits),
    "Q8_0": Format(Coding(8), (("scales", 2), ("low", 32)), lambda b: b["low"] ^ 0x80),
    "Q4_K": Format(
        Coding(4, 256, offsets=True),
        (("scales", 4), ("factors", 12), ("low", 128)),
        lambda b: _spread(b["low"], 4, 32),
        _six_bit_pairs,
        63,
    ),
    "Q5_K": Format(
        Coding(5, 256, offsets=True),
        (("scales", 4), ("factors", 12), ("high", 32), ("low", 128)),
        lambda b: _joined(_spread(b["low"], 4, 32), _spread(b["high"], 1, 32)),
        _six_bit_pairs,
        63,
    ),
    "Q6_K": Format(
        Coding(6, 256),
        (("low", 128), ("high", 64), ("factors", 16), ("scales", 2)),
        lambda b: _joined(_spread(b["low"], 4, 64), _spread(b["high"], 2, 32)),
        lambda b: b["factors"],
        -128,
    ),
    "Q2_K": Format(
        Coding(2, 256, offsets=True),
        (("factors", 16), ("low", 64), ("scales", 4)),
        lambda b: _spread(b["low"], 2, 32),
        lambda b: b["factors"],
        15,
    ),
    "Q3_K": Format(
        Coding(3, 256),
        (("high", 32), ("low", 64), ("factors", 8), ("tops", 4), ("scales", 2)),
        lambda b: _joined(_spread(b["low"], 2, 32), _spread(b["high"], 1, 32), 2),
        lambda b: _signed_factors(b, 8, 4),
        -32,
    ),
    "Q4_1": Format(
        Coding(4, offsets=True), (("scales", 4), ("low", 16)), _four_bits, adds_floor=True
    ),
    "Q5_1": Format(
        Coding(5, offsets=True),
        (("scales", 4), ("high", 4), ("low", 16)),
        _five_bits,
        adds_floor=True,
    ),
    "IQ4_NL": Format(Coding(4, table=_NON_LINEAR), (("scales", 2), ("low", 16)), _four_bits),
    "IQ4_XS": Format(
        Coding(4, 256, table=_NON_LINEAR),
        (("scales", 2), ("tops", 2), ("factors", 4), ("low", 128)),
        _four_bits,
        lambda b: _signed_factors(b, 1, 1),
        -32,
    ),
    "MXFP4": Format(
        Coding(4, table=_DOUBLED_FLOAT4, powers=True), (("scales", 1), ("low", 16)), _four_bits
    ),
}


def repack(data: HostArray, format: Format, layout: Layout, tile: int, count: int) -> HostArray:
    """The arrays of words for ``count`` matrices, from their bytes in a file."""
    spans, tiles = layout.cols // format.coding.span, -(-layout.rows // tile)
    blocks = data.view(format.block).reshape(count, layout.rows, spans)
    words = np.zeros((count, tiles, layout.words, tile), np.uint32)
    step = -(-CHUNK // max(layout.cols * tile, 1))

    def fill(place: tuple[int, int]) -> None:
        matrix, start = place
        target = words[matrix, start : start + step]
        source = blocks[matrix, start * tile : (start + step) * tile]
        rows = np.zeros((len(target) * tile, layout.words), np.uint32)
        _fill_rows(rows[: len(source)], source.reshape(-1), format, layout)
        target[...] = rows.reshape(-1, tile, layout.words).mT

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, product(range(count), range(0, tiles if words.size else 0, step))))
    return words


def _fill_rows(rows: HostArray, blocks: HostArray, format: Format, layout: Layout) -> None:
    coding, count = format.coding, len(rows)
    quads = format.codes(blocks).reshape(-1).view(np.uint32)
    rows[:, : layout.high] = _folded(quads, coding.low_bits).reshape(count, -1)
    if coding.high_bits:
        high = _folded(quads >> coding.low_bits, coding.high_bits)
        rows[:, layout.high : layout.factors] = high.reshape(count, -1)
    if format.factors:
        factors = format.factors(blocks).reshape(count, -1)
        rows[:, layout.factors : layout.scales].view(np.uint8)[...] = factors
    scales = blocks["scales"].reshape(count, -1)
    rows[:, layout.scales :].view(np.uint8)[:, : scales.shape[1]] = scales
    if format.adds_floor:
        rows[:, layout.scales : layout.scales + layout.halves // 2] ^= 1 << 31


def _folded(quads: HostArray, bits: int) -> HostArray:
    """The section of ``bits`` bits a code."""
    masked = quads & (0x01010101 * ((1 << bits) - 1))
    runs = masked.view(f"V{4 * bits}").reshape(-1, BLOCK // (4 * bits))
    section = runs[:, 0].copy().view(np.uint32)
    for index in range(1, runs.shape[1]):
        section |= runs[:, index].copy().view(np.uint32) << (bits * index)
    return section
