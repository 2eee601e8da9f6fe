"""What kernels and their launch shapes take from a device."""

from functools import cache
from typing import NamedTuple

from crosswire.lang.ir import Target
from crosswire.plugin import Device

THREADS_PER_UNIT = 2048
"""The work-items that fill a compute unit, on the GPUs that hold the most."""
LARGEST_GROUP = 1024


class Limits(NamedTuple):
    """Sizes of groups are powers of two. A kernel must be right for any values of these."""

    units: int
    """Compute units: multiprocessors, or Xe cores."""
    threads: int
    """The work-items that fill the device."""
    group: int
    """The most work-items in a group. It is at least 64."""
    sub_group: int
    """The work-items that can shuffle values among them: 1, or 4 to 128."""
    shared_bytes: int
    """The most shared memory of a group. It is at least 16 KiB."""
    target: Target


@cache
def limits(device: Device) -> Limits:
    info, target = device.info, device.runtime.dialect(device).target  # type: ignore[attr-defined]
    group = min(LARGEST_GROUP, 1 << info.work_group_size.bit_length() - 1)
    threads = info.compute_units * min(THREADS_PER_UNIT, 4 * group)
    return Limits(info.compute_units, threads, group, target.sub_group, info.local_memory, target)
