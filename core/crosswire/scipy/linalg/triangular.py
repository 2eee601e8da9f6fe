"""Triangular solves. Halving the matrix leaves nearly all the work to matrix products."""

from typing import Any

import numpy as np

import crosswire as cw
from crosswire.numpy.arguments import Lacking, cast, held, named, require
from crosswire.numpy.fusing import fused, kernel
from crosswire.plugin import Call, Device, Op, Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, active, apply

LEAF = 32
"""The rows that a kernel solves at once, for several right sides."""
LEAF_OF_A_VECTOR = 128


@fused
def _are_finite(first: Array, *others: Array) -> Array:
    own = cw.all(cw.isfinite(first))
    return own & cw.all(cw.isfinite(others[0])) if others else own


def _require_finite(*given: Array) -> None:
    require(_are_finite(*given), "an array holds an infinity or a NaN")


def operands(*given: Array, check_finite: bool) -> list[Array]:
    """A matrix and any right side, in the dtype that LAPACK would get."""
    if any(x.ndim > 2 for x in given):
        raise Lacking("batches in this function")
    if given[0].ndim != 2 or any(x.shape[:1] * 2 != given[0].shape for x in given[1:]):
        raise ValueError(f"shapes {[x.shape for x in given]} are no matrix with its right side")
    if check_finite:
        _require_finite(*given)
    dtype = held(np.result_type(*[dtypes.widened(x.dtype) for x in given], np.float32))
    return [cast(x, dtype) for x in given]


def _forwards(matrix: Any, unit: Any, x: Any) -> None:
    for i in range(len(x)):
        total = x[i]
        for k in range(i):
            total -= matrix[i, k] * x[k]
        x[i] = total if unit else total / matrix[i, i]


@kernel
def _substitute(matrix: Any, unit: Any, x: Any) -> None:
    for side in cw.parallel(x.shape[1]):
        _forwards(matrix, unit, x[:, side])


_substitute_one = kernel(_forwards)


def solve_in_place(matrix: Array, x: Array, lower: bool, unit: bool) -> None:
    """Only one triangle is read. ``x`` is a vector, or has a column for each right side."""
    if len(x) <= (LEAF if x.ndim > 1 else LEAF_OF_A_VECTOR):
        leaf = _substitute if x.ndim > 1 else _substitute_one
        leaf(*((matrix, unit, x) if lower else (matrix[::-1, ::-1], unit, x[::-1])))
        return
    half = -(-len(x) // (2 * LEAF)) * LEAF
    first, second = (slice(half), slice(half, None))[:: 1 if lower else -1]
    solve_in_place(matrix[first, first], x[first], lower, unit)
    x[second] -= matrix[second, first] @ x[first]
    solve_in_place(matrix[second, second], x[second], lower, unit)


def _rule(op: Op, device: Device, a: Spec, b: Spec, **params: bool) -> Call:
    return Call(op, device, (a, b), (b.dense(),), params, operations=a.shape[0] * b.size)


def _by_halving(a: Array, b: Array, *, lower: bool, unit: bool) -> Array:
    solve_in_place(a, x := b.copy(order="C"), lower, unit)
    return x


_SOLVE = Op("solve_triangular", "factors", _rule, portable=_by_halving)


def solved(matrix: Array, b: Array, lower: bool, unit: bool) -> Array:
    """`solve_in_place` into a new array, by the device's own kernel if it has one."""
    return apply(_SOLVE, matrix, b, lower=lower, unit=unit)


def _has_zero_pivot(a: Array) -> Array:
    return cw.any(cw.linalg.diagonal(a) == 0)


@fused
def _is_regular(a: Array, b: Array) -> Array:
    """Both checks at once, so that the usual call waits only once."""
    return cw.all(cw.isfinite(a)) & cw.all(cw.isfinite(b)) & cw.all(cw.linalg.diagonal(a) != 0)


def transposed(a: Array, trans: Any) -> tuple[Array, bool]:
    """The matrix that ``trans`` asks for, and whether its triangles have changed places."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return (a, False) if trans in (0, "N") else (a.T if trans in (1, "T") else a.conj().T, True)


def solve_triangular(
    a: Array,
    b: Array,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Array:
    a, b = operands(a, b, check_finite=False)
    matrix, is_flipped = transposed(a, trans)
    # The checks come last, so that a GPU is solving while the host prepares them.
    x = solved(matrix, b, bool(lower) != is_flipped, bool(unit_diagonal))
    if check_finite and b.size and active() is EAGER and _is_regular(a, b):
        return x
    if check_finite:
        _require_finite(a, b)
    if b.size and not unit_diagonal:
        active().raise_if(
            _has_zero_pivot(a), lambda: cw.LinAlgError("the diagonal of the matrix has a zero")
        )
    return x


FUNCTIONS = named(solve_triangular)
