"""How the tiled product reaches its operands, and moves them through shared memory.

Every load of an operand goes through `read`.
"""

import itertools
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.matmul.tiles import PADDING
from crosswire.lang import Pointer, Value
from crosswire.lang.conversions import unsigned
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import dtypes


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
        return self.moved(row * self.row_stride + column * self.column_stride)

    def moved(self, elements: Any) -> "Matrix":
        return Matrix(self.data, self.offset + elements, *self[2:])

    def in_vectors(self, width: int, along_inner: bool) -> Any:
        """Whether it may be read in vectors along its rows, or else down its columns."""
        return has_vectors(self if along_inner else self.T, width)

    @property
    def T(self) -> "Matrix":
        return Matrix(self.data, self.offset, self.column_stride, self.row_stride, *self[4:])

    @property
    def H(self) -> "Matrix":
        """The conjugate transpose."""
        return self.T._replace(conjugated=not self.conjugated)


def has_vectors(x: Matrix, width: int) -> Any:
    """Whether each row may be accessed ``width`` elements at a time."""
    if width == 1:
        return True
    aligned = (x.data + x.offset).is_aligned(width)
    return aligned & (x.column_stride == 1) & (x.row_stride & width - 1 == 0)


def read(x: Matrix, count: int, in_words: bool = False) -> Any:
    """The matrix's first element and its neighbours, or the 32-bit words that hold them."""
    pointer = x.data + x.offset
    if in_words:
        return pointer.view(dtypes.uint32).load(count * x.data.dtype.itemsize // 4)
    return pointer.load(count)


class Panel:
    """``depth`` elements of each of the ``size`` rows of an operand that a tile needs.

    In shared memory the rows lie side by side. In global memory, a work-item reads vectors along
    the inner axis or else across it. They are at constant ``distances`` from its first element, so
    that one offset in a register serves for all of them.

    Nothing computes with what was loaded before `put`, as that would wait for the load. So elements
    of less than 32 bits stay in their words until then.
    """

    @lang.compile_time
    def __init__(
        self, x: Matrix, rows: Value, shared: Pointer, size: int, depth: int, along_inner: bool
    ) -> None:
        group, item = lang.group_size(), lang.local_id()
        self.width = width = VECTOR_BYTES // shared.dtype.itemsize
        if along_inner:
            # Two neighbours read 32 bytes of a row, which is the least that a cache fetches.
            high = min(size, group // 2)
            row, self.column = item // 2 % high, (item // 2 // high * 2 + item % 2) * width
            apart = high, group // high * width
        else:
            high = size // width
            row, self.column = item % high * width, item // high
            apart = size, group // high
        self.distances = [*itertools.product(range(0, size, apart[0]), range(0, depth, apart[1]))]
        self.x, self.rows_left = x.at(row, self.column), rows - row
        self.pitch, self.along_inner = size + PADDING, along_inner
        self.shared, self.own = shared, shared + (self.column * self.pitch + row)
        self.in_words = x.data.dtype.itemsize < 4
        inside = self.distances[-1][0] + (0 if along_inner else width - 1) < self.rows_left
        self.in_vectors = x.in_vectors(width, along_inner) & inside

    def load_vectors(self, start: Value) -> Any:
        """This work-item's part of a whole step, if it is ``in_vectors``."""
        x = self.x.at(0, start)
        return [read(x.at(row, d), self.width, self.in_words) for row, d in self.distances]

    def load(self, start: Value, length: Value | None = None) -> Any:
        """The same element by element, with zeros past the last row and past ``length``."""
        x = self.x.at(0, start)

        def element(row: int, d: int) -> Any:
            if row < self.rows_left and (length is None or start + self.column + d < length):
                return read(x.at(row, d), 1)[0]
            return lang.cast(0, x.data.dtype)

        within = [(0, i) if self.along_inner else (i, 0) for i in range(self.width)]
        vectors = [[element(row + i, d + j) for i, j in within] for row, d in self.distances]
        return [_packed(values) for values in vectors] if self.in_words else vectors

    def put(self, buffer: Any, vectors: Any) -> None:
        """Store what was loaded in the buffer at this offset."""
        for (row, d), loaded in zip(self.distances, vectors, strict=True):
            place = self.own + buffer + (d * self.pitch + row)
            values = _unpacked(loaded, self.x.data.dtype) if self.in_words else loaded
            if place.dtype.kind == "c":
                values = [lang.where(self.x.conjugated, z.conj(), z) for z in values]
            if self.along_inner:
                for i in lang.unrolled(self.width):
                    place[i * self.pitch] = values[i]
            else:
                place.store(values)

    def get(self, buffer: Any, d: int, first: Value, distances: range) -> list[Any]:
        """Element ``d`` of a vector of rows at each of these distances from row ``first``."""
        own = self.shared + first + buffer
        return [x for row in distances for x in (own + (d * self.pitch + row)).load(self.width)]


@lang.compile_time
def _packed(values: list[Value]) -> list[Any]:
    dtype = values[0].dtype
    words = [lang.cast(0, dtypes.uint32)] * (len(values) * dtype.itemsize // 4)
    for i, value in enumerate(values):
        word, byte = divmod(i * dtype.itemsize, 4)
        words[word] |= value.view(unsigned(dtype)).astype(dtypes.uint32) << 8 * byte
    return words


def _unpacked(words: list[Value], dtype: Any) -> list[Any]:
    shifts = range(0, 32, 8 * dtype.itemsize)
    return [(word >> by).astype(unsigned(dtype)).view(dtype) for word in words for by in shifts]
