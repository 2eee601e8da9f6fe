"""Convolution and pooling: the choice between a matrix product and a stencil."""

from dataclasses import replace

from crosswire.gpu.windows import implicit, stencil, vectors
from crosswire.kernels import windows
from crosswire.plugin import Answer, Call, Convert, Unsupported

FEW_FILTERS = 8
"""In a group. Up to here, the tiles of a matrix product would be mostly empty."""


def kernel(call: Call) -> Answer:
    if answer := obstacle(call):
        return answer
    axes = windows.axes(call)
    if call.op.name != "conv":
        return vectors.kernel(call, axes) or stencil.kernel(call, axes)
    return (implicit if _is_product(call) else stencil).kernel(call, axes)


def obstacle(call: Call) -> Convert | Unsupported | None:
    """`windows.obstacle`, but for a weight that is copied in any case."""
    x, *others = call.inputs
    if call.op.name == "conv" and _is_product(call) and implicit.filter_strides(others[0]):
        call = replace(call, inputs=(x, others[0].dense(), *others[1:]))
    return windows.obstacle(call)


def _is_product(conv: Call) -> bool:
    filters, channels = conv.inputs[1].shape[:2]
    return channels > 1 and filters // conv.params["groups"] > FEW_FILTERS
