"""Convolution and correlation: directly, by one transform, or by the transforms of blocks."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import Lacking, along, cast, common_dtype, held, named
from crosswire.numpy.lib.stride_tricks import sliding_window_view
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array

PRODUCTS_PER_STAGE = 12
"""A direct convolution does this many products in the time that transforms take for one element
and one halving of the length. It was set on a CPU."""
BLOCK_PER_TAP, SHORTEST_BLOCK = 8, 256
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= dict.fromkeys(["symm", "symmetric"], "symmetric")

_Spans = list[tuple[int, int]]
"""For each axis, the first element of the full result that is wanted, and how many."""


def _spans(first: Sequence[int], second: Sequence[int], mode: str, axes: Sequence[int]) -> _Spans:
    """On the other axes, lengths are broadcast."""
    if mode not in ("full", "same", "valid") or len(first) != len(second):
        raise ValueError(f"shapes {first} and {second} have no convolution in the mode {mode!r}")
    pairs = list(zip(first, second, strict=True))
    if any(n != m and 1 not in (n, m) for k, (n, m) in enumerate(pairs) if k not in axes):
        raise ValueError(f"shapes {first} and {second} do not broadcast outside the axes {axes}")
    if (
        mode == "valid"
        and len({pairs[k][0] > pairs[k][1] for k in axes if len({*pairs[k]}) > 1}) > 1
    ):
        raise ValueError(
            f"in the mode 'valid', one of the shapes {first} and {second} must hold the other"
        )
    spans = []
    for k, (n, m) in enumerate(pairs):
        full = n + m - 1
        count = n if mode == "same" else abs(n - m) + 1 if mode == "valid" and k in axes else full
        count = count if k in axes or mode == "same" else max(n, m)
        spans.append((((full if k in axes else max(n, m)) - count) // 2, count))
    return spans


def _direct(a: Array, b: Array, spans: _Spans, padding: str = "constant", fill: Any = 0) -> Array:
    """The smaller array slides along the other, unless that has a boundary."""
    if not 0 < a.ndim <= 3:
        raise Lacking(f"a direct convolution over {a.ndim} axes")
    dtype, is_plain = common_dtype(a, b), padding == "constant" and fill == 0
    a, b = (cast(x, dtypes.float32 if dtype == dtypes.bool_ else dtype) for x in (a, b))
    a, b = (b, a) if is_plain and b.size > a.size else (a, b)
    lengths = zip(spans, a.shape, b.shape, strict=True)
    widths = [(m - 1 - start, start + count - n) for (start, count), n, m in lengths]
    a = a[
        tuple(slice(max(-i, 0), n - max(-j, 0)) for (i, j), n in zip(widths, a.shape, strict=True))
    ]
    widths = [(max(i, 0), max(j, 0)) for i, j in widths]
    if not is_plain:
        a, widths = cw.pad(a, widths, padding, constant_values=fill), [(0, 0)] * a.ndim
    return cast(cw.nn.conv(a[None], cw.flip(b)[None, None], padding=widths)[0], dtype)


def fast_length(n: int) -> int:
    """The least product of twos, threes and fives that is at least ``n``."""
    odd = [3**i * 5**j for i in range(5) for j in range(4)]
    return min(factor << (-(-n // factor) - 1).bit_length() for factor in odd)


def _cyclic(a: Array, b: Array, lengths: list[int], axes: list[int]) -> Array:
    if not axes:
        return a * b
    is_real = a.dtype.kind != "c"
    forward, back = (cw.fft.rfftn, cw.fft.irfftn) if is_real else (cw.fft.fftn, cw.fft.ifftn)
    product = forward(a, s=lengths, axes=axes) * forward(b, s=lengths, axes=axes)
    return back(product, s=lengths, axes=axes)


def _by_transforms(a: Array, b: Array, spans: _Spans, axes: list[int], in_blocks: bool) -> Array:
    a, b = (b, a) if b.size > a.size else (a, b)
    # What wraps around may fall on the elements that are not wanted.
    sizes = {k: max(sum(spans[k]), a.shape[k] + b.shape[k] - 1 - spans[k][0]) for k in axes}
    sizes = {k: fast_length(max(n, a.shape[k], b.shape[k])) for k, n in sizes.items()}
    kept = [slice(start, start + count) for start, count in spans]
    axis = max(axes, key=lambda k: a.shape[k] / b.shape[k], default=0)
    taps = b.shape[axis] if axes else 1
    block = 1 << (max(BLOCK_PER_TAP * taps, SHORTEST_BLOCK) - 1).bit_length()
    if not (in_blocks and axes and 2 * block <= a.shape[axis]):
        return _cyclic(a, b, [*sizes.values()], axes)[tuple(kept)].copy()
    # Overlap-save: the start of each block is spoilt by what wraps around, and is dropped.
    (start, count), step = spans[axis], block - taps + 1
    end = start + -(-count // step) * step
    widths = [(taps - 1, max(end - a.shape[k], 0)) if k == axis else (0, 0) for k in range(a.ndim)]
    blocks = sliding_window_view(cw.pad(a, widths), block, axis)[
        along(axis, slice(start, end, step))
    ]
    others = [k for k in axes if k != axis]
    lengths, kept[axis] = [*[sizes[k] for k in others], block], slice(None)
    pieces = _cyclic(blocks, cnp.swapaxes(b[..., None], axis, -1), lengths, [*others, a.ndim])
    pieces = cw.moveaxis(pieces[(*kept, slice(taps - 1, None))], -1, axis + 1)
    shape = [-1 if k == axis else n for k, (_, n) in enumerate(spans)]
    return cw.reshape(pieces, shape)[along(axis, slice(count))].copy()


def _transforming(in_blocks: bool) -> Any:
    def function(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
        if in1.ndim != in2.ndim:
            raise ValueError(f"shapes {in1.shape} and {in2.shape} differ in their number of axes")
        if not in1.ndim:
            return in1 * in2
        if not (in1.size and in2.size):
            return cw.empty(0, dtype=held(float))
        given = checks.some_axes(tuple(axes) if np.iterable(axes) else axes, in1.ndim)
        if not given:
            raise ValueError("axes must name at least one axis")
        axes = [k for k in sorted(given) if 1 not in (in1.shape[k], in2.shape[k])]
        floats = [x if dtypes.kind(x.dtype) in "fc" else cast(x, held(float)) for x in (in1, in2)]
        dtype = dtypes.widened(common_dtype(*floats)) if axes else common_dtype(in1, in2)
        spans = _spans(in1.shape, in2.shape, mode, axes)
        return _by_transforms(cast(in1, dtype), cast(in2, dtype), spans, axes, in_blocks)

    return function


fftconvolve, oaconvolve = _transforming(False), _transforming(True)


def choose_conv_method(in1: Array, in2: Array, mode: str = "full", measure: bool = False) -> str:
    """The method that is expected to be faster here. For integers, it waits to see their sizes."""
    if measure:
        raise NotImplementedError("choose_conv_method does not time the methods")
    spans = _spans(in1.shape, in2.shape, mode, range(in1.ndim))
    taps, whole = min(in1.size, in2.size), max(in1.size, in2.size)
    products = math.prod(count for _, count in spans) * taps
    if in1.ndim <= 3 and products <= PRODUCTS_PER_STAGE * whole * math.log2(whole + 1):
        return "direct"
    if dtypes.kind(common_dtype(in1, in2)) in "fc":
        return "fft"
    # The error of a transform is about epsilon times the two norms, and must round away.
    sizes = [float(cw.linalg.vector_norm(cast(x, held(float)))) for x in (in1, in2)]
    return "fft" if math.prod(sizes) * cw.finfo(held(float)).eps < 1 / 64 else "direct"


def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    if method not in ("auto", "direct", "fft"):
        raise ValueError(f"method is 'auto', 'direct' or 'fft', not {method!r}")
    if not (in1.ndim or in2.ndim):
        return in1 * in2
    if not (in1.size and in2.size):
        raise Lacking("the convolution of an empty array")
    spans, dtype = _spans(in1.shape, in2.shape, mode, range(in1.ndim)), common_dtype(in1, in2)
    if (choose_conv_method(in1, in2, mode) if method == "auto" else method) == "direct":
        return _direct(in1, in2, spans)
    is_whole = dtype.kind in "biu"
    wide = held(float) if is_whole else dtypes.widened(dtype)
    result = _by_transforms(cast(in1, wide), cast(in2, wide), spans, [*range(in1.ndim)], True)
    return cast(cast(cw.round(result), dtypes.int64) if is_whole else result, dtype)


def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, cw.flip(in2).conj(), mode, method)


def correlation_lags(in1_len: int, in2_len: int, mode: str = "full") -> Array:
    in1_len, in2_len = operator.index(in1_len), operator.index(in2_len)
    ((start, count),) = _spans([in1_len], [in2_len], mode, [0])
    return cw.arange(count) + (start - in2_len + 1)


def _in_a_plane(is_correlation: bool) -> Any:
    def function(
        in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
    ) -> Array:
        if in1.ndim != 2 or boundary not in _BOUNDARIES or not (in1.size and in2.size):
            raise ValueError(
                f"it takes matrices with elements and a boundary among {[*_BOUNDARIES]}, not "
                f"shapes {in1.shape} and {in2.shape} and {boundary!r}"
            )
        spans, padding = _spans(in1.shape, in2.shape, mode, [0, 1]), _BOUNDARIES[boundary]
        if is_correlation:
            in2 = cw.flip(in2).conj()
            if mode == "same":  # An even window has its centre on the other side.
                spans = [(m // 2, n) for n, m in zip(in1.shape, in2.shape, strict=True)]
        if mode == "valid":
            return _direct(in1, in2, spans)
        fill = np.asarray(checks.plain(fillvalue)).astype(common_dtype(in1, in2)).item()
        return _direct(in1, in2, spans, padding, fill if padding == "constant" else 0)

    return function


FUNCTIONS = named(convolve, correlate, correlation_lags, choose_conv_method)
FUNCTIONS |= {"fftconvolve": fftconvolve, "oaconvolve": oaconvolve}
FUNCTIONS |= {"convolve2d": _in_a_plane(False), "correlate2d": _in_a_plane(True)}
