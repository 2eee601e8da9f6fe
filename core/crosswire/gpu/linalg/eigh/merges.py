"""Divide and conquer across work-groups, for a tridiagonal matrix of any size.

`divide` solves the leaves. Above them, each step of a level's merges (see `secular`) is a launch
with a work-item for each position, and each half of a block takes one tiled product.
"""

from dataclasses import replace

from crosswire import lang
from crosswire.gpu.linalg.eigh import divide, numbers, secular
from crosswire.gpu.linalg.eigh.batches import Part, Scratch, Sizes, Stack
from crosswire.gpu.linalg.eigh.secular import boundary
from crosswire.gpu.linalg.pipeline import Matrices
from crosswire.lang import Value
from crosswire.plugin import dtypes
from crosswire.plugin.layout import ceil_div

LEAF = 128
"""The largest leaf. On an H200, half and twice this take the same time to within 5 %."""
GROUP = 64
"""A step has only a work-item for each position, so small groups reach more units. Not timed."""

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
    """The arrays that `launch` needs, besides ``bands``."""
    return {
        "work": (sizes.real, divide.matrices_of(sizes.vectors) * sizes.n**2),
        "reals": (sizes.real, secular.SLOT_REALS * sizes.n),
        "integers": (dtypes.int32, secular.SLOT_INTEGERS * sizes.n),
    }


def launch(part: Part, target: str) -> None:
    """From ``bands`` to ``values``, and to the array named ``target`` if vectors are wanted."""
    sizes, n = part.sizes, part.sizes.n
    leaf = replace(sizes, batch=1, n=min(LEAF, sizes.largest_group))
    depth, levels = divide.depth_of(n), max(1, divide.depth_of(ceil_div(n, leaf.n)))
    arrays = "bands", "work", "reals", "integers"
    part.launch(
        divide.divide_leaves,
        (1 << levels, part.count),
        leaf.group if sizes.vectors else leaf.least_group,
        *(*arrays, n, depth, levels),
        side=leaf.side,
        vectors=sizes.vectors,
    )

    def step(level: int, number: int) -> None:
        groups = ceil_div(n, GROUP), part.count
        part.launch(merge_step, groups, GROUP, *arrays, "values", n, level, number)

    def basis(level: int) -> Matrices:
        """The vectors of a level's blocks. The levels take turns with two matrices."""
        return part.matrices("work", n, n, (1 + (depth - level) % 2) * n * n)

    def block(number: int, level: int) -> slice:
        return slice(boundary(number, level, n), boundary(number + 1, level, n))

    weights = part.matrices("work", n, n)
    for level in reversed(range(levels)):
        last = WRITE_VECTOR if sizes.vectors or level else secular.STEPS.index(secular.find_value)
        for number in range(last + 1):
            step(level, number)
        for number in range(2 << level if sizes.vectors else 0):
            half, whole = block(number, level + 1), block(number // 2, level)
            factors = basis(level + 1)[half, half], weights[half, whole]
            part.pipeline.multiply(*factors, basis(level)[half, whole])
    step(0, PLACE_VALUE)
    if sizes.vectors:
        groups = ceil_div(n, GROUP) * ceil_div(n, GATHERED_ROWS), part.count
        source = part.arrays["work"]._replace(offset=basis(0).matrix.offset)
        part.launch(gather_vectors, groups, GROUP, "bands", source, "reals", "integers", target, n)
