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
from crosswire.ops.quant import QUANT_LINEAR, QUANT_ROWS
from crosswire.plugin import Device, HostArray, dtypes
from crosswire.plugin.quant import BLOCK, Layout, tile_on
from crosswire.plugin.quant_formats import FORMATS, repack
from crosswire.runtime import selection
from crosswire.runtime.array import Abstract, Array
from crosswire.runtime.dispatch import apply, contiguous
from crosswire.runtime.selection import DeviceLike

__all__ = ["PACKED_FORMATS", "QuantizedArray", "concat", "from_gguf", "linear", "random_blocks"]

PACKED_FORMATS = tuple(FORMATS)
"""The formats that stay packed, and have fast kernels."""
_FLOATS = {"F32": dtypes.float32, "F16": dtypes.float16, "BF16": dtypes.bfloat16}


class QuantizedArray:
    """An immutable matrix of shape (outputs, inputs). `from_gguf` makes one."""

    __slots__ = ("__weakref__", "_data", "_layout", "format")

    def __init__(self, data: Array, format: str, layout: Layout | None) -> None:
        self._data, self.format = data, format
        self._layout = layout  # None where the data are plain floats.

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape if self._layout is None else (self._layout.rows, self._layout.cols)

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
        """The float32 weights of the rows that a slice, or one or more integers, pick."""
        if self._layout is None:
            return astype(self._data[rows], dtypes.float32)
        indices = self._indices(rows)
        flat = contiguous(reshape(indices, (indices.size,)))
        picked = apply(QUANT_ROWS, self._data, flat, layout=self._layout)
        return reshape(picked, (*indices.shape, self._layout.cols))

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
    """A matrix of shape (outputs, inputs), from a copy of its bytes in a GGUF file.

    ``format`` is a name such as ``"Q4_K"``, or a ``gguf.GGMLQuantizationType``. A quantised format
    that is not in `PACKED_FORMATS` is widened to float32 by the ``gguf`` package, with a warning.

    >>> cw.quant.from_gguf(bytes(2 * 144), "Q4_K", (2, 256), device="reference")
    QuantizedArray(Q4_K[2, 256], device=reference:0)
    """
    name, place = str(getattr(format, "name", format)).upper(), selection.device(device)
    lengths = checks.as_shape(shape)
    if len(lengths) != 2 or min(lengths) < 0:
        raise ValueError(f"quantised weights have the shape (outputs, inputs), not {lengths}")
    raw = np.ascontiguousarray(data if isinstance(data, np.ndarray) else memoryview(data))
    raw, (rows, cols) = raw.reshape(-1).view(np.uint8), lengths
    if packed := FORMATS.get(name):
        _check_size(raw, name, rows, cols, packed.coding.span, packed.block.itemsize)
        layout = Layout(packed.coding, rows, cols)
        words = repack(raw, packed, layout, tile_on(place))
        return QuantizedArray(asarray(words, device=place), name, layout)
    if name in _FLOATS:
        _check_size(raw, name, rows, cols, 1, _FLOATS[name].itemsize)
    values = raw.view(_FLOATS[name]) if name in _FLOATS else _widened(raw, name, rows, cols)
    return QuantizedArray(asarray(values.reshape(lengths), device=place, copy=True), name, None)


def from_stored(data: Array, format: str, shape: Sequence[int]) -> QuantizedArray:
    """Weights from the data of others, whose rows may be interleaved for another kind of device."""
    if data.dtype != dtypes.uint32:  # Plain floats.
        return QuantizedArray(data, format, None)
    layout = Layout(FORMATS[format].coding, *shape)
    if data.shape[2] != tile_on(data.device) and not isinstance(data, Abstract):
        data = _finished(_tiled(_untiled(data, layout)))
    return QuantizedArray(data, format, layout)


def _check_size(raw: HostArray, name: str, rows: int, cols: int, span: int, nbytes: int) -> None:
    if cols % span:
        raise ValueError(f"a row of {name} weights holds a multiple of {span}, not {cols}")
    if raw.size != (needed := rows * cols // span * nbytes):
        raise ValueError(
            f"{name} weights of shape {(rows, cols)} take {needed} bytes, not {raw.size}"
        )


def _widened(raw: HostArray, name: str, rows: int, cols: int) -> HostArray:
    packed = ", ".join(PACKED_FORMATS)
    try:
        import gguf
    except ImportError as error:
        raise UnsupportedError(f"formats other than {packed} need 'pip install gguf'") from error
    kind = gguf.GGMLQuantizationType.__members__.get(name)
    if kind is None:
        raise ValueError(f"GGUF has no format {name!r}: the fast ones are {packed}")
    _check_size(raw, name, rows, cols, *gguf.GGML_QUANT_SIZES[kind])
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
    (rows, cols), block, coding = shape, FORMATS[format].block, FORMATS[format].coding
    rng, spans = np.random.default_rng(seed), cols // coding.span
    data = rng.integers(0, 256, (rows, spans * block.itemsize), np.uint8)
    _check_size(data, format, rows, cols, coding.span, block.itemsize)
    factor = 1 if coding.span == BLOCK else 55 if coding.offsets else 74
    scale = (12 / max(cols, 1)) ** 0.5 / (factor << coding.bits)
    # A floor of this size centres the weights on 0.
    sizes = [scale, scale * (2**coding.bits - 1) / 2] if coding.offsets else [scale]
    scales = data.view(block)["scales"].view(np.float16)
    scales[...] = (
        rng.choice([-1, 1], (rows, spans, 1)) * rng.uniform(0.7, 1.3, scales.shape) * sizes
    )
    return data


def concat(matrices: Sequence[QuantizedArray]) -> QuantizedArray:
    """The rows of matrices of one format, in turn, so that one `linear` does the work of several.

    >>> w = cw.quant.from_gguf(bytes(34), "Q8_0", (1, 32))
    >>> cw.quant.concat([w, w, w]).shape
    (3, 32)
    """
    if len({(w.format, w.shape[1]) for w in matrices}) != 1:
        raise ValueError(f"quant.concat needs one format and one width, not {list(matrices)}")
    first, rows = matrices[0], sum(w.shape[0] for w in matrices)
    if first._layout is None:
        return QuantizedArray(joining.concat([w._data for w in matrices]), first.format, None)
    if all(w.shape[0] % first._data.shape[2] == 0 for w in matrices):
        data = joining.concat([w._data for w in matrices])
    else:
        data = _tiled(joining.concat([_untiled(w._data, w._layout) for w in matrices if w._layout]))
    return QuantizedArray(_finished(data), first.format, replace(first._layout, rows=rows))


def _finished(words: Array) -> Array:
    """Wait for the kernel that wrote these words, as a product may read ahead of its turn."""
    if isinstance(words, Abstract):
        raise TraceError(
            "quantised weights cannot be joined with static=True: call quant.concat before"
        )
    synchronize(words)
    return words


def _untiled(words: Array, layout: Layout) -> Array:
    return reshape(words.mT, (words.shape[0] * words.shape[2], layout.words))[: layout.rows]


def _tiled(rows: Array) -> Array:
    (count, length), tile = rows.shape, tile_on(rows.device)
    filled = joining.concat(
        [rows, zeros((-count % tile, length), dtype=rows.dtype, device=rows.device)]
    )
    return contiguous(reshape(filled, (filled.shape[0] // tile, tile, length)).mT)


def linear(x: Array, w: QuantizedArray | Array, *, out_dtype: Any = None) -> Array:
    """``x @ w.T``, in the dtype of ``x`` unless ``out_dtype`` is given. ``w`` may be a plain array.

    With packed weights, each run of 32 elements of ``x`` may be rounded to 8 bits, which moves a
    typical result by under 1 % of the results' root mean square.

    >>> w = cw.quant.from_gguf(bytes([0, 0x3C, *32 * [2]]), "Q8_0", (1, 32))
    >>> print(cw.round(cw.quant.linear(cw.ones(32, dtype=cw.float32), w)))
    [64.]
    """
    if not isinstance(x, Array) or not isinstance(w, QuantizedArray | Array):
        names = f"{type(x).__name__} and {type(w).__name__}"
        raise TypeError(f"quant.linear needs a Crosswire array and weights, not {names}")
    if len(w.shape) != 2 or x.shape[-1:] != w.shape[1:]:
        raise ValueError(f"weights of shape {w.shape} cannot take an input of shape {x.shape}")
    checks.require_kind("quant.linear", x.dtype, "f")
    wanted = x.dtype if out_dtype is None else dtypes.as_dtype(out_dtype)
    data, layout = (w, None) if isinstance(w, Array) else (w._data, w._layout)
    if layout is None:
        return matmul(x, data.mT, out_dtype=wanted)
    narrow, summed = (dtypes.float32 if d == dtypes.float64 else d for d in (x.dtype, wanted))
    tokens = reshape(astype(x, narrow, copy=False), (math.prod(x.shape[:-1]), layout.cols))
    out = apply(QUANT_LINEAR, contiguous(tokens), data, layout=layout, out_dtype=summed)
    return astype(reshape(out, (*x.shape[:-1], layout.rows)), wanted, copy=False)
