"""The launches of the eigensolvers for GPUs, whose source CUDA C++ and OpenCL C share.

The smallest matrices get a thread each (``jacobi.h``). Others get a work-group each, or a team of
them, in three kernels that take the size as an argument: ``reduce.h`` makes them tridiagonal,
``divide.h`` solves that, and ``reflect.h`` turns the vectors back.

Beside what the core's prelude needs, a dialect defines:

- ``KERNEL``, ``GLOBAL``, ``IN_LOCAL``, ``LOCAL_ID``, ``GROUP_ID`` and ``GROUP_SIZE``;
- ``WIDE``, the attributes of a kernel for teams of ``TEAM`` groups of up to ``MOST_THREADS``;
- ``SYNCHRONIZE()`` and ``SYNCHRONIZE_TEAM()``, barriers for local and global memory;
- ``local_bytes``, with ``LOCAL_BYTES_PARAMETER`` if that is a kernel's last parameter;
- ``quick_reciprocal`` and ``quick_quotient``, good to two roundings and to one;
- ``group_sum`` and ``group_max`` of ``(x, room for 32, count)``: barriers that join the values of
  the first ``count`` threads, and give those threads the result;
- for teams, ``of_member(pointer, member)``: that place in another member's local memory.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from operator import itemgetter
from typing import Any

import numpy as np

from crosswire.plugin import Call, Handle, Kernel, Spec, dtypes
from crosswire.plugin.eigh import extents, wants_vectors
from crosswire.plugin.layout import ceil_div
from crosswire.plugin.tuning import Threshold

# The figures below were set on an H200, by timing each kernel on batches of 1 to 10,000.
JACOBI_UP_TO = {"f": 10, "d": 9, "F": 8, "D": 7}
"""By dtype. Past this size, too much of a matrix and its vectors spills from the registers."""
JACOBI_THREADS = 32
MOST_THREADS = {"f": 1024, "d": 512}
"""By real dtype: the largest group whose threads have the registers that they need."""
ENTRIES_PER_THREAD = Threshold("eigh entries per thread", 32, (16, 64))
"""Of one matrix. It is twice this where the batch alone fills the device."""
GROUPS_PER_UNIT = 32
"""The most that a compute unit runs at once."""
REFLECT_THREADS = Threshold("eigh reflect threads", 256, (128,))
STAGED_BYTES = 24 << 10
"""Of reflectors: enough to hide the wait for them, with room left for several groups."""
TEAM_FROM_BYTES = 96 << 10
"""On a smaller matrix, a team's meetings take longer than the work that it shares."""
TEAMS_FILL = 0.85
"""A team must be neighbours, so that some compute units cannot join one."""
SCRATCH_BYTES = 512 << 20
"""A batch that would need more is solved in parts, each of which still fills the device."""


@dataclass(frozen=True)
class Launch:
    """One kernel's run over the operands at ``positions`` among input, outputs and scratch."""

    name: str
    defines: Mapping[str, Any]
    groups: int
    threads: int
    local_bytes: int
    positions: tuple[int, ...]
    constants: tuple[Any, ...]

    @property
    def source(self) -> str:
        return _text("numbers.h") + _text(f"{self.name.removeprefix('eigh_')}.h")


def fits(call: Call) -> bool:
    """Whether a work-group has a thread, and the local memory, for each row."""
    plan, info = _Plan(call, 1), call.device.info
    needed = max(plan.slots_bytes, plan.rows_bytes)
    return plan.least <= info.work_group_size and needed <= info.local_memory


def team_size(call: Call, largest: int) -> int:
    """How many groups should share each matrix, on a device that allows up to ``largest``."""
    (batch, n), itemsize = extents(call), call.inputs[0].dtype.itemsize
    room = int(call.device.info.compute_units * TEAMS_FILL / batch)
    if room < 2 or n * n * itemsize < TEAM_FROM_BYTES:
        return 1
    return min(largest, 1 << room.bit_length() - 1)


def kernel(call: Call, launcher: Callable[[Launch], Callable[..., None]], team: int = 1) -> Kernel:
    """The kernel for a contiguous call that `fits`. ``launcher`` builds what enqueues a launch."""
    plan = _Plan(call, team)
    if plan.n <= JACOBI_UP_TO[plan.number.char]:
        return Kernel(launcher(plan.jacobi()), "jacobi", capturable=True)
    steps = [(launcher(launch), itemgetter(*launch.positions)) for launch in plan.launches()]

    def run(*handles: Handle) -> None:
        for enqueue, pick in steps:
            enqueue(*pick(handles))

    return Kernel(run, "divide and conquer", capturable=True, scratch=plan.scratch)


class _Plan:
    def __init__(self, call: Call, team: int) -> None:
        info, (batch, n), vectors = call.device.info, extents(call), wants_vectors(call)
        number, real = call.inputs[0].dtype, call.outputs[0].dtype
        self.batch, self.n, self.vectors, self.team = batch, n, vectors, team
        self.number, self.real = number, real
        self.types = {"DOUBLE": real == dtypes.float64, "PAIRS": number != real, "VECTORS": vectors}

        per_unit = min(ceil_div(batch, info.compute_units), GROUPS_PER_UNIT)
        wanted = ceil_div(n * n, ENTRIES_PER_THREAD.on(call.device) * (2 if per_unit > 4 else 1))
        self.least, self.most = _round_up(n, 32), max(MOST_THREADS[real.char], _round_up(n, 512))
        self.threads = min(self.most, info.work_group_size, _round_up(wanted, self.least))

        # reduce.h has a `Row` for each row, two `Finding`s for each column of a team, and sums.
        columns = _round_up(ceil_div(n, team), 32)
        findings = 4 * (columns + 1) if team > 1 else 0
        self.rows_bytes = (4 * n + findings + self.threads) * number.itemsize + 64 * real.itemsize
        self.pitch = ceil_div(n, team) | 1
        self.columns_bytes = n * self.pitch * number.itemsize
        streamed = 0
        if self.rows_bytes + self.columns_bytes > info.local_memory:
            self.pitch, self.columns_bytes = columns, 0
            streamed = team * n * columns * number.itemsize // real.itemsize

        # divide.h has a `Slot` for each row. Its matrices must not keep other groups from starting.
        matrices = 3 if vectors else 1
        self.slots_bytes = n * _round_up(11 * real.itemsize + 7 * 4, 2 * real.itemsize)
        self.matrices_bytes = matrices * n * (n | 1) * real.itemsize
        if team > 1 or self.slots_bytes + self.matrices_bytes > info.local_memory // per_unit:
            self.matrices_bytes = 0
        kept = n * n * (vectors if self.matrices_bytes else matrices)
        self.work_size = _round_up(max(streamed, kept), 32)

        self.rows = 8 if n <= 32 else 16 if n <= 256 or number.itemsize == 16 else 32
        self.padded = _round_up(n, self.rows)
        self.reflect_threads = min(REFLECT_THREADS.on(call.device), info.work_group_size)

        sizes = [(number, n * self.padded * vectors), (real, 2 * n), (real, self.work_size)]
        wave = sum(dtype.itemsize * size for dtype, size in sizes) * info.compute_units
        self.at_once = min(batch, max(1, SCRATCH_BYTES // wave) * info.compute_units)
        self.scratch = tuple(
            Spec(call.device, dtype, (max(1, self.at_once * size),)) for dtype, size in sizes
        )
        self.reflectors, self.bands, self.work = range(2 + vectors, 5 + vectors)

    def jacobi(self) -> Launch:
        n, threads = self.n, JACOBI_THREADS
        staged = threads * ((n * n | 1) * self.number.itemsize + n * self.real.itemsize)
        shape = (ceil_div(self.batch, threads), threads, staged)
        operands = tuple(range(2 + self.vectors))
        return Launch("eigh_jacobi", self.types | {"SIDE": n}, *shape, operands, (self.batch,))

    def launches(self) -> Iterator[Launch]:
        for first in range(0, self.batch, self.at_once):
            for step in (self._reduce, self._divide, self._reflect)[: 2 + self.vectors]:
                yield step(first, min(self.at_once, self.batch - first))

    def _wide(self, team: int, held_bytes: int) -> dict[str, int]:
        return {**self.types, "TEAM": team, "RESIDENT": held_bytes > 0, "MOST_THREADS": self.most}

    def _reduce(self, first: int, count: int) -> Launch:
        return Launch(
            "eigh_reduce",
            self._wide(self.team, self.columns_bytes),
            count * self.team,
            self.threads,
            self.rows_bytes + self.columns_bytes,
            (0, self.reflectors, self.bands, self.work),
            (first, *map(np.int32, (self.n, self.padded, self.work_size, self.pitch))),
        )

    def _divide(self, first: int, count: int) -> Launch:
        team = self.team if self.vectors else 1
        return Launch(
            "eigh_divide",
            self._wide(team, self.matrices_bytes) | {"PAIRS": False},
            count * team,
            self.threads if self.vectors else self.least,
            self.slots_bytes + self.matrices_bytes,
            (self.bands, self.work, 1),
            (first, *map(np.int32, (self.n, self.work_size))),
        )

    def _reflect(self, first: int, count: int) -> Launch:
        n, parts, size = self.n, self.padded // self.rows, self.number.itemsize
        strips = ceil_div(n, self.reflect_threads // parts)
        width, reflector_bytes = ceil_div(n, strips), parts * (self.rows * size + 16)
        # Two groups fit a compute unit's registers, unless the rows are too many bytes.
        resident = 512 if self.rows * size <= 128 else 256
        staged = min(n - 1, max(1, STAGED_BYTES // reflector_bytes))
        return Launch(
            "eigh_reflect",
            self.types | {"ROWS": self.rows, "TEAM": 1, "MOST_THREADS": resident},
            count * strips,
            parts * width,
            staged * reflector_bytes + 2 * parts * width * size,
            (self.reflectors, self.bands, self.work, 2),
            (first, *map(np.int32, (n, self.padded, self.work_size, width, staged))),
        )


def _round_up(n: int, step: int) -> int:
    return ceil_div(n, step) * step


@cache
def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
