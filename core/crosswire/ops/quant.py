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

``expert_linear(x, weights, experts, layout=, out_dtype=)`` gives (tokens, k, rows), whose
``[t, j]`` is ``quant_linear`` of ``x[t, j]`` with the matrix ``experts[t, j]``. The contiguous
``x`` is (tokens, k, cols), or (tokens, 1, cols) where a token's experts share it. The contiguous
int32 or int64 ``experts`` (tokens, k) are checked as in ``gather``: they may be negative, and a
token may name one twice. There is at least one expert, and ``weights`` is one of

- ``words`` with the experts along a further axis in front, and the ``layout`` of one matrix;
- floats (experts, rows, cols) of any of those three dtypes and any strides, with ``layout`` None.
  Earlier kernels may still be writing these. Sums are in float32, and nothing is rounded before
  unless the weights are 16-bit floats: ``x`` may then be rounded to their dtype.

`Call.extended` is set for ``expert_linear``, and for any coding that is not basic.
"""

from typing import Any

from crosswire.plugin import Call, Device, DType, Op, Spec, dtypes
from crosswire.plugin.quant import BLOCK, Coding, Layout

WIDENED = 1 << 22
"""Weights that the portable product holds as floats at a time."""


def _require_narrow(name: str, *given: DType) -> None:
    for dtype in given:
        if dtypes.widened(dtype) != dtypes.float32:
            raise TypeError(f"quant.{name} works in float16, bfloat16 and float32, not {dtype}")


def _linear(op: Op, device: Device, x: Spec, words: Spec, layout: Layout, out_dtype: DType) -> Call:
    _require_narrow("linear", x.dtype, out_dtype)
    out = Spec(device, out_dtype, (x.shape[0], layout.rows))
    return Call(
        op,
        device,
        (x, words),
        (out,),
        {"layout": layout, "out_dtype": out_dtype},
        operations=2 * out.size * layout.cols,
        constant=None if layout.cols else 0,
        extended=not layout.coding.is_basic,
    )


def _experts(
    op: Op,
    device: Device,
    x: Spec,
    weights: Spec,
    experts: Spec,
    layout: Layout | None,
    out_dtype: DType,
) -> Call:
    _require_narrow("expert_linear", x.dtype, out_dtype, *[weights.dtype] * (layout is None))
    if experts.size and not weights.shape[0]:
        raise IndexError("the weights have no expert to pick")
    out = Spec(device, out_dtype, (*experts.shape, layout.rows if layout else weights.shape[1]))
    return Call(
        op,
        device,
        (x, weights, experts),
        (out,),
        {"layout": layout, "out_dtype": out_dtype},
        operations=2 * out.size * x.shape[2],
        constant=None if x.shape[2] else 0,
        extended=True,
    )


def _rows(op: Op, device: Device, words: Spec, indices: Spec, *, layout: Layout) -> Call:
    out = Spec(device, dtypes.float32, (indices.size, layout.cols))
    inputs, params, extended = (words, indices), {"layout": layout}, not layout.coding.is_basic
    return Call(op, device, inputs, (out,), params, operations=out.size, extended=extended)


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


def _from_power(xp: Any, exponent: Any) -> Any:
    """``2.0 ** (exponent - 128)`` for a byte, in exact steps that stay within float32's range."""
    power = xp.where(exponent < 128, xp.full_like(exponent, 2.0**-64, dtype=xp.float32), 1.0)
    below = power
    for bit in range(7):
        power = xp.where((exponent >> bit) & 1 == 0, power, power * 2.0 ** (1 << bit))
    return power * below


def _from_table(xp: Any, codes: Any, table: tuple[int, ...]) -> Any:
    """The entries, as signed bytes. Four share a word, so that no array comes from the host."""
    a, b, c, d = (
        sum((entry & 255) << 8 * i for i, entry in enumerate(table[first : first + 4]))
        for first in range(0, len(table), 4)
    )
    word = xp.where(codes < 4, a, xp.where(codes < 8, b, xp.full_like(codes, c)))
    return xp.astype((xp.where(codes < 12, word, d) >> (codes & 3) * 8) & 255, xp.int8)


def _factors(xp: Any, section: Any, coding: Coding, spans: tuple[int, int]) -> Any:
    """As (rows, spans, runs, 1), or with offsets (rows, spans, runs, 2)."""
    if coding.offsets:
        factors = _fields(xp, section, 8 // coding.runs)
    else:
        factors = xp.astype(_fields(xp, section, 8), xp.int8)
    return xp.astype(xp.reshape(factors, (*spans, -1, 1 + coding.offsets)), xp.float32)


def _weights(xp: Any, rows: Any, layout: Layout) -> Any:
    """The float32 values of rows of words."""
    coding = layout.coding
    spans = rows.shape[0], layout.cols // coding.span
    codes = _codes(xp, rows[:, : layout.high], coding.low_bits)
    if coding.high_bits:
        high = _codes(xp, rows[:, layout.high : layout.factors], coding.high_bits)
        codes = codes | (high << coding.low_bits)
    codes = _from_table(xp, codes, coding.table) if coding.table else codes
    values = xp.astype(codes, xp.float32) - coding.zero
    bits, decoded = (8, _from_power) if coding.powers else (16, _from_half)
    scales = xp.reshape(_fields(xp, rows[:, layout.scales :], bits), (spans[0], -1))
    scales = xp.reshape(decoded(xp, scales[:, : spans[1] * (1 + coding.offsets)]), (*spans, 1, -1))
    if coding.factor_bytes:
        scales = scales * _factors(xp, rows[:, layout.factors : layout.scales], coding, spans)
    values = scales[..., :1] * xp.reshape(values, (*scales.shape[:3], -1))
    values = values - scales[..., 1:] if coding.offsets else values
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


def _portable_experts(
    x: Any, weights: Any, experts: Any, *, layout: Layout | None, out_dtype: DType
) -> Any:
    """Each pick gathers its matrix. With more picks than experts, each expert takes every token."""
    xp, count, (tokens, k) = x.__array_namespace__(), weights.shape[0], experts.shape

    def product(inputs: Any, matrix: Any) -> Any:
        if layout:
            return _portable_linear(inputs, matrix, layout=layout, out_dtype=out_dtype)
        return xp.astype(inputs, xp.float32, copy=False) @ xp.astype(matrix, xp.float32).mT

    if tokens * k <= count:
        picks = [(t, j) for t in range(tokens) for j in range(k)]
        parts = [
            product(x[t, j % x.shape[1], None], weights[experts[t, j, None]][0]) for t, j in picks
        ]
        return xp.reshape(xp.concat(parts), (tokens, k, -1))
    picked, out = xp.arange(count, device=x.device)[experts][..., None], 0.0
    for expert in range(count):
        every = product(xp.reshape(x, (-1, x.shape[2])), weights[expert])
        out = xp.where(picked == expert, xp.reshape(every, (*x.shape[:2], -1)), out)
    return out


EXPERT_LINEAR = Op("expert_linear", "quant", _experts, portable=_portable_experts, exact=True)
QUANT_LINEAR = Op("quant_linear", "quant", _linear, portable=_portable_linear, exact=True)
QUANT_ROWS = Op("quant_rows", "quant", _rows, portable=_portable_rows, exact=True)
