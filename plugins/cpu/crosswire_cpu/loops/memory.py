"""Loads, stores and atomic updates of a vector of iterations, in as few accesses as can be."""

from typing import NamedTuple

from llvmlite import ir

from crosswire.plugin.dtypes import int64, uint64
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, call, llvm_type, where
from crosswire_cpu.loops.layout import WIDEST_STRIDE


class Place(NamedTuple):
    """An element for each lane. With a ``stride``, ``offset`` is that of the first lane."""

    pointer: Pointer
    offset: Value
    lanes: int
    mask: Value | None
    stride: int | None
    consecutive: bool = False
    """Without a stride: the indices are worth testing for one of 1."""

    def first(self) -> Pointer:
        return self.pointer + self.offset

    def each(self) -> Pointer:
        return moved(self.pointer, self.offset.splat(self.lanes))


def moved(pointer: Pointer, offset: Value) -> Pointer:
    """``pointer + offset``, where either may be a vector."""
    return pointer + offset.splat(lanes_of(pointer))


def lanes_of(pointer: Pointer) -> int:
    return getattr(pointer.raw.type, "count", 1)


def address(pointer: Pointer) -> Value:
    kind = llvm_type(uint64, lanes_of(pointer))
    return Value(pointer.builder, pointer.builder.ptrtoint(pointer.raw, kind), uint64)


def load(code: Code, place: Place, part: int) -> Value:
    """The elements that lie ``part`` after these. A stride of 0 gives a number."""
    lanes, mask = place.lanes, place.mask
    if place.stride == 0:
        return place.first()[part]
    if place.stride is not None:
        return (place.first() + part).load(lanes, mask, place.stride)
    gathered = moved(
        place.pointer + part if lanes_of(place.pointer) == 1 else place.pointer,
        place.offset.splat(lanes),
    )
    if not place.consecutive:
        return gathered.gather(mask)
    result = Variable(code.number(0, place.pointer.dtype).splat(lanes))
    with code.either(_is_scattered(code, place)) as (scattered, together):
        with scattered:
            result.value = gathered.gather(mask)
        with together:
            result.value = (place.pointer + place.offset.lane(0) + part).load(lanes, mask)
    return result.value


def store(code: Code, place: Place, values: list[Value]) -> None:
    """Write each value to the element after that of the one before."""
    lanes, mask = place.lanes, place.mask
    if place.stride == 0 and all(value.lanes == 1 for value in values):
        for part, value in enumerate(values):
            place.first()[part] = value
        return
    values = [value.splat(lanes) for value in values]
    if place.stride == len(values) == 2:
        woven = [lane + side for lane in range(lanes) for side in (0, lanes)]
        twice = None if mask is None else mask.shuffle([lane // 2 for lane in range(2 * lanes)])
        place.first().store(values[0].shuffle(woven, values[1]), twice)
    elif place.stride:
        for part, value in enumerate(values):
            (place.first() + part).store(value, mask, place.stride)
    elif place.consecutive and len(values) == 1:
        with code.either(_is_scattered(code, place)) as (scattered, together):
            with scattered:
                place.each().scatter(values[0], mask)
            with together:
                (place.pointer + place.offset.lane(0)).store(values[0], mask)
    else:
        for part, value in enumerate(values):
            moved(place.each(), code.number(part)).scatter(value, mask)


def is_worth_a_stride(stride: int | None) -> bool:
    return stride is not None and abs(stride) <= WIDEST_STRIDE


def _is_scattered(code: Code, place: Place) -> Value:
    index = place.offset.to(int64) if place.offset.dtype.itemsize < 4 else place.offset
    apart = index != index.lane(0) + code.counting(place.lanes, index.dtype)
    return (apart if place.mask is None else where(place.mask, apart, False)).any()


def update(code: Code, op: str, place: Place, values: list[Value], shared: bool) -> Value:
    """An atomic op, lane by lane. It gives the old values. Unless ``shared``, it is a plain sum."""
    dtype, lanes, mask = values[0].dtype, place.lanes, place.mask
    if lanes == 1:
        return _update_one(code, op, place.first(), values, shared)
    pointers, spilled = (
        code.stack(lanes),
        [code.stack(lanes, dtype) for _ in range(len(values) + 1)],
    )
    pointers.store(address(place.each()).to(int64))
    for room, value in zip(spilled, values, strict=False):
        room.store(value.splat(lanes))
    spilled[-1].store(code.number(0, dtype).splat(lanes))
    left = Variable(code.number(2**lanes - 1) if mask is None else lane_bits(mask))
    with code.repeat() as until:
        lane = first_lane(left.value)
        pointer, given = Pointer.at(pointers[lane], dtype), [room[lane] for room in spilled[:-1]]
        spilled[-1][lane] = _update_one(code, op, pointer, given, shared)
        left.value &= left.value - 1
        until(left.value == 0)
    return spilled[-1].load(lanes)


def lane_bits(mask: Value) -> Value:
    """A word with a bit for each lane that is set."""
    bits = mask.builder.bitcast(mask.raw, ir.IntType(mask.lanes))
    return mask.made(mask.builder.zext(bits, llvm_type(int64)), int64)


def first_lane(bits: Value) -> Value:
    return bits.made(call(bits.builder, "llvm.cttz", bits.raw.type, bits.raw, ir.IntType(1)(0)))


def _update_one(code: Code, op: str, pointer: Pointer, values: list[Value], shared: bool) -> Value:
    builder, value = code.builder, values[0]
    if not shared:
        old = pointer.load()
        pointer.store(old + value)
        return old
    if op == "atomic_compare_exchange":
        typed = builder.bitcast(pointer.raw, value.raw.type.as_pointer())
        pair = builder.cmpxchg(typed, value.raw, values[1].raw, "monotonic")
        return value.made(builder.extract_value(pair, 0))
    name = op.removeprefix("atomic_")
    prefix = {"f": "f", "u": "u" * (name != "add")}.get(value.dtype.kind, "")
    return value.made(builder.atomic_rmw(prefix + name, pointer.raw, value.raw, "monotonic"))
