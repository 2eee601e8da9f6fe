"""`resize`. Along each axis in turn it gathers neighbours and weighs them, by tables."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from crosswire.functions import elementwise
from crosswire.functions.casting import astype
from crosswire.functions.host import asarray
from crosswire.functions.views import squeeze
from crosswire.ops import checks
from crosswire.ops.checks import ShapeLike
from crosswire.ops.fused import FUSED
from crosswire.ops.index import GATHER
from crosswire.plugin import DType, HostArray, Program, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply

TABLES_KEPT = 64

_RADII = {"nearest": 0, "linear": 1, "cubic": 2}
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "half_down": lambda at: np.ceil(at - 0.5),
    "half_up": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class _Axis(NamedTuple):
    """``n`` inputs become ``m`` outputs."""

    n: int
    m: int
    scale: float | None
    region: tuple[float, float] | None

    def unscaled(self, at: Any) -> Any:
        """In units of the input. It multiplies first, so that a tie between inputs is exact."""
        return at * self.n / self.m if self.scale is None else at / self.scale


def _half_pixel(i: Any, axis: _Axis) -> Any:
    return axis.unscaled(i + 0.5) - 0.5


_COORDINATES: dict[str, Callable[[Any, _Axis], Any]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda i, a: _half_pixel(i, a) + (a.n - a.unscaled(a.m)) / 2,
    "pytorch_half_pixel": lambda i, a: _half_pixel(i, a) * (a.m > 1),
    "align_corners": lambda i, a: i * (a.n - 1) / max(a.m - 1, 1),
    "asymmetric": lambda i, a: a.unscaled(i),
    "tf_half_pixel_for_nn": lambda i, a: a.unscaled(i + 0.5),
}
"""Where output ``i`` lies among the inputs."""


class _Filter(NamedTuple):
    mode: str
    coordinates: str
    rounding: str
    cubic_coefficient: float
    antialias: bool
    exclude_outside: bool


def resize(
    x: Array,
    size: ShapeLike | None = None,
    scale: float | Sequence[float] | None = None,
    mode: str = "nearest",
    *,
    axes: checks.Axes = None,
    coordinates: str = "half_pixel",
    rounding: str = "half_down",
    cubic_coefficient: float = -0.75,
    antialias: bool = False,
    exclude_outside: bool = False,
    region: Sequence[tuple[float, float]] | None = None,
    fill: float = 0,
) -> Array:
    """Samples of ``x`` on another grid, by ``nearest``, ``linear`` or ``cubic`` interpolation.

    The new lengths are ``size``, or else ``floor(length * scale)``. They are those of ``axes``,
    which by default are the last ones, or for a single number all after the batch and channels.
    ``coordinates`` says where each output lies, by one of ONNX's names. ``rounding`` picks the
    nearest input: ``half_down``, ``half_up``, ``floor`` or ``ceil``. ``antialias`` widens the
    filter along an axis that shrinks. Inputs past an edge repeat it, or with ``exclude_outside``
    have no weight. ``region`` has for each axis the first and last output's place, where 0 and 1
    are the first and last input; an output beyond those is ``fill``.

    >>> print(cw.nn.resize(cw.asarray([0.0, 4.0]), [4], mode="linear"))
    [0. 1. 3. 4.]
    """
    for name, given, known in (
        ("modes", mode, _RADII),
        ("coordinates", coordinates, _COORDINATES),
        ("roundings", rounding, _ROUNDINGS),
    ):
        if given not in known:
            raise ValueError(f"resize has the {name} {', '.join(known)}, not {given!r}")
    grids = _grids(spec_of(x).shape, *checks.plain((size, scale, axes, region)))
    how = _Filter(mode, coordinates, rounding, float(cubic_coefficient), antialias, exclude_outside)
    dtype = x.dtype if mode == "nearest" else checks.floating(x.device, x.dtype)
    wide, result = dtypes.widened(dtype), x
    upload = partial(asarray, device=x.device, copy=True)
    tables = {axis: _table(grid, how) for axis, grid in grids.items()}
    # Gathers along the last axes are the slowest, so they get the smaller array.
    order = sorted(grids, key=lambda a: (1, -a) if grids[a].m > grids[a].n else (0, a))
    order = [axis for axis in order if tables[axis].changes]
    for axis in order:
        places, weights, *_ = tables[axis]
        spread = ..., *[None] * (x.ndim - 1 - axis)
        result = apply(GATHER, result, upload(places), axis=axis)
        if weights is not None:
            factors = upload(weights[spread], dtype=dtypes.real_of(wide))
            program = _weighing(result.dtype, factors.dtype, dtype if axis == order[-1] else wide)
            params = {"shape": result.shape, "axis": axis, "per_row": program.outputs}
            result = squeeze(apply(FUSED, result, factors, program=program, **params), axis)
    for axis in order:
        if (outside := tables[axis].outside).any():
            mask = upload(outside[..., *[None] * (x.ndim - 1 - axis)])
            result = elementwise.where(mask, asarray(fill, dtype=dtype, device=x.device), result)
    return astype(result, dtype, copy=result is x)


@lru_cache(maxsize=TABLES_KEPT)
def _grids(
    shape: tuple[int, ...], size: Any, scale: Any, axes: Any, region: Any
) -> dict[int, _Axis]:
    """What becomes of each axis that is resized."""
    given = scale if size is None else size
    if given is None:
        raise ValueError("resize needs a size or a scale")
    if axes is None:
        count = len(given) if isinstance(given, tuple) else len(shape) - 2
        if not 0 < count <= len(shape):
            raise ValueError(f"resize cannot tell which axes of {shape} {given} is for: give axes")
        axes = tuple(range(-count, 0))
    axes, columns = checks.some_axes(axes, len(shape)), []
    for name, each in ("size", size), ("scale", scale), ("region", region):
        if isinstance(each, tuple) and len(each) != len(axes):
            raise ValueError(f"resize needs a {name} for each of the axes {axes}, not {each}")
        columns.append(each if isinstance(each, tuple) else (each,) * len(axes))
    grids = {}
    for axis, m, factor, ends in zip(axes, *columns, strict=True):
        if factor is not None and not 0 < factor < math.inf:
            raise ValueError(f"a scale of resize is positive and finite, not {factor}")
        n = shape[axis]
        m = math.floor(n * factor) if m is None else operator.index(m)
        if m < 0 or (m and not n):
            raise ValueError(f"axis {axis} of shape {shape} cannot be resized to length {m}")
        grids[axis] = _Axis(n, m, factor, ends)
    return grids


class _Table(NamedTuple):
    places: HostArray
    """The input of each output, or of each tap of each output."""
    weights: HostArray | None
    outside: HostArray
    changes: bool


@lru_cache(maxsize=TABLES_KEPT)
def _table(axis: _Axis, how: _Filter) -> _Table:
    n, m, i = axis.n, axis.m, np.arange(axis.m)
    if not m:
        return _Table(i, None, i > 0, n > 0)
    at, outside = _COORDINATES[how.coordinates](i, axis), i < 0
    if axis.region:
        first, last = (end * (n - 1) for end in axis.region)
        at = np.linspace(first, last, m) if m > 1 else np.array([(first + last) / 2])
        outside = (at < 0) | (at > n - 1)
        at = np.clip(at, 0, n - 1)
    if how.mode == "nearest" or (m == n and np.array_equal(at, i)):
        places = np.clip(_ROUNDINGS[how.rounding](at), 0, n - 1).astype(np.int64)
        return _Table(places, None, outside, m != n or bool((outside | (places != i)).any()))
    stretch = max(axis.unscaled(1), 1) if how.antialias else 1
    radius = _RADII[how.mode] * stretch
    places = (
        np.floor(at - radius).astype(np.int64) + np.arange(1, math.ceil(2 * radius) + 1)[:, None]
    )
    t, a = np.abs(places - at) / stretch, how.cubic_coefficient
    weights = np.maximum(1 - t, 0)
    if how.mode == "cubic":
        near, far = ((a + 2) * t - (a + 3)) * t * t + 1, a * (((t - 5) * t + 8) * t - 4)
        weights = np.where(t <= 1, near, far * (t < 2))
    inside = np.clip(places, 0, n - 1)
    if how.exclude_outside:
        weights = np.where((places == inside) | (at <= -1) | (at >= n), weights, 0)
    return _Table(inside, weights / weights.sum(axis=0), outside, True)


@cache
def _weighing(given: DType, factors: DType, dtype: DType) -> Program:
    f, wide = Builder([given, factors]), dtypes.widened(dtype)
    return f.finish(f.cast(f("sum", f("multiply", f.cast(0, wide), f.cast(1, wide))), dtype))
