"""Clusters: neighbouring work-groups that run together, and share a barrier and their memory.

They are optional, and kernels reach them as a `Team` that is larger than a group.
"""

from typing import Any

from crosswire.lang.builder import current
from crosswire.lang.conversions import cast
from crosswire.lang.groups import group_id, target
from crosswire.lang.pointers import Pointer
from crosswire.plugin.dtypes import bool_, int32

LARGEST_CLUSTER = 8
"""The groups that every target with clusters allows in one."""


def cluster_rank(groups: int) -> Any:
    """Form clusters of this many groups along axis 0, and give this group's number in its own."""
    builder = current()
    most = LARGEST_CLUSTER if target().has("cluster_barrier") else 1
    if groups > most:
        raise TypeError(f"a team spans {groups} work-groups, and this device allows {most}")
    if builder.cluster not in (1, groups):
        raise TypeError(f"one kernel has teams that span {builder.cluster} and {groups} groups")
    builder.cluster = groups
    return cast(group_id() % groups, int32)


def cluster_barrier() -> None:
    """Wait for the whole cluster, which then sees all its writes."""
    current().emit("cluster_barrier", bool_)


def of_peer(pointer: Pointer, rank: Any) -> Pointer:
    """The same place in the shared memory of a group of this cluster, which must not have ended."""
    kind = pointer.base.dtype
    arguments = pointer.moved(kind), cast(rank, int32).node
    return Pointer(current().emit("of_peer", kind, *arguments, space="shared"), pointer.dtype)
