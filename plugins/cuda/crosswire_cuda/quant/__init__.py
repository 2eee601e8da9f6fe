"""Quantised weights times many tokens, where a card has more than the shared kernels can reach."""

from crosswire.plugin import Answer, Call
from crosswire_cuda.device.compile import AMPERE, HOPPER, generation
from crosswire_cuda.quant import tiles, widen

FEW_TOKENS = 32
"""Up to here, the shared kernels beat Hopper's pipeline (the 8B shape on an H200)."""
FEW_FOR_CUBLAS = 128
"""The same for widening the weights first, as timed on an H200."""


def kernel(call: Call) -> Answer:
    if call.op.name == "quant_rows" or call.inputs[1].shape[2] != 1:
        return None
    tokens, own = call.inputs[0].shape[0], generation(call.device)
    if own == HOPPER and tokens > FEW_TOKENS:
        return tiles.kernel(call)
    return widen.kernel(call) if own >= AMPERE and tokens > FEW_FOR_CUBLAS else None
