"""Makes a library's decompositions and solvers give NaN for a bad matrix, and only for that one.

Left alone, libraries raise for the whole batch, hang, or return finite nonsense.
"""

import cmath
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin.call import Call

ITERATIVE = frozenset({"svd", "svdvals", "eig", "eigvals", "pinv"})
"""These may never end on a NaN or an infinity, so their input is looked at first."""
PIVOTING = frozenset({"cholesky", "solve", "inv"})
"""These fail on some finite matrices, which shows in their result."""
FETCHED_UP_TO = 1 << 16
"""Elements. So few are looked at on the host in less time than a library's reduction takes."""


def guarded(xp: Any, call: Call, function: Callable[..., Any]) -> Callable[..., Any]:
    """The library's ``function``, held to the op's rules. Only a bad batch pays much for that.

    It waits to see the elements, or their total. If that overflows, the alarm costs only time.
    """
    name, fetch = call.op.name, call.device.runtime.to_numpy
    if name not in ITERATIVE | PIVOTING:
        return function
    careful, failures = _masked(xp, call, function), _failures(xp)
    few = call.inputs[-1].size <= FETCHED_UP_TO

    def finite(x: Any) -> bool:
        return all_finite(fetch(x)) if few else cmath.isfinite(complex(xp.sum(x)))

    def hopeful(*arrays: Any) -> Any:
        try:
            if name in ITERATIVE and finite(arrays[0]):
                return function(*arrays)
            if name in PIVOTING and finite(result := function(*arrays)):
                return result
        except failures:
            pass
        return careful(*arrays)

    return hopeful


def all_finite(host: np.ndarray[Any, Any]) -> bool:
    """Whether a host array has no NaN and no infinity."""
    return bool(np.count_nonzero(np.isfinite(host)) == host.size)


def _failures(xp: Any) -> tuple[type[Exception], ...]:
    return ValueError, getattr(xp.linalg, "LinAlgError", ValueError)


def _masked(xp: Any, call: Call, function: Callable[..., Any]) -> Callable[..., Any]:
    """As `guarded`, for an op that can fail, by several passes on the device."""
    name, batch = call.op.name, call.inputs[0].shape[:-2]
    single, backend = len(call.outputs) == 1, call.device.runtime

    def finite(x: Any) -> Any:
        return xp.all(xp.isfinite(x), axis=(-2, -1), keepdims=True)

    def blanked(good: Any, part: Any) -> Any:
        mask = good[..., 0] if part.ndim < good.ndim else good
        return xp.where(mask, part, math.nan)

    def attempt(depth: int, *arrays: Any) -> list[Any]:
        """The results of a batch. One that raises is taken apart to find the bad matrices."""
        try:
            result = function(*arrays)
            return [result] if single else list(result)
        except _failures(xp):
            if depth == len(batch):
                blanks = [np.full(s.shape[depth:], np.nan, s.dtype) for s in call.outputs]
                return [backend.from_numpy(blank, call.device) for blank in blanks]
        rows = [attempt(depth + 1, *[x[i, ...] for x in arrays]) for i in range(batch[depth])]
        return [xp.stack(parts) for parts in zip(*rows, strict=True)]

    def iterative(x: Any) -> Any:
        good = finite(x)
        parts = [blanked(good, part) for part in attempt(0, xp.where(good, x, xp.zeros_like(x)))]
        return parts[0] if single else parts

    def pivoting(*arrays: Any) -> Any:
        (result,) = attempt(0, *arrays)
        good = finite(result)
        if name == "solve":
            # A right side may be to blame. The matrix is only if it fails for ones as well.
            good = good | finite(attempt(0, arrays[0], xp.ones_like(arrays[1]))[0])
        return blanked(good, result)

    return iterative if name in ITERATIVE else pivoting
