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

# The figures below were set on an H200, by timing each kernel on batches of 1 to 10,000.
JACOBI_UP_TO = {"f": 10, "d": 9, "F": 8, "D": 7}
"""By dtype. Past this size, too much of a matrix and its vectors spills from the registers."""
JACOBI_THREADS = 32
MOST_THREADS = {"f": 1024, "d": 512}
"""By real dtype: the largest group whose threads have the registers that they need."""
ENTRIES_PER_THREAD = 32
"""Of one matrix. It is twice this where the batch alone fills the device."""
GROUPS_PER_UNIT = 32
"""The most that a compute unit runs at once."""
REFLECT_THREADS = 128
TEAM_FROM_BYTES = 96 << 10
"""On a smaller matrix, a team's meetings take longer than the work that it shares."""
SCRATCH_BYTES = 512 << 20
"""A batch that would need more is solved in parts, each of which still fills the device."""
ROWS = None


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
    info, threads = call.device.info, _round_up(extents(call)[1], 32)
    return threads <= info.work_group_size and _Plan(call, 1).fixed_bytes <= info.local_memory


def kernel(
    call: Call, launcher: Callable[[Launch], Callable[..., None]], largest_team: int = 1
) -> Kernel:
    """The kernel for a contiguous call that `fits`. ``launcher`` builds what enqueues a launch."""
    plan = _Plan(call, largest_team)
    if plan.n <= JACOBI_UP_TO[plan.number.char]:
        return Kernel(launcher(plan.jacobi()), "jacobi", capturable=True)
    steps = [(launcher(launch), itemgetter(*launch.positions)) for launch in plan.launches()]

    def run(*handles: Handle) -> None:
        for enqueue, pick in steps:
            enqueue(*pick(handles))

    return Kernel(run, "divide and conquer", capturable=True, scratch=plan.scratch)


def team_size(call: Call, largest: int) -> int:
    """How many groups can share each matrix, and all run at once."""
    (batch, n), itemsize = extents(call), call.inputs[0].dtype.itemsize
    room = call.device.info.compute_units // batch if n * n * itemsize >= TEAM_FROM_BYTES else 0
    return min(largest, 1 << max(room, 1).bit_length() - 1)


class _Plan:
    def __init__(self, call: Call, largest_team: int) -> None:
        self.call, self.info, self.vectors = call, call.device.info, wants_vectors(call)
        self.batch, self.n = batch, n = extents(call)
        self.number, self.real = number, real = call.inputs[0].dtype, call.outputs[0].dtype
        self.defines = {
            "DOUBLE": real == dtypes.float64,
            "PAIRS": number != real,
            "VECTORS": self.vectors,
        }
        self.per_unit = min(ceil_div(batch, self.info.compute_units), GROUPS_PER_UNIT)

        self.least = _round_up(n, 32)
        self.most = max(MOST_THREADS[real.char], _round_up(n, 512))
        wanted = n * n // (ENTRIES_PER_THREAD * (2 if self.per_unit > 4 else 1))
        self.threads = min(self.most, self.info.work_group_size, _round_up(wanted or 1, self.least))
        # A `Slot` of divide.h for each row; a `Row` of reduce.h for each, and its sums.
        self.slots_bytes = n * _round_up(11 * real.itemsize + 7 * 4, 2 * real.itemsize)
        self.rows_bytes = (4 * n + self.threads) * number.itemsize + 64 * real.itemsize
        self.fixed_bytes = max(self.slots_bytes, self.rows_bytes)

        self.helpers = team_size(call, largest_team)
        teams = [self.helpers << k for k in range((largest_team // self.helpers).bit_length())]
        holding = [team for team in teams if self._held_bytes(team) <= self.info.local_memory]
        self.team, self.reduce_resident = holding[0] if holding else self.helpers, bool(holding)
        columns = ceil_div(n, self.team)
        self.pitch = columns | 1 if holding else _round_up(columns, 32)

        matrices = 3 if self.vectors else 1
        self.divide_bytes = self.slots_bytes + matrices * n * (n | 1) * real.itemsize
        room = self.info.local_memory // self.per_unit
        self.divide_resident = self.helpers == 1 and self.divide_bytes <= room
        self.work_size = _round_up(
            max(
                0 if holding else self.team * n * self.pitch * number.itemsize // real.itemsize,
                n * n * (self.vectors if self.divide_resident else matrices),
            ),
            32,
        )
        self.rows = ROWS or (32 if n > 256 and number.itemsize < 16 else 16)
        self.padded = _round_up(n, self.rows)

        sizes = [(number, n * self.padded * self.vectors), (real, 2 * n), (real, self.work_size)]
        wave = sum(dtype.itemsize * size for dtype, size in sizes) * self.info.compute_units
        self.at_once = min(batch, max(1, SCRATCH_BYTES // wave) * self.info.compute_units)
        self.scratch = tuple(
            Spec(call.device, dtype, (max(1, self.at_once * size),)) for dtype, size in sizes
        )

    def jacobi(self) -> Launch:
        n, threads = self.n, JACOBI_THREADS
        staged = threads * ((n * n | 1) * self.number.itemsize + n * self.real.itemsize)
        shape = (ceil_div(self.batch, threads), threads, staged)
        operands = tuple(range(2 + self.vectors))
        return Launch("eigh_jacobi", self.defines | {"SIDE": n}, *shape, operands, (self.batch,))

    def launches(self) -> Iterator[Launch]:
        steps = (self._reduce, self._divide, self._reflect)[: 2 + self.vectors]
        scratch = range(2 + self.vectors, 5 + self.vectors)
        for first in range(0, self.batch, self.at_once):
            for step in steps:
                yield step(first, min(self.at_once, self.batch - first), *scratch)

    def _findings_bytes(self, team: int, pitch: int) -> int:
        return 4 * pitch * self.number.itemsize if team > 1 else 0

    def _held_bytes(self, team: int) -> int:
        pitch = ceil_div(self.n, team) | 1
        columns = self.n * pitch * self.number.itemsize
        return self.rows_bytes + self._findings_bytes(team, pitch) + columns

    def _wide(self, team: int, resident: bool) -> dict[str, int]:
        return {**self.defines, "TEAM": team, "RESIDENT": resident, "MOST_THREADS": self.most}

    def _reduce(self, first: int, count: int, reflectors: int, bands: int, work: int) -> Launch:
        team, resident = self.team, self.reduce_resident
        streamed = self.rows_bytes + self._findings_bytes(team, self.pitch)
        return Launch(
            "eigh_reduce",
            self._wide(team, resident),
            count * team,
            self.threads,
            self._held_bytes(team) if resident else streamed,
            (0, reflectors, bands, work),
            (first, *map(np.int32, (self.n, self.padded, self.work_size, self.pitch))),
        )

    def _divide(self, first: int, count: int, reflectors: int, bands: int, work: int) -> Launch:
        team = self.helpers if self.vectors else 1
        return Launch(
            "eigh_divide",
            self._wide(team, self.divide_resident) | {"PAIRS": False},
            count * team,
            self.threads if self.vectors else self.least,
            self.divide_bytes if self.divide_resident else self.slots_bytes,
            (bands, work, 1),
            (first, *map(np.int32, (self.n, self.work_size))),
        )

    def _reflect(self, first: int, count: int, reflectors: int, bands: int, work: int) -> Launch:
        parts = self.padded // self.rows
        strips = ceil_div(self.n, max(REFLECT_THREADS // parts, 4))
        width = ceil_div(self.n, strips)
        return Launch(
            "eigh_reflect",
            self.defines | {"ROWS": self.rows},
            count * strips,
            parts * width,
            2 * parts * width * self.number.itemsize,
            (reflectors, bands, work, 2),
            (first, *map(np.int32, (self.n, self.padded, self.work_size, width))),
        )


def _round_up(n: int, step: int) -> int:
    return ceil_div(n, step) * step


@cache
def _text(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
