"""cuSOLVER, for the matrices on which it is quicker than the shared kernels.

It gives the whole GPU to a matrix, but takes a batch in turn. What no shared kernel does goes to
CuPy without being asked for here: ``eig``, ``eigvals`` and the ``svd`` of large matrices.
"""

import math

from crosswire.gpu import linalg
from crosswire.plugin import Answer, Call, Unsupported, dtypes
from crosswire_cuda.linalg import lapack

# All were set on an H200.
OWN_UP_TO = {
    "cholesky": {4: 320, 8: 200, 16: 32},
    "solve": {4: 128, 8: 110, 16: 76},
    "inv": {4: 108, 8: 78, 16: 54},
    "qr": {4: 128, 8: 128, 16: 128},
    "det": {4: 300, 8: 300, 16: 300},
    "slogdet": {4: 300, 8: 300, 16: 300},
    "eigh": {4: 6144, 8: 2048, 16: 1280},
    "eigvalsh": {4: 6144, 8: 2048, 16: 1280},
}
"""The shorter side of a single matrix, by the bytes of an element."""
IN_TURN_ROWS = 1024
"""A batch goes to cuSOLVER only if its matrices have this many rows for each that there is."""
TALL_QR_ROWS, TALL_QR_COLUMNS = range(500, 12_000), 40
"""With this many rows and more columns, our panels are too tall for a group and our slabs few."""


def kernel(call: Call) -> Answer:
    name, x = call.op.name, call.inputs[0]
    if x.dtype in dtypes.HALVES:
        return None
    if name == "svdvals":
        return lapack.svdvals(call) if isinstance(linalg.kernel(call), Unsupported) else None
    if name not in OWN_UP_TO:
        return None
    count, side, own = math.prod(x.shape[:-2]), min(x.shape[-2:]), OWN_UP_TO[name][x.itemsize]
    if name == "qr" and x.shape[-2] in TALL_QR_ROWS:
        own = TALL_QR_COLUMNS
    if side <= own or (count > 1 and side < IN_TURN_ROWS * count):
        return None
    return lapack.kernel(call)
