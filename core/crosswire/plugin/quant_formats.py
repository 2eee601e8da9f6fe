"""The GGUF formats that are repacked, without loss, into `crosswire.plugin.quant`'s layout."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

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


def _joined(low: HostArray, high: HostArray) -> HostArray:
    return (low.view(np.uint64) | (high.view(np.uint64) << 4)).view(np.uint8)


def _six_bit_pairs(blocks: HostArray) -> HostArray:
    """Four factors and four floors whole, then four of each in pieces."""
    a, b, rest = np.ascontiguousarray(blocks["factors"]).view(np.uint32).T
    low, top = 0x0F0F0F0F, 0x30303030
    factors = np.stack([a & 0x3F3F3F3F, (rest & low) | (a >> 2 & top)], axis=-1)
    floors = np.stack([b & 0x3F3F3F3F, (rest >> 4 & low) | (b >> 2 & top)], axis=-1)
    return np.stack([factors.view(np.uint8), floors.view(np.uint8)], axis=-1)


FORMATS = {
    "Q4_0": Format(Coding(4), (("scales", 2), ("low", 16)), lambda b: _spread(b["low"], 4, 16)),
    "Q5_0": Format(
        Coding(5),
        (("scales", 2), ("high", 4), ("low", 16)),
        lambda b: _joined(
            _spread(b["low"], 4, 16), np.unpackbits(b["high"].reshape(-1), bitorder="little")
        ),
    ),
    "Q8_0": Format(Coding(8), (("scales", 2), ("low", 32)), lambda b: b["low"] ^ 0x80),
    "Q4_K": Format(
        Coding(4, 256, offsets=True),
        (("scales", 4), ("factors", 12), ("low", 128)),
        lambda b: _spread(b["low"], 4, 32),
        _six_bit_pairs,
    ),
    "Q5_K": Format(
        Coding(5, 256, offsets=True),
        (("scales", 4), ("factors", 12), ("high", 32), ("low", 128)),
        lambda b: _joined(_spread(b["low"], 4, 32), _spread(b["high"], 1, 32)),
        _six_bit_pairs,
    ),
    "Q6_K": Format(
        Coding(6, 256),
        (("low", 128), ("high", 64), ("factors", 16), ("scales", 2)),
        lambda b: _joined(_spread(b["low"], 4, 64), _spread(b["high"], 2, 32)),
        lambda b: b["factors"],
    ),
}


def repack(data: HostArray, format: Format, layout: Layout, tile: int) -> HostArray:
    """The array of words for a matrix, from its bytes in a file."""
    blocks = data.view(format.block).reshape(layout.rows, layout.cols // format.coding.span)
    words = np.zeros((-(-layout.rows // tile), layout.words, tile), np.uint32)
    step = -(-CHUNK // max(layout.cols * tile, 1))

    def fill(start: int) -> None:
        target, source = words[start : start + step], blocks[start * tile : (start + step) * tile]
        rows = np.zeros((len(target) * tile, layout.words), np.uint32)
        _fill_rows(rows[: len(source)], source.reshape(-1), format, layout)
        target[...] = rows.reshape(-1, tile, layout.words).mT

    with ThreadPoolExecutor() as pool:
        list(pool.map(fill, range(0, len(words) if words.size else 0, step)))
    return words


def _fill_rows(rows: HostArray, blocks: HostArray, format: Format, layout: Layout) -> None:
    coding, count = format.coding, len(rows)
    quads = format.codes(blocks).reshape(-1).view(np.uint32)
    rows[:, : layout.high] = _folded(quads, coding.low_bits).reshape(count, -1)
    if coding.high_bits:
        high = _folded(quads >> 4, coding.high_bits)
        rows[:, layout.high : layout.factors] = high.reshape(count, -1)
    if format.factors:
        factors = format.factors(blocks).reshape(count, -1)
        rows[:, layout.factors : layout.scales].view(np.uint8)[...] = factors
    scales = blocks["scales"].view(np.uint16).reshape(count, -1)
    rows[:, layout.scales :].view(np.uint16)[:, : layout.halves] = scales


def _folded(quads: HostArray, bits: int) -> HostArray:
    """The section of ``bits`` bits a code."""
    masked = quads & (0x01010101 * ((1 << bits) - 1))
    runs = masked.view(f"V{4 * bits}").reshape(-1, BLOCK // (4 * bits))
    section = runs[:, 0].copy().view(np.uint32)
    for index in range(1, runs.shape[1]):
        section |= runs[:, index].copy().view(np.uint32) << (bits * index)
    return section
