"""Statistics of the regions of an array that share a label."""

from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import array, cast, held, in_double, named
from crosswire.numpy.fusing import fused
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array

_TABLE_FROM = 1 << 16
"""Elements. For fewer, the search takes less time than the calls that make a table."""


@fused
def _matched(labels: Array, wanted: Array, places: Array) -> Array:
    return cw.where(wanted[cw.minimum(places, len(wanted) - 1)] == labels, places, len(wanted))


def _numbered(labels: Array, wanted: Array) -> Array:
    """The first place of each label among the ascending ``wanted`` ones, or else their count."""
    if not len(wanted):
        return cw.zeros(labels.shape, dtype=dtypes.int32)
    if labels.dtype.kind == wanted.dtype.kind == "i" and labels.size >= _TABLE_FROM:
        # Looking in a table beats a search. It has a place on either side for all other labels.
        low, high = int(wanted[0]) - 1, int(wanted[-1]) + 1
        if high - low < labels.size and max(-low, high) < cw.iinfo(labels.dtype).max // 2:
            every = cw.arange(low, high + 1)
            table = _matched(every, wanted, cw.searchsorted(wanted, every))
            return _looked_up(cast(table, dtypes.int32), labels, low, high)
    return _matched(labels, wanted, cw.searchsorted(wanted, labels))


@fused
def _looked_up(table: Array, labels: Array, low: int, high: int) -> Array:
    return table[cw.clip(labels, low, high) - low]


class _Regions:
    """The elements in a row, each with its region's number. The last region is all the rest."""

    def __init__(self, input: Array, labels: Any, index: Any) -> None:
        if labels is None:
            labels, index = cw.ones((), dtype=dtypes.bool_), None
        input, labels = cw.broadcast_arrays(input, array(labels))
        self.shape, self.values, labels = input.shape, cw.reshape(input, -1), cw.reshape(labels, -1)
        index = None if index is None else array(list(index) if isinstance(index, range) else index)
        self.is_single = index is None or not index.ndim
        if index is None or not index.ndim:
            self.ids = cast(labels <= 0 if index is None else labels != index, dtypes.int32)
            self.count, self._picks = 1, cw.zeros((), dtype=dtypes.int32)
            return
        wanted = cw.sort(cw.reshape(index, -1))
        self.count, self._picks = len(wanted), cw.searchsorted(wanted, index)
        self.ids = _numbered(labels, wanted)

    def asked(self, per_region: Array) -> Array:
        """In the order and the shape of the index."""
        return per_region[self._picks]

    def totals(self, values: Array) -> Array:
        return cw.segment_sum(values, self.ids, self.count + 1)

    def sizes(self) -> Array:
        return self.totals(cw.ones(self.ids.shape, dtype=dtypes.bool_))

    def means(self, values: Array) -> Array:
        return self.totals(values) / self.sizes()

    def extremes(self, ufunc: Any, values: Array) -> Array:
        """An empty region has 0, unless it is the only one."""
        checks.require_kind("an extreme", values.dtype, "biuf")
        is_filled = self.sizes() > 0
        if self.is_single and not is_filled[0]:
            raise ValueError("a region without elements has no extreme")
        best = cw.zeros(self.count + 1, dtype=values.dtype)
        if values.size:
            best[...] = cnp.nanmax(values) if ufunc is cnp.minimum else cnp.nanmin(values)
            ufunc.at(best, self.ids, values)
        return cw.where(is_filled, best, cw.zeros_like(best))

    def positions(self, best: Array) -> Any:
        """Of the first element in each region that has its extreme."""
        (hits,) = cw.nonzero((self.values == best[self.ids]) | (self.values != self.values))
        first = cw.full(self.count + 1, self.values.size)
        cnp.minimum.at(first, self.ids[hits], hits)
        places = cw.to_numpy(self.asked(first)) % max(self.values.size, 1)
        return self.as_tuples(np.stack(np.unravel_index(places, self.shape), axis=-1))

    def as_tuples(self, points: Any) -> Any:
        return tuple(points.tolist()) if self.is_single else list(map(tuple, points.tolist()))


def sum_labels(input: Array, labels: Any = None, index: Any = None) -> Array:
    regions = _Regions(input, labels, index)
    values = regions.values if regions.is_single else in_double(regions.values)
    return regions.asked(regions.totals(values))


def mean(input: Array, labels: Any = None, index: Any = None) -> Array:
    regions = _Regions(input, labels, index)
    return regions.asked(regions.means(in_double(regions.values)))


def variance(input: Array, labels: Any = None, index: Any = None) -> Array:
    regions = _Regions(input, labels, index)
    values = in_double(regions.values)
    centred = values - regions.means(values)[regions.ids]
    return regions.asked(regions.means(centred * centred.conj()))


def standard_deviation(input: Array, labels: Any = None, index: Any = None) -> Array:
    return cw.sqrt(variance(input, labels, index))


def _extreme_functions(ufunc: Any) -> tuple[Any, Any]:
    def value(input: Array, labels: Any = None, index: Any = None) -> Array:
        regions = _Regions(input, labels, index)
        return regions.asked(regions.extremes(ufunc, regions.values))

    def position(input: Array, labels: Any = None, index: Any = None) -> Any:
        regions = _Regions(input, labels, index)
        return regions.positions(regions.extremes(ufunc, regions.values))

    return value, position


def extrema(input: Array, labels: Any = None, index: Any = None) -> tuple[Any, ...]:
    regions = _Regions(input, labels, index)
    both = [regions.extremes(ufunc, regions.values) for ufunc in (cnp.minimum, cnp.maximum)]
    return *map(regions.asked, both), *map(regions.positions, both)


def median(input: Array, labels: Any = None, index: Any = None) -> Array:
    regions = _Regions(input, labels, index)
    if regions.is_single:
        return cnp.median(regions.values[regions.ids == 0])
    values = cast(regions.values, None if dtypes.kind(input.dtype) == "f" else held(float))
    ordered, sizes = cw.pad(values[cnp.lexsort([values, regions.ids])], (0, 1)), regions.sizes()
    starts = cw.cumulative_sum(sizes) - sizes
    middles = (ordered[starts + (sizes - 1) // 2] + ordered[starts + sizes // 2]) / 2
    return regions.asked(cw.where(sizes > 0, middles, 0))


def center_of_mass(input: Array, labels: Any = None, index: Any = None) -> Any:
    regions = _Regions(input, labels, index)
    masses = cw.reshape(in_double(regions.values), regions.shape)
    grids = cnp.indices(regions.shape, sparse=True)
    moments = [regions.totals(cw.reshape(masses * grid, -1)) for grid in grids]
    centres = cw.stack(moments, axis=1) / regions.totals(cw.reshape(masses, -1))[:, None]
    return regions.as_tuples(regions.asked(centres))


def histogram(
    input: Array, min: Any, max: Any, bins: int, labels: Any = None, index: Any = None
) -> Array:
    regions, edges = _Regions(input, labels, index), cnp.linspace(min, max, bins + 1)
    if regions.is_single:
        return cnp.histogram(regions.values[regions.ids == 0], edges)[0]
    places = cw.searchsorted(edges, regions.values, side="right") - cast(
        regions.values == edges[-1], cw.int64
    )
    # Each region has a bin on either side, for what is out of range.
    ids, count = cast(regions.ids, cw.int64) * (bins + 2) + places, (regions.count + 1) * (bins + 2)
    counts = cw.segment_sum(cw.ones(ids.shape, dtype=dtypes.bool_), ids, count)
    return regions.asked(cw.reshape(counts, (-1, bins + 2))[:, 1:-1])


FUNCTIONS = named(sum_labels, mean, variance, standard_deviation, extrema, median)
FUNCTIONS |= named(center_of_mass, histogram) | {"sum": sum_labels}
for _ufunc in cnp.minimum, cnp.maximum:
    _name = _ufunc.__name__
    FUNCTIONS[_name], FUNCTIONS[f"{_name}_position"] = _extreme_functions(_ufunc)
