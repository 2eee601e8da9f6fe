"""Lays out the columns of a new sparse matrix.

A work-group finds the least and the greatest index of one tile, and counts the tile's columns from
the least. An index may be anything at all, so the differences wrap.
"""

from crosswire import gpu, lang
from crosswire.gpu.common.extremes import widest
from crosswire.gpu.common.nests import index_dtype
from crosswire.gpu.sparse.tiles import GROUP
from crosswire.lang import Pointer
from crosswire.plugin import Call, Kernel, dtypes


def csr_columns(indices: Pointer, starts: Pointer, columns: Pointer, bounds: Pointer) -> None:
    item, group, tile = lang.local_id(), lang.group_size(), lang.group_id()
    first = starts[tile]
    count = (starts[tile + 1] - first).astype(dtypes.int32)
    indices, columns = indices + first, columns + first
    extremes = [indices[0] if count > 0 else 0] * 2
    for i in range(item, count, group):
        extremes = widest(extremes, [indices[i]] * 2)
    least, greatest = lang.Team(group).reduce(extremes, widest)
    for i in range(item, count, group):
        columns[i] = lang.apply("subtract", indices[i], least)
    if item == 0:
        bounds[2 * tile], bounds[2 * tile + 1] = least, greatest


def kernel(call: Call) -> Kernel:
    tiles, group = call.outputs[1].shape[0], min(GROUP, gpu.limits(call.device).group)
    arrays, index = gpu.operands(call), index_dtype(call)
    run = gpu.launch(call.device, csr_columns, tiles, group, *arrays, index=index)
    return gpu.kernel("csr_columns", run)
