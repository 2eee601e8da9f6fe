"""Singular values and vectors by one-sided Jacobi, for matrices with a short side.

Pairs of columns are rotated until all are orthogonal. U then comes from their QR, so that it is
orthonormal at any rank. A wide matrix is handled as its transpose, and a tall one that does not fit
shared memory as the triangle of its QR. A triangle that does not fit either stays in global memory.
"""

import math
import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from crosswire import lang
from crosswire.gpu.linalg import qr, reflectors
from crosswire.gpu.linalg.copies import checked, copy
from crosswire.gpu.linalg.pipeline import Matrices, Pipeline
from crosswire.gpu.linalg.scalars import divided, is_finite, magnitude, squared
from crosswire.gpu.linalg.workers import (
    Block,
    Line,
    Workers,
    fits_alone,
    group_for,
    room_for,
    update,
)
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.kernels.scaled import per_unit, stretched, unit
from crosswire.lang import Value, approximate_divide, rsqrt, where
from crosswire.plugin import Answer, Unsupported
from crosswire.plugin.layout import ceil_div, next_power_of_two

MOST_SWEEPS = 30
ROWS_PER_LANE, FEWEST_LANES = 4, 4
"""Of the lanes that rotate a pair of columns, as set on an H200. Fewer need fewer shuffles."""
AHEAD = 4
"""The rows of a pair that a lane loads before it stores any."""
MOST_UNROLLED = 4
"""Past this many columns, unrolling every pair of one work-item would take seconds to compile."""
LARGEST_IN_GLOBAL = 128
"""The most columns that a group rotates in global memory. By reasoning, a host is then as quick."""


class Rotation(NamedTuple):
    """What makes two columns orthogonal. ``half`` is the tangent of half the angle.

    For complex columns, both numbers carry the phase of the columns' product.
    """

    sine: Any
    half: Any
    turns: Any

    @staticmethod
    def of(left: Value, right: Value, dot: Value) -> "Rotation":
        """From the columns' squared lengths and their product.

        The angle need not be exact, as the next sweep mends it, so quick arithmetic finds it. An
        overflow gives NaN, and no turn.
        """
        size = abs(dot) if dot.kind == "c" else dot
        ratio = approximate_divide(right - left, 2 * size)
        square = 1 + ratio * ratio
        tangent = approximate_divide(math.copysign(1, ratio), abs(ratio) + square * rsqrt(square))
        cosine = rsqrt(1 + tangent * tangent)
        half = approximate_divide(cosine * tangent, 1 + cosine)
        half = stretched(dot, half / size) if dot.kind == "c" else half
        sine = divided(half + half, 1 + squared(half))
        orthogonal = 2 * float(np.finfo(left.dtype).eps)
        turns = (abs(size) * rsqrt(left) * rsqrt(right) > orthogonal) & (magnitude(sine) > 0)
        return Rotation(sine, half, turns & is_finite(half) if dot.kind == "c" else turns)

    def applied(self, p: Value, q: Value) -> tuple[Any, Any]:
        """As corrections, since a cosine that rounds to 1 would lengthen the columns each time."""
        return (
            lang.fma(-self.sine.conj(), lang.fma(self.half, p, q), p),
            lang.fma(self.sine, lang.fma(-self.half.conj(), q, p), q),
        )


def _rotate(workers: Workers, p: Line, q: Line, m: Any, below: Any) -> Any:
    """A team makes two columns of ``m`` rows orthogonal, and rotates the rows below them alike."""
    dot = lang.cast(0, p.pointer.dtype)
    left = right = dot.real
    for i in workers.steps(workers.first_row(0), m, workers.lanes, unroll=AHEAD):
        x, y = p[i], q[i]
        left, right, dot = left + squared(x), right + squared(y), lang.fma(x.conj(), y, dot)
    rotation = Rotation.of(*workers.team.reduce((left, right, dot), _sums))

    def store(i: Any, pair: Any) -> None:
        p[i], q[i] = pair

    if rotation.turns:
        rows, ahead = workers.rows(0, m + below), 1 if workers.alone else AHEAD
        update(rows, lambda i: rotation.applied(p[i], q[i]), store, ahead)
    return rotation.turns


def _sums(a: Any, b: Any) -> Any:
    return tuple(map(operator.add, a, b))


def _sweep(workers: Workers, a: Block, m: Any, n: Any, below: Any) -> Any:
    """Rotate each pair of columns once, and say whether any has turned."""
    turned = False
    if workers.alone:
        loop = lang.unrolled if n <= MOST_UNROLLED else partial(lang.loop, unroll=1)
        for p in loop(0, n):
            for q in loop(p + 1, n):
                turned |= _rotate(workers, a.column(p), a.column(q), m, below)
        return turned
    # The pairs meet as in a round-robin tournament, in which an odd column out has a bye. A team
    # without a pair rotates no rows, as its whole sub-group takes part in each shuffle.
    last, own = n - 1 | 1, workers.team.number
    pairs, place = (last + 1) // 2, own % (lang.target().sub_group // workers.lanes)
    for turn in workers.steps(0, last):
        for first in workers.steps(own - place, pairs, workers.teams):
            pair = first + place
            p = turn + pair - where(turn + pair < last, 0, last)
            q = where(pair == 0, last, turn - pair + where(turn < pair, last, 0))
            rows = where((pair < pairs) & (q < n), m, 0)
            turned |= _rotate(workers, a.column(p), a.column(q), rows, below)
        lang.barrier()
    return workers.any(turned)


def jacobi_svd(
    count: Value,
    sizes: Any,
    x: Matrix,
    values: Matrix,
    vectors: tuple[Matrix, Matrix] | None,
    workspace: Matrix | None,
    *,
    workers: Workers,
    rotating: int = 1,
    transposed: bool = False,
) -> None:
    """The matrix, or its transpose, is ``m`` by ``n`` with ``m >= n``. U has ``width`` columns.

    The memory holds the columns that are rotated, each with its column of V below it, and then what
    `qr.qr` needs. Teams of ``rotating`` lanes rotate a pair.
    """
    m, n, width = workers.sizes or sizes
    if workers.alone and workers.number() >= count:
        return

    def own(operand: Matrix, rows: Any, columns: Any) -> Block:
        if transposed:
            return workers.block(operand, columns, rows).T
        return workers.block(operand, rows, columns)

    given, below = own(x, m, n), n if vectors else 0
    pitch, lengths = _layout(m, n, below, rotating, workers.teams if vectors else 0)
    if workers.alone:
        pitch = m + below  # Private memory has no banks, and this allows vector loads.
    rotated, taus, columns, spare = workers.memory(given.dtype, *lengths, workspace=workspace)
    a = Block(rotated, 1, pitch)
    most = zero = lang.cast(0, given.dtype).real

    def place_of(position: Any) -> Any:
        """In the order of the input's memory."""
        return divmod(position, m)[::-1] if transposed else divmod(position, n)

    for position in workers.elements(m * n):
        a[place_of(position)] = value = given[place_of(position)]
        most = lang.apply("maximum", most, magnitude(value))
    most = workers.everyone.reduce(most, partial(lang.apply, "maximum"))
    # All results are multiplied by this, which makes them NaN unless the matrix is finite.
    one = where(is_finite(most), lang.cast(1, most.dtype), math.nan)
    for position in workers.elements(m * n):
        value = stretched(a[place_of(position)], per_unit(most))
        a[place_of(position)] = where(is_finite(most), value, 0)
    for position in workers.elements(below * n):
        j, i = divmod(position, n)
        a[m + i, j] = i == j
    workers.barrier()
    for _ in lang.loop(0, MOST_SWEEPS, unroll=1):
        if not _sweep(workers._replace(lanes=rotating), a, m, n, below):
            break
    for j in workers.columns(0, n):
        squares, largest = reflectors.scaled_squares(workers, a.column(j), 0, m, zero)
        if workers.has_row(0):
            taus[j] = math.sqrt(squares) * unit(largest)
    workers.barrier()
    ordered = Block(columns, 1, m if workers.alone else m | 1)
    for j in workers.columns(0, n):
        place, length = 0, taus[j].real
        for k in workers.steps(0, n, unroll=AHEAD):
            place += where(k < j, taus[k].real >= length, taus[k].real > length)
        if workers.has_row(0):
            workers.block(values, n, 1)[place, 0] = one * length * unit(most)
        if vectors:
            vh = own(vectors[1], n, n)
            for i in workers.rows(0, n):
                vh[place, i] = stretched(a[m + i, j].conj(), one)
            # Registers cannot be indexed, so a matrix that lies in them tries each place.
            in_registers = workers.alone and n <= MOST_UNROLLED
            for target in lang.unrolled(n) if in_registers else (place,):
                for i in workers.rows(0, m):
                    kept = ordered[i, target] if in_registers and j else 0
                    ordered[i, target] = where(target == place, a[i, j], kept)
    if vectors:
        workers.barrier()
        reflectors.triangulate(workers, ordered, taus, m, n)
        u = own(vectors[0], m, width)
        for j in workers.columns(0, width):
            column = Line(spare + j % workers.teams * (m | 1), 1)
            reflectors.column_of_q(workers, column, ordered, taus, j, m, n)
            sign = -one if j < n and ordered[j, j].real < 0 else one
            for i in workers.rows(0, m):
                u[i, j] = stretched(column[i], sign)


def _layout(m: Any, n: Any, below: Any, rotating: int, teams: int) -> tuple[Any, tuple[Any, ...]]:
    """The pitch of the rotated columns, and the lengths of the kernel's arrays.

    The pitch is an odd multiple of a team, so that the pairs of a sub-group lie in different banks.
    The second array is padded, as a compiler may read its last few elements as one vector.
    """
    pitch = ((m + below + rotating - 1) // rotating | 1) * rotating
    return pitch, (n * pitch, (n + AHEAD - 1) // AHEAD * AHEAD, below * (m | 1), teams * (m | 1))


def kernel(pipeline: Pipeline) -> Answer:
    x, *outputs = pipeline.operands()
    values, vectors = outputs[len(outputs) // 2], outputs[::2] if outputs[1:] else []
    m, n, transposed = max(x.rows, x.columns), values.rows, x.rows < x.columns
    # The factors of a transpose are the transposes of the factors, the other way round.
    tall, factors = (x.T, [each.T for each in vectors[::-1]]) if transposed else (x, vectors)
    width = factors[0].columns if factors else 0
    if fits_alone(pipeline.dtype, m, n):
        given = tuple([each.matrix for each in factors]) or None
        arguments = None, x, values, given, None
        pipeline.launch_alone(jacobi_svd, x.count, (m, n, width), *arguments, transposed=transposed)
        return pipeline.kernel("Jacobi by work-items")
    if m * width <= qr.MOST_WRITTEN * x.count and _by_groups(pipeline, tall, values, factors):
        return pipeline.kernel("Jacobi by groups")
    if n > LARGEST_IN_GLOBAL:
        return Unsupported(
            f"a matrix of {x.rows} by {x.columns} does not fit a work-group, and then the SVD on "
            f"a GPU needs a side of at most {LARGEST_IN_GLOBAL}"
        )
    if m == n:
        _by_groups(pipeline, tall, values, factors, anywhere=True)
        return pipeline.kernel("Jacobi in global memory")
    _through_qr(pipeline, tall, values, factors)
    return pipeline.kernel("Jacobi after qr")


def _by_groups(
    pipeline: Pipeline,
    x: Matrices,
    values: Matrices,
    vectors: list[Matrices],
    anywhere: bool = False,
) -> bool:
    """Launch a group for each tall matrix, if it fits shared memory or may lie ``anywhere``."""
    m, n, limits = x.rows, x.columns, pipeline.limits
    width, pairs = vectors[0].columns if vectors else 0, next_power_of_two(ceil_div(n, 2))
    # No more lanes rotate a pair than lets a group take all the pairs at once.
    rotating = min(next_power_of_two(ceil_div(m, ROWS_PER_LANE)), limits.group // pairs)
    rotating = min(max(FEWEST_LANES, rotating), limits.sub_group)
    reflecting = qr.reflecting_teams(pipeline, x.count, width) * limits.sub_group
    group = group_for(limits, max(pairs * rotating, reflecting))
    teams = group // limits.sub_group if vectors else 0
    held = sum(_layout(m, n, n if vectors else 0, rotating, teams)[1])
    room = room_for(limits, group, pipeline.dtype, held)
    if not room and not anywhere:
        return False
    workspace = None if room else pipeline.empty(x.count, 1, held)
    given = tuple([each.matrix for each in vectors]) or None
    arguments = x.count, (m, n, width), x, values, given, workspace
    workers = Workers(limits.sub_group, room)
    pipeline.launch(jacobi_svd, x.count, group, *arguments, workers=workers, rotating=rotating)
    return True


def _through_qr(pipeline: Pipeline, x: Matrices, values: Matrices, vectors: list[Matrices]) -> None:
    count, m, n = x.count, x.rows, x.columns
    width = vectors[0].columns if vectors else n
    r, q = pipeline.empty(count, width, n), pipeline.empty(count, m, width) if vectors else None
    left = [pipeline.empty(count, n, n)] if vectors else []
    qr.factorise(pipeline, x, q, r)
    _by_groups(pipeline, r[:n, :], values, left + vectors[1:], anywhere=True)
    if q:
        u = vectors[0]
        pipeline.multiply(q[:, :n], left[0], u[:, :n])
        if width > n:
            copy(pipeline, q[:, n:], u[:, n:], verdicts=checked(pipeline, r[:n, :]))
