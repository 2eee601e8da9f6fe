"""Weights in the quantised formats of GGUF files, which stay packed on any device."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from crosswire.errors import TraceError, UnsupportedError
from crosswire.functions import joining
from crosswire.functions.casting import astype
from crosswire.functions.creation import arange, zeros
from crosswire.functions.host import asarray, synchronize
from crosswire.functions.indexing import index_array
from crosswire.functions.products import matmul
from crosswire.functions.views import reshape
from crosswire.ops import checks
from crosswire.ops.quant import EXPERT_LINEAR, QUANT_LINEAR, QUANT_ROWS
from crosswire.plugin import Device, DType, HostArray, Shape, dtypes
from crosswire.plugin.quant import Coding, Layout, tile_on
from crosswire.plugin.quant_formats import FORMATS, repack
from crosswire.runtime import selection
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import apply, contiguous
from crosswire.runtime.selection import DeviceLike

__all__ = [
    "PACKED_FORMATS",
    "QUANTIZE_FORMATS",
    "QuantizedArray",
    "concat",
    "expert_linear",
    "from_gguf",
    "linear",
    "quantize",
    "random_blocks",
]

PACKED_FORMATS = tuple(FORMATS)
"""The formats that stay packed, and have fast kernels."""
QUANTIZE_FORMATS = tuple(name for name, format in FORMATS.items() if not format.coding.table)
"""The formats that `quantize` writes."""
_FLOATS = {"F32": dtypes.float32, "F16": dtypes.float16, "BF16": dtypes.bfloat16}


class QuantizedArray:
    """Immutable weights of shape (outputs, inputs), or (experts, outputs, inputs)."""

    __slots__ = ("__weakref__", "_data", "_layout", "format")

    def __init__(self, data: Array, format: str, layout: Layout | None) -> None:
        self._data, self.format = data, format
        self._layout = layout  # None where the data are plain floats.

    @property
    def shape(self) -> tuple[int, ...]:
        if self._layout is None:
            return self._data.shape
        return (*self._data.shape[:-3], self._layout.rows, self._layout.cols)

    @property
    def device(self) -> Device:
        return self._data.device

    @property
    def nbytes(self) -> int:
        """What it takes on its device."""
        return self._data.nbytes

    def dequantize(self, dtype: Any = dtypes.float32) -> Array:
        """The weights as floats, which are exact in float32.

        >>> w = cw.quant.from_gguf(bytes([0, 0x38, *range(32)]), "Q8_0", (1, 32))
        >>> print(w.dequantize()[0, :3])
        [0.  0.5 1. ]
        """
        return astype(self[:], dtype, copy=False)

    def __getitem__(self, rows: Any) -> Array:
        """The float32 weights of the rows, or the experts, that a slice or integers pick."""
        if self._layout is None:
            return astype(self._data[rows], dtypes.float32)
        indices, words, layout = self._indices(rows), self._data, self._layout
        if words.ndim == 4:
            count, tiles, length, tile = words.shape
            firsts = (arange(count, device=self.device) * (tiles * tile))[indices]
            indices = firsts[..., None] + arange(layout.rows, device=self.device)
            words = reshape(words, (count * tiles, length, tile))
            layout = replace(layout, rows=count * tiles * tile)
        flat = contiguous(reshape(indices, (indices.size,)))
        picked = apply(QUANT_ROWS, words, flat, layout=layout)
        return reshape(picked, (*indices.shape, layout.cols))

    def _indices(self, rows: Any) -> Array:
        if isinstance(rows, slice):
            return arange(*rows.indices(self.shape[0]), device=self.device)
        if isinstance(rows, tuple):
            raise IndexError("a quantised array takes one index, of integers, which picks rows")
        return index_array(rows, self.shape[0], self.device)

    def to_device(self, device: DeviceLike, /) -> QuantizedArray:
        """These weights on a device of any backend: themselves if they are there, else a copy."""
        data = self._data.to_device(device)
        return self if data is self._data else from_stored(data, self.format, self.shape)

    def __crosswire_flatten__(self) -> tuple[tuple[Array, ...], tuple[str, Layout | None]]:
        return (self._data,), (self.format, self._layout)

    @classmethod
    def __crosswire_unflatten__(
        cls, arrays: Sequence[Array], static: tuple[str, Layout | None]
    ) -> QuantizedArray:
        return cls(arrays[0], *static)

    def __repr__(self) -> str:
        return f"QuantizedArray({self.format}{list(self.shape)}, device={self.device})"


def from_gguf(
    data: Any, format: Any, shape: Sequence[int], device: DeviceLike | None = None
) -> QuantizedArray:
    """Weights of shape ([experts,] outputs, inputs), from a copy of their bytes in a GGUF file.

    ``format`` is a name such as ``"Q4_K"``, or a ``gguf.GGMLQuantizationType``. A quantised format
    that is not in `PACKED_FORMATS` is widened to float32 by the ``gguf`` package, with a warning.

    >>> cw.quant.from_gguf(bytes(2 * 144), "Q4_K", (2, 256), device="reference")
    QuantizedArray(Q4_K[2, 256], device=reference:0)
    """
    name, place = _name_of(format), selection.device(device)
    lengths = _checked_shape(shape)
    raw = np.ascontiguousarray(data if isinstance(data, np.ndarray) else memoryview(data))
    raw = raw.reshape(-1).view(np.uint8)
    if packed := FORMATS.get(name):
        _check_size(raw, name, lengths, packed.coding.span, packed.block.itemsize)
        layout = Layout(packed.coding, *lengths[-2:])
        words = repack(raw, packed, layout, tile_on(place), math.prod(lengths[:-2]))
        words = words.reshape(lengths[:-2] + words.shape[1:])
        return QuantizedArray(asarray(words, device=place), name, layout)
    if name in _FLOATS:
        _check_size(raw, name, lengths, 1, _FLOATS[name].itemsize)
    values = raw.view(_FLOATS[name]) if name in _FLOATS else _widened(raw, name, lengths)
    return QuantizedArray(asarray(values.reshape(lengths), device=place, copy=True), name, None)


def quantize(x: Array, format: Any) -> QuantizedArray:
    """The nearest weights in a format to floats of shape ([experts,] outputs, inputs).

    It searches for the scales with the least error, on the device of ``x``, and waits for that.

    >>> w = cw.quant.quantize(cw.ones((4, 256), dtype=cw.float32), "Q4_K")
    >>> print(w.format, w.shape, cw.round(w[0][:2]))
    Q4_K (4, 256) [1. 1.]
    """
    from crosswire.quant.quantizing import rows_of_words  # It needs the compiler.

    name = _name_of(format)
    if not isinstance(x, Array):
        raise TypeError(f"quant.quantize needs a Crosswire array, not {type(x).__name__}")
    if name not in QUANTIZE_FORMATS:
        raise ValueError(f"cannot quantise to {name!r}: choose from {', '.join(QUANTIZE_FORMATS)}")
    checks.require_kind("quant.quantize", x.dtype, "f")
    (*rows, cols), coding = _checked_shape(x.shape), FORMATS[name].coding
    _check_width(name, cols, coding.span)
    if not x.size:
        return from_gguf(b"", name, x.shape, x.device)
    words, failed = rows_of_words(reshape(contiguous(x), (-1, cols)), name)
    words = _finished(_tiled(reshape(words, (*rows, -1))), "quantize")
    if failed:
        raise ValueError(
            f"cannot quantise to {name}: a weight is not finite, or too large for a float16 scale"
        )
    return QuantizedArray(words, name, Layout(coding, rows[-1], cols))


def _name_of(format: Any) -> str:
    return str(getattr(format, "name", format)).upper()


def from_stored(data: Array, format: str, shape: Sequence[int]) -> QuantizedArray:
    """Weights from the data of others, whose rows may be interleaved for another kind of device."""
    if data.dtype != dtypes.uint32:  # Plain floats.
        return QuantizedArray(data, format, None)
    layout = Layout(FORMATS[format].coding, *shape[-2:])
    if data.shape[-1] != tile_on(data.device) and not isinstance(data, Abstract):
        data = _finished(_tiled(_untiled(data, layout)))
    return QuantizedArray(data, format, layout)


def _checked_shape(shape: Sequence[int]) -> Shape:
    lengths = checks.as_shape(shape)
    if len(lengths) not in (2, 3) or min(lengths) < 0:
        raise ValueError(
            "quantised weights have the shape (outputs, inputs) or (experts, outputs, inputs), "
            f"not {lengths}"
        )
    return lengths


def _check_width(name: str, cols: int, span: int) -> None:
    if cols % span:
        raise ValueError(f"a row of {name} weights holds a multiple of {span}, not {cols}")


def _check_size(raw: HostArray, name: str, shape: Shape, span: int, nbytes: int) -> None:
    _check_width(name, shape[-1], span)
    if raw.size != (needed := math.prod(shape) // span * nbytes):
        raise ValueError(f"{name} weights of shape {shape} take {needed} bytes, not {raw.size}")


def _widened(raw: HostArray, name: str, shape: Shape) -> HostArray:
    packed = ", ".join(PACKED_FORMATS)
    try:
        import gguf
    except ImportError as error:
        raise UnsupportedError(f"formats other than {packed} need 'pip install gguf'") from error
    kind = gguf.GGMLQuantizationType.__members__.get(name)
    if kind is None:
        raise ValueError(f"GGUF has no format {name!r}: the fast ones are {packed}")
    _check_size(raw, name, shape, *gguf.GGML_QUANT_SIZES[kind])
    try:
        values = gguf.dequantize(raw, kind)
    except NotImplementedError as error:
        raise UnsupportedError(f"the gguf package cannot read the format {name}") from error
    warnings.warn(
        f"{name} weights have no fast kernel, so they are kept as float32, which is larger and "
        f"slower. The formats that stay packed are {packed}",
        stacklevel=3,
    )
    return values


def random_blocks(format: str, shape: Sequence[int], seed: int = 0) -> HostArray:
    """Bytes for `from_gguf` in a packed format, for tests and benchmarks.

    Every code and factor is random, and the weights' root mean square is near ``inputs ** -0.5``.

    >>> cw.quant.random_blocks("Q8_0", (3, 64)).shape
    (3, 68)
    """
    if format not in FORMATS:
        raise ValueError(f"no packed format {format!r}: choose from {', '.join(PACKED_FORMATS)}")
    (*rows, cols), packed = _checked_shape(shape), FORMATS[format]
    rng, coding = np.random.default_rng(seed), packed.coding
    _check_width(format, cols, coding.span)
    spans = (*rows, cols // coding.span)
    data = rng.integers(0, 256, (*rows, spans[-1] * packed.block.itemsize), np.uint8)
    scales, scale = data.view(packed.block)["scales"], max(cols, 1) ** -0.5 / _typical(coding)
    if coding.powers:
        scales[...] = np.round(128 + np.log2(scale) + rng.uniform(-0.7, 0.7, scales.shape))
        return data
    # A floor of this size centres the weights on 0.
    floor = scale * (2**coding.bits - 1) / (-2 if packed.adds_floor else 2)
    sizes, scales = [scale, floor][: 1 + coding.offsets], scales.view(np.float16)
    scales[...] = rng.choice([-1, 1], (*spans, 1)) * rng.uniform(0.7, 1.3, scales.shape) * sizes
    return data


def _typical(coding: Coding) -> float:
    """The root mean square of weights whose codes and factors are random, and whose scale is 1."""
    code = float(np.std(coding.table)) if coding.table else 2**coding.bits / 12**0.5
    if not coding.factor_bytes:
        return code
    if coding.offsets:
        return code * (13 if coding.bits == 2 else 55)
    return code * (74 if coding.bits == 6 else 18.5)


def concat(matrices: Sequence[QuantizedArray], *, axis: int = -2) -> QuantizedArray:
    """The rows of matrices of one format, in turn, so that one `linear` does the work of several.

    Weights with experts are joined expert by expert, or with ``axis=0`` along the experts.

    >>> w = cw.quant.from_gguf(bytes(34), "Q8_0", (1, 32))
    >>> cw.quant.concat([w, w, w]).shape
    (3, 32)
    """
    if len({(w.format, w._data.dtype, len(w.shape), w.shape[-1]) for w in matrices}) != 1:
        raise ValueError(f"quant.concat needs one format and one width, not {list(matrices)}")
    first, ndim = matrices[0], len(matrices[0].shape)
    axis = axis + ndim if axis < 0 else axis
    if (
        not 0 <= axis < ndim - 1
        or len({w.shape[:axis] + w.shape[axis + 1 :] for w in matrices}) > 1
    ):
        raise ValueError(f"quant.concat cannot join {list(matrices)} along axis {axis}")
    parts, layout = [w._data for w in matrices], first._layout
    if layout is None:
        return QuantizedArray(joining.concat(parts, axis=axis), first.format, None)
    if axis == ndim - 2:
        layout = replace(layout, rows=sum(w.shape[-2] for w in matrices))
    if axis < ndim - 2 or all(w.shape[-2] % parts[0].shape[-1] == 0 for w in matrices):
        data = joining.concat(parts, axis=axis)
    else:
        parts = [_untiled(w._data, w._layout) for w in matrices if w._layout]
        data = _tiled(joining.concat(parts, axis=axis))
    return QuantizedArray(_finished(data), first.format, layout)


def _finished(words: Array, function: str = "concat") -> Array:
    """Wait for the kernel that wrote these words, as a product may read ahead of its turn."""
    if isinstance(words, Abstract):
        raise TraceError(
            f"quantised weights cannot be made with static=True: call quant.{function} before"
        )
    synchronize(words)
    return words


def _untiled(words: Array, layout: Layout) -> Array:
    *experts, tiles, length, tile = words.shape
    return reshape(words.mT, (*experts, tiles * tile, length))[..., : layout.rows, :]


def _tiled(rows: Array) -> Array:
    (*experts, count, length), tile = rows.shape, tile_on(rows.device)
    filling = zeros((*experts, -count % tile, length), dtype=rows.dtype, device=rows.device)
    filled = joining.concat([rows, filling], axis=-2)
    return contiguous(reshape(filled, (*experts, filled.shape[-2] // tile, tile, length)).mT)


def linear(x: Array, w: QuantizedArray | Array, *, out_dtype: Any = None) -> Array:
    """``x @ w.T``, in the dtype of ``x`` unless ``out_dtype`` is given. ``w`` may be a plain array.

    With packed weights, each run of 32 elements of ``x`` may be rounded to 8 bits, which moves a
    typical result by under 1 % of the results' root mean square.

    >>> w = cw.quant.from_gguf(bytes([0, 0x3C, *32 * [2]]), "Q8_0", (1, 32))
    >>> print(cw.round(cw.quant.linear(cw.ones(32, dtype=cw.float32), w)))
    [64.]
    """
    data, layout, wanted = _operands("quant.linear", x, w, 2, out_dtype)
    if layout is None:
        return matmul(x, data.mT, out_dtype=wanted)
    tokens = contiguous(reshape(_narrow(x), (math.prod(x.shape[:-1]), layout.cols)))
    out = apply(QUANT_LINEAR, tokens, data, layout=layout, out_dtype=_narrowed(wanted))
    return astype(reshape(out, (*x.shape[:-1], layout.rows)), wanted, copy=False)


def expert_linear(
    x: Array, w: QuantizedArray | Array, experts: Any, *, out_dtype: Any = None
) -> Array:
    """``y[..., j, :] = x[..., j, :] @ w[experts[..., j]].T``, without a copy of the weights.

    ``w`` has shape (experts, outputs, inputs), and the integers ``experts`` have shape (..., k).
    ``x`` has shape (..., k, inputs), or (..., 1, inputs) where the k experts share an input. It is
    rounded as in `linear`. The sums are in float32, even for float64 operands.

    >>> w = cw.asarray([[[1.0, 1.0]], [[2.0, 2.0]], [[3.0, 3.0]]], dtype=cw.float32)
    >>> print(cw.quant.expert_linear(cw.ones((1, 2), dtype=cw.float32), w, cw.asarray([2, 0])))
    [[6.]
     [2.]]
    """
    data, layout, wanted = _operands("quant.expert_linear", x, w, 3, out_dtype)
    picks = index_array(experts, w.shape[0], w.device)
    if not picks.ndim or x.shape[:-1] not in (picks.shape, (*picks.shape[:-1], 1)):
        raise ValueError(
            f"experts of shape (..., k) take an input of shape (..., k, inputs) or "
            f"(..., 1, inputs), but the shapes are {picks.shape} and {x.shape}"
        )
    if layout is None:
        checks.require_kind("quant.expert_linear", data.dtype, "f")
    tokens = math.prod(picks.shape[:-1])
    out = apply(
        EXPERT_LINEAR,
        contiguous(reshape(_narrow(x), (tokens, *x.shape[-2:]))),
        data if layout else _narrow(data),
        contiguous(reshape(picks, (tokens, picks.shape[-1]))),
        layout=layout,
        out_dtype=_narrowed(wanted),
    )
    return astype(reshape(out, (*picks.shape, w.shape[1])), wanted, copy=False)


def _operands(
    name: str, x: Array, w: QuantizedArray | Array, ndim: int, out_dtype: Any
) -> tuple[Array, Layout | None, DType]:
    """The checked weights of a product, their layout, and its dtype."""
    if not isinstance(x, Array) or not isinstance(w, QuantizedArray | Array):
        names = f"{type(x).__name__} and {type(w).__name__}"
        raise TypeError(f"{name} needs a Crosswire array and weights, not {names}")
    if len(w.shape) != ndim:
        raise ValueError(f"{name} needs weights of {ndim} axes, not of shape {w.shape}")
    if x.shape[-1:] != w.shape[-1:]:
        raise ValueError(f"weights of shape {w.shape} cannot take an input of shape {x.shape}")
    checks.require_kind(name, x.dtype, "f")
    wanted = x.dtype if out_dtype is None else dtypes.as_dtype(out_dtype)
    return (w, None, wanted) if isinstance(w, Array) else (w._data, w._layout, wanted)


def _narrowed(dtype: DType) -> DType:
    return dtypes.float32 if dtype == dtypes.float64 else dtype


def _narrow(x: Array) -> Array:
    return astype(x, _narrowed(x.dtype), copy=False)
