"""``solve``, ``inv`` and determinants in one launch, by Gaussian elimination with partial pivoting.

A tiny matrix stays in the registers of one work-item, which swaps rows by selecting. A larger one
lies in shared memory with its right sides beside it, and each of those columns has a work-item.

A zero pivot stays on the diagonal, and a NaN anywhere in the matrix reaches a pivot. So the pivots
alone tell whether a system has a solution, and a right side that is not finite spares the others.
"""

from typing import Any

from crosswire import lang
from crosswire.gpu.common.staging import store_staged
from crosswire.gpu.linalg import determinants
from crosswire.gpu.linalg.determinants import signed, times
from crosswire.gpu.linalg.pipeline import Matrices, Pipeline
from crosswire.gpu.linalg.scalars import blank, is_finite, magnitude
from crosswire.gpu.linalg.workers import (
    Block,
    Line,
    Workers,
    fits_alone,
    group_for,
    room_for,
    subtract_multiple,
    team_barrier,
)
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.lang import Value, unrolled, where
from crosswire.plugin import Kernel, dtypes

MOST_SIDES_ALONE = 32
"""One work-item solves for its right sides in turn, so a group is quicker for more."""
MOST_COLUMNS = 512
"""Of a matrix and its right sides together."""
# These two were set against the blocked LU on an H200, for one matrix and for batches.
LARGEST = 168
"""The most rows for one group."""
MOST_BYTES = 112 << 10
"""The most shared memory for a group, if a compute unit has several matrices to solve."""
AHEAD = 4
"""The rows that a work-item loads from shared memory before it stores any."""


def find_pivot(workers: Workers, column: Line, k: Any, n: Any) -> Any:
    """A team finds the first row, from ``k`` on, with the largest element of a column."""
    best = lang.cast(-1, dtypes.real_of(column.pointer.dtype)), k
    for i in workers.rows(k, n):
        size = magnitude(column[i])
        if size > best[0]:
            best = size, i
    return workers.team.reduce(best, _better)[1]


@lang.function
def _better(a: Any, b: Any) -> Any:
    return b if (b[0] > a[0]) | ((b[0] == a[0]) & (b[1] < a[1])) else a


def divisor(pivot: Value) -> Any:
    """What the elements below a pivot are divided by. Below a zero they are zeros."""
    return where(pivot == 0, 1, pivot)


def eliminate_alone(
    count: Value,
    x: Matrix,
    b: Matrix | None,
    outputs: tuple[Matrix, ...],
    sides: Any,
    *,
    workers: Workers,
) -> None:
    """Without ``sides`` it finds a determinant, and otherwise without ``b`` an inverse."""
    (n,) = workers.sizes
    stages = sides is not None and b is None and workers.stages(x.data.dtype)
    if not stages and workers.number() >= count:
        return
    given = workers.block(x, n, n, count)
    columns, pivots = [[given[i, j] for i in range(n)] for j in range(n)], list[Any]()
    for k in unrolled(n):
        best, most = lang.cast(k, dtypes.int32), magnitude(columns[k][k])
        for i in unrolled(k + 1, n):
            size = magnitude(columns[k][i])
            best, most = where(size > most, i, best), where(size > most, size, most)
        pivots.append(best)
        own = _swapped(columns[k], k, best)
        columns[k] = own[: k + 1] + [value / divisor(own[k]) for value in own[k + 1 :]]
        columns[k + 1 :] = [_stepped(rest, columns[k], k, best) for rest in columns[k + 1 :]]
    if sides is None:
        product = signed(columns[0][0], pivots[0] != 0)
        for k in unrolled(1, n):
            product = times(product, signed(columns[k][k], pivots[k] != k))
        determinants.store(outputs, workers.number(), product)
        return
    sides = n if b is None else sides
    out, good = workers.block(outputs[0], n, sides), True
    out = Block(lang.private(out.dtype, n * n), n, 1) if stages else out
    for k in unrolled(n):
        good &= magnitude(columns[k][k]) > 0
    for j in unrolled(n) if stages else range(n) if b is None else lang.loop(0, sides, unroll=1):
        y = [
            lang.cast(i == j, given.dtype) if b is None else workers.block(b, n, sides)[i, j]
            for i in range(n)
        ]
        for k in unrolled(n):
            y = _stepped(y, columns[k], k, pivots[k])
        for k in unrolled(n - 1, -1, -1):
            out[k, j] = solved = y[k] / columns[k][k]
            y = [lang.fma(-solved, columns[k][i], y[i]) for i in range(k)]
            good &= b is not None or is_finite(solved)
    if stages:
        values = [where(good, out.pointer[k], blank(given.dtype)) for k in range(n * n)]
        store_staged(outputs[0].data, count, values)
    elif not good:
        for position in lang.loop(0, n * sides, unroll=1):
            out.pointer[position] = blank(given.dtype)


@lang.compile_time
def _swapped(column: list[Any], k: int, row: Value) -> list[Any]:
    column = list(column)
    for i in range(k + 1, len(column)):
        upper, lower = column[k], column[i]
        column[k], column[i] = where(row == i, lower, upper), where(row == i, upper, lower)
    return column


@lang.compile_time
def _stepped(column: list[Any], multipliers: list[Any], k: int, row: Value) -> list[Any]:
    """A column after step ``k`` of the elimination."""
    y = _swapped(column, k, row)
    return y[: k + 1] + [lang.fma(-y[k], multipliers[i], y[i]) for i in range(k + 1, len(y))]


def eliminate(
    x: Matrix,
    b: Matrix | None,
    outputs: tuple[Matrix, ...],
    n: Value,
    sides: Value | None,
    *,
    workers: Workers,
) -> None:
    """The same by a group. Its teams are sub-groups, or the whole group if it has none."""
    given, width = workers.block(x, n, n), n if sides is None else n + sides
    # An odd pitch spreads a column over the banks.
    a = Block(workers.memory(given.dtype, None)[0], width | 1, 1)
    for position in workers.elements(n * n):
        a[divmod(position, n)] = given.pointer[position]
    if sides is not None:
        for position in workers.elements(n * sides):
            i, j = divmod(position, sides)
            a[i, n + j] = i == j if b is None else workers.block(b, n, sides).pointer[position]
    swaps = _triangulate(workers, a, n, width)
    if sides is None:
        if lang.local_id() == 0:
            product = signed(a[0, 0], swaps % 2)
            for k in range(1, n):
                product = times(product, signed(a[k, k]))
            determinants.store(outputs, workers.number(), product)
        return
    item, lanes = lang.local_id(), lang.target().sub_group
    if lanes > 1 and sides * lanes <= lang.group_size():
        good = item >= sides * lanes or _substitute_together(workers, a, n, n + item // lanes)
    else:
        good = item >= sides or _substitute(a, n, n + item)
    if b is not None:
        good = item >= n or magnitude(a[item, item]) > 0
    lang.barrier()
    failed, out = workers.any(not good), workers.block(outputs[0], n, sides)
    for position in workers.elements(n * sides):
        i, j = divmod(position, sides)
        out.pointer[position] = where(failed, blank(given.dtype), a[i, n + j])


def _triangulate(workers: Workers, a: Block, n: Value, width: Value) -> Any:
    """Leave the upper triangle, and count how often two rows changed places."""
    chosen, j, swaps = lang.shared(dtypes.int32, 1), lang.local_id(), 0
    for k in workers.steps(0, n):
        lang.barrier()
        if workers.teams == 1 or j < workers.lanes:
            column = a.column(k)
            row = find_pivot(workers, column, k, n)
            pivot, displaced = column[row], column[k]
            team_barrier(workers.team)
            for i in workers.rows(k, n):
                multiplier = where(i == row, displaced, column[i]) / divisor(pivot)
                column[i] = where(i == k, pivot, multiplier)
            if j == 0:
                chosen[0] = row
        lang.barrier()
        row = chosen[0]
        swaps += row != k
        if j > k and j < width:
            head = a[row, j]
            a[row, j], a[k, j] = a[k, j], head
            subtract_multiple(a.column(j), a.column(k), head, workers.steps(k + 1, n), AHEAD)
    lang.barrier()
    return swaps


def _substitute(a: Block, n: Value, j: Value) -> Any:
    """Turn a right side into its solution, and say whether that is finite."""
    finite = True
    for i in lang.loop(n - 1, -1, -1, unroll=1):
        rest = a[i, j]
        for k in lang.loop(n - 1, i, -1, unroll=AHEAD):
            rest = lang.fma(-a[i, k], a[k, j], rest)
        a[i, j] = solved = rest / a[i, i]
        finite &= is_finite(solved)
    return finite


def _substitute_together(workers: Workers, a: Block, n: Value, j: Value) -> Any:
    """The same by a whole sub-group, for few right sides."""
    finite = True
    for k in workers.steps(n - 1, -1, -1):
        solved = a[k, j] / a[k, k]
        finite &= is_finite(solved)
        lang.sub_group_barrier()
        for i in workers.rows(0, k + 1):
            a[i, j] = where(i == k, solved, lang.fma(-solved, a[i, k], a[i, j]))
        lang.sub_group_barrier()
    return finite


def kernel(
    pipeline: Pipeline, x: Matrices, b: Matrices | None, outputs: list[Matrices], sides: int
) -> Kernel | None:
    """The kernel for a system with that many right sides, if it fits a group."""
    n, limits, dtype = x.rows, pipeline.limits, pipeline.dtype
    results = tuple([out.matrix for out in outputs])
    if fits_alone(dtype, n, n) and sides <= MOST_SIDES_ALONE:
        pipeline.launch_alone(eliminate_alone, x.count, (n,), x, b, results, sides or None)
        return pipeline.kernel("elimination by work-items")
    group, held = group_for(limits, n + sides), n * (n + sides | 1)
    room = room_for(limits, group, dtype, held)
    if not room or n > LARGEST or n + sides > min(group, MOST_COLUMNS):
        return None
    if held * dtype.itemsize > MOST_BYTES and x.count > limits.units:
        return None
    workers = Workers(limits.sub_group if limits.sub_group > 1 else group, room)
    pipeline.launch(eliminate, x.count, group, x, b, results, n, sides or None, workers=workers)
    return pipeline.kernel("elimination by groups")
