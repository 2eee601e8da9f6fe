"""Copies into and out of the workspace: of triangles, of the identity, and of failed matrices."""

import math
from typing import Any, Literal

from crosswire import lang
from crosswire.gpu.linalg.pipeline import Matrices, Pipeline
from crosswire.gpu.linalg.scalars import blank, magnitude
from crosswire.gpu.linalg.workers import Workers, block
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.lang import Pointer, Value
from crosswire.plugin import dtypes
from crosswire.plugin.layout import ceil_div

GROUP = 256
CHECKED_PER_ITEM = 8
MOST_CHECKING_GROUPS = 64
"""For each matrix. It is no more than the smallest group, in which each item reads one verdict."""

Part = Literal["all", "lower", "upper", "unit lower", "identity"]


def copy_part(
    source: Matrix,
    target: Matrix,
    rows: Value,
    columns: Value,
    band: tuple[Value, Value],
    ones: Value,
    verdicts: Pointer | None,
    parts: Value,
) -> None:
    """Copy the diagonals in ``band``. Of the others, number ``ones`` is 1 and the rest are 0."""
    groups = (rows * columns - 1) // lang.group_size() + 1
    number, place = lang.group_id() // groups, lang.group_id() % groups
    failed, item = False, lang.local_id()
    if verdicts is not None:
        failed = Workers().any(verdicts[number * parts + min(item, parts - 1)])
    i, j = divmod(place * lang.group_size() + item, columns)
    if i >= rows:
        return
    value = lang.cast(j - i == ones, target.data.dtype)
    if j - i >= band[0] and j - i <= band[1]:
        value = block(source, number)[i, j]
        value = lang.where(source.conjugated, value.conj(), value)
    block(target, number)[i, j] = lang.where(failed, blank(value.dtype), value)


def check(
    x: Matrix, rows: Value, columns: Value, verdicts: Pointer, parts: Value, how: tuple[Value, ...]
) -> None:
    """Each of a matrix's ``parts`` groups says whether its share holds a bad element."""
    own, (zero, infinity, adds) = block(x, lang.group_id() // parts), how
    failed = verdicts[lang.group_id()] if adds else False
    first = lang.group_id() % parts * lang.group_size() + lang.local_id()
    for position in range(first, rows * columns, parts * lang.group_size()):
        size = magnitude(own[position // columns, position % columns])
        failed |= (size != size) | zero & (size == 0) | infinity & (size == math.inf)
    failed = Workers().any(failed)
    if lang.local_id() == 0:
        verdicts[lang.group_id()] = failed


def checked(
    pipeline: Pipeline, x: Matrices, bad: float = math.inf, besides: Any = None
) -> tuple[Any, int]:
    """Verdicts for `copy`: a matrix fails for a NaN, and for a magnitude that is ``bad``.

    That is 0, infinity or NaN. It also fails by the verdicts ``besides``, of a matrix as large.
    """
    group = min(GROUP, pipeline.limits.group)
    parts = min(ceil_div(x.size, group * CHECKED_PER_ITEM), MOST_CHECKING_GROUPS)
    verdicts = besides[0] if besides else pipeline.scratch(dtypes.bool_, x.count * parts)
    how = bad == 0, bad == math.inf, bool(besides)
    pipeline.launch(check, x.count * parts, group, x, x.rows, x.columns, verdicts, parts, how)
    return verdicts, parts


def copy(
    pipeline: Pipeline,
    source: Matrices,
    target: Matrices,
    part: Part = "all",
    *,
    diagonal: int = 0,
    verdicts: tuple[Any, int] = (None, 0),
) -> None:
    """Write all of ``target``: a part of ``source``, and zeros elsewhere.

    The part ends at ``diagonal``, which is positive above the main one. A matrix that has failed by
    its ``verdicts`` becomes NaN throughout.
    """
    far = target.rows + target.columns
    low, high, ones = {
        "all": (-far, far, far),
        "lower": (-far, diagonal, far),
        "upper": (diagonal, far, far),
        "unit lower": (-far, diagonal - 1, diagonal),
        "identity": (far, far, diagonal),
    }[part]
    # Neighbouring work-items write neighbouring elements.
    if abs(target.matrix.row_stride) < abs(target.matrix.column_stride):
        source, target, low, high, ones = source.T, target.T, -high, -low, -ones
    group = min(GROUP, pipeline.limits.group)
    groups = target.count * ceil_div(target.size, group)
    arguments = source, target, target.rows, target.columns, (low, high), ones, *verdicts
    pipeline.launch(copy_part, groups, group, *arguments)


def fill(pipeline: Pipeline, target: Matrices, *, identity: bool) -> None:
    """Write the identity, or else zeros."""
    copy(pipeline, target, target, "identity", diagonal=0 if identity else target.columns)
