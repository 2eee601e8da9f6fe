"""Turns a tridiagonal matrix's eigenvectors into the original's, by its reflectors in reverse.

A work-group takes ``width`` columns, and each work-item holds ``rows`` rows of one of them in
registers. The reflectors come into shared memory ``staged`` at a time. This suits sizes of up to
`LARGEST`, for which the work-items of one column fit a group. Larger matrices take the reflectors
in blocks, by matrix products.
"""

from typing import Any, NamedTuple

from crosswire import lang
from crosswire.gpu.linalg import reflectors as blocks
from crosswire.gpu.linalg.eigh import numbers
from crosswire.gpu.linalg.eigh.batches import ROW_ITEMS, Part, Sizes, Stack
from crosswire.gpu.linalg.pipeline import WIDE_PANEL
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin.layout import ceil_div, round_up
from crosswire.plugin.tuning import Threshold

# The figures below were set on an H200, by timing batches of 1 to 10,000.
GROUP = Threshold("eigh reflect threads", 256, (128,))
STAGED_BYTES = 24 << 10
"""Of reflectors: enough to hide the wait for them, with room left for several groups."""
AHEAD = 8
"""The loads that a work-item has in flight."""

LARGEST = 1024


class _Strip(NamedTuple):
    """A group's columns, each cut into ``parts`` of ``rows``."""

    rows: int
    parts: int
    width: int
    staged: int


def reflect(
    all_reflectors: Stack,
    all_factors: Stack,
    bands: Stack,
    bases: Stack,
    outputs: Stack,
    n: Value,
    *,
    strip: _Strip,
) -> None:
    rows, parts, width, staged = strip
    item, group, strips = lang.local_id(), lang.group_size(), (n + width - 1) // width
    matrix, lane, part = lang.group_id() // strips, item % width, item // width
    column, top = lang.group_id() % strips * width + lane, part * rows
    reflectors, factors = all_reflectors.of(matrix), all_factors.of(matrix)
    dtype, vector = reflectors.dtype, VECTOR_BYTES // reflectors.dtype.itemsize
    # Two groups fit a compute unit's registers, unless the rows are too many bytes.
    lang.keep_resident(min((512 if rows * dtype.itemsize <= 128 else 256) // group, 16))
    # The room after each part keeps neighbours in different banks. The first holds the factor.
    room = rows + vector
    pieces, buffers = lang.shared(dtype, staged * parts * room), lang.shared(dtype, 2 * group)

    basis, zero = bases.of(matrix) + (top * n + column), lang.cast(0, dtype)
    z = [basis[i * n].astype(dtype) if (top + i < n) & (column < n) else zero for i in range(rows)]
    u = [zero] * rows
    for stop in range(n - 1, 0, -staged):
        start = max(stop - staged, 0)
        for i in range(item, stop - start, group):
            pieces[i * parts * room + rows] = factors[start + i]
        _stage(pieces, reflectors + start * parts * rows, (stop - start) * parts * rows, rows, room)
        lang.barrier()
        for k in lang.loop(stop - 1, start - 1, -1, unroll=1):
            # Steps take turns with two buffers, so that one barrier is enough.
            sums, reflector = buffers + (k & 1) * group, pieces + (k - start) * parts * room
            touched, factor = top + rows > k + 1, reflector[rows]
            if touched:
                u = (reflector + part * room).load(rows)
                sums[item] = _dot(u, z)
            lang.barrier()
            if touched:
                total = zero
                for other in lang.loop(k + 1 >> rows.bit_length() - 1, parts, unroll=4):
                    total += sums[other * width + lane]
                total *= -factor
                z = [lang.fma(total, u[i], z[i]) for i in range(rows)]

    unit, output = bands.of(matrix)[2 * n - 1], outputs.of(matrix) + (top * n + column)
    for i in lang.unrolled(rows):
        if (top + i < n) & (column < n):
            output[i * n] = numbers.marked(z[i], unit)


def _stage(pieces: Pointer, source: Pointer, count: Any, rows: int, room: int) -> None:
    group, shift = lang.group_size(), rows.bit_length() - 1
    for first in lang.loop(lang.local_id(), count, AHEAD * group, unroll=1):
        places = [first + j * group for j in range(AHEAD)]
        loaded = [source[min(i, count - 1)] for i in places]
        for i, entry in zip(places, loaded, strict=True):
            if i < count:
                pieces[i + (i >> shift) * (room - rows)] = entry


@lang.compile_time
def _dot(u: list[Any], z: list[Any]) -> Any:
    """In two chains, so that neighbouring terms do not wait for each other."""
    both = [u[i].conj() * z[i] for i in range(2)]
    for i in range(2, len(u)):
        both[i % 2] = lang.fma(u[i].conj(), z[i], both[i % 2])
    return both[0] + both[1]


def _rows_of(sizes: Sizes) -> int:
    return 8 if sizes.n <= 32 else 16 if sizes.n <= 256 or sizes.dtype.itemsize == 16 else 32


def pitch_of(sizes: Sizes) -> int:
    """The entries from one reflector to the next. Those past n are zeros."""
    if sizes.n > LARGEST:
        return round_up(sizes.n, ROW_ITEMS)
    return round_up(sizes.side, _rows_of(sizes))


def _strip_of(sizes: Sizes) -> _Strip:
    rows, size = _rows_of(sizes), sizes.dtype.itemsize
    parts, group = pitch_of(sizes) // rows, min(GROUP.on(sizes.device), sizes.largest_group)
    width = ceil_div(sizes.side, ceil_div(sizes.side, group // parts))
    reflector_bytes = parts * (rows * size + VECTOR_BYTES)
    room = sizes.limits.shared_bytes - round_up(2 * parts * width * size, VECTOR_BYTES)
    wanted = min(sizes.side - 1, max(1, STAGED_BYTES // reflector_bytes))
    return _Strip(rows, parts, width, min(wanted, room // reflector_bytes))


def fits(sizes: Sizes) -> bool:
    """Whether a group has the work-items for a column, and the shared memory for a reflector."""
    return sizes.n <= LARGEST and _strip_of(sizes).staged > 0


def launch(part: Part) -> None:
    """From the real vectors at the start of ``work`` to ``vectors``."""
    strip, n = _strip_of(part.sizes), part.sizes.n
    part.launch(
        reflect,
        part.count * ceil_div(n, strip.width),
        strip.parts * strip.width,
        *("reflectors", "factors", "bands", "work", "vectors", n),
        strip=strip,
    )


def launch_blocks(part: Part) -> None:
    """Transform ``vectors`` in place."""
    n = part.sizes.n
    v = part.matrices("reflectors", n - 1, pitch_of(part.sizes)).T
    factors, vectors = part.matrices("factors", n - 1, 1), part.matrices("vectors", n, n)
    for first in reversed(range(0, n - 1, WIDE_PANEL)):
        own, rows = slice(first, first + WIDE_PANEL), slice(first + 1, n)
        blocks.apply(part.pipeline, v[rows, own], factors[own, :], vectors[rows, :])
