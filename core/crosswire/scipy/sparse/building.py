"""Sparse matrices from diagonals, blocks and other matrices. Without a ``format`` they are CSR."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.functions.packing import structure_dtype
from crosswire.numpy.arguments import arrays, cast, chosen, common_dtype
from crosswire.numpy.fusing import fused, is_on_a_gpu, kernel
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.arithmetic import times
from crosswire.scipy.sparse.formats import (
    canonical,
    coo_array,
    in_format,
    to_csr,
    two_lengths,
    unwrapped,
)
from crosswire.scipy.sparse.ordering import unpacked
from crosswire.scipy.sparse.rows import (
    LANES,
    Rows,
    allocated,
    filtered,
    index_dtype,
    packed,
    row_numbers,
    side_by_side,
    stacked,
    without_zeros,
)
from crosswire.sparse import csr_array, sparray


def diags_array(
    diagonals: Any, /, *, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    """A matrix with these diagonals. One number stands for a whole diagonal.

    >>> print(diags_array([1.0, [5.0, 6.0]], offsets=[1, 0], shape=(2, 2)).toarray())
    [[5. 1.]
     [0. 6.]]
    """
    if not np.ndim(offsets):
        diagonals, offsets = [diagonals], [offsets]
    offsets = [operator.index(k) for k in offsets]
    lines = [cnp.atleast_1d(line) for line in arrays(*diagonals)]
    if len(lines) != len(offsets) or len(set(offsets)) != len(offsets):
        raise ValueError(f"{len(lines)} diagonals need as many different offsets, not {offsets}")
    count, cols = (len(lines[0]) + abs(offsets[0]),) * 2 if shape is None else shape
    if dtype is None:
        dtype = common_dtype(*lines) if lines else float
        dtype = dtype if np.dtype(dtype).kind not in "biu" else float
    device = lines[0].device if lines else None
    bands = cw.zeros((len(lines), count), dtype=chosen(dtype), device=device)
    for band, (k, line) in zip(bands, sorted(zip(offsets, lines, strict=True)), strict=True):
        length = min(count + k, cols - k, count, cols)
        if length < 0 or line.ndim > 1 or (len(line) != 1 and len(line) < length):
            raise ValueError(
                f"a diagonal of shape {line.shape} at offset {k} does not fit {(count, cols)}"
            )
        band[max(-k, 0) :][:length] = line[:length]
    steps = cw.asarray(sorted(offsets), dtype=cw.int64, device=device)
    lengths = cw.count_nonzero(bands, axis=0)
    out = allocated(lengths, cols, bands.dtype)
    _from_bands(bands, steps, out.indptr, out.data, out.indices)
    return in_format(packed(out, True), format)


@kernel
def _from_bands(bands: Any, steps: Any, starts: Any, values: Any, columns: Any) -> None:
    for i in cw.parallel(bands.shape[1]):
        place = starts[i]
        for k in range(len(steps)):
            if bands[k, i] != 0:
                values[place], columns[place] = bands[k, i], i + steps[k]
                place += 1


def eye_array(
    m: int, n: int | None = None, *, k: int = 0, dtype: Any = float, format: Any = None
) -> Any:
    """Ones on one diagonal."""
    shape = m, m if n is None else n
    if (count := min(m + k, shape[1] - k, *shape)) < 0:
        raise ValueError(f"a matrix of shape {shape} has no diagonal {k}")
    wide = structure_dtype(*shape, count)
    indptr = cw.arange(min(k, 0), min(k, 0) + m + 1, dtype=wide)
    indptr = indptr if count == m else cw.clip(indptr, 0, count)
    columns = cw.arange(max(k, 0), max(k, 0) + count, dtype=wide)
    ones = cw.ones(count, dtype=chosen(dtype))
    return in_format(packed(Rows(ones, columns, indptr, shape), True), format)


@fused
def _coordinates(places: Array, cols: int, dtype: Any) -> tuple[Array, Array]:
    return cast(places // cols, dtype), cast(places % cols, dtype)


def random_array(
    shape: Any,
    *,
    density: float = 0.01,
    format: Any = "coo",
    dtype: Any = None,
    rng: Any = None,
    data_sampler: Any = None,
) -> Any:
    """Entries at different random places, from Crosswire's stream. Floats are in [0, 1)."""
    if not 0 <= density <= 1:
        raise ValueError(f"density must be from 0 to 1, not {density}")
    rng, (count, cols) = cnp.random.default_rng(rng), two_lengths(shape)
    size, dtype = round(density * count * cols), np.dtype(chosen(float if dtype is None else dtype))
    places = rng.choice(count * cols, size, replace=False)
    if data_sampler is not None:
        data = data_sampler(size=size)
    elif dtype.kind in "iu":
        data = rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, size, dtype)
    else:
        data = rng.random(size) + 1j * rng.random(size) if dtype.kind == "c" else rng.random(size)
    data = cw.asarray(data, dtype=dtype, device=places.device, copy=bool(data_sampler) or None)
    if data.shape != places.shape:
        raise ValueError(f"data_sampler gave shape {data.shape} for {size} entries")
    triplets = data, *_coordinates(places, cols, index_dtype(count, cols))
    return in_format(coo_array.__crosswire_unflatten__(triplets, (count, cols)), format)


def _matrices(given: Sequence[Any]) -> list[csr_array]:
    """Dense ones go to the device of the first that has one."""
    given = [*map(unwrapped, given)]
    device = next((m.device for m in given if isinstance(m, sparray | Array)), None)
    given = [
        m if hasattr(m, "tocsr") else cnp.atleast_2d(cnp.asarray(m, device=device)) for m in given
    ]
    return [to_csr(m, device=None if isinstance(m, sparray) else device) for m in given]


def _format_of(blocks: Sequence[Any], format: Any) -> Any:
    all_csc = all(getattr(block, "format", None) == "csc" for block in blocks)
    return "csc" if format is None and all_csc else format


def block_array(blocks: Any, *, format: Any = None, dtype: Any = None) -> Any:
    """One matrix from rows of blocks, where None stands for zeros."""
    grid = [list(row) for row in blocks]
    if not grid or not grid[0] or any(len(row) != len(grid[0]) for row in grid):
        raise ValueError("blocks must be rows of one length, with a matrix or None in each place")
    given = {(i, j): m for i, row in enumerate(grid) for j, m in enumerate(row) if m is not None}
    matrices = dict(zip(given, map(unpacked, _matrices([*given.values()])), strict=True))
    heights, widths = dict.fromkeys(range(len(grid)), -1), dict.fromkeys(range(len(grid[0])), -1)
    for (i, j), m in matrices.items():
        if heights[i] not in (-1, m.shape[0]) or widths[j] not in (-1, m.shape[1]):
            raise ValueError(f"blocks[{i}][{j}] has shape {m.shape}, unlike its row or its column")
        heights[i], widths[j] = m.shape
    if not matrices:
        return in_format(csr_array((0, 0), dtype=dtype), format)
    first = next(iter(matrices.values())).data
    dtype = common_dtype(*[m.data for m in matrices.values()]) if dtype is None else chosen(dtype)

    def block(i: int, j: int) -> Rows:
        if (i, j) in matrices:
            return matrices[i, j]
        indptr = cw.zeros(max(heights[i], 0) + 1, dtype=cw.int32, device=first.device)
        return Rows(first[:0], indptr[:0], indptr, (len(indptr) - 1, max(widths[j], 0)))

    bands = [[block(i, j) for j in widths] for i in heights]
    joined = [side_by_side(band, dtype) if band[1:] else band[0] for band in bands]
    whole = joined[0] if len(joined) == 1 < len(widths) else stacked(joined, dtype)
    return in_format(packed(whole), _format_of([*given.values()], format))


def hstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    """Matrices side by side."""
    return block_array([blocks], format=format, dtype=dtype)


def vstack(blocks: Any, format: Any = None, dtype: Any = None) -> Any:
    """Matrices one below the other."""
    return block_array([[block] for block in blocks], format=format, dtype=dtype)


def block_diag(mats: Any, format: Any = None, dtype: Any = None) -> Any:
    """Matrices along the diagonal."""
    if not (blocks := [unpacked(m) for m in _matrices(list(mats))]):
        raise ValueError("block_diag needs at least one matrix")
    cols, shift, moved = sum(block.shape[1] for block in blocks), 0, []
    for data, indices, indptr, shape in blocks:
        moved.append(Rows(data, cast(indices, index_dtype(cols)) + shift, indptr, (shape[0], cols)))
        shift += shape[1]
    dtype = common_dtype(*[block.data for block in blocks]) if dtype is None else dtype
    return in_format(packed(stacked(moved, dtype)), format)


@kernel
def _kron(a: Any, b: Any, cols: Any, out: Any) -> None:
    (a_data, a_at, a_starts), (b_data, b_at, b_starts), (values, columns, starts) = a, b, out
    for i, k in cw.parallel(len(a_starts) - 1, len(b_starts) - 1):
        place = starts[i * (len(b_starts) - 1) + k]
        for p in range(a_starts[i], a_starts[i + 1]):
            for q in range(b_starts[k], b_starts[k + 1]):
                values[place] = times(a_data[p], b_data[q])
                columns[place] = int(a_at[p]) * cols + int(b_at[q])
                place += 1


@kernel
def _kron_by_entries(a: Any, b: Any, cols: Any, out: Any) -> None:
    (a_data, a_at, a_starts), (b_data, b_at, b_starts), (values, columns, starts) = a, b, out
    for i, k, lane in cw.parallel(len(a_starts) - 1, len(b_starts) - 1, LANES):
        place, width = starts[i * (len(b_starts) - 1) + k], b_starts[k + 1] - b_starts[k]
        for step in range(lane, int(a_starts[i + 1] - a_starts[i]) * int(width), LANES):
            p, q = a_starts[i] + step // width, b_starts[k] + step % width
            values[place + step] = times(a_data[p], b_data[q])
            columns[place + step] = int(a_at[p]) * cols + int(b_at[q])


def kron(A: Any, B: Any, format: Any = None) -> Any:
    """The Kronecker product."""
    a, b = map(unpacked, _matrices([A, B]))
    dtype = common_dtype(a.data, b.data)
    lengths = cw.reshape(cast(a.lengths, cw.int64)[:, None] * b.lengths, -1)
    out = allocated(lengths, a.shape[1] * b.shape[1], dtype)
    fill = _kron_by_entries if is_on_a_gpu(a.data) else _kron
    fill(*[m._replace(data=cast(m.data, dtype)).arrays for m in (a, b)], b.shape[1], out.arrays)
    return in_format(packed(out), format)


def kronsum(A: Any, B: Any, format: Any = None) -> Any:
    """``kron(I, A) + kron(B, I)``, of square matrices."""
    a, b = _matrices([A, B])
    if any(m.shape[0] != m.shape[1] for m in (a, b)):
        raise ValueError(f"kronsum needs square matrices, not shapes {a.shape} and {b.shape}")
    with cw.use(a.device):
        left, right = (
            eye_array(m.shape[0], dtype=common_dtype(a._values, b._values)) for m in (b, a)
        )
    return in_format(kron(left, a) + kron(b, right), format)


def _triangle(keeps: Any, A: Any, k: int, format: Any) -> Any:
    rows = unpacked(_matrices([A])[0])
    k = max(-rows.shape[0], min(operator.index(k), rows.shape[1]))
    return in_format(packed(filtered(rows, keeps(rows.indices - row_numbers(rows), k))), format)


def tril(A: Any, k: int = 0, format: Any = None) -> Any:
    """The entries on and below one diagonal."""
    return _triangle(operator.le, A, k, format)


def triu(A: Any, k: int = 0, format: Any = None) -> Any:
    """The entries on and above one diagonal."""
    return _triangle(operator.ge, A, k, format)


def find(A: Any) -> tuple[Array, Array, Array]:
    """The rows, columns and values of the elements that are not 0, row by row."""
    rows = without_zeros(unpacked(canonical(_matrices([A])[0])))
    return row_numbers(rows), rows.indices.copy(), rows.data.copy()
