"""SciPy's older interface, which is CuPy's only one: ``*`` is the matrix product, and every result
has two axes. Each matrix holds one of the immutable arrays, which does the work."""

import operator
from collections.abc import Callable
from functools import reduce, wraps
from importlib import import_module
from typing import Any, ClassVar

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.runtime.array import Array
from crosswire.scipy.sparse import building
from crosswire.scipy.sparse.formats import coo_array, csc_array, unwrapped, with_values
from crosswire.sparse import csr_array, sparray

_TOTALS = ("sum", "mean", "max", "min")
_OPERATORS = "add radd sub rsub truediv neg abs matmul rmatmul eq ne lt le gt ge bool setitem"


class spmatrix:
    """The base of `csr_matrix`, `csc_matrix` and `coo_matrix`, which take what the arrays do.

    >>> A = csr_matrix([[1, 2], [0, 1]])
    >>> print((A * A).sum(axis=0))
    [[1 5]]
    """

    __array_ufunc__ = None
    _kind: ClassVar[Callable[..., sparray]]

    def __init__(self, source: Any, /, *args: Any, **kwargs: Any) -> None:
        self._array: Any = type(self)._kind(unwrapped(source), *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"a {type(self).__name__} has no attribute {name!r}")
        found = getattr(self._array, name)
        if not callable(found):
            return _as_matrix(found)
        return _keeping_axes(found) if name in _TOTALS else _on_matrices(found)

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "_array":
            raise TypeError(f"the {name} of a sparse matrix cannot be changed: build a new matrix")
        super().__setattr__(name, value)

    def __mul__(self, other: Any) -> Any:
        if not np.ndim(unwrapped(other)):
            return _as_matrix(self._array * other)
        return _as_matrix(self._array @ self._beside(other))

    def __rmul__(self, other: Any) -> Any:
        return self * other if not np.ndim(other) else _as_matrix(self._beside(other) @ self._array)

    dot = __mul__

    def _beside(self, other: Any) -> Any:
        is_dense = isinstance(other, np.ndarray | list | tuple)
        return cw.asarray(other, device=self.device) if is_dense else unwrapped(other)

    def __pow__(self, power: int) -> Any:
        if self.shape[0] != self.shape[1]:
            raise TypeError(f"only a square matrix has powers, not one of shape {self.shape}")
        if not isinstance(power, int | np.integer) or power < 0:
            raise ValueError(f"the power of a matrix is an integer that is at least 0, not {power}")
        with cw.use(self.device):
            factors = [self._array] * power or [building.eye_array(self.shape[0], dtype=self.dtype)]
        return _as_matrix(reduce(operator.matmul, factors))

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key, slice(None))
        if not all(map(_is_position, parts)):
            has_slice = slice in map(type, parts)
            parts = tuple([[int(x)] if has_slice and _is_position(x) else x for x in parts])
        found = self._array[parts]
        if isinstance(found, Array) and found.ndim == 1:
            return found[None] if all(map(np.ndim, parts)) else _as_line(found, parts)
        return _as_matrix(found)

    def getrow(self, i: int) -> Any:
        return self[i, :]

    def getcol(self, j: int) -> Any:
        return self[:, j]

    def getnnz(self, axis: int | None = None) -> Any:
        ones = with_values(self._array, cw.ones_like(self._array._values, dtype=cw.int64))
        return self.nnz if axis is None else ones.sum(axis)

    def sum_duplicates(self) -> None:
        self._array = self._array.canonical()

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        self._array = self._array.canonical(keep_zeros=False)

    def to_scipy(self) -> Any:
        """A copy as SciPy's matrix of the same format."""
        return getattr(import_module("scipy.sparse"), type(self).__name__)(self._array.to_scipy())

    def __repr__(self) -> str:
        return repr(self._array).replace("_array", "_matrix", 1)


class csr_matrix(spmatrix):
    _kind = csr_array


class csc_matrix(spmatrix):
    _kind = csc_array


class coo_matrix(spmatrix):
    _kind = coo_array


_CLASSES = {"csr": csr_matrix, "csc": csc_matrix, "coo": coo_matrix}


def _as_matrix(result: Any) -> Any:
    if not isinstance(result, sparray):
        return result
    matrix: spmatrix = object.__new__(_CLASSES[result.format])
    matrix._array = result
    return matrix


def _is_position(part: Any) -> bool:
    return not isinstance(part, slice) and part is not ... and not np.ndim(part)


def _as_line(elements: Array, parts: tuple[Any, ...]) -> Any:
    """A position beside a vector of them gives a sparse row or column."""
    return csr_matrix(elements[:, None] if np.ndim(parts[0]) else elements[None])


def _on_matrices(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of arrays as one of matrices."""
    return lambda *args, **kwargs: _as_matrix(function(*map(unwrapped, args), **kwargs))


def _keeping_axes(total: Callable[..., Array]) -> Callable[..., Array]:
    def method(axis: Any = None, *args: Any, **kwargs: Any) -> Array:
        found = total(axis, *args, **kwargs)
        return cnp.expand_dims(found, axis) if found.ndim else found

    return method


for _name in _OPERATORS.split():
    _method = _on_matrices(lambda a, *args, name=f"__{_name}__": getattr(a, name)(*args))
    setattr(spmatrix, f"__{_name}__", _method)
spmatrix.__hash__ = None  # type: ignore[assignment]


def _holds_an_array(value: Any) -> bool:
    """Whether one of these blocks is a sparse array, of ours or of SciPy's."""
    if isinstance(value, list | tuple):
        return any(map(_holds_an_array, value))
    return hasattr(value, "tocsr") and type(value).__name__.endswith("_array")


def of_either_kind(function: Callable[..., Any]) -> Callable[..., Any]:
    """As in SciPy, its result is a matrix unless it is given a sparse array."""

    @wraps(function)
    def either(*args: Any, **kwargs: Any) -> Any:
        args = tuple([[*x] if hasattr(x, "__next__") else x for x in args])
        result = function(*args, **kwargs)
        return result if _holds_an_array([*args, *kwargs.values()]) else _as_matrix(result)

    return either


bmat = of_either_kind(building.block_array)


def isspmatrix(x: Any) -> bool:
    """Whether this is one of Crosswire's matrices with the older interface."""
    return isinstance(x, spmatrix)


def diags(
    diagonals: Any, offsets: Any = 0, shape: Any = None, format: Any = None, dtype: Any = None
) -> Any:
    """`diags_array` as a matrix."""
    options = {"offsets": offsets, "shape": shape, "format": format, "dtype": dtype}
    return _as_matrix(building.diags_array(diagonals, **options))


def spdiags(data: Any, diags: Any, m: Any = None, n: Any = None, format: Any = None) -> Any:
    """A matrix from diagonals in which each element stands at the position of its column."""
    data, offsets = cnp.atleast_2d(data), np.atleast_1d(diags).tolist()
    shape = (data.shape[1],) * 2 if m is None else m if n is None else (m, n)
    if len(offsets) != len(data):
        raise ValueError(f"{len(data)} diagonals need as many offsets, not {offsets}")
    data = cw.pad(data, ((0, 0), (0, max(shape[1] - data.shape[1], 0))))
    inside = [(k, row) for k, row in zip(offsets, data, strict=True) if -shape[0] < k < shape[1]]
    lines, offsets = [row[max(k, 0) :] for k, row in inside], [k for k, _ in inside]
    options = {"shape": shape, "format": format, "dtype": data.dtype}
    return _as_matrix(building.diags_array(lines, offsets=offsets, **options))


def eye(m: int, n: int | None = None, k: int = 0, dtype: Any = float, format: Any = None) -> Any:
    """`eye_array` as a matrix."""
    return _as_matrix(building.eye_array(m, n, k=k, dtype=dtype, format=format))


def identity(n: int, dtype: Any = float, format: Any = None) -> Any:
    """A square `eye`."""
    return eye(n, dtype=dtype, format=format)


def random(
    m: int,
    n: int,
    density: float = 0.01,
    format: Any = "coo",
    dtype: Any = None,
    rng: Any = None,
    data_rvs: Any = None,
    *,
    random_state: Any = None,
) -> Any:
    """`random_array` as a matrix."""
    made = building.random_array(
        (m, n),
        density=density,
        format=format,
        dtype=dtype,
        rng=random_state if rng is None else rng,
        data_sampler=data_rvs and (lambda size: data_rvs(size)),
    )
    return _as_matrix(made)


rand = random
