"""Householder's reduction to a real tridiagonal matrix, by one work-group or by a few.

The group has at least n work-items, and the matrix stays in shared memory if it fits. One pass over
the columns applies a step's update, ``A -= u w* + w u*``, and multiplies by the next vector. The
working copy is the whole transpose, with its columns counted from the last, so that those which
are left come first.

Several groups, the ``members``, deal those columns out in turn. Each of them keeps all the vectors,
and computes the same bits for them. So they meet once in a step, when they post what the pass has
found of their columns (see `posts`). If they cannot all run at once, one group starts again.

Step k is the `numbers.Reflection` whose vector, padded with zeros, is row k of ``reflectors``.
``bands`` gets the diagonal, then the subdiagonal, and then the matrix's unit.
"""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.linalg.eigh import numbers, posts, reflect
from crosswire.gpu.linalg.eigh.batches import (
    ROW_ITEMS,
    Part,
    Scratch,
    Sizes,
    Stack,
    groups_resident,
)
from crosswire.gpu.linalg.eigh.numbers import updated
from crosswire.gpu.linalg.scalars import squared
from crosswire.lang import Pointer, Value
from crosswire.plugin import dtypes
from crosswire.plugin.layout import ceil_div, round_up

W, NEXT, ROW = 1, 2, 4
"""Each row has `ROW` entries: its u and w, its entry of the next vector, and padding."""
READ_BY_ALL = 4
"""Up to this many sub-groups' sums, each work-item adds them itself and needs no shuffles."""
MEMBER_ENTRIES_PER_ITEM = 64
"""Of a member's columns. On an H200, larger groups lose more at their barriers than they gain."""


class _Grid(NamedTuple):
    """The work-items of a group as ``parts`` rows of ``width``, and this one's place in them."""

    width: Any
    parts: Any
    part: Any
    lane: Any


def _grid_for(rows: Value, columns: Value) -> _Grid:
    item, width = (
        lang.local_id(),
        lang.where(columns > 16, columns + ROW_ITEMS - 1 & -ROW_ITEMS, 16),
    )
    parts = min(lang.group_size() // width, rows + 3 >> 2)
    return _Grid(width, parts, item // width, item % width)


def tridiagonalize(
    matrices: Stack,
    all_reflectors: Stack | None,
    all_factors: Stack | None,
    all_bands: Stack,
    work: Stack | None,
    all_posts: Stack | None,
    n: Value,
    *,
    members: int,
    side: int,
    row_items: int,
    padded: int,
) -> None:
    """Without ``work`` the matrix is in shared memory. The first ``row_items`` own its rows.

    The first word of a matrix's posts says whether its members have abandoned it. One group that is
    given posts takes only such a matrix.
    """
    item, group = lang.local_id(), lang.group_size()
    matrix, member = (lang.group_id(), 0) if members == 1 else (lang.group_id(1), lang.group_id())
    if all_posts is not None and members == 1:
        if all_posts.of(matrix)[0] == posts.EMPTY:
            return
        all_posts = None
    given, bands = matrices.of(matrix), all_bands.of(matrix)
    dtype, real, lanes = given.dtype, bands.dtype, lang.target().sub_group
    lang.keep_resident(groups_resident(real, group))
    rows, partials = lang.shared(dtype, ROW * side), lang.shared(dtype, group)
    norms, overlaps = lang.shared(real, group // lanes), lang.shared(real, row_items // lanes)
    pitch, leads = _pitch(side, members, work is None), member == 0
    a = lang.shared(dtype, side * pitch) if work is None else work.of(matrix) + member * n * pitch

    def found(column: Any, row: Value, grid: _Grid) -> list[Any]:
        """The product of one of this group's columns with the vector, and its entry in a row."""
        product = lang.cast(0, dtype)
        for part in lang.loop(0, grid.parts, unroll=4 if members == 1 else 8):
            product += partials[part * grid.width + column]
        return [product, a[row * pitch + column]]

    grid = _grid_for(n, n)
    unit = _copy(given, a, pitch, n, grid, norms, member, members)
    u = w = entry = zero = lang.cast(0, dtype)
    if item < n:
        entry = numbers.normalized(given[item * n], item == 0, numbers.inverse_of(unit))
        (rows + ROW * item).store([zero, zero])
    if leads & (item == 0):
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
            elif leads:
                bands[k] = x.real
        if k == n - 1:
            break
        norm_squared = _joined(lang.where(below, squared(x), 0), norms, row_items)

        left = n - 1 - k
        columns = (left - member + members - 1) // members
        if (k == 0) | (left & 15 == 0):
            grid = _grid_for(left, columns)
        if (grid.part < grid.parts) & (grid.lane < columns):
            own = (rows + ROW * (n - 1 - member - grid.lane * members)).load(2)
            partials[item] = _pass(a + grid.lane, pitch, own, rows, k + 1 + grid.part, grid, n)
        step = numbers.Reflection(lang.cast(0, real), zero, zero)
        if below:
            step = numbers.reflection(rows[ROW * (k + 1) + NEXT], norm_squared)
        lang.barrier()

        if all_posts is not None:
            posted = all_posts.of(matrix) + (k + 1) * n * posts.words_of(dtype)
            if item < columns:
                posts.post(posted + (item * members + member), n, found(item, k + 1, grid))
            lang.barrier()
        u = w = zero
        if below:
            if all_posts is None:
                product, entry = found(n - 1 - item, k + 1, grid)
            else:
                product, entry = posts.awaited(
                    posted + (n - 1 - item), n, dtype, all_posts.of(matrix)
                )
            u = lang.where(item == k + 1, step.head, x)
            w = step.factor * lang.fma(-step.beta, entry, product)
            (rows + ROW * item).store([u, w])
        if all_reflectors is not None and leads & (item < padded):
            all_reflectors.of(matrix)[k * padded + item] = u
        if leads & (item == k + 1):
            bands[n + k] = step.beta
            if all_factors is not None:
                all_factors.of(matrix)[k] = step.factor
        overlap = _joined(numbers.real_dot(w, step.factor * u), overlaps, row_items) * 0.5


def _copy(
    given: Pointer,
    a: Pointer,
    pitch: int,
    n: Value,
    grid: _Grid,
    room: Pointer,
    member: Any,
    members: int,
) -> Any:
    """Make a member's working copy of the lower triangle, and give the matrix's unit."""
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
            for i, j, entry in (row, n - 1 - column, x.conj()), (column, n - 1 - row, x):
                if members == 1 or j % members == member:
                    a[i * pitch + j // members] = entry
    return unit


def _pass(
    column: Pointer, pitch: int, own: Any, rows: Pointer, row: Value, grid: _Grid, n: Value
) -> Any:
    """Update a column in this work-item's rows, and give their sum weighted by the next vector."""
    (u, w), total, wide = own, lang.cast(0, column.dtype), column.dtype.itemsize > 8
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


def _pitch(side: int, members: int, in_shared: bool) -> int:
    """The entries from one row of a member's columns to the next."""
    columns = ceil_div(side, members)
    return round_up(columns, ROW_ITEMS) if not in_shared else columns | (members == 1)


def _group(sizes: Sizes) -> int:
    if sizes.members == 1:
        return sizes.group
    wanted = round_up(sizes.side**2 // sizes.members // MEMBER_ENTRIES_PER_ITEM, sizes.least_group)
    return max(sizes.least_group, min(wanted, sizes.widest_group))


def _shared_bytes(sizes: Sizes) -> int:
    """What the kernel needs besides the matrix, with room to align each of its five arrays."""
    sums = (_group(sizes) + sizes.least_group) // sizes.limits.sub_group * sizes.real.itemsize
    return (ROW * sizes.side + _group(sizes)) * sizes.dtype.itemsize + sums + 5 * 16


def _attempts(sizes: Sizes) -> list[Sizes]:
    return [sizes, replace(sizes, members=1)] if sizes.members > 1 else [sizes]


def fits(sizes: Sizes) -> bool:
    """Whether a group has a work-item and the shared memory for each row."""
    has_items = sizes.least_group <= sizes.largest_group
    return has_items and max(map(_shared_bytes, _attempts(sizes))) <= sizes.limits.shared_bytes


def _fits_shared(sizes: Sizes) -> bool:
    columns = sizes.side * _pitch(sizes.side, sizes.members, True) * sizes.dtype.itemsize
    return _shared_bytes(sizes) + columns <= sizes.limits.shared_bytes


def scratch(sizes: Sizes) -> Scratch:
    """The arrays that `launch` needs, besides ``bands``."""
    n, arrays = sizes.n, Scratch()
    if not all(map(_fits_shared, _attempts(sizes))):
        entries = sizes.members * n * _pitch(sizes.side, sizes.members, False)
        arrays["work"] = sizes.real, entries * sizes.dtype.itemsize // sizes.real.itemsize
    if sizes.members > 1:
        arrays["posts"] = dtypes.int64, n * n * posts.words_of(sizes.dtype)
    if sizes.vectors:
        arrays["reflectors"] = sizes.dtype, (n - 1) * reflect.pitch_of(sizes)
        arrays["factors"] = sizes.dtype, n
    return arrays


def launch(part: Part) -> None:
    """From ``input`` to ``bands``, and to ``reflectors`` and ``factors`` if the part has them."""
    if words := part.arrays.get("posts"):
        count, clearing = part.count * words.stride, part.sizes.largest_group
        part.launch(posts.clear, ceil_div(count, clearing), clearing, words.data, count)
    for sizes in _attempts(part.sizes):
        work = None if _fits_shared(sizes) else part.arrays["work"].view(sizes.dtype)
        part.launch(
            tridiagonalize,
            (sizes.members, part.count) if sizes.members > 1 else part.count,
            _group(sizes),
            *("input", "reflectors", "factors", "bands", work, "posts", sizes.n),
            members=sizes.members,
            side=sizes.side,
            row_items=sizes.least_group,
            padded=reflect.pitch_of(sizes),
        )
