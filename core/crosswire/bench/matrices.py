"""Sparse matrices to time, as SciPy's."""

import bz2
import gzip
import zlib
from collections.abc import Callable
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from crosswire.errors import CrosswireError
from crosswire.plugin import HostArray

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}


def with_lengths(lengths: HostArray, columns: int, band: int | None = None) -> Any:
    """Rows of these lengths, at columns drawn anywhere, or within ``band`` of the diagonal."""
    from scipy import sparse

    rng, lengths = np.random.default_rng(0), np.minimum(lengths, band or columns)
    row = np.repeat(np.arange(len(lengths)), lengths)
    indptr = np.concatenate([[0], np.cumsum(lengths)])
    # One column from each of a row's equal stretches: sorted and distinct without a sort.
    stretch = ((band or columns) // np.maximum(lengths, 1))[row]
    column = (np.arange(len(row)) - indptr[row]) * stretch + rng.integers(stretch)
    if band:
        column += row * (columns - band) // len(lengths)
    data = rng.uniform(1, 9, len(row)).astype(np.float32)
    parts = (data, column.astype(np.int32), indptr.astype(np.int32))
    return sparse.csr_array(parts, shape=(len(lengths), columns))


def uniform(n: int, density: float) -> Any:
    return with_lengths(np.random.default_rng(1).binomial(n, density, n), n)


def banded(n: int, per_row: int) -> Any:
    return with_lengths(np.full(n, per_row), n, min(n, 8 * per_row))


def power_law(n: int, entries: int) -> Any:
    """Pareto row lengths. A row ends at ``n`` entries, so there may be fewer than ``entries``."""
    weights = np.random.default_rng(1).pareto(1.2, n) + 1
    return with_lengths(np.rint(weights * entries / weights.sum()).astype(np.int64), n)


def one_long_row(n: int, entries: int) -> Any:
    lengths = np.full(n, max(1, entries // (2 * n)))
    lengths[n // 3] = entries // 2
    return with_lengths(lengths, max(n, entries // 2))


def laplacian(side: int) -> Any:
    """The 7-point stencil on a cube."""
    from scipy import sparse

    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.csr_array(sparse.kronsum(sparse.kronsum(line, line, "csr"), line, "csr"))


def large(gpu: bool) -> dict[str, Callable[[], Any]]:
    """An even and a skewed matrix that exceed the cache of a GPU or a CPU, by their labels."""
    side, n, entries = (160, 2_000_000, "33 M") if gpu else (100, 500_000, "4 M")
    return {
        f"Laplacian {side}³": partial(laplacian, side),
        f"power law, {n} rows, {entries} entries": partial(power_law, n, 24 * n),
    }


def read(path: str) -> Any:
    """A Matrix Market file, which may be compressed."""
    from scipy import io, sparse

    try:
        with _OPENERS.get(Path(path).suffix.lower(), open)(path, "rb") as file:
            text = file.read()
        # SciPy's parser crashes the process on a line that ends in a NUL, or with the file.
        if b"\0" in text:
            raise ValueError("it holds a NUL byte, so it is damaged or is not text")
        rows, columns, *_, symmetry = io.mminfo(BytesIO(text))
        if not 0 < min(rows, columns) <= max(rows, columns) < 2**31:
            raise ValueError(f"its sides must be from 1 to 2^31 - 1, not {rows} and {columns}")
        if symmetry != "general" and rows != columns:
            raise ValueError(f"a {symmetry} matrix is square, not {rows} × {columns}")
        matrix = sparse.csr_array(io.mmread(BytesIO(text + b"\n"), spmatrix=False))
    except (OSError, EOFError, zlib.error, ValueError, OverflowError, MemoryError) as error:
        raise CrosswireError(f"cannot read {path} as a Matrix Market file: {error}") from error
    if not np.isfinite(matrix.data).all():
        raise CrosswireError(f"{path} holds a NaN or an infinity, so its product cannot be checked")
    return matrix
