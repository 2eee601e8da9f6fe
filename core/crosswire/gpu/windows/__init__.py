"""Convolution and pooling: the choice between a matrix product and a stencil."""

from crosswire.gpu.windows import implicit, stencil
from crosswire.kernels import windows
from crosswire.plugin import Answer, Call

FEW_FILTERS = 8
"""In a group. Up to here, the tiles of a matrix product would be mostly empty."""


def kernel(call: Call) -> Answer:
    if answer := windows.obstacle(call):
        return answer
    if call.op.name == "conv":
        filters, channels = call.inputs[1].shape[:2]
        if channels > 1 and filters // call.params["groups"] > FEW_FILTERS:
            return implicit.kernel(call, windows.axes(call))
    return stencil.kernel(call, windows.axes(call))
