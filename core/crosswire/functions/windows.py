"""Convolution and pooling, with PyTorch's order of axes and its meaning of each keyword."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, Literal, TypeAlias

import numpy as np

from crosswire.functions import elementwise, reductions
from crosswire.functions.casting import astype, common_dtype
from crosswire.functions.composite import scripting
from crosswire.functions.creation import arange
from crosswire.functions.host import asarray
from crosswire.functions.views import reshape
from crosswire.functions.weights import PackedWeights, packed_conv
from crosswire.ops import checks
from crosswire.ops import windows as ops
from crosswire.ops.checks import ShapeLike
from crosswire.ops.windows import Sliding
from crosswire.plugin import HostArray, Shape, dtypes
from crosswire.plugin.layout import ceil_div
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import SIGNATURES_KEPT, apply

Padding: TypeAlias = int | Sequence[int | Sequence[int]] | Literal["same", "valid"]

_CONV = partial(apply, ops.CONV)
_CONV_TRANSPOSE = scripting(ops.CONV_TRANSPOSE, partial(apply, ops.CONV_TRANSPOSE))


def conv(
    x: Array,
    weight: Array | PackedWeights,
    bias: Array | None = None,
    stride: ShapeLike = 1,
    padding: Padding = 0,
    dilation: ShapeLike = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of (batch, channels, lengths...) with filters, along one to three axes.

    ``weight`` is (filters, channels / groups, window...), and ``bias`` is (filters,). The batch
    axis may be left out. ``padding`` is zeros: an integer, or for each axis an integer or a pair
    (before, after). ``"same"`` gives ``ceil(length / stride)`` outputs, with more padding after.

    >>> x, weight = cw.asarray([[[1.0, 2.0, 4.0]]]), cw.asarray([[[-1.0, 1.0]]])
    >>> print(cw.nn.conv(x, weight, padding=[(1, 0)]))
    [[[1. 1. 2.]]]
    """
    how = {"stride": stride, "padding": padding, "dilation": dilation}
    if isinstance(weight, PackedWeights):
        return packed_conv(x, weight, bias, groups, **how)
    return _convolved(_CONV, x, weight, bias, **how, groups=groups)


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: ShapeLike = 1,
    padding: Padding = 0,
    output_padding: ShapeLike = 0,
    groups: int = 1,
    dilation: ShapeLike = 1,
) -> Array:
    """The transpose of `conv`: each input adds a multiple of the filter to the output.

    ``weight`` is (channels, filters / groups, window...). ``padding`` is cut off the output, and
    ``output_padding`` lengthens its end. The result may be a view with gaps between its rows.

    >>> x, weight = cw.asarray([[[1.0, 10.0]]]), cw.asarray([[[1.0, 2.0, 3.0]]])
    >>> print(cw.nn.conv_transpose(x, weight, stride=2))
    [[[ 1.  2. 13. 20. 30.]]]
    """
    params = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    return _convolved(_CONV_TRANSPOSE, x, weight, bias, output_padding=output_padding, **params)


def _convolved(
    run: Callable[..., Array], x: Array, weight: Array, bias: Array | None, **params: Any
) -> Array:
    given, filters = spec_of(x), spec_of(weight)
    if given.ndim + 1 == filters.ndim:
        return _convolved(run, x[None], weight, bias, **params)[0]
    operands = [x, weight] if bias is None else [x, weight, bias]
    if not given.dtype == filters.dtype == spec_of(operands[-1]).dtype:
        dtype = common_dtype(*operands)
        operands = [astype(each, dtype, copy=False) for each in operands]
    return run(*operands, **params)


def max_pool(
    x: Array,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: Padding = 0,
    dilation: ShapeLike = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The greatest value in each window of (batch, channels, lengths...), or NaN if it has one.

    ``stride`` is ``kernel_size`` by default, and ``padding`` is as in `conv`. ``ceil_mode`` keeps a
    last window that passes the end. ``return_indices`` also gives the first position of each
    maximum, counted in row-major order within its channel.

    >>> print(cw.nn.max_pool(cw.asarray([[[1, 5, 2, 0, 3]]]), 2, ceil_mode=True))
    [[[5 2 3]]]
    """
    how, _ = _pooling("max_pool", x, kernel_size, stride, dilation, padding, ceil_mode)
    if _is_global(x, how):
        best = reductions.max(x, axis=tuple(range(2, x.ndim)), keepdims=True)
    else:
        best = apply(ops.MAX_POOL, x, **how._asdict())
    return (best, _positions(x, how, best)) if return_indices else best


def _positions(x: Array, how: Sliding, best: Array) -> Array:
    size, values = math.prod(x.shape[2:]), ops.windows(x, how, ops.lowest(x.dtype))
    places = ops.windows(reshape(arange(size, device=x.device), (1, 1, *x.shape[2:])), how, size)
    wins = (values == best[:, :, *[None] * len(how.window)]) | (values != values)
    return reductions.min(elementwise.where(wins, places, size), axis=tuple(range(2, x.ndim)))


def avg_pool(
    x: Array,
    kernel_size: ShapeLike,
    stride: ShapeLike | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: ShapeLike = 1,
) -> Array:
    """The mean of each window of (batch, channels, lengths...). The keywords are `max_pool`'s.

    Padding counts as zeros, or without ``count_include_pad`` not at all. What ``ceil_mode`` adds
    past the padding never counts.

    >>> print(cw.nn.avg_pool(cw.asarray([[[1.0, 5.0, 2.0]]]), 2, padding=1))
    [[[0.5 3.5]]]
    """
    how, given = _pooling("avg_pool", x, kernel_size, stride, dilation, padding, ceil_mode)
    checks.require_kind("avg_pool", x.dtype, "biuf")
    x = astype(x, checks.floating(x.device, x.dtype), copy=False)
    if _is_global(x, how):
        return reductions.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)
    counted = given if count_include_pad else ((0, 0),) * len(given)
    if counted == how.padding:
        return apply(ops.AVG_POOL, x, **how._asdict())
    counts = _counts(x.shape[2:], how, counted).astype(dtypes.widened(x.dtype))
    return apply(ops.AVG_POOL, x, asarray(counts, device=x.device, copy=True), **how._asdict())


@lru_cache(maxsize=64)
def _counts(lengths: Shape, how: Sliding, counted: ops.Pairs) -> HostArray:
    """How many taps of each window lie within the input and the padding that counts."""
    counts = np.ones((), np.int32)
    each = zip(lengths, how.outputs(lengths), counted, *how, strict=True)
    for n, outputs, (low, high), taps, stride, dilation, (before, _) in each:
        starts = np.arange(outputs) * stride - before
        first = np.clip(-((low + starts) // dilation), 0, taps)
        end = np.clip(-((starts - n - high) // dilation), 0, taps)
        counts = np.multiply.outer(counts, (end - first).astype(np.int32))
    return counts


def _is_global(x: Array, how: Sliding) -> bool:
    """Whether one window is a whole channel, which the kernels of reductions share out better."""
    return how.window == x.shape[2:] and not any(map(any, how.padding))


def _pooling(name: str, x: Array, *params: Any) -> tuple[Sliding, ops.Pairs]:
    """How the window slides, with the padding that ``ceil_mode`` needs, and the padding given."""
    try:
        return _planned(name, spec_of(x).shape, *params)
    except TypeError:  # A list is no key of a cache.
        return _planned(name, spec_of(x).shape, *checks.plain(params))


@lru_cache(maxsize=SIGNATURES_KEPT)
def _planned(
    name: str, shape: Shape, window: Any, stride: Any, dilation: Any, padding: Any, ceil_mode: bool
) -> tuple[Sliding, ops.Pairs]:
    how = ops.sliding(name, shape, window, window if stride is None else stride, dilation, padding)
    given, padded = how.padding, []
    for n, (before, after), span, step in zip(shape[2:], given, how.spans, how.stride, strict=True):
        # The window that passes the end must still start before the padding does.
        start = ceil_div(n + before + after - span, step) * step
        passes = ceil_mode and 0 <= start < n + before
        padded.append((before, start + span - n - before if passes else after))
    how = how._replace(padding=tuple(padded))
    ops.require_fit(name, how, shape[2:])
    return how, given
