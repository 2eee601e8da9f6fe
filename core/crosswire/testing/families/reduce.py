"""Reductions: every op, and the shapes for which kernels change their strategy."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from crosswire.ops.reduce import REDUCTIONS
from crosswire.plugin import DType, Shape, dtypes
from crosswire.plugin.dtypes import float16, float32, int8
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, LARGE, of_kinds
from crosswire.testing.samples import LAYOUTS, Sample

Axes = int | tuple[int, ...] | None

_SMALL: list[tuple[Shape, Axes]] = [
    ((37, 131), 1),
    ((37, 131), 0),
    ((37, 131), None),
    ((5, 19, 36), 1),
    ((5, 19, 36), (0, 2)),
]
_LARGE: list[tuple[Shape, Axes]] = [
    ((LARGE,), None),
    ((1031, 1021), 1),
    ((1031, 1021), 0),
    ((5 * HUGE_BATCH, 3), 1),
    ((5 * HUGE_BATCH, 3), 0),
    ((3, 5 * HUGE_BATCH), 1),
    ((3, 5 * HUGE_BATCH), 0),
    ((HUGE_BATCH, 16), 1),
    ((67, 129, 128), 1),
    ((67, 129, 128), (0, 2)),
    ((LARGE, 1), 1),
]
_ORDERING = ("min", "max", "argmin", "argmax")
# Values that keep a product finite, and that leave some rows of `any` and `all` each way.
_VALUES = {
    "prod": "rng.choice([1, -1] if dtype.kind != 'u' else [1, 3], shape)",
    "any": "rng.random(shape) < 1 / {count}",
    "all": "rng.random(shape) > 1 / {count}",
    "argmin": "whole",
    "argmax": "whole",
}
_NEAR_ONE = "rng.choice([1, -1], shape) * np.exp(rng.normal(size=shape) / {count} ** 0.5)"


def cases(full: bool) -> Iterator[Case]:
    for name in REDUCTIONS:
        groups = [[float32], [*dtypes.HALVES, dtypes.float64], of_kinds("biu")]
        for i, group in enumerate(groups + ([] if name in _ORDERING else [of_kinds("c")])):
            choices = combinations(full, f"{name} {i}", [name], group, _SMALL, list(LAYOUTS))
            for _, dtype, (shape, axis), layout in choices:
                yield _call(name, dtype, shape, axis, layout)
        for _, (shape, axis) in combinations(full, name, [name], _LARGE[:-1]):
            yield _call(name, float32, shape, axis)
    yield from _strategies(full)
    yield from _special_values(full)
    yield from _known_answers(full)


def _call(name: str, dtype: DType, shape: Shape, axis: Axes, layout: str = "dense") -> Case:
    count = math.prod(shape) if axis is None else int(np.prod(np.take(shape, axis)))
    floating = dtypes.kind(dtype) in "fc"
    values = _NEAR_ONE if name == "prod" and floating else _VALUES.get(name, "normal")
    samples = {"x": Sample(dtype, shape, values.format(count=count), layout)}
    slack = {"sum": 8, "mean": 8, "var": 32, "std": 32, "prod": count}.get(name, 0)

    def magnitude(x: Any) -> Any:
        if name in ("var", "std"):
            return np.mean(abs(x * 1.0) ** (2 if name == "var" else 1), axis)
        return getattr(np, name)(abs(x * 1.0), axis) if name in ("sum", "mean") else 0

    return Case(name, f"cw.{name}(x, axis={axis})", samples, slack, magnitude)


def _strategies(full: bool) -> Iterator[Case]:
    """Whole numbers add up exactly, so one element that is missed or taken twice shows."""
    for (shape, axis), layout in combinations(
        full, "sum", _LARGE, list(LAYOUTS) if full else ["dense"]
    ):
        yield Case("sum", f"cw.sum(x, axis={axis})", {"x": Sample(float32, shape, "whole", layout)})
    for layout, (shape, axis) in combinations(full, "sum", list(LAYOUTS), _LARGE[1:3] + _SMALL):
        code = f"cw.sum(x, axis={axis}, keepdims=True)"
        yield Case("sum", code, {"x": Sample(float32, shape, "whole", layout)})
    for shape, axis in _LARGE if full else _LARGE[:3]:
        rare = Sample(float32, shape, "rng.integers(0, 5000, shape)")
        yield Case("argmax", f"cw.argmax(x, axis={axis})", {"x": rare})
    for half in dtypes.HALVES:
        yield _call("sum", half, (1031, 1021), 0 if half == float16 else 1)
    x = {"x": Sample(float32, (1, 40, 7), "whole", "transposed")}
    yield Case("sum", "cw.sum(x, axis=0), cw.sum(x, axis=1), cw.sum(x, axis=())", x)
    yield Case("sum", "cw.sum(x)", {"x": Sample(float32, ())})
    yield Case("sum", "cw.sum(x, dtype=cw.float32)", {"x": Sample(float16, (9000,), "whole")})
    yield Case("var", "cw.var(x, axis=1, correction=1)", {"x": Sample(float32, (9, 50))}, 32)


def _special_values(full: bool) -> Iterator[Case]:
    holes = "np.where(rng.random(shape) < 0.01, rng.choice([np.nan, np.inf, -np.inf], shape), 1)"
    for name in REDUCTIONS:
        for _, axis in combinations(full, name, [name], [0, 1]):
            x = Sample(float32, (37, 131), holes)
            yield Case(name, f"cw.{name}(x, axis={axis})", {"x": x}, slack=8)
    for shape in ((40, 50), (1031, 1021)):
        ties = Sample(float32, shape, "np.eye(*shape, 7) + np.eye(*shape, -3)", "transposed")
        yield Case("argmax", "cw.argmax(x)", {"x": ties}, expect=7)
        yield Case(
            "argmax", "cw.argmax(x, axis=1)", {"x": Sample(float32, shape, "-np.inf")}, expect=0
        )
    for size in (100, LARGE):
        x = Sample(float32, (size,), f"np.where(np.arange({size}) % 40 == 39, np.nan, np.inf)")
        yield Case("argmax", "cw.argmax(x)", {"x": x}, expect=39)


def _known_answers(full: bool) -> Iterator[Case]:
    yield Case("sum", "cw.sum(x, axis=0)", {"x": Sample(float16, (3000, 115), 1)}, expect=3000)
    ones = "cw.ones((2**25, 2), dtype=cw.float32)"
    yield Case("sum", f"cw.sum({ones}, axis=0)", expect=2**25, memory=2**30)
    yield Case("mean", f"cw.mean({ones}, axis=0)", expect=1, memory=2**30)
    for shape, axis in (((9, 700), 1), ((1031, 1021), 0)):
        near = Sample(float16, shape, "300 + rng.normal(size=shape)")
        yield Case(
            "std", f"cw.std(x, axis={axis})", {"x": near}, 256, expect=lambda x, a=axis: x.std(a)
        )
        far = Sample(float32, shape, "1e6 + rng.normal(size=shape)")
        yield Case(
            "var", f"cw.var(x, axis={axis})", {"x": far}, 256, expect=lambda x, a=axis: x.var(a)
        )
    nothing = {"x": Sample(float32, (0, 3))}
    yield Case("sum", "cw.sum(x, axis=0, keepdims=True), cw.sum(x, axis=1)", nothing)
    yield Case("max", "cw.max(x, axis=0)", nothing, raises=ValueError)
    for dtype, value in ((dtypes.bool_, 1), (int8, 127), (dtypes.uint8, 255)):
        wide = dtypes.uint64 if dtype.kind == "u" else dtypes.int64
        code = f"total = cw.sum(x); assert total.dtype == cw.{wide}; total"
        yield Case("sum", code, {"x": Sample(dtype, (700,), value)}, expect=700 * value)
    for size in (2**31 + 5, 2**32 + 5) if full else ():
        start = f"x = cw.ones({size}, dtype=cw.int8); x[-2] = 3; "
        yield Case("sum", f"{start}cw.sum(x)", expect=size + 2, memory=size * 3 // 2)
        yield Case("argmax", f"{start}cw.argmax(x)", expect=size - 2, memory=size * 3 // 2)
