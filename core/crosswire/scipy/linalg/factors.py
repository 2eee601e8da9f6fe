"""The LU and Cholesky factors, and their solvers.

LU works on the transpose, in which a column of the matrix lies together in memory.
"""

import math
import warnings
from typing import Any

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import array, named
from crosswire.numpy.fusing import kernel
from crosswire.plugin import Call, Device, Op, Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply
from crosswire.scipy.linalg.triangular import operands, solve_in_place, solved, transposed

PANEL = 16
"""The columns that a kernel eliminates at once."""


def _size(x: Any) -> Any:
    """LAPACK's measure of a pivot. A NaN counts as the greatest, so that one is always found."""
    size = abs(x.real) + abs(x.imag)
    return size if size == size else math.inf


@kernel
def _eliminate(panel: Any, first: Any, pivots: Any) -> None:
    """Each row of the panel is a column of the matrix, from the panel's first row down."""
    for j in range(len(pivots)):
        column, best, at = panel[j], 0.0, panel.shape[1]
        for i in cw.parallel(range(j, len(column))):
            best = max(best, _size(column[i]))
        for i in cw.parallel(range(j, len(column))):
            at = min(at, i if _size(column[i]) == best else len(column))
        pivots[j] = first + at
        for k in range(len(panel)):
            panel[k, j], panel[k, at] = panel[k, at], panel[k, j]
        pivot = column[j]
        for i in cw.parallel(range(j + 1, len(column))):
            own = panel[:, i]
            factor = own[j] / pivot if pivot != 0 else own[j]
            own[j] = factor
            for k in range(j + 1, len(panel)):
                own[k] -= factor * panel[k, j]


@kernel
def _exchange(lines: Any, first: Any, pivots: Any) -> None:
    for i in cw.parallel(len(lines)):
        own = lines[i]
        for j in range(len(pivots)):
            own[first + j], own[pivots[j]] = own[pivots[j]], own[first + j]


def _factor(lines: Array, first: int, pivots: Array) -> None:
    """In place, for the columns from ``first`` on, which are the rows of ``lines``."""
    if len(lines) <= PANEL:
        _eliminate(lines[:, first:], first, pivots)
        return
    half = min(-(-len(lines) // (2 * PANEL)) * PANEL, len(pivots))
    left, right, middle = lines[:half], lines[half:], first + half
    _factor(left, first, pivots[:half])
    _exchange(right, first, pivots[:half])
    upper = right[:, first:middle].T.copy(order="C")
    solve_in_place(left[:, first:middle].T, upper, True, True)
    right[:, first:middle] = upper.T
    if half < len(pivots):
        right[:, middle:] -= right[:, first:middle] @ left[:, middle:]
        _factor(right, middle, pivots[half:])
        _exchange(left, middle, pivots[half:])


def _rule(op: Op, device: Device, a: Spec) -> Call:
    outputs = Spec(device, a.dtype, a.shape[::-1]), Spec(device, dtypes.int32, (min(a.shape),))
    return Call(op, device, (a,), outputs, operations=a.size * min(a.shape))


def _by_halving(a: Array) -> tuple[Array, Array]:
    lines, pivots = a.T.copy(order="C"), cw.empty(min(a.shape), dtype=dtypes.int32, device=a.device)
    _factor(lines, 0, pivots)
    return lines, pivots


_LU = Op("lu", "factors", _rule, portable=_by_halving)


def _factored(a: Array, check_finite: bool) -> tuple[Array, Array]:
    lines, pivots = apply(_LU, *operands(a, check_finite=check_finite))
    return lines.T, pivots


def _order(pivots: Array, count: int) -> Array:
    """The row of the matrix that each row of the factors stands for."""
    order = cw.arange(count, dtype=dtypes.int32)
    _exchange(order[None], 0, pivots)
    return order


def lu_factor(
    a: Array, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, Array]:
    factors, pivots = _factored(a, check_finite)
    if not cw.all(cw.linalg.diagonal(factors)):
        warnings.warn("the matrix is singular: a pivot is exactly 0", RuntimeWarning, stacklevel=4)
    return factors, pivots


def lu(
    a: Array,
    permute_l: bool = False,
    overwrite_a: bool = False,
    check_finite: bool = True,
    p_indices: bool = False,
) -> tuple[Array, ...]:
    factors, pivots = _factored(a, check_finite)
    (rows, _), count = a.shape, len(pivots)
    low = cw.tril(factors[:, :count], k=-1) + cw.eye(rows, count, dtype=factors.dtype)
    high, places = (
        cw.triu(factors[:count]),
        cw.astype(cw.argsort(_order(pivots, rows)), dtypes.int32),
    )
    if permute_l:
        return low[places], high
    return places if p_indices else cw.eye(rows, dtype=dtypes.real_of(low.dtype))[places], low, high


def lu_solve(
    lu_and_piv: Any, b: Array, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    factors, pivots = map(array, lu_and_piv)
    factors, b = operands(factors, b, check_finite=False)
    if check_finite:
        cnp.asarray_chkfinite(b)
    if pivots.shape != b.shape[:1]:
        raise ValueError(f"pivots of shape {pivots.shape} do not fit {len(b)} rows")
    (factors, is_flipped), order = transposed(factors, trans), _order(pivots, len(b))
    x = solved(factors, b if is_flipped else b[order], True, not is_flipped)
    x = solved(factors, x, False, is_flipped)
    return x[cw.argsort(order)] if is_flipped else x


def cholesky(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Array:
    (a,) = operands(cnp.atleast_2d(a), check_finite=check_finite)
    return cw.linalg.cholesky(a) if lower else cw.linalg.cholesky(a.T).T


def cho_factor(
    a: Array, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    return cholesky(a, lower, check_finite=check_finite), lower


def cho_solve(
    c_and_lower: Any, b: Array, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    factor, b = operands(array(c_and_lower[0]), b, check_finite=check_finite)
    pair = factor, factor.conj().T
    low, high = pair if c_and_lower[1] else pair[::-1]
    return solved(high, solved(low, b, True, False), False, False)


FUNCTIONS = named(lu_factor, lu, lu_solve, cholesky, cho_factor, cho_solve)
