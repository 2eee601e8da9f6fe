"""``solve``, ``inv`` and determinants of real matrices that fit a block, in one launch."""

import math

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.single import densified
from crosswire.plugin import Answer, Call, Kernel
from crosswire.plugin.layout import ceil_div
from crosswire_cuda.common.loops import WARP
from crosswire_cuda.device.compile import function, source
from crosswire_cuda.device.launch import launcher

MOST_COLUMNS = 512
"""Of a matrix and its right sides together. Each has a thread."""
# Set against cuSOLVER and cuBLAS on an H200, for one matrix and for batches.
LARGEST = 128
"""Rows."""
MOST_BYTES = 96 << 10
"""Of a block, so that a multiprocessor has two or more."""
STATIC_BYTES = 16
"""Of shared memory, beside the matrix."""


def kernel(call: Call) -> Answer:
    x, name = call.inputs[0], call.op.name
    if name not in ("solve", "inv", "det", "slogdet") or x.dtype.kind != "f":
        return None
    n = x.shape[-1]
    sides = call.outputs[0].shape[-1] if name in ("solve", "inv") else 0
    shared = n * ((n + sides) | 1) * x.itemsize
    room = min(MOST_BYTES, call.device.info.local_memory - STATIC_BYTES)
    if n > LARGEST or n + sides > MOST_COLUMNS or shared > room:
        return None
    if conversion := densified(call):
        return conversion
    real = cgen.ctype(x.dtype)
    defines = {"T": real, "SIGN": f"sign_{real}", "BLOCK": MOST_COLUMNS, name.upper(): 1}
    text = source("linalg/elimination.cu")
    code = function(call.device, text, "elimination", contract=True, follows=True, **defines)
    count, threads = math.prod(x.shape[:-2]), ceil_div(n + sides, WARP) * WARP
    operands = len(call.inputs) + len(call.outputs)
    run = launcher(code, count, threads, operands, np.int32(n), np.int32(sides), shared=shared)
    return Kernel(run, "elimination", capturable=True)
