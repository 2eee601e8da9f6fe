"""Decompositions and solvers by NumPy's LAPACK. Only a bad batch pays for its NaN matrices."""

import cmath
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, dtypes
from crosswire.plugin.matrices import ITERATIVE, PIVOTING, guarded
from crosswire_cpu import eigh
from crosswire_cpu.library import direct


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name in ("eigh", "eigvalsh"):
        return eigh.kernel(call)
    if call.inputs[0].dtype in dtypes.HALVES:
        return None
    function = partial(getattr(np.linalg, name), **call.params)
    if name in ITERATIVE | PIVOTING:
        hopeful = _if_input_is_finite if name in ITERATIVE else _if_result_is_finite
        function = partial(hopeful, function, guarded(np, call, function))
    return direct(call, function, f"numpy.linalg.{name}")


def _surely_finite(x: HostArray) -> bool:
    """In one call. An overflow is a false alarm, which only costs time."""
    return cmath.isfinite(np.vdot(x, x))


def _if_input_is_finite(
    plain: Callable[..., Any], careful: Callable[..., Any], x: HostArray
) -> Any:
    try:
        return plain(x) if _surely_finite(x) else careful(x)
    except np.linalg.LinAlgError:
        return careful(x)


def _if_result_is_finite(
    plain: Callable[..., Any], careful: Callable[..., Any], *x: HostArray
) -> Any:
    try:
        result = plain(*x)
    except np.linalg.LinAlgError:
        return careful(*x)
    return result if _surely_finite(result) else careful(*x)
