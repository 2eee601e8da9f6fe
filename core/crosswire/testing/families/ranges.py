"""Results that can be represented, though their partial results cannot.

Every right answer here is in closed form, so the reference is held to it too.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import DType, HostArray, Shape, dtypes
from crosswire.plugin.dtypes import bfloat16, complex64, complex128, float16, float32, float64
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import LARGE
from crosswire.testing.samples import LAYOUTS, Sample

_ROWS: list[tuple[Shape, int]] = [
    ((4, 6), 1),
    ((37, 132), 1),
    ((132, 37), 0),
    ((17_000, 4), 1),
    ((1100, 50), 1),
    ((2, 2**17 + 2), 1),
    ((1030, 300), 0),
    ((2**16, 3), 0),
]
_INEXACT = (float32, float64, bfloat16, complex64, float16, complex128)
# For each dtype: powers of two from the largest down to a subnormal one.
_EXPONENTS = {
    float16: (15, -20),
    bfloat16: (126, -130),
    float32: (126, -140),
    float64: (1022, -1060),
}
# Scales whose squares overflow or underflow, and one at which a sum overflows too.
_SCALES = {float32: (3e20, 3e-25, 3e38), float64: (3e200, 3e-200, 1.5e308)}
_VARIANCE_SCALES = {float32: (1.5e19, 3e-19), float64: (1e154, 3e-154)}


def cases(full: bool) -> Iterator[Case]:
    yield from _products(full)
    yield from _special_products()
    yield from _moments(full)
    yield from _norms(full)


def _along(shape: Shape, axis: int) -> str:
    """The expression for each element's position along an axis."""
    return f"np.arange({shape[axis]})" + ("[:, None]" if axis < len(shape) - 1 else "")


def _factors(dtype: DType, shape: Shape, axis: int, layout: str, order: str) -> Sample:
    """Powers of two and their reciprocals, alternating or one half after the other, with signs."""
    at, high = _along(shape, axis), _EXPONENTS[dtypes.real_of(dtype)][0] - 1
    rises = f"{at} % 2 == 0" if order == "alternating" else f"{at} {order} {shape[axis] // 2}"
    signs = "[1, -1, 1j, -1j]" if dtype.kind == "c" else "[1, -1]"
    values = f"np.where({rises}, 2.0**{high}, 2.0**-{high}) * rng.choice({signs}, shape)"
    return Sample(dtype, shape, values, layout)


def _running_product(dtype: DType, axis: int, x: HostArray) -> HostArray:
    """Of powers of two and their signs, rounded to a dtype."""
    exponents = np.cumsum(np.frexp(abs(x))[1] - 1, axis).clip(-3000, 3000)
    signs = np.cumprod(np.sign(x), axis)
    right = np.ldexp(signs.real, exponents).astype(signs.dtype)
    if dtype.kind == "c":
        right.imag = np.ldexp(signs.imag, exponents)
    return right.astype(dtype)


def _product(dtype: DType, axis: int, x: HostArray) -> HostArray:
    return _running_product(dtype, axis, x).take(-1, axis)


def _multiplied(x: Sample, axis: int) -> Iterator[Case]:
    for name, right in (("prod", _product), ("cumulative_prod", _running_product)):
        code = f"cw.{name}(x, axis={axis})"
        yield Case(name, code, {"x": x}, expect=partial(right, x.dtype, axis))


def _products(full: bool) -> Iterator[Case]:
    orders, layouts = ("alternating", "<", ">="), [name for name in LAYOUTS if name != "broadcast"]
    for (shape, axis), order in combinations(full, "prod", _ROWS, orders):
        yield from _multiplied(_factors(float32, shape, axis, "dense", order), axis)
    for dtype, (shape, axis), layout in combinations(full, "prod", _INEXACT, _ROWS[:3], layouts):
        yield from _multiplied(_factors(dtype, shape, axis, layout, "<"), axis)
    for dtype in (float32, float64):
        high, low = _EXPONENTS[dtype]
        # As many subnormal numbers in a row as a vector has lanes, and then what makes up for them.
        subnormal = f"np.repeat(2.0 ** np.array([{low}, {high}, {-low - high}]), 64)"
        yield from _multiplied(Sample(dtype, (192,), subnormal), 0)
        for pairs in (512, 4096):
            x = {"x": Sample(dtype, (2 * pairs,), f"[4, 0.25] * {pairs}")}
            code = "cw.prod(x), fused(lambda f, x: f('prod', f('abs', x)), x, axis=0)"
            yield Case("prod", code, x, expect=(1, 1))
    x = {"x": Sample(float64, (2000,), "[1e200, 1e-200] * 1000")}
    yield Case("prod", "cw.prod(x)", x, 2000, expect=1)
    if full:
        # The exponent of each row passes 2^32.
        code = "y = cw.broadcast_to(x, (2, 5 * 2**20)); cw.prod(y, axis=1), cw.prod(y)"
        x = {"x": Sample(float64, (2, 1), [[2.0**1000], [2.0**-1000]])}
        yield Case("prod", code, x, expect=([np.inf, 0], 1), memory=2**31)


def _special_products() -> Iterator[Case]:
    for dtype, size in ((float32, 1000), (float64, 1000), (float32, LARGE)):
        x = {"x": Sample(dtype, (size,), f"np.arange({size})")}
        code = "cw.prod(x), cw.prod(x[::-1]), cw.prod(-x[:-1]), cw.prod(x[1:])"
        right = 0.0, 0.0, 0.0 * (-1) ** (size - 1), np.inf
        yield Case("prod", code, x, expect=right, signed_zeros=True)
        yield Case("cumulative_prod", "cw.cumulative_prod(x)", x, expect=0)
    for size in (6, 300):
        ends = [[0, np.inf], [1e-30, np.inf], [np.nan, 0], [-np.inf, 1e-30], [1e30, -0.0]]
        x = {"x": Sample(float32, (5, size), np.repeat(ends, [size - 1, 1], axis=1))}
        last = [np.nan, np.inf, np.nan, -np.inf, -0.0]
        code = "cw.prod(x, axis=1), cw.cumulative_prod(x, axis=1)[:, -1]"
        yield Case("prod", code, x, expect=(last, last), signed_zeros=True)


def _scaled(dtype: DType, shape: Shape, scale: float) -> dict[str, Sample]:
    values = f"{scale} * rng.uniform(-0.2, 1, shape)"
    if dtype.kind == "c":
        values = f"0.6 * {values} + 0.6j * {values}"
    return {"x": Sample(dtype, shape, values)}


def _moment(name: str, axis: int, scale: float, x: HostArray) -> Any:
    right = getattr(x / scale, name)(axis) * scale
    return right * scale if name == "var" else right


def _moments(full: bool) -> Iterator[Case]:
    def case(name: str, dtype: DType, shape: Shape, axis: int, scale: float) -> Case:
        x, right = _scaled(dtype, shape, scale), partial(_moment, name, axis, scale)
        # The terms of a mean may cancel.
        cancelled = scale / 2 if name == "mean" else 0
        return Case(name, f"cw.{name}(x, axis={axis})", x, 64, cancelled, right)

    for name, scales in (("std", _SCALES), ("var", _VARIANCE_SCALES), ("mean", _SCALES)):
        for shape, axis in _ROWS if full or name == "std" else _ROWS[len(name) % 2 :: 2]:
            yield from (case(name, float32, shape, axis, scale) for scale in scales[float32])
        others = float64, bfloat16, complex64, complex128
        for dtype, (shape, axis) in combinations(full, name, others, _ROWS[:3]):
            own = scales[dtypes.widened(dtypes.real_of(dtype))]
            yield from (case(name, dtype, shape, axis, scale) for scale in own)
    for dtype, (large, small, largest) in _SCALES.items():
        # One far element among tiny ones, wherever it lies; and a constant row has no spread.
        x = {"x": Sample(dtype, (70, 70), f"np.where(np.eye(70), {large}, {small})")}
        right = large * np.sqrt(69) / 70
        yield Case("std", "cw.std(x, axis=0), cw.std(x, axis=1)", x, 64, expect=(right, right))
        x = {"x": Sample(dtype, (3, 101), largest)}
        yield Case("var", "cw.var(x, axis=1)", x, expect=0)


def _normalised(name: str, scale: float, eps: float, x: HostArray) -> Any:
    unit = max(scale, eps**0.5)
    x = x / unit
    x = x - x.mean(-1, keepdims=True) if name == "layer_norm" else x
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps / unit / unit)


def _norms(full: bool) -> Iterator[Case]:
    shapes: list[Shape] = [(9, 131), (2, 50257), (1100, 4)]
    for name in ("rms_norm", "layer_norm"):
        for dtype, shape in combinations(full, name, (float32, float64, bfloat16), shapes):
            for scale in _SCALES[dtypes.widened(dtype)]:
                for eps in (1e-5, 0.0):
                    x, right = _scaled(dtype, shape, scale), partial(_normalised, name, scale, eps)
                    size = 2 * min(scale / eps**0.5, 1) if eps else 2
                    yield Case(name, f"cw.nn.{name}(x, eps={eps})", x, 64, size, right)
    yield Case("layer_norm", "cw.nn.layer_norm(x)", {"x": Sample(float32, (3, 70), 3e38)}, expect=0)
