"""Cuppen's divide and conquer within a work-group, which has a work-item for each position.

It starts from blocks of 1 by 1, and makes all the merges of a level at once (see `secular`). The
group solves a whole tridiagonal matrix, or else one *leaf* of it: a block of some level, which
`merges` then joins with the others.

There are three matrices: the ``weights`` of a level's merges, the ``basis`` of eigenvectors so far,
and a spare that their product goes to. Only the blocks on their diagonals hold anything.
"""

from typing import Any

from crosswire import lang
from crosswire.gpu.linalg.eigh import secular
from crosswire.gpu.linalg.eigh.batches import Part, Scratch, Sizes, Stack, groups_resident
from crosswire.gpu.linalg.eigh.secular import Slots, boundary
from crosswire.lang import Pointer, Value
from crosswire.plugin import dtypes

TILE = 4
"""A work-item's share of a product, along each axis."""


def divide(
    all_bands: Stack,
    work: Stack | None,
    values: Stack,
    n: Value,
    depth: Value,
    *,
    side: int,
    vectors: bool,
    in_shared: bool,
) -> None:
    """Solve a whole matrix. The vectors go to the start of ``work``, in the order of the values."""
    item, matrix = lang.local_id(), lang.group_id()
    bands = all_bands.of(matrix)
    result: Any = None if work is None else work.of(matrix)
    pitch, area = (side | 1, side * (side | 1)) if in_shared else (n, n * n)
    weights = lang.shared(bands.dtype, matrices_of(vectors) * area) if in_shared else result
    slots, basis = _solve(bands, weights, pitch, area, n, depth, 0, 0, side, vectors, False)
    if item < n:
        secular.place_value(slots, item, n, values.of(matrix), bands[2 * n - 1])
    if vectors:
        lang.barrier()
        parts, column = lang.group_size() // n, item % n
        source = slots.column[column]
        if item < parts * n:
            for row in lang.loop(item // n, n, parts, unroll=4):
                result[row * n + column] = basis[row * pitch + source]


def divide_leaves(
    bands: Stack,
    work: Stack,
    reals: Stack,
    integers: Stack,
    n: Value,
    depth: Value,
    level: Value,
    *,
    side: int,
    vectors: bool,
) -> None:
    """Solve each block of a level, and leave its values and its vectors' ends in the slots."""
    item, leaf, matrix = lang.local_id(), lang.group_id(), lang.group_id(1)
    own, _ = _solve(
        bands.of(matrix), work.of(matrix), n, n * n, n, depth, level, leaf, side, vectors, True
    )
    position = boundary(leaf, level, n) + item
    if position < boundary(leaf + 1, level, n):
        slots = secular.slots_in(reals.of(matrix), integers.of(matrix), n)
        slots.value[position], slots.ends[position] = own.value[item], own.ends[item]


def _solve(
    bands: Pointer,
    weights: Pointer,
    pitch: Any,
    area: Any,
    n: Value,
    depth: Value,
    last_level: Any,
    block: Any,
    side: int,
    vectors: bool,
    is_leaf: bool,
) -> tuple[Slots, Pointer]:
    """Make the merges of one block of ``last_level``, and give its slots and the basis."""
    item, real, couplings = lang.local_id(), bands.dtype, bands + n
    lang.keep_resident(groups_resident(real, lang.group_size()))
    reals = lang.shared(real, secular.SLOT_REALS * side)
    slots = secular.slots_in(reals, lang.shared(dtypes.int32, secular.SLOT_INTEGERS * side), side)
    first = boundary(block, last_level, n)
    position, basis, spare = first + item, weights + area, weights + 2 * area
    active = position < boundary(block + 1, last_level, n)
    if active:
        before = abs(couplings[position - 1]) if position > 0 else 0
        after = abs(couplings[position]) if position < n - 1 else 0
        slots.value[item], slots.ends[item] = bands[position] - before - after, (1, 1)
        if vectors:
            basis[position * pitch + position] = 1
    lang.barrier()

    for level in lang.loop(depth - 1, last_level - 1, -1, unroll=1):
        merge = secular.merge_at(lang.where(active, position, first), level, n, couplings)
        own = slots + (merge.start - first)
        for step in secular.STEPS:
            # The last merge of eigenvalues alone needs no vectors.
            if active and (vectors or level > 0 or step is not secular.correct_z):
                step(own, merge)
            lang.barrier()
        if active and (vectors or level > 0):
            secular.write_vector(own, merge, weights, pitch, is_leaf or level > 0)
        lang.barrier()
        if vectors:
            _multiply(basis, weights, spare, pitch, n, level, level - last_level, block)
            basis, spare = spare, basis
    return slots, basis


def _multiply(
    halves: Pointer,
    weights: Pointer,
    merged: Pointer,
    pitch: Any,
    n: Value,
    level: Value,
    below: Value,
    block: Any,
) -> None:
    """``merged = halves @ weights`` for each merge that is ``below`` levels under a block."""
    across = ((n - 1 >> level) + TILE) // TILE
    down = across + 1 >> 1
    for tile in lang.loop(lang.local_id(), across * down * 2 << below, lang.group_size(), unroll=1):
        band = tile // across
        half = (block << below + 1) + band // down
        top, bottom = boundary(half, level + 1, n), boundary(half + 1, level + 1, n)
        row, end = top + band % down * TILE, boundary((half >> 1) + 1, level, n)
        column = boundary(half >> 1, level, n) + tile % across
        if row >= bottom:
            continue
        rows = [min(row + i, bottom - 1) * pitch for i in range(TILE)]
        columns = [min(column + j * across, end - 1) for j in range(TILE)]
        sums = [[lang.cast(0, merged.dtype)] * TILE for _ in rows]
        for k in lang.loop(top, bottom, unroll=2):
            left, right = [halves[i + k] for i in rows], [weights[k * pitch + j] for j in columns]
            sums = [
                [lang.fma(left[i], right[j], sums[i][j]) for j in range(TILE)] for i in range(TILE)
            ]
        for i in lang.unrolled(TILE):
            for j in lang.unrolled(TILE):
                if (row + i < bottom) & (column + j * across < end):
                    merged[rows[i] + columns[j]] = sums[i][j]


def matrices_of(vectors: bool) -> int:
    """How many matrices the merges work in."""
    return 3 if vectors else 1


def depth_of(n: int) -> int:
    """The levels of merges."""
    return (n - 1).bit_length()


def shared_bytes(sizes: Sizes) -> int:
    """What the kernel needs besides the matrices."""
    return sizes.side * secular.slot_bytes(sizes.real)


def _fits_shared(sizes: Sizes) -> bool:
    """The matrices must not keep other groups from starting."""
    entries = matrices_of(sizes.vectors) * sizes.side * (sizes.side | 1)
    room = sizes.limits.shared_bytes // sizes.per_unit
    return shared_bytes(sizes) + entries * sizes.real.itemsize <= room


def scratch(sizes: Sizes) -> Scratch:
    """The arrays that `launch` needs, besides ``bands``."""
    matrices = sizes.vectors if _fits_shared(sizes) else matrices_of(sizes.vectors)
    return {"work": (sizes.real, matrices * sizes.n**2)} if matrices else {}


def launch(part: Part) -> None:
    """From ``bands`` to ``values``, and to the start of ``work`` if vectors are wanted."""
    sizes = part.sizes
    part.launch(
        divide,
        part.count,
        sizes.group if sizes.vectors else sizes.least_group,
        *("bands", "work" if scratch(sizes) else None, "values", sizes.n, depth_of(sizes.n)),
        side=sizes.side,
        vectors=sizes.vectors,
        in_shared=_fits_shared(sizes),
    )
