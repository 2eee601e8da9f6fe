"""Operators on boxes."""

from functools import reduce
from typing import Any

import crosswire as cw
from crosswire_onnx.operators.indexing import SHAPE_OF_VALUES, along
from crosswire_onnx.operators.sampling import linear_taps, sampled
from crosswire_onnx.operators.table import choice, operator, single
from crosswire_onnx.values import cast, widened


@operator("RoiAlign", cut="takes as many samples as its largest box needs")
def roi_align(
    x: cw.Array,
    boxes: cw.Array,
    images: cw.Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> cw.Array:
    """Arrays here are (boxes, rows, columns). It takes one sample of every bin at a time."""
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = choice(shifts, coordinate_transformation_mode, "coordinate_transformation_mode")
    join = choice({"avg": cw.add, "max": cw.maximum}, mode, "mode")
    corners = (widened(boxes) * spatial_scale - shift)[:, :, None, None]
    count: Any = 1
    samples = []
    for axis, bins in enumerate((output_height, output_width)):
        start, n = corners[:, 1 - axis], x.shape[2 + axis]
        extent = corners[:, 3 - axis] - start
        size = (extent if shift else cw.maximum(extent, 1)) / bins
        ratio = cw.full_like(size, sampling_ratio) if sampling_ratio else cw.ceil(size)
        most = sampling_ratio or (int(cw.max(ratio)) if len(boxes) else 0)
        first, count = start + cast(along(axis, 2, bins), size.dtype) * size, count * ratio
        places = [first + (i + 0.5) * size / ratio for i in range(most)]
        samples.append(
            [
                (linear_taps(cw.clip(at, 0, n - 1)), (at >= -1) & (at <= n), i < ratio)
                for i, at in enumerate(places)
            ]
        )
    shape, empty = (
        (len(boxes), output_height, output_width, x.shape[1]),
        0 if mode == "avg" else -cw.inf,
    )
    total = cw.full(shape, empty, dtype=corners.dtype)
    for rows, rows_inside, rows_count in samples[0]:
        for columns, inside, counts in samples[1]:
            value = reduce(join, sampled(x, images[:, None, None], [rows, columns]))
            value = cw.where((rows_inside & inside)[..., None], value, 0)
            total = cw.where((rows_count & counts)[..., None], join(total, value), total)
    divisor = cw.asarray(count)[..., None]
    total = cw.where(divisor > 0, total / divisor if mode == "avg" else total, 0)
    return cast(cw.moveaxis(total, -1, 1), x.dtype)


@cw.kernel
def _suppress(boxes: Any, order: Any, candidates: Any, overlap: Any, kept: Any) -> None:
    """Keeps each box, in falling order of score, unless it overlaps one that has been kept."""
    for image, label in cw.parallel(order.shape[0], order.shape[1]):
        found = 0
        for rank in range(candidates[image, label]):
            if found == kept.shape[2]:
                break
            a, is_free = order[image, label, rank], True
            for earlier in range(found):
                if _overlap(boxes, image, a, kept[image, label, earlier]) > overlap:
                    is_free = False
                    break
            if is_free:
                kept[image, label, found] = a
                found += 1


def _overlap(boxes: Any, image: Any, a: Any, b: Any) -> Any:
    """The area of two boxes' intersection, over that of their union."""
    top, left, bottom, right = (
        boxes[image, a, 0],
        boxes[image, a, 1],
        boxes[image, a, 2],
        boxes[image, a, 3],
    )
    y0, x0, y1, x1 = boxes[image, b, 0], boxes[image, b, 1], boxes[image, b, 2], boxes[image, b, 3]
    both = max(min(bottom, y1) - max(top, y0), 0) * max(min(right, x1) - max(left, x0), 0)
    return both / ((bottom - top) * (right - left) + (y1 - y0) * (x1 - x0) - both)


@operator("NonMaxSuppression", reads="most overlap least_score", cut=SHAPE_OF_VALUES)
def non_max_suppression(
    boxes: cw.Array,
    scores: cw.Array,
    most: Any = None,
    overlap: Any = None,
    least_score: Any = None,
    *,
    center_point_box: int,
) -> cw.Array:
    a, b = boxes[..., :2], boxes[..., 2:]
    a, b = (a - b / 2, a + b / 2) if center_point_box else (cw.minimum(a, b), cw.maximum(a, b))
    passes = scores == scores if least_score is None else scores > single(least_score)
    order = cw.argsort(cw.where(passes, scores, -cw.inf), descending=True)
    room = min(max(single(most) or 0, 0), scores.shape[2])
    kept = cw.full((*scores.shape[:2], room), -1, dtype=cw.int64)
    threshold = float(single(overlap) or 0)
    _suppress(cw.concat([a, b], axis=-1), order, cw.sum(passes, axis=-1), threshold, kept)
    images, labels, ranks = cw.nonzero(kept >= 0)
    return cw.stack([images, labels, kept[images, labels, ranks]], axis=1)
