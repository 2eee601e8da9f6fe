"""Convolution and pooling, along one to three axes that follow those of the batch and channels.

- ``conv(x, weight[, bias])`` has a weight of shape (filters, channels / groups, *window).
- ``conv_channels_last`` is ``conv`` with the second axis of ``x``, the weight and the result moved
  to the end. Only ``jit`` makes it, within a ``fused_product``.
- ``conv_transpose(x, weight[, bias])`` has one of shape (channels, filters / groups, *window).
- ``max_pool(x)`` gives NaN for a window that has one. Padding is no greater than any value.
- ``avg_pool(x[, divisors])`` divides each window's sum by its size, or else by ``divisors``.

``x`` is (batch, channels, *lengths), and ``bias`` is (filters,). They and ``weight`` have one
dtype, and any strides. ``divisors`` is contiguous, has the output's last axes, and is in the dtype
of the sums, which is float32 for 16-bit floats. No length of ``x`` is 0.

The parameters ``stride`` and ``dilation`` have a number for each axis, as have ``window`` (pools)
and ``output_padding`` (the transpose). ``padding`` has a pair, for before and after. Convolutions
have ``groups``. `crosswire.kernels.windows` gives a call's geometry.
"""

import functools
import itertools
import math
import operator
from typing import Any, NamedTuple

import numpy as np

from crosswire.ops import checks
from crosswire.plugin import Call, Device, DType, Op, Shape, Spec, dtypes
from crosswire.plugin.layout import ceil_div

Pairs = tuple[tuple[int, int], ...]

PATCH_BYTES = 64 << 20
"""About how much the portable convolution copies at once, if one item of the batch is no more."""


class Sliding(NamedTuple):
    """How a window moves. The fields are parameters of the ops."""

    window: Shape
    stride: Shape
    dilation: Shape
    padding: Pairs

    @property
    def spans(self) -> list[int]:
        return [(k - 1) * d + 1 for k, d in zip(self.window, self.dilation, strict=True)]

    def outputs(self, lengths: Shape) -> Shape:
        each = zip(lengths, self.padding, self.spans, self.stride, strict=True)
        return tuple([(n + sum(pair) - span) // stride + 1 for n, pair, span, stride in each])


def per_axis(op: Op | str, name: str, given: Any, rank: int, least: int = 1) -> Shape:
    """A parameter that is one number for all axes, or one for each."""
    numbers = checks.as_shape(given)
    if len(numbers) not in (1, rank) or min(numbers) < least:
        raise ValueError(
            f"{op} takes as {name} one integer or {rank}, each at least {least}, not {given}"
        )
    return numbers * (rank // len(numbers))


def sliding(
    op: Op | str, shape: Shape, window: Any, stride: Any, dilation: Any, padding: Any
) -> Sliding:
    """The parameters in full, from any of the forms that users give."""
    rank, lengths = len(shape) - 2, shape[2:]
    if not 1 <= rank <= 3 or not all(shape[1:]):
        raise ValueError(
            f"{op} takes a batch, channels and one to three more axes, of which only the batch "
            f"may be empty, not shape {shape}"
        )
    named = {"the window": window, "stride": stride, "dilation": dilation}
    found = Sliding._make([*[per_axis(op, *item, rank) for item in named.items()], ()])
    if padding == "same":
        each = zip(lengths, found.stride, found.spans, strict=True)
        totals = [max((n - 1) // s * s + span - n, 0) for n, s, span in each]
        return found._replace(padding=tuple([(t // 2, t - t // 2) for t in totals]))
    given = 0 if padding == "valid" else padding
    sides = given if isinstance(given, tuple) else (given,)
    if isinstance(given, str) or len(sides) not in (1, rank):
        raise ValueError(
            f"{op} takes as padding 'same', 'valid', an integer, or for each of the {rank} axes an "
            f"integer or a pair (before, after), not {padding!r}"
        )
    pairs: Any = tuple([per_axis(op, "the padding of an axis", side, 2, 0) for side in sides])
    return found._replace(padding=pairs * (rank // len(pairs)))


def require_fit(op: Op | str, how: Sliding, lengths: Shape) -> Shape:
    """The output's lengths, if a window fits along each axis."""
    if min(outputs := how.outputs(lengths)) < 1:
        raise ValueError(
            f"{op}: a window that spans {tuple(how.spans)} does not fit lengths {lengths} with "
            f"padding {how.padding}"
        )
    return outputs


def _filters(op: Op, x: Spec, weight: Spec, bias: tuple[Spec, ...], groups: int) -> int:
    """The channels of the output."""
    checks.require_kind(op, x.dtype, "iufc")
    if x.ndim != weight.ndim or x.ndim < 3:
        raise ValueError(
            f"{op} needs x as (batch, channels, *lengths) and a weight of as many axes, not "
            f"shapes {x.shape} and {weight.shape}"
        )
    first, second = weight.shape[:2]
    if groups < 1 or first % groups:
        raise ValueError(f"{op} cannot cut a weight of shape {weight.shape} into {groups} groups")
    channels, filters = (second * groups, first) if op is CONV else (first, second * groups)
    if x.shape[1] != channels:
        raise ValueError(
            f"{op}: a weight of shape {weight.shape} with groups={groups} is for {channels} "
            f"channels, but x of shape {x.shape} has {x.shape[1]}"
        )
    if bias and bias[0].shape != (filters,):
        raise ValueError(f"{op} needs a bias of shape ({filters},), not {bias[0].shape}")
    return filters


def _conv(
    op: Op, device: Device, x: Spec, weight: Spec, *bias: Spec, groups: int, **given: Any
) -> Call:
    filters = _filters(op, x, weight, bias, groups := operator.index(groups))
    how = sliding(op, x.shape, weight.shape[2:], **given)
    out = Spec(device, x.dtype, (x.shape[0], filters, *require_fit(op, how, x.shape[2:])))
    params = {name: getattr(how, name) for name in given} | {"groups": groups}
    operations = 2 * out.size * math.prod(weight.shape[1:])
    return Call(op, device, (x, weight, *bias), (out,), params, operations=operations)


def _conv_channels_last(
    op: Op, device: Device, x: Spec, weight: Spec, *bias: Spec, **params: Any
) -> Call:
    usual = [Spec(device, s.dtype, (s.shape[0], s.shape[-1], *s.shape[1:-1])) for s in (x, weight)]
    call = _conv(CONV, device, *usual, *bias, **params)
    images, filters, *lengths = call.outputs[0].shape
    out = Spec(device, x.dtype, (images, *lengths, filters))
    return Call(op, device, (x, weight, *bias), (out,), call.params, operations=call.operations)


def _with_channels_first(x: Any, weight: Any, *bias: Any, **params: Any) -> Any:
    xp = x.__array_namespace__()
    usual = [xp.moveaxis(each, -1, 1) for each in (x, weight)]
    return xp.moveaxis(xp.apply(CONV, *usual, *bias, **params), 1, -1)


def _spread_lengths(how: Sliding, lengths: Shape, extras: Shape) -> Shape:
    each = zip(lengths, how.stride, how.spans, how.padding, extras, strict=True)
    return tuple([(n - 1) * s + span - sum(pair) + extra for n, s, span, pair, extra in each])


def _conv_transpose(
    op: Op,
    device: Device,
    x: Spec,
    weight: Spec,
    *bias: Spec,
    groups: int,
    output_padding: Any,
    **given: Any,
) -> Call:
    filters = _filters(op, x, weight, bias, groups := operator.index(groups))
    if given["padding"] == "same":
        raise ValueError(f"{op} has no padding 'same': give a pair (before, after) for each axis")
    how = sliding(op, x.shape, weight.shape[2:], **given)
    extras = per_axis(op, "output_padding", output_padding, x.ndim - 2, 0)
    if min(lengths := _spread_lengths(how, x.shape[2:], extras)) < 1:
        raise ValueError(f"{op}: padding {how.padding} leaves no output for x of shape {x.shape}")
    out = Spec(device, x.dtype, (x.shape[0], filters, *lengths))
    params = {name: getattr(how, name) for name in given}
    params |= {"groups": groups, "output_padding": extras}
    operations = 2 * x.size * math.prod(weight.shape[1:])
    return Call(op, device, (x, weight, *bias), (out,), params, operations=operations)


def _pool(op: Op, device: Device, x: Spec, *divisors: Spec, **given: Any) -> Call:
    checks.require_kind(op, x.dtype, "biuf" if op is MAX_POOL else "f")
    how = sliding(op, x.shape, **given)
    out = Spec(device, x.dtype, (*x.shape[:2], *require_fit(op, how, x.shape[2:])))
    operations = out.size * math.prod(how.window)
    return Call(op, device, (x, *divisors), (out,), how._asdict(), operations=operations)


def windows(x: Any, how: Sliding, fill: Any = 0) -> Any:
    """A view of shape (batch, channels, *window, *outputs), into a copy if there is padding."""
    outputs = how.outputs(x.shape[2:])
    if any(map(any, how.padding)):
        x = x.__array_namespace__().pad(x, ((0, 0), (0, 0), *how.padding), constant_values=fill)
    lead, steps = x._spec.strides[:2], x._spec.strides[2:]
    strides = *lead, *map(operator.mul, steps, how.dilation), *map(operator.mul, steps, how.stride)
    return x._view((*x.shape[:2], *how.window, *outputs), strides)


def lowest(dtype: DType) -> Any:
    """What a maximum starts from."""
    return np.iinfo(dtype).min if dtype.kind in "iu" else False if dtype.kind == "b" else -math.inf


def _max_pool(x: Any, **params: Any) -> Any:
    taps = windows(x, Sliding(**params), lowest(x.dtype))
    return x.__array_namespace__().max(taps, axis=tuple(range(2, x.ndim)))


def _avg_pool(x: Any, *divisors: Any, **params: Any) -> Any:
    how, wide = Sliding(**params), dtypes.widened(x.dtype)
    sums = x.__array_namespace__().sum(windows(x, how), axis=tuple(range(2, x.ndim)), dtype=wide)
    return sums / (divisors[0] if divisors else math.prod(how.window))


def _by_patches(x: Any, weight: Any, *bias: Any, groups: int, **params: Any) -> Any:
    """A convolution as the product of the weights with a copy of every window."""
    xp, how = x.__array_namespace__(), Sliding(weight.shape[2:], **params)
    outputs, inner = how.outputs(x.shape[2:]), math.prod(weight.shape[1:])
    positions, filters = math.prod(outputs), xp.reshape(weight, (groups, -1, inner))
    items, parts = max(PATCH_BYTES // (groups * inner * positions * x.dtype.itemsize), 1), []
    for start in range(0, x.shape[0], items):
        patches = xp.reshape(windows(x[start : start + items], how), (-1, groups, inner, positions))
        sums = xp.matmul(filters, patches, out_dtype=dtypes.widened(x.dtype))
        parts.append(sums + xp.reshape(bias[0], (groups, -1, 1)) if bias else sums)
    return xp.reshape(xp.concat(parts) if parts[1:] else parts[0], (x.shape[0], -1, *outputs))


def _by_phases(
    x: Any, weight: Any, *bias: Any, groups: int, output_padding: Shape, **params: Any
) -> Any:
    """A transposed convolution as ordinary ones, whose results are interleaved.

    Before padding is cut off, output ``q * stride + phase`` is the sum over ``j`` of input
    ``q - j`` times tap ``j * stride + phase``. So each phase is a filter of a convolution with
    stride 1. Along an axis, the first phases may have one tap more than the others.
    """
    xp, how = x.__array_namespace__(), Sliding(weight.shape[2:], **params)
    lengths = _spread_lengths(how, x.shape[2:], output_padding)
    if any(s > 1 < d for s, d in zip(how.stride, how.dilation, strict=True)):
        x, how = _with_gaps(x, how.stride), how._replace(stride=(1,) * len(lengths))
    classes, shape, kept = [], [], []
    for n, length, taps, stride, dilation, (before, _) in zip(
        x.shape[2:], lengths, *how, strict=True
    ):
        each, more = divmod(taps, stride)
        first = min(before // stride, max(each - 1, 0) * dilation)
        end = max(ceil_div(before + length, stride), n)
        classes.append(
            [
                (phases, count, ((count - 1) * dilation - first, end - n))
                for phases, count in ((slice(0, more), each + 1), (slice(more, stride), each))
                if phases.start < phases.stop
            ]
        )
        shape += [end - first, stride]
        kept.append(slice(before - first * stride, before - first * stride + length))
    lead, parts = (x.shape[0], weight.shape[1] * groups), list(itertools.product(*classes))
    convolved = functools.partial(_some_phases, x, weight, bias, groups, how)
    if len(parts) == 1:
        whole = convolved(*zip(*parts[0], strict=True))
    else:
        whole = xp.empty((*lead, *shape), dtype=x.dtype, device=x.device)
        for phases, counts, padding in (zip(*part, strict=True) for part in parts):
            target = whole[..., *[key for some in phases for key in (slice(None), some)]]
            if all(counts):
                target[...] = convolved(phases, counts, padding)
            else:
                target[...] = xp.reshape(bias[0], (-1, *[1] * len(shape))) if bias else 0
    return xp.reshape(whole, (*lead, *map(operator.mul, shape[::2], shape[1::2])))[..., *kept]


def _some_phases(
    x: Any,
    weight: Any,
    bias: Any,
    groups: int,
    how: Sliding,
    phases: Any,
    counts: Shape,
    padding: Pairs,
) -> Any:
    """The outputs of phases that have the same taps, with each phase's axis after its ``q``'s."""
    xp, rank, sizes = x.__array_namespace__(), len(counts), [p.stop - p.start for p in phases]
    (channels, filters), (down, across, *steps) = weight.shape[:2], weight._spec.strides
    channels, jumps = channels // groups, list(map(operator.mul, steps, how.stride))
    last = sum(
        p.start * step + (count - 1) * jump
        for p, count, step, jump in zip(phases, counts, steps, jumps, strict=True)
    )
    strides = channels * down, across, *steps, down, *[-jump for jump in jumps]
    taps = weight._view((groups, filters, *sizes, channels, *counts), strides, last)
    bias = [xp.repeat(each, math.prod(sizes)) for each in bias]
    taps = xp.reshape(taps, (-1, channels, *counts))
    sums = xp.nn.conv(x, taps, *bias, padding=padding, dilation=how.dilation, groups=groups)
    sums = xp.reshape(sums, (x.shape[0], groups * filters, *sizes, *sums.shape[2:]))
    return xp.permute_dims(sums, (0, 1, *[2 + a + k for a in range(rank) for k in (rank, 0)]))


def _with_gaps(x: Any, stride: Shape) -> Any:
    """The elements a stride apart, with zeros between them."""
    lengths = [(n - 1) * s + 1 for n, s in zip(x.shape[2:], stride, strict=True)]
    spread = x.__array_namespace__().zeros((*x.shape[:2], *lengths), dtype=x.dtype, device=x.device)
    spread[..., *[slice(None, None, s) for s in stride]] = x
    return spread


CONV = Op("conv", "nn", _conv, portable=_by_patches)
CONV_CHANNELS_LAST = Op(
    "conv_channels_last", "nn", _conv_channels_last, portable=_with_channels_first, exact=True
)
CONV_TRANSPOSE = Op("conv_transpose", "nn", _conv_transpose, portable=_by_phases, exact=True)
MAX_POOL = Op("max_pool", "nn", _pool, portable=_max_pool, exact=True)
AVG_POOL = Op("avg_pool", "nn", _pool, portable=_avg_pool)
