"""Convolution and pooling."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx import layouts
from crosswire_onnx.errors import UnsupportedModelError
from crosswire_onnx.operators.indexing import along
from crosswire_onnx.operators.table import Ints, choice, operator
from crosswire_onnx.values import Weight, cast, widened

Pairs = Sequence[tuple[int, int]]

_AUTO_PADS = dict.fromkeys(["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"])


@dataclass(frozen=True)
class Window:
    """The attributes that say how a window slides, with their defaults filled in."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    pads: Pairs
    auto_pad: str

    @classmethod
    def of(
        cls,
        shape: Ints,
        strides: Ints | None = None,
        dilations: Ints | None = None,
        pads: Ints | None = None,
        auto_pad: str = "NOTSET",
    ) -> "Window":
        rank = len(shape)
        choice(_AUTO_PADS, auto_pad, "auto_pad")
        pads = pads if pads and auto_pad != "VALID" else [0] * 2 * rank
        pairs = tuple(zip(pads[:rank], pads[rank:], strict=True))
        ones = [1] * rank
        return cls(tuple(shape), tuple(strides or ones), tuple(dilations or ones), pairs, auto_pad)

    @classmethod
    def for_kernels(cls, shape: Ints, *attributes: Any) -> "Window":
        """`of`, for an operator that Crosswire's convolutions or pools run."""
        if len(shape) > 3:
            raise UnsupportedModelError(f"a window has at most three axes, not {len(shape)}")
        return cls.of(shape, *attributes)

    @property
    def spans(self) -> list[int]:
        return [(n - 1) * step + 1 for n, step in zip(self.shape, self.dilations, strict=True)]

    @property
    def keywords(self) -> dict[str, Any]:
        """Those of Crosswire's pools."""
        return {"kernel_size": self.shape, "stride": self.strides, "dilation": self.dilations}

    def halves(self, totals: Sequence[int]) -> Pairs:
        """Padding on both sides. The odd element goes after only with SAME_UPPER."""
        step = 1 if self.auto_pad == "SAME_UPPER" else -1
        return [(n // 2, n - n // 2)[::step] for n in totals]  # type: ignore[misc]

    def padding(self, x: cw.Array) -> Pairs:
        if not self.auto_pad.startswith("SAME"):
            return self.pads
        each = zip(x.shape[2:], self.strides, self.spans, strict=True)
        return self.halves(
            [max((-(-n // step) - 1) * step + span - n, 0) for n, step, span in each]
        )

    def outputs(self, lengths: Ints) -> list[int]:
        each = zip(lengths, self.pads, self.spans, self.strides, strict=True)
        return [(n + sum(pair) - span) // step + 1 for n, pair, span, step in each]

    def taps(self, lengths: Ints) -> list[Any]:
        """For each axis, the position of each tap of each output, as (taps, outputs)."""
        rank, grids = len(self.shape), []
        grid = np.indices((*self.shape, *self.outputs(lengths)))
        for axis, (before, _) in enumerate(self.pads):
            at = grid[axis] * self.dilations[axis] + grid[rank + axis] * self.strides[axis] - before
            grids.append(at.reshape(math.prod(self.shape), -1))
        return grids


def _filters(weight: cw.Array, *, group: int, **window: Any) -> cw.Array | None:
    is_plain = group == 1 or weight.shape[:2] == (group, 1)
    return weight if is_plain and 3 <= weight.ndim <= 5 else None


@operator("Conv", packs=_filters)
def conv(
    x: cw.Array,
    weight: Weight,
    bias: cw.Array | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> cw.Array:
    if x.ndim != weight.ndim:
        raise ValueError(f"the weight has {weight.ndim} axes, and the input {x.ndim}")
    window = Window.for_kernels(weight.shape[2:], strides, dilations, pads, auto_pad)
    if isinstance(weight, cw.Array) and layouts.has_channels_together(x):
        x = cw.asarray(x, copy=True)
    return cw.nn.conv(x, weight, bias, window.strides, window.padding(x), window.dilations, group)


@operator("ConvTranspose")
def conv_transpose(
    x: cw.Array,
    weight: cw.Array,
    bias: cw.Array | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
) -> cw.Array:
    window = Window.for_kernels(weight.shape[2:], strides, dilations, pads, auto_pad)
    lengths, padding = x.shape[2:], window.pads
    extra = output_padding or [0] * len(lengths)
    if auto_pad.startswith("SAME") and not output_shape:
        output_shape = [n * step for n, step in zip(lengths, window.strides, strict=True)]
    if output_shape:
        each = zip(
            lengths, window.strides, window.spans, extra, output_shape[-len(lengths) :], strict=True
        )
        totals = [(n - 1) * step + span + more - wanted for n, step, span, more, wanted in each]
        # An output that is longer than the taps reach grows at its end.
        padding = window.halves([max(total, 0) for total in totals])
        extra = [more - min(total, 0) for more, total in zip(extra, totals, strict=True)]
    return cw.nn.conv_transpose(
        x, weight, bias, window.strides, padding, tuple(extra), group, window.dilations
    )


@operator("Interleave")
def interleave(x: cw.Array, *, strides: Ints, crops: Pairs) -> cw.Array:
    """Spreads channels over space: the first ones are each block's first position, and so on."""
    rank, last = len(strides), layouts.channels_last(x)
    images, *lengths, channels = last.shape
    channels //= math.prod(strides)
    order = 0, *(axis + k for axis in range(1, rank + 1) for k in (0, rank)), -1
    blocks = cw.permute_dims(cw.reshape(last, (images, *lengths, *strides, channels)), order)
    lengths = [n * step for n, step in zip(lengths, strides, strict=True)]
    if any(sum(pair) >= n for n, pair in zip(lengths, crops, strict=True)):
        raise ValueError(f"the padding {crops} leaves no output")
    kept = [slice(before, n - after) for n, (before, after) in zip(lengths, crops, strict=True)]
    return layouts.channels_second(cw.reshape(blocks, (images, *lengths, channels))[:, *kept])


@operator("MaxPool")
def max_pool(
    x: cw.Array,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    ceil_mode: int = 0,
    storage_order: int = 0,
    outputs: int,
) -> Any:
    window = Window.for_kernels(kernel_shape, strides, dilations, pads, auto_pad)
    pool = partial(cw.nn.max_pool, ceil_mode=bool(ceil_mode))
    if outputs == 1:
        return layouts.pooled(pool, x, window.padding(x), **window.keywords)
    best, places = pool(x, padding=window.padding(x), return_indices=True, **window.keywords)
    lengths = x.shape[2:]
    if storage_order:
        places = sum(
            places // math.prod(lengths[axis + 1 :]) % n * math.prod(lengths[:axis])
            for axis, n in enumerate(lengths)
        )
    planes = along(0, x.ndim, len(x)) * x.shape[1] + along(1, x.ndim, x.shape[1])
    return best, places + planes * math.prod(lengths)


@operator("AveragePool")
def average_pool(
    x: cw.Array,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
) -> cw.Array:
    window = Window.for_kernels(kernel_shape, strides, dilations, pads, auto_pad)
    padding = window.padding(x)
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        each = zip(x.shape[2:], padding, window.spans, window.strides, strict=True)
        if any((n + sum(pair) - span) % step for n, pair, span, step in each):
            raise UnsupportedModelError(
                "ONNX's tests and onnxruntime disagree on whether a dilated window counts what "
                "ceil_mode adds past the padding"
            )
    pool = partial(
        cw.nn.avg_pool, ceil_mode=bool(ceil_mode), count_include_pad=bool(count_include_pad)
    )
    return layouts.pooled(pool, x, padding, **window.keywords)


@operator("LpPool", since=2)
def lp_pool(
    x: cw.Array,
    *,
    kernel_shape: Ints,
    auto_pad: str,
    p: int,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    ceil_mode: int = 0,
) -> cw.Array:
    window = Window.for_kernels(kernel_shape, strides, dilations, pads, auto_pad)
    padding = window.padding(x)
    if ceil_mode:
        # Zeros count for nothing, so the last window gets as many as it needs.
        each = zip(x.shape[2:], padding, window.spans, window.strides, strict=True)
        padding = []
        for n, (before, after), span, step in each:
            start = -((span - n - before - after) // step) * step
            padding.append((before, start + span - n - before if start < n + before else after))
    powers = cw.abs(widened(x)) ** p
    means = cw.nn.avg_pool(powers, window.shape, window.strides, padding, dilation=window.dilations)
    return cast((means * math.prod(window.shape)) ** (1 / p), x.dtype)


@operator("GlobalAveragePool")
def global_average_pool(x: cw.Array) -> cw.Array:
    return cw.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: cw.Array) -> cw.Array:
    return cw.max(x, axis=tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: cw.Array, *, p: float) -> cw.Array:
    axes = tuple(range(2, x.ndim))
    return cast(cw.linalg.vector_norm(widened(x), axis=axes, keepdims=True, ord=p), x.dtype)


@operator("MaxUnpool", reads="output_shape")
def max_unpool(
    x: cw.Array,
    places: cw.Array,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    strides: Ints | None = None,
    pads: Ints | None = None,
) -> cw.Array:
    window = Window.of(kernel_shape, strides, None, pads)
    each = zip(x.shape[2:], window.strides, window.shape, window.pads, strict=True)
    shape = (*x.shape[:2], *((n - 1) * step + span - sum(pair) for n, step, span, pair in each))
    result = cw.zeros(math.prod(output_shape or shape), dtype=x.dtype)
    result[places] = x
    return cw.reshape(result, tuple(output_shape or shape))


@operator("Col2Im", reads="image_shape block_shape")
def columns_to_image(
    x: cw.Array,
    image_shape: Ints,
    block_shape: Ints,
    *,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> cw.Array:
    """Adds each tap of each block to its pixel. Those in the padding go to a spare one."""
    window, size = Window.of(block_shape, strides, dilations, pads), math.prod(image_shape)
    taps = window.taps(image_shape)
    inside = np.all([(at >= 0) & (at < n) for at, n in zip(taps, image_shape, strict=True)], axis=0)
    pixels = np.where(inside, np.ravel_multi_index(taps, image_shape, "clip"), size)
    channels = x.shape[1] // len(pixels)
    rows = cw.reshape(x, (len(x) * channels, pixels.size)).mT
    sums = cw.segment_sum(rows, cw.asarray(pixels.ravel()), size + 1)
    return cast(cw.reshape(sums[:size].mT, (len(x), channels, *image_shape)), x.dtype)
