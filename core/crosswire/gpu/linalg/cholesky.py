"""The Cholesky factor of matrices of any size, from their lower triangles.

A matrix that fits a work-item or a work-group takes one launch, in which a row has one work-item.
A larger one has its columns halved until they fit a panel, so that products do most of the work.
Every element is squared on its way to the diagonal, so one that is not finite shows there.
"""

import math
from typing import Any

from crosswire import lang
from crosswire.gpu.common.staging import store_staged
from crosswire.gpu.linalg import triangular
from crosswire.gpu.linalg.copies import checked, copy
from crosswire.gpu.linalg.pipeline import Matrices, Pipeline
from crosswire.gpu.linalg.scalars import blank, divided
from crosswire.gpu.linalg.workers import Block, Workers, block, fits_alone, group_for, room_for
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.lang import Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Kernel
from crosswire.plugin.layout import ceil_div

LARGEST = 128
"""The most rows for one group."""
LARGEST_OF_FEW, FEW_PER_UNIT = 32, 4
"""The same for so few matrices to a compute unit, for which panels are quicker on an H200."""
PANEL_GROUP = 128


def cholesky(count: Value, sizes: Any, x: Matrix, out: Matrix, *, workers: Workers) -> None:
    """The diagonal holds the squares of the factor's until the end."""
    (n,) = workers.sizes or sizes
    stages = workers.stages(x.data.dtype)
    if workers.alone and not stages and workers.number() >= count:
        return
    given, pitch, good = workers.block(x, n, n, count), n | 1, True
    a = Block(workers.memory(given.dtype, n * pitch)[0], pitch, 1)
    for position in workers.elements(n * n):
        i, j = divmod(position, n)
        if j <= i:
            a[i, j] = given[i, j]
    for k in workers.steps(0, n):
        workers.barrier()
        for i in workers.rows(k, n):
            rest = a[i, k]
            for j in workers.steps(0, k, unroll=4):
                rest = lang.fma(-a[i, j], a[k, j].conj(), rest)
            a[i, k] = rest
        workers.barrier()
        square = a[k, k].real
        good &= (square > 0) & (square < math.inf)
        root = math.sqrt(square)
        for i in workers.rows(k + 1, n):
            a[i, k] = divided(a[i, k], root)
    workers.barrier()

    def result(i: Any, j: Any) -> Any:
        value = a[i, j] if j < i else math.sqrt(a[i, i].real) if j == i else 0
        return lang.where(good, value, blank(given.dtype))

    if stages:
        store_staged(out.data, count, [result(i, j) for i in range(n) for j in range(n)])
    else:
        for position in workers.elements(n * n):
            workers.block(out, n, n)[divmod(position, n)] = result(*divmod(position, n))


def cholesky_panel(a: Matrix, out: Matrix, rows: Value, columns: Value, *, most: int) -> None:
    """Factorise up to ``most`` columns from their diagonal down, with a work-item for each row.

    Every group repeats the triangle at the top in its first work-items, and so waits for no other.
    A row moves left by one register at each step, as in `triangular.substitute`.
    """
    item, dtype, below = lang.local_id(), a.data.dtype, lang.group_size() - most
    number, strip = divmod(lang.group_id(), max(rows - most - 1, 0) // below + 1)
    i = lang.where(item < most, item, item + strip * below)
    given, result = block(a, number).row(min(i, rows - 1)), block(out, number).row(i)
    stores = (i < rows) & ((item >= most) | (strip == 0))
    # Steps take turns with two buffers, so that one barrier is enough.
    buffers, vector = lang.shared(dtype, 2 * most), VECTOR_BYTES // dtype.itemsize
    rest = [given[min(j, columns - 1)] for j in range(most)]
    for k in lang.loop(0, columns, unroll=1):
        shared = buffers + (k & 1) * most
        if item < most:
            shared[item - k & most - 1] = rest[0]
        lang.barrier()
        column = [x for j in range(0, most, vector) for x in (shared + j).load(vector)]
        first, square = rest[0], column[0].real
        factor = divided(first, square)
        rest = [lang.fma(-factor, column[j].conj(), rest[j]) for j in range(1, most)] + rest[-1:]
        root = lang.where(square > 0, math.sqrt(square), math.nan)
        if stores:
            result[k] = lang.where(i == k, root, divided(first, root))


def kernel(pipeline: Pipeline) -> Kernel:
    x, out = pipeline.operands()
    n, limits = x.rows, pipeline.limits
    if fits_alone(pipeline.dtype, n, n):
        pipeline.launch_alone(cholesky, x.count, (n,), None, x, out)
        return pipeline.kernel("cholesky by work-items")
    group = group_for(limits, n)
    room = room_for(limits, group, pipeline.dtype, n * (n | 1))
    if room and n <= (LARGEST if x.count > FEW_PER_UNIT * limits.units else LARGEST_OF_FEW):
        workers = Workers(group, room)
        pipeline.launch(cholesky, x.count, group, x.count, (n,), x, out, workers=workers)
        return pipeline.kernel("cholesky by groups")
    # Both are column-major, so that the work-items of neighbouring rows access neighbours.
    rest, factor = out.T, pipeline.empty(x.count, n, n, column_major=True)
    copy(pipeline, x, rest, "lower")
    _by_panels(pipeline, rest, factor)
    copy(pipeline, factor, out, "lower", verdicts=checked(pipeline, factor.diagonal()))
    return pipeline.kernel("cholesky by panels")


def _by_panels(pipeline: Pipeline, a: Matrices, out: Matrices) -> None:
    """Factorise some columns from their diagonal down. ``a`` is overwritten on the way."""
    n, most = a.columns, triangular.rows_at_once(pipeline.dtype)
    if n <= most:
        group = group_for(pipeline.limits, PANEL_GROUP)
        groups = a.count * max(1, ceil_div(a.rows - most, group - most))
        pipeline.launch(cholesky_panel, groups, group, a, out, a.rows, n, most=most)
        return
    half = ceil_div(n, 2 * most) * most
    _by_panels(pipeline, a[:, :half], out[:, :half])
    pipeline.subtract_product(out[half:, :half], out[half:n, :half].H, a[half:, half:], lower=True)
    _by_panels(pipeline, a[half:, half:], out[half:, half:])
