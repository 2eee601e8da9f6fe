"""NumPy's polynomials as vectors of coefficients, with the highest power first."""

import warnings
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.functions.casting import floating
from crosswire.functions.shortcuts import adopted, small_host_view
from crosswire.numpy.arguments import (
    Lacking,
    array,
    at_least,
    cast,
    common_dtype,
    in_double,
    named,
)
from crosswire.numpy.fusing import fused
from crosswire.numpy.routines import linalg
from crosswire.numpy.routines.editing import trim_zeros
from crosswire.numpy.routines.joining import concatenate
from crosswire.numpy.routines.ranges import vander
from crosswire.numpy.routines.signals import convolve
from crosswire.numpy.routines.sorting import sort
from crosswire.plugin.numpy_backend import quiet
from crosswire.runtime.array import Array


def _coefficients(p: Any, sized: bool = False) -> Array:
    """With ``sized``, one number is no polynomial."""
    if isinstance(p, np.poly1d):
        raise Lacking("a result of the class poly1d")
    if (values := array(p)).ndim > 1 or (sized and not values.ndim):
        raise Lacking(f"a polynomial of shape {values.shape}")
    return at_least(1, values)


def _aligned(a1: Any, a2: Any) -> list[Array]:
    pair = _coefficients(a1), _coefficients(a2)
    return [cw.pad(p, (max(map(len, pair)) - len(p), 0)) for p in pair]


def polyadd(a1: Any, a2: Any) -> Array:
    return cw.add(*_aligned(a1, a2))


def polysub(a1: Any, a2: Any) -> Array:
    return cw.subtract(*_aligned(a1, a2))


def polymul(a1: Any, a2: Any) -> Array:
    trimmed = [trim_zeros(_coefficients(p), "f") for p in (a1, a2)]
    return convolve(*[p if p.size else cw.zeros(1, dtype=p.dtype) for p in trimmed])


def polydiv(u: Any, v: Any) -> tuple[Array, Array]:
    u, v = (floating(_coefficients(p)) for p in (u, v))
    rest, steps = cw.astype(u, common_dtype(u, v)), len(u) - len(v) + 1
    quotient, scale = cw.zeros(max(steps, 1), dtype=(u[0] + v[0]).dtype), 1 / v[0]
    for k in range(steps):
        quotient[k] = factor = scale * rest[k]
        rest[k : k + len(v)] -= factor * v
    # NumPy's `allclose` decides which of the leading coefficients are zero.
    counts = cw.concat([~(abs(rest[:-1]) <= 1e-8), cw.ones(1, dtype=cw.bool)])
    return quotient, rest[int(cw.argmax(counts)) :]


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError(f"the order of a derivative or an integral cannot be {m}")
    return int(m)


def polyder(p: Any, m: int = 1) -> Array:
    values = _coefficients(p, sized=True)
    for _ in range(_order(m)):
        values = values[:-1] * cw.arange(len(values) - 1, 0, -1)
    return values


def polyint(p: Any, m: int = 1, k: Any = None) -> Array:
    values, m = _coefficients(p, sized=True), _order(m)
    constants = cw.zeros(1) if k is None else _coefficients(k)
    if len(constants) == 1 and m > 1:
        constants = constants * cw.ones(m)
    if len(constants) < m:
        raise ValueError(f"an integral of order {m} takes one constant, or {m}")
    for i in range(m):
        values = concatenate([values / cw.arange(len(values), 0, -1), constants[i : i + 1]])
    return values


@fused
def _by_horner(p: Array, x: Array) -> Array:
    y = cw.zeros_like(x)
    for coefficient in cw.unstack(p):
        y = y * x + coefficient
    return y


def polyval(p: Array, x: Any) -> Array:
    if isinstance(x, np.poly1d):
        raise Lacking("a result of the class poly1d")
    if not p.ndim:
        raise TypeError("the coefficients of a polynomial need an axis")
    return _by_horner(p, array(x))


def poly(seq_of_zeros: Array) -> Any:
    zeros = seq_of_zeros
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] > 0:
        zeros = linalg.FUNCTIONS["eigvals"](zeros)
    elif zeros.ndim != 1:
        raise ValueError(f"poly takes roots or a square matrix, not shape {zeros.shape}")
    if not zeros.size:
        return 1.0
    zeros = zeros if zeros.dtype.char in "fF" else in_double(zeros)
    if (host := small_host_view(zeros)) is not None:
        return adopted(zeros.device, [quiet().run(np.poly, host)])[0]
    p = cw.eye(1, len(zeros) + 1, dtype=zeros.dtype)[0]
    for count, zero in enumerate(zeros, 1):
        later = p[1 : count + 1]
        later -= zero * p[:count]
    # The dtype depends on the values: conjugate roots give real coefficients.
    real = zeros.dtype.kind == "c" and cw.all(sort(zeros) == sort(zeros.conj()))
    return p.real.copy() if real else p


def roots(p: Array) -> Array:
    if p.ndim > 1:
        raise ValueError(f"roots takes a vector, not shape {p.shape}")
    leading = trim_zeros(at_least(1, p), "f")
    p = floating(trim_zeros(leading, "b"))
    if len(p) < 2:
        return cw.zeros(len(leading) - len(p))
    companion = cw.eye(len(p) - 1, k=-1, dtype=p.dtype)
    companion[0] = -p[1:] / p[0]
    found = linalg.FUNCTIONS["eigvals"](companion)
    is_real = p.dtype.kind != "c" and not cw.any(found.imag)
    return cw.pad(found.real if is_real else found, (0, len(leading) - len(p)))


def polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: Any = None,
    full: bool = False,
    w: Any = None,
    cov: Any = False,
) -> Any:
    x, y, terms = floating(x), floating(y), _order(deg) + 1
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise TypeError(f"polyfit cannot fit y of shape {y.shape} at x of shape {x.shape}")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers, column = vander(x, terms), (-1,) + (1,) * (y.ndim - 1)
    if w is not None:
        if (w := floating(array(w))).shape != x.shape:
            raise TypeError(f"weights of shape {w.shape} do not fit x of shape {x.shape}")
        powers, y = powers * w[:, None], cast(y * cw.reshape(w, column), y.dtype)
    # Columns of one size make the problem better conditioned.
    sizes = cw.sqrt(cw.sum(powers * powers, axis=0))
    powers = powers / sizes
    solution, residuals, rank, singular = linalg.lstsq(powers, y, rcond)
    solution = solution / cw.reshape(sizes, column)
    if full:
        return solution, residuals, rank, singular, rcond
    if rank != terms:
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return solution
    if cov != "unscaled" and len(x) <= terms:
        raise ValueError("a scaled covariance needs more points than coefficients")
    spread = cw.linalg.inv(powers.T @ powers) / (sizes[:, None] * sizes)
    factor = 1 if cov == "unscaled" else residuals / (len(x) - terms)
    return solution, (spread if y.ndim == 1 else spread[:, :, None]) * factor


FUNCTIONS = named(
    polyadd, polysub, polymul, polydiv, polyder, polyint, polyval, poly, roots, polyfit
)
