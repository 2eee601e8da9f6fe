"""Quantised weights: streamed past a few tokens, and on tensor cores where tokens are many."""

from crosswire.plugin import Answer, Call, Unsupported
from crosswire_cuda.device.compile import HOPPER, generation
from crosswire_cuda.quant import streamed, tiles, widen

FEW_TOKENS = 12
"""Up to here, passes over the packed weights beat tensor cores (the 8B shape on an H200)."""


def kernel(call: Call) -> Answer:
    picks_rows = call.op.name == "quant_rows"
    if call.inputs[0 if picks_rows else 1].shape[2] != 1:
        return Unsupported("the weights are laid out for a CPU: move them with to_device")
    if picks_rows:
        return widen.rows(call)
    few = call.inputs[0].shape[0] <= FEW_TOKENS
    if few and (answer := streamed.kernel(call)):
        return answer
    if generation(call.device) == HOPPER:
        return tiles.kernel(call)
    return widen.product(call) if call.op.name == "quant_linear" else None
