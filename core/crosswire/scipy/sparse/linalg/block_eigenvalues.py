"""Knyazev's LOBPCG. Its shapes never change, so that every iteration is the same plan.

A block is a stack of vectors as rows, beside their products with A and, if there is one, with B.
Directions that have become dependent are given no weight, in place of being dropped.
"""

import math
import warnings
from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import array, cast
from crosswire.runtime.array import Array
from crosswire.schedule.static.data import trust
from crosswire.scipy.sparse.linalg.operators import LinearOperator, device_of, multiplier
from crosswire.scipy.sparse.linalg.systems import over, product, working_dtype

_DEPENDENT_BELOW = 0.7
"""The power of epsilon under which an eigenvalue of the scaled Gram matrix counts as 0."""


def _times(A: Any, rows: Array) -> Array:
    return product(A, rows.T).T


def _inner(a: Array, b: Array) -> Array:
    return cw.conj(a) @ b.T


def _block(A: Any, B: Any, rows: Array) -> list[Array]:
    return [rows, _times(A, rows)] if B is None else [rows, _times(A, rows), _times(B, rows)]


def _weighted(block: list[Array]) -> Array:
    """The products with B."""
    return block[2] if len(block) == 3 else block[0]


def _ritz(block: list[Array], count: int, sign: float) -> tuple[Array, Array, Array]:
    """The ``count`` least values of ``sign * A`` in the span, their weights, and its rank."""
    gram = _inner(block[0], _weighted(block))
    lengths = cw.sqrt(cw.real(cw.linalg.diagonal(gram)))
    spread, axes = cw.linalg.eigh(over(over(gram, lengths), lengths[:, None]))
    is_kept = spread > cw.finfo(gram.dtype).eps ** _DEPENDENT_BELOW
    axes = over(axes, lengths[:, None]) * cw.where(is_kept, 1 / cw.sqrt(spread), 0)
    small = sign * (cw.conj(axes.T) @ _inner(block[0], block[1]) @ axes)
    beyond = cw.where(is_kept, 0, 2 * cw.linalg.matrix_norm(small) + cw.all(small == 0))
    identity = cw.eye(len(small), dtype=small.dtype, device=small.device)
    values, vectors = cw.linalg.eigh((small + cw.conj(small.T)) / 2 + identity * beyond)
    return sign * values[:count], (axes @ vectors[:, :count]).T, cw.sum(is_kept)


def _residuals(x: list[Array], values: Array) -> tuple[Array, Array]:
    rows = x[1] - values[:, None] * _weighted(x)
    return rows, cw.linalg.vector_norm(rows, axis=1)


def _constrained(rows: Array, Y: Any) -> Array:
    """``Y`` is None, or vectors beside their duals."""
    return rows if Y is None else rows - _inner(Y[1], rows).T @ Y[0]


trust([_times, _inner, _block, _weighted, _ritz, _residuals, _constrained])


@cw.jit
def _step(A: Any, B: Any, M: Any, Y: Any, sign: float, tol: float, state: Any) -> Any:
    x, p, values, r, norms = state
    is_active = (norms > tol)[:, None]
    w = _constrained(_constrained(_times(M, cw.where(is_active, r, 0)), Y), (x[0], _weighted(x)))
    searched = [
        cw.concat([own, new, cw.where(is_active, old, 0)])
        for own, new, old in zip(x, _block(A, B, w), p, strict=True)
    ]
    count = len(values)
    values, weights, _ = _ritz(searched, count, sign)
    p = [weights[:, count:] @ each[count:] for each in searched]
    x = [weights[:, :count] @ own + moved for own, moved in zip(x, p, strict=True)]
    return x, p, values, *_residuals(x, values)


def _start(A: Any, B: Any, rows: Array, sign: float) -> Any:
    block = _block(A, B, rows)
    values, weights, rank = _ritz(block, len(rows), sign)
    if rank < len(rows):
        raise ValueError("lobpcg needs finite, independent columns in X and a positive definite B")
    x = [weights @ each for each in block]
    return x, [cw.zeros_like(each) for each in x], values, *_residuals(x, values)


def _of_blocks(A: Any, X: Array) -> Any:
    if A is None or not callable(A) or isinstance(A, LinearOperator):
        matrix = None if A is None else multiplier(A, X.device)
    else:
        matrix = LinearOperator(shape=(len(X),) * 2, matvec=None, matmat=A, dtype=X.dtype)  # type: ignore[call-arg]
    if matrix is not None and matrix.shape != (len(X),) * 2:
        raise ValueError(f"a matrix of shape {matrix.shape} does not fit X of shape {X.shape}")
    return matrix


def lobpcg(
    A: Any,
    X: Any,
    B: Any = None,
    M: Any = None,
    Y: Any = None,
    tol: float | None = None,
    maxiter: int | None = None,
    largest: bool = True,
    verbosityLevel: int = 0,
    retLambdaHistory: bool = False,
    retResidualNormsHistory: bool = False,
    restartControl: int = 20,
) -> tuple[Any, ...]:
    """The extreme eigenvalues of a Hermitian ``A x = λ B x``, from guesses in ``X``."""
    if verbosityLevel or restartControl != 20:
        raise NotImplementedError("lobpcg has no verbosityLevel and no restartControl")
    X = array(X, device_of(A, X, B, M, Y))
    if X.ndim != 2 or not 0 < X.shape[1] <= len(X):
        raise ValueError(f"X must be a matrix with a column for each eigenvalue, not {X.shape}")
    A, B, M = (_of_blocks(each, X) for each in (A, B, M))
    X = cast(X, working_dtype(X.device, X, A))
    if Y is not None:
        rows = cast(array(Y, X.device), X.dtype).T
        weighted = _times(B, rows)
        Y = rows, cw.linalg.solve(_inner(rows, weighted).T, weighted)
    if tol is None or tol <= 0:
        tol = math.sqrt(cw.finfo(X.dtype).eps) * len(X)
    sign, maxiter = -1.0 if largest else 1.0, 20 if maxiter is None else maxiter
    state = _start(A, B, _constrained(X.T, Y), sign)
    history = [(state[2], state[4])]
    while float(cw.max(state[4])) > tol and len(history) <= maxiter + 1:
        state = _step(A, B, M, Y, sign, float(tol), state)
        history.append((state[2], state[4]))
    # The products have drifted with each step, so the answer is taken from new ones.
    x, _, values, _, norms = _start(A, B, state[0][0], sign)
    if not (worst := float(cw.max(norms))) <= tol:
        message = f"lobpcg stopped after {len(history) - 1} iterations at a residual of {worst:.3g}"
        warnings.warn(f"{message}, above tol={tol:.3g}", UserWarning, stacklevel=2)
    histories = zip(*history, (values, norms), strict=True)
    wanted = retLambdaHistory, retResidualNormsHistory
    return values, x[0].T, *[list(h) for h, asked in zip(histories, wanted, strict=True) if asked]
