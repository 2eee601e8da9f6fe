"""Paige and Saunders's LSQR, on the bidiagonalisation of Golub and Kahan."""

import math
from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import cast
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.linalg.operators import adjoint_of, device_of, multiplier
from crosswire.scipy.sparse.linalg.systems import (
    over,
    product,
    squared_norm,
    vector_of,
    working_dtype,
)


@cw.jit
def _step(A: Any, adjoint: Any, damp: float, vectors: Any, numbers: Any, var: Array | None) -> Any:
    (x, u, v, w), (alpha, pivot, residual) = vectors, numbers
    u = product(A, v) - alpha * u
    beta = cw.sqrt(squared_norm(u))
    u = over(u, beta)
    v = product(adjoint, u) - beta * v
    alpha = cw.sqrt(squared_norm(v))
    v = over(v, alpha)
    # One rotation takes out the damping, and another the subdiagonal.
    damped = cw.hypot(pivot, damp)
    lost, residual = over(damp * residual, damped), over(pivot, damped) * residual
    rho = cw.hypot(damped, beta)
    cosine, sine = over(damped, rho), over(beta, rho)
    theta, phi, direction = sine * alpha, cosine * residual, over(w, rho)
    var = None if var is None else var + cw.real(direction * cw.conj(direction))
    facts = cw.stack(
        [alpha, beta, rho, theta, phi, sine, sine * residual, lost, squared_norm(direction)]
    )
    vectors = x + phi * direction, u, v, v - theta * direction
    return vectors, (alpha, -cosine * alpha, sine * residual), var, facts


class _SolutionNorm:
    """An estimate of the norm of x, by rotations that make the upper bidiagonal a lower one."""

    def __init__(self) -> None:
        self._cosine, self._sine, self._last, self._squares = -1.0, 0.0, 0.0, 0.0

    def after(self, rho: float, theta: float, phi: float) -> float:
        pivot, target = -self._cosine * rho, phi - self._sine * rho * self._last
        if not pivot:
            return math.sqrt(self._squares)
        estimate, length = (
            math.sqrt(self._squares + (target / pivot) ** 2),
            math.hypot(pivot, theta),
        )
        self._cosine, self._sine, self._last = pivot / length, theta / length, target / length
        self._squares += self._last**2
        return estimate


def lsqr(
    A: Any,
    b: Any,
    damp: float = 0.0,
    atol: float = 1e-6,
    btol: float = 1e-6,
    conlim: float = 1e8,
    iter_lim: int | None = None,
    show: bool = False,
    calc_var: bool = False,
    x0: Any = None,
) -> tuple[Any, ...]:
    """The least-squares solution, for a matrix of any shape, with SciPy's ten results."""
    if show:
        raise NotImplementedError("lsqr prints no log: leave out show=True")
    device = cw.device(device_of(A, b, x0))
    A = multiplier(A, device)
    (rows, cols), adjoint = A.shape, adjoint_of(A)
    b = vector_of("b", b, rows, device)
    b = cast(b, working_dtype(device, A, b))
    x = cw.zeros(cols, dtype=b.dtype, device=device)
    if x0 is not None:
        x[...] = vector_of("x0", x0, cols, device)
    u = b - product(A, x)
    u = over(u, first := cw.linalg.vector_norm(u))
    v = product(adjoint, u)
    v = over(v, second := cw.linalg.vector_norm(v))
    vectors, numbers = (x, u, v, v.copy()), (second, second.copy(), first)
    zeros = cw.zeros(cols, dtype=dtypes.real_of(b.dtype), device=device)
    var, eps = zeros if calc_var else None, cw.finfo(b.dtype).eps
    size, alpha, r1norm = float(cw.linalg.vector_norm(b)), float(second), float(first)
    r2norm, arnorm, solution_norm = r1norm, alpha * r1norm, _SolutionNorm()
    anorm = acond = xnorm = lost_squares = direction_squares = 0.0
    stop, count, limit = 0, 0, 2 * cols if iter_lim is None else iter_lim
    while (arnorm or count) and not stop and count < limit:
        vectors, numbers, var, facts = _step(A, adjoint, float(damp), vectors, numbers, var)
        new_alpha, beta, rho, theta, phi, sine, residual, lost, square = facts.tolist()
        anorm = math.hypot(anorm, alpha, beta, damp) if beta else anorm
        alpha, count = new_alpha, count + 1
        lost_squares, direction_squares = lost_squares + lost**2, direction_squares + square
        xnorm, acond = solution_norm.after(rho, theta, phi), anorm * math.sqrt(direction_squares)
        r2norm, arnorm = math.sqrt(residual**2 + lost_squares), alpha * abs(sine * phi)
        undamped = r2norm**2 - (damp * xnorm) ** 2
        r1norm = math.copysign(math.sqrt(abs(undamped)), undamped)
        reasons = [
            r2norm <= btol * size + atol * anorm * xnorm,
            arnorm <= atol * anorm * r2norm,
            0 < conlim <= acond,
            r2norm <= eps / 2 * (size + anorm * xnorm),
            arnorm <= eps / 2 * anorm * r2norm,
            acond * eps >= 2,
            count >= limit,
        ]
        stop = reasons.index(True) + 1 if any(reasons) else 0
    var = zeros if var is None else var
    return vectors[0], stop, count, r1norm, r2norm, anorm, acond, arnorm, xnorm, var
