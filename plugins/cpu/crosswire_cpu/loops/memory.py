"""Loads, stores and atomic updates of a vector of iterations, in as few accesses as can be."""

from typing import NamedTuple

from llvmlite import ir

from crosswire.plugin.dtypes import int64, uint64
from crosswire.plugin.host_blocks import CACHE_LINE
from crosswire.plugin.layout import next_power_of_two
from crosswire_cpu.common.code import Code, Variable
from crosswire_cpu.common.pointers import Pointer
from crosswire_cpu.common.values import Value, call, joined, llvm_type, where
from crosswire_cpu.loops import records
from crosswire_cpu.loops.layout import WIDEST_STRIDE

AHEAD_BYTES = 8 << 10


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

    def starts(self) -> list[Pointer]:
        if self.stride is None:
            return [self.pointer + self.offset.lane(lane) for lane in range(self.lanes)]
        return [self.first() + lane * self.stride for lane in range(self.lanes)]


def moved(pointer: Pointer, offset: Value) -> Pointer:
    """``pointer + offset``, where either may be a vector."""
    return pointer + offset.splat(lanes_of(pointer))


def lanes_of(pointer: Pointer) -> int:
    return getattr(pointer.raw.type, "count", 1)


def address(pointer: Pointer) -> Value:
    kind = llvm_type(uint64, lanes_of(pointer))
    return Value(pointer.builder, pointer.builder.ptrtoint(pointer.raw, kind), uint64)


def load(code: Code, place: Place, count: int) -> list[Value]:
    """These elements and the next ones."""
    if _are_records(place, count):
        return records.load(place.starts(), count, place.stride == count)
    return [_load(code, place, part) for part in range(count)]


def prefetch(place: Place) -> None:
    """Ask for what these lanes are likely to load later, if they go forward through memory."""
    itemsize, stride = place.pointer.dtype.itemsize, place.stride or 0
    for skip in range(0, place.lanes * stride * itemsize * (stride <= place.lanes), CACHE_LINE):
        (place.first() + (AHEAD_BYTES + skip) // itemsize).prefetch()


def _are_records(place: Place, count: int) -> bool:
    is_far = not (is_worth_a_stride(place.stride) or place.consecutive)
    is_plain = place.mask is None and lanes_of(place.pointer) == 1
    return 1 < count <= place.lanes and is_far and is_plain


def _load(code: Code, place: Place, part: int) -> Value:
    """The elements that lie ``part`` after these. A stride of 0 gives a number."""
    lanes, mask = place.lanes, place.mask
    if place.stride == 0:
        return place.first()[part]
    if place.stride is not None:
        return (place.first() + part).load(lanes, mask, place.stride)
    start = place.pointer + part if lanes_of(place.pointer) == 1 else place.pointer
    gathered = moved(start, place.offset.splat(lanes))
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
    if place.stride == 0:
        lane = lanes - 1 if mask is None else _last_lane(lane_bits(mask))
        for part, value in enumerate(values):
            place.first()[part] = value.lane(lane)
        return
    values = [value.splat(lanes) for value in values]
    if _are_records(place, len(values)):
        records.store(place.starts(), values, place.stride == len(values))
    elif place.stride == len(values) > 1:
        woven = records.weaving(lanes, len(values))
        repeated = None if mask is None else mask.shuffle([lane % lanes for lane in woven])
        padded = [*values, *values][: next_power_of_two(len(values))]
        place.first().store(joined(padded).shuffle(woven), repeated)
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


def _last_lane(bits: Value) -> Value:
    return 63 - bits.made(
        call(bits.builder, "llvm.ctlz", bits.raw.type, bits.raw, ir.IntType(1)(0))
    )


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
