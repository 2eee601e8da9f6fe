"""Attention and rotary embeddings.

The forms of `Attention` that are not here, such as those with a soft cap or a sliding window, run
as the schema's function.
"""

from collections.abc import Callable

import numpy as np

import crosswire as cw
from crosswire_onnx.operators.indexing import along
from crosswire_onnx.operators.table import operator
from crosswire_onnx.values import cast


def _split_heads(x: cw.Array, heads: int) -> cw.Array:
    """From (batch, tokens, heads × width) to (batch, heads, tokens, width)."""
    if x.ndim == 4:
        return x
    if heads <= 0:
        raise ValueError("an input with three axes needs the number of heads")
    return cw.moveaxis(cw.reshape(x, (*x.shape[:2], heads, x.shape[2] // heads)), 2, 1)


def _join_heads(x: cw.Array) -> cw.Array:
    batch, heads, tokens, width = x.shape
    return cw.reshape(cw.moveaxis(x, 1, 2), (batch, tokens, heads * width))


@operator("Attention", most_outputs=3)
def attention(
    q: cw.Array,
    k: cw.Array,
    v: cw.Array,
    mask: cw.Array | None = None,
    past_k: cw.Array | None = None,
    past_v: cw.Array | None = None,
    *,
    is_causal: int,
    scale: float | None = None,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> tuple[cw.Array, cw.Array, cw.Array]:
    is_joined, past = q.ndim == 3, 0
    q, k, v = _split_heads(q, q_num_heads), *(_split_heads(x, kv_num_heads) for x in (k, v))
    if past_k is not None and past_v is not None:
        past, k, v = past_k.shape[2], cw.concat([past_k, k], axis=2), cw.concat([past_v, v], axis=2)
    tokens, keys = q.shape[2], k.shape[2]
    if mask is not None:
        hidden = False if mask.dtype == cw.bool else -cw.inf
        mask = mask if mask.dtype == cw.bool else cast(mask, q.dtype)
        if (missing := keys - mask.shape[-1]) > 0:
            widths = [(0, 0)] * (mask.ndim - 1) + [(0, missing)]
            mask = cw.pad(mask, widths, constant_values=hidden)
    # The kernel aligns the last token with the last key, and ONNX the first with the first new one.
    is_aligned = past + tokens == keys
    if is_causal and not is_aligned:
        seen = cw.arange(keys) <= along(0, 2, tokens) + past
        mask = seen if mask is None else cw.where(seen, mask, hidden)
    mixed = cast(cw.nn.attention(q, k, v, bool(is_causal) and is_aligned, scale, mask), q.dtype)
    return _join_heads(mixed) if is_joined else mixed, k, v


@operator("ScaledDotProduct")
def scaled_dot_product(
    q: cw.Array,
    k_transposed: cw.Array,
    v: cw.Array,
    mask: cw.Array | None = None,
    *,
    scale: float,
    axis: int,
    softmax: Callable[..., cw.Array],
    clears_nan: bool,
    adds_zeros: bool = False,
) -> cw.Array:
    """``softmax(q @ k_transposed * scale + mask) @ v``, in one kernel if the shapes allow."""
    rank = q.ndim
    if 3 <= rank == k_transposed.ndim == v.ndim and axis in (-1, rank - 1):
        scores = (*q.shape[:-1], k_transposed.shape[-1])
        fits = mask is None or np.broadcast_shapes(mask.shape, scores) == scores
        if fits and q.shape[:-2] == k_transposed.shape[:-2] == v.shape[:-2] and q.size and v.size:
            return cw.nn.attention(
                q, k_transposed.mT, v, scale=scale, mask=None if adds_zeros else mask
            )
    products = (q @ k_transposed) * scale
    weights = softmax(products if mask is None else products + mask, axis=axis)
    return (cw.where(cw.isnan(weights), 0, weights) if clears_nan else weights) @ v


@operator("RotaryEmbedding")
def rotary_embedding(
    x: cw.Array,
    cos: cw.Array,
    sin: cw.Array,
    positions: cw.Array | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> cw.Array:
    heads = _split_heads(x, num_heads)
    width = rotary_embedding_dim or heads.shape[-1]
    cos, sin = ((each if positions is None else each[positions])[:, None] for each in (cos, sin))
    halves = slice(width // 2), slice(width // 2, width)
    a, b = (
        heads[..., i] for i in ((slice(0, width, 2), slice(1, width, 2)) if interleaved else halves)
    )
    pairs = cw.stack([a * cos - b * sin, a * sin + b * cos], axis=-1 if interleaved else -2)
    turned = cw.reshape(pairs, (*heads.shape[:-1], width))
    if width < heads.shape[-1]:
        turned = cw.concat([turned, heads[..., width:]], axis=-1)
    return _join_heads(turned) if x.ndim == 3 else turned
