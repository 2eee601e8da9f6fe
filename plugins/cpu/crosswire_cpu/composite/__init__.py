"""Functions that other ops define, as one call of NumPy where that is quicker than those ops."""

import cmath
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, dtypes
from crosswire.plugin.layout import check_bounds
from crosswire.plugin.matrices import guarded
from crosswire_cpu.composite import norms
from crosswire_cpu.device.library import direct

SMALL = 16_384
"""Elements in all. Up to here, the calls of a definition cost more than its faster kernels save."""
LOOKED_UP_FROM = 17
"""Integers. From here on, NumPy's ``isin`` marks them in a table, which beats any search. Fewer
are compared with each element in one kernel."""
SLAB = 1 << 18
"""Elements that ``isin`` takes at once, as NumPy's workspace is 11 bytes for each."""


def _isin(x: HostArray, table: HostArray, invert: bool = False) -> HostArray:
    step = max(SLAB, table.size)
    if x.size <= step:
        return np.isin(x, table, invert=invert)
    found = np.empty(x.size, bool)
    flat = x.reshape(-1) if x.flags.c_contiguous else x.flat
    for start in range(0, x.size, step):
        found[start : start + step] = np.isin(flat[start : start + step], table, invert=invert)
    return found.reshape(x.shape)


def _take_along_axis(x: HostArray, indices: HostArray, axis: int = -1) -> HostArray:
    try:
        return np.take_along_axis(x, indices, axis)
    except IndexError:
        check_bounds(indices, x.shape[axis])  # For the words that every other device uses.
        raise


def _matrix_rank(x: HostArray, rtol: float | None = None) -> Any:
    if not cmath.isfinite(np.vdot(x, x)):  # LAPACK may never end on such a matrix.
        finite: Any = np.isfinite(x).all(axis=(-2, -1))
        return np.where(finite, _finite_rank(np.where(finite[..., None, None], x, False), rtol), -1)
    return _finite_rank(x, rtol)


def _finite_rank(x: HostArray, rtol: float | None) -> Any:
    values = np.linalg.svd(x, compute_uv=False)
    rtol = max(x.shape[-2:]) * np.finfo(values.dtype).eps if rtol is None else rtol
    return np.add.reduce(values > values[..., :1] * rtol, -1)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("roll", "tile", "diff", "tril", "triu")},
    **{name: getattr(np, name) for name in ("count_nonzero", "vecdot")},
    "isin": _isin,
    "take_along_axis": _take_along_axis,
    **{name: getattr(np.linalg, name) for name in ("tensordot", "cross", "outer", "trace")},
    "vector_norm": norms.vector_norm,
    "matrix_norm": norms.matrix_norm,
    "matrix_rank": _matrix_rank,
    "pinv": partial(np.linalg.pinv, rtol=None),
    "eye": lambda shape, k, dtype, device: np.eye(shape[0], shape[1], k, dtype),
    "matrix_power": np.linalg.matrix_power,
    "repeat": lambda x, repeats, axis: x.repeat(repeats, axis),
    "concat": lambda *arrays, axis: np.concatenate(arrays, axis),
    "stack": lambda *arrays, axis: np.stack(arrays, axis),
    "einsum": lambda *arrays, subscripts: np.einsum(subscripts, *arrays),
}

# Calls for which NumPy would give a view, raise, or cast otherwise.
_UNFIT: dict[str, Callable[[Call], bool]] = {
    "einsum": lambda call: len(call.inputs) != 2 or "..." in call.params["subscripts"],
    "matrix_power": lambda call: call.params["n"] < 2,
    "matrix_norm": lambda call: call.params.get("ord") in (2, -2, "nuc"),
    "take_along_axis": lambda call: call.inputs[1].dtype.kind != "i",
    "roll": lambda call: not call.params["shift"],
}


def kernel(call: Call) -> Answer:
    name, specs = call.op.name, (*call.inputs, *call.outputs)
    if name not in _FUNCTIONS or (name in _UNFIT and _UNFIT[name](call)):
        return None
    if any(spec.dtype in dtypes.HALVES or not spec.size for spec in specs):
        return None
    if sum(spec.size for spec in specs) > SMALL and not _looks_up(call):
        return None
    function: Callable[..., Any] = partial(_FUNCTIONS[name], **call.params)
    return direct(call, guarded(np, call, function), f"numpy.{name}")


def _looks_up(call: Call) -> bool:
    whole = all(spec.dtype.kind in "iu" for spec in call.inputs)
    return call.op.name == "isin" and whole and call.inputs[1].size >= LOOKED_UP_FROM
