"""The CSC and COO formats, and the ways into each format. Their arithmetic is that of CSR."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import cast, chosen, first_array, held, require
from crosswire.ops.checks import as_shape
from crosswire.plugin import dtypes
from crosswire.runtime.array import Abstract, Array, sealed
from crosswire.runtime.dispatch import EAGER
from crosswire.runtime.selection import DeviceLike
from crosswire.scipy.sparse import ordering
from crosswire.scipy.sparse.ordering import unpacked
from crosswire.scipy.sparse.rows import from_dense, index_dtype, packed, row_numbers
from crosswire.sparse import csr_array, is_wrapped, sparray


def issparse(x: Any) -> bool:
    """Whether this is one of Crosswire's sparse matrices."""
    return isinstance(unwrapped(x), sparray)


def unwrapped(x: Any) -> Any:
    """The array that one of the older `matrices` holds, and anything else itself."""
    return x._array if is_wrapped(x) else x


def _is_pair(source: Any) -> bool:
    return isinstance(source, tuple) and len(source) == 2


def _is_shape(source: Any) -> bool:
    return _is_pair(source) and all(isinstance(n, int | np.integer) for n in source)


def _has_triplets(source: Any) -> bool:
    return _is_pair(source) and isinstance(source[1], tuple | list | np.ndarray | Array)


def two_lengths(shape: Any, given: Any = None) -> tuple[int, int]:
    lengths = as_shape(shape)
    if len(lengths) != 2 or min(lengths) < 0:
        raise ValueError(f"a sparse matrix has two lengths that are not negative, not {lengths}")
    if given is not None and as_shape(given) != lengths:
        raise ValueError(f"shape={given} is not the shape of the matrix, {lengths}")
    return lengths[0], lengths[1]


def to_csr(source: Any, shape: Any = None, dtype: Any = None, device: Any = None) -> csr_array:
    """From anything that `csr_array` takes, other than its own three arrays."""
    if isinstance(source := unwrapped(source), sparray):
        two_lengths(source.shape, shape)
        matrix = source.tocsr() if device is None else source.to_device(device).tocsr()
        return matrix if dtype is None else matrix.astype(dtype)
    if hasattr(source, "tocsr"):
        return csr_array(source, shape, dtype=dtype, device=device)
    if _is_pair(source) and (_is_shape(source) or _has_triplets(source)):
        return coo_array(source, shape, dtype, device=device).tocsr()
    if np.ndim(source) != 2:
        raise TypeError(
            "a sparse matrix is made from another, a dense matrix, a shape, (data, (row, col)) or "
            f"(data, indices, indptr), not from this {type(source).__name__}"
        )
    dense = cw.asarray(source, device=device)
    two_lengths(dense.shape, shape)
    rows = from_dense(dense)
    return packed(rows._replace(data=cast(rows.data, dtype)), True)


class csc_array(sparray):
    """An immutable matrix in compressed sparse column form. It takes what `csr_array` takes.

    >>> print(csc_array([[0, 1], [2, 3]]).indices)
    [1 0 1]
    """

    __slots__ = ("T",)
    format = "csc"
    T: csr_array

    def __init__(
        self,
        source: Any,
        /,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        copy: bool = False,
        *,
        device: DeviceLike | None = None,
    ) -> None:
        if isinstance(source := unwrapped(source), tuple) and len(source) == 3:
            flipped = None if shape is None else as_shape(shape)[::-1]
            self.T = csr_array(source, flipped, dtype, device=device)
        elif getattr(source, "format", None) == "csc":
            self.T = to_csr(source.T, two_lengths(source.shape, shape)[::-1], dtype, device)
        else:
            self.T = to_csr(source, shape, dtype, device).T

    @classmethod
    def of_transpose(cls, matrix: csr_array) -> csc_array:
        self = object.__new__(cls)
        self.T = matrix
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return self.T.shape[::-1]

    @property
    def _values(self) -> Array:
        return self.T._values

    def tocsr(self, copy: bool = False) -> csr_array:
        return self.T.T

    def to_scipy(self) -> Any:
        """A copy as a ``scipy.sparse.csc_array``."""
        return self.T.to_scipy().T

    def __crosswire_flatten__(self) -> tuple[tuple[Array, ...], Any]:
        return self.T.__crosswire_flatten__()

    @classmethod
    def __crosswire_unflatten__(cls, arrays: Sequence[Array], static: Any) -> csc_array:
        return cls.of_transpose(csr_array.__crosswire_unflatten__(arrays, static))

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("only a csr_array can be pickled: call tocsr() first")


class coo_array(sparray):
    """An immutable matrix as triplets, in any order. It takes ``(data, (row, col))``, a shape, or a
    dense or sparse matrix. The inputs are checked and copied.

    >>> print(coo_array(([1, 2, 4], ([0, 1, 0], [1, 0, 1]))).toarray())
    [[0 5]
     [2 0]]
    """

    __slots__ = ("_arrays", "_compressed", "shape")
    format = "coo"
    _arrays: tuple[Array, ...]
    _compressed: csr_array | None
    shape: tuple[int, int]

    def __init__(
        self,
        source: Any,
        /,
        shape: Sequence[int] | None = None,
        dtype: Any = None,
        copy: bool = False,
        *,
        device: DeviceLike | None = None,
    ) -> None:
        if getattr(source, "format", None) == "coo":
            source, shape = (source.data, source.coords), two_lengths(source.shape, shape)
        elif _is_shape(source):
            source, shape = (np.zeros(0), ([], [])), two_lengths(source, shape)
            dtype = held(float) if dtype is None else dtype
        if _has_triplets(source):
            self._arrays, self.shape = _triplets(source, shape, dtype, device)
        else:
            rows = unpacked(to_csr(source, shape, dtype, device))
            self._arrays, self.shape = (rows.data, row_numbers(rows), rows.indices), rows.shape
        self._compressed = None

    @property
    def _values(self) -> Array:
        return self._arrays[0]

    @property
    def coords(self) -> tuple[Array, Array]:
        return self.row, self.col

    @property
    def row(self) -> Array:
        return sealed(self._arrays[1])

    @property
    def col(self) -> Array:
        return sealed(self._arrays[2])

    @property
    def T(self) -> coo_array:
        data, row, col = self._arrays
        return self.__crosswire_unflatten__((data, col, row), self.shape[::-1])

    def tocsr(self, copy: bool = False) -> csr_array:
        """With the duplicates added up. It is built at the first use, and kept."""
        if self._compressed is None:
            data, row, col = self._arrays
            # What is kept must not belong to a trace that has only captured this matrix.
            with nullcontext() if isinstance(data, Abstract) else EAGER.installed():
                self._compressed = packed(ordering.from_triplets(data, row, col, self.shape), True)
        return self._compressed

    def to_scipy(self) -> Any:
        """A copy as a ``scipy.sparse.coo_array``."""
        data, *coords = map(cw.to_numpy, self._arrays)
        return import_module("scipy.sparse").coo_array((data, tuple(coords)), self.shape)

    def __crosswire_flatten__(self) -> tuple[tuple[Array, ...], tuple[int, int]]:
        return self._arrays, self.shape

    @classmethod
    def __crosswire_unflatten__(cls, arrays: Sequence[Array], static: Any) -> coo_array:
        self = object.__new__(cls)
        self._arrays, self.shape, self._compressed = tuple(arrays), static, None
        return self

    __reduce__ = csc_array.__reduce__


def _triplets(
    source: Any, shape: Any, dtype: Any, device: Any
) -> tuple[tuple[Array, ...], tuple[int, int]]:
    if len(source[1]) != 2:
        raise ValueError(f"a sparse matrix has rows and columns, not {len(source[1])} coordinates")
    if device is None and (first := first_array(source)) is not None:
        device = first.device
    data = cw.asarray(source[0], dtype=chosen(dtype), device=device, copy=True)
    coords = [cw.asarray(each, device=data.device) for each in source[1]]
    if data.ndim != 1 or any(each.shape != data.shape for each in coords):
        shapes = [each.shape for each in (data, *coords)]
        raise ValueError(f"data, row and col must be vectors of one length, not of shapes {shapes}")
    if data.size and any(each.dtype.kind not in "iu" for each in coords):
        raise TypeError(
            f"row and col must hold integers, not {coords[0].dtype} and {coords[1].dtype}"
        )
    if shape is None and not data.size:
        raise ValueError("the shape of a sparse matrix without entries must be given")
    shape = two_lengths([int(cw.max(each)) + 1 for each in coords] if shape is None else shape)
    coords = [each if each.dtype == dtypes.int32 else cast(each, dtypes.int64) for each in coords]
    for each, length, name in zip(coords, shape, ("row", "column"), strict=True):
        if each.size:
            fits = (cw.min(each) >= 0) & (cw.max(each) < length)
            require(fits, f"a {name} index is out of range for {length} {name}s")
    return (data, *[cw.astype(each, index_dtype(*shape)) for each in coords]), shape


def in_format(matrix: sparray, format: str | None, copy: bool = False) -> Any:
    if format in (None, matrix.format):
        return matrix
    if format in ("array", "dense"):
        return matrix.toarray()
    if format not in _FORMATS:
        raise ValueError(f"a sparse matrix is in the format 'csr', 'csc' or 'coo', not {format!r}")
    return _FORMATS[format](matrix)


_FORMATS: dict[Any, Any] = {"csr": to_csr, "csc": csc_array, "coo": coo_array}


def with_values(matrix: Any, values: Array) -> Any:
    """A matrix that shares the structure of another."""
    (_, *structure), static = matrix.__crosswire_flatten__()
    result = matrix.__crosswire_unflatten__((values, *structure), static)
    if isinstance(matrix, csr_array):
        result._canonical, result._plain = matrix._canonical, matrix._plain
    return result


def canonical(matrix: Any) -> Any:
    """In the same format, in order and without duplicates."""
    if isinstance(matrix, csc_array):
        return csc_array.of_transpose(ordering.canonical(matrix.T))
    return in_format(ordering.canonical(matrix.tocsr()), matrix.format)
