"""Matrices that are known only by their products."""

from __future__ import annotations

import functools
import operator
from importlib import import_module
from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import array
from crosswire.ops.checks import as_shape
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.formats import issparse, to_csr, unwrapped
from crosswire.sparse import sparray


class LinearOperator:
    """A matrix given by functions of arrays, or by a subclass's ``_matvec`` or ``_matmat``.

    >>> shift = LinearOperator((3, 3), matvec=lambda x: cw.roll(x, 1), dtype=cw.int64)
    >>> print((2 * shift) @ cw.asarray([1, 2, 3]))
    [6 2 4]
    """

    ndim = 2
    __array_ufunc__ = None
    device: Any = None
    """That of the matrices that it is made of, if any."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(_Functions if cls is LinearOperator else cls)

    def __init__(self, dtype: Any, shape: Any) -> None:
        self.dtype: Any = None if dtype is None else np.dtype(dtype)
        self.shape = as_shape(shape)
        if len(self.shape) != 2 or min(self.shape) < 0:
            raise ValueError(f"an operator has two lengths that are not negative, not {shape}")

    def _has(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(LinearOperator, name)

    def _matvec(self, x: Array) -> Array:
        if not self._has("_matmat"):
            raise NotImplementedError(f"{type(self).__name__} needs _matvec or _matmat")
        return self.matmat(cw.reshape(x, (-1, 1)))

    def _matmat(self, X: Array) -> Array:
        return cw.stack([self.matvec(column) for column in X.T], axis=1)

    def _rmatvec(self, x: Array) -> Array:
        if self._has("_adjoint"):
            return self.H.matvec(x)
        if self._has("_rmatmat"):
            return self.rmatmat(cw.reshape(x, (-1, 1)))
        raise NotImplementedError("this operator has no rmatvec, so it has no adjoint")

    def _rmatmat(self, X: Array) -> Array:
        if self._has("_adjoint"):
            return self.H.matmat(X)
        return cw.stack([self.rmatvec(column) for column in X.T], axis=1)

    def _adjoint(self) -> LinearOperator:
        return self._derived(self.rmatvec, self.matvec, self.rmatmat, self.matmat, flip=True)

    def _transpose(self) -> LinearOperator:
        def conjugated(product: Any) -> Any:
            return lambda x: product(x.conj()).conj()

        products = self.rmatvec, self.matvec, self.rmatmat, self.matmat
        return self._derived(*map(conjugated, products), flip=True)

    def _derived(self, *products: Any, flip: bool) -> LinearOperator:
        matvec, rmatvec, matmat, rmatmat = products
        made = _Functions(self.shape[:: -1 if flip else 1], matvec, rmatvec, matmat, ..., rmatmat)
        made.dtype, made.device = self.dtype, self.device
        return made

    def _of_vector(self, product: Any, x: Any, rows: int, cols: int) -> Array:
        x = array(x, self.device)
        if x.shape not in ((cols,), (cols, 1)):
            raise ValueError(f"{self} cannot multiply a vector of shape {x.shape}")
        return cw.reshape(array(product(x), x.device), (rows, *x.shape[1:]))

    def _of_matrix(self, product: Any, X: Any, cols: int) -> Array:
        X = array(X, self.device)
        if X.ndim != 2 or len(X) != cols:
            raise ValueError(f"{self} cannot multiply a matrix of shape {X.shape}")
        return array(product(X), X.device)

    def matvec(self, x: Any) -> Array:
        return self._of_vector(self._matvec, x, *self.shape)

    def rmatvec(self, x: Any) -> Array:
        return self._of_vector(self._rmatvec, x, *self.shape[::-1])

    def matmat(self, X: Any) -> Array:
        return self._of_matrix(self._matmat, X, self.shape[1])

    def rmatmat(self, X: Any) -> Array:
        return self._of_matrix(self._rmatmat, X, self.shape[0])

    def adjoint(self) -> LinearOperator:
        return self._adjoint()

    def transpose(self) -> LinearOperator:
        return self._transpose()

    H, T = property(adjoint), property(transpose)

    def dot(self, x: Any) -> Any:
        if isinstance(x, LinearOperator) or issparse(x):
            right = aslinearoperator(x)
            if self.shape[1] != right.shape[0]:
                raise ValueError(f"{self} cannot multiply {right}")
            shape = self.shape[0], right.shape[1]
            return _combined(
                shape, lambda v: self @ (right @ v), lambda v: right.H @ (self.H @ v), self, right
            )
        if not np.ndim(x):
            return _combined(
                self.shape, lambda v: x * (self @ v), lambda v: cnp.conj(x) * (self.H @ v), self, x
            )
        is_vector = np.ndim(x) == 1 or np.shape(x)[1] == 1
        return self.matvec(x) if is_vector else self.matmat(x)

    __call__ = __mul__ = dot

    def __matmul__(self, x: Any) -> Any:
        return self.dot(_not_a_number(x))

    def __rmul__(self, x: Any) -> Any:
        return self.T.dot(array(x, self.device).T).T if np.ndim(x) else self.dot(x)

    def __rmatmul__(self, x: Any) -> Any:
        return self.__rmul__(_not_a_number(x))

    def __truediv__(self, x: Any) -> Any:
        if np.ndim(x):
            raise ValueError("an operator can only be divided by a number")
        return self.dot(1 / x)

    def __neg__(self) -> Any:
        return self.dot(-1)

    def __add__(self, other: Any) -> Any:
        if not isinstance(other, LinearOperator):
            return NotImplemented
        if self.shape != other.shape:
            raise ValueError(f"{self} and {other} cannot be added")
        return _combined(
            self.shape,
            lambda v: self @ v + other @ v,
            lambda v: self.H @ v + other.H @ v,
            self,
            other,
        )

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __pow__(self, n: int) -> Any:
        if self.shape[0] != self.shape[1] or operator.index(n) < 0:
            raise ValueError(f"a power needs a square operator and a count, not {self} and {n}")

        def repeated(factor: Any, v: Array) -> Array:
            return functools.reduce(lambda x, _: factor @ x, range(n), v)

        return _combined(
            self.shape, lambda v: repeated(self, v), lambda v: repeated(self.H, v), self
        )

    def to_scipy(self) -> Any:
        """SciPy's operator, which copies each vector to the device and back."""
        device = cw.device(self.device)

        def through(product: Any) -> Any:
            return lambda x: cw.to_numpy(product(cw.asarray(x, device=device, copy=True)))

        theirs = import_module("scipy.sparse.linalg").LinearOperator
        return theirs(self.shape, through(self.matvec), through(self.rmatvec), dtype=self.dtype)

    def __repr__(self) -> str:
        return f"<{self.shape[0]}x{self.shape[1]} LinearOperator with dtype={self.dtype}>"


class _Functions(LinearOperator):
    """A ``dtype`` of None is found by a product, and one of ``...`` is left for the caller."""

    def __init__(
        self,
        shape: Any,
        matvec: Any,
        rmatvec: Any = None,
        matmat: Any = None,
        dtype: Any = None,
        rmatmat: Any = None,
    ) -> None:
        super().__init__(None if dtype is ... else dtype, shape)
        given = {"_matvec": matvec, "_rmatvec": rmatvec, "_matmat": matmat, "_rmatmat": rmatmat}
        vars(self).update({name: f for name, f in given.items() if f is not None})
        if dtype is None:
            self.dtype = self.matvec(cw.zeros(self.shape[1], dtype=cw.int8)).dtype

    def _has(self, name: str) -> bool:
        return name in vars(self)


def _not_a_number(x: Any) -> Any:
    if not getattr(x, "ndim", None) and not np.ndim(x):
        raise ValueError("an operator is multiplied by a number with *, not with @")
    return x


def _combined(shape: Any, product: Any, adjoint: Any, *parts: Any) -> LinearOperator:
    made = _Functions(shape, product, adjoint, product, ..., adjoint)
    kinds = [getattr(part, "dtype", part) for part in parts]
    made.dtype = None if any(kind is None for kind in kinds) else np.result_type(*kinds)
    made.device = device_of(*parts)
    return made


def device_of(*values: Any) -> Any:
    """That of the first array, matrix or operator that has one, or else None."""
    kinds = Array | sparray | LinearOperator
    return next(
        (x.device for x in map(unwrapped, values) if isinstance(x, kinds) and x.device), None
    )


def multiplier(A: Any, device: Any = None) -> Any:
    """A as a CSR matrix or a dense one, whose steps need no Python, or else as an operator."""
    if isinstance(A, LinearOperator):
        return A
    if hasattr(A, "tocsr"):
        return to_csr(A, device=None if issparse(A) else device)
    if hasattr(A, "matvec"):
        if type(A).__module__.startswith("scipy."):
            raise TypeError("SciPy's LinearOperator works on the host: use crosswire.scipy's")
        optional = [getattr(A, name, None) for name in ("rmatvec", "matmat", "dtype", "rmatmat")]
        return _Functions(A.shape, A.matvec, *optional)
    if np.ndim(A) not in (1, 2):
        raise TypeError(f"this {type(A).__name__} is no matrix or operator")
    return cnp.atleast_2d(array(A, device))


def adjoint_of(A: Any) -> Any:
    """Of a `multiplier`."""
    return A.H if isinstance(A, LinearOperator) else A.T.conj()


def aslinearoperator(A: Any) -> LinearOperator:
    """A dense or sparse matrix, or an object with ``shape`` and ``matvec``, as an operator."""
    if isinstance(matrix := multiplier(A), LinearOperator):
        return matrix
    return _combined(
        matrix.shape, lambda x: matrix @ x, lambda x: (matrix.T @ x.conj()).conj(), matrix
    )
