"""`eigh` and `eigvalsh` for matrices of any size. Only the lower triangle is read.

The smallest matrices get a work-item each (`jacobi`). The others are made tridiagonal, that is
solved by divide and conquer, and the vectors are transformed back:

| Stage | A work-group for each matrix | Many groups for each matrix |
|---|---|---|
| to a tridiagonal matrix | `tridiagonal` | `panels` |
| its eigenproblem | `divide` | `merges` |
| back | `reflect` | `reflect`, or block reflectors past its size |
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

from crosswire import gpu
from crosswire.errors import UnsupportedError
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.linalg.eigh import divide, jacobi, merges, panels, reflect, tridiagonal
from crosswire.gpu.linalg.eigh.batches import ROW_ITEMS, Part, Scratch, Sizes, Stack, round_up
from crosswire.kernels.launches import Run
from crosswire.plugin import Answer, Call, Convert, Kernel, Spec, dtypes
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
    parts_of_entry = sizes.dtype.itemsize // sizes.real.itemsize
    work = max(tridiagonal.work_length(sizes) * parts_of_entry, divide.work_length(sizes))
    scratch = {"work": (sizes.real, round_up(work, ROW_ITEMS))} if work else {}
    if sizes.vectors:
        scratch["reflectors"] = sizes.dtype, (sizes.n - 1) * reflect.pitch_of(sizes)
        scratch["factors"] = sizes.dtype, sizes.n

    def launches(part: Part) -> Iterator[Run]:
        yield tridiagonal.launch(part)
        yield divide.launch(part)
        if sizes.vectors:
            yield reflect.launch(part)

    return _in_parts("divide and conquer", call, sizes, scratch, launches, sizes.limits.units)


def _blocked(call: Call, sizes: Sizes) -> Kernel:
    in_registers = reflect.fits(sizes)
    pitch = reflect.pitch_of(sizes) if in_registers else round_up(sizes.n, ROW_ITEMS)
    scratch = panels.scratch(sizes, pitch) | merges.scratch(sizes)

    def launches(part: Part) -> Iterator[Run]:
        yield from panels.launches(part, pitch)
        yield from merges.launches(part, "work" if in_registers else "vectors")
        if sizes.vectors and in_registers:
            yield reflect.launch(part)

    return _in_parts("blocked divide and conquer", call, sizes, scratch, launches, 1)


def _in_parts(
    name: str,
    call: Call,
    sizes: Sizes,
    scratch: Scratch,
    launches: Callable[[Part], Iterator[Run]],
    filling: int,
) -> Kernel:
    """The kernel that solves a multiple of ``filling`` matrices at a time in the same scratch."""
    n, batch = sizes.n, sizes.batch
    scratch = scratch | {"bands": (sizes.real, 2 * n)}
    nbytes = sum(dtype.itemsize * length for dtype, length in scratch.values())
    at_once = min(batch, max(1, SCRATCH_BYTES // (nbytes * filling)) * filling)
    specs = tuple([Spec(call.device, dtype, (at_once * size,)) for dtype, size in scratch.values()])
    index = index_dtype(call) if max(spec.size for spec in specs) < 2**30 else dtypes.int64
    operands = gpu.operands(call, *specs)
    given = dict(zip(("input", "values", "vectors"), operands[: -len(specs)], strict=False))
    arrays = {
        key: Stack(operand, scratch[key][1])
        for key, operand in zip(scratch, operands[len(given) :], strict=True)
    }
    runs: list[Run] = []
    for first in range(0, batch, at_once):
        for key, operand in given.items():
            length = n if key == "values" else n * n
            arrays = arrays | {key: Stack(operand, length, first * length)}
        runs += launches(Part(sizes, min(at_once, batch - first), index, arrays))
    return gpu.kernel(name, *runs, scratch=specs)
