"""`Kernel.resize` for reductions over all axes, so that a loop over ``a[:n].sum()`` stays fast."""

import math
from collections.abc import Callable
from typing import Any

from crosswire.gpu.common.map_reduce import MapReduceCall
from crosswire.gpu.launching import Bound
from crosswire.gpu.reduce import streaming
from crosswire.gpu.reduce.schedules import LONE_LENGTHS, Schedule, lone_row, row_vectors
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Kernel, Spec, dtypes
from crosswire.plugin.layout import NARROW_REACH, Loops

_ONE_RESULT = Loops((1,), ((0,), (0,)))


def resizer(first: MapReduceCall) -> Callable[[tuple[Spec, ...], Spec], Kernel | None]:
    """It takes contiguous arrays and strided vectors.

    Contiguous ones of similar lengths share a schedule. If that takes them in one round, they
    differ in a single number of the launch.
    """
    widest = VECTOR_BYTES // first.specs[0].itemsize
    launches: dict[tuple[int, bool, int], tuple[Schedule, Bound, list[Any]]] = {}

    def work(x: Spec, out: Spec, stride: int) -> MapReduceCall:
        along = Loops((x.size,), ((stride,), (0,)))
        return first._replace(
            specs=(x, out), kept=_ONE_RESULT, along=along, index_dtype=dtypes.int32
        )

    def resize(inputs: tuple[Spec, ...], out: Spec) -> Kernel | None:
        (x,) = inputs
        size, stride = x.size, 1 if x.contiguous else x.strides[0] if x.ndim == 1 else 0
        if size < 2 or not 0 < size * abs(stride) < NARROW_REACH:
            return None
        if stride != 1:
            return streaming.kernel(work(x, out, stride))
        is_short = size <= LONE_LENGTHS[-1]
        key = lone_row(size) if is_short else row_vectors(size, math.gcd(widest, size), widest)
        if (known := launches.get(key)) is None:
            known = streaming.of_one_round(work(x, out, 1))
        if known is None or size > known[0].piece:
            return streaming.kernel(work(x, out, 1))
        plan, bound, numbers = launches[key] = known
        return Kernel(bound.launcher(1, (1, size, *numbers[2:])), plan.name, 0, True)

    return resize
