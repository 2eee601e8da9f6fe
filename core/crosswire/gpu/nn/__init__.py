"""Attention. The other ops of this family are programs."""

from crosswire.gpu.nn import in_fragments, streamed, tiled
from crosswire.plugin import Answer, Call


def kernel(call: Call) -> Answer:
    if call.op.name != "attention":
        return None
    return in_fragments.kernel(call) or streamed.kernel(call) or tiled.kernel(call)
