"""A call of ``matmul``, reduced to the fewest loops around one matrix product."""

from typing import NamedTuple

from crosswire.plugin import dtypes
from crosswire.plugin.call import Call, Convert
from crosswire.plugin.dtypes import DType
from crosswire.plugin.layout import Loops, broadcast_strides, fold

_ONCE = Loops((1,), ((0,), (0,)))


class Operand(NamedTuple):
    """The rows of the left matrix or the columns of the right one, with strides in elements."""

    lines: int
    line_stride: int
    inner_stride: int

    def storage(self, k: int) -> tuple[bool, int] | None:
        """If a BLAS can take it: whether its lines are contiguous, and its leading dimension."""
        if (k == 1 or self.inner_stride == 1) and (self.lines == 1 or self.line_stride >= k):
            return True, max(self.line_stride, k)
        if (self.lines == 1 or self.line_stride == 1) and self.inner_stride >= self.lines:
            return False, self.inner_stride
        return None


class Gemm(NamedTuple):
    """For each turn of ``batch``, the next contiguous ``a.lines`` by ``b.lines`` output."""

    a: Operand
    b: Operand
    k: int
    batch: Loops


def folded(call: Call) -> Gemm:
    """The call's loops. A batch with one right matrix becomes more rows, where it can."""
    a, b = call.inputs
    a_strides, b_strides = broadcast_strides(a, a.shape), broadcast_strides(b, b.shape)
    (m, k), (a_row, a_inner) = (1, *a.shape)[-2:], (0, *a_strides)[-2:]
    n, (b_inner, b_col) = (b.shape[-1], b_strides[-2:]) if b.ndim > 1 else (1, (*b_strides, 0))
    shape = call.outputs[0].shape[: max(a.ndim, b.ndim, 2) - 2]
    if not shape:
        return Gemm(Operand(m, a_row, a_inner), Operand(n, b_col, b_inner), k, _ONCE)
    batch = fold(shape, [broadcast_strides(x, (*shape, 1, 1))[:-2] for x in (a, b)])
    (*outer, length), ((*a_outer, a_step), (*b_outer, b_step)) = batch
    if b_step == 0 and length > 1 and (m == 1 or a_step == m * a_row):
        m, a_row = m * length, a_step if m == 1 else a_row
        batch = fold(tuple(outer), [tuple(a_outer), tuple(b_outer)])
    return Gemm(Operand(m, a_row, a_inner), Operand(n, b_col, b_inner), k, batch)


def blas_layouts(call: Call, gemm: Gemm) -> Convert | None:
    """The request for a dense copy of each operand that a BLAS cannot take, if there is one."""
    wanted = [
        x if operand.storage(gemm.k) and min(steps) >= 0 else x.dense()
        for x, operand, steps in zip(call.inputs, gemm[:2], gemm.batch.strides, strict=True)
    ]
    return Convert(*wanted) if tuple(wanted) != call.inputs else None


def accumulator(dtype: DType) -> DType:
    """The dtype of sums of products of ``dtype``. Unsigned integers wrap without harm."""
    if dtype.kind in "iu":
        return dtypes.uint64 if dtype.itemsize == 8 else dtypes.uint32
    return dtypes.widened(dtype)


def adding(parts: int, size: int) -> Gemm:
    """The sum of ``parts`` contiguous partial results, as the product of a one with them."""
    return Gemm(Operand(1, 0, 0), Operand(size, 1, size), parts, _ONCE)
