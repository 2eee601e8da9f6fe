"""Quantised weights: streamed past a few tokens, decoded as they load for more, or read as rows."""

from types import ModuleType

from crosswire import gpu
from crosswire.gpu.quant import in_fragments, rows, streamed, tiled
from crosswire.lang import fragments
from crosswire.plugin import Answer, Call, Unsupported, dtypes
from crosswire.plugin.neighbours import neighbours_of

FEW_BESIDE_FRAGMENTS = 8
"""Up to here, passes over the packed weights beat tensor cores (the 8B shape on an H200)."""
# Both were chosen by counting instructions, not by timing.
FEW_TOKENS = 32
"""Up to here, passes over the packed weights beat tiles of floats."""
FEW_TOKENS_WITHOUT_DOT4 = 8


def kernel(call: Call) -> Answer:
    if call.extended:
        return Unsupported("there is no kernel for this coding, or for experts")
    picks_rows = call.op.name == "quant_rows"
    if call.inputs[0 if picks_rows else 1].shape[2] != 1:
        return Unsupported("the weights are laid out for a CPU: move them with to_device")
    if picks_rows:
        return rows.kernel(call)
    return _choice(call).kernel(call)


def takes(call: Call) -> bool:
    """Whether a product gets a kernel with all its neighbours."""
    if call.extended:
        return False
    around = neighbours_of(call)
    is_plain = around.norm is None and around.parts == 1
    return call.inputs[1].shape[2] == 1 and (is_plain or _choice(call) is not tiled)


def _choice(call: Call) -> ModuleType:
    target, tokens = gpu.limits(call.device).target, call.inputs[0].shape[0]
    if tokens > FEW_BESIDE_FRAGMENTS and fragments.multiplies(target, dtypes.float16):
        return in_fragments
    few = FEW_TOKENS if target.has("dot4") else FEW_TOKENS_WITHOUT_DOT4
    return streamed if tokens <= few else tiled
