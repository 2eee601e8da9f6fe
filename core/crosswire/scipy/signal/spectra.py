"""Short-time transforms, and the estimates of a spectrum that average them."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import Lacking, array, cast, held, named
from crosswire.numpy.fusing import fused
from crosswire.numpy.lib.stride_tricks import sliding_window_view
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.signal.resampling import inexact
from crosswire.scipy.signal.windows import get_window

_EXTENSIONS: dict[str, dict[str, Any]] = {
    "zeros": {},
    "even": {"mode": "reflect"},
    "odd": {"mode": "reflect", "reflect_type": "odd"},
    "constant": {"mode": "edge"},
}
_TRENDS = {"constant": 0, "c": 0, "linear": 1, "l": 1}
"""The degree of each."""


@fused
def _without_trend(x: Array, degree: int | None, weights: Array | None) -> Array:
    if degree is not None:
        x = x - cw.mean(x, axis=-1, keepdims=True)
    if degree and (n := x.shape[-1]) > 1:
        t = cw.arange(n, dtype=dtypes.real_of(x.dtype), device=x.device) - (n - 1) / 2
        x = x - t * (cw.sum(x * t, axis=-1, keepdims=True) * (12 / (n * (n * n - 1))))
    return x if weights is None else x * weights


def _degree(kind: Any) -> int:
    if kind not in _TRENDS:
        raise ValueError(f"a trend is 'constant' or 'linear', not {kind!r}")
    return _TRENDS[kind]


def detrend(
    data: Array, axis: int = -1, type: str = "linear", bp: Any = 0, overwrite_data: bool = False
) -> Array:
    if not isinstance(bp, int) or bp:
        raise Lacking("break points")
    return cw.moveaxis(
        _without_trend(cw.moveaxis(inexact(data), axis, -1), _degree(type), None), -1, axis
    )


class _Frames(NamedTuple):
    """How a signal is cut and transformed."""

    window: Array
    step: int
    length: int
    """Of a transform."""
    is_onesided: bool

    def frequencies(self, fs: float) -> Array:
        return (cnp.fft.rfftfreq if self.is_onesided else cnp.fft.fftfreq)(self.length, 1 / fs)

    def spectra(self, x: Array, trend: Any, gain: Any) -> Array:
        """Along the last axis, which becomes the frames and the frequencies."""
        frames = sliding_window_view(x, len(self.window), -1)[..., :: self.step, :]
        frames = array(trend(frames)) if callable(trend) else frames
        degree = None if callable(trend) or not trend else _degree(trend)
        frames = _without_trend(frames, degree, cast(self.window * gain, dtypes.real_of(x.dtype)))
        return (cw.fft.rfft if self.is_onesided else cw.fft.fft)(frames, n=self.length)

    def gain(self, scaling: str, names: tuple[str, str], fs: float) -> Array:
        """Of a spectrum's amplitudes, for ``names[0]``, or of the root of a density."""
        if scaling not in names:
            raise ValueError(f"scaling is one of {names}, not {scaling!r}")
        is_density = scaling == names[1]
        return 1 / (
            cw.sqrt(fs * cw.sum(self.window**2)) if is_density else cw.abs(cw.sum(self.window))
        )


def _frames(
    n: int, window: Any, nperseg: Any, noverlap: Any, nfft: Any, is_onesided: bool
) -> _Frames:
    if nperseg is not None and nperseg < 1:
        raise ValueError(f"nperseg must be positive, not {nperseg}")
    if isinstance(window, str | tuple):
        if (nperseg := 256 if nperseg is None else int(nperseg)) > n:
            warnings.warn(f"nperseg={nperseg} is cut to the signal's length, {n}", stacklevel=5)
        window = get_window(window, min(nperseg, n))
    elif (
        (window := array(window)).ndim != 1 or len(window) > n or nperseg not in (None, len(window))
    ):
        raise ValueError(
            f"a window of shape {window.shape} does not fit nperseg={nperseg} and {n} samples"
        )
    if window.dtype.kind == "c":
        raise Lacking("complex windows")
    size = len(window)
    noverlap, nfft = (
        size // 2 if noverlap is None else int(noverlap),
        size if nfft is None else int(nfft),
    )
    if noverlap >= size or nfft < size:
        raise ValueError(f"noverlap={noverlap} must be below, and nfft={nfft} not below, {size}")
    return _Frames(inexact(window), size - noverlap, nfft, is_onesided)


def _signal(x: Array, axis: int) -> Array:
    """Along its last axis. Small integers count as float32, as in SciPy."""
    if not x.size:
        raise Lacking("the spectrum of an empty array")
    return cw.moveaxis(cast(x, held(np.result_type(x.dtype, np.float32))), axis, -1)


def stft(
    x: Array,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = 256,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = False,
    return_onesided: bool = True,
    boundary: str | None = "zeros",
    padded: bool = True,
    axis: int = -1,
    scaling: str = "spectrum",
) -> tuple[Array, Array, Array]:
    if boundary is not None and boundary not in _EXTENSIONS:
        raise ValueError(f"boundary is None or one of {[*_EXTENSIONS]}, not {boundary!r}")
    axis, x = checks.one_axis(axis, x.ndim), _signal(x, axis)
    how = _frames(
        x.shape[-1], window, nperseg, noverlap, nfft, return_onesided and x.dtype.kind != "c"
    )
    size, others = len(how.window), [(0, 0)] * (x.ndim - 1)
    if boundary is not None:
        x = cnp.pad(x, [*others, (size // 2, size // 2)], **_EXTENSIONS[boundary])
    if padded and (more := -(x.shape[-1] - size) % how.step % size):
        x = cw.pad(x, [*others, (0, more)])
    spectra = how.spectra(x, detrend, how.gain(scaling, ("spectrum", "psd"), fs))
    starts = cw.arange(spectra.shape[-2], dtype=held(float)) * how.step
    times = (starts if boundary else starts + size / 2) / fs
    return how.frequencies(fs), times, cw.moveaxis(spectra, -1, axis)


def _overlapped(frames: Array, step: int) -> Array:
    """The sum of frames that each start ``step`` after the one before."""
    *batch, count, size = frames.shape
    parts = -(-size // step)
    total = cw.zeros((*batch, count + parts - 1, step), dtype=frames.dtype)
    for k in range(parts):
        part = frames[..., k * step : (k + 1) * step]
        total[..., k : k + count, : part.shape[-1]] += part
    return cw.reshape(total, (*batch, -1))[..., : size + (count - 1) * step]


def istft(
    Zxx: Array,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    input_onesided: bool = True,
    boundary: bool = True,
    time_axis: int = -1,
    freq_axis: int = -2,
    scaling: str = "spectrum",
) -> tuple[Array, Array]:
    time_axis, freq_axis = (checks.one_axis(k, Zxx.ndim) for k in (time_axis, freq_axis))
    spectra = cw.moveaxis(inexact(Zxx) + 0j, (time_axis, freq_axis), (-2, -1))
    implied = 2 * (spectra.shape[-1] - 1) if input_onesided else spectra.shape[-1]
    size = implied if nperseg is None else int(nperseg)
    if nfft is None:
        nfft = size if input_onesided and size == implied + 1 else implied
    how = _frames(size, window, size, noverlap, nfft, input_onesided)
    frames = (cw.fft.irfft if input_onesided else cw.fft.ifft)(spectra, n=how.length)[..., :size]
    weights = cast(how.window, dtypes.real_of(frames.dtype))
    gain = cast(how.gain(scaling, ("spectrum", "psd"), fs), weights.dtype)
    x = _overlapped(frames * (weights / gain), how.step)
    norm = _overlapped(cw.broadcast_to(weights**2, frames.shape[-2:]), how.step)
    if boundary:
        x, norm = (each[..., size // 2 : len(norm) - size // 2] for each in (x, norm))
    if not cw.all(is_seen := norm > 1e-10):
        warnings.warn("the windows leave gaps, so some samples cannot be restored", stacklevel=4)
    x = cw.moveaxis(x / cw.where(is_seen, norm, 1), -1, time_axis - (freq_axis < time_axis))
    return cw.arange(len(norm), dtype=held(float)) / fs, x


@fused
def _cross_powers(a: Array, b: Array | None, averages: bool) -> Array:
    powers = a.real * a.real + a.imag * a.imag if b is None else cw.conj(a) * b
    return cw.mean(powers, axis=-2) if averages else powers


def _median(powers: Array) -> Array:
    """Over the frames, less the bias that it has beside the mean of an exponential distribution."""
    if powers.dtype.kind == "c":
        return _median(powers.real) + 1j * _median(powers.imag)
    count = powers.shape[-2]
    bias = math.fsum((-1) ** (k + 1) / k for k in range(1, count + count % 2))
    return cnp.median(powers, axis=-2) / bias


def csd(
    x: Array,
    y: Array,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    if average not in ("mean", "median"):
        raise ValueError(f"average is 'mean' or 'median', not {average!r}")
    signals = [_signal(each, axis) for each in ([x] if x is y else [x, y])]
    n, dtype = max(each.shape[-1] for each in signals), cw.result_type(*signals)
    how = _frames(n, window, nperseg, noverlap, nfft, return_onesided and dtype.kind != "c")
    gain, spectra = how.gain(scaling, ("spectrum", "density"), fs), []
    for each in signals:
        if each.shape[-1] < n:
            each = cw.pad(each, [(0, 0)] * (each.ndim - 1) + [(0, n - each.shape[-1])])
        spectra.append(how.spectra(cast(each, dtype), detrend, gain))
    powers = _cross_powers(spectra[0], None if x is y else spectra[1], average == "mean")
    powers = powers if average == "mean" else _median(powers)
    if how.is_onesided:
        powers[..., 1 : (how.length + 1) // 2] *= 2
    return how.frequencies(fs), cw.moveaxis(powers, -1, axis)


def welch(
    x: Array,
    fs: float = 1.0,
    window: Any = "hann_periodic",
    nperseg: int | None = None,
    noverlap: int | None = None,
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
    average: str = "mean",
) -> tuple[Array, Array]:
    how = fs, window, nperseg, noverlap, nfft, detrend, return_onesided, scaling, axis, average
    return csd(x, x, *how)


def periodogram(
    x: Array,
    fs: float = 1.0,
    window: Any = "boxcar",
    nfft: int | None = None,
    detrend: Any = "constant",
    return_onesided: bool = True,
    scaling: str = "density",
    axis: int = -1,
) -> tuple[Array, Array]:
    x = cw.moveaxis(cw.moveaxis(x, axis, 0)[:nfft], 0, axis)
    window = "boxcar" if window is None else window
    return welch(x, fs, window, x.shape[axis], 0, nfft, detrend, return_onesided, scaling, axis)


FUNCTIONS = named(detrend, stft, istft, csd, welch, periodogram)
