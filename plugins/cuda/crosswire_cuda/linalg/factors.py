"""``qr``, ``svd`` and ``svdvals`` of small real matrices, in one launch for the whole batch."""

import math

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.single import densified
from crosswire.kernels.solvers import GROUP, LARGEST
from crosswire.plugin import Answer, Call, Kernel, dtypes
from crosswire.plugin.layout import ceil_div, next_power_of_two
from crosswire_cuda.common.loops import WARP
from crosswire_cuda.device.compile import Function, function, source
from crosswire_cuda.device.launch import launcher

MOST_WARPS = 32
# Set against cuSOLVER on an H200. It gives a matrix the whole card, but takes a batch in turn.
MOST_WRITTEN = 1 << 18
"""Elements of the larger factor that a block may write, for each matrix in the batch."""
ROWS_PER_LANE, FEWEST_LANES = 4, 4
"""Of the lanes that rotate a pair of columns. Fewer lanes need fewer shuffles."""


def kernel(call: Call) -> Answer:
    x, name = call.inputs[0], call.op.name
    if name not in ("qr", "svd", "svdvals") or x.dtype not in (dtypes.float32, dtypes.float64):
        return None
    *batch, m, n = x.shape
    width = 0 if name == "svdvals" else call.outputs[0].shape[-1]
    if name == "svd" and m < n:
        width = call.outputs[2].shape[-2]
    by = _by_threads if max(m, n) <= LARGEST else _by_blocks
    return by(call, math.prod(batch), m, n, width)


def _by_threads(call: Call, count: int, m: int, n: int, width: int) -> Answer:
    if conversion := densified(call):
        return conversion
    code = _function(call, "linalg/factors.cu", M=m, N=n, WIDTH=width, BLOCK=GROUP)
    run = launcher(code, ceil_div(count, GROUP), GROUP, 1 + len(call.outputs), count)
    return Kernel(run, call.op.name, capturable=True)


def _by_blocks(call: Call, count: int, m: int, n: int, width: int) -> Answer:
    info, rotates = call.device.info, call.op.name != "qr"
    if turned := rotates and m < n:
        m, n = n, m
    lanes = _lanes(m, n) if rotates else WARP
    rotating = ceil_div(ceil_div(n, 2) * lanes, WARP) if rotates else 1
    # A warp for each column, unless the other matrices can use that room better.
    reflecting = min(max(n, width), ceil_div(MOST_WARPS * info.compute_units, count))
    warps = min(max(rotating, reflecting if width else 1), MOST_WARPS)
    shared = _elements_held(m, n, warps, lanes if rotates else 0, width > 0)
    shared *= call.inputs[0].dtype.itemsize
    if shared > info.local_memory or m * width > MOST_WRITTEN * count:
        return None
    if conversion := densified(call):
        return conversion
    sizes = {"TURNED": turned, "VECTORS": width > 0, "TEAM": lanes, "BLOCK": MOST_WARPS * WARP}
    code = _function(call, "linalg/factors_shared.cu", **sizes)
    constants = map(np.int32, (m, n, width))
    run = launcher(code, count, warps * WARP, 1 + len(call.outputs), *constants, shared=shared)
    return Kernel(run, call.op.name, capturable=True)


def _lanes(m: int, n: int) -> int:
    """How many lanes rotate a pair: no more than lets a block take all pairs at once."""
    room = MOST_WARPS * WARP // next_power_of_two(ceil_div(n, 2))
    return max(FEWEST_LANES, min(next_power_of_two(ceil_div(m, ROWS_PER_LANE)), room, WARP))


def _elements_held(m: int, n: int, warps: int, lanes: int, vectors: bool) -> int:
    """A block's shared memory, as the kernels lay it out. ``lanes`` is 0 if nothing is rotated."""
    reflected = (n + warps) * (m | 1) if vectors else 0
    rotated = n * (ceil_div(m + n * vectors, lanes) | 1) * lanes if lanes else 0
    return min(m, n) + reflected + rotated


def _function(call: Call, file: str, **sizes: int) -> Function:
    real = cgen.ctype(call.inputs[0].dtype)
    return function(
        call.device,
        source(file),
        "factors",
        contract=True,
        follows=True,
        T=real,
        MAXIMUM=f"maximum_{real}",
        QR=call.op.name == "qr",
        **sizes,
    )
