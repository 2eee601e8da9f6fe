"""Sums of products of bytes, four in each 32-bit lane, by the best instructions at hand."""

from crosswire.plugin import DType
from crosswire.plugin.dtypes import int8, int16, int32, uint8, uint32
from crosswire.plugin.quant import Coding
from crosswire_cpu.common.values import Value, call, constant, llvm_type, where
from crosswire_cpu.device import target
from crosswire_cpu.matmul import quads

LARGEST = 127
"""The magnitude that a block of ``x`` is scaled to."""

_BITS = 8 * target.VECTOR_BYTES
_VNNI = quads.AVAILABLE
_QUADS = (
    f"x86.avx512.vpdpbusd.{_BITS}"
    if _VNNI
    else "aarch64.neon.sdot.v4i32.v16i8"
    if target.has("dotprod")
    else None
)
_BYTE_PAIRS = {512: "x86.avx512.pmaddubs.w.512", 256: "x86.avx2.pmadd.ub.sw"}.get(_BITS)
_SHORT_PAIRS = {512: "x86.avx512.pmaddw.d.512", 256: "x86.avx2.pmadd.wd"}.get(_BITS)
_SHUFFLE = {512: "x86.avx512.pshuf.b.512", 256: "x86.avx2.pshuf.b"}.get(
    _BITS, "aarch64.neon.tbl1.v16i8" if target.ARM else None
)


def zero_of(coding: Coding) -> int:
    """The unsigned byte that stands for 0. A table's entries are raised by it."""
    if not coding.table:
        return coding.zero
    return 0x80 if max(coding.table) - min(coding.table) > LARGEST else -min(coding.table)


def _largest(coding: Coding) -> int:
    return max(coding.table) + zero_of(coding) if coding.table else (1 << coding.bits) - 1


def looked_up(codes: Value, coding: Coding) -> Value:
    """The raised entries of the table, for the four codes in each lane."""
    entries, places = [entry + zero_of(coding) for entry in coding.table], codes.view(uint8)
    if _SHUFFLE and places.lanes == target.VECTOR_BYTES:
        table = constant(codes.builder, entries * (places.lanes // len(entries)), uint8)
        return _instruction(_SHUFFLE, uint8, table, places).view(uint32)
    choices = [places.full(entry) for entry in entries]
    for bit in range(coding.bits):
        pairs = zip(choices[::2], choices[1::2], strict=True)
        choices = [where(places & 1 << bit == 0, even, odd) for even, odd in pairs]
    return choices[0].view(uint32)


def centres(coding: Coding) -> bool:
    """Whether `Dot` takes the zero off the codes itself: only VNNI can take 8 unsigned bits."""
    return _largest(coding) > LARGEST and not _VNNI


class Dot:
    """A running sum in each lane, for straight-line code."""

    def __init__(self, coding: Coding, start: Value) -> None:
        self._total, self._centres = start, centres(coding)
        self._pairs: list[Value] = []
        largest_code = zero_of(coding) if self._centres else _largest(coding)
        self._room = 0x7FFF // (2 * LARGEST * largest_code)
        """How many sums of two products fit in 16 bits."""

    def add(self, codes: Value, x: Value) -> None:
        """Add the products of four codes in each lane with the four signed bytes of a word."""
        codes = (codes ^ 0x80808080 if self._centres else codes).view(int8)
        x = x.splat(self._total.lanes).view(int8)
        if _QUADS:
            self._total = _instruction(_QUADS, int32, self._total, codes, x)
            return
        self._pairs.append(self._in_pairs(codes, x))
        if len(self._pairs) == self._room:
            self.total()

    def total(self) -> Value:
        if self._pairs:
            shorts, self._pairs = sum(self._pairs[1:], self._pairs[0]), []
            if _SHORT_PAIRS:
                self._total += _instruction(_SHORT_PAIRS, int32, shorts, shorts.full(1))
            else:
                even, odd = _even_and_odd(shorts, int32)
                self._total += even + odd
        return self._total

    def _in_pairs(self, codes: Value, x: Value) -> Value:
        if not _BYTE_PAIRS:
            (a, b), (c, d) = _even_and_odd(codes, int16), _even_and_odd(x, int16)
            return a * c + b * d
        if self._centres and _BITS == 256:
            codes, x = abs(codes), _instruction("x86.avx2.psign.b", int8, x, codes)
        elif self._centres:
            codes, x = abs(codes), where(codes < 0, -x, x)
        return _instruction(_BYTE_PAIRS, int16, codes, x)


def _instruction(name: str, returns: DType, *args: Value) -> Value:
    kind = llvm_type(returns, target.lanes(returns))
    raw = call(args[0].builder, f"llvm.{name}", kind, *[arg.raw for arg in args])
    return args[0].made(raw, returns)


def _even_and_odd(narrow: Value, wide: DType) -> tuple[Value, Value]:
    both, bits = narrow.view(wide), 8 * narrow.dtype.itemsize
    return both << bits >> bits, both >> bits
