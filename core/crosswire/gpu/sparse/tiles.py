"""What the kernels of a sparse product share: the matrix as an argument, and one tile of it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from crosswire import gpu
from crosswire.gpu.common.nests import index_dtype
from crosswire.kernels.launches import Run
from crosswire.lang import Value
from crosswire.plugin import Call, DType, Spec, csr, dtypes

GROUP = 256
WIDEST_TEAM = 32
"""The most work-items that lie across a row of the result."""


class Tile(NamedTuple):
    first_row: Any
    first_entry: Any
    base: Any
    """What to add to its columns."""
    rows: Any
    """Those that end in the tile."""
    entries: Any
    data: Any
    columns: Any
    indptr: Any
    """These three point to the tile's first entry or row."""


class Matrix(NamedTuple):
    data: Any
    columns: Any
    structure: Any
    indptr_start: Any

    def tile(self, number: Value) -> Tile:
        record = self.structure + csr.RECORD * number
        row, entry = record[csr.ROW], record[csr.ENTRY]
        rows = (record[csr.RECORD + csr.ROW] - row).astype(dtypes.int32)
        entries = (record[csr.RECORD + csr.ENTRY] - entry).astype(dtypes.int32)
        arrays = self.data + entry, self.columns + entry, self.structure + self.indptr_start + row
        return Tile(row, entry, record[csr.BASE], rows, entries, *arrays)


class Product:
    """The arguments that the launches of one call have in common."""

    def __init__(self, call: Call, width: int) -> None:
        self.call, self.width = call, width
        self.layout: csr.Layout = call.params["layout"]
        self.limits = gpu.limits(call.device)
        self.group = min(GROUP, self.limits.group)
        self.scratch: tuple[Spec, ...] = ()
        data, columns, structure, *factors, self.y = gpu.operands(call)
        self.matrix = Matrix(data, columns, structure, self.layout.indptr_start)
        self.x = factors[0] if factors else None
        count = self.layout.tiles * width
        self.carries = self.workspace(self.y.dtype, count) if self.layout.split else None

    def workspace(self, dtype: DType, size: int) -> gpu.Operand:
        """A new scratch array."""
        self.scratch += (Spec(self.call.device, dtype, (size,)),)
        return gpu.operands(self.call, *self.scratch)[-1]

    @property
    def launch(self) -> Callable[..., Run]:
        huge = any(spec.size >= 2**30 for spec in self.scratch)
        index = dtypes.int64 if huge else index_dtype(self.call)
        return partial(gpu.launch, self.call.device, index=index, contract=True)


def sum_dtype(dtype: DType) -> DType:
    """The dtype in which products add up. Unsigned integers wrap without harm."""
    if dtype.kind in "iu":
        return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
    return dtype
