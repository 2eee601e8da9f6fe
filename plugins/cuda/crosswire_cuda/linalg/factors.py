"""``qr``, ``svd`` and ``svdvals`` of small real matrices, in one launch for the whole batch."""

import math

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.single import densified
from crosswire.kernels.solvers import GROUP, LARGEST
from crosswire.plugin import Answer, Call, Kernel, dtypes
from crosswire.plugin.layout import ceil_div
from crosswire_cuda.common.loops import WARP
from crosswire_cuda.device.compile import Function, function, source
from crosswire_cuda.device.launch import launcher

MOST_WARPS = 32
# Set against cuSOLVER on an H200. It gives a matrix the whole card, but takes a batch in turn.
ELEMENTS_EACH = 4096
"""A block takes a matrix of up to this many elements for each matrix in the batch."""
MOST_COLUMNS_ALONE = 32
"""For `svdvals` of one matrix, which cuSOLVER does far sooner than its vectors."""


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
    rotates = call.op.name != "qr"
    if turned := rotates and m < n:
        m, n = n, m
    warps = min(max(n, width) if width else ceil_div(n, 2), MOST_WARPS)
    held = min(m, n) + bool(width) * (n + warps) * (m | 1)
    held += rotates * n * ((m + n * bool(width)) | 1)
    shared = held * call.inputs[0].dtype.itemsize
    if (
        shared > call.device.info.local_memory
        or m * max(n, width) > ELEMENTS_EACH * count
        or (not width and count == 1 and n > MOST_COLUMNS_ALONE)
    ):
        return None
    if conversion := densified(call):
        return conversion
    sizes = {"TURNED": turned, "VECTORS": width > 0, "BLOCK": MOST_WARPS * WARP}
    code, constants = (
        _function(call, "linalg/factors_shared.cu", **sizes),
        map(np.int32, (m, n, width)),
    )
    run = launcher(code, count, warps * WARP, 1 + len(call.outputs), *constants, shared=shared)
    return Kernel(run, call.op.name, capturable=True)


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
