"""Attention. The other ops of this family are programs."""

from crosswire.gpu.nn import in_fragments, streamed, tiled
from crosswire.ops.attention import OPS
from crosswire.plugin import Answer, Call, Kernel


def kernel(call: Call) -> Answer:
    return attention(call) if call.op in OPS else None


def attention(call: Call, may_split: bool = True) -> Kernel:
    """A kernel that may not split the keys among its groups needs no scratch."""
    how = call, may_split
    return in_fragments.kernel(*how) or streamed.kernel(*how) or tiled.kernel(*how)
