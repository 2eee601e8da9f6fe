"""The chirp of Bluestein's algorithm: ``exp(-πi p² / n)`` for ``|p| < n``, in a cycle of zeros.

The square is reduced in 64-bit integers, so that the chirp is as exact as any root.
"""

import numpy as np

from crosswire import gpu, lang
from crosswire.gpu.fft.roots import Circle, circle
from crosswire.gpu.fft.stockham import GROUP
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value
from crosswire.plugin import Device, DType, dtypes
from crosswire.plugin.layout import ceil_div


def chirp(out: Pointer, length: Value, roots: Circle, order: Divisor) -> None:
    """``roots`` and ``order`` are those of ``2 * n``."""
    place = lang.group_id() * lang.group_size() + lang.local_id()
    if place < length:
        p = min(place, length - place)
        square = p.astype(dtypes.int64) * p
        rest = (square - order.quotient(square) * order.length).astype(p.dtype)
        out[place] = lang.where(2 * p < roots.n, roots.root(rest), 0)


def launch(device: Device, out: gpu.Operand, n: int, length: int, index: DType) -> Run:
    """What fills ``length`` elements."""
    group = min(GROUP, gpu.limits(device).group)
    order = Divisor(*map(np.int64, divisor(2 * n, dtypes.int64)))
    roots = circle(2 * n, dtypes.real_of(out.dtype))
    groups = ceil_div(length, group)
    return gpu.launch(device, chirp, groups, group, out, length, roots, order, index=index)
