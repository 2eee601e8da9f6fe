"""A layer's weights, packed once for the device that multiplies by them, and linear layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from crosswire.functions.creation import empty
from crosswire.functions.host import asarray
from crosswire.functions.padding import pad
from crosswire.functions.products import matmul
from crosswire.functions.views import moveaxis, reshape
from crosswire.ops import checks
from crosswire.ops.panels import BYTES_IN_A_WORD, PANEL_PRODUCT
from crosswire.ops.windows import sliding
from crosswire.plugin import Device, DType, Shape, dtypes
from crosswire.plugin.abilities import PacksWeights
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply

FEW_CHANNELS = 16
"""With fewer, as in a photograph, a copy of the input with its padding pays: a kernel then reads
a whole row of each window as one run."""


class PackedWeights(NamedTuple):
    """What `pack` makes of a weight, for `linear` or `conv`."""

    panels: Array
    shape: Shape
    """That of the weight."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self.panels.dtype

    @property
    def device(self) -> Device:
        return self.panels.device


def pack(weight: Array) -> PackedWeights | Array:
    """A copy of a weight in the layout that its device is fastest with, or else the weight itself.

    ``weight`` is (outputs, inputs) for `linear`, or (filters, channels, window...) for a `conv`
    with one group or one for each channel. Those take the result in its place, and then convert
    no dtype.

    >>> weight = cw.nn.pack(cw.asarray([[1.0, 2.0], [3.0, 4.0]]))
    >>> print(cw.nn.linear(cw.asarray([1.0, 10.0]), weight))
    [21. 43.]
    """
    spec = spec_of(weight)
    if not 2 <= spec.ndim <= 5:
        raise ValueError(
            f"a weight has outputs, inputs and up to three more axes, not shape {spec.shape}"
        )
    backend, (filters, channels, *window) = spec.device.runtime, spec.shape
    if window and channels > 1 and spec.dtype in dtypes.HALVES and spec.device.info.kind == "gpu":
        # Tensor cores read the channels of each tap together.
        last = moveaxis(weight, 1, -1)
        return weight if spec_of(last).contiguous else moveaxis(asarray(last, copy=True), -1, 1)
    is_odd = spec.dtype == dtypes.int8 and (window or channels % BYTES_IN_A_WORD)
    if is_odd or not (spec.size and isinstance(backend, PacksWeights)):
        return weight
    width = backend.panel_width(spec.dtype, filters)
    return PackedWeights(in_panels(weight, width), spec.shape) if width else weight


def in_panels(weight: Array, width: int) -> Array:
    """The weight as the op ``panel_product`` takes it."""
    (filters, channels, *window), dtype = weight.shape, weight.dtype
    together = BYTES_IN_A_WORD if dtype == dtypes.int8 else 1
    lines = *window, channels // together
    whole, rest = divmod(filters, width)
    panels = empty((whole + bool(rest), *lines, width, together), dtype=dtype, device=weight.device)
    source, target = moveaxis(weight, 1, -1), moveaxis(panels, -2, 1)
    target[:whole] = reshape(source[: whole * width], (whole, width, *lines, together))
    if rest:
        target[whole, :rest] = reshape(source[whole * width :], (rest, *lines, together))
        target[whole, rest:] = 0
    return panels


def linear(x: Array, weight: Array | PackedWeights, bias: Array | None = None) -> Array:
    """``x @ weight.mT + bias``. An input of uint8 and a weight of int8 give exact sums in int32.

    >>> print(cw.nn.linear(cw.asarray([1, 10]), cw.asarray([[1, 2], [3, 4]]), cw.asarray([0, 7])))
    [21 50]
    """
    if weight.ndim != 2:
        raise ValueError(f"linear needs a weight of shape (outputs, inputs), not {weight.shape}")
    if isinstance(weight, PackedWeights):
        return _product(x, weight, bias)
    in_bytes = (spec_of(x).dtype, weight.dtype) == (dtypes.uint8, dtypes.int8)
    sums = matmul(x, weight.mT, out_dtype=dtypes.int32 if in_bytes else None)
    return sums if bias is None else sums + bias


def packed_conv(
    x: Array, weight: PackedWeights, bias: Array | None, groups: int, **how: Any
) -> Array:
    """`conv`. The result is a view, whose channels are neighbours in memory."""
    filters, channels, *window = weight.shape
    if not window or not (groups == 1 or (groups, channels) == (filters, 1)):
        raise ValueError(
            "conv takes packed weights that have a window, and one group or one for each filter, "
            f"not shape {weight.shape} with groups={groups}"
        )
    if spec_of(x).ndim + 1 == weight.ndim:
        return packed_conv(x[None], weight, bias, groups, **how)[0]
    if x.ndim != weight.ndim or x.shape[1] != channels * groups:
        raise ValueError(
            f"conv: a weight of shape {weight.shape} with groups={groups} does not fit x of shape "
            f"{x.shape}"
        )
    last = moveaxis(x, 1, -1)
    if x.shape[1] < FEW_CHANNELS and window[-1] > 1:
        given = {key: checks.plain(value) for key, value in how.items()}
        padding: Sequence[Any] = sliding("conv", x.shape, weight.shape[2:], **given).padding
        last, how["padding"] = pad(last, [(0, 0), *padding, (0, 0)]), 0
    return moveaxis(_product(last, weight, bias, **how), -1, 1)


def _product(x: Array, weight: PackedWeights, bias: Array | None, **how: Any) -> Array:
    operands = (x, weight.panels) if bias is None else (x, weight.panels, bias)
    return apply(PANEL_PRODUCT, *operands, filters=weight.shape[0], **how)
