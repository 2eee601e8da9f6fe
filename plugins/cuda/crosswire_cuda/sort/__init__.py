"""Sorting and searching: the core's kernels, and CuPy's sort for most single long lines."""

from collections.abc import Callable
from typing import Any

import cupy

from crosswire.kernels import sort
from crosswire.kernels.single import densified
from crosswire.kernels.sort.radix import Teamwork
from crosswire.plugin import Answer, Call, library_kernel
from crosswire.plugin.ordering import directed
from crosswire_cuda.common import recipes
from crosswire_cuda.device.compile import source

# Set on an H200, by lines of 2^11 to 2^24 elements.
TEAMWORK = Teamwork(source("sort/radix.cuh"), group=512, groups_per_unit=2, shortest_part=4096)
OWN_INTEGERS_FROM = 1 << 20
"""Elements. From here on, the passes that a narrow range saves outweigh the launches."""


def kernel(call: Call) -> Answer:
    if call.op.name in ("sort", "argsort") and _library_wins(call):
        function = directed(cupy, call, _ascending(call))
        return library_kernel(call, function, f"cupy.{call.op.name}")
    recipe = sort.recipe(call, TEAMWORK)
    return recipe and (densified(call) or recipes.kernel(call.device, recipe))


def _library_wins(call: Call) -> bool:
    """On one line that takes several blocks, CuPy needs a launch a pass, and the core's sort two.

    That sort makes up for it where a key and its position move as one word, or passes are few.
    """
    (x,) = call.inputs
    if x.size != x.shape[call.params["axis"]] or x.size < 2 * TEAMWORK.shortest_part:
        return False
    if x.itemsize < (8 if call.op.name == "argsort" else 4):
        return False
    return x.dtype.kind == "f" or x.size < OWN_INTEGERS_FROM


def _ascending(call: Call) -> Callable[[Any], Any]:
    """CuPy's sorts are stable, but order NaNs by their bits, so each becomes a positive one."""
    same_nans = cupy.ElementwiseKernel("T x, T last", "T y", "y = x == x ? x : last", "same_nans")
    dtype = call.inputs[0].dtype
    last = dtype.type("nan" if dtype.kind == "f" else 0)

    def sort(x: Any) -> Any:
        line = same_nans(x.ravel(), last)
        line.sort()
        return line.reshape(x.shape)

    def argsort(x: Any) -> Any:
        return same_nans(x.ravel(), last).argsort().reshape(x.shape)

    return sort if call.op.name == "sort" else argsort
