"""Layers of neural networks. 16-bit floats are computed in float32 and rounded once."""

import math
import operator
from typing import Any

from crosswire.functions.casting import astype
from crosswire.functions.creation import arange, full
from crosswire.functions.elementwise import maximum
from crosswire.functions.host import asarray
from crosswire.functions.resampling import resize
from crosswire.functions.views import broadcast_to, flip, permute_dims, reshape
from crosswire.functions.weights import PackedWeights, linear, pack
from crosswire.functions.windows import avg_pool, conv, conv_transpose, max_pool
from crosswire.ops import checks
from crosswire.ops.activations import GELU, GELU_BY_TANH, LEAKY_RELU, SIGMOID
from crosswire.ops.attention import ATTENTION, EXTENDED_ATTENTION
from crosswire.ops.layers import ROPE, ROPE_ANGLES, SILU
from crosswire.ops.rows import LAYER_NORM, LEAST_EPS, LOG_SOFTMAX, RMS_NORM, SOFTMAX
from crosswire.plugin import Device, Shape, Spec, dtypes
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active, apply, contiguous

__all__ = [
    "PackedWeights",
    "attention",
    "avg_pool",
    "conv",
    "conv_transpose",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool",
    "pack",
    "relu",
    "resize",
    "rms_norm",
    "rope",
    "sigmoid",
    "silu",
    "softmax",
]


def softmax(x: Array, axis: int = -1) -> Array:
    """``exp(x)``, scaled to add up to 1 along an axis. A row that is all ``-inf`` gives NaN.

    >>> print(cw.nn.softmax(cw.asarray([1000.0, 1000.0])))
    [0.5 0.5]
    """
    return apply(SOFTMAX, x, axis=axis)


def log_softmax(x: Array, axis: int = -1) -> Array:
    """The logarithm of `softmax`, without its underflow.

    >>> print(cw.nn.log_softmax(cw.asarray([0.0, -1000.0])))
    [    0. -1000.]
    """
    return apply(LOG_SOFTMAX, x, axis=axis)


def rms_norm(x: Array, weight: Array | None = None, eps: float = 1e-5) -> Array:
    """``x / sqrt(mean(x**2) + eps) * weight`` along the last axis, in the dtype of ``x``.

    >>> print(cw.nn.rms_norm(cw.asarray([2.0, -2.0]), eps=0.0))
    [ 1. -1.]
    """
    weighted = 1.0 if weight is None else weight
    if isinstance(eps, Array) or eps < LEAST_EPS:
        return apply(RMS_NORM, x, weighted, eps, axis=-1, tiny_eps=True)
    return apply(RMS_NORM, x, weighted, eps, axis=-1)


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array:
    """``(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`` along the last axis.

    >>> print(cw.nn.layer_norm(cw.asarray([1.0, 5.0]), eps=0.0))
    [-1.  1.]
    """
    weighted, shifted = 1.0 if weight is None else weight, 0.0 if bias is None else bias
    return apply(LAYER_NORM, x, weighted, shifted, eps, axis=-1)


def silu(x: Array) -> Array:
    """``x / (1 + exp(-x))``.

    >>> print(cw.nn.silu(cw.asarray([0.0, 100.0])))
    [  0. 100.]
    """
    return apply(SILU, x)


def sigmoid(x: Array) -> Array:
    """``1 / (1 + exp(-x))``, without its overflow.

    >>> print(cw.nn.sigmoid(cw.asarray([-1000.0, 0.0, 1000.0])))
    [0.  0.5 1. ]
    """
    return apply(SIGMOID, x)


def relu(x: Array) -> Array:
    """``maximum(x, 0)``, in the dtype of ``x``. NaN stays NaN.

    >>> print(cw.nn.relu(cw.asarray([-2, 3])))
    [0 3]
    """
    return maximum(x, False)


def leaky_relu(x: Array, slope: float = 0.01) -> Array:
    """``x``, times ``slope`` where it is negative.

    >>> print(cw.nn.leaky_relu(cw.asarray([-2.0, 3.0]), 0.25))
    [-0.5  3. ]
    """
    return apply(LEAKY_RELU, x, float(slope))


def gelu(x: Array, approximate: bool | str = False) -> Array:
    """``x * (1 + erf(x / sqrt(2))) / 2``, which keeps its precision for negative ``x``.

    ``approximate`` takes the usual formula with ``tanh``. It may be PyTorch's "tanh" or "none".

    >>> print(cw.nn.gelu(cw.asarray([-1.0, 2.0])))
    [-0.15865525  1.95449974]
    """
    if approximate not in (False, True, "none", "tanh"):
        raise ValueError(f"approximate is False, True, 'none' or 'tanh', not {approximate!r}")
    return apply(GELU_BY_TANH if approximate in (True, "tanh") else GELU, x)


def rope(x: Array, positions: Any, frequencies: Any, interleaved: bool = False) -> Array:
    """Turn pair ``i`` of each token's elements by the angle ``position * frequencies[i]``.

    ``x`` is (..., heads, tokens, width), and there are ``width / 2`` frequencies. ``positions`` is
    (tokens,), or (..., tokens) with the leading axes of ``x``. Pair ``i`` is the elements ``i`` and
    ``i + width / 2``, or ``2 * i`` and ``2 * i + 1`` if ``interleaved``.

    >>> print(cw.round(cw.nn.rope(cw.asarray([[1.0, 2.0]]), [1], [cw.pi / 2])))
    [[-2.  1.]]
    """
    _require_axes("rope", 2, x)
    checks.require_kind("rope", x.dtype, "f")
    positions, frequencies = _beside(x, positions), _beside(x, frequencies)
    if frequencies.ndim != 1 or 2 * frequencies.size != x.shape[-1]:
        raise ValueError(
            f"rope needs one frequency for each pair of the {x.shape[-1]} elements of a token, "
            f"not shape {frequencies.shape}"
        )
    if 1 < positions.ndim < x.ndim - 1:
        positions = positions[..., None, :]
    _require_fit("rope", "positions", positions.shape, x.shape[:-1])
    signs = arange(-1, 2, 2, dtype=dtypes.int32, device=x.device)
    if interleaved:
        pairs, frequencies = reshape(x, (*x.shape[:-1], frequencies.size, 2)), frequencies[:, None]
    else:
        pairs, signs = reshape(x, (*x.shape[:-1], 2, frequencies.size)), signs[:, None]
    wide = dtypes.widened(x.dtype)
    angles = apply(ROPE_ANGLES, positions[..., None, None], frequencies, signs, dtype=wide)
    return reshape(
        apply(ROPE, pairs, flip(pairs, axis=-1 if interleaved else -2), *angles), x.shape
    )


def attention(
    q: Array,
    k: Array,
    v: Array,
    causal: bool = False,
    scale: float | None = None,
    mask: Array | None = None,
    kv_length: Array | int | None = None,
    *,
    window: int | None = None,
    softcap: float | None = None,
    sinks: Array | None = None,
    pages: Array | None = None,
) -> Array:
    """``softmax(q @ k.mT * scale) @ v`` for arrays of shape (..., heads, tokens, width).

    ``k`` and ``v`` may have fewer heads, each for a run of those of ``q``. Only their first
    ``kv_length`` tokens count; an array may give a length for each index of the leading axes.
    ``causal`` aligns at the last of those tokens. ``mask`` broadcasts to the scores, and is
    boolean (true: attend) or added to them. A token that sees no key gives zeros. ``scale`` is
    ``width ** -0.5`` by default.

    With ``causal`` and a ``window``, a token sees itself and the ``window - 1`` keys before it.
    ``softcap`` turns each scaled score ``s`` into ``softcap * tanh(s / softcap)``, before any mask.
    ``sinks`` has one more score for each head, which takes part in the softmax and has no value.

    With ``pages`` of shape (sequences, entries), ``q`` is (sequences, heads, tokens, width), and
    ``k`` and ``v`` are pools of shape (pages, heads, page_size, width). Key ``j`` of sequence ``s``
    is ``k[pages[s, j // page_size], :, j % page_size]``. An entry is clamped to the pool.

    >>> k, v = cw.zeros((1, 2, 4)), cw.asarray([[[2.0], [4.0]]])
    >>> print(cw.nn.attention(k, k, v, causal=True)[0, :, 0])
    [2. 3.]
    """
    _require_axes("attention", 3, q, k, v)
    (heads, tokens, width), (kv_heads, keys, _) = q.shape[-3:], k.shape[-3:]
    if not width or k.shape[-1] != width or v.shape[-3:-1] != (kv_heads, keys):
        raise ValueError(
            "attention needs q and k of one width above 0, and k and v of the same heads and "
            f"tokens, not shapes {q.shape}, {k.shape} and {v.shape}"
        )
    if not kv_heads or heads % kv_heads:
        raise ValueError(f"attention cannot share {kv_heads} heads of keys among {heads} heads")
    stored = dtypes.promote(k.dtype, v.dtype)
    k, v = astype(k, stored, copy=False), astype(v, stored, copy=False)
    q, k, v = (x if x._spec.strides[-1] == 1 else contiguous(x) for x in (q, k, v))
    if pages is None:
        lead = checks.broadcast(q.shape[:-3], k.shape[:-3], v.shape[:-3])
        k, v = _with_one_batch_axis(k, lead), _with_one_batch_axis(v, lead)
    else:
        lead, pages = q.shape[:-3], _page_table(_beside(q, pages), q, k, v)
        keys *= pages.shape[3]
    optional = {}
    if mask is not None:
        mask, scores = _beside(q, mask), (*lead, heads, tokens, keys)
        _require_fit("attention", "a mask", mask.shape, scores)
        optional["mask"] = _with_one_batch_axis(broadcast_to(mask, scores), lead)
    if sinks is not None:
        optional["sinks"] = _sinks(_beside(q, sinks), heads)
    if pages is not None:
        optional["pages"] = pages
    lengths = _with_one_batch_axis(_lengths(kv_length, k.device, keys, lead), lead)
    inputs = _with_one_batch_axis(q, lead), k, v, lengths, *optional.values()
    scale = width**-0.5 if scale is None else float(scale)
    params: dict[str, Any] = {"causal": bool(causal), "scale": scale}
    window, softcap = _window(window, causal, keys), _softcap(softcap)
    op = ATTENTION
    if window or softcap or sinks is not None or pages is not None:
        op = EXTENDED_ATTENTION
        params.update(window=window, softcap=softcap, optional=tuple(optional))
    mixed = permute_dims(apply(op, *inputs, **params), (0, 2, 1, 3))
    return mixed if len(lead) == 1 else reshape(mixed, (*lead, *mixed.shape[1:]))


def _window(given: int | None, causal: bool, keys: int) -> int:
    """It is 0 if it hides no key."""
    if given is None:
        return 0
    window = operator.index(given)
    if window < 1:
        raise ValueError(f"the window of attention must hold at least 1 key, not {window}")
    if not causal:
        raise ValueError("the window of attention ends at each token, so it needs causal=True")
    return window if window < keys else 0


def _softcap(given: float | None) -> float:
    if given is not None and not 0 < float(given) < math.inf:
        raise ValueError(f"softcap must be a finite number above 0, or None, not {given}")
    return float(given or 0)


def _sinks(sinks: Array, heads: int) -> Array:
    checks.require_kind("sinks", sinks.dtype, "f")
    if sinks.shape != (heads,):
        raise ValueError(f"sinks needs a score for each of {heads} heads, not shape {sinks.shape}")
    return sinks[None, :, None, None]


def _page_table(pages: Array, q: Array, k: Array, v: Array) -> Array:
    checks.require_kind("pages", pages.dtype, "iu")
    if (q.ndim, k.ndim, v.ndim) != (4, 4, 4) or k.shape[0] != v.shape[0] or not k.shape[0]:
        raise ValueError(
            "with pages, q is (sequences, heads, tokens, width), and k and v are pools of shape "
            f"(pages, heads, page_size, width) with the same pages, and at least one, not shapes "
            f"{q.shape}, {k.shape} and {v.shape}"
        )
    if pages.ndim != 2 or pages.shape[0] != q.shape[0]:
        raise ValueError(
            f"pages needs a row for each of the {q.shape[0]} sequences, not shape {pages.shape}"
        )
    if pages.shape[1] * k.shape[2] >= 2**31:
        raise ValueError(f"{pages.shape[1]} pages of {k.shape[2]} keys are too many for int32")
    return astype(pages, dtypes.int32, copy=False)[:, None, None]


def _with_one_batch_axis(x: Array, lead: Shape) -> Array:
    shape = x.shape
    if shape[:-3] != lead:
        x = broadcast_to(x, lead + shape[-3:])
    return x if len(lead) == 1 else reshape(x, (math.prod(lead), *shape[-3:]))


def _lengths(given: Array | int | None, device: Device, keys: int, lead: Shape) -> Array:
    """With three more axes. Kernels clamp a length, so the greatest stands for all keys."""
    if given is None:
        return active().constant(2**31 - 1, Spec(device, dtypes.int32, (1, 1, 1)))
    if not isinstance(given, Array):
        length = operator.index(given)
        if not 0 <= length <= keys:
            raise ValueError(f"kv_length must be from 0 to the {keys} keys, not {length}")
        return full((1, 1, 1), length, dtype=dtypes.int32, device=device)
    checks.require_kind("kv_length", given.dtype, "iu")
    lengths = reshape(given, ()) if given.size == 1 else given
    _require_fit("attention", "kv_length", lengths.shape, lead)
    return astype(lengths, dtypes.int32, copy=False)[..., None, None, None]


def _beside(x: Array, values: Any) -> Array:
    return values if isinstance(values, Array) else asarray(values, device=x.device)


def _require_axes(name: str, least: int, *arrays: Array) -> None:
    for x in arrays:
        if not isinstance(x, Array):
            raise TypeError(f"{name} needs Crosswire arrays, not {type(x).__name__}")
        if x.ndim < least:
            raise ValueError(f"{name} takes (..., heads, tokens, width), not shape {x.shape}")


def _require_fit(name: str, what: str, shape: Shape, wanted: Shape) -> None:
    aligned = zip(reversed(shape), reversed(wanted), strict=False)
    if len(shape) > len(wanted) or any(n not in (1, m) for n, m in aligned):
        raise ValueError(f"{name}: {what} of shape {shape} must broadcast to {wanted}")
