"""Householder QR of matrices of any size.

A matrix that fits a work-item or a work-group takes one launch. A larger one is factorised panel by
panel, and each block of reflectors is applied by products. A panel has a single work-group, so a
tall and thin matrix is first cut into slabs of rows, whose triangles are then factorised together.
"""

from typing import Any

from crosswire import lang
from crosswire.gpu.linalg import reflectors
from crosswire.gpu.linalg.copies import copy, fill
from crosswire.gpu.linalg.pipeline import PANEL, WIDE_PANEL, Matrices, Pipeline
from crosswire.gpu.linalg.workers import (
    Block,
    Line,
    Workers,
    block,
    fits_alone,
    group_for,
    room_for,
)
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.lang import Value
from crosswire.plugin import Kernel
from crosswire.plugin.layout import ceil_div

MOST_WRITTEN = 1 << 18
"""The elements of the larger factor that one group may write, for each matrix in the batch. It was
set on an H200 against cuSOLVER, which gives a matrix the whole GPU but takes a batch in turn."""
# These two were chosen by reasoning.
SLAB_ROWS = 512
"""The rows of a slab, unless its columns call for more."""
SLAB_RATIO = 8
"""The fewest rows of a slab for each column. Each round of slabs shortens the matrix by as much."""


def qr(
    count: Value, sizes: Any, x: Matrix, q: Matrix | None, r: Matrix, *, workers: Workers
) -> None:
    """Q has ``width`` columns. Memory holds the matrix, the taus, and a column for each team."""
    m, n, width = workers.sizes or sizes
    if workers.alone and workers.number() >= count:
        return
    given, pitch, rank = workers.block(x, m, n), m | 1, min(m, n)
    columns, taus, spare = workers.memory(given.dtype, n * pitch, rank, workers.teams * pitch)
    a = Block(columns, 1, pitch)
    for position in workers.elements(m * n):
        a[divmod(position, n)] = given[divmod(position, n)]
    workers.barrier()
    reflectors.triangulate(workers, a, taus, m, n)
    for position in workers.elements(width * n):
        i, j = divmod(position, n)
        workers.block(r, width, n)[i, j] = a[i, j] if i <= j else 0
    if q is not None:
        for j in workers.columns(0, width):
            column = Line(spare + j % workers.teams * pitch, 1)
            reflectors.column_of_q(workers, column, a, taus, j, m, rank)
            for i in workers.rows(0, m):
                workers.block(q, m, width)[i, j] = column[i]


def qr_panel(a: Matrix, taus: Matrix, m: Value, n: Value, *, workers: Workers) -> None:
    """Triangulate a column-major panel where it lies."""
    number = lang.group_id()
    own = Block(block(a, number).pointer, 1, a.column_stride)
    reflectors.triangulate(workers, own, block(taus, number).pointer, m, n)


def kernel(pipeline: Pipeline) -> Kernel:
    x, q, r = pipeline.operands()
    if fits_alone(pipeline.dtype, x.rows, x.columns):
        pipeline.launch_alone(qr, x.count, (x.rows, x.columns, r.rows), None, x, q, r)
        return pipeline.kernel("qr by work-items")
    return pipeline.kernel(f"qr {factorise(pipeline, x, q, r)}")


def factorise(pipeline: Pipeline, x: Matrices, q: Matrices | None, r: Matrices) -> str:
    """Write R, and Q if it is wanted, and say how. The rows of ``r`` tell the mode."""
    m, n, width = x.rows, x.columns, r.rows
    limits = pipeline.limits
    group = group_for(limits, reflecting_teams(pipeline, x.count, max(n, width)) * limits.sub_group)
    held = (n + group // limits.sub_group * bool(q)) * (m | 1) + min(m, n)
    room = room_for(limits, group, pipeline.dtype, held)
    if room and m * width <= MOST_WRITTEN * x.count:
        workers = Workers(limits.sub_group, room)
        pipeline.launch(qr, x.count, group, x.count, (m, n, width), x, q, r, workers=workers)
        return "by groups"
    slab = max(SLAB_ROWS, SLAB_RATIO * n)
    with pipeline.temporaries():
        if width == n and m > 2 * slab and x.count < limits.units:
            _by_slabs(pipeline, x, q, r, slab)
            return "by slabs"
        _by_panels(pipeline, x, q, r)
        return "by panels"


def reflecting_teams(pipeline: Pipeline, count: int, columns: int) -> int:
    """A sub-group for each column, unless the other matrices can use that room better."""
    limits = pipeline.limits
    return min(columns, ceil_div(limits.group // limits.sub_group * limits.units, count))


def _by_panels(pipeline: Pipeline, x: Matrices, q: Matrices | None, r: Matrices) -> None:
    count, m, rank = x.count, x.rows, min(x.rows, x.columns)
    a = pipeline.empty(count, m, x.columns, column_major=True)
    v = pipeline.empty(count, m, rank, column_major=True)
    taus = pipeline.empty(count, rank, 1, column_major=True)
    group = pipeline.limits.group
    workers = Workers(max(group // PANEL, pipeline.limits.sub_group))
    blocks = [(top, min(top + WIDE_PANEL, rank)) for top in range(0, rank, WIDE_PANEL)]
    copy(pipeline, x, a)
    for top, end in blocks:
        for k in range(top, end, PANEL):
            own = slice(k, min(k + PANEL, end))
            arguments = a[k:, own], taus[own, :], m - k, own.stop - k
            pipeline.launch(qr_panel, count, group, *arguments, workers=workers)
            copy(pipeline, a[top:, own], v[top:, own], "unit lower", diagonal=top - k)
            reflectors.apply(
                pipeline, v[k:, own], taus[own, :], a[k:, own.stop : end], adjoint=True
            )
        reflectors.apply(pipeline, v[top:, top:end], taus[top:end, :], a[top:, end:], adjoint=True)
    copy(pipeline, a, r, "upper")
    if q:
        product = a if q.columns <= a.columns else pipeline.empty(count, m, m, column_major=True)
        product = product[:, : q.columns]
        fill(pipeline, product, identity=True)
        for top, end in reversed(blocks):
            reflectors.apply(pipeline, v[top:, top:end], taus[top:end, :], product[top:, top:])
        copy(pipeline, product, q)


def _by_slabs(pipeline: Pipeline, x: Matrices, q: Matrices | None, r: Matrices, rows: int) -> None:
    """The last slab is padded with zeros, which no reflector mixes with the other rows."""
    count, m, n, slabs = x.count, x.rows, x.columns, ceil_div(x.rows, rows)
    padded, stacked = pipeline.empty(count, slabs * rows, n), pipeline.empty(count, slabs * n, n)
    first = q and pipeline.empty(count * slabs, rows, n)
    second = q and pipeline.empty(count, slabs * n, n)
    copy(pipeline, x, padded[:m, :])
    fill(pipeline, padded[m:, :], identity=False)
    factorise(pipeline, padded.regrouped(rows), first, stacked.regrouped(n))
    factorise(pipeline, stacked, second, r)
    if q and first and second:
        pipeline.multiply(first, second.regrouped(n), padded.regrouped(rows))
        copy(pipeline, padded, q)
