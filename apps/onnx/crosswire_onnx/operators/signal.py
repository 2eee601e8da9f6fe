"""Fourier transforms. ONNX keeps the parts of a complex number along a last axis."""

from typing import Any

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire_onnx.operators.table import axis_of, operator, single
from crosswire_onnx.values import Host, cast, dtype_of, widened


def _joined(x: cw.Array) -> cw.Array:
    """A real signal for a last axis of one, and a complex one for two."""
    if x.shape[-1] not in (1, 2):
        raise ValueError(f"a signal's last axis has one or two parts, not {x.shape[-1]}")
    x = widened(x)
    return x[..., 0] if x.shape[-1] == 1 else x[..., 0] + 1j * x[..., 1]


def _parts(z: cw.Array, dtype: Any) -> cw.Array:
    return cast(cw.stack([cw.real(z), cw.imag(z)], axis=-1), dtype)


@operator("DFT", reads="length axis")
def transform(
    x: cw.Array, length: Any = None, axis: Any = -2, *, inverse: int, onesided: int
) -> cw.Array:
    how = {"n": single(length), "axis": axis_of(single(axis), x.ndim)}
    if inverse and onesided:
        return cast(cw.fft.irfft(_joined(x), **how)[..., None], x.dtype)
    function = cw.fft.ifft if inverse else cw.fft.rfft if onesided else cw.fft.fft
    return _parts(function(_joined(x), **how), x.dtype)


@operator("STFT", reads="step length")
def short_time_transform(
    x: cw.Array, step: Any, window: cw.Array | None = None, length: Any = None, *, onesided: int
) -> cw.Array:
    signal = x if x.ndim == 2 else _joined(x)
    size = single(length) or (signal.shape[1] if window is None else len(window))
    frames = cnp.lib.stride_tricks.sliding_window_view(signal, size, axis=1)[:, :: single(step)]
    frames = frames if window is None else frames * window
    return _parts((cw.fft.rfft if onesided else cw.fft.fft)(frames), x.dtype)


@operator("MelWeightMatrix", runs="anywhere", reads="bands length rate low high")
def mel_weights(
    bands: Any, length: Any, rate: Any, low: Any, high: Any, *, output_datatype: int
) -> Host:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    bands, length, rate = single(bands), single(length), single(rate)
    first, last = 2595 * np.log10(1 + np.array([single(low), single(high)]) / 700)
    mels = np.linspace(first, last, bands + 2, endpoint=False)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    start, peak, end = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < peak, (bins - start) / (peak - start), (end - bins) / (end - peak))
    return np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(dtype_of(output_datatype))
