"""Sparse products, against sums of their terms. Columns are unsorted, and some are repeated."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from crosswire.plugin import DType, HostArray, Shape, dtypes
from crosswire.plugin.dtypes import float32, int32, int64
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, of_kinds
from crosswire.testing.samples import LAYOUTS, Sample

# Where rows end: anywhere; with half of all entries in one row; with the first and last empty.
_EVEN = "np.sort(rng.integers(0, {nnz} + 1, shape[0] - 2))"
_SKEWED = f"np.where((ends := {_EVEN} // 2) > {{nnz}} // 4, ends + {{nnz}} // 2, ends)"
_HOLLOW = f"np.clip({_EVEN} * 2 - {{nnz}} // 2, 0, {{nnz}})"
# Rows, columns, entries, and how they are spread.
_MATRICES = [
    (20, 20, 90, _EVEN),
    (700, 500, 9000, _HOLLOW),
    (3000, 3000, 40_000, _SKEWED),
    (1, 9000, 7000, _EVEN),
    (9000, 1, 7000, _EVEN),
    (9, 5, 0, _EVEN),
    (HUGE_BATCH, 3 * HUGE_BATCH, 400_000, _EVEN),
    (HUGE_BATCH, 5000, 400_000, _SKEWED),
]
_MATRIX = "A = cw.sparse.csr_array((data, columns, indptr), shape={}); "


def _product(data: HostArray, columns: HostArray, indptr: HostArray, x: HostArray) -> HostArray:
    terms = (data * x[columns].T).T
    sums = np.zeros((len(indptr) - 1, *x.shape[1:]), terms.dtype)
    np.add.at(sums, np.repeat(np.arange(len(sums)), np.diff(indptr)), terms)
    return sums


def _magnitude(data: HostArray, columns: HostArray, indptr: HostArray, x: HostArray) -> HostArray:
    return _product(abs(data * 1.0), columns, indptr, abs(x * 1.0))


def _case(
    matrix: tuple[Any, ...],
    dtype: DType,
    width: Shape = (),
    layout: str = "dense",
    index: DType = int32,
    **changed: Sample,
) -> Case:
    rows, cols, nnz, ends = matrix
    samples = {
        "data": Sample(dtype, (nnz,)),
        "columns": Sample(index, (nnz,), f"rng.integers(0, {cols}, shape)"),
        "indptr": Sample(index, (rows + 1,), f"np.r_[0, {ends}, {{nnz}}]".format(nnz=nnz)),
        "x": Sample(dtype, (cols, *width), layout=layout),
        **changed,
    }
    code = f"{_MATRIX.format((rows, cols))}A @ x"
    return Case("csr_matmul", code, samples, 8, _magnitude, _product)


def cases(full: bool) -> Iterator[Case]:
    for matrix, index in combinations(full, "csr", _MATRICES, (int32, int64)):
        yield _case(matrix, float32, index=index)
    some = (dtypes.float64, *dtypes.COMPLEXES, dtypes.float16, dtypes.int8, int64)
    for dtype, matrix in combinations(
        full, "csr", of_kinds("iufc") if full else some, _MATRICES[:3]
    ):
        yield _case(matrix, dtype)
    for layout, width in combinations(full, "csr", list(LAYOUTS), [(), (3,), (), (40,)]):
        yield _case(_MATRICES[2], float32, width, layout)
    small = _MATRICES[0]
    yield _case(small, float32, data=Sample(dtypes.int8, (90,)))
    for matrix in _MATRICES[:3]:
        zeros = Sample(float32, matrix[2:3], "whole")
        hole = Sample(float32, matrix[1:2], "np.where(np.arange(*shape) % 17, 1, np.nan)")
        yield _case(matrix, float32, data=zeros, x=hole)
    for name, sample in (
        ("columns", Sample(int32, (90,), 20)),
        ("columns", Sample(int32, (90,), -1)),
        ("indptr", Sample(int32, (21,), "np.r_[0, np.arange(19, 0, -1), 90]")),
    ):
        wrong = _case(small, float32, (), "dense", int32, **{name: sample})
        yield replace(wrong, raises=ValueError, expect=None, scale=0)
    yield from _by_the_reference(full)
    yield from _laying_out()


def _by_the_reference(full: bool) -> Iterator[Case]:
    for matrix in _MATRICES if full else _MATRICES[1:3]:
        whole = {"data": Sample(float32, matrix[2:3], "whole")}
        samples = _case(matrix, float32, x=Sample(float32, matrix[:1], "whole")).inputs
        start = _MATRIX.format(matrix[:2])
        yield Case("csr_matmul", f"{start}A.T @ x", {**samples, **whole})
        yield Case("csr_diagonal", f"{start}A.diagonal(), A.diagonal(-2)", {**samples, **whole})
        # Only a traced matrix multiplies by its transpose without building it.
        code = f"{start}apply_op('csr_rmatmul', *A._arrays, x, layout=A._layout)"
        yield Case("csr_rmatmul", code, {**samples, **whole})


def _laying_out() -> Iterator[Case]:
    starts = Sample(int64, (6,), "[0, 0, 2048, 2049, 2100, 3000]")
    for index, column in (int32, "uint16"), (int64, "int32"):
        indices = Sample(index, (3000,), "rng.integers(-9, 100_000, shape)")
        code = f"apply_op('csr_columns', indices, starts, dtype=cw.{column})"
        yield Case("csr_columns", code, {"indices": indices, "starts": starts})
