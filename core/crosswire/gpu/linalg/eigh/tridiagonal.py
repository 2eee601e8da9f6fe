"""Householder's reduction to a real tridiagonal matrix, one matrix to a work-group.

The group has at least n work-items, and the matrix stays in shared memory if it fits. One pass over
the columns applies a step's update, ``A -= u w* + w u*``, and multiplies by the next vector. The
working copy is the whole transpose, with its columns counted from the last, so that those which
are left come first.

Step k is the `numbers.Reflection` whose vector, padded with zeros, is row k of ``reflectors``.
``bands`` gets the diagonal, then the subdiagonal, and then the matrix's unit.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.linalg.eigh import numbers, reflect
from crosswire.gpu.linalg.eigh.batches import (
    ROW_ITEMS,
    Part,
    Sizes,
    Stack,
    groups_resident,
)
from crosswire.gpu.linalg.eigh.numbers import updated
from crosswire.gpu.linalg.scalars import squared
from crosswire.lang import Pointer, Value
from crosswire.plugin.layout import round_up

W, NEXT, ROW = 1, 2, 4
"""Each row has `ROW` entries: its u and w, its entry of the next vector, and padding."""
READ_BY_ALL = 4
"""Up to this many sub-groups' sums, each work-item adds them itself and needs no shuffles."""


class _Grid(NamedTuple):
    """The work-items of a group as ``parts`` rows of ``width``, and this one's place in them."""

    width: Any
    parts: Any
    part: Any
    lane: Any


def _grid_for(size: Value) -> _Grid:
    item, width = lang.local_id(), lang.where(size > 16, size + ROW_ITEMS - 1 & -ROW_ITEMS, 16)
    parts = min(lang.group_size() // width, size + 3 >> 2)
    return _Grid(width, parts, item // width, item % width)


def tridiagonalize(
    matrices: Stack,
    all_reflectors: Stack | None,
    all_factors: Stack | None,
    all_bands: Stack,
    work: Stack | None,
    n: Value,
    *,
    side: int,
    row_items: int,
    padded: int,
) -> None:
    """Without ``work`` the matrix is in shared memory. The first ``row_items`` own its rows."""
    item, group, matrix = lang.local_id(), lang.group_size(), lang.group_id()
    given, bands = matrices.of(matrix), all_bands.of(matrix)
    dtype, real, lanes = given.dtype, bands.dtype, lang.target().sub_group
    lang.keep_resident(groups_resident(real, group))
    rows, partials = lang.shared(dtype, ROW * side), lang.shared(dtype, group)
    norms, overlaps = lang.shared(real, group // lanes), lang.shared(real, row_items // lanes)
    pitch = side | 1 if work is None else round_up(side, ROW_ITEMS)
    a = lang.shared(dtype, side * pitch) if work is None else work.of(matrix)

    grid = _grid_for(n)
    unit = _copy(given, a, pitch, n, grid, norms)
    u = w = entry = zero = lang.cast(0, dtype)
    if item < n:
        entry = numbers.normalized(given[item * n], item == 0, numbers.inverse_of(unit))
        (rows + ROW * item).store([zero, zero])
    if item == 0:
        bands[2 * n - 1] = unit
    lang.barrier()

    overlap = lang.cast(0, real)
    for k in lang.loop(0, n, unroll=1):
        below, x = (item > k) & (item < n), zero
        if (item >= k) & (item < n):
            head_u, head_w = (rows + ROW * k).load(2)
            w = lang.fma(-overlap, u, w)
            x = updated(entry, u, w, head_u, lang.fma(-overlap, head_u, head_w))
            if below:
                rows[ROW * item + W], rows[ROW * item + NEXT] = w, x
            else:
                bands[k] = x.real
        if k == n - 1:
            break
        norm_squared = _joined(lang.where(below, squared(x), 0), norms, row_items)

        left = n - 1 - k
        if (k == 0) | (left & 15 == 0):
            grid = _grid_for(left)
        if (grid.part < grid.parts) & (grid.lane < left):
            partials[item] = _pass(a + grid.lane, pitch, rows, k + 1 + grid.part, grid, n)
        step = numbers.Reflection(lang.cast(0, real), zero, zero)
        if below:
            step = numbers.reflection(rows[ROW * (k + 1) + NEXT], norm_squared)
        lang.barrier()

        u = w = zero
        if below:
            product, column = zero, n - 1 - item
            for part in lang.loop(0, grid.parts, unroll=4):
                product += partials[part * grid.width + column]
            entry = a[(k + 1) * pitch + column]
            u = lang.where(item == k + 1, step.head, x)
            w = step.factor * lang.fma(-step.beta, entry, product)
            (rows + ROW * item).store([u, w])
        if all_reflectors is not None and item < padded:
            all_reflectors.of(matrix)[k * padded + item] = u
        if item == k + 1:
            bands[n + k] = step.beta
            if all_factors is not None:
                all_factors.of(matrix)[k] = step.factor
        overlap = _joined(numbers.real_dot(w, step.factor * u), overlaps, row_items) * 0.5


def _copy(given: Pointer, a: Pointer, pitch: int, n: Value, grid: _Grid, room: Pointer) -> Any:
    """Make the working copy of the lower triangle, and give the matrix's unit."""
    top, column = lang.where(grid.part < grid.parts, grid.part, n), grid.lane
    greatest = lang.cast(0, room.dtype)
    for row in lang.loop(top, n, grid.parts, unroll=4):
        if row >= column:
            greatest = max(greatest, numbers.magnitude(given[row * n + column], row == column))
    greatest = _joined(greatest, room, lang.group_size(), numbers.greater)
    unit = numbers.unit_of(greatest)
    scale = numbers.inverse_of(unit)
    for row in lang.loop(top, n, grid.parts, unroll=4):
        if row >= column:
            x = numbers.normalized(given[row * n + column], row == column, scale)
            a[row * pitch + (n - 1 - column)] = x.conj()
            a[column * pitch + (n - 1 - row)] = x
    return unit


def _pass(column: Pointer, pitch: int, rows: Pointer, row: Value, grid: _Grid, n: Value) -> Any:
    """Update a column in this work-item's rows, and give their sum weighted by the next vector."""
    u, w = (rows + ROW * (n - 1 - grid.lane)).load(2)
    total, wide = lang.cast(0, column.dtype), column.dtype.itemsize > 8
    column, other, step = column + row * pitch, rows + ROW * row, grid.parts * pitch
    # A work-item loads so many rows before it stores any, and then takes the rest one by one.
    for ahead in (2 if wide else 4, 1):
        while row + (ahead - 1) * grid.parts < n:
            entries = [column[i * step] for i in range(ahead)]
            for i in lang.unrolled(ahead):
                other_u, other_w, weight, _ = (other + ROW * i * grid.parts).load(ROW)
                entries[i] = updated(entries[i], u, w, other_u, other_w)
                total = lang.fma(entries[i], weight, total)
            for i in lang.unrolled(ahead):
                column[i * step] = entries[i]
            row += ahead * grid.parts
            column, other = column + ahead * step, other + ROW * ahead * grid.parts
    return total


def _joined(
    x: Value, room: Pointer, count: int, join: Callable[[Any, Any], Any] = operator.add
) -> Any:
    """A barrier that joins the values of the first ``count`` work-items, and gives them the result.

    Unlike a `lang.Team` it takes any number of sub-groups, and no second barrier in a loop. The
    caller sees to it that ``room`` is no longer being read. 0 is the identity of ``join``.
    """
    item, team = lang.local_id(), lang.Team(lang.target().sub_group)
    parts, takes_part = count // team.size, count == lang.group_size() or item < count
    if takes_part:
        x = team.reduce(x, join)
        if parts > 1 and team.member == 0:
            room[item // team.size] = x
    lang.barrier()
    if parts > 1 and takes_part:
        if parts <= READ_BY_ALL:
            return reduce(join, [room[part] for part in range(parts)])
        x = lang.cast(0, x.dtype)
        for first in lang.loop(0, parts, team.size, unroll=8):
            if parts % team.size == 0 or first + team.member < parts:
                x = join(x, room[first + team.member])
        x = team.reduce(x, join)
    return x


def shared_bytes(sizes: Sizes) -> int:
    """What the kernel needs besides the matrix, with room to align each of its five arrays."""
    sums = (sizes.group + sizes.least_group) // sizes.limits.sub_group * sizes.real.itemsize
    return (ROW * sizes.side + sizes.group) * sizes.dtype.itemsize + sums + 5 * 16


def work_length(sizes: Sizes) -> int:
    """The entries of global memory that a matrix needs, which are none if it fits shared memory."""
    matrix_bytes = sizes.side * (sizes.side | 1) * sizes.dtype.itemsize
    fits = shared_bytes(sizes) + matrix_bytes <= sizes.limits.shared_bytes
    return 0 if fits else sizes.n * round_up(sizes.side, ROW_ITEMS)


def launch(part: Part) -> None:
    """From ``input`` to ``bands``, and to ``reflectors`` and ``factors`` if the part has them."""
    sizes = part.sizes
    work = part.arrays["work"].view(sizes.dtype) if work_length(sizes) else None
    part.launch(
        tridiagonalize,
        part.count,
        sizes.group,
        *("input", "reflectors", "factors", "bands", work, sizes.n),
        side=sizes.side,
        row_items=sizes.least_group,
        padded=reflect.pitch_of(sizes),
    )
