"""Products with quantised weights, within the bound on their rounding, and exact rows."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from crosswire.plugin import DType, HostArray, Shape
from crosswire.plugin.dtypes import bfloat16, float16, float32, int32, int64
from crosswire.plugin.quant_formats import FORMATS
from crosswire.quant import PACKED_FORMATS
from crosswire.testing.case import Case, combinations
from crosswire.testing.samples import Sample

_BASIC = [name for name in PACKED_FORMATS if FORMATS[name].coding.is_basic]
_EXTENDED = [name for name in PACKED_FORMATS if name not in _BASIC]
# Tokens, rows and columns: one token, a few, and more than a tile of them.
_ONE = [(1, 37, 768), (1, 1030, 2304), (1, 1, 256), (1, 80, 14336)]
_MANY = [(2, 130, 1280), (63, 70, 512), (7, 16, 256), (130, 200, 768)]
# Tokens, picks for each, experts, rows and columns.
_EXPERTS = [(1, 4, 6, 130, 768), (3, 2, 9, 37, 256), (16, 3, 4, 64, 512), (90, 2, 5, 70, 256)]
_EPS = float(np.finfo(float32).eps)
# Blocks of different sizes, each of which 8 bits hold exactly.
_EXACT = (
    "np.where(np.arange(shape[1]) % 32 == 5, 127, rng.integers(-127, 128, shape))"
    " * 2.0 ** rng.integers(-8, -5, (shape[0], shape[1] // 32)).repeat(32, axis=1)"
)


def _weights(format: str, shape: Shape) -> str:
    described = f"'{format}', {shape}"
    return f"w = cw.quant.from_gguf(cw.quant.random_blocks({described}), {described}); "


def _size(x: HostArray) -> HostArray:
    """Each token's root mean square, which is about that of its results."""
    return np.sqrt(np.mean(x * x, axis=-1, keepdims=True))


def _linear(
    format: str,
    sizes: Shape,
    dtype: DType = float32,
    values: str = _EXACT,
    layout: str = "dense",
    more: str = "",
) -> Case:
    tokens, rows, cols = sizes
    code = f"{_weights(format, (rows, cols))}cw.quant.linear(x, w{more})"
    # Six standard deviations of rounding the weights to bfloat16, or else x to 8 bits.
    share = 0.01 if values == _EXACT else 0.04
    x = Sample(dtype, (tokens, cols), values, layout)
    return Case("quant_linear", code, {"x": x}, share / _EPS, _size)


def _layer(format: str, sizes: Shape, normed: bool, gated: bool, added: bool) -> Case:
    tokens, rows, cols = sizes
    samples = {"x": Sample(float32, (tokens, cols), f"{1 + 99 * normed} * rng.normal(size=shape)")}
    if normed:
        samples["norm"] = Sample(float32, (cols,))
    if added:
        samples["residual"] = Sample(float32, (tokens, rows // (1 + gated)))
    value = "f('multiply', f('divide', y[0], f('add', f('exp', f('negative', y[0])), one)), y[1])"
    value = value.replace("one", "f.constant(1, cw.float32)") if gated else "y[0]"
    value = f"f('add', {value}, y[-1])" if added else value
    given = [f"lambda f, *y: {value}"] * (gated or added) + ["residual"] * added
    given += ["norm=(norm, 3e3)"] * normed + [f"parts={1 + gated}", "layout=w._layout"]
    call = f"fused_product('quant_linear', (x, w._data), {', '.join(given)}, out_dtype=cw.float32)"
    code = _weights(format, (rows, cols)) + call
    return Case("fused_product", code, samples, 0.04 / _EPS, 1 + gated)


def _experts(
    weights: str | Sample,
    sizes: Shape,
    shared: bool,
    picks: object = None,
    dtype: DType = float32,
    index: DType = int32,
) -> Case:
    tokens, k, count, rows, cols = sizes
    values = f"(lambda shape: {_EXACT})((shape[0] * shape[1], -(-shape[2] // 32) * 32))"
    values += "[:, : shape[2]].reshape(shape)"
    samples = {
        "x": Sample(dtype, (tokens, 1 if shared else k, cols), values),
        "picks": Sample(index, (tokens, k), picks or f"rng.integers(-{count}, {count}, shape)"),
    }
    code = "cw.quant.expert_linear(x, w, picks)"
    if isinstance(weights, Sample):
        samples["w"], share = weights, 1e-5
    else:
        code, share = _weights(weights, (count, rows, cols)) + code, 0.01
    return Case("expert_linear", code, samples, share / _EPS, lambda x, *_: _size(x))


def _expert_cases(full: bool) -> Iterator[Case]:
    formats = PACKED_FORMATS if full else ("Q4_K", "Q6_K", "MXFP4")
    for format, sizes, shared in combinations(full, "experts", formats, _EXPERTS, (True, False)):
        yield _experts(format, sizes, shared)
    # Every token picks one expert, and the last ones get none.
    yield _experts("Q4_K", (150, 2, 5, 32, 256), True, "np.arange(300).reshape(shape) % 2 * 2")
    yield _experts("Q4_K", (0, 2, 5, 32, 256), True)
    yield _experts("Q5_0", (3, 2, 4, 21, 96), False, dtype=float16, index=int64)
    for dtype, layout, sizes in [
        (float32, "dense", (1, 3, 4, 37, 100)),
        (bfloat16, "dense", (40, 2, 3, 70, 64)),
        (float16, "transposed", (2, 2, 5, 16, 33)),
    ]:
        weights = Sample(dtype, sizes[2:], "rng.normal(size=shape) * shape[2] ** -0.5", layout)
        yield _experts(weights, sizes, dtype == float32)
        wrong = _experts(weights, sizes, True, f"np.full(shape, {sizes[2]})")
        yield replace(wrong, raises=IndexError)
    for tokens, index in ((1, 5), (1, -6), (40, 5), (40, -(2**31))):
        picks = f"np.where(np.eye(*shape), {index}, 1)"
        yield replace(_experts("Q4_K", (tokens, 2, 5, 32, 256), True, picks), raises=IndexError)


def cases(full: bool) -> Iterator[Case]:
    for formats, shapes in ((_BASIC, _ONE), (_BASIC, _MANY), (_EXTENDED, _ONE[:2] + _MANY)):
        for format, sizes in combinations(full, "quant", formats, shapes):
            yield _linear(format, sizes)
    for format, tokens in itertools.product(("MXFP4", "Q4_1") * full, (1, 19)):
        yield _linear(format, (tokens, 50, 96), values="normal")
    yield from _expert_cases(full)
    for tokens in (1, 19):
        for format, cols in combinations(full, "narrow", ("Q5_0", "Q8_0", "Q4_0"), (576, 32, 96)):
            yield _linear(format, (tokens, 50, cols), values="normal")
        sizes = (tokens, 37, 768)
        yield _linear("Q4_K", sizes, float16, more=", out_dtype=cw.float32")
        yield _linear("Q4_K", sizes, bfloat16, "normal")
        yield _linear("Q4_K", sizes, layout="offset")
        for size in ("1e30", "1e-25", "(np.arange(shape[1]) > 99)"):
            yield _linear("Q4_K", sizes, values=f"{size} * rng.normal(size=shape)")
        spoilt = _linear("Q4_K", sizes, values="np.where(np.eye(*shape, 760), np.nan, 1)")
        code = spoilt.code.replace("cw.quant.linear(x, w)", "cw.isfinite(cw.quant.linear(x, w))")
        clean = np.broadcast_to(np.arange(tokens)[:, None] >= 8, sizes[:2])
        yield replace(spoilt, code=code, slack=0, scale=0, expect=clean)
    yield _layer("Q4_K", (1, 1030, 2304), normed=True, gated=True, added=False)
    yield _layer("Q5_0", (1, 37, 576), normed=True, gated=False, added=False)
    yield _layer("Q6_K", (1, 37, 768), normed=False, gated=False, added=True)
    yield _layer("Q8_0", (2, 74, 576), normed=True, gated=True, added=True)
    yield _linear("Q6_K", (0, 37, 256), values="normal")
    for format, index in combinations(
        full, "rows", PACKED_FORMATS[:: 1 if full else 5], (int32, int64)
    ):
        rows = {"rows": Sample(index, (2, 9), "rng.integers(-37, 37, shape)")}
        yield Case("quant_rows", f"{_weights(format, (37, 512))}w[rows]", rows)
    for wrong in (37, -38):
        rows = {"rows": Sample(int32, (2,), [0, wrong])}
        yield Case("quant_rows", f"{_weights('Q4_0', (37, 512))}w[rows]", rows, raises=IndexError)
