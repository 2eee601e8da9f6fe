"""Collects the launches of a blocked algorithm, which are written on slices of matrices.

Nothing here runs on the device or looks at a value: the launches follow from the shapes alone.
Offsets, strides and sizes are run-time arguments, and all intermediate matrices lie in one
workspace, so every block of every size uses the same few compiled kernels.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from crosswire import gpu
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.linalg.workers import GROUP_ALONE, Workers
from crosswire.gpu.matmul import tiled
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.kernels.launches import Run
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, DType, Kernel, Spec, dtypes
from crosswire.plugin.layout import ceil_div, round_up

PANEL = 32
"""The columns that one kernel factorises or substitutes at a time. Chosen by reasoning."""
WIDE_PANEL = 128
"""The columns whose update of the trailing matrix is one product. At 32, that product would be
bound by memory. Chosen by reasoning."""
MOST_NARROW_INDEX = 1 << 30
"""The size of workspace from which indices have 64 bits."""


@dataclass(frozen=True)
class Matrices:
    """``count`` matrices in an operand. As an argument of a launch, they arrive as a `Matrix`."""

    matrix: Matrix
    count: int
    rows: int
    columns: int

    def __getitem__(self, ranges: tuple[slice, slice]) -> "Matrices":
        rows, columns = range(self.rows)[ranges[0]], range(self.columns)[ranges[1]]
        corner = self.matrix.at(rows.start, columns.start)
        return Matrices(corner, self.count, len(rows), len(columns))

    @property
    def T(self) -> "Matrices":
        return Matrices(self.matrix.T, self.count, self.columns, self.rows)

    @property
    def H(self) -> "Matrices":
        """The conjugate transpose, which can be read but not written."""
        return Matrices(self.matrix.H, self.count, self.columns, self.rows)

    @property
    def size(self) -> int:
        """The elements of each matrix."""
        return self.rows * self.columns

    def diagonal(self) -> "Matrices":
        """The diagonal as a column."""
        x = self.matrix
        x = x._replace(row_stride=x.row_stride + x.column_stride)
        return Matrices(x, self.count, min(self.rows, self.columns), 1)

    def flipped(self, columns: bool = False) -> "Matrices":
        """With the rows in reverse order, and the ``columns`` too if asked."""
        x = self.matrix.at(self.rows - 1, 0)
        flipped = replace(self, matrix=x._replace(row_stride=-x.row_stride))
        return flipped.T.flipped().T if columns else flipped

    def regrouped(self, rows: int) -> "Matrices":
        """The rows of a whole row-major batch, as matrices of another height."""
        x = self.matrix._replace(batch_stride=rows * self.matrix.row_stride)
        return Matrices(x, self.count * self.rows // rows, rows, self.columns)


class Pipeline:
    """The launches and the scratch arrays of one call, whose operands are dense."""

    def __init__(self, call: Call) -> None:
        self.call, self.limits = call, gpu.limits(call.device)
        self.dtype: DType = call.inputs[0].dtype
        self._runs: list[Run] = []
        self._scratch: list[Spec] = []
        self._workspace: gpu.Operand | None = None
        self._used = self._most_used = 0

    def operands(self) -> list[Matrices]:
        """The inputs and the outputs. A vector for each matrix is a column, and a number 1 by 1."""
        call = self.call
        batch = call.inputs[0].shape[:-2]
        found = []
        for operand, spec in zip(gpu.operands(call), (*call.inputs, *call.outputs), strict=True):
            rows, columns = (*spec.shape[len(batch) :], 1, 1)[:2]
            matrix = Matrix(operand, 0, columns, 1, rows * columns)
            found.append(Matrices(matrix, math.prod(batch), rows, columns))
        return found

    def scratch(self, dtype: DType, length: int) -> gpu.Operand:
        """An array of its own, for what is not of the matrices' dtype."""
        self._scratch.append(Spec(self.call.device, dtype, (length,)))
        return gpu.operands(self.call, *self._scratch)[-1]

    def empty(self, count: int, rows: int, columns: int, column_major: bool = False) -> Matrices:
        """Unwritten matrices in the workspace, whose lines are aligned for vector loads."""
        if column_major:
            return self.empty(count, columns, rows).T
        self._workspace = self._workspace or self.scratch(self.dtype, 0)
        vector = VECTOR_BYTES // self.dtype.itemsize
        pitch = round_up(columns, vector)
        matrix = Matrix(self._workspace, self._used, pitch, 1, rows * pitch)
        self._used += count * rows * pitch
        self._most_used = max(self._most_used, self._used)
        return Matrices(matrix, count, rows, columns)

    @contextmanager
    def temporaries(self) -> Iterator[None]:
        """What `empty` gives in here is free for the launches that come afterwards."""
        used = self._used
        yield
        self._used = used

    def launch(
        self, kernel: Callable[..., None], groups: int, group: int, *args: Any, **constants: Any
    ) -> None:
        """Add what `gpu.launch` gives, unless there are no groups."""
        if groups:
            given = [arg.matrix if isinstance(arg, Matrices) else arg for arg in args]
            options = {"index": self._index(), "contract": True, **constants}
            self.add(gpu.launch(self.call.device, kernel, groups, group, *given, **options))

    def add(self, run: Run) -> None:
        """Add any step. It gets a handle for each operand and scratch array, in order."""
        self._runs.append(run)

    def launch_alone(
        self,
        kernel: Callable[..., None],
        count: int,
        sizes: tuple[int, ...],
        *args: Any,
        **constants: Any,
    ) -> None:
        """Give each matrix a work-item. The kernel's first argument is ``count``."""
        group = max(GROUP_ALONE, self.limits.sub_group)
        groups, workers = ceil_div(count, group), Workers(sizes=sizes)
        self.launch(kernel, groups, group, count, *args, workers=workers, **constants)

    def multiply(self, a: Matrices, b: Matrices, out: Matrices) -> None:
        """``out = a @ b``."""
        self._product(a, b, out)

    def subtract_product(
        self, a: Matrices, b: Matrices, out: Matrices, lower: bool = False
    ) -> None:
        """``out -= a @ b``. With ``lower``, what lies above the diagonal is left arbitrary."""
        self._product(a, b, out, alpha=-1, beta=1, lower=lower)

    def kernel(self, name: str) -> Kernel:
        """The kernel that makes all the launches."""
        scratch = list(self._scratch)
        if self._workspace:
            place = self._workspace.number - len(self.call.inputs) - len(self.call.outputs)
            scratch[place] = scratch[place].with_length(self._most_used)
        return gpu.kernel(name, *self._runs, scratch=tuple(scratch))

    def _product(self, a: Matrices, b: Matrices, out: Matrices, **options: Any) -> None:
        if out.size and a.columns:
            arguments = a.matrix, b.matrix, out.matrix, out.rows, out.columns, a.columns
            options |= {"batch": out.count, "index": self._index()}
            self.add(tiled.product(self.call.device, *arguments, **options))

    def _index(self) -> DType:
        return index_dtype(self.call) if self._most_used < MOST_NARROW_INDEX else dtypes.int64
