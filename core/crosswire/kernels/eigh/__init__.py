"""Hermitian eigensolvers for plugins: `cores` for CPUs, and `guarded` for libraries.

Each reads the lower triangle, divides a matrix by a power of two so that any scale is safe, and
gives NaN for a matrix that is not finite.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin import Call, Convert, dtypes


def extents(call: Call) -> tuple[int, int]:
    """How many matrices a call has, and their size."""
    (x,) = call.inputs
    return x.size // x.shape[-1] ** 2, x.shape[-1]


def wants_vectors(call: Call) -> bool:
    """Whether the call is ``eigh``, not ``eigvalsh``."""
    return len(call.outputs) == 2


def conversion(call: Call) -> Convert | None:
    """The request for a contiguous input of 32 or 64 bits, unless it is one."""
    (x,) = call.inputs
    dense = x.dense(dtypes.widened(x.dtype))
    return None if dense is x else Convert(dense)


def guarded(xp: Any, call: Call, solve: Callable[[Any], Any] | None = None) -> Callable[[Any], Any]:
    """A library's solver, given only whole Hermitian matrices of finite numbers near 1.

    Left alone, libraries read either triangle, and raise, hang or give finite values for a NaN.
    """
    function, vectors = solve or getattr(xp.linalg, call.op.name), wants_vectors(call)
    least = float(np.finfo(dtypes.widened(call.outputs[0].dtype)).tiny)

    def prepared(x: Any) -> tuple[Any, Any, Any]:
        """Apart from `run`, so that its temporaries are freed before the solver starts."""
        lower = xp.tril(x)
        greatest = xp.max(xp.abs(lower), axis=(-2, -1), keepdims=True)
        finite = xp.isfinite(greatest)
        greatest = xp.where(finite, greatest, xp.ones_like(greatest))
        unit = 2.0 ** xp.floor(xp.log2(xp.clip(greatest, least, 1 / least)))
        lower = xp.where(finite, lower, xp.zeros_like(lower)) * (1.0 / unit)
        strict = xp.tril(lower, k=-1)
        return strict + xp.conj(strict).mT + xp.real(lower - strict), unit, finite

    def run(x: Any) -> Any:
        whole, unit, finite = prepared(x)
        result = function(whole)
        mark = xp.where(finite, xp.ones_like(unit), xp.full_like(unit, math.nan))
        values = (result[0] if vectors else result) * (unit * mark)[..., 0]
        return (values, result[1] * mark) if vectors else values

    return run
