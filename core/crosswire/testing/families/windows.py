"""Convolution and pooling, against loops over the taps in float64; padding and resizing."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import DType, Shape, dtypes
from crosswire.plugin.dtypes import float16, float32
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH
from crosswire.testing.samples import LAYOUTS, Sample

_Layer = tuple[Shape, Shape, dict[str, Any]]
"""The shapes of the input and of the weight or the window, and keywords."""

_CONVOLUTIONS: list[_Layer] = [
    ((2, 40, 13, 19), (70, 40, 3, 3), {"padding": [(1, 1), (1, 1)]}),
    ((3, 6, 21, 37), (6, 1, 3, 3), {"padding": [(1, 0), (1, 2)], "stride": (2, 2), "groups": 6}),
    ((3, 48, 8, 12), (40, 48, 1, 1), {}),
    ((2, 3, 30, 41), (24, 3, 7, 5), {"padding": [(3, 3), (0, 4)], "stride": (2, 3)}),
    ((2, 36, 301), (44, 18, 5), {"padding": [(8, 3)], "dilation": (3,), "groups": 2}),
    ((1, 9, 5, 6, 7), (20, 9, 2, 3, 2), {"padding": [(1, 0)] * 3, "stride": (1, 2, 1)}),
    ((2, 8, 300), (2, 8, 7), {"padding": [(3, 3)]}),
    (
        (1, 2, 4, 9, 5),
        (4, 1, 3, 3, 3),
        {"padding": [(2, 2)] * 3, "dilation": (2, 1, 2), "groups": 2},
    ),
    ((1, 300, 3, 3), (33, 300, 3, 3), {"padding": [(1, 1), (1, 1)]}),
    ((HUGE_BATCH, 1, 3), (2, 1, 2), {}),
    ((0, 3, 5), (4, 3, 2), {}),
]
_TRANSPOSED: list[_Layer] = [
    ((2, 20, 7, 9), (20, 12, 4, 4), {"stride": (2, 2), "padding": [(1, 1), (1, 1)]}),
    ((2, 12, 7, 9), (12, 5, 3, 1), {"stride": (2, 2), "padding": [(1, 0), (0, 0)], "groups": 2}),
    ((1, 16, 50), (16, 8, 16), {"stride": (8,), "padding": [(4, 4)]}),
    ((1, 3, 3, 4, 5), (3, 2, 2, 3, 2), {"stride": (2, 1, 3), "dilation": (2, 2, 1)}),
]
_POOLS: list[_Layer] = [
    ((2, 5, 21, 37), (3, 3), {"stride": (2, 2), "padding": [(1, 1), (1, 1)]}),
    ((3, 4, 300), (5,), {"stride": (1,), "padding": [(4, 0)], "dilation": (2,)}),
    ((2, 3, 6, 9, 8), (2, 3, 2), {"stride": (2, 3, 1)}),
    ((1, 2, 40, 50), (37, 20), {"stride": (1, 7)}),
    ((HUGE_BATCH, 1, 4), (2,), {"stride": (2,)}),
]


def _taps(window: Shape, counts: Any, named: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Each tap, and the slices of the padded array that it meets at ``counts`` places."""
    ones = (1,) * len(window)
    steps = list(zip(counts, named.get("stride", ones), named.get("dilation", ones), strict=True))
    for tap in np.ndindex(*window):
        each = zip(tap, steps, strict=True)
        yield tap, [slice(k * d, k * d + (n - 1) * s + 1, s) for k, (n, s, d) in each]


def _windows(x: Any, window: Shape, named: dict[str, Any], fill: float) -> list[Any]:
    """What each tap reads."""
    ones = (1,) * len(window)
    x = (
        np.pad(x, [(0, 0), (0, 0), *named["padding"]], constant_values=fill)
        if "padding" in named
        else x
    )
    each = zip(
        x.shape[2:], window, named.get("stride", ones), named.get("dilation", ones), strict=True
    )
    counts = [(n - (k - 1) * d - 1) // s + 1 for n, k, s, d in each]
    return [x[..., *key] for _, key in _taps(window, counts, named)]


def _mixed(x: Any, weight: Any, groups: int) -> Any:
    """The product along the channels, for a weight of (groups, filters, channels)."""
    x = x.reshape(len(x), groups, weight.shape[2], *x.shape[2:])
    return np.concatenate(np.einsum("ngc...,gfc->gnf...", x, weight), axis=1)


def _conv(named: dict[str, Any], x: Any, weight: Any, bias: Any = 0) -> Any:
    groups, window = named.get("groups", 1), weight.shape[2:]
    weight = weight.reshape(groups, -1, *weight.shape[1:])
    pairs = zip(np.ndindex(*window), _windows(x, window, named, 0), strict=True)
    sums = sum(_mixed(part, weight[..., *tap], groups) for tap, part in pairs)
    return sums + np.reshape(bias, (-1, *[1] * len(window)))


def _conv_transpose(named: dict[str, Any], x: Any, weight: Any, bias: Any = 0) -> Any:
    groups, taps = named.get("groups", 1), list(_taps(weight.shape[2:], x.shape[2:], named))
    lengths = [part.stop for part in taps[-1][1]]
    out: Any = np.zeros((len(x), weight.shape[1] * groups, *lengths), x.dtype)
    for tap, key in taps:
        filters = weight[..., *tap].reshape(groups, -1, weight.shape[1]).mT
        out[..., *key] += _mixed(x, filters, groups)
    kept: Any = [slice(before, -after or None) for before, after in named.get("padding", ())]
    return out[..., *kept] + np.reshape(bias, (-1, *[1] * len(lengths)))


def _code(name: str, operands: str, named: dict[str, Any]) -> str:
    return f"cw.nn.{name}({', '.join([operands, *[f'{k}={v}' for k, v in named.items()]])})"


def _convolution(
    name: str, dtype: DType, layer: _Layer, layout: str = "dense", values: str = "normal"
) -> Case:
    shape, weight, named = layer
    right = partial({"conv": _conv, "conv_transpose": _conv_transpose}[name], named)
    filters = weight[0] if name == "conv" else weight[1] * named.get("groups", 1)
    shapes = {"x": shape, "w": weight, "b": (filters,)}
    samples = {key: Sample(dtype, each, values, layout) for key, each in shapes.items()}
    code = _code(name, "x, w, b", named)
    return Case(name, code, samples, 8, lambda *given: right(*map(abs, given)), right)


def _pool(name: str, dtype: DType, layer: _Layer, layout: str = "dense") -> Case:
    shape, window, named = layer
    code = _code(name, f"x, {window}", named)
    if name == "avg_pool":
        x = {"x": Sample(dtype, shape, layout=layout)}
        return Case(name, code, x, 8, 1, lambda x: np.mean(_windows(x, window, named, 0), axis=0))
    few = "rng.normal(-3, 1, shape) + rng.choice([0] * 200 + [np.nan, np.inf], shape)"
    x = {"x": Sample(dtype, shape, few if dtypes.kind(dtype) == "f" else "normal", layout)}
    return Case(
        name, code, x, expect=lambda x: np.max(_windows(x * 1.0, window, named, -np.inf), 0)
    )


def cases(full: bool) -> Iterator[Case]:
    others, layouts = (*dtypes.HALVES, dtypes.float64), list(LAYOUTS)[1:]
    for name, make, layers in (
        ("conv", _convolution, _CONVOLUTIONS),
        ("conv_transpose", _convolution, _TRANSPOSED),
        ("max_pool", _pool, _POOLS),
        ("avg_pool", _pool, _POOLS),
    ):
        yield from (make(name, float32, layer) for layer in layers)
        count = 4 if full else 3 if name == "conv" else 1
        for layer, dtype in itertools.product(layers[:count], others):
            yield make(name, dtype, layer)
        for layout, layer in combinations(
            full, name, layouts[:: 1 if count > 1 else 3], layers[:3]
        ):
            yield make(name, float32, layer, layout)
    yield _convolution("conv", dtypes.int32, _CONVOLUTIONS[3], values="whole")
    yield _convolution("conv", dtypes.complex64, _CONVOLUTIONS[6])
    yield _pool("max_pool", dtypes.int8, _POOLS[0])
    yield from _known()
    yield from _moved(full)


def _known() -> Iterator[Case]:
    ones = {"x": Sample(float16, (1, 500, 3, 40), 1), "w": Sample(float16, (16, 500, 3, 2), 1)}
    yield Case("conv", "cw.nn.conv(x, w)", ones, expect=3000)
    eye = Sample(float32, (64, 64, 1), "np.eye(64)[..., None]")
    exact = {"x": Sample(float32, (2, 64, 128), 1024.5), "w": eye}
    yield Case("conv", "cw.nn.conv(x, w)", exact, expect=1024.5)
    lone = "np.where(rng.random(shape) < 0.002, np.nan, 1)"
    for name, right, layer in (
        ("conv", _conv, _CONVOLUTIONS[3]),
        ("conv_transpose", _conv_transpose, _TRANSPOSED[1]),
    ):
        shape, weight, named = layer
        samples = {"x": Sample(float32, shape, lone), "w": Sample(float32, weight, "whole")}
        yield Case(name, _code(name, "x, w", named), samples, expect=partial(right, named))
    x = {"x": Sample(float32, (1, 2, 5), "np.arange(5)")}
    code = "cw.nn.avg_pool(x, 3, 2, [(1, 0)], True, False)"
    yield Case("avg_pool", code, x, 1, expect=np.array([0.5, 2, 3.5]))


def _moved(full: bool) -> Iterator[Case]:
    widths, modes = ((0, 0), (2, 3), (9, 1)), ("constant", "edge", "reflect", "symmetric", "wrap")
    for mode, layout in combinations(full, "pad", modes, list(LAYOUTS)):
        x = {"x": Sample(float32, (3, 5, 4), "special", layout)}
        right = partial(np.pad, pad_width=widths, mode=mode)
        yield Case("pad", f"cw.pad(x, {widths}, {mode!r})", x, expect=right)
    x, at = {"x": Sample(float32, (2, 3, 9), "np.arange(9) ** 2")}, np.linspace(0, 8, 21)
    for mode, answer in (
        ("nearest", np.round(at) ** 2),
        ("linear", np.interp(at, np.arange(9), np.arange(9) ** 2)),
    ):
        code = f"cw.nn.resize(x, 21, mode={mode!r}, coordinates='align_corners')"
        yield Case("gather", code, x, 4, expect=answer)
