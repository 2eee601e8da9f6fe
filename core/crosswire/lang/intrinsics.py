"""Operations that processors have and arrays do not."""

import struct
from collections.abc import Sequence
from functools import partial
from typing import Any

from crosswire.lang.builder import current
from crosswire.lang.complexes import make_complex
from crosswire.lang.conversions import cast, typed, unsigned, value_of
from crosswire.lang.elementwise import apply
from crosswire.lang.values import Value, primitive, promoted, type_of
from crosswire.plugin.dtypes import int8, int32, uint32

rsqrt, sinpi, cospi = (partial(apply, name) for name in ("rsqrt", "sinpi", "cospi"))
approximate_divide = partial(apply, "approximate_divide")
"""``a / b`` to within 2 ulp, for a divisor between 2^-126 and 2^126."""


def approximate_reciprocal(x: Value) -> Any:
    """``1 / x`` to within 3 ulp, if both are normal numbers of 32 or 64 bits.

    An exact division has a branch for special cases, so its neighbours cannot overlap it.
    """
    has = current().target.has("approximate_reciprocal", x.dtype)
    return primitive("approximate_reciprocal", x) if has else 1 / x


def approximate_exp2(x: Any) -> Any:
    """``2 ** x`` to within 3 ulp. A result too small to be a normal number may be zero."""
    x = value_of(x)
    has = current().target.has("approximate_exp2", x.dtype)
    return primitive("approximate_exp2", x) if has else apply("exp2", x)


def fma(a: Any, b: Any, c: Any) -> Any:
    """``a * b + c``. Real floats are rounded once, and integers wrap."""
    common = promoted(*map(type_of, (a, b, c)))
    if common.dtype.kind in "biu":
        return apply("add", apply("multiply", a, b), c)
    if common.dtype.kind != "c":
        return apply("fma", a, b, c)
    if type_of(b).dtype.kind != "c":
        a, b = b, a
    is_real, (a, b, c) = type_of(a).dtype.kind != "c", (typed(x, common) for x in (a, b, c))
    real, imag = fma(a.real, b.real, c.real), fma(a.real, b.imag, c.imag)
    if not is_real:
        real, imag = fma(-a.imag, b.imag, real), fma(a.imag, b.real, imag)
    return make_complex(real, imag)


def multiply_high(a: Any, b: Any) -> Any:
    """The upper half of the product of two integers of 32 or 64 bits, taken as unsigned."""
    dtype = promoted(type_of(a), type_of(b)).dtype
    return cast(
        primitive("multiply_high", cast(a, unsigned(dtype)), cast(b, unsigned(dtype))), dtype
    )


def count_ones(x: Any) -> Any:
    """The bits that are set in an integer of 32 or 64 bits, as an int32."""
    return primitive("count_ones", _bits(x), dtype=int32)


def leading_zeros(x: Any) -> Any:
    """The zeros above the highest set bit of an integer of 32 or 64 bits, as an int32."""
    return primitive("leading_zeros", _bits(x), dtype=int32)


def _bits(x: Any) -> Any:
    return cast(x, unsigned(value_of(x).dtype))


def dot4(a: Any, b: Any, total: Any, *, unsigned_a: bool = False) -> Any:
    """An int32 ``total`` plus the products of the four signed bytes of two 32-bit words.

    With ``unsigned_a``, the bytes of ``a`` have no sign.
    """
    a, b, total = (cast(x, int32) for x in (a, b, total))
    op, target = "mixed_dot4" if unsigned_a else "dot4", current().target
    if target.has(op):
        return primitive(op, a, b, total)
    if target.has("dot4"):  # With its top bit flipped, a byte is signed and 128 less.
        return dot4(a.view(uint32) ^ 0x80808080, b, total) + 128 * dot4(0x01010101, b, 0)
    for shift in range(0, 32, 8):
        total += (a >> shift & 255 if unsigned_a else _byte(a, shift)) * _byte(b, shift)
    return total


def permute_bytes(low: Any, high: Any, picks: tuple[int, int, int, int]) -> Any:
    """A uint32 of four of the bytes of two words, which are numbered from 0 to 7, lowest first."""
    words = cast(low, uint32), cast(high, uint32)
    if current().target.has("permute_bytes"):
        return primitive("permute_bytes", *words, sum([n << 4 * i for i, n in enumerate(picks)]))
    a, b, c, d = [(words[n // 4] >> n % 4 * 8 & 255) << 8 * i for i, n in enumerate(picks)]
    return a | b | c | d


def select_bits(mask: int, ones: Any, zeros: Any) -> Any:
    """A uint32 with the bits of ``ones`` where ``mask`` is set, and else those of ``zeros``."""
    ones, zeros = cast(ones, uint32), cast(zeros, uint32)
    if current().target.has("select_bits"):
        return primitive("select_bits", mask, ones, zeros)
    return ones & mask | zeros & (mask ^ 0xFFFFFFFF)


def look_up(table: Sequence[int], word: Any) -> tuple[Any, Any]:
    """Two words of entries from a table of 16 bytes, for the eight 4-bit numbers in a word.

    The first is for the low half of each byte, and the second for the high half.
    """
    word, packed = cast(word, uint32), bytes([entry & 255 for entry in table])
    if current().target.has("permute_bytes"):
        quarters = [cast(part, uint32) for part in struct.unpack("<4I", packed)]
        # A permutation picks among eight bytes, so a third one chooses between two others.
        within, which, found = word & 0x77777777, select_bits(0x44444444, word >> 1, 0x32103210), []
        permuted = partial(primitive, "permute_bytes")
        for shift in 0, 16:
            both = [permuted(*quarters[i : i + 2], within >> shift) for i in (0, 2)]
            found.append(permuted(*both, which >> shift))
        lows, highs = [permute_bytes(found[0], found[1], (i, i + 2, i + 4, i + 6)) for i in (0, 1)]
        return lows, highs
    return _entries(packed, word), _entries(packed, word >> 4)


def _entries(table: bytes, word: Value) -> Any:
    """Those that the low half of each byte names, by arithmetic on all four bytes at once."""
    each = 0x01010101
    low, high, *rest = [word >> bit & each for bit in range(4)]
    # Four entries are a polynomial of two bits. Its value fits in a byte, so all carries cancel.
    terms, found = (low, high, low & high), []
    for a, b, c, d in struct.iter_unpack("4B", table):
        factors = [number % 2**32 for number in (b - a, c - a, a - b - c + d)]
        found.append(sum(map(fma, terms, factors, [a * each, 0, 0])))
    for bit in rest:
        found = [x ^ (x ^ y) & bit * 255 for x, y in zip(found[::2], found[1::2], strict=True)]
    return found[0]


def _byte(word: Value, shift: int) -> Any:
    return (word.astype(uint32) >> shift).astype(int8).astype(int32)
