"""Lays work-items over nested loops, one for each element, as ``grid.cl`` reads them."""

import math
from typing import NamedTuple

import numpy as np

from crosswire.plugin import Device, HostArray, Shape
from crosswire.plugin.layout import Loops, ceil_div
from crosswire.plugin.tuning import Threshold
from crosswire_sycl.common.loops import (
    LEAST_DEPTH,
    SHUFFLED_STEPS,
    SMALL,
    known_steps,
    operand_defines,
    packed,
)
from crosswire_sycl.common.sources import Defines

LARGEST_GROUP = 8192
"""The most that the CPU runtime takes. Each group has a cost of its own."""
TILE = Threshold("tile width", 32, (16, 64))
"""Elements along the output in one group, where an input lies across it: two cache lines."""


class Grid(NamedTuple):
    """The shape of a launch, the kernel's ``Grid``, and the macros that it is built with."""

    groups: Shape
    group: Shape
    constant: HostArray
    defines: Defines


def plan(device: Device, loops: Loops, light: bool) -> Grid:
    """``light`` work is mostly loads and stores, which a CPU does faster singly than by gathers."""
    size, turned = loops.size, _turned(loops)
    if turned is not None:
        order = [*(i for i in range(len(loops.shape) - 1) if i != turned), turned, -1]
        shape, *strides = (tuple([s[i] for i in order]) for s in (loops.shape, *loops.strides))
        loops = Loops(shape, tuple(strides))
    *outer, middle, inner = (1, *loops.shape)
    lengths = inner, middle, math.prod(outer)
    room = min(LARGEST_GROUP, device.info.work_group_size)
    group: list[int] = []
    for length in lengths:
        most = min(room, TILE.on(device)) if turned is not None and not group else room
        group.append(min(length, most))
        room //= group[-1]
    depth = max(len(loops.shape), LEAST_DEPTH)
    known = known_steps(loops, SHUFFLED_STEPS if size > SMALL else ())
    vectorised = not (light and None in known)
    return Grid(
        tuple(map(ceil_div, lengths, group)),
        tuple(group),
        np.array([lengths[2], *packed(loops, depth)], np.int64),
        {"DEPTH": depth, "VECTORISED": vectorised, **operand_defines(known)},
    )


def _turned(loops: Loops) -> int | None:
    """The outer loop along which some operand's neighbours lie, if there is one."""
    for strides in loops.strides if len(loops.shape) > 1 and loops.size > SMALL else ():
        step, axis = min((abs(s) or math.inf, axis) for axis, s in enumerate(strides[:-1]))
        if step < abs(strides[-1]):
            return axis
    return None
