"""Divide and conquer across work-groups, for a tridiagonal matrix of any size.

`divide` solves the leaves. Above them, each step of a level's merges (see `secular`) is a launch
with a work-item for each position, and each half of a block takes one tiled product.
"""

from collections.abc import Iterator
from dataclasses import replace

from crosswire import lang
from crosswire.gpu.linalg.eigh import divide, numbers, secular
from crosswire.gpu.linalg.eigh.batches import Part, Scratch, Sizes, Stack
from crosswire.gpu.linalg.eigh.secular import boundary
from crosswire.gpu.matmul.tiled import Matrix, product
from crosswire.kernels.launches import Run
from crosswire.lang import Value
from crosswire.plugin import dtypes
from crosswire.plugin.layout import ceil_div

# Both were chosen by reasoning, and have not been timed.
LEAF = 128
"""The largest leaf. Smaller ones need more launches, and larger ones leave compute units idle."""
GROUP = 64
"""A step has only a work-item for each position, so small groups reach more compute units."""

WRITE_VECTOR, PLACE_VALUE = len(secular.STEPS), len(secular.STEPS) + 1
GATHERED_ROWS = 16


def merge_step(
    all_bands: Stack,
    work: Stack,
    reals: Stack,
    integers: Stack,
    values: Stack,
    n: Value,
    level: Value,
    step: Value,
) -> None:
    """One kernel serves for all steps, as a compilation takes longer than all their launches."""
    position, matrix = lang.group_id() * lang.group_size() + lang.local_id(), lang.group_id(1)
    if position >= n:
        return
    bands, slots = all_bands.of(matrix), secular.slots_in(reals.of(matrix), integers.of(matrix), n)
    merge = secular.merge_at(position, level, n, bands + n)
    own = slots + merge.start
    for number, function in enumerate(secular.STEPS):
        if step == number:
            function(own, merge)
    if step == WRITE_VECTOR:
        secular.write_vector(own, merge, work.of(matrix), n, level > 0)
    if step == PLACE_VALUE:
        secular.place_value(slots, position, n, values.of(matrix), bands[2 * n - 1])


def gather_vectors(
    bands: Stack, bases: Stack, reals: Stack, integers: Stack, outputs: Stack, n: Value
) -> None:
    """Copy the vectors in the order of their values."""
    across, matrix = (n - 1) // lang.group_size() + 1, lang.group_id(1)
    column = lang.group_id() % across * lang.group_size() + lang.local_id()
    top = lang.group_id() // across * GATHERED_ROWS
    if column < n:
        source = secular.slots_in(reals.of(matrix), integers.of(matrix), n).column[column]
        basis, output, unit = bases.of(matrix), outputs.of(matrix), bands.of(matrix)[2 * n - 1]
        for row in lang.loop(top, min(top + GATHERED_ROWS, n), unroll=4):
            entry = basis[row * n + source].astype(output.dtype)
            output[row * n + column] = numbers.marked(entry, unit)


def scratch(sizes: Sizes) -> Scratch:
    """The arrays that `launches` needs, besides ``bands``."""
    return {
        "work": (sizes.real, divide.matrices_of(sizes.vectors) * sizes.n**2),
        "reals": (sizes.real, secular.SLOT_REALS * sizes.n),
        "integers": (dtypes.int32, secular.SLOT_INTEGERS * sizes.n),
    }


def launches(part: Part, target: str) -> Iterator[Run]:
    """From ``bands`` to ``values``, and to the array named ``target`` if vectors are wanted."""
    sizes, n, work = part.sizes, part.sizes.n, part.arrays["work"]
    leaf = replace(sizes, batch=1, n=min(LEAF, sizes.largest_group))
    depth, levels = divide.depth_of(n), max(1, divide.depth_of(ceil_div(n, leaf.n)))
    yield part.launch(
        divide.divide_leaves,
        (1 << levels, part.count),
        leaf.group if sizes.vectors else leaf.least_group,
        *("bands", "work", "reals", "integers", n, depth, levels),
        side=leaf.side,
        vectors=sizes.vectors,
    )

    def step(level: int, number: int) -> Run:
        arrays = "bands", "work", "reals", "integers", "values"
        groups = ceil_div(n, GROUP), part.count
        return part.launch(merge_step, groups, GROUP, *arrays, n, level, number)

    def basis(level: int) -> int:
        """Where the vectors of a level's blocks are. The levels take turns with two matrices."""
        return (1 + (depth - level) % 2) * n * n

    whole = Matrix(work.data, 0, n, 1, work.stride)
    for level in reversed(range(levels)):
        last = WRITE_VECTOR if sizes.vectors or level else secular.STEPS.index(secular.find_value)
        yield from [step(level, number) for number in range(last + 1)]
        for half in range(2 << level if sizes.vectors else 0):
            top, bottom = (boundary(half + i, level + 1, n) for i in (0, 1))
            start, end = (boundary(half // 2 + i, level, n) for i in (0, 1))
            yield product(
                sizes.device,
                whole._replace(offset=basis(level + 1)).at(top, top),
                whole.at(top, start),
                whole._replace(offset=basis(level)).at(top, start),
                *(bottom - top, end - start, bottom - top),
                batch=part.count,
                index=part.index,
            )
    yield step(0, PLACE_VALUE)
    if sizes.vectors:
        groups = ceil_div(n, GROUP) * ceil_div(n, GATHERED_ROWS), part.count
        arrays = "bands", work._replace(offset=basis(0)), "reals", "integers", target
        yield part.launch(gather_vectors, groups, GROUP, *arrays, n)
