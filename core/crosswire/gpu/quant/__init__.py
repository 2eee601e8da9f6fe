"""Quantised weights: streamed past a few tokens, decoded as they load for more, or read as rows."""

from types import ModuleType

from crosswire import gpu
from crosswire.gpu.quant import floats, in_fragments, layers, routes, rows, streamed, tiled
from crosswire.lang import fragments
from crosswire.plugin import Answer, Call, Unsupported, dtypes
from crosswire.plugin.neighbours import neighbours_of

FEW_BESIDE_FRAGMENTS = 8
"""Up to here, passes over the packed weights beat tensor cores (the 8B shape on an H200)."""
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
    target, tokens = gpu.limits(call.device).target, call.inputs[0].shape[0]
    if call.params["layout"] is None:
        return floats
    if call.inputs[1].shape[-1] != 1:
        return None
    has_fragments = fragments.multiplies(target, dtypes.float16)
    if layers.has_experts(call):
        return in_fragments if has_fragments and routes.is_worthwhile(call) else streamed
    if tokens > FEW_BESIDE_FRAGMENTS and has_fragments:
        return in_fragments
    few = FEW_TOKENS if target.has("dot4") else FEW_TOKENS_WITHOUT_DOT4
    return streamed if tokens <= few else tiled
