"""Dense matrix products: the choice among the kernels for dots, thin products and tiles."""

import math

from crosswire.gpu.matmul import dot, in_fragments, thin, tiled, tiles
from crosswire.plugin import Answer, Call, lengths
from crosswire.plugin.gemm import accumulator, folded

BRIEF_US = 4
"""A shorter product waits on latency, of which the thin kernel has less. Reasoned, not timed."""


def kernel(call: Call) -> Answer:
    a, b = call.inputs
    if a.ndim == b.ndim == 1:
        return dot.kernel(call.inputs, call.outputs[0])
    gemm, total = folded(call), accumulator(a.dtype)
    m, n = gemm.a.lines, gemm.b.lines
    if lengths.vary() and min(m, n) > 1:
        tiling = tiles.quickest(call.device, total, *tiles.USUAL_SIDES, gemm.k, 1)
        return in_fragments.kernel(call, gemm, math.inf) or tiled.kernel(call, gemm, tiling)
    if min(m, n) > thin.TILE and (thin_us := thin.duration(call.device, gemm, total)) > BRIEF_US:
        if answer := in_fragments.kernel(call, gemm, thin_us):
            return answer
        tiling = tiles.quickest(call.device, total, m, n, gemm.k, gemm.batch.size, may_split=True)
        if tiling.microseconds < thin_us:
            return tiled.kernel(call, gemm, tiling)
    return thin.kernel(call, gemm)
