"""Finishes the rows that span tiles, in an order that depends on the matrix alone.

A work-group takes a run of tiles and ``lanes`` neighbouring elements of a row, one of each for a
work-item. At most one of the rows that end in the run began before it, and all the work-items share
the adding of those earlier carries.
"""

import numpy as np

from crosswire import lang
from crosswire.gpu.sparse.tiles import WIDEST_TEAM, Product, sum_dtype
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value
from crosswire.plugin import csr
from crosswire.plugin.dtypes import int32
from crosswire.plugin.layout import ceil_div, next_power_of_two

LONGEST_RUN = 64
"""Tiles. A work-item may add up twice as many carries, one after another."""


def csr_carries(
    structure: Pointer,
    y: Pointer,
    carries: Pointer,
    tiles: Value,
    stride: Value,
    bands: Value,
    lanes: Value,
) -> None:
    item, group, dtype = lang.local_id(), lang.group_size(), sum_dtype(y.dtype)
    own, earlier = lang.shared(dtype, group), lang.shared(dtype, group)
    reach = lang.shared(structure.dtype, 1)
    run, slot, lane = group // lanes, item // lanes, item & lanes - 1
    first, across = lang.group_id() // bands * run, lang.group_id() % bands * lanes + lane
    tile, zero = first + slot, lang.cast(0, dtype)
    count, row, carry = 0, 0, zero
    if tile < tiles and across < stride:
        record = structure + csr.RECORD * tile
        count, row = record[csr.CARRIES], record[csr.ROW]
        carry = carries[tile * stride + across].astype(dtype)
    own[item] = carry
    if item == 0:
        reach[0] = 0
    lang.barrier()
    if count > slot and lane == 0:
        reach[0] = count - slot
    lang.barrier()

    target, share = y + (row * stride + across), zero
    total = target[0].astype(dtype) if count > 0 else zero
    if across < stride:
        for i in lang.loop(slot, reach[0], run, unroll=8):
            share += carries[(first - 1 - i) * stride + across].astype(dtype)
    earlier[item] = share
    lang.barrier()

    for i in range(lang.cast(min(count, slot), int32)):
        total += own[item - (i + 1) * lanes]
    for i in range(lang.cast(min(count - slot, run), int32)):
        total += earlier[lane + i * lanes]
    if count > 0:
        target[0] = total


def launch(product: Product) -> Run:
    tiles, lanes = product.layout.tiles, min(next_power_of_two(product.width), WIDEST_TEAM)
    group, bands = min(product.group, lanes * LONGEST_RUN), ceil_div(product.width, lanes)
    arrays = product.matrix.structure, product.y, product.carries
    sizes = tiles, product.width, bands, np.int32(lanes)
    groups = ceil_div(tiles, group // lanes) * bands
    return product.launch(csr_carries, groups, group, *arrays, *sizes)
