"""Eigenvalues of Hermitian matrices."""

from typing import NamedTuple

from crosswire.functions.casting import floating
from crosswire.ops.eigh import EIGH, EIGVALSH
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply, unary


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def eigh(x: Array, /) -> EighResult:
    """Ascending eigenvalues, and eigenvectors as columns, of each Hermitian matrix.

    Only the lower triangle is read. A matrix with a NaN or an infinity there gives NaN.

    >>> values, vectors = cw.linalg.eigh(cw.asarray([[2.0, 1.0], [1.0, 2.0]]))
    >>> print(values)
    [1. 3.]
    """
    return EighResult(*apply(EIGH, floating(x)))


def eigvalsh(x: Array, /) -> Array:
    """The eigenvalues of `eigh` alone.

    >>> print(cw.linalg.eigvalsh(cw.asarray([[2.0, 1.0], [1.0, 2.0]])))
    [1. 3.]
    """
    return unary(EIGVALSH, floating(x))
