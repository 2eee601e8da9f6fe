"""Sorting and searching: the core's kernels, and CuPy's sort for long lines."""

from collections.abc import Callable
from typing import Any

import cupy

from crosswire.kernels import sorting
from crosswire.kernels.single import densified
from crosswire.plugin import Answer, Call, dtypes, library_kernel
from crosswire.plugin.ordering import directed
from crosswire_cuda.common import recipes


def kernel(call: Call) -> Answer:
    if recipe := sorting.recipe(call):
        return densified(call) or recipes.kernel(call.device, recipe)
    if call.op.name not in ("sort", "argsort") or call.inputs[0].dtype in dtypes.HALVES:
        return None
    function = directed(cupy, call, _ascending(call))
    return library_kernel(call, function, f"cupy.{call.op.name}")


def _ascending(call: Call) -> Callable[[Any], Any]:
    """CuPy's sorts are stable, but order NaNs by their bits, so each becomes a positive one."""
    axis, floating = call.params["axis"], call.inputs[0].dtype.kind == "f"
    same_nans = cupy.ElementwiseKernel("T x, T last", "T y", "y = x == x ? x : last", "same_nans")
    last = call.inputs[0].dtype.type("nan") if floating else None

    def sort(x: Any) -> Any:
        out = same_nans(x, last) if floating else x.copy()
        out.sort(axis)
        return out

    def argsort(x: Any) -> Any:
        return (same_nans(x, last) if floating else x).argsort(axis)

    return sort if call.op.name == "sort" else argsort
