"""The Cholesky factor of matrices of any size, from their lower triangles.

A matrix that fits a work-item or a work-group takes one launch, in which a row has one work-item.
A larger one has its columns halved until they fit a panel, so that products do most of the work.
Every element is squared on its way to the diagonal, so one that is not finite shows there.
"""

import math
from typing import Any

from crosswire import lang
from crosswire.gpu.linalg import triangular
from crosswire.gpu.linalg.copies import checked, copy
from crosswire.gpu.linalg.pipeline import Matrices, Pipeline
from crosswire.gpu.linalg.scalars import blank, divided
from crosswire.gpu.linalg.workers import Block, Workers, fits_alone, group_for, room_for
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.lang import Value
from crosswire.plugin import Kernel
from crosswire.plugin.layout import ceil_div

LARGEST = 128
"""The most rows for one group. It is the limit that was measured for `elimination`."""


def cholesky(count: Value, sizes: Any, x: Matrix, out: Matrix, *, workers: Workers) -> None:
    """``out`` may be ``x``. The diagonal holds the squares of the factor's until the end."""
    (n,) = workers.sizes or sizes
    if workers.alone and workers.number() >= count:
        return
    given, pitch, good = workers.block(x, n, n), n | 1, True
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
    for position in workers.elements(n * n):
        i, j = divmod(position, n)
        value = a[i, j] if j < i else math.sqrt(a[i, i].real) if j == i else 0
        workers.block(out, n, n)[i, j] = lang.where(good, value, blank(given.dtype))


def kernel(pipeline: Pipeline) -> Kernel:
    x, out = pipeline.operands()
    if fits_alone(pipeline.dtype, x.rows, x.rows):
        pipeline.launch_alone(cholesky, x.count, (x.rows,), None, x, out)
        return pipeline.kernel("cholesky by work-items")
    if x.rows <= LARGEST and _by_groups(pipeline, x, out):
        return pipeline.kernel("cholesky by groups")
    # In this order, the work-items that solve for neighbouring rows access neighbouring elements.
    a = pipeline.empty(x.count, x.rows, x.rows, column_major=True)
    copy(pipeline, x, a, "lower")
    _by_panels(pipeline, a)
    copy(pipeline, a, out, "lower", verdicts=checked(pipeline, a.diagonal()))
    return pipeline.kernel("cholesky by panels")


def _by_groups(pipeline: Pipeline, x: Matrices, out: Matrices, most: int = 0) -> bool:
    """Launch the kernel for up to ``most`` rows, or for those of ``x``, if they fit a group."""
    most = most or x.rows
    group = group_for(pipeline.limits, most)
    if room := room_for(pipeline.limits, group, pipeline.dtype, most * (most | 1)):
        workers = Workers(group, room)
        pipeline.launch(cholesky, x.count, group, x.count, (x.rows,), x, out, workers=workers)
    return bool(room)


def _by_panels(pipeline: Pipeline, a: Matrices) -> None:
    """Factorise the square at the top of some columns, and solve for the rows below it."""
    n, most = a.columns, triangular.rows_at_once(pipeline.dtype)
    if n <= most:
        _by_groups(pipeline, a[:n, :], a[:n, :], most)
        triangular.solve(pipeline, a[:n, :].H.T, a[n:, :].T, lower=True)
        return
    half = ceil_div(n, 2 * most) * most
    _by_panels(pipeline, a[:, :half])
    pipeline.subtract_product(a[half:, :half], a[half:n, :half].H, a[half:, half:], lower=True)
    _by_panels(pipeline, a[half:, half:])
