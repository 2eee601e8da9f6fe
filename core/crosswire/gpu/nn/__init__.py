"""Attention. The other ops of this family are programs."""

from crosswire.gpu.nn import in_fragments, streamed, tiled
from crosswire.plugin import Answer, Call, Kernel, lengths
from crosswire.plugin.attention import OPS


def kernel(call: Call) -> Answer:
    if call.op.name not in OPS:
        return None
    return attention(call, may_split=not lengths.vary() or call.inputs[0].shape[2] == 1)


def attention(call: Call, may_split: bool = True) -> Kernel:
    """A kernel that may not split the keys among its groups needs no scratch."""
    how = call, may_split
    return in_fragments.kernel(*how) or streamed.kernel(*how) or tiled.kernel(*how)
