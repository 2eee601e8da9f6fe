"""Copies the operands of attention that the copy engine cannot take as they are into *planes*.

A 16-bit operand of an odd width or stride has one plane. A float32 one is a sum of three in
bfloat16, which tensor cores can multiply.

The three planes of a number hold all its 24 bits, and lie one after another in each line. Of the
nine products of two numbers' planes, the three that ``attention.cu`` leaves out are no greater
than a rounding of float32. An infinity becomes 1 + 0 + infinity, with its sign: the last plane
meets only the other number's first, which is zero only where that number is.
"""

import math
from collections.abc import Iterator
from typing import Any

from crosswire import gpu, lang
from crosswire.gpu.nn.heads import Strided
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.kernels.launches import Run
from crosswire.lang import Pointer, Value
from crosswire.lang.pointers import VECTOR_BYTES
from crosswire.plugin import Call, Spec, dtypes
from crosswire.plugin.layout import broadcast_strides, ceil_div

PLANES = 3
GROUP = 256
PIECE = 4
"""The neighbouring elements of a work-item."""
DEPTH, PANEL = 16, 64
"""Planes start at multiples of the first in queries and keys, and of the second in values."""
WIDEST_HALF = 128
"""Wider float32 sums would not fit in registers, so each half of such values has its own planes.
Sums of 16-bit values may be twice as wide."""


def attention_planes(
    x: Strided,
    lengths: Strided | None,
    out: Pointer,
    batch: Value,
    heads: Divisor,
    tokens: Divisor,
    *,
    width: int,
    halves: int,
    planes: int,
    pitch: int,
) -> None:
    """``width`` is that of a half, and ``pitch`` that of one of its planes."""
    across = ceil_div(width, DEPTH) * DEPTH // PIECE
    item = lang.group_id() * lang.group_size() + lang.local_id()
    half, column = item // across, item % across * PIECE
    line = half // halves
    stack = tokens.quotient(line)
    sequence, token = heads.quotient(stack), line - stack * tokens.length
    if sequence >= batch or (lengths is not None and token >= lengths.at(sequence, 0, 0)[0]):
        return
    source = x.at(sequence, stack - sequence * heads.length, token) + half % halves * width
    numbers = [source[min(column + i, width - 1)].astype(dtypes.float32) for i in range(PIECE)]
    numbers = [lang.where(column + i < width, numbers[i], 0) for i in range(PIECE)]
    parts = [parts_of(number) if planes > 1 else [number] for number in numbers]
    for plane in lang.unrolled(planes):
        (out + ((half * planes + plane) * pitch + column)).store([own[plane] for own in parts])


@lang.compile_time
def parts_of(x: Value) -> list[Value]:
    """A number's planes, as float32."""
    # The first is truncated, as rounding the greatest numbers would overflow.
    is_infinite, first = abs(x) == math.inf, (x.view(dtypes.uint32) >> 16 << 16).view(x.dtype)
    first = lang.where(is_infinite, lang.apply("sign", x), first)
    second = lang.where(is_infinite, 0, x - first).astype(dtypes.bfloat16).astype(x.dtype)
    return [first, second, x - first - second]


def is_mappable(x: Spec) -> bool:
    """Whether the copy engine can follow its strides."""
    strides = broadcast_strides(x, x.shape)[:3]
    return all(n >= 0 and n * x.itemsize % VECTOR_BYTES == 0 for n in strides)


def are_needed(call: Call) -> bool:
    return count(call) > 1 or not all(map(is_mappable, call.inputs[:3]))


def count(call: Call) -> int:
    """The planes of each operand."""
    return PLANES if call.outputs[0].dtype == dtypes.float32 else 1


def halves(call: Call) -> int:
    """The parts into which the values' columns are cut."""
    return 1 + (call.inputs[2].shape[3] > (WIDEST_HALF if count(call) > 1 else 2 * WIDEST_HALF))


def operands(call: Call) -> tuple[Spec, ...]:
    """The queries, keys and values as ``attention.cu`` reads them."""
    if not are_needed(call):
        return call.inputs[:3]
    dtype = dtypes.bfloat16 if count(call) > 1 else call.outputs[0].dtype
    return tuple(
        Spec(x.device, dtype, (*x.shape[:3], lines["halves"] * lines["planes"] * lines["pitch"]))
        for x, lines in zip(call.inputs[:3], _lines(call), strict=True)
    )


def _lines(call: Call) -> Iterator[dict[str, Any]]:
    """The constants of `attention_planes` for each operand."""
    for x, parts, unit in zip(
        call.inputs, (1, 1, halves(call)), (DEPTH, DEPTH, PANEL), strict=False
    ):
        width = x.shape[3] // parts
        pitch = ceil_div(width, unit) * unit
        yield {"width": width, "halves": parts, "planes": count(call), "pitch": pitch}


def launches(call: Call) -> list[Run]:
    """They write the first three scratch arrays, which are the `operands`."""
    device, written, runs = call.device, operands(call), []
    found = gpu.operands(call, *written)
    reach = max(max(x.size, *map(abs, x.extent)) for x in (*call.inputs[:4], *written))
    index = dtypes.int32 if reach < 2**31 else dtypes.int64
    *given, lengths = [
        Strided(found[i], *broadcast_strides(x, x.shape)[:3]) for i, x in enumerate(call.inputs[:4])
    ]
    for i, lines in enumerate(_lines(call)):
        batch, heads, tokens, _ = call.inputs[i].shape
        columns = lines["halves"] * ceil_div(lines["width"], DEPTH) * DEPTH
        groups = ceil_div(batch * heads * tokens * columns, PIECE * GROUP)
        sizes = batch, divisor(heads, index), divisor(tokens, index)
        args = given[i], lengths if i else None, found[i - len(written)], *sizes
        runs.append(
            gpu.launch(device, attention_planes, groups, GROUP, *args, index=index, **lines)
        )
    return runs
