"""Quantised weights: streamed past a few tokens, decoded into tiles for many, or read as rows."""

from crosswire import gpu
from crosswire.gpu.quant import rows, streamed, tiled
from crosswire.plugin import Answer, Call, Unsupported

# Both were chosen by counting instructions, not by timing.
FEW_TOKENS = 32
"""Up to here, passes over the packed weights beat tiles of floats."""
FEW_TOKENS_WITHOUT_DOT4 = 8


def kernel(call: Call) -> Answer:
    picks_rows = call.op.name == "quant_rows"
    if call.inputs[0 if picks_rows else 1].shape[2] != 1:
        return Unsupported("the weights are laid out for a CPU: move them with to_device")
    if picks_rows:
        return rows.kernel(call)
    has_dot4 = gpu.limits(call.device).target.has("dot4")
    if call.inputs[0].shape[0] <= (FEW_TOKENS if has_dot4 else FEW_TOKENS_WITHOUT_DOT4):
        return streamed.kernel(call)
    return tiled.kernel(call) if call.op.name == "quant_linear" else None
