"""Signals that are changed in their spectrum: resampled, or made analytic."""

import operator
from typing import Any

import crosswire as cw
from crosswire.numpy.arguments import array, cast, held, named
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array
from crosswire.scipy.signal.windows import get_window


def inexact(x: Array) -> Array:
    """As a transform takes it."""
    return cast(x, dtypes.widened(x.dtype) if dtypes.kind(x.dtype) in "fc" else held(float))


def _spectral_weights(window: Any, n: int) -> Array:
    if callable(window):
        return array(window(cw.fft.fftfreq(n)))
    if not hasattr(window, "shape"):
        return cw.fft.fftshift(get_window(window, n))
    if window.shape != (n,):
        raise ValueError(f"a window of shape {window.shape} does not fit {n} samples")
    return array(window)


def resample(
    x: Array, num: int, t: Any = None, axis: int = 0, window: Any = None, domain: str = "time"
) -> Any:
    if domain not in ("time", "freq") or operator.index(num) < 1:
        raise ValueError(
            f"resample takes the domain 'time' or 'freq' and a count, not {domain!r} and {num}"
        )
    x = cw.moveaxis(inexact(x), axis, -1)
    n, is_real = x.shape[-1], domain == "time" and x.dtype.kind != "c"
    spectrum = cw.fft.rfft(x) if is_real else cw.fft.fft(x) if domain == "time" else x
    if window is not None:
        weights = _spectral_weights(window, n)
        if is_real:  # A real signal sees the mean of a weight and its mirror image.
            weights = ((weights + cw.roll(cw.flip(weights), 1)) / 2)[: n // 2 + 1]
        spectrum = cast(spectrum * weights, spectrum.dtype)
    shared = min(n, num)
    low, high = shared // 2 + 1, (shared - 1) // 2
    kept = cw.zeros((*x.shape[:-1], num // 2 + 1 if is_real else num), dtype=spectrum.dtype)
    kept[..., :low] = spectrum[..., :low] * (num / n)
    if not is_real:
        kept[..., num - high :] = spectrum[..., n - high :] * (num / n)
    if (
        shared % 2 == 0 and num != n
    ):  # The shorter signal's last bin stands for two of the longer's.
        middle = kept[..., low - 1 : low]
        if is_real or num > n:
            middle *= 2 if num < n else 0.5
        if not is_real and num > n:
            kept[..., num - high - 1] = middle[..., 0]
        elif not is_real:
            middle += spectrum[..., n - high - 1, None] * (num / n)
    y = (
        cw.fft.irfft(kept, n=num)
        if is_real
        else cw.fft.ifft(cast(kept, held(dtypes.promote(kept.dtype, dtypes.complex64))))
    )
    if t is None:
        return cw.moveaxis(y, -1, axis)
    t = array(t)
    return cw.moveaxis(y, -1, axis), t[0] + (t[1] - t[0]) * (n / num) * cw.arange(num)


def hilbert(x: Array, N: int | None = None, axis: int = -1) -> Array:
    x = cw.moveaxis(inexact(x), axis, -1)
    if x.dtype.kind == "c" or (n := x.shape[-1] if N is None else N) < 1:
        raise ValueError("hilbert takes a real signal, and a positive length")
    spectrum = cw.fft.rfft(x, n=n)
    spectrum[..., 1 : (n + 1) // 2] *= 2
    return cw.moveaxis(cw.fft.ifft(spectrum, n=n), -1, axis)


FUNCTIONS = named(resample, hilbert)
