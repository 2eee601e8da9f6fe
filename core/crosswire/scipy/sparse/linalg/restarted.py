"""Restarted GMRES. The basis is on the device, and its small Hessenberg matrix on the host."""

import math
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.linalg.systems import extend, product, system, threshold


def _norm(x: Array) -> float:
    return float(cw.linalg.vector_norm(x))


class _Projection:
    """The least-squares problem in the basis, which rotations keep triangular."""

    def __init__(self, size: float, most: int, dtype: Any) -> None:
        self._triangle, self._target = np.zeros((most, most), np.result_type(dtype, float)), [size]
        self._rotations: list[tuple[Any, float]] = []

    def add(self, column: Any, below: float) -> float:
        """Take a column of the Hessenberg matrix, and give the norm of the residual."""
        column = column.tolist()
        for k, (cosine, sine) in enumerate(self._rotations):
            a, b = column[k : k + 2]
            column[k : k + 2] = cosine.conjugate() * a + sine * b, cosine * b - sine * a
        length = math.hypot(abs(column[-1]), below)
        cosine, sine = (column[-1] / length, below / length) if length else (0.0, 1.0)
        self._rotations.append((cosine, sine))
        self._triangle[: len(column), len(column) - 1] = [*column[:-1], length]
        self._target[-1:] = cosine.conjugate() * self._target[-1], -sine * self._target[-1]
        return abs(self._target[-1])

    def solution(self) -> Any:
        count = len(self._rotations)
        count -= self._triangle[count - 1, count - 1] == 0  # The matrix is singular.
        return np.linalg.solve(self._triangle[:count, :count], self._target[:count])


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
    callback_type: str | None = None,
) -> tuple[Array, int]:
    """The generalised minimum residual method, for any square matrix. ``M`` acts from the left."""
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(f"callback_type is 'x', 'pr_norm' or 'legacy', not {callback_type!r}")
    reports = None if callback is None else callback_type or "legacy"
    A, M, x, b = system(A, M, x0, b)
    goal, size = threshold(b, rtol, atol)
    if size == 0:
        return cw.zeros_like(b), 0
    restart = min(20 if restart is None else restart, len(b))
    maxiter = 10 * len(b) if maxiter is None else maxiter
    basis = cw.empty((restart + 1, len(b)), dtype=b.dtype, device=b.device)
    # A cycle sees the preconditioned residual, so its goal is adjusted by how the true one did.
    inner_goal, caution = _norm(product(M, b)) * min(1, goal / size), 1.0
    residual, steps = _norm(r := b - product(A, x)), 0
    if residual < goal or residual == 0:
        return x, 0
    for _ in range(maxiter):
        z = product(M, r)
        basis[0], basis[1:] = z / (estimate := _norm(z)), 0
        projection, is_over = _Projection(estimate, restart, b.dtype), False
        for count in range(1, restart + 1):
            column, below = extend(A, M, basis, count)
            estimate, steps = projection.add(column, below), steps + 1
            if reports in ("legacy", "pr_norm"):
                callback(estimate / size)
            is_over = below == 0 or (reports == "legacy" and steps == maxiter)
            if is_over or estimate <= inner_goal:
                break
        weights = cw.asarray(projection.solution().astype(b.dtype), device=b.device)
        x = x + weights @ basis[: len(weights)]
        residual = _norm(r := b - product(A, x))
        if reports == "x":
            callback(x)
        if residual <= goal or is_over or math.isnan(residual):
            break
        met = estimate <= inner_goal
        caution = max(cw.finfo(b.dtype).eps, caution / 4) if met else min(1, 1.5 * caution)
        inner_goal = estimate * min(caution, goal / residual)
    return x, 0 if residual <= goal else maxiter
