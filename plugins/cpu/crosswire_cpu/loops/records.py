"""Neighbouring elements for each lane, such as a short row, to and from a vector for each place.

Each lane's record moves in one access, and shuffles transpose them. That takes a fraction of the
time of a gather or a scatter for each place.
"""

from collections.abc import Sequence

from crosswire.plugin.dtypes import bool_
from crosswire.plugin.layout import next_power_of_two
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, constant, joined


def load(starts: Sequence[Pointer], count: int, is_dense: bool) -> list[Value]:
    """The records begin at ``starts``. If they are dense, each begins where the last has ended."""
    lanes, width = len(starts), next_power_of_two(count)
    firsts, mask = range(0, lanes, lanes // width), _mask(starts[0], count)
    if is_dense and mask is None:
        vectors = [starts[first].load(lanes) for first in firsts]
    else:
        records = [start.load(width, mask) for start in starts]
        vectors = [joined(records[first : first + firsts.step]) for first in firsts]
    for _ in range(width.bit_length() - 1):
        pairs = [*zip(vectors[::2], vectors[1::2], strict=True)]
        vectors = [a.shuffle(range(odd, 2 * lanes, 2), b) for odd in (0, 1) for a, b in pairs]
    return vectors[:count]


def store(starts: Sequence[Pointer], vectors: Sequence[Value], is_dense: bool) -> None:
    """The inverse of `load`."""
    lanes, width = len(starts), next_power_of_two(len(vectors))
    mask, woven = _mask(starts[0], len(vectors)), weaving(lanes, 2)
    vectors = [*vectors, *vectors][:width]
    for _ in range(width.bit_length() - 1):
        pairs = zip(vectors[: width // 2], vectors[width // 2 :], strict=True)
        vectors = [a.shuffle(half, b) for a, b in pairs for half in (woven[:lanes], woven[lanes:])]
    for lane, start in enumerate(starts):
        number, first = divmod(lane * width, lanes)
        if mask is not None or not is_dense:
            start.store(vectors[number].shuffle(range(first, first + width)), mask)
        elif not first:
            start.store(vectors[number])


def weaving(lanes: int, count: int) -> list[int]:
    """The shuffle that takes a lane of each of some joined vectors in turn."""
    return [lane + part * lanes for lane in range(lanes) for part in range(count)]


def _mask(start: Pointer, count: int) -> Value | None:
    """What leaves out the end of a power of two of elements."""
    wanted = [place < count for place in range(next_power_of_two(count))]
    return None if all(wanted) else constant(start.builder, wanted, bool_)
