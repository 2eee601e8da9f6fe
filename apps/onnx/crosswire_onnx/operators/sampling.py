"""Operators that read an image between its pixels."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_onnx import layouts
from crosswire_onnx.errors import UnsupportedModelError
from crosswire_onnx.operators.indexing import along
from crosswire_onnx.operators.layers import by_channel
from crosswire_onnx.operators.table import Ints, axis_of, choice, operator
from crosswire_onnx.operators.windows import Window
from crosswire_onnx.values import cast, is_float, widened

_ROUNDINGS = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}
_CUBIC_SLOPE = -0.75


@operator("Resize", since=11, reads="roi scales sizes")
def resize(
    x: cw.Array,
    roi: Sequence[float] | None = None,
    scales: Sequence[float] | None = None,
    sizes: Ints | None = None,
    *,
    mode: str,
    coordinate_transformation_mode: str,
    nearest_mode: str,
    cubic_coeff_a: float = _CUBIC_SLOPE,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> cw.Array:
    axes = [axis_of(axis, x.ndim) for axis in axes or range(x.ndim)]
    lengths, coordinates, region = (
        [x.shape[axis] for axis in axes],
        coordinate_transformation_mode,
        None,
    )
    if bool(scales) == bool(sizes):
        raise ValueError("it needs either scales or sizes")
    policies = {"stretch": None, "not_larger": min, "not_smaller": max}
    if sizes and (pick := choice(policies, keep_aspect_ratio_policy, "keep_aspect_ratio_policy")):
        scales = [pick(m / n for m, n in zip(sizes, lengths, strict=True))] * len(axes)
        sizes = [math.floor(n * scales[0] + 0.5) for n in lengths]
    elif scales:
        # The product is rounded to float32, in which 10 × 0.7 is 7.
        exact = [np.float32(n * scale) for n, scale in zip(lengths, scales, strict=True)]
        sizes = [int(length) for length in exact]
        if coordinates == "align_corners" and sizes != exact:
            raise UnsupportedModelError(
                "with align_corners and scales that give fractional lengths, ONNX's tests and "
                "onnxruntime place the samples differently: export the model with sizes"
            )
    if coordinates == "tf_crop_and_resize":
        ends = roi or [0.0] * len(axes) + [1.0] * len(axes)
        coordinates, region = (
            "half_pixel",
            list(zip(ends[: len(axes)], ends[len(axes) :], strict=True)),
        )
    sample = partial(
        cw.nn.resize,
        coordinates=coordinates,
        rounding=choice(_ROUNDINGS, nearest_mode, "nearest_mode"),
        cubic_coefficient=cubic_coeff_a,
        antialias=bool(antialias),
        exclude_outside=bool(exclude_outside),
        region=region,
        fill=extrapolation_value,
    )
    resized = layouts.along(lambda on, x: sample(x, sizes, scales or None, mode, axes=on), axes, x)
    return resized if resized.dtype == x.dtype else cast(cw.round(resized), x.dtype)


@operator("Resize", "Upsample", since=7, reads="scales")
def upsample(x: cw.Array, scales: Sequence[float], *, mode: str) -> cw.Array:
    if mode == "nearest" and min(scales) < 1:
        raise UnsupportedModelError("before set 11, ONNX does not say which pixel is nearest")
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor", "mode": mode}
    return resize(x, None, scales, **how)  # type: ignore[arg-type]


Taps = list[tuple[cw.Array, Any]]
"""Along one axis, the position and the weight of each pixel that a sample is made of."""


def _nearest_taps(at: cw.Array) -> Taps:
    return [(cw.round(at), 1)]


def linear_taps(at: cw.Array) -> Taps:
    first = cw.floor(at)
    return [(first, first + 1 - at), (first + 1, at - first)]


def _cubic_taps(at: cw.Array) -> Taps:
    first, a, taps = cw.floor(at), _CUBIC_SLOPE, []
    for offset in range(-1, 3):
        t = cw.abs(first + offset - at)
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
        taps.append((first + offset, near if offset in (0, 1) else far))
    return taps


def sampled(x: cw.Array, images: cw.Array, axes: Sequence[Taps]) -> list[cw.Array]:
    """The term of each corner of each sample, with the channels last. Outside, pixels are zero."""
    pixels, terms = cw.moveaxis(x, 1, -1), []
    for corner in itertools.product(*axes):
        weight: Any = 1
        inside: Any = True
        index = []
        for (at, factor), n in zip(corner, x.shape[2:], strict=True):
            index.append(cast(cw.clip(at, 0, n - 1), cw.int64))
            weight, inside = weight * factor, inside & (at >= 0) & (at < n)
        values = widened(pixels[images, *index]) if is_float(x.dtype) else pixels[images, *index]
        weighed = values if isinstance(weight, int) else values * weight[..., None]
        terms.append(cw.where(inside[..., None], weighed, 0))
    return terms


def _reflected(at: cw.Array, low: float, high: float) -> cw.Array:
    span = high - low
    return high - cw.abs((at - low) % (2 * span) - span) if span else cw.zeros_like(at)


@operator("GridSample")
def grid_sample(
    x: cw.Array, grid: cw.Array, *, mode: str, padding_mode: str, align_corners: int
) -> cw.Array:
    filters: dict[str, Callable[[cw.Array], Taps]] = {
        "nearest": _nearest_taps,
        "linear": linear_taps,
        "cubic": _cubic_taps,
    }
    taps = choice(filters, mode.removeprefix("bi"), "mode")
    choice(dict.fromkeys(("zeros", "border", "reflection")), padding_mode, "padding_mode")
    margin, axes = 0 if align_corners else 0.5, []
    for unit, n in zip(cw.unstack(widened(grid), axis=-1)[::-1], x.shape[2:], strict=True):

        def padded(at: cw.Array, n: int = n) -> cw.Array:
            if padding_mode == "reflection":
                at = _reflected(at, -margin, n - 1 + margin)
            return at if padding_mode == "zeros" else cw.clip(at, 0, n - 1)

        at = (unit + 1) / 2 * (n - 1) if align_corners else ((unit + 1) * n - 1) / 2
        at = at if taps is _cubic_taps else padded(at)
        axes.append([(padded(place), weight) for place, weight in taps(at)])
    first, *others = sampled(x, along(0, x.ndim - 1, len(x)), axes)
    return cast(cw.moveaxis(sum(others, first), -1, 1), x.dtype)


@operator("DeformConv")
def deformable_conv(
    x: cw.Array,
    weight: cw.Array,
    offsets: cw.Array,
    bias: cw.Array | None = None,
    mask: cw.Array | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
) -> cw.Array:
    """Each group of offsets samples its channels as an image of its own."""
    batch, channels, *lengths = x.shape
    taps = Window.of(weight.shape[2:], strides, dilations, pads).taps(lengths)
    (count, outputs), images = taps[0].shape, batch * offset_group
    shifts = cw.reshape(widened(offsets), (images, count, len(lengths), outputs))
    axes = [
        linear_taps(shifts[:, :, i] + cw.asarray(at, dtype=shifts.dtype))
        for i, at in enumerate(taps)
    ]
    grouped = cw.reshape(x, (images, channels // offset_group, *lengths))
    first, *others = sampled(grouped, along(0, 3, images), axes)
    patches = sum(others, first)
    if mask is not None:
        patches = patches * cw.reshape(mask, (images, count, outputs, 1))
    columns = cw.reshape(cw.moveaxis(patches, -1, 1), (batch, group, -1, outputs))
    filters = cw.reshape(widened(weight), (group, len(weight) // group, -1))
    result = cw.reshape(filters @ columns, (batch, len(weight), *offsets.shape[2:]))
    return cast(result if bias is None else result + by_channel(bias, x.ndim), x.dtype)
