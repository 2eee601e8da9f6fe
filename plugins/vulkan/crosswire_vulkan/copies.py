"""Copies between the host and a device.

The host reads and writes an integrated GPU's memory itself. Other copies go through staging memory,
in pieces, so that the host fills or empties one while the device moves the next.
"""

from collections import deque

from crosswire.plugin import HostArray
from crosswire_vulkan.memory import CACHED, Memory
from crosswire_vulkan.queues import Queue

PIECE_BYTES = 8 << 20
PIECES_IN_FLIGHT = 2
STAGED_BYTES = 1 << 20
"""A smaller upload to a busy device is always staged, so that it need not wait."""


def copy_in(queue: Queue, host: HostArray, memory: Memory, offset: int) -> None:
    if memory.block.host is not None and (host.size >= STAGED_BYTES or queue.is_idle()):
        queue.wait()
        memory.seen(offset, host.size)[:] = host
        return
    flying = deque[int]()
    for start in range(0, host.size, PIECE_BYTES):
        if len(flying) == PIECES_IN_FLIGHT:
            queue.wait(flying.popleft())
        piece = host[start : start + PIECE_BYTES]
        staged = queue.allocate(piece.size, queue.staging)
        staged.seen(0, piece.size)[:] = piece
        queue.copy(staged, 0, memory, offset + start, piece.size)
        if host.size >= STAGED_BYTES:
            flying.append(queue.flush())


def copy_out(queue: Queue, memory: Memory, offset: int, host: HostArray) -> None:
    # The host is a hundred times slower to read memory that it does not cache.
    if memory.block.host is not None and queue.heap.flags & CACHED:
        queue.wait()
        host[:] = memory.seen(offset, host.size)
        return
    flying = deque[tuple[int, Memory, HostArray]]()
    for start in range(0, host.size, PIECE_BYTES):
        piece = host[start : start + PIECE_BYTES]
        staged = queue.allocate(piece.size, queue.staging)
        queue.copy(memory, offset + start, staged, 0, piece.size)
        flying.append((queue.flush(), staged, piece))
        while len(flying) >= (PIECES_IN_FLIGHT if start + PIECE_BYTES < host.size else 1):
            submission, staged, piece = flying.popleft()
            queue.wait(submission)
            piece[:] = staged.seen(0, piece.size)
