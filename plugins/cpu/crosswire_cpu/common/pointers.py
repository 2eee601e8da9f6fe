"""Loads and stores of generated code: masked, strided, and of dtypes that registers lack."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from llvmlite import ir

from crosswire.plugin import DType
from crosswire.plugin.dtypes import (
    HALVES,
    bfloat16,
    bool_,
    float16,
    float32,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
)
from crosswire.plugin.layout import next_power_of_two
from crosswire_cpu.common.values import Value, call, constant, joined, llvm_type, where
from crosswire_cpu.device import target

POINTER = ir.PointerType()
VOID = ir.VoidType()
MASKED_STRIDE = 2
"""The widest that a masked load covers in one piece. Some processors take each lane by itself."""
CONVERTS_FLOAT16 = target.has("f16c") or target.ARM
"""Without the instruction, LLVM would call a library that may not be there."""


@dataclass(frozen=True)
class Pointer:
    """The address of an element. The 16-bit floats load as float32, and are rounded to store.

    Lanes outside a ``mask`` touch no memory, and load as zero.
    """

    builder: Any
    raw: Any
    dtype: DType

    @staticmethod
    def at(address: Value, dtype: DType) -> Pointer:
        return Pointer(address.builder, address.builder.inttoptr(address.raw, POINTER), dtype)

    @property
    def address(self) -> Value:
        return Value(self.builder, self.builder.ptrtoint(self.raw, llvm_type(int64)), int64)

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.builder, self.raw, dtype)

    def __add__(self, offset: Value | int) -> Pointer:
        """So many elements on. A vector of offsets gives an address for each lane."""
        steps = offset.to(int64) if isinstance(offset, Value) else self._whole(offset)
        raw = self.builder.gep(self.raw, [steps.raw], source_etype=llvm_type(stored(self.dtype)))
        raw.type = POINTER if steps.lanes == 1 else ir.VectorType(POINTER, steps.lanes)
        return Pointer(self.builder, raw, self.dtype)

    def __getitem__(self, offset: Value | int) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Value | int, value: Value | int) -> None:
        (self + offset).store(value if isinstance(value, Value) else self._whole(value))

    def load(self, lanes: int = 1, mask: Value | None = None, stride: Value | int = 1) -> Value:
        """Elements that lie ``stride`` apart. A stride of 0 gives a number."""
        if mask is not None and (isinstance(stride, Value) or stride > MASKED_STRIDE):
            return (self + self._counting(lanes) * stride).gather(mask)
        if isinstance(stride, Value):
            # Single loads beat the gather instructions of most processors.
            bits = self.view(stored(self.dtype))
            return decoded(joined([bits[stride * lane] for lane in range(lanes)]), self.dtype)
        if stride == 0:
            return self.load()
        if stride == 1 or lanes == 1:
            return self._load("load", lanes, mask)
        if stride > 1 and mask is None:
            return self._spaced(lanes, stride)
        # One wider load and a shuffle beat a gather.
        reach = [lane * stride for lane in range(lanes)]
        picks, span = [place - min(reach) for place in reach], lanes * abs(stride)
        wanted = [picks.index(place) if place in picks else lanes for place in range(span)]
        every = self._every(lanes)
        mask = (every if mask is None else mask).shuffle(wanted, every.full(0))
        return (self + min(reach))._load("load", span, mask).shuffle(picks)

    def store(self, value: Value, mask: Value | None = None, stride: Value | int = 1) -> None:
        """Write a number or a vector, converted to this dtype."""
        if value.lanes == 1 or (isinstance(stride, int) and stride == 1):
            raw = encoded(value, self.dtype).raw
            if mask is None:
                self.builder.store(raw, self.raw, align=1)
            else:
                self._masked("store", VOID, mask, [raw], [])
        elif mask is None:
            bits, elements = self.view(stored(self.dtype)), encoded(value, self.dtype)
            for lane in range(value.lanes):
                bits[stride * lane] = elements.lane(lane)
        else:
            (self + self._counting(value.lanes) * stride).scatter(value, mask)

    def gather(self, mask: Value | None = None) -> Value:
        """The elements at a vector of addresses."""
        lanes = self.raw.type.count
        return self._load("gather", lanes, self._every(lanes) if mask is None else mask)

    def scatter(self, value: Value, mask: Value | None = None) -> None:
        """Write to a vector of addresses, from the first lane to the last."""
        mask = self._every(value.lanes) if mask is None else mask
        self._masked("scatter", VOID, mask, [encoded(value, self.dtype).raw], [])

    def prefetch(self) -> None:
        """Ask for this address's cache line. The address need not be valid."""
        to_read_as_data = map(llvm_type(int32), (0, 3, 1))
        call(self.builder, "llvm.prefetch", VOID, self.raw, *to_read_as_data)

    def _spaced(self, lanes: int, stride: int) -> Value:
        """Whole vectors and a shuffle. None reaches past the last element, where memory may end."""
        last = (lanes - 1) * stride
        starts = [min(k * lanes, last + 1 - lanes) for k in range(next_power_of_two(stride))]
        bits = joined([(self.view(stored(self.dtype)) + start).load(lanes) for start in starts])
        places = range(0, last + 1, stride)
        picks = [place + (place // lanes * lanes - starts[place // lanes]) for place in places]
        return decoded(bits.shuffle(picks), self.dtype)

    def _load(self, how: str, lanes: int, mask: Value | None) -> Value:
        kind = llvm_type(stored(self.dtype), lanes)
        if mask is None:
            raw = self.builder.load(self.raw, typ=kind, align=1)
        else:
            raw = self._masked(how, kind, mask, [], [kind(None)])
        return decoded(Value(self.builder, raw, stored(self.dtype)), self.dtype)

    def _masked(self, how: str, returns: Any, mask: Value, data: list[Any], rest: list[Any]) -> Any:
        args = (*data, self.raw, mask.raw, *rest)
        return call(self.builder, f"llvm.masked.{how}", returns, *args)

    def _whole(self, number: int) -> Value:
        return constant(self.builder, number, int64)

    def _counting(self, lanes: int) -> Value:
        return constant(self.builder, range(lanes), int64)

    def _every(self, lanes: int) -> Value:
        return constant(self.builder, 1, bool_).splat(lanes)


def stored(dtype: DType) -> DType:
    """The dtype that stands for ``dtype`` in memory."""
    return uint16 if dtype in HALVES else uint8 if dtype == bool_ else dtype


def decoded(bits: Value, dtype: DType) -> Value:
    """The value of stored elements."""
    if dtype == bfloat16:
        return (bits.to(uint32) << 16).view(float32)
    if dtype != float16:
        return bits.to(dtype)
    if CONVERTS_FLOAT16:
        return bits.view(float16).to(float32)
    word = bits.to(uint32)
    magnitude = (((word & 0x7FFF) << 13).view(float32) * 2.0**112).view(uint32)
    magnitude = where((word & 0x7C00) == 0x7C00, magnitude | 0x7F800000, magnitude)
    return (magnitude | (word & 0x8000) << 16).view(float32)


def encoded(value: Value, dtype: DType) -> Value:
    """The elements that store a value, rounded to the nearest, and to even at a tie."""
    if dtype not in HALVES:
        return value.to(dtype).to(stored(dtype))
    x = value.to(float32)
    if dtype == float16 and CONVERTS_FLOAT16:
        return x.to(float16).view(uint16)
    word = x.view(uint32)
    if dtype == bfloat16:
        return where(x != x, 0x7FC0, (word + 0x7FFF + ((word >> 16) & 1)) >> 16).to(uint16)
    size = abs(x)
    normal = (size.view(uint32) - (112 << 23) + 0xFFF + ((word >> 13) & 1)) >> 13
    # Adding a half leaves just the bits that a subnormal float16 keeps.
    finite = where(size < 2.0**-14, (size + 0.5).view(uint32) - 0x3F000000, normal)
    magnitude = where(x != x, 0x7E00, where(size < 65536.0, finite, 0x7C00))
    return (magnitude | (word >> 16) & 0x8000).to(uint16)
