"""Running sums and products."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from crosswire.plugin import DType, Shape, dtypes
from crosswire.plugin.dtypes import float16, float32
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, LARGE
from crosswire.testing.samples import LAYOUTS, Sample

_SMALL: list[tuple[Shape, int]] = [((37, 131), 1), ((131, 37), 0), ((5, 19, 36), 1), ((5000,), 0)]
_LARGE: list[tuple[Shape, int]] = [
    ((LARGE,), 0),
    ((1031, 1021), 1),
    ((1031, 1021), 0),
    ((HUGE_BATCH, 3), 1),
    ((HUGE_BATCH, 3), 0),
    ((3, HUGE_BATCH), 1),
]


def _sums(dtype: DType, shape: Shape, axis: int, layout: str) -> Case:
    # The reference's own float64 total drifts where all terms are equal, unless they are whole.
    x = {"x": Sample(dtype, shape, "whole" if layout == "broadcast" else "normal", layout)}
    code = f"cw.cumulative_sum(x, axis={axis})"
    return Case("cumulative_sum", code, x, 8, lambda x: np.cumsum(abs(x * 1.0), axis))


def _narrowing(name: str) -> Iterator[Case]:
    """Each element is cast to ``dtype`` first. Booleans add as ``or`` and multiply as ``and``."""
    rare = "rng.random(shape) < 0.003" if name.endswith("sum") else "rng.random(shape) > 0.003"
    sources = {
        "bool": Sample(float32, (9, 700), f"0.5 * ({rare})"),
        "int8": Sample(dtypes.int64, (9, 700), "rng.integers(-999, 999, shape) | 1"),
        "int16": Sample(float32, (9, 700), "rng.choice([-3.7, 1.2, 99.5], shape)"),
    }
    for dtype, x in sources.items():
        right = partial(getattr(np, name), axis=1, dtype=dtype)
        code = f"y = cw.{name}(x, axis=1, dtype=cw.{dtype}); assert y.dtype == cw.{dtype}; y"
        yield Case(name, code, {"x": x}, expect=right)
    # A count of these in 8 bits would wrap around to 0.
    code = f"cw.{name}(x, dtype=cw.bool)"
    yield Case(name, code, {"x": Sample(dtypes.bool_, (512,), True)}, expect=True)


def cases(full: bool) -> Iterator[Case]:
    some = dtypes.ALL if full else (dtypes.bool_, dtypes.int32, dtypes.bfloat16, dtypes.complex64)
    for dtype, (shape, axis), layout in combinations(full, "scan", some, _SMALL, list(LAYOUTS)):
        yield _sums(dtype, shape, axis, layout)
    for layout, (shape, axis) in combinations(full, "scan", list(LAYOUTS), _SMALL):
        yield _sums(float32, shape, axis, layout)
    for shape, axis in (*_LARGE, ((0, 3), 0), ((4, 1), 1)):
        x = {"x": Sample(float32, shape, "whole")}
        yield Case("cumulative_sum", f"cw.cumulative_sum(x, axis={axis})", x)
    for shape, axis in (*_SMALL, *(_LARGE if full else _LARGE[:2]), ((4, 1), 1), ((0, 3), 0)):
        code = f"cw.cumulative_sum(x, axis={axis}, include_initial=True)"
        yield Case("cumulative_sum", code, {"x": Sample(float32, shape, "whole")})
    factors = dtypes.ALL if full else (float32, dtypes.int8)
    for dtype, (shape, axis) in combinations(full, "prod", factors, _SMALL + _LARGE[:2]):
        x = {"x": Sample(dtype, shape, "rng.choice([1, -1], shape)")}
        yield Case("cumulative_prod", f"cw.cumulative_prod(x, axis={axis})", x)
    x = {"x": Sample(float32, (9, 20))}
    yield Case("cumulative_prod", "cw.cumulative_prod(x, axis=1, include_initial=True)", x, 20)

    for name in ("cumulative_sum", "cumulative_prod", "sum", "prod"):
        yield from _narrowing(name)

    x = {"x": Sample(float32, (5,), [1, np.inf, 1, -np.inf, 1])}
    yield Case(
        "cumulative_sum", "cw.cumulative_sum(x)", x, expect=[1, np.inf, np.inf, np.nan, np.nan]
    )
    ones = {"x": Sample(float16, (3000,), 1)}
    yield Case("cumulative_sum", "cw.cumulative_sum(x)[-1]", ones, expect=3000)
    code = "cw.cumulative_sum(cw.ones(2**25, dtype=cw.float32))[-1]"
    yield Case("cumulative_sum", code, expect=2**25, memory=2**30)
