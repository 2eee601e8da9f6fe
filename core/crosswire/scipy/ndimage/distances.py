"""The Euclidean distance transform, by Felzenszwalb and Huttenlocher's lower envelopes."""

import math
from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import Lacking, at_least, cast, held, named, writable
from crosswire.numpy.fusing import kernel
from crosswire.runtime.array import Array
from crosswire.scipy.ndimage.arguments import delivered, per_axis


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
    for step in reversed(per_axis(1 if sampling is None else sampling, x.ndim)):
        lines = cw.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])).copy(order="C")
        centres, starts, out = (cw.empty(lines.shape, dtype=d) for d in (cw.int32, dtype, dtype))
        _lower_envelopes(lines, float(step) ** 2, centres, starts, out)
        x = cw.moveaxis(cw.reshape(out, x.shape), -1, 0)
    result = delivered(cw.sqrt(x), distances)
    return result if distances is None else None


FUNCTIONS = named(distance_transform_edt)
