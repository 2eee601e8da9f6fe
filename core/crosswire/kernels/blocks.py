"""Cuts matrix products into blocks for the caches and vector registers of a processor."""

import itertools
import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from crosswire.plugin import dtypes, lengths
from crosswire.plugin.backend import HostArray
from crosswire.plugin.device import Device
from crosswire.plugin.dtypes import DType
from crosswire.plugin.gemm import Gemm, accumulator
from crosswire.plugin.layout import ceil_div, even_share, next_power_of_two
from crosswire.plugin.spec import Spec
from crosswire.plugin.tuning import Threshold

Reading: TypeAlias = Literal["in place", "along", "across", "strided"]
"""An operand is read where it is, or first copied by vectors along or across the inner axis."""

# Set by random shapes on AVX-512, beside OpenBLAS and MKL.
DEPTH = 256
"""The most of the inner axis that a tile sums before it stores."""
PANELS_BYTES = 256 << 10
"""The largest copy of the right operand, which should stay in the second cache."""
_DEPTH = Threshold("matmul depth", DEPTH, (DEPTH // 2,))
_PANELS_BYTES = Threshold("matmul panel bytes", PANELS_BYTES, (PANELS_BYTES // 2,))
_FIRST_CACHE_BYTES = 24 << 10
_TILE_ROWS = 8
_DOT_LINES = 4
SUM_REGISTERS = {16: 12, 32: 12, 64: 24}
"""Those that a tile may fill, by their size in bytes. The operands need the rest."""
_USUAL_ROWS = 6
"""A tile is as wide as leaves registers for this many rows."""
_FEWEST_TILE_ROWS = 2
_USUAL_LENGTH = 768
_STREAM_BYTES = 1024
_STREAMS = 16
"""Rows longer than `_STREAM_BYTES` are read in place only so many at a time."""
_FEWEST_ROWS = 48
"""Of a block. Fewer do not repay the copy of the right operand."""
_MOST_ROWS = 768
_MOST_PARTS = 16
_DEPTHS_PER_PART = 4
_ITEMS_PER_UNIT = 4
_MOST_BAND_VECTORS = 4
_MANY_MATRICES = 1024
"""For so many, the few nanoseconds that the loops take are worth a kernel without them."""

# How long a work item takes at the least, when it is a part of a sum, and at the most.
_SHORTEST_NS = 2_000
_PART_NS = 10_000
_LONGEST_NS = 20_000_000
# What one matrix takes: to start, and for its multiply-adds of vectors and its memory.
_CALL_NS = 10
_STEPS_PER_NS = 6
_BYTES_PER_NS = 50


class Blocks(NamedTuple):
    """The sizes that a kernel reads. A work item has ``cols`` of ``n``, ``rows`` of ``m``, ``run``
    of ``batch`` and ``span`` of ``k``, which count the items from the fastest to the slowest.

    Each span has an output of its own, and is worked through ``depth`` at a time.
    """

    n: int
    cols: int
    m: int
    rows: int
    batch: int
    run: int
    k: int
    span: int
    depth: int
    a_line: int
    a_inner: int
    b_line: int
    b_inner: int


class Form(NamedTuple):
    """What a kernel is compiled for."""

    total: DType
    lanes: int
    rows: int
    vectors: int
    """The tile of sums is ``rows`` by ``vectors`` registers."""
    dots: bool
    """Vectors lie along the inner axis, so that each register is one sum. Else along the rows."""
    loops: int
    a: Reading = "in place"
    b: Reading = "in place"
    swapped: bool = False
    """The kernel takes the right operand first, and transposes each tile, which has all rows."""
    single: bool = False
    """Each matrix is one tile, of one depth, so a kernel may leave out its loops over those."""
    quads: bool = False
    """Each element is a word of four bytes: unsigned in the left operand, signed in the right."""

    @property
    def width(self) -> int:
        """The columns of a tile."""
        return self.vectors if self.dots else self.vectors * self.lanes


class Plan(NamedTuple):
    """One stage."""

    form: Form
    blocks: Blocks
    loops: tuple[tuple[int, int, int], ...]
    """The length of each batch loop and its two strides, outermost first."""
    items: int
    parts: int
    nanoseconds: float
    """Roughly, on one core."""

    @property
    def name(self) -> str:
        return "dot products" if self.form.dots else "matmul in panels"

    def table(self, *more: int) -> HostArray:
        """What a kernel is given of the plan: the blocks, then the loops."""
        return np.array([*self.blocks, *itertools.chain(*self.loops), *more], np.int64)

    def partials(self, out: Spec) -> Spec | None:
        """Where the stage must write for a second one to add up, or to round just once."""
        rounds_early = out.dtype in dtypes.HALVES and self.blocks.depth < self.blocks.k
        if self.parts == 1 and not rounds_early:
            return None
        return Spec(out.device, self.form.total, (self.parts, out.size))


def plan(gemm: Gemm, dtype: DType, device: Device, vector_bytes: int) -> Plan:
    """How the device's threads share a real product. No sum's order depends on them."""
    lanes, registers = vector_bytes // accumulator(dtype).itemsize, SUM_REGISTERS[vector_bytes]
    a, b, k, batch = gemm
    swapped = a.line_stride == 1 and b.lines < a.lines and b.lines <= min(lanes // 2, _TILE_ROWS)
    is_general = lengths.vary() and a.lines > 1 < b.lines
    if swapped := swapped and not is_general:
        gemm = a, b, k, batch = Gemm(b, a, k, batch._replace(strides=batch.strides[::-1]))
    m, n = a.lines, b.lines
    contiguous = a.inner_stride == b.inner_stride == 1 and not swapped
    if contiguous and not is_general and min(m, n) <= min(_DOT_LINES, k // _DOT_LINES):
        form = _dots(gemm, dtype, lanes, registers)
        depth, steps = k, m * n * (ceil_div(k, form.lanes) + _DOT_LINES)
    else:
        form = _panels(_usual(gemm) if is_general else gemm, dtype, lanes, registers, swapped)
        form = form._replace(rows=_FEWEST_TILE_ROWS) if m < form.rows else form
        streams = form.b == "in place" and n * dtype.itemsize > _STREAM_BYTES and k > _STREAMS
        depth = _STREAMS if streams else ceil_div(even_share(k, _DEPTH.on(device)), lanes) * lanes
        steps = m * ceil_div(n, form.lanes) * (k + _DOT_LINES)
    nbytes = (m * k + k * n + m * n) * dtype.itemsize
    each = _CALL_NS + steps // _STEPS_PER_NS + nbytes // _BYTES_PER_NS

    # The inner axis is cut only where the outputs are too few to share.
    wide = _STREAM_BYTES // dtype.itemsize if depth == _STREAMS else form.width
    pieces = batch.size * ceil_div(m, _FEWEST_ROWS) * ceil_div(n, max(wide, form.width))
    parts = min(_MOST_PARTS // pieces, each // _PART_NS, k // _DEPTHS_PER_PART // min(depth, DEPTH))
    span = ceil_div(k, max(parts * (not is_general), 1) * lanes) * lanes
    parts = ceil_div(k, span)

    one_tile = m <= form.rows and n <= form.width and k <= min(depth, span)
    if one_tile and batch.size >= _MANY_MATRICES and not is_general:
        form = form._replace(single=True)

    shares = min(
        _ITEMS_PER_UNIT * device.info.compute_units, ceil_div(batch.size * each, _SHORTEST_NS)
    )
    wanted = max(ceil_div(shares, batch.size * parts), each // parts // _LONGEST_NS)
    rows, cols = _block(form, m, n, _PANELS_BYTES.on(device) // depth, wanted)
    run = max(1, min(_SHORTEST_NS // each, batch.size))
    blocks = Blocks(n, cols, m, rows, batch.size, run, k, span, depth, *a[1:], *b[1:])
    loops = tuple(zip(batch.shape, *batch.strides, strict=True))
    items = ceil_div(n, cols) * ceil_div(m, rows) * ceil_div(batch.size, run) * parts
    return Plan(form, blocks, loops, items, parts, batch.size * each)


def bands(out: Spec, vector_bytes: int) -> tuple[int, int, int]:
    """How a processor sums a row of a sparse product, with a complex number as a pair of lanes.

    It gives the lanes of an element, the lanes of a vector, and the vectors that are summed at
    once. Those are 0 where the row is one element, so that vectors lie along the entries.
    """
    parts = 1 + (out.dtype.kind == "c")
    lanes, width = vector_bytes * parts // accumulator(out.dtype).itemsize, math.prod(out.shape[1:])
    if width == 1:
        return parts, lanes, 0
    lanes = min(lanes, next_power_of_two(width * parts))
    return parts, lanes, even_share(ceil_div(width * parts, lanes), _MOST_BAND_VECTORS)


def _block(form: Form, m: int, n: int, row_bytes: int, wanted: int) -> tuple[int, int]:
    """The rows and columns, in whole tiles, that cut one output into ``wanted`` blocks or more."""
    if form.b == "in place":
        down, across = (wanted, 1) if m * form.width > n * form.rows else (1, wanted)
    else:
        across = ceil_div(n * form.total.itemsize, row_bytes)
        down = max(ceil_div(m, _MOST_ROWS), min(ceil_div(wanted, across), m // _FEWEST_ROWS))
        across = max(across, ceil_div(wanted, down))
    return ceil_div(m, down * form.rows) * form.rows, ceil_div(n, across * form.width) * form.width


def _usual(gemm: Gemm) -> Gemm:
    """A large product with the same strides, whose kernel takes any rows that fill its tile."""
    a, b = (each._replace(lines=_USUAL_LENGTH) for each in gemm[:2])
    return Gemm(a, b, _USUAL_LENGTH, gemm.batch)


def _dots(gemm: Gemm, dtype: DType, lanes: int, registers: int) -> Form:
    m, n, most = gemm.a.lines, gemm.b.lines, registers * 2 // 3
    rows = even_share(m, _DOT_LINES if m > n else most // _DOT_LINES)
    cols = even_share(n, min(_DOT_LINES, most // rows))
    lanes = min(lanes, next_power_of_two(gemm.k))
    return Form(accumulator(dtype), lanes, rows, cols, True, len(gemm.batch.shape))


def _panels(gemm: Gemm, dtype: DType, lanes: int, registers: int, swapped: bool) -> Form:
    (a, b, k, batch), total = gemm, accumulator(dtype)
    lanes = min(lanes, next_power_of_two(max(b.lines, 4))) if b.lines > 1 else 1
    vectors = even_share(ceil_div(b.lines, lanes), registers // max(_USUAL_ROWS, a.lines * swapped))
    rows = even_share(a.lines, min(_TILE_ROWS, registers // vectors))
    rows += rows < a.lines and rows % 2  # Fewer forms to compile.
    widens = dtype.itemsize < total.itemsize
    a_reading: Reading = "in place"
    if a.inner_stride == 1 and widens:
        a_reading = "along"
    elif a.line_stride == 1 and (widens or a.lines * k * total.itemsize > _FIRST_CACHE_BYTES):
        a_reading = "across"
    b_reading: Reading = "along" if b.inner_stride == 1 else "strided"
    if b.line_stride == 1 or b.lines == 1:
        small = not widens and b.lines * k * total.itemsize <= _FIRST_CACHE_BYTES
        b_reading = "in place" if small or a.lines <= 2 * rows else "across"
    return Form(total, lanes, rows, vectors, False, len(batch.shape), a_reading, b_reading, swapped)
