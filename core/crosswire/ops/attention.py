"""Scaled dot-product attention: ``attention(q, k, v, lengths[, mask], causal=, scale=)``.

========= =================================== ====================================================
``q``     (batch, heads, tokens, width)       head ``h`` uses key head ``h // (heads // kv_heads)``
``k``     (batch, kv_heads, keys, width)      ``keys`` and ``width`` are not 0
``v``     (batch, kv_heads, keys, v_width)    of the dtype of ``k``, which may differ from ``q``'s
lengths   (batch, 1, 1, 1), int32             the keys in use; a kernel clamps it to 0..keys
``mask``  (batch, heads, tokens, keys)        boolean (true: attend), or floats added to the scores
output    (batch, tokens, heads, v_width)     of the promoted dtype; tokens come before heads
========= =================================== ====================================================

The last axes of ``q``, ``k`` and ``v`` have stride 1. Other strides may be anything, 0 too, and
views are only element-aligned. Keys and values from the length on may hold anything, and change
nothing. With ``causal``, token ``i`` sees the keys up to ``length - tokens + i``. A token that sees
no key gives zeros. Scores and sums are in float32 at least; where all three inputs are 16-bit
floats, the softmax's weights may be rounded to that dtype. Scratch is at most linear in ``keys``.
A kernel may decline masks, dtypes and widths that it is not made for.
"""

from typing import Any

from crosswire.ops import checks
from crosswire.plugin import Call, Device, Op, Spec, dtypes

TOKENS_AT_ONCE = 128
"""In the portable definition, which keeps its memory linear in the context."""


def _rule(op: Op, device: Device, *inputs: Spec, causal: bool, scale: float) -> Call:
    q, k, v, _, *masks = inputs
    for spec in (q, k, v):
        checks.require_kind(op, spec.dtype, "f")
    for spec in masks:
        checks.require_kind("the mask of attention", spec.dtype, "bf")
    (batch, heads, tokens, width), (keys, v_width) = q.shape, v.shape[2:]
    out = Spec(device, dtypes.promote(q.dtype, k.dtype), (batch, tokens, heads, v_width))
    return Call(
        op,
        device,
        inputs,
        (out,),
        {"causal": causal, "scale": scale},
        operations=2 * batch * heads * tokens * keys * (width + v_width),
        constant=None if keys else 0,
    )


def _portable(q: Any, k: Any, v: Any, lengths: Any, *masks: Any, causal: bool, scale: float) -> Any:
    xp, device = q.__array_namespace__(), q.device
    (batch, heads, tokens, width), (kv_heads, keys) = q.shape, k.shape[1:3]
    dtype = dtypes.widened(dtypes.promote(q.dtype, k.dtype))
    q, k, v = (xp.astype(x, dtype, copy=False) for x in (q, k, v))
    key, lengths = xp.arange(keys, dtype=xp.int32, device=device), xp.minimum(lengths, keys)
    v = xp.where(key[:, None] < lengths, v, 0.0)
    parts = []
    for start in range(0, tokens, TOKENS_AT_ONCE):
        stop = min(start + TOKENS_AT_ONCE, tokens)
        grouped = batch, kv_heads, heads // kv_heads * (stop - start)
        scores = xp.reshape(q[:, :, start:stop], (*grouped, width)) @ k.mT
        scores = xp.reshape(scores, (batch, heads, -1, keys)) * scale
        later = xp.arange(tokens - 1 - start, tokens - 1 - stop, -1, dtype=xp.int32, device=device)
        seen = key + later[:, None] < lengths if causal else key < lengths
        for mask in masks:
            if mask.dtype == xp.bool:
                seen = seen & mask[:, :, start:stop]
            else:
                scores = scores + xp.astype(mask[:, :, start:stop], dtype)
        scores = xp.where(seen, scores, -xp.inf)
        blind = xp.max(scores, axis=-1, keepdims=True) == -xp.inf
        weights = xp.where(blind, 0.0, xp.nn.softmax(scores))
        mixed = xp.reshape(weights, (*grouped, keys)) @ v
        parts.append(xp.reshape(mixed, (batch, heads, stop - start, -1)))
    return xp.concat([xp.permute_dims(part, (0, 2, 1, 3)) for part in parts], axis=1)


ATTENTION = Op("attention", "nn", _rule, portable=_portable, exact=True)
