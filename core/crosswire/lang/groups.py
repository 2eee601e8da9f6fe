"""What a work-item knows of its launch, and how it meets the others of its work-group.

A work-group has one dimension. Its work-items form sub-groups in order, `Target.sub_group` at a
time. Every work-item of the group must reach a `barrier`, and every one of a sub-group a shuffle.
"""

from typing import Any

from crosswire.lang import ir, trees
from crosswire.lang.builder import constant, current
from crosswire.lang.control import Range
from crosswire.lang.conversions import cast, value_of
from crosswire.lang.values import Value, primitive, select
from crosswire.plugin.dtypes import bool_, float32, int32, uint32, uint64


def target() -> ir.Target:
    """What the kernel may assume of its device."""
    return current().target


def group_size() -> int:
    """The work-items in each group, which is a constant."""
    return current().group_size


def keep_resident(groups: int) -> None:
    """Ask the compiler to use so few registers that this many groups fit on a compute unit."""
    current().resident = max(groups, 1)


def start_late() -> None:
    """Have no group start before the kernel in front has ended, on a device where they could.

    Early groups crowd onto the compute units that are free first. A kernel that is bound by
    arithmetic, and has room for several groups on each, can then take twice as long.
    """
    current().starts_early = False


def local_id() -> Any:
    """The work-item's number in its group, as an int32."""
    return Value(int32, current().emit("local_id", int32)) if group_size() > 1 else cast(0, int32)


def group_id(axis: int = 0) -> Any:
    """The group's number along an axis of the launch, in the launch's index dtype."""
    return _of_grid("group_id", axis)


def group_count(axis: int = 0) -> Any:
    """The groups along an axis of the launch."""
    return _of_grid("group_count", axis)


def _of_grid(op: str, axis: int) -> Any:
    dtype = current().default_int
    return Value(dtype, current().emit(op, dtype, constant(axis, int32)))


def barrier() -> None:
    """Wait for the whole group, which then sees all its writes to shared and global memory."""
    current().emit("barrier", bool_)


def await_copies() -> None:
    """A `barrier` that also waits for every `Pointer.start_copy` of the group."""
    if target().has("await_copies"):
        current().emit("await_copies", bool_)
    barrier()


def sub_group_barrier() -> None:
    """The same for one sub-group."""
    if target().sub_group > 1:
        current().emit("sub_group_barrier", bool_)


def fence() -> None:
    """Order this work-item's global accesses for all groups, on a target that has ``fence``."""
    current().emit("fence", bool_)


def keep_apart() -> None:
    """End one arm of a branch, so that the compiler does not share its last store with the other.

    NVIDIA's compiler would otherwise take the last element out of a vector store for that.
    """
    if target().has("keep_apart"):
        current().emit("keep_apart", bool_)


def unrolled(*bounds: int) -> tuple[int, ...]:
    """A ``range`` whose loop is written out pass by pass, so that its counter is a constant."""
    return tuple(range(*bounds))


def loop(start: Any, stop: Any, step: Any = 1, *, unroll: int) -> Any:
    """A ``range`` for which the device's compiler writes out ``unroll`` passes at a time."""
    return Range(start, stop, step, unroll)


def shuffle(value: Any, lane: Any) -> Any:
    """The number, or tuple or list of numbers, that a lane of this sub-group has."""
    return _shuffled("shuffle", value, lane)


def shuffle_xor(value: Any, mask: Any) -> Any:
    """That of the lane whose number differs from this one's in the bits of ``mask``."""
    return _shuffled("shuffle_xor", value, mask)


def shuffle_up(value: Any, distance: Any) -> Any:
    """That of the lane so many before this one. The first lanes get something arbitrary."""
    return _shuffled("shuffle_up", value, distance)


def ballot(condition: Any) -> Any:
    """A uint32 with a bit for each lane whose condition holds, in sub-groups of up to 32."""
    if target().sub_group == 1:
        return cast(cast(condition, bool_), uint32)
    return primitive("ballot", cast(condition, bool_), dtype=uint32)


def agreeing(word: Any) -> Any:
    """A `ballot` of the lanes whose 32-bit word is 0 if this one's is, and is not if it is not."""
    word = cast(word, uint32)
    if target().has("agreeing"):
        return primitive("agreeing", word)
    votes, lanes = ballot(word != 0), (1 << min(target().sub_group, 32)) - 1
    return select(word != 0, votes, votes ^ lanes)


def _shuffled(op: str, value: Any, lane: Any) -> Any:
    if isinstance(value, tuple | list):
        return trees.mapped(lambda leaf: _shuffled(op, leaf, lane), value)
    if target().sub_group == 1:
        return value
    value, lane = value_of(value), cast(lane, int32)
    parts = [_by_words(op, Value(node.dtype, node), lane).node for node in value.nodes]
    return Value(value.dtype, *parts, weak=value.weak)


def _by_words(op: str, x: Value, lane: Value) -> Any:
    if isinstance(x.node, ir.Constant):
        return x
    if x.dtype.itemsize == 8:
        bits = x.view(uint64)
        low, high = (_by_words(op, half.astype(uint32), lane) for half in (bits, bits >> 32))
        return (high.astype(uint64) << 32 | low).view(x.dtype)
    word = x if x.dtype in (float32, int32, uint32) else x.astype(uint32)
    return Value(word.dtype, current().emit(op, word.dtype, word.node, lane.node)).astype(x.dtype)
