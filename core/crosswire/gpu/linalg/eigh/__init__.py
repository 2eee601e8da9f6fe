"""`eigh` and `eigvalsh` for matrices of any size. Only the lower triangle is read.

The smallest matrices get a work-item each (`jacobi`). The others are made tridiagonal, that is
solved by divide and conquer, and the vectors are transformed back:

| Stage | A work-group for each matrix | Many groups for each matrix |
|---|---|---|
| to a tridiagonal matrix | `tridiagonal` | `tridiagonal` too, or else `panels` |
| its eigenproblem | `divide` | `merges` |
| back | `reflect` | `reflect`, or block reflectors past its size |
"""

from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType

from crosswire import gpu
from crosswire.errors import UnsupportedError
from crosswire.gpu.linalg.eigh import divide, jacobi, merges, panels, reflect, tridiagonal
from crosswire.gpu.linalg.eigh.batches import Part, Scratch, Sizes, Stack, allocated
from crosswire.gpu.linalg.pipeline import Pipeline
from crosswire.plugin import Answer, Call, Convert, Kernel, dtypes
from crosswire.plugin.tuning import Threshold

SPREAD_FROM_BYTES = Threshold("eigh bytes to spread", 256 << 10, (96 << 10, 1 << 20))
"""Of a matrix, if there are at least two compute units for each. One group of an H200 takes 0.02 ns
for each byte in each step. At this size that equals a launch, if one takes 5 µs: an estimate."""
# These two were set on an H200.
MEMBERS_FROM_ROWS = {4: 225, 8: 161, 16: 129}
"""By an entry's bytes. On a smaller matrix, groups lose more by meeting than they gain."""
MEMBER_COLUMNS = 16
"""The most columns of each group, where the device has room for so many groups."""
MOST_MEMBER_BYTES = 512 << 10
"""Of one group's columns. At 320 KiB an H200 still takes a fifth less time than for `panels`."""
SCRATCH_BYTES = 512 << 20
"""A batch that would need more is solved in parts, each of which still fills the device."""
SMALLEST_GROUP = 64


def kernel(call: Call) -> Answer:
    (x,) = call.inputs
    if (dense := x.dense(dtypes.widened(x.dtype))) is not x:
        return Convert(dense)
    n, vectors = x.shape[-1], len(call.outputs) == 2
    sizes = Sizes(call.device, x.size // n**2, n, x.dtype, vectors, gpu.limits(call.device).group)
    if n <= jacobi.LARGEST[x.dtype.char]:
        return jacobi.kernel(call, sizes)
    # A driver may refuse a group of the device's largest size, for a kernel with many registers.
    while sizes.largest_group > SMALLEST_GROUP:
        try:
            return _in_stages(call, sizes)
        except UnsupportedError:
            sizes = replace(sizes, largest_group=sizes.largest_group // 2)
    return _in_stages(call, sizes)


def _in_stages(call: Call, sizes: Sizes) -> Kernel:
    nbytes, most = sizes.n**2 * sizes.dtype.itemsize, SPREAD_FROM_BYTES.on(sizes.device)
    shared = replace(sizes, members=_members(sizes))
    if (
        shared.members > 1
        and nbytes <= MOST_MEMBER_BYTES * shared.members
        and tridiagonal.fits(shared)
    ):
        return _blocked(call, shared, tridiagonal)
    spreads = nbytes > most and 2 * sizes.batch <= sizes.limits.units
    if spreads or not _fits_group(sizes):
        return _blocked(call, sizes, panels)
    return _by_groups(call, sizes)


def _members(sizes: Sizes) -> int:
    """The groups that can share each matrix within one launch, as they all run at once."""
    is_small = sizes.n < MEMBERS_FROM_ROWS[sizes.dtype.itemsize]
    if is_small or not sizes.limits.target.has("atomic_load", dtypes.int64):
        return 1
    room = min(sizes.limits.units // sizes.batch, 2 * (sizes.side - 1) // MEMBER_COLUMNS)
    return 1 << max(room, 1).bit_length() - 1


def _fits_group(sizes: Sizes) -> bool:
    has_room = divide.shared_bytes(sizes) <= sizes.limits.shared_bytes
    return has_room and tridiagonal.fits(sizes) and reflect.fits(sizes)


def _by_groups(call: Call, sizes: Sizes) -> Kernel:
    scratch = _in_turn(tridiagonal.scratch(sizes), divide.scratch(sizes))
    pipeline, at_once = Pipeline(call), _at_once(sizes, scratch, sizes.limits.units)
    for part in _parts(pipeline, sizes, scratch, at_once):
        tridiagonal.launch(part)
        divide.launch(part)
        if sizes.vectors:
            reflect.launch(part)
    return pipeline.kernel("divide and conquer")


def _blocked(call: Call, sizes: Sizes, first_stage: ModuleType) -> Kernel:
    def scratch(sizes: Sizes) -> Scratch:
        return _in_turn(first_stage.scratch(sizes), merges.scratch(sizes))

    # The device is shared among the matrices of a part, not those of the batch.
    sizes = replace(sizes, batch=_at_once(sizes, scratch(sizes), 1))
    pipeline, in_registers = Pipeline(call), reflect.fits(sizes)
    for part in _parts(pipeline, sizes, scratch(sizes), sizes.batch):
        first_stage.launch(part)
        merges.launch(part, "work" if in_registers else "vectors")
        if sizes.vectors:
            (reflect.launch if in_registers else reflect.launch_blocks)(part)
    return pipeline.kernel("blocked divide and conquer")


def _in_turn(first: Scratch, second: Scratch) -> Scratch:
    """The arrays of two stages, which take turns with those that have the same name."""
    both = {name: max(first[name], second[name]) for name in first if name in second}
    return first | second | both


def _at_once(sizes: Sizes, scratch: Scratch, filling: int) -> int:
    """The matrices of a part: all of them, or a multiple of ``filling``."""
    nbytes = sum(dtype.itemsize * length for dtype, length in scratch.values())
    return min(sizes.batch, max(1, SCRATCH_BYTES // max(1, nbytes * filling)) * filling)


def _parts(pipeline: Pipeline, sizes: Sizes, scratch: Scratch, at_once: int) -> Iterator[Part]:
    """The batch in parts, which take turns with the same scratch arrays."""
    scratch = scratch | {"bands": (sizes.real, 2 * sizes.n)}
    arrays = {name: allocated(pipeline, at_once, *each) for name, each in scratch.items()}
    operands = dict(zip(("input", "values", "vectors"), pipeline.operands(), strict=False))
    batch = operands["input"].count
    for first in range(0, batch, at_once):
        given = {name: Stack(x.matrix.data, x.size, first * x.size) for name, x in operands.items()}
        yield Part(pipeline, sizes, min(at_once, batch - first), arrays | given)
