"""Multiplies unsigned bytes with signed ones, four pairs in each 32-bit lane, by VNNI."""

from crosswire.plugin.dtypes import int8, int32
from crosswire_cpu.common.values import Value, call
from crosswire_cpu.device import target

AVAILABLE = target.has("avx512vnni" if target.VECTOR_BYTES == 64 else "avxvnni")
_FEWEST_LANES = 4


def plus_products(total: Value, unsigned: Value, signed: Value) -> Value:
    """``total`` plus the four products of each lane. Either factor may be one word for all."""
    lanes = total.lanes
    if lanes >= _FEWEST_LANES:
        factors = [(x.splat(lanes) if x.lanes == 1 else x).view(int8) for x in (unsigned, signed)]
        name, operands = f"llvm.x86.avx512.vpdpbusd.{32 * lanes}", [x.raw for x in factors]
        return total.made(
            call(total.builder, name, total.raw.type, total.raw, *operands), total.dtype
        )
    for shift in range(0, 32, 8):
        total += (unsigned >> shift & 0xFF) * (signed.view(int32) << 24 - shift >> 24).view(
            total.dtype
        )
    return total
