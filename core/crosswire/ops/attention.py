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

A call with any of the following is the op ``extended_attention``, so that a kernel which knows
only the above is never given one. `crosswire.plugin.attention` reads a call of either op.

=========== ============================== =======================================================
``window``  0 for none; needs ``causal``   a token sees only the last ``window`` of its keys
``softcap`` 0 for none                     scaled scores ``s`` become ``softcap * tanh(s/softcap)``
``sinks``   (1, heads, 1, 1), floats       one more score in each softmax, with a value of zeros
``pages``   (batch, 1, 1, entries), int32  the page of each run of ``page_size`` keys
=========== ============================== =======================================================

The cap comes before the mask. Keys and values before the first token's window may hold anything.
With ``pages``, ``k`` and ``v`` are pools of shape (pages, kv_heads, page_size, width), which are
not empty, and ``keys`` is ``entries * page_size``. A kernel clamps each entry to the pool.
"""

from typing import Any

from crosswire.ops import checks
from crosswire.plugin import Call, Device, Op, Spec, dtypes
from crosswire.plugin.attention import EXTENDED, PLAIN, Options, most_keys, most_seen

TOKENS_AT_ONCE = 128
"""In the portable definition, which keeps its memory linear in the context."""


def _rule(op: Op, device: Device, *inputs: Spec, **params: Any) -> Call:
    options = Options(**params)
    given = options.named(inputs)
    q, k, v = given[:3]
    for spec in (q, k, v):
        checks.require_kind("attention", spec.dtype, "f")
    if given.mask is not None:
        checks.require_kind("the mask of attention", given.mask.dtype, "bf")
    (batch, heads, tokens, width), v_width = q.shape, v.shape[3]
    out = Spec(device, dtypes.promote(q.dtype, k.dtype), (batch, tokens, heads, v_width))
    keys = min(batch * most_seen(given, options, tokens), k.shape[0] * k.shape[2])
    return Call(
        op,
        device,
        inputs,
        (out,),
        params,
        operations=2 * heads * tokens * keys * (width + v_width),
        constant=None if most_keys(given) else 0,
    )


def _gathered(pool: Any, pages: Any) -> Any:
    """Each sequence's pages, one after another."""
    xp, (count, kv_heads, page_size, width) = pool.__array_namespace__(), pool.shape
    batch, entries = pages.shape[0], pages.shape[3]
    numbers = xp.clip(xp.reshape(pages, (-1,)), 0, count - 1)
    taken = xp.take(xp.moveaxis(pool, 0, 1), numbers, axis=1)
    return xp.moveaxis(xp.reshape(taken, (kv_heads, batch, entries * page_size, width)), 0, 1)


def _portable(*inputs: Any, **params: Any) -> Any:
    options = Options(**params)
    q, k, v, lengths, mask, sinks, pages = options.named(inputs)
    if pages is not None:
        k, v = _gathered(k, pages), _gathered(v, pages)
    xp, device, window = q.__array_namespace__(), q.device, options.window
    (batch, heads, tokens, width), (kv_heads, keys) = q.shape, k.shape[1:3]
    dtype = dtypes.widened(dtypes.promote(q.dtype, k.dtype))
    q, k, v = (xp.astype(x, dtype, copy=False) for x in (q, k, v))
    key, lengths = xp.arange(keys, dtype=xp.int32, device=device), xp.clip(lengths, 0, keys)
    used = key[:, None] < lengths
    if window:
        used = used & (key[:, None] + (tokens - 1) >= lengths - window)
    v, parts = xp.where(used, v, 0.0), []
    for start in range(0, tokens, TOKENS_AT_ONCE):
        stop = min(start + TOKENS_AT_ONCE, tokens)
        grouped = batch, kv_heads, heads // kv_heads * (stop - start)
        scores = xp.reshape(q[:, :, start:stop], (*grouped, width)) @ k.mT
        scores = xp.reshape(scores, (batch, heads, -1, keys)) * options.scale
        if options.softcap:
            scores = options.softcap * xp.tanh(scores / options.softcap)
        later = xp.arange(tokens - 1 - start, tokens - 1 - stop, -1, dtype=xp.int32, device=device)
        seen = key + later[:, None] < lengths if options.causal else key < lengths
        if window:
            seen = seen & (key + later[:, None] >= lengths - window)
        if mask is not None and mask.dtype == xp.bool:
            seen = seen & mask[:, :, start:stop]
        elif mask is not None:
            scores = scores + xp.astype(mask[:, :, start:stop], dtype)
        scores = xp.where(seen, scores, -xp.inf)
        if sinks is not None:
            sunk = xp.broadcast_to(xp.astype(sinks, dtype), (*scores.shape[:3], 1))
            scores = xp.concat([scores, sunk], axis=-1)
        blind = xp.max(scores, axis=-1, keepdims=True) == -xp.inf
        weights = xp.where(blind, 0.0, xp.nn.softmax(scores))[..., :keys]
        mixed = xp.reshape(weights, (*grouped, keys)) @ v
        parts.append(xp.reshape(mixed, (batch, heads, stop - start, -1)))
    return xp.concat([xp.permute_dims(part, (0, 2, 1, 3)) for part in parts], axis=1)


ATTENTION = Op(PLAIN, "nn", _rule, portable=_portable, exact=True)
EXTENDED_ATTENTION = Op(EXTENDED, "nn", _rule, portable=_portable, exact=True)
