"""Matrix products that are bound by arithmetic. `product` is also the step of blocked algorithms.

A work-group computes one tile of the output, and each work-item keeps a block of that tile in
registers. The group walks the inner axis in steps of ``depth``. While it multiplies one step's
panels out of shared memory, it loads the next step's into registers, and then puts them in a second
buffer, so a step takes one barrier.

The hot loop tests no bounds. Past an operand's last line it reads that line again, for sums that
are never stored. The one step that may be short, the last of the inner axis, is taken first and
padded with zeros. The order of each sum depends on the shapes and the device alone.

Every load goes through `_read` and every store through `_write`.
"""

from functools import cache
from typing import Any, NamedTuple

from crosswire import gpu, lang
from crosswire.gpu.common.nests import Nest
from crosswire.gpu.matmul.sums import accumulator, multiply_add
from crosswire.kernels.launches import Run
from crosswire.lang import Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Device, DType, dtypes
from crosswire.plugin.layout import ceil_div

PADDING = 4
"""Elements after each row of a panel, with which a transposing store meets no bank twice."""
BAND = 8
"""Groups go down this many tiles before they go across, so that those in flight share panels."""
SUMS_BYTES = 256
"""The most that a work-item keeps in sums: half of the 128 registers that two groups leave it."""


class Matrix(NamedTuple):
    """A batch of matrices inside an operand. The offset and the strides count elements."""

    data: Any
    offset: Any
    row_stride: Any
    column_stride: Any
    batch_stride: Any = 0
    conjugated: Any = False

    def at(self, row: Any, column: Any) -> "Matrix":
        """The sub-matrix that starts at an element."""
        skipped = row * self.row_stride + column * self.column_stride
        return self._replace(offset=self.offset + skipped)

    @property
    def T(self) -> "Matrix":
        return self._replace(row_stride=self.column_stride, column_stride=self.row_stride)

    @property
    def H(self) -> "Matrix":
        """The conjugate transpose."""
        return self.T._replace(conjugated=not self.conjugated)


class Tile(NamedTuple):
    """A group has ``down`` by ``across`` work-items, each with ``rows`` by ``columns`` sums."""

    down: int
    across: int
    rows: int
    columns: int
    depth: int

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    @property
    def group(self) -> int:
        return self.down * self.across

    def covering(self, m: int, n: int) -> int:
        """The tiles of an output."""
        return ceil_div(m, self.height) * ceil_div(n, self.width)


TILES = (
    Tile(16, 16, 8, 8, 8),
    Tile(16, 16, 8, 4, 8),
    Tile(8, 16, 8, 4, 8),
    Tile(16, 16, 4, 4, 8),
    Tile(8, 8, 4, 4, 8),
    Tile(8, 8, 4, 4, 4),
)


def product(
    device: Device,
    a: Matrix,
    b: Matrix,
    c: Matrix,
    m: int,
    n: int,
    k: int,
    *,
    batch: int = 1,
    alpha: complex = 1,
    beta: int = 0,
    lower: bool = False,
    index: DType = dtypes.int32,
) -> Run:
    """The launch of ``c = alpha * a @ b + beta * c``, for ``a`` of m by k and ``b`` of k by n.

    All sizes are at least 1. ``beta`` is 0, and then ``c`` is not read, or 1. The three may lie in
    one operand, if no element of ``c`` is one of ``a`` or ``b``. With ``lower``, tiles above the
    diagonal are skipped: each element of ``c`` above it is either updated or left as it is.

    Offsets, strides, sizes, ``alpha``, ``lower`` and conjugation are run-time arguments. A kernel
    is compiled for the operands, for ``beta``, for the axis along which ``a`` and ``b`` each have
    their shorter stride, and for one of a few sizes of tile. The trailing update of a
    Cholesky factorisation is::

        whole = Matrix(gpu.operands(call)[1], 0, size, 1, size * size)
        panel, rest = whole.at(end, start), size - end
        product(device, panel, panel.H, whole.at(end, end), rest, rest, end - start,
                batch=count, alpha=-1, beta=1, lower=True, index=index_dtype(call))
    """
    side = int(lower)
    if abs(c.row_stride) < abs(c.column_stride):
        a, b, c, m, n, side = b.T, a.T, c.T, n, m, -side
    total = accumulator(c.data.dtype)
    tile = tile_for(device, total, m, n, batch)
    loops = Nest((), tuple([(x.batch_stride,) for x in (a, b, c)]))
    return gpu.launch(
        device,
        tiled,
        batch * tile.covering(m, n),
        tile.group,
        *(a, b.T, c, loops, m, n, k, k, 0, total.type(alpha), side),
        index=index,
        tile=tile,
        along_inner=(_is_along_inner(a, m), _is_along_inner(b.T, n)),
        adds=bool(beta),
    )


def tile_for(device: Device, total: DType, m: int, n: int, batch: int) -> Tile:
    """The largest tile that gives every compute unit a group."""
    tiles, units = _tiles_of(device, total), gpu.limits(device).units
    return next((tile for tile in tiles if batch * tile.covering(m, n) >= units), tiles[-1])


@cache
def _tiles_of(device: Device, total: DType) -> list[Tile]:
    limits = gpu.limits(device)
    return [
        tile
        for tile in TILES
        if tile.group <= limits.group
        and tile.rows * tile.columns * total.itemsize <= SUMS_BYTES
        and 2 * tile.depth * (tile.height + tile.width + 2 * PADDING) * total.itemsize
        <= limits.shared_bytes
    ][:5]


def _is_along_inner(x: Matrix, lines: int) -> bool:
    return lines == 1 or abs(x.column_stride) <= abs(x.row_stride)


def tiled(
    a: Matrix,
    b: Matrix,
    c: Matrix,
    loops: Nest,
    m: Value,
    n: Value,
    k: Value,
    span: Value,
    part_stride: Value,
    alpha: Value | None,
    side: Value,
    *,
    tile: Tile,
    along_inner: tuple[bool, bool],
    adds: bool,
) -> None:
    """``b`` is transposed. The grid's second axis cuts the inner axis into parts of ``span``."""
    dtype, total, depth = a.data.dtype, accumulator(c.data.dtype), tile.depth
    lang.keep_resident(512 // tile.group if total.itemsize < 16 else 1)
    matrix, top, left = _corner(tile, m, n)
    if (side > 0 and left >= top + tile.height) or (side < 0 and top >= left + tile.width):
        return
    part = lang.group_id(1)
    a, b, c = [
        x._replace(offset=x.offset + loops.offset(number, matrix))
        for number, x in enumerate((a, b, c))
    ]
    length = min(span, k - part * span)
    panels = (
        _Panel(a.at(top, part * span), m - top, tile.height, depth, along_inner[0], total),
        _Panel(b.at(left, part * span), n - left, tile.width, depth, along_inner[1], total),
    )
    # 32 neighbours form a block of 4 by 8 in pairs, in which order they share reads of a panel.
    item, blocks = lang.local_id(), tile.across // 8
    y = item // 32 // blocks * 4 + item // 16 % 2 * 2 + item % 2
    x = item // 32 % blocks * 8 + item // 2 % 8
    vector = VECTOR_BYTES // total.itemsize
    rows = [(i * tile.down + y) * vector for i in range(tile.rows // vector)]
    columns = [(j * tile.across + x) * vector for j in range(tile.columns // vector)]

    def factors(buffer: Any, d: int) -> Any:
        return panels[0].get(buffer, d, rows), panels[1].get(buffer, d, columns)

    last = (length - 1) // depth * depth
    staged = [panel.load_short(last, length) for panel in panels]
    for panel, values in zip(panels, staged, strict=True):
        panel.put(0, values)
    lang.barrier()
    sums = [[lang.cast(0, total)] * tile.columns for _ in range(tile.rows)]
    buffer, now = 0, factors(0, 0)
    for start in lang.loop(0, length, depth, unroll=1):
        if start < last:
            staged = [panel.load(start) for panel in panels]
        for d in lang.unrolled(depth):
            if d == depth - 1:
                buffer ^= 1
                for panel, values in zip(panels, staged, strict=True):
                    panel.put(buffer, values)
                lang.barrier()
            following = factors(buffer, (d + 1) % depth)
            sums, now = _with_outer_product(sums, *now, dtype), following

    c = c._replace(offset=c.offset + part * part_stride).at(top, left)
    places = [(row + i, column) for row in rows for i in range(vector) for column in columns]
    sums = [line[j : j + vector] for line in sums for j in range(0, tile.columns, vector)]
    if _has_vectors(c, vector) and m - top >= tile.height and n - left >= tile.width:
        _finish(c, places, sums, alpha, adds, None)
    else:
        _finish(c, places, sums, alpha, adds, (m - top, n - left))


def _corner(tile: Tile, m: Value, n: Value) -> tuple[Any, Any, Any]:
    """The number of this group's matrix, and the first row and column of its tile."""
    down, across = (m - 1) // tile.height + 1, (n - 1) // tile.width + 1
    matrix = lang.group_id() // (down * across)
    place = lang.group_id() - matrix * down * across
    first = place // (BAND * across) * BAND
    place, band = place - first * across, min(BAND, down - first)
    return matrix, (first + place % band) * tile.height, place // band * tile.width


@lang.compile_time
def _with_outer_product(sums: Any, left: Any, right: Any, dtype: DType) -> Any:
    return [
        [multiply_add(x, y, total, dtype) for y, total in zip(right, line, strict=True)]
        for x, line in zip(left, sums, strict=True)
    ]


class _Panel:
    """``depth`` steps of the ``size`` lines of an operand that a tile needs, twice over.

    In shared memory the lines lie side by side. In global memory, each work-item reads vectors
    along the inner axis or else across it, at its ``places``: a line and a step.
    """

    @lang.compile_time
    def __init__(
        self, x: Matrix, lines: Value, size: int, depth: int, along_inner: bool, total: DType
    ) -> None:
        self.x, self.lines, self.along_inner, self.total = x, lines, along_inner, total
        self.pitch, self.depth, group = size + PADDING, depth, lang.group_size()
        self.shared = lang.shared(total, 2 * depth * self.pitch)
        self.width = width = min(VECTOR_BYTES // total.itemsize, size * depth // group)
        numbers = [lang.local_id() + first for first in range(0, size * depth // width, group)]
        if along_inner:
            run = min(depth, 2 * VECTOR_BYTES // total.itemsize) // width
            self.places = [
                (i // run % size, (i // run // size * run + i % run) * width) for i in numbers
            ]
            self.in_vectors = _has_vectors(x, width)
        else:
            self.places = [(i % (size // width) * width, i // (size // width)) for i in numbers]
            self.in_vectors = _has_vectors(x.T, width) & ((lines >= size) | (lines % width == 0))

    def load(self, start: Value) -> Any:
        """This work-item's part of a whole step."""
        if self.in_vectors:
            end = self.lines - (1 if self.along_inner else self.width)
            return [
                _read(self.x.at(min(line, end), d).at(0, start), self.width)
                for line, d in self.places
            ]
        return [[self._element(line, start + d) for line, d in each] for each in self._elements()]

    def load_short(self, start: Value, length: Value) -> Any:
        """The same for a step that may pass the end of the inner axis."""
        return [
            [
                lang.where(
                    start + d < length, self._element(line, min(start + d, length - 1)), False
                )
                for line, d in each
            ]
            for each in self._elements()
        ]

    def put(self, buffer: Any, vectors: Any) -> None:
        for (line, d), loaded in zip(self.places, vectors, strict=True):
            place = self.shared + (d * self.pitch + line) + buffer * (self.depth * self.pitch)
            values = [lang.cast(value, self.total) for value in loaded]
            if self.total.kind == "c":
                values = [lang.where(self.x.conjugated, z.conj(), z) for z in values]
            if self.along_inner:
                for i, value in enumerate(values):
                    place[i * self.pitch] = value
            else:
                place.store(values)

    def get(self, buffer: Any, d: int, lines: list[Any]) -> list[Any]:
        """One step of the vectors that start at these lines."""
        step = self.shared + buffer * (self.depth * self.pitch)
        width = VECTOR_BYTES // self.total.itemsize
        return [value for line in lines for value in (step + line + d * self.pitch).load(width)]

    def _elements(self) -> list[list[tuple[Any, Any]]]:
        return [
            [(line, d + i) if self.along_inner else (line + i, d) for i in range(self.width)]
            for line, d in self.places
        ]

    def _element(self, line: Any, d: Any) -> Any:
        return _read(self.x.at(min(line, self.lines - 1), d), 1)[0]


def _finish(c: Matrix, places: Any, sums: Any, alpha: Any, adds: bool, ends: Any) -> None:
    """Store vectors of sums at their places, or element by element within ``ends``."""
    if ends:
        width = len(sums[0])
        places = [(row, column + j) for row, column in places for j in range(width)]
        sums = [[value] for values in sums for value in values]
    # No load may pass a store to the same array, so a quarter of the loads go first together.
    share = len(places) // 4
    for first in lang.unrolled(0, len(places), share):
        some = list(zip(places[first : first + share], sums[first : first + share], strict=True))
        results = [_scaled(c, place, values, alpha, adds, ends) for place, values in some]
        for ((row, column), _), values in zip(some, results, strict=True):
            if not ends or (row < ends[0] and column < ends[1]):
                _write(c.at(row, column), values)


def _scaled(c: Matrix, place: Any, sums: Any, alpha: Any, adds: bool, ends: Any) -> Any:
    if not adds:
        return sums if alpha is None else [alpha * value for value in sums]
    if ends:
        place = [min(i, end - 1) for i, end in zip(place, ends, strict=True)]
    before = _read(c.at(*place), len(sums))
    return [lang.fma(alpha, x, y.astype(x.dtype)) for x, y in zip(sums, before, strict=True)]


def _has_vectors(x: Matrix, width: int) -> Any:
    """Whether each row may be accessed ``width`` elements at a time."""
    if width == 1:
        return True
    aligned = (x.data + x.offset).is_aligned(width)
    return aligned & (x.column_stride == 1) & (x.row_stride & width - 1 == 0)


def _read(x: Matrix, count: int) -> Any:
    return (x.data + x.offset).load(count)


def _write(x: Matrix, values: Any) -> None:
    (x.data + x.offset).store(values)
