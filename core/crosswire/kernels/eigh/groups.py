"""The launches of the eigensolvers for GPUs, whose source CUDA C++ and OpenCL C share.

The smallest matrices get a thread each (``jacobi.h``). Others get a work-group each, or a team of
them, in three kernels that take the size as an argument: ``reduce.h`` makes them tridiagonal,
``divide.h`` solves that, and ``reflect.h`` turns the vectors back.

Beside what any `Recipe` needs, a plugin's ``dialect`` defines:

- ``GROUP_SIZE``, and ``IN_LOCAL`` for a pointer into local memory;
- ``WIDE``, the attributes of a kernel for teams of ``TEAM`` groups of up to ``MOST_THREADS``;
- ``SYNCHRONIZE()`` and ``SYNCHRONIZE_TEAM()``, barriers for local and global memory;
- ``local_bytes``, with ``LOCAL_BYTES_PARAMETER`` if that is a kernel's last parameter;
- ``quick_reciprocal`` and ``quick_quotient``, good to two roundings and to one;
- ``group_sum`` and ``group_max`` of ``(x, room for 32, count)``: barriers that join the values of
  the first ``count`` threads, and give those threads the result;
- for teams, ``of_member(pointer, member)``: that place in another member's local memory.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from crosswire.kernels import text
from crosswire.kernels.eigh import extents, wants_vectors
from crosswire.kernels.recipe import Recipe, Stage
from crosswire.plugin import Call, Spec, dtypes
from crosswire.plugin.layout import ceil_div, round_up
from crosswire.plugin.tuning import Threshold

# The figures below were set on an H200, by timing each kernel on batches of 1 to 10,000.
JACOBI_UP_TO = {"f": 10, "d": 9, "F": 8, "D": 7}
"""By dtype. Past this size, too much of a matrix and its vectors spills from the registers."""
JACOBI_THREADS = 32
MOST_THREADS = {"f": 1024, "d": 512}
"""By real dtype: the largest group whose threads have the registers that they need."""
ENTRIES_PER_THREAD = Threshold("eigh entries per thread", 32, (16, 64))
"""Of one matrix. It is twice this where the batch alone fills the device."""
FILLING_GROUPS = 4
"""With more matrices than this for each compute unit, it does."""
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

# The kernels' own sizes: the threads that a group's width is a multiple of, and their structs.
WARP = 32
ROW_NUMBERS, FINDING_NUMBERS = 4, 2
SLOT_REALS, SLOT_INTEGER_BYTES = 11, 24


def team_size(call: Call, largest: int) -> int:
    """How many groups should share each matrix, on a device that allows up to ``largest``."""
    (batch, n), itemsize = extents(call), call.inputs[0].dtype.itemsize
    room = int(call.device.info.compute_units * TEAMS_FILL / batch)
    if room < 2 or n * n * itemsize < TEAM_FROM_BYTES:
        return 1
    return min(largest, 1 << room.bit_length() - 1)


def recipe(call: Call, dialect: str, team: int = 1) -> Recipe | None:
    """A contiguous call's launches, unless a group lacks a thread or local memory for each row."""
    plan, info = _Plan(call, dialect, team), call.device.info
    if plan.n <= JACOBI_UP_TO[plan.number.char]:
        return Recipe("jacobi", (plan.jacobi(),), packed=False)
    needed = max(plan.slots_bytes, plan.rows_bytes)
    if plan.least > info.work_group_size or needed > info.local_memory:
        return None
    scratch = tuple(Spec(call.device, t, (max(1, plan.at_once * size),)) for t, size in plan.sizes)
    return Recipe("divide and conquer", tuple(plan.stages()), scratch, packed=False)


class _Plan:
    """The sizes of the three kernels. Their local memory is counted as they lay it out."""

    def __init__(self, call: Call, dialect: str, team: int) -> None:
        self.info, self.dialect, self.team = call.device.info, dialect, team
        (self.batch, self.n), self.vectors = extents(call), wants_vectors(call)
        self.number, self.real = call.inputs[0].dtype, call.outputs[0].dtype
        info, n = self.info, self.n

        per_unit = min(ceil_div(self.batch, info.compute_units), GROUPS_PER_UNIT)
        entries = ENTRIES_PER_THREAD.on(call.device) * (2 if per_unit > FILLING_GROUPS else 1)
        self.least = round_up(n, WARP)
        self.most = max(MOST_THREADS[self.real.char], round_up(n, min(MOST_THREADS.values())))
        wanted = round_up(ceil_div(n * n, entries), self.least)
        self.threads = min(self.most, info.work_group_size, wanted)

        self.rows = 8 if n <= 32 else 16 if n <= 256 or self.number.itemsize == 16 else 32
        self.padded = round_up(n, self.rows)
        self.reflect_threads = min(REFLECT_THREADS.on(call.device), info.work_group_size)

        self.work_size = round_up(max(self._fit_reduce(), self._fit_divide(per_unit)), WARP)
        # For each matrix: its reflectors, its two bands, and what does not fit local memory.
        reflectors = n * self.padded * self.vectors
        self.sizes = [(self.number, reflectors), (self.real, 2 * n), (self.real, self.work_size)]
        wave = sum(dtype.itemsize * size for dtype, size in self.sizes) * info.compute_units
        self.at_once = min(self.batch, max(1, SCRATCH_BYTES // wave) * info.compute_units)
        self.reflectors, self.bands, self.work = range(2 + self.vectors, 5 + self.vectors)

    def _fit_reduce(self) -> int:
        """Lay out ``reduce.h``, and give the reals that it needs in global memory."""
        n, team, size = self.n, self.team, self.number.itemsize
        columns = round_up(ceil_div(n, team), WARP)
        findings = 2 * FINDING_NUMBERS * (columns + 1) if team > 1 else 0
        sums = 2 * WARP * self.real.itemsize
        self.rows_bytes = (ROW_NUMBERS * n + findings + self.threads) * size + sums
        self.pitch = ceil_div(n, team) | 1
        self.columns_bytes = n * self.pitch * size
        if self.rows_bytes + self.columns_bytes <= self.info.local_memory:
            return 0
        self.pitch, self.columns_bytes = columns, 0
        return team * n * columns * size // self.real.itemsize

    def _fit_divide(self, per_unit: int) -> int:
        """The same for ``divide.h``, whose matrices must not keep other groups from starting."""
        n, size, matrices = self.n, self.real.itemsize, 3 if self.vectors else 1
        self.slots_bytes = n * round_up(SLOT_REALS * size + SLOT_INTEGER_BYTES, 2 * size)
        self.matrices_bytes = matrices * n * (n | 1) * size
        room = self.info.local_memory // per_unit
        if self.team == 1 and self.slots_bytes + self.matrices_bytes <= room:
            return n * n * self.vectors
        self.matrices_bytes = 0
        return n * n * matrices

    def jacobi(self) -> Stage:
        n, threads = self.n, JACOBI_THREADS
        staged = threads * ((n * n | 1) * self.number.itemsize + n * self.real.itemsize)
        return Stage(
            *self._kernel("jacobi", SIDE=n),
            ceil_div(self.batch, threads),
            threads,
            tuple(range(2 + self.vectors)),
            (self.batch,),
            local_bytes=staged,
        )

    def stages(self) -> Iterator[Stage]:
        for first in range(0, self.batch, self.at_once):
            for step in (self._reduce, self._divide, self._reflect)[: 2 + self.vectors]:
                yield step(first, min(self.at_once, self.batch - first))

    def _reduce(self, first: int, count: int) -> Stage:
        return Stage(
            *self._kernel("reduce", TEAM=self.team, RESIDENT=self.columns_bytes > 0),
            count * self.team,
            self.threads,
            (0, self.reflectors, self.bands, self.work),
            (first, *map(np.int32, (self.n, self.padded, self.work_size, self.pitch))),
            local_bytes=self.rows_bytes + self.columns_bytes,
        )

    def _divide(self, first: int, count: int) -> Stage:
        team = self.team if self.vectors else 1
        return Stage(
            *self._kernel("divide", TEAM=team, RESIDENT=self.matrices_bytes > 0, PAIRS=False),
            count * team,
            self.threads if self.vectors else self.least,
            (self.bands, self.work, 1),
            (first, *map(np.int32, (self.n, self.work_size))),
            local_bytes=self.slots_bytes + self.matrices_bytes,
        )

    def _reflect(self, first: int, count: int) -> Stage:
        n, parts, size = self.n, self.padded // self.rows, self.number.itemsize
        strips = ceil_div(n, self.reflect_threads // parts)
        width, reflector_bytes = ceil_div(n, strips), parts * (self.rows * size + 16)
        staged = min(n - 1, max(1, STAGED_BYTES // reflector_bytes))
        # Two groups fit a compute unit's registers, unless the rows are too many bytes.
        most = 512 if self.rows * size <= 128 else 256
        return Stage(
            *self._kernel("reflect", ROWS=self.rows, MOST_THREADS=most),
            count * strips,
            parts * width,
            (self.reflectors, self.bands, self.work, 2),
            (first, *map(np.int32, (n, self.padded, self.work_size, width, staged))),
            local_bytes=staged * reflector_bytes + 2 * parts * width * size,
        )

    def _kernel(self, name: str, **macros: int) -> tuple[str, str]:
        usual = {
            "DOUBLE": self.real == dtypes.float64,
            "PAIRS": self.number != self.real,
            "VECTORS": self.vectors,
            "TEAM": 1,
            "MOST_THREADS": self.most,
        }
        return f"eigh_{name}", _code(self.dialect, name, **usual | macros)


@cache
def _code(dialect: str, name: str, **macros: int) -> str:
    files = [text.read(__package__, f"{part}.h") for part in ("numbers", name)]
    return "".join([text.as_macros(macros.items()), dialect, *files])
