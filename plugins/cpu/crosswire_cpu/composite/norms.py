"""NumPy's norms, computed again with a scale where one of their powers leaves the dtype's range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from crosswire.plugin import HostArray, dtypes
from crosswire_cpu.device.library import in_range


def vector_norm(x: HostArray, **options: Any) -> Any:
    unscaled: Callable[..., Any] = np.linalg.vector_norm
    try:
        return in_range().run(unscaled, x, **options)
    except FloatingPointError:
        return _scaled(x, **options)


def matrix_norm(x: HostArray, keepdims: bool = False, ord: Any = "fro") -> Any:
    if ord == "fro":
        try:
            return in_range().run(np.linalg.norm, x, ord, (-2, -1), keepdims)
        except FloatingPointError:
            return _scaled(x, (-2, -1), keepdims)
    return np.linalg.norm(x, ord, (-2, -1), keepdims)


def _scaled(x: HostArray, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    sizes = np.abs(x.astype(dtypes.promote(x.dtype, dtypes.float64)))
    extreme = (np.max if ord > 0 else np.min)(sizes, axis, keepdims=True)
    # Up to a square root, every power is in range, while the ratio of two elements may not be.
    scale = np.where(np.isfinite(extreme) & (extreme > 0) & (abs(ord) > 0.5), extreme, 1)
    norm = scale * np.linalg.vector_norm(sizes / scale, axis=axis, keepdims=True, ord=ord)
    return (norm if keepdims else norm.squeeze(axis)).astype(dtypes.real_of(x.dtype))
