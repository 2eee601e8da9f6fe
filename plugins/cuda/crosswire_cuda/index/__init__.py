"""Getting and setting through integer arrays."""

import math
from collections.abc import Callable

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.launches import in_turn
from crosswire.plugin import Answer, Call, Kernel, Spec, dtypes
from crosswire.plugin.journal import reporting
from crosswire.plugin.layout import ceil_div, fold
from crosswire.plugin.selection import selection_of
from crosswire_cuda.common.loops import ACCESS_BYTES, index_dtype, packed, resident_threads
from crosswire_cuda.device.compile import function, source
from crosswire_cuda.device.launch import launcher, zeroer
from crosswire_cuda.index import segments

BLOCK = 256
BATCH = 4
"""Loads that a gathering thread keeps in flight, once the card is full."""
FEW_PICKS = 1024
"""Up to here, a table in each block costs less than two more launches."""
PLACES_PER_PICK = 4
"""Up to here, a table with an entry for each place is no larger than a hashed one."""


def kernel(call: Call) -> Answer:
    build = {"gather": _gather, "scatter": _scatter, "segment_sum": segments.kernel}
    return build[call.op.name](call)


class _Launches:
    """The loops of a call, and its kernels."""

    def __init__(self, call: Call) -> None:
        selection = selection_of(call)
        x, other, indices, _ = selection
        within, of_other, *of_indices = selection.strides()
        nest = fold(other.shape, [within, of_other, selection.numbering()])
        picks = fold(other.shape, of_indices, selection.picks)
        in_runs = [strides[-1] for strides in nest.strides] == [1, 1, 0]

        self.device, self.index = call.device, index_dtype(call)
        self.entry = dtypes.uint32 if self.index == dtypes.int32 else dtypes.uint64
        self.pack = math.gcd(ACCESS_BYTES // x.dtype.itemsize, nest.shape[-1]) if in_runs else 1
        self.packs, self.count = other.size // self.pack, picks.size
        self.places = selection.place_count
        self.bits = (2 * self.count - 1).bit_length()
        self._constants = (
            *map(self.index.type, (other.size, self.count)),
            np.int32(self.bits),
            packed(nest, self.index),
            packed(picks, self.index),
            np.array(selection.lengths + selection.steps, self.index),
        )
        names = [f"index{k}" for k in range(len(indices))]
        self._defines: dict[str, str | int] = {
            "T": "c128" if x.dtype.itemsize == 16 else f"u{8 * x.dtype.itemsize}",
            "INDEX": cgen.ctype(self.index),
            "ENTRY": cgen.ctype(self.entry),
            "INDEX_NAMES": ", ".join(names),
            "INDEX_PARAMETERS": ", ".join(f"const void* {name}" for name in names),
            "WIDE_INDICES": sum((spec.dtype.itemsize == 8) << k for k, spec in enumerate(indices)),
            "COUNT": len(indices),
            "DEPTH": len(nest.shape),
            "PICKS": len(picks.shape),
            "BLOCK": BLOCK,
            "PACK": self.pack,
            "DIRECT": False,
        }

    def launcher(self, name: str, grid: int, operands: int, **more: int) -> Callable[..., None]:
        device, defines = self.device, self._defines | more | {name.upper(): 1}
        code = function(
            device, source("index/index.cu"), name, contract=True, follows=True, **defines
        )
        return reporting(launcher(code, grid, BLOCK, operands + 1, *self._constants))


def _gather(call: Call) -> Kernel:
    launches = _Launches(call)
    full = launches.packs >= resident_threads(call.device) * BATCH
    batch = BATCH if full else 1
    grid = ceil_div(launches.packs, BLOCK * batch)
    run = launches.launcher("gather", grid, len(call.inputs) + 1, BATCH=batch)
    return Kernel(run, "gather", capturable=True)


def _scatter(call: Call) -> Kernel:
    launches = _Launches(call)
    grid, operands = ceil_div(launches.packs, BLOCK), len(call.inputs)
    if launches.count <= FEW_PICKS:
        grid = min(grid, resident_threads(call.device) // BLOCK)
        alone = launches.launcher("scatter", grid, operands, OWN_TABLE=2 * FEW_PICKS)
        return Kernel(alone, "scatter", capturable=True)
    direct = launches.places <= PLACES_PER_PICK * launches.count
    table = Spec(call.device, launches.entry, (launches.places if direct else 1 << launches.bits,))
    claim = launches.launcher("claim", ceil_div(launches.count, BLOCK), operands + 1, DIRECT=direct)
    store = launches.launcher("scatter", grid, operands + 1, DIRECT=direct, OWN_TABLE=0)
    run = in_turn([zeroer(table), claim, store])
    return Kernel(run, "scatter, by a table", capturable=True, scratch=(table,))
