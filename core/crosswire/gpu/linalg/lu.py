"""``solve``, ``inv`` and determinants of any size, by blocked LU with partial pivoting.

The right sides lie beside the matrix, so the factorisation swaps their rows and substitutes forward
in them as it goes. One work-group factorises each panel. What fits a group goes to `elimination`.
"""

from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.linalg import determinants, elimination, triangular
from crosswire.gpu.linalg.copies import checked, copy, fill
from crosswire.gpu.linalg.determinants import signed, times
from crosswire.gpu.linalg.elimination import divisor, find_pivot
from crosswire.gpu.linalg.pipeline import PANEL, WIDE_PANEL, Matrices, Pipeline
from crosswire.gpu.linalg.workers import Block, Line, Workers, block, group_for, subtract_multiple
from crosswire.gpu.matmul.tiled import Matrix
from crosswire.lang import Pointer, Value, where
from crosswire.plugin import Kernel, dtypes
from crosswire.plugin.layout import ceil_div

GROUP = 256
"""For swapping rows, and for multiplying pivots."""
SWAPPED_COLUMNS = 32
"""The columns in which one group swaps rows."""


def lu_panel(x: Matrix, spare: Matrix, pivots: Pointer, n: Value, top: Value, width: Value) -> None:
    """Factorise the panel ``x``, which starts on row ``top`` of a matrix of ``n`` rows.

    A row has one work-item, so the work is done on a column-major copy in ``spare``.
    """
    workers, number, item = Workers(lang.group_size()), lang.group_id(), lang.local_id()
    given, m = block(x, number), n - top
    a = Block(block(spare, number).pointer, 1, spare.column_stride)
    head = Line(lang.shared(given.dtype, PANEL), 1)
    for position in workers.elements(m * PANEL):
        i, j = divmod(position, PANEL)
        if j < width:
            a[i, j] = given[i, j]
    lang.barrier()
    for k in workers.steps(0, width):
        row = find_pivot(workers, a.column(k), k, m)
        lang.barrier()
        if item < width:
            head[item] = value = a[row, item]
            a[row, item], a[k, item] = a[k, item], value
        if item == 0:
            pivots[number * n + top + k] = top + row
        lang.barrier()
        for i in workers.steps(workers.first_row(k + 1), m, workers.lanes):
            a[i, k] = multiplier = a[i, k] / divisor(head[k])
            subtract_multiple(
                a.row(i), head, multiplier, workers.steps(k + 1, width), workers.ahead
            )
    lang.barrier()
    for position in workers.elements(m * PANEL):
        i, j = divmod(position, PANEL)
        if j < width:
            given[i, j] = a[i, j]


def swap_rows(
    x: Matrix, pivots: Pointer, n: Value, top: Value, width: Value, columns: Value
) -> None:
    """Repeat the swaps of a panel in the ``columns`` that lie beside it.

    Swaps in turn would each wait for memory. So each row that moves is first traced back through
    them, and then all are loaded before any is stored. A row that is named twice is stored once.
    """
    groups, item = (columns - 1) // SWAPPED_COLUMNS + 1, lang.local_id()
    number, place = divmod(lang.group_id(), groups)
    own = pivots + (number * n + top)
    moves = Block(lang.shared(dtypes.int32, 4 * PANEL), 2, 1)
    if item < 2 * PANEL:
        step = min(item % PANEL, width - 1)
        target = source = where(item < PANEL, top + step, own[step])
        repeated = (item % PANEL >= width) | ((item >= PANEL) & (target < top + width))
        for k in lang.loop(width - 1, -1, -1, unroll=4):
            other = own[k]
            source = where(source == other, top + k, where(source == top + k, other, source))
            repeated |= (item >= PANEL) & (k < step) & (other == target)
        moves[item, 0], moves[item, 1] = where(repeated, target, source), target
    lang.barrier()
    j = place * SWAPPED_COLUMNS + item % SWAPPED_COLUMNS
    column = block(x, number).column(where(j < top, j, j + width))
    rows = range(0, 2 * PANEL, lang.group_size() // SWAPPED_COLUMNS)
    pairs = [moves.row(i + item // SWAPPED_COLUMNS) for i in rows]
    moving = [(j < columns) & (pair[0] != pair[1]) for pair in pairs]
    values = [column[pair[0]] if wanted else 0 for pair, wanted in zip(pairs, moving, strict=True)]
    lang.barrier()
    for pair, wanted, value in zip(pairs, moving, values, strict=True):
        if wanted:
            column[pair[1]] = value


def multiply_pivots(x: Matrix, pivots: Pointer, outputs: tuple[Matrix, ...], n: Value) -> None:
    """A group finds the determinant of a matrix from its factors."""
    workers, number = Workers(lang.group_size()), lang.group_id()
    a = block(x, number)
    product = signed(lang.cast(1, a.dtype))
    for k in workers.elements(n):
        product = times(product, signed(a[k, k], pivots[number * n + k] != k))
    product = workers.team.reduce(product, times, to_all=False)
    if lang.local_id() == 0:
        determinants.store(outputs, number, product)


def factorise(pipeline: Pipeline, a: Matrices) -> gpu.Operand:
    """Leave L and U in the square at the left of ``a``, and ``L^-1 P`` times the rest beside it.

    The result holds, for each row of each matrix in turn, the row that was swapped with it.
    """
    n, limits = a.rows, pipeline.limits
    pivots = pipeline.scratch(dtypes.int32, a.count * n)
    spare = pipeline.empty(a.count, n, PANEL, column_major=True)
    group, swapping = group_for(limits, max(n, GROUP)), group_for(limits, GROUP)

    def update(own: slice, right: slice) -> None:
        below = slice(own.stop, n)
        triangular.solve(pipeline, a[own, own], a[own, right], lower=True, unit=True)
        pipeline.subtract_product(a[below, own], a[own, right], a[below, right])

    for start in range(0, n, WIDE_PANEL):
        end = min(start + WIDE_PANEL, n)
        for top in range(start, end, PANEL):
            width = min(PANEL, end - top)
            own, beside = slice(top, top + width), a.columns - width
            pipeline.launch(lu_panel, a.count, group, a[top:, own], spare, pivots, n, top, width)
            groups = a.count * ceil_div(beside, SWAPPED_COLUMNS)
            pipeline.launch(swap_rows, groups, swapping, a, pivots, n, top, width, beside)
            update(own, slice(own.stop, end))
        update(slice(start, end), slice(end, None))
    return pivots


def kernel(pipeline: Pipeline) -> Kernel:
    name, (x, *outputs) = pipeline.call.op.name, pipeline.operands()
    b: Any = outputs.pop(0) if name == "solve" else None
    n, sides = x.rows, outputs[0].columns if name in ("solve", "inv") else 0
    if small := elimination.kernel(pipeline, x, b, outputs, sides):
        return small
    a = pipeline.empty(x.count, n, n + sides)
    factors, solution = a[:, :n], a[:, n:]
    copy(pipeline, x, factors)
    if b:
        copy(pipeline, b, solution)
    else:
        fill(pipeline, solution, identity=True)
    pivots = factorise(pipeline, a)
    if sides:
        triangular.solve(pipeline, factors, solution, lower=False)
        verdicts = (
            checked(pipeline, factors.diagonal(), bad=0) if b else checked(pipeline, solution)
        )
        copy(pipeline, solution, outputs[0], verdicts=verdicts)
    else:
        results, group = tuple([out.matrix for out in outputs]), group_for(pipeline.limits, GROUP)
        pipeline.launch(multiply_pivots, x.count, group, factors, pivots, results, n)
    return pipeline.kernel("LU by panels")
