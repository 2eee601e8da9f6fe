"""``qr``, ``svd`` and ``svdvals`` of small real matrices, in one launch for the whole batch."""

import math

from crosswire.plugin import Answer, Call, Kernel, cgen, dtypes
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.single import densified
from crosswire.plugin.solvers import GROUP, LARGEST
from crosswire_cuda.compile import function, source
from crosswire_cuda.launch import launcher


def kernel(call: Call) -> Answer:
    x, name = call.inputs[0], call.op.name
    if name not in ("qr", "svd", "svdvals") or x.dtype not in (dtypes.float32, dtypes.float64):
        return None
    *batch, m, n = x.shape
    if max(m, n) > LARGEST:
        return None
    if conversion := densified(call):
        return conversion
    width = 0 if name == "svdvals" else call.outputs[0].shape[-1]
    if name == "svd" and m < n:
        width = call.outputs[2].shape[-2]
    real, count = cgen.ctype(x.dtype), math.prod(batch)
    code = function(
        call.device,
        source("factors.cu"),
        "factors",
        follows=True,
        T=real,
        MAXIMUM=f"maximum_{real}",
        QR=name == "qr",
        M=m,
        N=n,
        WIDTH=width,
        BLOCK=GROUP,
    )
    run = launcher(code, ceil_div(count, GROUP), GROUP, 1 + len(call.outputs), count)
    return Kernel(run, name, capturable=True)
