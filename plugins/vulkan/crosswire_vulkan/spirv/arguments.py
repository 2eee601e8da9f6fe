"""How a launch passes its arguments.

They are push constants: the place of the dispatch in its grid, the address of each buffer, and the
struct of numbers. If they do not all fit, the last eight bytes are the address of the rest.
"""

import struct
from collections.abc import Callable

from crosswire.gpu import Source
from crosswire.plugin import Shape
from crosswire.plugin.layout import round_up

FIRST_GROUP, GROUP_COUNT, BUFFERS = 0, 12, 24
"""The offsets of these, in bytes."""
ADDRESS_BYTES = 8
MOST_PUSHED, MOST_SPILLED = 256, 65536


def room(offered: int) -> int:
    """The bytes of push constants that are used, of those that a device offers."""
    return min(offered, MOST_PUSHED) & -ADDRESS_BYTES


def size(buffers: int, number_bytes: int) -> int:
    return BUFFERS + ADDRESS_BYTES * buffers + round_up(number_bytes, 4)


def place(first: Shape, groups: Shape) -> bytes:
    return struct.pack("6I", *first, *groups)


def packer(source: Source) -> Callable[..., bytes]:
    """What packs the addresses and the numbers."""
    return struct.Struct(f"{source.buffers}Q{round_up(source.number_bytes, 4)}s").pack


def spill(packed: bytes, room: int, address: int) -> tuple[bytes, bytes]:
    """What is pushed, and what must be put at ``address``."""
    cut = room - ADDRESS_BYTES
    return packed[:cut] + struct.pack("Q", address), packed[cut:]
