"""Raises `LinAlgError` for the matrices that a kernel has marked as having no answer.

A kernel never raises. It gives NaN throughout for such a matrix, or a rank of -1, so one element of
each result tells. An eager call looks at those first, and runs further kernels only after a mark.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crosswire.errors import LinAlgError
from crosswire.functions import reductions
from crosswire.functions.elementwise import isfinite, isnan
from crosswire.functions.triangles import tril
from crosswire.runtime import linalg_errors, pending
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active
from crosswire.runtime.explain import Rehearsal
from crosswire.runtime.transfer import host_view

_MATRIX = (-2, -1)
_REMEDY = "Inside `with crosswire.linalg.errors('nan'):` such a matrix gives NaN, or rank -1."


class Failure(NamedTuple):
    """One way in which a function has no answer."""

    message: str
    """It starts with NumPy's words, which programs look for."""
    axes: int
    """How many axes the result of one matrix has."""
    found: Callable[..., Array]
    """From the result and the inputs: whether each matrix failed."""


def _finite(x: Array) -> Array:
    return reductions.all(isfinite(x), axis=_MATRIX)


def _unsolved(result: Array, a: Array, b: Array) -> Array:
    # A right side that is not finite gives NaN for any matrix, so it shows nothing.
    telling = reductions.any(reductions.all(isfinite(b), axis=-2), axis=-1)
    return reductions.all(isnan(result), axis=_MATRIX) & _finite(a) & telling


_NOT_FINITE = "Array must not contain infs or NaNs"
INDEFINITE = Failure(
    "Matrix is not positive definite, so it has no Cholesky factor",
    2,
    lambda result, x: isnan(result[..., 0, 0]) & _finite(tril(x)),
)
NO_INVERSE = Failure(
    "Singular matrix: it has no inverse that its dtype can hold",
    2,
    lambda result, x: isnan(result[..., 0, 0]) & _finite(x),
)
NO_SOLUTION = Failure("Singular matrix: the system has no single solution", 2, _unsolved)
NO_EIGENVALUES = Failure(
    f"{_NOT_FINITE}, or else its eigenvalues did not converge",
    1,
    lambda result: isnan(result[..., 0]),
)
NO_PSEUDOINVERSE = Failure(
    f"SVD did not converge. {_NOT_FINITE}, or it has no pseudo-inverse",
    2,
    lambda result, x: ~_finite(x),
)
NO_RANK = Failure(
    f"SVD did not converge. {_NOT_FINITE}, or it has no rank", 0, lambda result: result < 0
)


def answered(failure: Failure, result: Array, *inputs: Array) -> Array:
    """The result, once the policy allows it: by default, only if every matrix has an answer."""
    if linalg_errors.current() == "nan" or not result._spec.size:
        return result
    dispatcher = active()
    if dispatcher.takes_shortcuts:
        if not _marked(result, failure.axes):
            return result
    elif type(dispatcher).raise_if is Rehearsal.raise_if:
        return result  # So `explain` lists the kernels of a call that succeeds, and no others.
    failed = reductions.any(failure.found(result, *inputs))
    dispatcher.raise_if(failed, partial(LinAlgError, f"{failure.message}. {_REMEDY}"))
    return result


def _marked(result: Array, axes: int) -> bool:
    """Wait, and say whether any matrix may have failed."""
    if pending.OPEN:
        active().will_read(result)
    host = None if hasattr(result, "parts") else host_view(result)
    corners: tuple[Any, ...] = (..., *[0] * axes)
    if host is None:
        firsts = result[corners]
        # One element comes to the host. The least of them is NaN if any is.
        first = (reductions.min(firsts.real) if firsts.ndim else firsts).item()
    elif host.ndim == axes:
        first = host.item(0)
    else:
        return bool(np.count_nonzero(np.isnan(host[corners]) if axes else host < 0))
    return bool(first != first if axes else first < 0)
