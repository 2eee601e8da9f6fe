"""Cuts a real matrix product into blocks for the caches and vector registers of a processor."""

from typing import Literal, NamedTuple, TypeAlias

from crosswire.plugin import dtypes
from crosswire.plugin.dtypes import DType
from crosswire.plugin.gemm import Gemm, Operand
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire.plugin.products.recipe import accumulator, even_share
from crosswire.plugin.spec import Spec

Reading: TypeAlias = Literal["in place", "along", "across", "strided"]
"""An operand is read where it is, or first copied by vectors along or across the inner axis."""

MOST_PARTS = 16
DEPTH = 256
_STREAMS = 16
PANELS_BYTES = 256 << 10
_FIRST_CACHE_BYTES = 24 << 10
_MOST_ROWS = 768
_FEWEST_ROWS_PER_COPY = 48
_FEW_LINES = 4
_TILE_ROWS = 8
_ITEM_NS = 2000
_ITEMS_PER_UNIT = 4
_PART_NS = 10_000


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

    def partials(self, out: Spec) -> Spec | None:
        """Where the stage must write for a second one to add up, or to round just once."""
        rounds_early = out.dtype in dtypes.HALVES and self.blocks.depth < self.blocks.k
        if self.parts == 1 and not rounds_early:
            return None
        return Spec(out.device, self.form.total, (self.parts, out.size))


def plan(gemm: Gemm, dtype: DType, vector_bytes: int, units: int) -> Plan:
    """How ``units`` threads share the product. The order of a sum does not depend on them."""
    total = accumulator(dtype)
    lanes, a, b, k, batch = vector_bytes // total.itemsize, *gemm
    registers = 24 if vector_bytes == 64 else 12
    swapped = a.line_stride == 1 and b.lines < a.lines and b.lines <= min(lanes // 2, _TILE_ROWS)
    if swapped:
        a, b, batch = b, a, batch._replace(strides=batch.strides[::-1])
    m, n = a.lines, b.lines
    contiguous = a.inner_stride == b.inner_stride == 1 and not swapped
    if contiguous and min(m, n) <= _FEW_LINES and k >= _FEW_LINES * min(m, n):
        lanes = min(lanes, next_power_of_two(k))
        rows = even_share(m, _FEW_LINES if m > n or registers > 12 else 2)
        cols = even_share(n, min(_FEW_LINES, registers * 2 // 3 // rows))
        form, width, depth = Form(total, lanes, rows, cols, True, len(batch.shape)), cols, k
        steps = m * n * (ceil_div(k, lanes) + 4)
    else:
        form = _panels(a, b, k, dtype, lanes, registers, len(batch.shape), swapped)
        width = form.lanes * form.vectors
        streams = form.b == "in place" and n * dtype.itemsize > 1024 and k > _STREAMS
        depth = _STREAMS if streams else ceil_div(ceil_div(k, ceil_div(k, DEPTH)), lanes) * lanes
        steps = m * ceil_div(n, form.lanes) * (k + 4)
    each = 10 + steps / 6 + (m * k + k * n + m * n) * dtype.itemsize / 50

    few = (
        batch.size
        * ceil_div(m, _FEWEST_ROWS_PER_COPY)
        * ceil_div(n, max(width, 256 * (depth == _STREAMS)))
    )
    parts = max(1, min(MOST_PARTS // few, int(each / _PART_NS), k // (4 * min(depth, DEPTH))))
    span = ceil_div(k, parts * lanes) * lanes
    parts = ceil_div(k, span)
    wanted = ceil_div(
        min(_ITEMS_PER_UNIT * units, ceil_div(int(batch.size * each), _ITEM_NS)), batch.size * parts
    )
    if form.b != "in place":
        across = ceil_div(n * depth * total.itemsize, PANELS_BYTES)
        down = max(
            ceil_div(m, _MOST_ROWS), min(ceil_div(wanted, across), m // _FEWEST_ROWS_PER_COPY)
        )
        across = max(across, ceil_div(wanted, down))
    else:
        pieces = max(wanted, int(each / parts / _PART_NS / 100))
        down, across = (pieces, 1) if m * width > n * form.rows else (1, pieces)
    rows = ceil_div(m, down * form.rows) * form.rows
    cols = ceil_div(n, across * width) * width
    run = max(1, min(int(_ITEM_NS / each), batch.size))
    blocks = Blocks(n, cols, m, rows, batch.size, run, k, span, depth, *a[1:], *b[1:])
    loops = tuple(zip(batch.shape, *batch.strides, strict=True))
    items = ceil_div(n, cols) * ceil_div(m, rows) * ceil_div(batch.size, run) * parts
    return Plan(form, blocks, loops, items, parts, batch.size * each)


def _panels(
    a: Operand,
    b: Operand,
    k: int,
    dtype: DType,
    lanes: int,
    registers: int,
    loops: int,
    swapped: bool,
) -> Form:
    total = accumulator(dtype)
    lanes = min(lanes, max(next_power_of_two(b.lines), 4 * (b.lines > 1), 1))
    vectors = even_share(ceil_div(b.lines, lanes), registers // max(6, a.lines * swapped))
    rows = even_share(a.lines, min(_TILE_ROWS, registers // vectors))
    rows += rows < a.lines and rows % 2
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
    return Form(total, lanes, rows, vectors, False, loops, a_reading, b_reading, swapped)
