"""Attention, the rotary embedding and SiLU, against their formulas in float64."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from crosswire.plugin import DType, HostArray, Shape, dtypes
from crosswire.plugin.dtypes import bfloat16, bool_, float16, float32, float64, int32, int64
from crosswire.testing.case import Case, combinations
from crosswire.testing.samples import LAYOUTS, Sample

# Heads, key heads, tokens, keys, the keys in use, and the width.
_STEPS = [(9, 3, 1, 300, 131, 64), (8, 2, 1, 5000, 4099, 128), (8, 2, 1, 5000, 1, 128)]
_PROMPTS = [(9, 3, 63, 300, 127, 64), (4, 1, 130, 130, 130, 128), (9, 3, 64, 300, 40, 64)]
_ODD = [(2, 2, 5, 9, 9, 3), (6, 1, 1, 70, 70, 80), (1, 1, 3, 33, 0, 64)]
_WEIGHTS_ROUNDED = {float16: 2.0**13, bfloat16: 2.0**16}
"""The slack for weights that are rounded to 16 bits."""


def _attended(causal: bool, q: Any, k: Any, v: Any, length: Any, mask: Any = None) -> HostArray:
    k, v = (x.repeat(q.shape[-3] // k.shape[-3], axis=-3) for x in (k, v))
    length, key = length[..., None, None, None], np.arange(k.shape[-2])
    seen = key + causal * np.arange(q.shape[-2])[::-1, None] < length
    scores = q @ k.mT / np.sqrt(q.shape[-1])
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    scores = np.where(seen, scores, -np.inf)
    weights = np.nan_to_num(np.exp(scores - scores.max(axis=-1, keepdims=True)))
    totals = np.maximum(weights.sum(axis=-1, keepdims=True), 1)
    return weights / totals @ np.where(key[:, None] < length, v, 0)


def _attention(
    sizes: Shape,
    dtype: DType,
    causal: bool = True,
    layout: str = "dense",
    batch: Shape = (),
    **changed: Sample,
) -> Case:
    heads, kv_heads, tokens, keys, used, width = sizes
    cached = f"np.where(np.arange({keys})[:, None] < {used}, rng.normal(size=shape), np.nan)"
    samples = {
        "q": Sample(dtype, (*batch, heads, tokens, width), layout=layout),
        **dict.fromkeys("kv", Sample(dtype, (*batch, kv_heads, keys, width), cached, layout)),
        "length": Sample(int32, (), used),
        **changed,
    }
    masked = ", mask=mask" if "mask" in samples else ""
    code = f"cw.nn.attention(q, k, v, causal={causal}, kv_length=length{masked})"
    slack = _WEIGHTS_ROUNDED.get(samples["q"].dtype, 32)
    return Case("attention", code, samples, slack, 1, partial(_attended, causal))


def _attention_cases(full: bool) -> Iterator[Case]:
    for sizes in (*_STEPS, *_PROMPTS):
        yield from (_attention(sizes, dtype) for dtype in (float32, float16))
    for sizes, causal in combinations(full, "odd", _ODD, (False, True)):
        yield _attention(sizes, float32, causal)
    layouts = list(LAYOUTS)[1:] if full else ["offset", "padded", "transposed"]
    for layout, sizes in combinations(full, "views", layouts, [_STEPS[0], _PROMPTS[0]]):
        yield _attention(sizes, float16, layout=layout)
    for sizes in (_STEPS[0], _PROMPTS[0]):
        heads, _, tokens, keys, _, width = sizes
        yield _attention(sizes, bfloat16)
        yield _attention(sizes, float16, q=Sample(float32, (heads, tokens, width)))
        yield _attention(sizes, float32, False, batch=(2,), length=Sample(int64, (2,), [100, 3]))
        sharp = Sample(float32, (heads, tokens, width), "200 * rng.normal(size=shape)")
        yield replace(_attention(sizes, float32, q=sharp), slack=32 * 200)
    # Enough work for a tuned kernel to take several tiles of several steps.
    lengths = Sample(int32, (2,), [520, 141])
    yield _attention((14, 2, 150, 520, 520, 80), bfloat16, batch=(2,), length=lengths)
    if full:
        yield _attention((8, 2, 600, 1000, 999, 64), float32)
        yield _attention((2, 1, 300, 300, 300, 256), float16, causal=False)
        yield _attention((16, 4, 2, 700, 650, 96), float16, batch=(9,))
    heads, _, tokens, keys, _, _ = _PROMPTS[0]
    # The third token sees nothing.
    shown = "(rng.random(shape) < 0.5) & (np.arange(shape[-2]) != 2)[:, None]"
    yield _attention(_PROMPTS[0], float32, mask=Sample(bool_, (tokens, keys), shown))
    added = f"np.where({shown}, rng.normal(size=shape), -np.inf)"
    yield _attention(
        _PROMPTS[0], float32, False, mask=Sample(float32, (heads, tokens, keys), added)
    )
    yield _attention(
        _PROMPTS[0], float32, False, mask=Sample(bool_, (keys,), "rng.random(shape) < 0.5")
    )
    yield _attention(
        _PROMPTS[0], float32, mask=Sample(float32, (tokens, keys), layout="transposed")
    )
    yield _attention(_ODD[0], float64, v=Sample(float64, (2, 9, 7)))
    whole = _attention(_PROMPTS[1], float32)
    cuts = ((0, 1), (1, 64), (64, 128), (128, 130))
    chunks = f"[cw.nn.attention(q[:, a:b], k, v, True, kv_length=b) for a, b in {cuts}]"
    yield replace(whole, code=f"cw.concat({chunks}, axis=1)")
    yield replace(whole, code=whole.code.replace("=length", "=length + 9"))


def _attended_in_pages(options: dict[str, Any], names: list[str], *arrays: Any) -> HostArray:
    """One row at a time, from just the keys that it sees."""
    given = dict(zip(names, arrays, strict=True))
    q, k, v = arrays[:3]
    (batch, heads, tokens, width), size = q.shape, k.shape[2]
    out, cap = np.zeros((batch, heads, tokens, v.shape[3])), options.get("softcap")
    for s, token in np.ndindex(batch, tokens):
        end = given["length"][s] - (tokens - 1 - token) * options["causal"]
        seen = np.arange(max(0, end - options.get("window", end)), end)
        page = given["pages"][s, seen // size].clip(0, len(k) - 1) if "pages" in given else s
        keys, values = (x[page, :, seen % size].swapaxes(0, 1) for x in (k, v))
        scores = q[s, :, token].reshape(k.shape[1], -1, width) @ keys.mT / np.sqrt(width)
        scores = cap * np.tanh(scores / cap) if cap else scores
        scores = scores + (given["mask"][token, seen] if "mask" in given else 0)
        weights = np.exp(scores)
        sunk = np.exp(given["sinks"]).reshape(k.shape[1], -1, 1) if "sinks" in given else 0
        totals = np.maximum(weights.sum(axis=-1, keepdims=True) + sunk, 1e-300)
        out[s, :, token] = (weights / totals @ values).reshape(heads, -1)
    return out


def _extended(
    sizes: Shape,
    lengths: list[int],
    dtype: DType,
    page_size: int = 0,
    causal: bool = True,
    layout: str = "dense",
    **options: Any,
) -> Case:
    """``sizes`` are the heads, key heads, tokens and width. Keys that no token sees are NaN.

    The pages lie in a shuffled order, and entries that no token needs lie outside the pool.
    An option that is a `Sample` is an input.
    """
    (heads, kv_heads, tokens, width), batch = sizes, len(lengths)
    changed = {name: x for name, x in options.items() if isinstance(x, Sample)}
    options = {name: x for name, x in options.items() if name not in changed} | {"causal": causal}
    size = page_size or max(lengths) + 9
    entries = max(lengths) // size + 1
    key, ends = f"np.arange({entries * size})", f"np.c_[{lengths}]"
    reach = options.get("window", entries * size) + tokens - 1
    used = f"(({key} < {ends}) & ({key} >= {ends} - {reach})).reshape(-1, 1, {size}, 1)"
    order = f"np.random.default_rng(0).permutation({batch * entries})" if page_size else "..."
    cached = f"np.where({used}[{order}], rng.normal(size=shape), np.nan)"
    samples = {
        "q": Sample(dtype, (batch, heads, tokens, width), layout=layout),
        **dict.fromkeys(
            "kv", Sample(dtype, (batch * entries, kv_heads, size, width), cached, layout)
        ),
        "length": Sample(int32, (batch,), lengths),
    }
    if page_size:
        wild = f"rng.choice([-(2**31), -1, 2**31 - 1], {batch * entries})"
        table = f"np.where({used}.any((1, 2, 3)), np.argsort({order}), {wild}).reshape(shape)"
        samples["pages"] = Sample(int32, (batch, entries), table)
    samples |= changed
    keywords = [f"{name}={name}" for name in list(samples)[4:]]
    keywords += [f"{name}={value}" for name, value in options.items()]
    code = f"cw.nn.attention(q, k, v, kv_length=length, {', '.join(keywords)})"
    slack, expect = _WEIGHTS_ROUNDED.get(samples["q"].dtype, 32), _attended_in_pages
    return Case("extended_attention", code, samples, slack, 1, partial(expect, options, [*samples]))


def _extended_cases(full: bool) -> Iterator[Case]:
    step, prompt, sinks = (6, 2, 1, 64), (6, 2, 70, 64), Sample(float32, (6,))
    yield _extended(step, [130, 0, 1500, 64, 700], float16, 64)
    yield _extended(prompt, [70, 333, 9], float16, 64, window=100, softcap=2.0, sinks=sinks)
    yield _extended(step, [900], float32, window=700, softcap=2.0, sinks=sinks)
    # Entries in use that lie outside the pool stand for its first page and its last.
    pool, wild = Sample(float32, (4, 1, 5, 3)), Sample(int32, (1, 4), [[4, -1, 2**31 - 1, 2]])
    yield _extended((2, 1, 3, 3), [18], float32, 5, False, k=pool, v=pool, pages=wild)
    if not full:
        return
    for sizes, dtype, page_size in combinations(
        full, "pages", [step, prompt], [float16, float32], [0, 1, 16, 48, 256]
    ):
        yield _extended(sizes, [600, 77], dtype, page_size, window=150, sinks=sinks)
    for tokens, width in combinations(full, "widths", [1, 40], [96, 128, 256, 512]):
        yield _extended((8, 2, tokens, width), [200, 1100], bfloat16, 64)
    for sizes, layout in combinations(full, "views", [step, prompt], ["offset", "reversed"]):
        yield _extended(sizes, [300, 128], float16, 64, layout=layout, window=64)
    yield _extended(prompt, [255], float16, 64, window=1, mask=Sample(float32, (70, 256)))
    yield _extended(prompt, [100, 7], float64, 16, False, softcap=0.5, sinks=sinks)


def _turned(interleaved: bool, x: Any, positions: Any, frequencies: Any) -> HostArray:
    half = len(frequencies)
    first, second = np.s_[::2, 1::2] if interleaved else np.s_[:half, half:]
    angles = positions[..., None, :, None] * frequencies
    pairs = (x[..., first] + 1j * x[..., second]) * np.exp(1j * angles)
    turned = np.empty_like(x)
    turned[..., first], turned[..., second] = pairs.real, pairs.imag
    return turned


def cases(full: bool) -> Iterator[Case]:
    yield from _attention_cases(full)
    yield from _extended_cases(full)
    shapes = [(2, 3, 5, 64), (9, 1, 6)]
    for dtype, shape, interleaved, layout in combinations(
        full, "rope", dtypes.FLOATS, shapes, (False, True), ["dense", "transposed", "offset"]
    ):
        samples = {
            "x": Sample(dtype, shape, layout=layout),
            "positions": Sample(int32, (*shape[:-3], shape[-2]), "rng.integers(0, 2**17, shape)"),
            # Powers of two, so that the angles are exact on a device without float64 too.
            "frequencies": Sample(float32, (shape[-1] // 2,), "0.5 ** np.arange(*shape)"),
        }
        code = f"cw.nn.rope(x, positions, frequencies, {interleaved})"
        op = "rope_angles" if dtype == float32 else "rope"
        yield Case(op, code, samples, 8, 2, partial(_turned, interleaved))
    for dtype in dtypes.FLOATS if full else (float32, float16):
        x = {"x": Sample(dtype, (37, 131), "rng.normal(size=shape) * rng.choice([1, 99], shape)")}
        yield Case("silu", "cw.nn.silu(x)", x, 8, 1e-25, lambda x: x / (1 + np.exp(-x)))
