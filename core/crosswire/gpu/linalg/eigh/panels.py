"""Blocked reduction to a tridiagonal matrix across work-groups, with one launch for each column.

Within a panel the matrix stays as it was, and the updates ``A -= u w* + w u*`` are only collected.
One tiled product applies them all when the panel is full. So a step reads the matrix once.

A step needs sums over all rows, and no group may wait for another. So each launch has two halves.
In the first, *every* group finishes the previous step from the products that the last launch left,
and makes its own copy of the next column ``x``. That is little work beside the second half, in
which each group multiplies its strip of rows by ``x``.

Row c of the working copy holds column c of the matrix, padded with zeros, until reflector c takes
its place. The panel follows as more rows: each ``u`` in order, and then each ``w`` in reverse, so
that the same rows read backwards are the other factor of the update. The first group of a matrix
writes and multiplies those. The results are laid out as those of `tridiagonal` are.
"""

import operator
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.linalg.eigh import numbers
from crosswire.gpu.linalg.eigh.batches import Part, Scratch, Sizes, Stack, groups_resident
from crosswire.gpu.linalg.eigh.numbers import updated
from crosswire.gpu.linalg.eigh.reflect import pitch_of
from crosswire.gpu.linalg.scalars import squared
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin.layout import ceil_div

# These were chosen by reasoning, and have not been timed.
PANEL = 16
"""Its columns. Every group reads the whole panel in each step, so a wider one would cost more in
those reads than it saves in updates."""
FEWEST_ROWS = 8
"""Of a strip. With fewer, more groups would only repeat the first half."""
NARROWEST_TEAM = 8
"""The work-items that share a row, which read a whole cache line at a time."""
COPYING_GROUP = 256


class _Copies(NamedTuple):
    """A group's own vectors. ``w`` and ``column`` only pass between the loops of one launch."""

    x: Pointer
    w: Pointer
    column: Pointer


def greatest_of_rows(matrices: Stack, bands: Stack, n: Value) -> None:
    """Each row's greatest magnitude in the lower triangle, in the place of the diagonal."""
    row, matrix, group = lang.group_id(), lang.group_id(1), lang.group_size()
    given, greatest = matrices.of(matrix) + row * n, lang.cast(0, bands.data.dtype)
    for column in lang.loop(lang.local_id(), row + 1, group, unroll=4):
        greatest = max(greatest, numbers.magnitude(given[column], column == row))
    greatest = _greatest_in_group(greatest)
    if lang.local_id() == 0:
        bands.of(matrix)[row] = greatest


def copy_normalized(matrices: Stack, work: Stack, all_bands: Stack, n: Value, pitch: Value) -> None:
    """Make one row of the working copy."""
    item, column, matrix = lang.local_id(), lang.group_id(), lang.group_id(1)
    given, bands, group = matrices.of(matrix), all_bands.of(matrix), lang.group_size()
    greatest = lang.cast(0, bands.dtype)
    for row in lang.loop(item, n, group, unroll=4):
        greatest = max(greatest, bands[row])
    unit = numbers.unit_of(_greatest_in_group(greatest))
    if (column == 0) & (item == 0):
        bands[2 * n - 1] = unit
    for row in lang.loop(item, pitch, group, unroll=4):
        x = given[max(row, column) * n + min(row, column)] if row < n else lang.cast(0, given.dtype)
        x = numbers.normalized(x, row == column, numbers.inverse_of(unit))
        work.of(matrix)[column * pitch + row] = lang.where(row < column, x.conj(), x)


def _greatest_in_group(x: Value) -> Any:
    return lang.Team(lang.group_size()).reduce(x, numbers.greater)


def panel_step(
    work: Stack,
    factors: Stack,
    all_bands: Stack,
    all_products: Stack,
    copies: Stack,
    n: Value,
    pitch: Value,
    k: Value,
    pending: Value,
    share: Value,
) -> None:
    """Reach column k, with ``pending`` updates in the panel, and multiply ``share`` rows by it."""
    item, group, strip = lang.local_id(), lang.group_size(), lang.group_id()
    matrix, leads = lang.group_id(1), strip == 0
    a, bands, first = work.of(matrix), all_bands.of(matrix), copies.of(matrix) + 3 * strip * pitch
    own = _Copies(first, first + pitch, first + 2 * pitch)
    lang.keep_resident(groups_resident(bands.dtype, group))
    # Launches take turns with two arrays of products. The square of the norm of x comes last.
    rows = n + 2 * PANEL
    earlier, products = [all_products.of(matrix) + (k + i & 1) * (rows + 1) for i in (1, 0)]

    zero = lang.cast(0, a.dtype)
    step = numbers.Reflection(zero.real, zero, zero)
    if pending > 0:
        step = numbers.reflection(own.x[k], earlier[rows].real)
    # With nothing pending its loop is empty. PoCL 3.1 miscompiles its barrier inside a branch.
    overlap = _finish_product(a, pitch, n, k, pending - 1, earlier, own, step)
    overlap = lang.Team(group).reduce(overlap, operator.add) * 0.5
    lang.barrier()

    norm_squared = zero.real
    for row in lang.loop(item, pitch, group, unroll=1):
        u = w = x = zero
        if (row >= k) & (row < n):
            if pending > 0:
                u = lang.where(row == k, step.head, own.x[row])
                w, head_w = (
                    lang.fma(-overlap, u, own.w[row]),
                    lang.fma(-overlap, step.head, own.w[k]),
                )
                x = updated(own.column[row], u, w, step.head, head_w)
            else:
                x = a[k * pitch + row]
        if leads & (row == k):
            bands[k] = x.real
        own.x[row] = x = lang.where(row > k, x, 0)
        norm_squared += squared(x)
        if leads & (pending > 0):
            a[(n + pending - 1) * pitch + row], a[(rows - pending) * pitch + row] = u, w
            a[(k - 1) * pitch + row] = u
    norm_squared = lang.Team(group).reduce(norm_squared, operator.add, to_all=False)
    if leads & (item == 0):
        products[rows] = norm_squared
        if pending > 0:
            bands[n + k - 1], factors.of(matrix)[k - 1] = step.beta, step.factor
    lang.barrier()

    # The strips count from the last row, so that the first one has the panel.
    bottom = rows - max(share, 2 * PANEL) - (strip - 1) * share
    top = lang.where(share > 0, max(bottom - share, k + 1), rows)
    _multiply(a, pitch, n, k, pending, top, lang.where(leads, rows, bottom), own.x, products)


def _finish_product(
    a: Pointer,
    pitch: Value,
    n: Value,
    k: Value,
    earlier: Value,
    products: Pointer,
    own: _Copies,
    step: numbers.Reflection,
) -> Any:
    """Apply the ``earlier`` updates to column k and to the last product, which then gives ``w``.

    That ``w`` is yet to lose a multiple of ``u``. The result is this work-item's part of twice it.
    """
    item, last = lang.local_id(), n + 2 * PANEL - 1
    known = lang.shared(a.dtype, 4 * PANEL)
    if item < earlier:
        both = n + item, last - item
        heads, dots = [a[row * pitch + k] for row in both], [products[row].conj() for row in both]
        (known + 4 * item).store([*heads, *dots])
    lang.barrier()
    overlap = lang.cast(0, step.beta.dtype)
    for row in lang.loop(k + item, lang.where(earlier < 0, 0, n), lang.group_size(), unroll=1):
        entry, total = a[k * pitch + row], products[row]
        for i in lang.loop(0, earlier, unroll=4):
            u, w = a[(n + i) * pitch + row], a[(last - i) * pitch + row]
            head_u, head_w, dot_u, dot_w = (known + 4 * i).load(4)
            entry, total = updated(entry, u, w, head_u, head_w), updated(total, u, w, dot_u, dot_w)
        u = lang.where(row == k, step.head, own.x[row])
        w = step.factor * lang.fma(-step.beta, entry, total)
        own.w[row], own.column[row] = w, entry
        overlap += numbers.real_dot(w, step.factor * u)
    return overlap


def _multiply(
    a: Pointer,
    pitch: Value,
    n: Value,
    k: Value,
    pending: Value,
    top: Value,
    bottom: Value,
    x: Pointer,
    products: Pointer,
) -> None:
    """The conjugate of each row from ``top`` to ``bottom`` times ``x``, by a team for each."""
    team = lang.Team(max(lang.target().sub_group, NARROWEST_TEAM))
    width, zero = VECTOR_BYTES // a.dtype.itemsize, lang.cast(0, a.dtype)
    start = (k + 1 & -width * team.size) + team.member * width
    for first in lang.loop(top, bottom, lang.group_size() // team.size, unroll=1):
        row, sums = first + team.number, [zero] * width
        unused = (row >= n + pending) & (row < n + 2 * PANEL - pending)
        wanted = (row < bottom) & ~unused
        for i in lang.loop(start, lang.where(wanted, n, 0), width * team.size, unroll=4):
            entries, given = (a + (row * pitch + i)).load(width), (x + i).load(width)
            sums = [lang.fma(entries[j].conj(), given[j], sums[j]) for j in range(width)]
        total = team.reduce(sum(sums[1:], sums[0]), operator.add, to_all=False)
        if wanted & (team.member == 0):
            products[row] = total


def _most_strips(sizes: Sizes) -> int:
    """The groups of a matrix, such that those of the batch all run at once."""
    groups = sizes.limits.units * groups_resident(sizes.real, sizes.widest_group)
    return max(1, min(groups // sizes.batch, sizes.n // FEWEST_ROWS))


def scratch(sizes: Sizes) -> Scratch:
    """The arrays that `launch` needs, besides ``bands``."""
    rows, pitch = sizes.n + 2 * PANEL, pitch_of(sizes)
    return {
        "reflectors": (sizes.dtype, rows * pitch),
        "factors": (sizes.dtype, sizes.n),
        "products": (sizes.dtype, 2 * (rows + 1)),
        "copies": (sizes.dtype, len(_Copies._fields) * _most_strips(sizes) * pitch),
    }


def launch(part: Part) -> None:
    """From ``input`` to ``bands``, ``reflectors`` and ``factors``."""
    sizes, n, pitch = part.sizes, part.sizes.n, pitch_of(part.sizes)
    copying = (n, part.count), min(COPYING_GROUP, sizes.largest_group)
    part.launch(greatest_of_rows, *copying, "input", "bands", n)
    part.launch(copy_normalized, *copying, "input", "reflectors", "bands", n, pitch)
    arguments = sizes.widest_group, "reflectors", "factors", "bands", "products", "copies", n, pitch
    a = part.matrices("reflectors", n + 2 * PANEL, pitch)
    for first in range(0, n - 1, PANEL):
        # A group keeps its x from one launch to the next, so the strips of a panel are the same.
        rows, end = n - 1 - first + 2 * PANEL, min(first + PANEL, n - 1)
        share = max(FEWEST_ROWS, ceil_div(rows, _most_strips(sizes)))
        strips = 1 + ceil_div(rows - max(share, 2 * PANEL), share)
        for k in range(first, end):
            part.launch(panel_step, (strips, part.count), *arguments, k, k - first, share)
        part.launch(panel_step, (1, part.count), *arguments, end, end - first, 0)
        if end < n - 1:
            panel = a[n:, end:n]
            part.pipeline.subtract_product(panel.flipped().H, panel, a[end:n, end:n])
