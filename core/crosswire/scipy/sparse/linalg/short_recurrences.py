"""The Krylov solvers that keep a few vectors. A step is one plan, and the host reads one result."""

import math
from typing import Any, NamedTuple

import crosswire as cw
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.sparse.linalg.systems import over, product, squared_norm, system, threshold

RHO_BREAKDOWN, OMEGA_BREAKDOWN = -10, -11


@cw.jit
def _cg_step(A: Any, M: Any, x: Array, r: Array, p: Array, rho: Array, square: Array) -> Any:
    z = product(M, r)
    new_rho = square if M is None else cw.vecdot(r, z)
    p = z + (new_rho / rho) * p
    q = product(A, p)
    alpha = new_rho / cw.vecdot(p, q)
    r = r - alpha * q
    return x + alpha * p, r, p, new_rho, squared_norm(r)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
) -> tuple[Array, int]:
    """Conjugate gradients, for a Hermitian, positive definite matrix.

    >>> x, info = cg(cw.asarray([[2.0, 0.0], [0.0, 4.0]]), cw.asarray([2.0, 2.0]))
    >>> print(cw.round(x * 10), info)
    [10.  5.] 0
    """
    A, M, x, b = system(A, M, x0, b)
    goal, size = threshold(b, rtol, atol)
    if size == 0:
        return cw.zeros_like(b), 0
    r, maxiter = b - product(A, x), 10 * len(b) if maxiter is None else maxiter
    square = squared_norm(r)
    p, rho = cw.zeros_like(r), cw.ones_like(square, dtype=None if M is None else r.dtype)
    for _ in range(maxiter):
        if _is_within(float(square), goal):
            return x, 0
        x, r, p, rho, square = _cg_step(A, M, x, r, p, rho, square)
        if callback:
            callback(x)
    return x, maxiter


def _is_within(square: float, goal: float) -> bool:
    return square == 0 or math.sqrt(square) < goal


class _Stabilized(NamedTuple):
    x: Array
    r: Array
    p: Array
    rho: Array


@cw.jit
def _bicgstab_step(A: Any, M: Any, shadow: Array, goal: float, state: _Stabilized) -> Any:
    x, r, p, rho = state
    y = product(M, p)
    v = product(A, y)
    overlap = cw.vecdot(shadow, v)
    alpha = rho / overlap
    s = r - alpha * v
    z = product(M, s)
    t = product(A, z)
    half = squared_norm(s)
    omega = cw.where(cw.sqrt(half) < goal, 0, over(cw.vecdot(t, s), squared_norm(t)))
    r = s - omega * t
    new_rho = cw.vecdot(shadow, r)
    p = r + (new_rho / rho) * (alpha / omega) * (p - omega * v)
    facts = cw.stack([squared_norm(r), half, cw.abs(new_rho), cw.abs(omega), cw.abs(overlap)])
    return (x + alpha * y + omega * z, r, p, new_rho), facts


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
) -> tuple[Array, int]:
    """Stabilised biconjugate gradients, for any square matrix."""
    A, M, x, b = system(A, M, x0, b)
    goal, size = threshold(b, rtol, atol)
    if size == 0:
        return cw.zeros_like(b), 0
    shadow, maxiter = b - product(A, x), 10 * len(b) if maxiter is None else maxiter
    state = _Stabilized(x, shadow.copy(), shadow.copy(), cw.vecdot(shadow, shadow))
    rho = square = float(cw.abs(state.rho))
    # SciPy compares rho with a constant, and so gives up on a system that is only small in scale.
    omega, least = 1.0, cw.finfo(b.dtype).eps ** 2
    least_rho = least * min(rho, 1)
    for _ in range(maxiter):
        if _is_within(square, goal):
            return state.x, 0
        if rho < least_rho or omega < least:
            return state.x, RHO_BREAKDOWN if rho < least_rho else OMEGA_BREAKDOWN
        new, facts = _bicgstab_step(A, M, shadow, goal, state)
        square, half, rho, omega, overlap = facts.tolist()
        if overlap == 0:
            return state.x, OMEGA_BREAKDOWN
        state = _Stabilized(*new)
        if _is_within(half, goal):
            return state.x, 0
        if callback:
            callback(state.x)
    return state.x, maxiter


@cw.jit
def _minres_step(A: Any, M: Any, shift: float, vectors: Any, numbers: Any) -> Any:
    """A step of Lanczos, and the rotation that keeps its tridiagonal matrix triangular."""
    x, older, old, y, w_older, w_old = vectors
    old_beta, beta, cosine, sine, lower, farthest, residual = numbers
    v = y * (1 / beta)
    r = product(A, v) - shift * v - (beta / old_beta) * older
    alpha = cw.real(cw.vecdot(v, r))
    r = r - (alpha / beta) * old
    y = product(M, r)
    square = cw.real(cw.vecdot(r, y))
    new_beta = cw.sqrt(square)
    upper, pivot = cosine * lower + sine * alpha, sine * lower - cosine * alpha
    gamma = cw.hypot(pivot, new_beta)
    w = over(v - farthest * w_older - upper * w_old, gamma)
    lower, farthest = -cosine * new_beta, sine * new_beta
    cosine, sine = over(pivot, gamma), over(new_beta, gamma)
    x, residual = x + (cosine * residual) * w, sine * residual
    facts = cw.stack([square, alpha, gamma, cw.hypot(pivot, lower), residual, squared_norm(x)])
    return (
        (x, old, r, y, w_old, w),
        (beta, new_beta, cosine, sine, lower, farthest, residual),
        facts,
    )


def _require_symmetric(name: str, A: Any, x: Array) -> None:
    once = product(A, x)
    ours, theirs = float(squared_norm(once)), complex(cw.vecdot(x, product(A, once)))
    if abs(ours - theirs) > ours * cw.finfo(x.dtype).eps ** (1 / 3):
        raise ValueError(f"minres needs a symmetric {name}")


def minres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    shift: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
    callback: Any = None,
    show: bool = False,
    check: bool = False,
) -> tuple[Array, int]:
    """Paige and Saunders's minimum residual method, for a symmetric matrix, less ``shift``."""
    if show:
        raise NotImplementedError("minres prints no log: pass a callback in place of show=True")
    A, M, x, b = system(A, M, x0, b)
    r = b - product(A, x) + shift * x
    y = product(M, r)
    square, eps = float(cw.real(cw.vecdot(r, y))), cw.finfo(b.dtype).eps
    if square < 0:
        raise ValueError("minres needs a positive definite preconditioner")
    if square == 0 or not cw.any(b):
        return x if square == 0 else cw.zeros_like(b), 0
    if check:
        _require_symmetric("matrix", A, y)
        _require_symmetric("preconditioner", M, y)
    beta = first = math.sqrt(square)
    vectors = x, cw.zeros_like(x), r, y, cw.zeros_like(x), cw.zeros_like(x)
    kind, maxiter = dtypes.real_of(b.dtype), 5 * len(b) if maxiter is None else maxiter
    numbers = tuple(
        cw.asarray(n, dtype=kind, device=b.device) for n in (1, beta, -1, 0, 0, 0, beta)
    )
    squares, gammas, goal = 0.0, (math.inf, 0.0), max(rtol, eps / 2)
    for _ in range(maxiter):
        vectors, numbers, facts = _minres_step(A, M, float(shift), vectors, numbers)
        new_square, alpha, gamma, slope, residual, x_square = facts.tolist()
        if new_square < 0:
            raise ValueError(
                "minres needs a symmetric matrix and a positive definite preconditioner"
            )
        if callback:
            callback(vectors[0])
        squares, square = squares + alpha**2 + square + new_square, new_square
        gammas = min(gammas[0], gamma), max(gammas[1], gamma)
        reach = math.sqrt(squares * x_square)
        is_solved = residual <= goal * reach or slope <= goal * math.sqrt(squares)
        if is_solved or gammas[1] * eps >= 0.1 * gammas[0] or reach * eps >= first or square == 0:
            return vectors[0], 0
    return vectors[0], maxiter
