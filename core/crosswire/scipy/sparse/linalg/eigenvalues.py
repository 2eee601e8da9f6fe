"""A few eigenvalues or singular values, by Lanczos's method with thick restarts."""

from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import cast
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.namespaces import in_scipy
from crosswire.scipy.sparse.linalg.operators import adjoint_of, device_of, multiplier
from crosswire.scipy.sparse.linalg.systems import extend, product, vector_of, working_dtype

_PREFERENCES: dict[str, Any] = {
    "LM": lambda w: np.argsort(-abs(w)),
    "SM": lambda w: np.argsort(abs(w)),
    "LA": lambda w: np.arange(len(w))[::-1],
    "SA": lambda w: np.arange(len(w)),
    "BE": lambda w: np.array([k // 2 if k % 2 else len(w) - 1 - k // 2 for k in range(len(w))]),
}
"""The places of ascending eigenvalues, from the most wanted to the least."""


class ArpackNoConvergence(RuntimeError):
    """The iterations ran out. It holds the pairs that have converged."""

    def __init__(self, message: str, eigenvalues: Array, eigenvectors: Array) -> None:
        super().__init__(message)
        self.eigenvalues, self.eigenvectors = eigenvalues, eigenvectors


def _lanczos(
    factors: tuple[Any, Any],
    k: int,
    which: str,
    v0: Any,
    ncv: Any,
    maxiter: Any,
    tol: float,
    rng: Any,
) -> tuple[Array, Array]:
    """Ascending eigenvalues of ``factors[1] @ factors[0]``, and their vectors."""
    n, device = factors[0].shape[1], cw.device(device_of(*factors, v0))
    dtype, maxiter = working_dtype(device, factors[0]), 10 * n if maxiter is None else maxiter
    ncv = min(max(2 * k + 1, 20) if ncv is None else ncv, n)
    if ncv <= k or maxiter <= 0:
        raise ValueError(f"ncv must exceed k and maxiter be positive, not {ncv}, {k} and {maxiter}")
    rng, eps = cnp.random.default_rng(0 if rng is None else rng, device=device), cw.finfo(dtype).eps

    def drawn() -> Array:
        return cast(rng.uniform(-1, 1, n), dtype)

    basis, kept = cw.zeros((ncv + 1, n), dtype=dtype, device=device), 0
    start = drawn() if v0 is None else cast(vector_of("v0", v0, n, device), dtype)
    if not (length := float(cw.linalg.vector_norm(start))) > 0:
        raise ValueError("v0 must be finite and not zero")
    basis[0], projected = start / length, np.zeros((ncv, ncv), np.result_type(dtype, float))
    for _ in range(maxiter):
        for j in range(kept, ncv):
            projected[: j + 1, j], below = extend(*factors, basis, j + 1)
            if below == 0 and j + 1 < n:  # The basis spans an invariant space: start on the rest.
                basis[j + 1] = 0
                extend(None, None, basis, j + 1, drawn())
        if not np.isfinite(projected).all():
            raise cw.LinAlgError("a product with the matrix is not finite")
        values, vectors = np.linalg.eigh(projected, "U")
        # Rounding leaves a residual of epsilon times the matrix's norm, whatever the eigenvalue.
        order, floor = _PREFERENCES[which](values), eps * abs(values).max()
        is_done = abs(below * vectors[-1]) <= np.maximum(tol * abs(values), floor)
        done = np.sort(order[:k][is_done[order[:k]]])
        found = cw.asarray(values[done].astype(dtypes.real_of(dtype)), device=device)
        found_vectors = (
            cw.asarray(vectors[:, done].T.astype(dtype), device=device) @ basis[:ncv]
        ).T
        if len(done) == k:
            return found, found_vectors
        best = order[: (kept := k + (ncv - k) // 3)]
        basis[:kept] = cw.asarray(vectors[:, best].T.astype(dtype), device=device) @ basis[:ncv]
        basis[kept] = basis[ncv]
        basis[kept + 1 :], projected[...] = 0, np.diag(np.pad(values[best], (0, ncv - kept)))
    message = f"{len(done)} of {k} eigenvectors have converged in {maxiter} restarts"
    raise ArpackNoConvergence(message, found, found_vectors)


def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = None,
) -> Any:
    """``k`` eigenvalues of a Hermitian matrix in ascending order, and their vectors.

    >>> A = cw.sparse.csr_array(cw.eye(30) * cw.arange(30))
    >>> print(cw.round(eigsh(A, 2, return_eigenvectors=False)))
    [28. 29.]
    """
    if any(each is not None for each in (M, sigma, Minv, OPinv)) or mode != "normal":
        args = A, k, M, sigma, which, v0, ncv, maxiter, tol, return_eigenvectors, Minv, OPinv, mode
        why, device = "Crosswire lacks sigma and M in eigsh", cw.device(device_of(*args))
        named = {} if rng is None else {"rng": rng}
        return in_scipy("sparse.linalg", "eigsh", why, device, args, named)
    A = multiplier(A, device_of(v0))
    if A.shape[0] != A.shape[1] or not 0 < k < A.shape[0] or which not in _PREFERENCES:
        raise ValueError(
            f"eigsh needs a square matrix, k between 0 and its size, and which among "
            f"{[*_PREFERENCES]}, not shape {A.shape}, k={k} and {which!r}"
        )
    values, vectors = _lanczos((A, None), k, which, v0, ncv, maxiter, tol, rng)
    return (values, vectors) if return_eigenvectors else values


def svds(
    A: Any,
    k: int = 6,
    ncv: int | None = None,
    tol: float = 0,
    which: str = "LM",
    v0: Any = None,
    maxiter: int | None = None,
    return_singular_vectors: Any = True,
    solver: str = "arpack",
    rng: Any = None,
    options: Any = None,
    *,
    random_state: Any = None,
) -> Any:
    """``k`` singular values in ascending order, and their vectors, from the smaller Gram matrix."""
    rng = random_state if rng is None else rng
    if solver != "arpack" or options is not None:
        args = A, k, ncv, tol, which, v0, maxiter, return_singular_vectors, solver, rng, options
        why, device = f"Crosswire lacks the solver {solver!r}", cw.device(device_of(A, v0))
        return in_scipy("sparse.linalg", "svds", why, device, args, {})
    A = multiplier(A, device_of(v0))
    wanted = return_singular_vectors
    if (
        not 0 < k < min(A.shape)
        or which not in ("LM", "SM")
        or wanted not in (True, False, "u", "vh")
    ):
        raise ValueError(
            f"svds needs k between 0 and {min(A.shape)}, which 'LM' or 'SM', and vectors True, "
            f"False, 'u' or 'vh', not {k}, {which!r} and {wanted!r}"
        )
    is_wide = A.shape[0] < A.shape[1]
    factors = (adjoint_of(A), A) if is_wide else (A, adjoint_of(A))
    _, space = _lanczos(factors, k, which, v0, ncv, maxiter, tol**2, rng)
    # The Gram matrix has lost the small values' digits, which this decomposition restores.
    long, values, turn = cw.linalg.svd(product(factors[0], space), full_matrices=False)
    long, values, short = long[:, ::-1], values[::-1], (space @ turn.conj().T)[:, ::-1]
    u, v = (short, long) if is_wide else (long, short)
    if not wanted:
        return values
    return None if wanted == "vh" else u, values, None if wanted == "u" else v.conj().T
