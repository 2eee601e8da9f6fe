"""One faster kernel for an existing backend: batches of 3 × 3 determinants on ``cpu``.

LAPACK factorises one matrix at a time. Cofactors take a whole block of matrices in each NumPy call.
"""

import numpy as np

from crosswire.plugin import Answer, Call, HostArray, Kernel, Unsupported, hookimpl

BLOCK = 4096  # Matrices at a time, so that the temporaries stay in cache.
SMALLEST_BATCH = 128  # Under this, the fixed cost of the NumPy calls exceeds the gain.


@hookimpl
def crosswire_linalg(call: Call) -> Answer:
    if call.op.name != "det":
        return None
    (x,) = call.inputs
    if x.dtype != np.float32 or x.shape[1:] != (3, 3) or x.shape[0] < SMALLEST_BATCH:
        return Unsupported(f"it takes float32 batches of {SMALLEST_BATCH} or more 3 × 3 matrices")
    return Kernel(determinants, "det by cofactors", priority=1)


@np.errstate(all="ignore")
def determinants(x: HostArray, out: HostArray) -> None:
    """On ``cpu`` a handle is a NumPy array, with any strides."""
    for start in range(0, len(x), BLOCK):
        # Cofactors cancel, and float64 holds the products of float32 values exactly.
        block = np.moveaxis(x[start : start + BLOCK], 0, -1).astype(np.float64, order="C")
        (a, b, c), (d, e, f), (g, h, i) = block
        out[start : start + BLOCK] = a * (e * i - f * h) - b * (d * i - f * g) + c * (d * h - e * g)
