"""``segment_sum``, with the same bits at every call and no sorting."""

import numpy as np

from crosswire.kernels import cgen
from crosswire.kernels.launches import in_turn
from crosswire.plugin import Call, Kernel, Spec, dtypes
from crosswire.plugin.journal import reporting
from crosswire.plugin.layout import ceil_div, fold, next_power_of_two
from crosswire_cuda.common.loops import WARP, index_dtype, packed, resident_threads
from crosswire_cuda.device.compile import function, source
from crosswire_cuda.device.launch import launcher, zeroer

BLOCK = 512
BATCH = 4
SHARED_WORDS = 4096
"""The sums that a block may keep to itself: four blocks of these fit a multiprocessor."""
SHARED_SAVING = 8
"""Elements for each cell, in each block, from which its own sums are worth adding to the rest."""


def kernel(call: Call) -> Kernel:
    (x, ids), (out,), device = call.inputs, call.outputs, call.device
    given, result = dtypes.real_of(x.dtype), dtypes.real_of(out.dtype)
    parts, floating = x.dtype.itemsize // given.itemsize, dtypes.kind(result) == "f"
    limbs = 2 if result == dtypes.float64 else 1
    (rows, columns), count = x.shape, out.shape[0]
    strides = (*[parts * s for s in x.strides], 1), (ids.strides[0], 0, 0), (0, parts, 1)
    nest = fold((rows, columns, parts), strides)
    cells, index = out.size * parts, index_dtype(call) if parts == 1 else dtypes.int64

    grid = ceil_div(nest.size, BLOCK * BATCH)
    room = SHARED_WORDS // limbs
    private = cells <= room and count * SHARED_SAVING <= rows
    copies = min(next_power_of_two(room // cells + 1) // 2, WARP) if private else 1
    if private:
        blocks = resident_threads(device) // BLOCK
        grid = min(grid, blocks, rows // (count * SHARED_SAVING))
    total = dtypes.float64 if floating else dtypes.int64
    defines: dict[str, str | int] = {
        "T": cgen.storage(given),
        "Value": cgen.ctype(given),
        "R": cgen.storage(result),
        "ID": cgen.ctype(ids.dtype),
        "INDEX": cgen.ctype(index),
        "LOAD(x)": cgen.load(given, "x"),
        "RESULT": cgen.store(result, cgen.cast(total, result, "total")),
        "FLOATING_POINT": floating,
        "LIMBS": limbs,
        "PRIVATE": room if private else 0,
        "DEPTH": len(nest.shape),
        "BLOCK": BLOCK,
        "BATCH": BATCH,
    }
    constants = (
        *map(index.type, (nest.size, count, columns * parts, cells)),
        *map(np.int32, (rows.bit_length(), copies)),
        packed(nest, index),
    )
    stages = {"measure": grid} if floating else {}
    stages |= {"accumulate": grid, "conclude": ceil_div(cells, BLOCK)}
    sums = Spec(device, dtypes.uint32, (cells * (2 * limbs + floating),))
    launches = [zeroer(sums)]
    for name, blocks in stages.items():
        chosen = defines | {name.upper(): 1}
        code = function(
            device, source("index/segments.cu"), name, contract=True, follows=True, **chosen
        )
        launches.append(reporting(launcher(code, blocks, BLOCK, 5, *constants)))
    return Kernel(in_turn(launches), "segment_sum", capturable=True, scratch=(sums,))
