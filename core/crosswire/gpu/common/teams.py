"""The sizes of work-groups whose teams stream memory, and join their states in shared memory."""

from crosswire.gpu.limits import limits
from crosswire.plugin import Device

COALESCED = 32
"""The most neighbouring work-items whose loads are served together."""
RESIDENT_ITEMS = 1024
"""The work-items that should fit on a compute unit, which bounds the registers of each."""
_BUFFERS = 3
"""The sets of buffers that `lang.Team` may take in one kernel."""


def fitting_group(device: Device, group: int, apart: int, state_bytes: int) -> int:
    """``group``, or less if teams whose members lie ``apart`` would run out of shared memory.

    A third of that memory stays free for the kernel's other uses.
    """
    own = limits(device)
    lanes, smallest = max(1, own.sub_group // apart), max(COALESCED, own.sub_group)
    # Each team has a slot for each of its sub-groups, which are at least two, and one more.
    per_item = _BUFFERS * state_bytes * 1.5 / lanes
    while group * per_item > own.shared_bytes * 2 / 3 and group > smallest:
        group //= 2
    return group
