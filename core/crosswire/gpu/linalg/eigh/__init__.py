"""`eigh` and `eigvalsh` for matrices of any size. Only the lower triangle is read.

The smallest matrices get a work-item each (`jacobi`). The others are made tridiagonal, that is
solved by divide and conquer, and the vectors are transformed back:

| Stage | A work-group for each matrix | Many groups for each matrix |
|---|---|---|
| to a tridiagonal matrix | `tridiagonal` | `panels` |
| its eigenproblem | `divide` | `merges` |
| back | `reflect` | `reflect`, or block reflectors past its size |
"""

from collections.abc import Iterator
from dataclasses import replace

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
    large = sizes.n**2 * sizes.dtype.itemsize > SPREAD_FROM_BYTES.on(sizes.device)
    spreads = large and 2 * sizes.batch <= sizes.limits.units
    return _blocked(call, sizes) if spreads or not _fits_group(sizes) else _by_groups(call, sizes)


def _fits_group(sizes: Sizes) -> bool:
    needed = max(tridiagonal.shared_bytes(sizes), divide.shared_bytes(sizes))
    has_room = sizes.least_group <= sizes.largest_group and needed <= sizes.limits.shared_bytes
    return has_room and reflect.fits(sizes)


def _by_groups(call: Call, sizes: Sizes) -> Kernel:
    # The first two stages take turns with one array, of which each may need nothing.
    reals_of_entry = sizes.dtype.itemsize // sizes.real.itemsize
    work = max(tridiagonal.work_length(sizes) * reals_of_entry, divide.work_length(sizes))
    scratch = {"work": (sizes.real, work)} if work else {}
    if sizes.vectors:
        scratch["reflectors"] = sizes.dtype, (sizes.n - 1) * reflect.pitch_of(sizes)
        scratch["factors"] = sizes.dtype, sizes.n
    pipeline, at_once = Pipeline(call), _at_once(sizes, scratch, sizes.limits.units)
    for part in _parts(pipeline, sizes, scratch, at_once):
        tridiagonal.launch(part)
        divide.launch(part)
        if sizes.vectors:
            reflect.launch(part)
    return pipeline.kernel("divide and conquer")


def _blocked(call: Call, sizes: Sizes) -> Kernel:
    # The device is shared among the matrices of a part, not those of the batch.
    sizes = replace(sizes, batch=_at_once(sizes, merges.scratch(sizes) | panels.scratch(sizes), 1))
    pipeline, in_registers = Pipeline(call), reflect.fits(sizes)
    for part in _parts(pipeline, sizes, merges.scratch(sizes) | panels.scratch(sizes), sizes.batch):
        panels.launch(part)
        merges.launch(part, "work" if in_registers else "vectors")
        if sizes.vectors:
            (reflect.launch if in_registers else reflect.launch_blocks)(part)
    return pipeline.kernel("blocked divide and conquer")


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
