"""Sorting, searching, and the positions of a mask. A long ``top_k`` is built from these."""

from crosswire.gpu.sort import compaction, radix, search, short
from crosswire.plugin import Answer, Call, Kernel
from crosswire.plugin.layout import densified


def _sort(call: Call) -> Kernel:
    return short.kernel(call) or radix.kernel(call)


_KERNELS = {
    "sort": _sort,
    "argsort": _sort,
    "searchsorted": search.kernel,
    "flatnonzero": compaction.kernel,
}


def kernel(call: Call) -> Answer:
    if call.op.name == "top_k":
        return short.top(call) if call.inputs[0].contiguous else None
    if call.op.name not in _KERNELS:
        return None
    return densified(call) or _KERNELS[call.op.name](call)
