"""Matrix tiles of 16 by 16, which a sub-group holds in registers and multiplies on tensor cores.

A product is ``sums + left @ right.T``, so each *line* of either operand runs along the inner axis.
The operands are a `Fragment` of 16-bit floats each, and the sums are a list of float32 values.
Only a target that `multiplies` the dtype has any of this, and a whole sub-group makes each call.

A work-item has the elements at `PLACES`, counted from its `corner`, of operands and sums alike. So
sums can become an operand, and an operand can be computed in registers. The size is the one that
NVIDIA, AMD, Intel and Vulkan's cooperative matrices all have or can compose. The places are
NVIDIA's, in sub-groups of 32.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from crosswire.lang import ir
from crosswire.lang.builder import constant, current
from crosswire.lang.conversions import cast, encoded
from crosswire.lang.groups import local_id
from crosswire.lang.pointers import Pointer, components
from crosswire.lang.values import Value, primitive
from crosswire.plugin import DType
from crosswire.plugin.dtypes import float32, int32, uint32

SIDE = 16
LANES = 32
"""The work-items that hold a tile."""
ROW_LANES = 4
"""The neighbouring work-items that hold a row."""
PLACES = tuple([(row, first + i) for first in (0, 8) for row in (0, 8) for i in (0, 1)])


class Fragment(NamedTuple):
    """A work-item's part of an operand, with two elements in each word."""

    dtype: DType
    words: Sequence[Any]


def multiplies(target: ir.Target, dtype: DType) -> bool:
    """Whether a target has fragments of this dtype."""
    return dtype.itemsize == 2 and target.has(f"multiply_{dtype}_fragments")


def multiplies_bytes(target: ir.Target) -> bool:
    """Whether a target has `multiply_bytes`."""
    return target.has("multiply_int8_fragments")


def corner() -> tuple[Any, Any]:
    """The row and the column of this work-item's first element."""
    return local_id() % LANES // ROW_LANES, local_id() % ROW_LANES * 2


def zeros() -> list[Any]:
    """Sums to start from."""
    return [cast(0, float32)] * len(PLACES)


def load(
    first: Pointer, pitch: int, skip: int = 0, *, right: bool = False, transposed: bool = False
) -> Fragment:
    """From shared memory, where its lines lie ``pitch`` apart, or side by side if ``transposed``.

    It starts at ``first + skip``, where the constant costs no instruction. Those two and ``pitch``
    are aligned to 16 bytes. ``right`` says which operand it will be.
    """
    if current().target.has("load_pitched_fragment"):  # The driver finds each lane's rows.
        how = [constant(int(number), uint32) for number in (pitch, right, transposed)]
        start = (first.computed() + skip).moved(first.base.dtype)
        like = constant(0, first.dtype)
        return Fragment(first.dtype, _four("load_pitched_fragment", uint32, start, like, *how))
    # Each eight lanes name the rows of one quarter, in the order that the product wants them.
    lane = local_id() % LANES
    minor, major = lane // 8 % 2 * 8, lane // 16 * 8
    row, column = (minor, major) if right == transposed else (major, minor)
    own = (first + ((row + lane % 8) * pitch + column)).computed() + skip
    op = "load_transposed_fragment" if transposed else "load_fragment"
    words = _four(op, uint32, own.moved(own.base.dtype))
    return Fragment(first.dtype, [words[i] for i in ((0, 2, 1, 3) if right else range(4))])


def rounded(values: Sequence[Value], dtype: DType) -> Fragment:
    """The operand whose elements at `PLACES` are these float32 values."""
    pairs = zip(values[::2], values[1::2], strict=True)
    if current().target.has(f"pair_{dtype}"):
        return Fragment(dtype, [primitive(f"pair_{dtype}", *pair, dtype=uint32) for pair in pairs])
    bits = [[encoded(x, dtype).astype(uint32) for x in pair] for pair in pairs]
    return Fragment(dtype, [low | high << 16 for low, high in bits])


def fma_pairs(a: Value, b: Any, c: Any) -> Any:
    """``a * b + c`` for words of two float16 each, on a target that has ``fma_pairs``."""
    return primitive("fma_pairs", a, b, c)


def multiply_add(left: Fragment, right: Fragment, sums: Sequence[Value]) -> list[Any]:
    """``sums + left @ right.T``. The products are exact, and the device may truncate their sum."""
    if left.dtype != right.dtype or not multiplies(current().target, left.dtype):
        raise TypeError(f"this device cannot multiply fragments of {left.dtype} and {right.dtype}")
    op, results = f"multiply_{left.dtype}_fragments", []
    if current().target.has("load_pitched_fragment"):
        whole = [x.node for x in (*left.words, *right.words, *sums)]
        return components(current().emit(op, float32, *whole, count=len(PLACES)), len(PLACES))
    for half in 0, 1:
        given = *left.words, *right.words[half::2], *sums[4 * half : 4 * half + 4]
        results += _four(op, float32, *[x.node for x in given])
    return results


def multiply_bytes(left: Sequence[Value], right: Sequence[Value]) -> list[Any]:
    """The first four sums of a product of int8, on a target that `multiplies_bytes`.

    The operands have four elements in each word, so a line has 32. The right one has eight lines.
    """
    sums = _four("multiply_int8_fragments", uint32, *[x.node for x in (*left, *right)])
    return [x.view(int32) for x in sums]


def _four(op: str, dtype: DType, *args: ir.Node) -> list[Value]:
    return components(current().emit(op, dtype, *args, count=4), 4)
