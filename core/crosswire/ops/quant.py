"""Products with quantised weights, and their rows. `crosswire.plugin.quant` describes ``words``.

``words`` is contiguous, and aligned as a new array is. Its last axis is the tile, which is
`tile_on` its device unless ``jit`` has moved it: a kernel declines any other. No kernel that may
still be running writes ``words``, so a kernel may read them before earlier ones have ended.

``quant_linear(x, words, layout=, out_dtype=)`` takes a contiguous ``x`` (tokens, cols), only
element-aligned, and gives (tokens, rows). Each is float16, bfloat16 or float32, and ``cols`` is
not 0. A kernel may move each element of ``x`` by 1/254 of the largest magnitude in its block of 32
(int8 with a scale for each block), or round ``x`` and the weights to 16-bit floats. Sums are in
int32 or float32, no finite float32 ``x`` overflows on the way, and a token with a NaN or an
infinity gives no finite result.

``quant_rows(words, indices, layout=)`` gives the exact float32 weights (count, cols) of the rows
that the contiguous int32 or int64 ``indices`` (count,) name. They are checked as in ``gather``.
"""

from typing import Any

from crosswire.plugin import Call, Device, DType, Op, Spec, dtypes
from crosswire.plugin.quant import BLOCK, Layout

WIDENED = 1 << 22
"""Weights that the portable product holds as floats at a time."""


def _linear(op: Op, device: Device, x: Spec, words: Spec, layout: Layout, out_dtype: DType) -> Call:
    for dtype in (x.dtype, out_dtype):
        if dtypes.widened(dtype) != dtypes.float32:
            raise TypeError(f"quant.linear works in float16, bfloat16 and float32, not {dtype}")
    out = Spec(device, out_dtype, (x.shape[0], layout.rows))
    return Call(
        op,
        device,
        (x, words),
        (out,),
        {"layout": layout, "out_dtype": out_dtype},
        operations=2 * out.size * layout.cols,
        constant=None if layout.cols else 0,
    )


def _rows(op: Op, device: Device, words: Spec, indices: Spec, *, layout: Layout) -> Call:
    out = Spec(device, dtypes.float32, (indices.size, layout.cols))
    return Call(op, device, (words, indices), (out,), {"layout": layout}, operations=out.size)


def _fields(xp: Any, words: Any, bits: int) -> Any:
    """The pieces of each word, lowest first, along a new last axis."""
    shifts = xp.arange(0, 32, bits, dtype=xp.uint32, device=words.device)
    return (words[..., None] >> shifts) & ((1 << bits) - 1)


def _codes(xp: Any, section: Any, bits: int) -> Any:
    """A section's part of each code, as (rows, blocks, 32)."""
    words = xp.reshape(section, (section.shape[0], -1, 1, bits))
    shifts = xp.arange(0, 8, bits, dtype=xp.uint32, device=section.device)[:, None]
    codes = _fields(xp, words >> shifts, 8) & ((1 << bits) - 1)
    return xp.reshape(codes, (section.shape[0], -1, BLOCK))


def _from_half(xp: Any, bits: Any) -> Any:
    """The float32 that has the value of a float16's bits."""
    exponent, fraction = (bits >> 10) & 31, bits & 1023
    digits = xp.astype(xp.where(exponent == 0, fraction * 2, fraction + 1024), xp.float32)
    size = digits * xp.astype(1 << exponent, xp.float32) * 2.0**-25
    size = xp.where(exponent < 31, size, xp.where(fraction == 0, size * xp.inf, xp.nan))
    return xp.where(bits > 0x7FFF, -size, size)


def _weights(xp: Any, rows: Any, layout: Layout) -> Any:
    """The float32 values of rows of words."""
    coding = layout.coding
    spans = rows.shape[0], layout.cols // coding.span
    codes = _codes(xp, rows[:, : layout.high], coding.low_bits)
    if coding.high_bits:
        codes = codes | (_codes(xp, rows[:, layout.high : layout.factors], coding.high_bits) << 4)
    values = xp.astype(codes, xp.float32) - coding.zero
    halves = xp.reshape(_fields(xp, rows[:, layout.scales :], 16), (spans[0], -1))
    scales = xp.reshape(_from_half(xp, halves[:, : layout.halves]), (*spans, 1, -1))
    if coding.span > BLOCK:
        factors = xp.astype(_fields(xp, rows[:, layout.factors : layout.scales], 8), xp.int8)
        scales = scales * xp.astype(xp.reshape(factors, (*spans, -1, 2)), xp.float32)
    if coding.offsets:
        values = scales[..., :1] * xp.reshape(values, (*spans, -1, BLOCK)) - scales[..., 1:]
    else:
        values = scales[..., None] * xp.reshape(values, (*scales.shape, -1))
    return xp.reshape(values, (spans[0], layout.cols))


def _portable_linear(x: Any, words: Any, *, layout: Layout, out_dtype: DType) -> Any:
    xp = x.__array_namespace__()
    x, step = xp.astype(x, xp.float32, copy=False), -(-WIDENED // (layout.cols * words.shape[2]))
    parts = [
        x @ _weights(xp, xp.reshape(words[start : start + step].mT, (-1, layout.words)), layout).mT
        for start in range(0, words.shape[0], step)
    ]
    return xp.concat(parts, axis=1)[:, : layout.rows]


def _portable_rows(words: Any, indices: Any, *, layout: Layout) -> Any:
    xp, tile = words.__array_namespace__(), words.shape[2]
    # Taking from as many zeros as there are rows refuses those that only fill up the last tile.
    zeros = xp.broadcast_to(xp.zeros_like(indices[:1]), (layout.rows,))
    rows = zeros[indices] + indices % layout.rows
    return _weights(xp, words.mT[rows // tile, rows % tile], layout)


QUANT_LINEAR = Op("quant_linear", "quant", _linear, portable=_portable_linear, exact=True)
QUANT_ROWS = Op("quant_rows", "quant", _rows, portable=_portable_rows, exact=True)
