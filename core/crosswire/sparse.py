"""Sparse matrices in compressed sparse row form, on any device."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from crosswire.errors import TraceError
from crosswire.functions.host import asarray, to_numpy
from crosswire.functions.packing import pack
from crosswire.ops.checks import as_shape
from crosswire.ops.sparse import CSR_DIAGONAL, CSR_MATMUL, CSR_RMATMUL
from crosswire.plugin import Device, DType, HostArray, Shape, csr
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import EAGER, active, apply
from crosswire.runtime.selection import DeviceLike

__all__ = ["csr_array"]

_TRANSPOSED_ON_DEVICE_FROM = 1 << 16
"""Entries. NumPy sorts fewer in about the time of the kernels' calls."""
_OPERATORS = (
    "add radd sub rsub mul rmul truediv pow neg abs matmul eq ne lt le gt ge bool getitem setitem"
)
_METHODS = (
    "asformat astype canonical conj conjugate copy count_nonzero diagonal dot eliminate_zeros max "
    "maximum mean min minimum multiply nonzero power reshape setdiag sort_indices sum "
    "sum_duplicates toarray tocoo tocsc todense trace transpose arcsin arcsinh arctan arctanh "
    "ceil deg2rad expm1 floor log1p rad2deg rint sign sin sinh sqrt tan tanh trunc"
)
_PROPERTIES = "data has_canonical_format has_sorted_indices imag indices indptr real"


def _scipy(module: str) -> Any:
    """A part of `crosswire.scipy.sparse`, which is imported at the first use."""
    return import_module(f"crosswire.scipy.sparse.{module}")


def _member(name: str) -> Any:
    def member(matrix: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _scipy("members").MEMBERS[name](matrix, *args, **kwargs)

    member.__name__, member.__qualname__ = name, f"sparray.{name}"
    member.__doc__ = f"As ``scipy.sparse.csr_array.{name}``."
    return member


class sparray:
    """What the sparse formats have in common. Most members are in `crosswire.scipy.sparse`."""

    __slots__ = ("__weakref__",)
    __array_ufunc__ = None  # So that NumPy's operators do not take it for an object scalar.
    ndim = 2
    format: str

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

        def __add__(self, other: Any) -> Any: ...

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def nnz(self) -> int:
        """The stored entries, with zeros and duplicates."""
        return self._values.size

    size = nnz

    @property
    def device(self) -> Device:
        return self._values.device

    def __rmatmul__(self, x: Array) -> Array:
        return (self.T @ x.mT).mT if getattr(x, "ndim", 0) == 2 else self.T @ x

    def to_device(self, device: DeviceLike, /) -> Self:
        """This matrix on a device of any backend: itself if it is there, else a copy.

        >>> cw.sparse.csr_array(([1.0], [0], [0, 1])).to_device("reference").device
        reference:0
        """
        arrays, static = self.__crosswire_flatten__()
        moved = [x.to_device(device) for x in arrays]
        return self if moved[0] is arrays[0] else self.__crosswire_unflatten__(moved, static)

    def __deepcopy__(self, memo: Any = None) -> Self:
        return self

    __copy__ = __deepcopy__

    def __repr__(self) -> str:
        shape = list(self.shape)
        return f"{self.format}_array({self.dtype}{shape}, nnz={self.nnz}, device={self.device})"


for _name in (*[f"__{name}__" for name in _OPERATORS.split()], *_METHODS.split()):
    setattr(sparray, _name, _member(_name))
for _name in _PROPERTIES.split():
    setattr(sparray, _name, property(_member(_name)))


class csr_array(sparray):
    """An immutable sparse matrix, with the constructors and methods of SciPy's.

    The inputs are checked and copied. Columns may be in any order, and duplicates add up.

    >>> A = cw.sparse.csr_array(([1.0, 2.0, 3.0], [0, 2, 1], [0, 2, 3]), shape=(2, 3))
    >>> print(A @ cw.asarray([1.0, 10.0, 100.0]))
    [201.  30.]
    """

    __slots__ = (
        "_arrays",
        "_canonical",
        "_flipped",
        "_layout",
        "_lengths",
        "_plain",
        "_transpose",
        "_values",
    )
    format = "csr"

    _arrays: tuple[Array, ...]
    _layout: csr.Layout  # These two are made at the first use, for the result of an operation.
    _values: Array
    _lengths: tuple[int, int]  # The rows and columns that its arrays hold.
    _flipped: bool  # It is the transpose of what its arrays hold, which only traced ones are.
    _transpose: csr_array | None
    _canonical: bool | None  # Whether the columns of each row ascend, if that is known.
    _plain: tuple[Array, Array] | None  # `indices` and `indptr`, once an operation has had them.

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
        if (parts := _parts(source)) is None:
            made = _scipy("formats").to_csr(source, shape, dtype, device)
            for slot in csr_array.__slots__:
                with suppress(AttributeError):  # Unlike `getattr`, this lays nothing out.
                    setattr(self, slot, object.__getattribute__(made, slot))
            return
        (data, indices, indptr), given = parts
        if given is not None and shape is not None and as_shape(shape) != given:
            raise ValueError(f"shape={shape} is not the shape of the matrix, {given}")
        indices, indptr = _index_vector("indices", indices), _index_vector("indptr", indptr)
        lengths = _checked_shape(shape if given is None else given, indices, indptr)
        if np.shape(data) != indices.shape:
            raise ValueError(f"data has shape {np.shape(data)}, but indices has {indices.shape}")
        self._start(asarray(data, dtype=dtype, device=device, copy=True), lengths, None, None)
        self._pack(indices, indptr)

    def _start(self, values: Array, shape: Sequence[int], plain: Any, canonical: Any) -> None:
        self._values, self._lengths, self._plain = values, (shape[0], shape[1]), plain
        self._flipped, self._transpose, self._canonical = False, None, canonical

    def _pack(self, indices: Any, indptr: HostArray) -> None:
        columns, structure, self._layout = pack(indices, indptr, *self._lengths, self.device)
        self._arrays = self._values, columns, structure

    @classmethod
    def _of(
        cls, values: Array, indices: Array, indptr: Array, shape: Shape, canonical: bool | None
    ) -> csr_array:
        """It takes over the arrays, which are contiguous and valid."""
        self = object.__new__(cls)
        self._start(values, shape, (indices, indptr), canonical)
        if active() is not EAGER:
            self._pack(indices, to_numpy(indptr))
        return self

    def __getattr__(self, name: str) -> Any:
        """Plans the tiles. That waits, and most steps of building a matrix do not need them."""
        if name in ("_arrays", "_layout") and self._plain:
            with EAGER.installed():
                self._pack(self._plain[0], to_numpy(self._plain[1]))
        return object.__getattribute__(self, name)

    @property
    def shape(self) -> tuple[int, int]:
        return self._lengths[::-1] if self._flipped else self._lengths

    @property
    def T(self) -> csr_array:
        """The transpose. It is built at the first use, and kept with this matrix.

        >>> cw.sparse.csr_array(([1.0], [2], [0, 1, 1]), shape=(2, 3)).T.shape
        (3, 2)
        """
        if self._flipped or isinstance(self._values, Abstract):
            return self.__crosswire_unflatten__(self._arrays, (self._layout, not self._flipped))
        if self._transpose is None:
            with EAGER.installed():
                self._transpose = self._built_transpose()
        return self._transpose

    def _built_transpose(self) -> csr_array:
        if (
            self.nnz >= _TRANSPOSED_ON_DEVICE_FROM
            and (built := _scipy("ordering").flip(self)) is not None
        ):
            return built
        parts = _transposed(*self._to_host(), self.shape[1])
        return csr_array(parts, self.shape[::-1], device=self.device)

    def tocsr(self, copy: bool = False) -> csr_array:
        """This matrix."""
        return self

    def __matmul__(self, x: Any) -> Any:
        if isinstance(x, sparray):
            return _scipy("products").matmul(self, x)
        op = CSR_RMATMUL if self._flipped else CSR_MATMUL
        data, columns, structure = self._arrays
        # `apply`, written out: building its key takes as long as a small product.
        key = op, data._spec, columns._spec, structure._spec, self._layout, getattr(x, "_spec", 0)
        if (runner := active().runners.get(key)) is None:
            if is_wrapped(x):
                return self @ x._array
            operands = data, columns, structure, x
            runner = active().learn(key, op, operands, {"layout": self._layout})
        return runner(data, columns, structure, x)

    def diagonal(self, k: int = 0) -> Array:
        """The ``k``-th diagonal, as a dense vector.

        >>> print(cw.sparse.csr_array(([5, 7], [0, 0], [0, 1, 2]), shape=(2, 2)).diagonal())
        [5 0]
        """
        k = -operator.index(k) if self._flipped else operator.index(k)
        rows, cols = self._layout.rows, self._layout.cols
        k = max(-rows, min(k, cols))
        return apply(CSR_DIAGONAL, *self._arrays, layout=self._layout, k=k)[max(-k, 0) : cols - k]

    def to_scipy(self) -> Any:
        """A copy as a ``scipy.sparse.csr_array``, with the entries in their order."""
        import scipy.sparse

        return scipy.sparse.csr_array(self._to_host(), shape=self.shape)

    def _to_host(self) -> tuple[HostArray, HostArray, HostArray]:
        if isinstance(self._values, Abstract):
            raise TraceError(
                "a traced sparse matrix has no values: convert it before, or leave out static=True"
            )
        data, columns, structure = map(to_numpy, self._arrays)
        parts = data, *csr.unpack(columns, structure, self._layout)
        return _transposed(*parts, self._layout.cols) if self._flipped else parts

    def __crosswire_flatten__(self) -> tuple[tuple[Array, ...], tuple[csr.Layout, bool]]:
        return self._arrays, (self._layout, self._flipped)

    @classmethod
    def __crosswire_unflatten__(
        cls, arrays: Sequence[Array], static: tuple[csr.Layout, bool]
    ) -> csr_array:
        self = object.__new__(cls)
        self._arrays, (self._layout, self._flipped), self._transpose = tuple(arrays), static, None
        self._values, self._lengths = arrays[0], static[0][:2]
        self._canonical = self._plain = None
        return self


def is_wrapped(x: Any) -> bool:
    """Whether this is a matrix with SciPy's older interface, which holds one of the arrays."""
    return isinstance(getattr(x, "_array", None), sparray)


def _parts(source: Any) -> tuple[tuple[Any, Any, Any], tuple[int, ...] | None] | None:
    """``(data, indices, indptr)`` and any shape, if the source has those or is SciPy's."""
    if is_wrapped(source):
        return None
    if isinstance(source, csr_array):
        data, indices, indptr = source._to_host()
        return (asarray(data, device=source.device), indices, indptr), source.shape
    if hasattr(source, "tocsr") and not isinstance(source, sparray):
        matrix = source.tocsr()
        return (matrix.data, matrix.indices, matrix.indptr), matrix.shape
    return (source, None) if isinstance(source, tuple) and len(source) == 3 else None


def _index_vector(name: str, given: Any) -> HostArray:
    host = to_numpy(given) if isinstance(given, Array) else np.asarray(given)
    if host.ndim != 1:
        raise ValueError(f"{name} must have one axis, not shape {host.shape}")
    if host.size and host.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integers, not {host.dtype}")
    return host if host.size else host.astype(np.int32)


def _checked_shape(shape: Any, indices: HostArray, indptr: HostArray) -> tuple[int, ...]:
    if shape is None:
        return max(len(indptr) - 1, 0), int(indices.max()) + 1 if indices.size else 0
    lengths = as_shape(shape)
    if len(lengths) != 2 or min(lengths) < 0 or max(lengths) >= 2**63:
        raise ValueError(f"a sparse matrix has two lengths from 0 to 2**63 - 1, not {lengths}")
    return lengths


def _transposed(
    data: HostArray, indices: HostArray, indptr: HostArray, cols: int
) -> tuple[HostArray, HostArray, HostArray]:
    # Sorting (column, position) as one number is stable, and far quicker than a stable argsort.
    count = max(len(data), 1)
    keys = np.ravel_multi_index((indices, np.arange(len(data))), (max(cols, 1), count))
    order = np.sort(keys) % count
    rows = np.repeat(np.arange(len(indptr) - 1, dtype=indptr.dtype), np.diff(indptr))
    ends = np.cumsum(np.bincount(indices, minlength=cols))
    return data[order], rows[order], np.concatenate([[0], ends])
