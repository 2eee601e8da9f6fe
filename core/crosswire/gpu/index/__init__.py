"""Getting, setting and adding through integer arrays."""

from crosswire.gpu.index import gather, scatter, segments
from crosswire.plugin import Answer, Call

_KERNELS = {"gather": gather.kernel, "scatter": scatter.kernel, "segment_sum": segments.kernel}


def kernel(call: Call) -> Answer:
    return _KERNELS[call.op.name](call)
