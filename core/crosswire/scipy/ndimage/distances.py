"""The Euclidean distance transform, axis by axis.

A CPU finds Felzenszwalb and Huttenlocher's lower envelope of each line. On a GPU each element
searches its line, which takes longer the further it is from a zero.
"""

import math
from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import Lacking, at_least, cast, held, named, writable
from crosswire.numpy.fusing import is_on_a_gpu, kernel
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import delivered, per_axis

BLOCK = 8


@kernel
def _lower_envelopes(squares: Any, scale: Any, centres: Any, starts: Any, out: Any) -> None:
    """Each element is the foot of a parabola. Those that are lowest somewhere are kept."""
    for i in cw.parallel(len(squares)):
        heights, kept, begins, top = squares[i], centres[i], starts[i], -1
        for q in range(len(heights)):
            if heights[q] < math.inf:
                crossing = -math.inf
                while top >= 0:
                    p = int(kept[top])
                    crossing = (heights[q] - heights[p]) / (2 * scale * (q - p)) + (q + p) / 2
                    if crossing > begins[top]:
                        break
                    top -= 1
                top += 1
                kept[top], begins[top] = q, crossing if top else -math.inf
        k = 0
        for q in range(len(heights)):
            while k < top and begins[k + 1] < q:
                k += 1
            p = int(kept[k]) if top >= 0 else q
            out[i, q] = heights[p] + scale * ((q - p) * (q - p))


@kernel
def _search_outwards(squares: Any, least: Any, scale: Any, out: Any) -> None:
    """Along the middle axis. ``least`` is that of each block, which lets most be passed over."""
    length = squares.shape[1]
    for i, q, k in cw.parallel(*squares.shape):
        best = squares[i, q, k]
        for direction in -1, 1:
            p = q + direction
            while 0 <= p < length and scale * ((q - p) * (q - p)) < best:
                block, near = p // BLOCK, scale * ((q - p) * (q - p))
                end = min(BLOCK * block + BLOCK, length) if direction > 0 else BLOCK * block - 1
                if least[i, block, k] + near < best:
                    for at in range(p, end, direction):
                        best = min(best, squares[i, at, k] + scale * ((q - at) * (q - at)))
                p = end
        out[i, q, k] = best


def _by_elements(x: Array, axis: int, scale: float) -> Array:
    """A work-item for each element, as a GPU has many more than there are lines."""
    outer, n, inner = math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :])
    squares, spare = cw.reshape(x, (outer, n, inner)), -n % BLOCK
    whole = cw.pad(squares, ((0, 0), (0, spare), (0, 0)), "edge") if spare else squares
    least = cw.min(cw.reshape(whole, (outer, (n + spare) // BLOCK, BLOCK, inner)), axis=2)
    _search_outwards(squares, least, scale, out := cw.empty_like(squares))
    return cw.reshape(out, x.shape)


def _by_lines(x: Array, axis: int, scale: float) -> Array:
    x = cw.moveaxis(x, axis, -1)
    lines = cw.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])).copy(order="C")
    centres, starts, out = (cw.empty(lines.shape, dtype=d) for d in (cw.int32, x.dtype, x.dtype))
    _lower_envelopes(lines, scale, centres, starts, out)
    return cw.moveaxis(cw.reshape(out, x.shape), -1, axis)


def distance_transform_edt(
    input: Array,
    sampling: Any = None,
    return_distances: bool = True,
    return_indices: bool = False,
    distances: Any = None,
    indices: Any = None,
) -> Array | None:
    if return_indices or indices is not None or not return_distances:
        raise Lacking("the indices of the nearest zeros")
    x, dtype = at_least(1, input), held(float)
    if distances is not None and writable(distances).dtype != dtype:
        raise ValueError(f"distances must hold {dtype}, not {distances.dtype}")
    x = cw.where(cast(x, cw.bool), math.inf, cw.zeros((), dtype=dtype))
    along = _by_elements if is_on_a_gpu(x) and x.size else _by_lines
    steps = per_axis(1 if sampling is None else sampling, x.ndim)
    for axis in reversed(range(x.ndim)):
        x = along(x, axis, float(steps[axis]) ** 2)
    result = delivered(cw.sqrt(x), distances)
    return result if distances is None else None


FUNCTIONS = named(distance_transform_edt)
