"""The geometry of convolution and pooling, which slide a window along some axes of an array."""

from collections.abc import Iterable
from typing import NamedTuple

from crosswire.plugin import Call, Convert, DType, Shape, Spec, Unsupported, dtypes
from crosswire.plugin.layout import fits_int32

OPS = ("conv", "max_pool", "avg_pool")
"""Those that have kernels. A transposed convolution is made of convolutions."""


class Axis(NamedTuple):
    """Tap ``k`` of output ``i`` is the input at ``i * stride + k * dilation - before``."""

    length: int
    step: int
    """The input's stride in memory."""
    outputs: int
    taps: int
    stride: int
    dilation: int
    before: int

    @property
    def reach(self) -> int:
        """The positions from the first tap of the first output to the last of the last."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    @property
    def is_padded(self) -> bool:
        return self.before > 0 or self.reach > self.length

    @property
    def is_pointwise(self) -> bool:
        """Whether each output reads the one input at its own position."""
        return self.taps == self.stride == 1 and not self.is_padded


POINT = Axis(1, 0, 1, 1, 1, 1, 0)
"""An axis that changes nothing."""


def obstacle(call: Call) -> Convert | Unsupported | None:
    """The answer of kernels that take real floats, and a contiguous weight and bias."""
    x, *others = call.inputs
    if x.dtype not in dtypes.FLOATS:
        return Unsupported("its kernels take real floats")
    if all(spec.contiguous for spec in others):
        return None
    return Convert(x, *[spec if spec.contiguous else spec.dense() for spec in others])


def index_dtype(call: Call, *scratch: Spec) -> DType:
    """The narrowest dtype that reaches every element, and every position in the padding."""
    sizes = [spec.size for spec in scratch] + [a.reach + 8 * a.stride for a in axes(call)]
    return dtypes.int32 if fits_int32(call) and sum(sizes) < 1 << 30 else dtypes.int64


def window(call: Call) -> Shape:
    """The taps along each axis."""
    return call.params.get("window") or call.inputs[1].shape[2:]


def axes(call: Call) -> list[Axis]:
    """The fewest axes, and at least one, that describe a call whose weights are contiguous."""
    x, out, params = call.inputs[0], call.outputs[0], call.params
    befores = [before for before, _ in params["padding"]]
    columns = x.shape[2:], x.strides[2:], out.shape[2:], window(call)
    return fewest(map(Axis, *columns, params["stride"], params["dilation"], befores))


def fewest(given: Iterable[Axis]) -> list[Axis]:
    """As few axes as do the same, and at least one."""
    found: list[Axis] = []
    for axis in given:
        if axis.length == 1 and axis.reach == 1 and not axis.before:
            continue
        joins = found and found[-1].is_pointwise and axis.is_pointwise
        if joins and found[-1].step == axis.length * axis.step:
            length = found.pop().length * axis.length
            axis = axis._replace(length=length, outputs=length)
        found.append(axis)
    return found or [POINT]


def is_depthwise(x: Spec, panels: Spec) -> bool:
    """Whether each filter of a ``panel_product`` reads only the channel of its own number."""
    return panels.shape[-3] * panels.shape[-1] != x.shape[-1]
