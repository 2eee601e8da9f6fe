"""Quantised weights: streamed past a few tokens, decoded as they load for more, or read as rows."""

from types import ModuleType

from crosswire import gpu
from crosswire.gpu.quant import (
    floats,
    halves,
    held,
    in_fragments,
    layers,
    routes,
    rows,
    streamed,
    tiled,
)
from crosswire.gpu.quant.held.shapes import MOST_TOKENS
from crosswire.lang import fragments
from crosswire.plugin import Answer, Call, Unsupported
from crosswire.plugin.neighbours import neighbours_of
from crosswire.plugin.quant import BLOCK

FEW_BESIDE_FRAGMENTS = 2
"""Up to here, passes over the packed weights beat tensor cores (the 8B shape on an H200)."""
FEW_FOR_AN_EXPERT = 16
"""Up to so many tokens each, registers beat shared memory for them (the 30B-A3B shape there)."""
# Both were chosen by counting instructions, not by timing.
FEW_TOKENS = 32
"""Up to here, passes over the packed weights beat tiles of floats."""
FEW_TOKENS_WITHOUT_DOT4 = 8
_FOR_A_CPU = Unsupported("the weights are laid out for a CPU: move them with to_device")


def kernel(call: Call) -> Answer:
    if call.op.name == "quant_rows":
        return rows.kernel(call) if call.inputs[0].shape[-1] == 1 else _FOR_A_CPU
    own = _choice(call)
    return own.kernel(call) if own else _FOR_A_CPU


def takes(call: Call) -> bool:
    """Whether a product gets a kernel with all its neighbours."""
    own, around = _choice(call), neighbours_of(call)
    if own is floats:
        return around.norm is None
    return own is not None and (own is not tiled or (around.norm is None and around.parts == 1))


def _choice(call: Call) -> ModuleType | None:
    target, weights = gpu.limits(call.device).target, call.inputs[1]
    is_packed, together = call.params["layout"] is not None, routes.together(call)
    if is_packed and weights.shape[-1] != 1:
        return None
    is_regular = is_packed or (weights.contiguous and weights.shape[2] % BLOCK == 0)
    has_fragments = is_regular and fragments.multiplies(target, halves.dtype_for(call))
    if layers.has_experts(call):
        if has_fragments and routes.is_worthwhile(call):
            return held if together <= FEW_FOR_AN_EXPERT else in_fragments
        return streamed if is_packed else floats
    if together > FEW_BESIDE_FRAGMENTS and has_fragments:
        return held if together <= MOST_TOKENS else in_fragments
    few = FEW_TOKENS if target.has("dot4") else FEW_TOKENS_WITHOUT_DOT4
    return streamed if together <= few else tiled
