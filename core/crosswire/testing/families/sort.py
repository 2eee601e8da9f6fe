"""Sorting, selecting and searching. Sorts are stable, so their results are unique."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from crosswire.plugin import DType, HostArray, Shape, dtypes
from crosswire.plugin.dtypes import float32
from crosswire.testing.case import Case, combinations
from crosswire.testing.families import HUGE_BATCH, LARGE, of_kinds
from crosswire.testing.samples import LAYOUTS, Sample

_SMALL: list[tuple[Shape, int]] = [((37, 131), 1), ((131, 37), 0), ((5, 19, 36), 1), ((5000,), 0)]
_LARGE: list[tuple[Shape, int]] = [((HUGE_BATCH,), 0), ((HUGE_BATCH, 5), 1), ((3, 20_011), 1)]
_CODE = {
    "sort": "cw.sort(x, axis={axis}, descending={descending})",
    "argsort": "cw.argsort(x, axis={axis}, descending={descending})",
    "top_k": "cw.top_k(x, 5, axis={axis})",
}


def cases(full: bool) -> Iterator[Case]:
    real = of_kinds("biuf") if full else (float32, dtypes.bfloat16, dtypes.int64, dtypes.uint8)
    for name, code in _CODE.items():
        choices = combinations(full, name, real, _SMALL, list(LAYOUTS), (False, True))
        for dtype, (shape, axis), layout, descending in choices:
            x = {"x": Sample(dtype, shape, "special", layout)}
            yield Case(name, code.format(axis=axis, descending=descending), x)
        for (shape, axis), descending in combinations(full, name, _LARGE, (False, True)):
            x = {"x": Sample(float32, shape, "special")}
            yield Case(name, code.format(axis=axis, descending=descending), x)
    yield Case("sort", "cw.sort(x)", {"x": Sample(float32, (LARGE,))}, expect=np.sort)
    yield Case("sort", "cw.sort(x), cw.sort(x, axis=0)", {"x": Sample(float32, (0, 3))})
    for k in (0, 1, 300, 5000):
        yield Case("top_k", f"cw.top_k(x, {k})", {"x": Sample(float32, (2, 5000), "whole")})
    ties = {"x": Sample(float32, (5,), [np.nan, 0.0, 1, -0.0, np.nan])}
    both = "cw.argsort(x), cw.argsort(x, descending=True)"
    yield Case("argsort", both, ties, expect=([1, 3, 2, 0, 4], [0, 4, 2, 1, 3]))
    yield from _partitions(full, real)
    yield from _searches(full)


def _partitions(full: bool, real: Sequence[DType]) -> Iterator[Case]:
    for name in "partition_at", "argpartition_at":
        choices = combinations(full, name, real, [*_SMALL, _LARGE[-1]], list(LAYOUTS))
        for dtype, (shape, axis), layout in choices:
            kth = shape[axis] // 3
            code = f"apply_op({name!r}, x, kth={kth}, axis={axis})"
            code = code if name == "partition_at" else f"cw.take_along_axis(x, {code}, axis={axis})"
            x = {"x": Sample(dtype, shape, "special", layout)}
            yield Case(name, code, x, invariants=partial(_sorted_sides, kth=kth, axis=axis))


def _sorted_sides(x: HostArray, *, kth: int, axis: int) -> tuple[HostArray, ...]:
    return tuple(np.sort(side, axis) for side in np.split(x, [kth, kth + 1], axis))


def _searches(full: bool) -> Iterator[Case]:
    both = "cw.searchsorted(t, x), cw.searchsorted(t, x, side='right')"
    real = of_kinds("iuf") if full else (float32, dtypes.int64)
    for dtype, layout in combinations(full, "searchsorted", real, list(LAYOUTS)):
        table = Sample(dtype, (300,), "np.sort(rng.integers(0, 100, shape))", layout)
        yield Case("searchsorted", both, {"t": table, "x": Sample(dtype, (9, 70), "special")})
    table = Sample(float32, (5,), [-np.inf, 0, 0, 1, np.nan])
    yield Case("searchsorted", both, {"t": table, "x": Sample(float32, (HUGE_BATCH,), "special")})
    for layout in LAYOUTS:
        yield Case("flatnonzero", "cw.nonzero(x)", {"x": Sample("bool", (37, 131), layout=layout)})
    for share in (0, 0.001, 0.5, 1):
        mask = Sample("bool", (LARGE,), f"rng.random(shape) < {share}")
        yield Case("flatnonzero", "cw.nonzero(x)", {"x": mask}, expect=np.nonzero)
