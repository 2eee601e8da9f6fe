"""Products with a sparse matrix, and its diagonal. `crosswire.plugin.csr` describes its arrays.

``csr_matmul(data, columns, structure, x)`` takes an ``x`` of one or two axes, in any dtype and with
any strides, and the matrix always has an entry. ``csr_rmatmul`` multiplies by the transpose; only
traced matrices use it, as others build their transpose once. ``csr_diagonal`` gives each row's
element in column ``row + k``, or 0 where there is no such column.

``csr_columns(indices, starts)`` lays out a large new matrix. Tile ``t`` has the unchecked
``indices[starts[t]:starts[t + 1]]``, and both arrays are contiguous. It gives each index less the
least of its tile, wrapped to ``dtype``; and each tile's least and greatest, or zeros if empty.
"""

from collections.abc import Callable
from typing import Any

from crosswire.ops import checks
from crosswire.plugin import Call, Device, DType, Op, Spec, csr, dtypes


def _product(op: Op, device: Device, *inputs: Spec, layout: csr.Layout) -> Call:
    data, _, _, x = inputs
    rows, cols = (layout.rows, layout.cols) if op is CSR_MATMUL else (layout.cols, layout.rows)
    if x.scalar or x.ndim not in (1, 2) or x.shape[0] != cols:
        raise ValueError(
            f"a sparse matrix of shape {(rows, cols)} multiplies a vector or a matrix of {cols} "
            f"rows, not shape {x.shape}"
        )
    dtype = checks.common_dtype(device, [data, x])
    checks.require_kind("a sparse product", dtype, "iufc")
    return Call(
        op,
        device,
        inputs,
        (Spec(device, dtype, (rows, *x.shape[1:])),),
        {"layout": layout},
        operations=2 * data.size * x.size // max(cols, 1),
        constant=None if data.size else 0,
    )


def _diagonal(op: Op, device: Device, *inputs: Spec, layout: csr.Layout, k: int) -> Call:
    data = inputs[0]
    return Call(
        op,
        device,
        inputs,
        (Spec(device, data.dtype, (layout.rows,)),),
        {"layout": layout, "k": k},
        operations=data.size,
        constant=None if data.size else 0,
    )


def _columns(op: Op, device: Device, indices: Spec, starts: Spec, *, dtype: DType) -> Call:
    outputs = Spec(device, dtype, indices.shape), Spec(device, indices.dtype, (starts.size - 1, 2))
    return Call(op, device, (indices, starts), outputs, {"dtype": dtype}, operations=indices.size)


def _columns_by_numpy(indices: Any, starts: Any, *, dtype: DType) -> tuple[Any, ...]:
    xp = indices.__array_namespace__()
    results = csr.counted_columns(xp.to_numpy(indices), xp.to_numpy(starts), dtype)
    return tuple(xp.asarray(x, device=indices.device) for x in results)


def _coordinates(xp: Any, columns: Any, structure: Any, layout: csr.Layout) -> tuple[Any, Any]:
    """The row and the column of each entry."""
    entry = _counting(xp, structure, columns.shape[0])
    records = xp.reshape(structure[: layout.indptr_start], (-1, csr.RECORD))
    tile = xp.searchsorted(records[:, csr.ENTRY], entry, side="right") - 1
    row = xp.searchsorted(structure[layout.indptr_start :], entry, side="right") - 1
    return row, xp.take(records[:, csr.BASE], tile) + xp.astype(columns, structure.dtype)


def _row_sums(xp: Any, terms: Any, row: Any, rows: int, longest: int) -> Any:
    """The sum of each row's two-dimensional terms, given the ascending ``row`` of each.

    The sums are built by doubling, as differences of a running sum would cancel and spread NaN.
    """
    for step in (1 << bit for bit in range((longest - 1).bit_length())):
        same = (row[step:] == row[:-step])[:, None]
        joined = xp.where(same, terms[:-step, :] + terms[step:, :], terms[:-step, :])
        terms = xp.concat([joined, terms[-step:, :]])
    wanted = _counting(xp, row, rows)
    first = xp.searchsorted(row, wanted) % row.shape[0]
    sums = xp.take(terms, first, axis=0)
    return xp.where((xp.take(row, first) == wanted)[:, None], sums, xp.zeros_like(sums))


def _counting(xp: Any, like: Any, length: int) -> Any:
    """``arange`` beside a library array: not every library's takes a device."""
    return xp.cumulative_sum(xp.broadcast_to(xp.ones_like(like[:1]), (length,))) - 1


def _product_library(xp: Any, call: Call) -> Callable[..., Any]:
    layout, (out,) = call.params["layout"], call.outputs
    dtype = call.device.runtime.library_dtype(out.dtype)

    def product(data: Any, columns: Any, structure: Any, x: Any) -> Any:
        row, column = _coordinates(xp, columns, structure, layout)
        picked = xp.take(xp.reshape(x, (x.shape[0], -1)), column, axis=0)
        terms = xp.astype(data, dtype)[:, None] * xp.astype(picked, dtype)
        return xp.reshape(_row_sums(xp, terms, row, layout.rows, layout.longest), out.shape)

    return product


def _by_segments(data: Any, columns: Any, structure: Any, x: Any, *, layout: csr.Layout) -> Any:
    xp = x.__array_namespace__()
    row, column = _coordinates(xp, columns, structure, layout)
    terms = (data if x.ndim == 1 else data[:, None]) * xp.take(x, row, axis=0)
    return xp.segment_sum(terms, column, layout.cols)


def _diagonal_library(xp: Any, call: Call) -> Callable[..., Any]:
    layout, k = call.params["layout"], call.params["k"]
    # Duplicates add up, which booleans cannot do in the standard.
    adds = dtypes.int64 if call.outputs[0].dtype == dtypes.bool_ else call.outputs[0].dtype
    dtype = call.device.runtime.library_dtype(adds)

    def diagonal(data: Any, columns: Any, structure: Any) -> Any:
        row, column = _coordinates(xp, columns, structure, layout)
        data = xp.astype(data, dtype)
        terms = xp.where(column == row + k, data, xp.zeros_like(data))[:, None]
        return _row_sums(xp, terms, row, layout.rows, layout.longest)[:, 0]

    return diagonal


CSR_MATMUL = Op("csr_matmul", "sparse", _product, _product_library)
CSR_RMATMUL = Op("csr_rmatmul", "sparse", _product, portable=_by_segments)
CSR_DIAGONAL = Op("csr_diagonal", "sparse", _diagonal, _diagonal_library)
CSR_COLUMNS = Op("csr_columns", "sparse", _columns, portable=_columns_by_numpy)
