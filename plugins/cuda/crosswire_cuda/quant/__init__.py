"""Quantised weights times many tokens, where a card has more than the shared kernels can reach."""

from types import ModuleType

from crosswire.plugin import Answer, Call
from crosswire.plugin.neighbours import neighbours_of
from crosswire_cuda.device.compile import AMPERE, HOPPER, generation
from crosswire_cuda.quant import tiles, widen

FEW_TOKENS = 16
"""Up to here, the shared kernels beat Hopper's pipeline (the 8B shape on an H200)."""
FEW_FOR_CUBLAS = 128
"""The same for widening the weights first, as timed on an H200."""


def kernel(call: Call) -> Answer:
    own = _choice(call)
    return own.kernel(call) if own and takes(call) else None


def takes(call: Call) -> bool:
    """Whether the quickest kernel for a product can apply its epilogue."""
    return _choice(call) is not tiles or neighbours_of(call).gate_and_sum() is not None


def _choice(call: Call) -> ModuleType | None:
    if call.op.name != "quant_linear" or call.inputs[1].shape[2] != 1:
        return None
    tokens, own = call.inputs[0].shape[0], generation(call.device)
    if own == HOPPER and tokens > FEW_TOKENS:
        return tiles
    return widen if own >= AMPERE and tokens > FEW_FOR_CUBLAS else None
