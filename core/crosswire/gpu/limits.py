"""What kernels and their launch shapes take from a device."""

from functools import cache
from typing import NamedTuple

from crosswire.errors import PluginError
from crosswire.lang.clusters import LARGEST_CLUSTER
from crosswire.lang.ir import Target
from crosswire.plugin import Device, DeviceInfo, dtypes
from crosswire.plugin.abilities import Processor

THREADS_PER_UNIT = 2048
"""The work-items that fill a compute unit, on the GPUs that hold the most."""
LARGEST_GROUP = 1024
SMALLEST_GROUP, LEAST_SHARED_BYTES = 64, 16 << 10
"""What every kernel may count on."""
CLUSTERS_FROM_UNITS = 32
"""A smaller slice of a GPU may have too few neighbouring compute units for a cluster."""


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

    @property
    def cluster(self) -> int:
        """The most groups that a `lang.Team` may span."""
        has = self.target.has("cluster_barrier") and self.units >= CLUSTERS_FROM_UNITS
        return LARGEST_CLUSTER if has else 1


def shortfall(info: DeviceInfo) -> str:
    """Why the shared kernels cannot run on such a device, as `DeviceInfo.unusable` takes it."""
    if info.work_group_size < SMALLEST_GROUP:
        return f"has a work_group_size of {info.work_group_size}, and kernels need {SMALLEST_GROUP}"
    if info.local_memory < LEAST_SHARED_BYTES:
        return (
            f"has {info.local_memory} bytes of local_memory, and kernels need {LEAST_SHARED_BYTES}"
        )
    return ""


@cache
def limits(device: Device) -> Limits:
    info, target = device.info, device.runtime.dialect(device).target  # type: ignore[attr-defined]
    if reason := shortfall(info):
        raise PluginError(f"{device} ({info.name}) {reason}: see its backend's devices()")
    if dtypes.float64 in info.dtypes and not target.float64:
        raise PluginError(
            f"the dialect of {device} has no float64: its backend's devices() must leave float64 "
            "and complex128 out of dtypes"
        )
    group = min(LARGEST_GROUP, 1 << info.work_group_size.bit_length() - 1)
    threads = info.compute_units * min(THREADS_PER_UNIT, 4 * group)
    return Limits(info.compute_units, threads, group, target.sub_group, info.local_memory, target)


@cache
def processor(device: Device) -> Processor:
    """The rates are an H200's for each compute unit. Most GPUs have less bandwidth for theirs."""
    own = limits(device)
    return Processor(
        lanes=32,
        group=min(own.group, 256),
        items=own.threads,
        operations_per_us=own.units * 200_000,
        bytes_per_us=own.units * 30_000,
        launch_us=2,
        float64_cost=2 if own.target.fast_float64 else 32,
        units=own.units,
    )
