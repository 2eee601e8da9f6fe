"""The sizes of a call, and the part of its batch that one round of launches solves."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from crosswire import gpu
from crosswire.gpu.linalg.pipeline import Matrices, Pipeline
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.plugin import Device, DType, dtypes
from crosswire.plugin.layout import ceil_div, round_up
from crosswire.plugin.tuning import Threshold

# The figures below were set on an H200, by timing each kernel on batches of 1 to 10,000.
MOST_ITEMS = {4: 1024, 8: 512}
"""By the bytes of a real: the largest group whose work-items have the registers that they need."""
ENTRIES_PER_ITEM = Threshold("eigh entries per thread", 32, (16, 64))
"""Of one matrix. It is twice this where the batch alone fills the device."""
FILLING_GROUPS = 4
"""With more matrices than this for each compute unit, it does."""
GROUPS_PER_UNIT = 32
"""The most that a compute unit runs at once."""

ROW_ITEMS = 32
"""The work-items that lie along a row of a matrix are a multiple of this."""


Scratch: TypeAlias = dict[str, tuple[DType, int]]
"""The dtype of each array by its name, and its length for one matrix."""


@dataclass(frozen=True)
class Sizes:
    """A call on ``batch`` matrices of ``n`` by ``n``, in groups of at most ``largest_group``."""

    device: Device
    batch: int
    n: int
    dtype: DType
    vectors: bool
    largest_group: int
    members: int = 1
    """The groups that make each matrix tridiagonal together."""

    @property
    def real(self) -> DType:
        return dtypes.real_of(self.dtype)

    @property
    def limits(self) -> gpu.Limits:
        return gpu.limits(self.device)

    @cached_property
    def side(self) -> int:
        """The size that kernels are compiled for. There are up to four to a doubling."""
        return max(16, round_up(self.n, max(8, (1 << (self.n - 1).bit_length()) // 8)))

    @cached_property
    def least_group(self) -> int:
        """Whole sub-groups with a work-item for each row."""
        return round_up(self.side, max(ROW_ITEMS, self.limits.sub_group))

    @cached_property
    def per_unit(self) -> int:
        """The matrices that a compute unit should hold at once."""
        return min(ceil_div(self.batch, self.limits.units), GROUPS_PER_UNIT)

    @cached_property
    def group(self) -> int:
        """The work-items of a group that has a matrix to itself."""
        entries = ENTRIES_PER_ITEM.on(self.device) * (2 if self.per_unit > FILLING_GROUPS else 1)
        wanted = round_up(ceil_div(self.side**2, entries), self.least_group)
        return max(self.least_group, min(wanted, self.widest_group))

    @property
    def widest_group(self) -> int:
        """The largest group that has the registers for these dtypes."""
        return min(self.largest_group, MOST_ITEMS[self.real.itemsize])


def groups_resident(real: DType, group: int) -> int:
    """What leaves each work-item the registers that it has in a group of `MOST_ITEMS`."""
    return min(MOST_ITEMS[real.itemsize] // group, GROUPS_PER_UNIT)


class Stack(NamedTuple):
    """An array that holds ``stride`` elements for each matrix, from ``offset`` on."""

    data: Any
    stride: Any
    offset: Any = 0

    def of(self, matrix: Any) -> Any:
        """In a kernel, the pointer to one matrix's elements."""
        return self.data + (self.offset + matrix * self.stride)

    def view(self, dtype: DType) -> "Stack":
        """The same memory as another dtype."""
        stride, offset = (n * self.data.dtype.itemsize // dtype.itemsize for n in self[1:])
        return Stack(self.data.view(dtype), stride, offset)


def allocated(pipeline: Pipeline, count: int, dtype: DType, length: int) -> Stack:
    """Scratch memory for ``count`` matrices. Each one's starts on a cache line."""
    if dtype.kind == "i":
        return Stack(pipeline.scratch(dtype, count * length), length)
    entries = round_up(ceil_div(length * dtype.itemsize, pipeline.dtype.itemsize), ROW_ITEMS)
    rows = pipeline.empty(count, 1, entries).matrix
    return Stack(rows.data, rows.batch_stride, rows.offset).view(dtype)


@dataclass(frozen=True)
class Part:
    """``count`` matrices, with their input, outputs and scratch arrays by name."""

    pipeline: Pipeline
    sizes: Sizes
    count: int
    arrays: dict[str, Stack]

    def launch(
        self, kernel: Callable[..., None], groups: Any, group: int, *args: Any, **constants: Any
    ) -> None:
        """Add a launch, where a string stands for the array of that name, or else for None."""
        given = [self.arrays.get(arg) if isinstance(arg, str) else arg for arg in args]
        self.pipeline.launch(kernel, groups, group, *given, **constants)

    def matrices(self, name: str, rows: int, columns: int, skip: int = 0) -> Matrices:
        """An array as row-major matrices, which start ``skip`` elements into each one's share."""
        data, stride, offset = self.arrays[name]
        return Matrices(Matrix(data, offset + skip, columns, 1, stride), self.count, rows, columns)
