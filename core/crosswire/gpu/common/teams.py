"""How large a work-group may be, if its teams are to join their states in shared memory."""

from crosswire.gpu.limits import limits
from crosswire.plugin import Device

SMALLEST_GROUP = 32
_BUFFERS = 3
"""The sets of buffers that `lang.Team` may take in one kernel."""


def fitting_group(device: Device, group: int, apart: int, state_bytes: int) -> int:
    """``group``, or less if teams whose members lie ``apart`` would run out of shared memory.

    A third of that memory stays free for the kernel's other uses.
    """
    own = limits(device)
    lanes = max(1, own.sub_group // apart)
    # Each team has a slot for each of its sub-groups, which are at least two, and one more.
    per_item = _BUFFERS * state_bytes * 1.5 / lanes
    while group * per_item > own.shared_bytes * 2 / 3 and group > max(
        SMALLEST_GROUP, own.sub_group
    ):
        group //= 2
    return group
