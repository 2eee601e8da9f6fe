"""Binary and grey morphology, as filters that take the least or the greatest element."""

import itertools
import operator
from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import array, cast, named
from crosswire.plugin import HostArray, dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import (
    axes_of,
    delivered,
    dtype_of,
    mirrored,
    on_host,
    per_axis,
    spread,
)
from crosswire.scipy.ndimage.labelling import components, is_neighbourhood, neighbourhood
from crosswire.scipy.ndimage.ranks import GREATEST, LEAST, extreme, footprint_of


def generate_binary_structure(rank: int, connectivity: int) -> HostArray:
    """A NumPy array, as a structure is read on the host."""
    return neighbourhood(rank, connectivity)


def iterate_structure(structure: Any, iterations: int, origin: Any = None) -> Any:
    """A NumPy array, as a structure is read on the host."""
    if iterations < 2:
        return on_host(structure).copy()
    structure = on_host(structure, bool)
    grown, steps = structure, np.argwhere(structure)
    for _ in range(iterations - 1):
        places = (np.argwhere(grown)[:, None] + steps).reshape(-1, structure.ndim)
        grown = np.zeros(np.add(grown.shape, structure.shape) - 1, bool)
        grown[tuple(places.T)] = True
    return (
        grown if origin is None else (grown, [iterations * k for k in per_axis(origin, grown.ndim)])
    )


def _binary(
    grows: bool,
    x: Array,
    structure: Any,
    iterations: int,
    mask: Any,
    output: Any,
    border: Any,
    origin: Any,
    axes: Any,
) -> Array:
    if x.dtype.kind == "c":
        raise TypeError("binary morphology takes real numbers, not complex ones")
    axes, iterations = axes_of(axes, x.ndim), operator.index(iterations)
    structure = neighbourhood(len(axes), 1) if structure is None else on_host(structure, bool)
    window = spread(structure, origin, axes, x.ndim)
    footprint, origins = mirrored(*window) if grows else window
    if mask is not None and (mask := cast(array(mask), dtypes.bool_)).shape != x.shape:
        raise ValueError(f"the mask has shape {mask.shape}, and the input {x.shape}")
    fold, every, x = GREATEST if grows else LEAST, range(x.ndim), cast(x, dtypes.bool_)

    def step(x: Array) -> Array:
        if footprint.any():
            new = extreme(fold, x, footprint, origins, every, None, "constant", bool(border))
        else:
            new = cw.full_like(x, not grows)
        return new if mask is None else cw.where(mask, new, x)

    if (
        iterations < 1
        and grows
        and mask is not None
        and is_neighbourhood(structure)
        and not any(origins)
    ):
        return delivered(_flooded(step(x), mask, footprint), output)
    for _ in range(iterations) if iterations > 0 else itertools.count():
        x, before = step(x), x
        if iterations < 1 and not cw.any(x != before):
            break
    return delivered(x, output)


def _flooded(seeds: Array, mask: Array, footprint: HostArray) -> Array:
    """Where dilation would end: with each part of the mask that holds a seed."""
    structure = np.pad(footprint, [((3 - n) // 2,) * 2 for n in footprint.shape])
    labels, count = components(mask, structure)
    hits = cw.segment_sum(cw.reshape(seeds & mask, -1), cw.reshape(labels, -1), count + 1)
    return seeds | (hits > 0)[labels]


def binary_erosion(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    return _binary(False, input, structure, iterations, mask, output, border_value, origin, axes)


def binary_dilation(
    input: Array,
    structure: Any = None,
    iterations: int = 1,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    brute_force: bool = False,
    *,
    axes: Any = None,
) -> Array:
    return _binary(True, input, structure, iterations, mask, output, border_value, origin, axes)


def _there_and_back(grows_first: bool) -> Any:
    def function(
        input: Array,
        structure: Any = None,
        iterations: int = 1,
        output: Any = None,
        origin: Any = 0,
        mask: Any = None,
        border_value: Any = 0,
        brute_force: bool = False,
        *,
        axes: Any = None,
    ) -> Array:
        x = _binary(
            grows_first, input, structure, iterations, mask, None, border_value, origin, axes
        )
        return _binary(
            not grows_first, x, structure, iterations, mask, output, border_value, origin, axes
        )

    return function


def binary_hit_or_miss(
    input: Array,
    structure1: Any = None,
    structure2: Any = None,
    output: Any = None,
    origin1: Any = 0,
    origin2: Any = None,
    *,
    axes: Any = None,
) -> Array | None:
    if structure1 is None:
        structure1 = neighbourhood(len(axes_of(axes, input.ndim)), 1)
    structure2 = ~on_host(structure1, bool) if structure2 is None else structure2
    hits = binary_erosion(input, structure1, origin=origin1, axes=axes)
    origin2 = origin1 if origin2 is None else origin2
    misses = binary_erosion(input == 0, structure2, border_value=1, origin=origin2, axes=axes)
    result = delivered(hits & misses, output)
    return None if result is output else result


def binary_propagation(
    input: Array,
    structure: Any = None,
    mask: Any = None,
    output: Any = None,
    border_value: Any = 0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    return _binary(True, input, structure, -1, mask, output, border_value, origin, axes)


def binary_fill_holes(
    input: Array, structure: Any = None, output: Any = None, origin: Any = 0, *, axes: Any = None
) -> Array | None:
    nothing = cw.zeros(input.shape, dtype=dtypes.bool_)
    result = delivered(
        ~_binary(True, nothing, structure, -1, input == 0, None, 1, origin, axes), output
    )
    return None if result is output else result


def _grey(
    grows: bool,
    x: Array,
    size: Any,
    footprint: Any,
    structure: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> Array:
    axes, heights = axes_of(axes, x.ndim), None if structure is None else on_host(structure, float)
    if heights is not None and footprint is None:
        footprint = np.ones(heights.shape, bool)
    window = footprint_of(size, footprint, len(axes))
    if heights is not None and heights.shape != window.shape:
        raise ValueError(f"structure has shape {heights.shape}, and the footprint {window.shape}")
    if grows:
        window, origin = mirrored(window, origin)
    if heights is not None:
        heights = np.flip(heights) if grows else -heights
    elif window.all() and window.ndim == len(axes):
        window = window.transpose(np.argsort(axes))
    return extreme(GREATEST if grows else LEAST, x, window, origin, axes, None, mode, cval, heights)


def _difference(a: Array, b: Array) -> Array:
    return a ^ b if a.dtype == dtypes.bool_ else a - b


_GREY: dict[str, Any] = {
    "grey_erosion": lambda x, erode, dilate: erode(x),
    "grey_dilation": lambda x, erode, dilate: dilate(x),
    "grey_opening": lambda x, erode, dilate: dilate(erode(x)),
    "grey_closing": lambda x, erode, dilate: erode(dilate(x)),
    "morphological_gradient": lambda x, erode, dilate: cnp.subtract(dilate(x), erode(x)),
    "morphological_laplace": lambda x, erode, dilate: cnp.subtract(dilate(x) + erode(x), x) - x,
    "white_tophat": lambda x, erode, dilate: _difference(x, dilate(erode(x))),
    "black_tophat": lambda x, erode, dilate: _difference(erode(dilate(x)), x),
}


def _grey_function(formula: Any) -> Any:
    def function(
        input: Array,
        size: Any = None,
        footprint: Any = None,
        structure: Any = None,
        output: Any = None,
        mode: Any = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        how = size, footprint, structure, mode, cval, origin, axes
        # A float output keeps what the input's integers would lose.
        wide = dtype_of(output, input.dtype, input.shape)
        x = cast(input, wide) if dtypes.kind(wide) == "f" and input.dtype.kind in "biu" else input
        result = formula(x, lambda x: _grey(False, x, *how), lambda x: _grey(True, x, *how))
        return delivered(result, output)

    return function


FUNCTIONS = named(generate_binary_structure, iterate_structure, binary_erosion, binary_dilation)
FUNCTIONS |= named(binary_hit_or_miss, binary_propagation, binary_fill_holes)
FUNCTIONS |= {"binary_opening": _there_and_back(False), "binary_closing": _there_and_back(True)}
FUNCTIONS |= {name: _grey_function(formula) for name, formula in _GREY.items()}
