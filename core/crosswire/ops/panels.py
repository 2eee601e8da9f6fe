"""Linear layers and convolutions whose weights were packed beforehand, in panels of filters.

``panel_product(x, panels[, bias], filters=, stride=, dilation=, padding=)`` takes ``x`` as
(batch, *lengths, channels), or as (..., channels) where there is no window. Its output has the
filters last too. The other parameters are those of ``conv``. With a window, filters of one channel
may each have their own channel of ``x``.

``panels`` is contiguous, and (panels, *window, channels / pack, width, pack). It holds ``width``
filters side by side, and zeros after the last. ``pack`` is 1, but 4 for int8 weights, which take
uint8 inputs and give int32. Otherwise all operands have one dtype.

No hook is asked. A backend that has `abilities.PacksWeights` answers with its method ``kernel``.
"""

import math
from typing import Any

from crosswire.ops.windows import require_fit, sliding
from crosswire.plugin import Call, Device, DType, Op, Spec, dtypes

BYTES_IN_A_WORD = 4


def input_and_result(weights: DType) -> tuple[DType, DType]:
    """The dtypes that go with weights of this one."""
    return (dtypes.uint8, dtypes.int32) if weights == dtypes.int8 else (weights, weights)


def _rule(
    op: Op, device: Device, x: Spec, panels: Spec, *bias: Spec, filters: int, **given: Any
) -> Call:
    _, *window, words, _, pack = panels.shape
    name, (wanted, dtype) = "conv" if window else "linear", input_and_result(panels.dtype)
    if x.dtype != wanted or (bias and bias[0].dtype != dtype):
        found = " and ".join([str(spec.dtype) for spec in (x, *bias)])
        raise TypeError(
            f"{name}: packed weights of {panels.dtype} take an input of {wanted} and a bias of "
            f"{dtype}, not {found}"
        )
    channels = (words * pack, filters) if window and words * pack == 1 else (words * pack,)
    if not x.ndim or x.shape[-1] not in channels or (window and x.ndim != len(window) + 2):
        raise ValueError(
            f"{name}: the weights have {words * pack} channels and {len(window)} more axes, "
            f"which do not fit an input with {x.ndim} axes and {(0, *x.shape)[-1]} channels"
        )
    if bias and bias[0].shape != (filters,):
        raise ValueError(f"{name} needs a bias of shape ({filters},), not {bias[0].shape}")
    lead, params = x.shape[:-1], {"filters": filters}
    if window:
        how = sliding(name, (lead[0], words, *lead[1:]), tuple(window), **given)
        lead = lead[0], *require_fit(name, how, lead[1:])
        params |= {key: getattr(how, key) for key in given}
    out = Spec(device, dtype, (*lead, filters))
    operations = 2 * out.size * math.prod(window) * words * pack
    return Call(op, device, (x, panels, *bias), (out,), params, operations=operations)


def _unpacked_first(x: Any, panels: Any, *bias: Any, filters: int, **how: Any) -> Any:
    xp, window = x.__array_namespace__(), panels.shape[1:-3]
    channels = panels.shape[-3] * panels.shape[-1]
    weight = xp.reshape(xp.moveaxis(panels, -2, 1), (-1, *window, channels))[:filters]
    if not window:
        sums = xp.matmul(x, weight.mT, out_dtype=input_and_result(panels.dtype)[1])
        return sums + bias[0] if bias else sums
    x, weight = xp.moveaxis(x, -1, 1), xp.moveaxis(weight, -1, 1)
    sums = xp.nn.conv(x, weight, *bias, **how, groups=x.shape[1] // channels)
    return xp.asarray(xp.moveaxis(sums, 1, -1), copy=True)


PANEL_PRODUCT = Op("panel_product", "panels", _rule, portable=_unpacked_first, exact=True)
