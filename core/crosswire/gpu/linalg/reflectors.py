"""Householder reflectors: making them and applying them, within a kernel and in blocks.

As in LAPACK, a reflector is ``H = I - tau v v^H``, and number ``k`` has a ``v`` that is 0 above row
``k`` and 1 there. ``H^H`` clears a column below that row and leaves a real number in it. ``Q`` is
the product of the reflectors from the first to the last.
"""

import math
import operator
from functools import partial
from typing import Any

from crosswire import lang
from crosswire.gpu.linalg import triangular
from crosswire.gpu.linalg.pipeline import Matrices, Pipeline
from crosswire.gpu.linalg.scalars import divided, magnitude, squared
from crosswire.gpu.linalg.workers import (
    Block,
    Line,
    Workers,
    subtract_multiple,
    team_barrier,
    update,
)
from crosswire.kernels.scaled import per_unit, stretched, unit
from crosswire.lang import Pointer


def scaled_squares(workers: Workers, column: Line, start: Any, stop: Any, least: Any) -> Any:
    """A team's sum of the squares of ``column / unit(most)``, none of which overflows or vanishes.

    It comes with ``most``, which is the largest magnitude, or else ``least``.
    """
    most = least
    for i in workers.rows(start, stop):
        most = max(most, magnitude(column[i]))
    most = workers.team.reduce(most, partial(lang.apply, "fmax"))
    scale, squares = per_unit(most), lang.cast(0, least.dtype)
    for i in workers.rows(start, stop):
        squares += squared(stretched(column[i], scale))
    return workers.team.reduce(squares, operator.add), most


def make_reflector(workers: Workers, column: Line, taus: Pointer, k: Any, m: Any) -> None:
    """One team leaves ``v`` below row ``k`` of a column, and in that row what remains of it."""
    team_barrier(workers.team)
    given = column[k]
    squares, most = scaled_squares(workers, column, k + 1, m, magnitude(given))
    scale = per_unit(most)
    first, is_clear = stretched(given, scale), (squares == 0) & (given.imag == 0)
    diagonal = -math.copysign(math.sqrt(squared(first) + squares), first.real)
    factor = lang.where(is_clear, 0, 1 / (first - diagonal))
    rows = workers.rows(k + 1, m)
    update(rows, lambda i: stretched(column[i], scale) * factor, column.__setitem__, workers.ahead)
    team_barrier(workers.team)
    if workers.has_row(k):
        taus[k] = lang.where(is_clear, 0, divided(diagonal - first, diagonal))
        column[k] = lang.where(is_clear, given, diagonal * unit(most))


def reflect(workers: Workers, column: Line, v: Line, tau: Any, k: Any, m: Any) -> None:
    """One team multiplies the first ``m`` rows of a column by ``I - tau v v^H``."""
    dot, has_first = lang.cast(0, tau.dtype), workers.has_row(k) and k < m
    if has_first:
        dot = column[k]
    first = dot
    for i in workers.rows(k + 1, m):
        dot = lang.fma(v[i].conj(), column[i], dot)
    dot = tau * workers.team.reduce(dot, operator.add)
    if has_first:
        column[k] = first - dot
    subtract_multiple(column, v, dot, workers.rows(k + 1, m), workers.ahead)


def triangulate(workers: Workers, a: Block, taus: Pointer, m: Any, n: Any) -> None:
    """Leave R on and above the diagonal, and each ``v`` below it. It ends with a barrier."""
    # In shared memory, the team that last changed a column makes its reflector, so that a step
    # costs one barrier. A long column, or a team of one, needs the whole group for that.
    by_owner = workers.room and workers.lanes > 1
    for k in workers.steps(0, min(m, n)):
        v = a.column(k)
        if not by_owner:
            make_reflector(workers._replace(lanes=workers.everyone.size), v, taus, k, m)
        elif k % workers.teams == workers.team.number:
            make_reflector(workers, v, taus, k, m)
        workers.barrier()
        for j in workers.columns(k + 1, n):
            rows = m if workers.team.in_sub_group else lang.where(j < n, m, 0)
            reflect(workers, a.column(j), v, taus[k].conj(), k, rows)
        if not by_owner:
            workers.barrier()
    if by_owner:
        workers.barrier()


def column_of_q(
    workers: Workers, out: Line, a: Block, taus: Pointer, j: Any, m: Any, n: Any
) -> None:
    """One team computes a column of Q from the ``n`` reflectors that `triangulate` has left."""
    for i in workers.rows(0, m):
        out[i] = i == j
    for k in workers.steps(min(j, n - 1), -1, -1):
        reflect(workers, out, a.column(k), taus[k], k, m)


def apply(
    pipeline: Pipeline, v: Matrices, taus: Matrices, c: Matrices, *, adjoint: bool = False
) -> None:
    """Replace ``c`` by ``Q @ c``, or by ``Q^H @ c``, for a block of any number of reflectors.

    The columns of ``v`` hold their zeros and ones too, and ``taus`` is a column. ``Q`` is
    ``I - V T V^H``. The inverse of ``T`` is the upper triangle of ``V^H V`` with ``1 / taus`` on
    its diagonal, so a triangular solve takes the place of forming ``T``.
    """
    if not c.size:
        return
    with pipeline.temporaries():
        gram = pipeline.empty(c.count, v.columns, v.columns)
        weights = pipeline.empty(c.count, v.columns, c.columns)
        pipeline.multiply(v.H, v, gram)
        pipeline.multiply(v.H, c, weights)
        factors = taus.H.T if adjoint else taus
        triangular.solve(pipeline, gram, weights, lower=adjoint, reciprocals=factors)
        pipeline.subtract_product(v, weights, c)
