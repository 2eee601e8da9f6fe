"""Solves triangular systems of any size, in place and for any number of right sides.

A system is halved until its triangle fits a panel, so nearly all the arithmetic is in products. No
block is inverted, which would lose accuracy, and no right side affects another.
"""

from crosswire import lang
from crosswire.gpu.linalg.pipeline import PANEL, Matrices, Pipeline
from crosswire.gpu.linalg.workers import block
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.lang import Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import DType
from crosswire.plugin.layout import ceil_div

GROUP = 64
MOST_COLUMN_BYTES = 256
"""The most of a right side that a work-item keeps in registers."""


def substitute(
    a: Matrix,
    b: Matrix,
    reciprocals: Matrix | None,
    size: Value,
    sides: Value,
    unit: Value,
    *,
    most: int,
) -> None:
    """Forward substitution for up to ``most`` rows, with a work-item for each right side.

    A side moves up by one register at each step, and each column of the triangle is stored from its
    diagonal on. So the loop has constant indices without being unrolled.
    """
    dtype, groups = b.data.dtype, (sides - 1) // lang.group_size() + 1
    number = lang.group_id() // groups
    columns, vector = lang.shared(dtype, most * most), VECTOR_BYTES // dtype.itemsize
    for position in range(lang.local_id(), size * most, lang.group_size()):
        k, below = divmod(position, most)
        value, conjugated = lang.cast(below == 0, dtype), a.conjugated
        if reciprocals is not None and below == 0:
            value, conjugated = block(reciprocals, number)[k, 0], reciprocals.conjugated
        elif k + below < size and not (unit and below == 0):
            value = block(a, number)[k + below, k]
        columns[position] = lang.where(conjugated, value.conj(), value)
    lang.barrier()
    j = lang.group_id() % groups * lang.group_size() + lang.local_id()
    if j >= sides:
        return
    side = block(b, number).column(j)
    rest = [side[min(i, size - 1)] for i in range(most)]
    for k in lang.loop(0, size, unroll=1):
        own = columns + k * most
        column = [x for i in range(0, most, vector) for x in (own + i).load(vector)]
        solved = rest[0] / column[0] if reciprocals is None else rest[0] * column[0]
        side[k] = solved
        rest = [lang.fma(-solved, column[i], rest[i]) for i in range(1, most)] + rest[-1:]


def rows_at_once(dtype: DType) -> int:
    """The rows of the largest triangle that takes a single launch."""
    return min(PANEL, MOST_COLUMN_BYTES // dtype.itemsize)


def solve(
    pipeline: Pipeline,
    a: Matrices,
    b: Matrices,
    *,
    lower: bool,
    unit: bool = False,
    reciprocals: Matrices | None = None,
) -> None:
    """Replace ``b`` by the solution of ``a @ x == b``, of which one triangle of ``a`` is read.

    The diagonal is not read if it is ``unit``, or if a column of its ``reciprocals`` is given. For
    a system on the right, transpose both.
    """
    most = rows_at_once(pipeline.dtype)
    group = max(GROUP, pipeline.limits.sub_group)

    def solve_rows(start: int, stop: int) -> None:
        if stop - start > most:
            middle = start + ceil_div(stop - start, 2 * most) * most
            first, second = ((start, middle), (middle, stop))[:: 1 if lower else -1]
            done, rest = slice(*first), slice(*second)
            solve_rows(*first)
            pipeline.subtract_product(a[rest, done], b[done, :], b[rest, :])
            solve_rows(*second)
            return
        own = slice(start, stop)
        triangle, sides, factors = a[own, own], b[own, :], reciprocals and reciprocals[own, :]
        if not lower:
            triangle, sides = triangle.flipped(columns=True), sides.flipped()
            factors = factors and factors.flipped()
        groups = b.count * ceil_div(b.columns, group)
        arguments = triangle, sides, factors, stop - start, b.columns, unit
        pipeline.launch(substitute, groups, group, *arguments, most=most)

    solve_rows(0, a.rows)
