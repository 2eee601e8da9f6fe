"""The common windows, as functions of a position from -1 to 1."""

import math
import operator
from typing import Any

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import Lacking, held, named
from crosswire.numpy.fusing import fused
from crosswire.runtime.array import Array
from crosswire.scipy.namespaces import missing_from


def _cosines(*weights: float) -> Any:
    def window(x: Array, half: float) -> Array:
        waves = [w * cw.cos(k * math.pi * x) for k, w in enumerate(weights) if k]
        return sum(waves, cw.full_like(x, weights[0]))

    return window


def _tukey(x: Array, half: float, alpha: float = 0.5) -> Array:
    if alpha <= 0:
        return cw.ones_like(x)
    into = cw.maximum((cw.abs(x) - 1) / min(alpha, 1) + 1, 0)
    return (1 + cw.cos(math.pi * into)) / 2


_WINDOWS: dict[str, Any] = {
    "boxcar": _cosines(1.0),
    "hann": _cosines(0.5, 0.5),
    "hamming": _cosines(0.54, 0.46),
    "blackman": _cosines(0.42, 0.5, 0.08),
    "bartlett": lambda x, half: 1 - cw.abs(x),
    "tukey": _tukey,
    "gaussian": lambda x, half, std: cw.exp(-((x * (half / std)) ** 2) / 2),
    "kaiser": lambda x, half, beta: cnp.i0(beta * cw.sqrt(1 - x * x)) / cnp.i0(float(beta)),
}


@fused
def _window(name: str, count: int, half: float, *parameters: Any) -> Array:
    return _WINDOWS[name]((cw.arange(count, dtype=held(float)) - half) / half, half, *parameters)


def get_window(window: Any, Nx: int, fftbins: bool = True) -> Array:
    is_beta = isinstance(window, int | float)
    name, *parameters = (
        ("kaiser", window) if is_beta else window if isinstance(window, tuple) else (window,)
    )
    if not isinstance(name, str) or operator.index(Nx) < 1:
        raise ValueError(f"{window!r} names no window of {Nx} samples")
    name, _, suffix = name.partition("_")
    if name not in _WINDOWS or suffix not in ("", "periodic", "symmetric"):
        raise Lacking(f"the window {window!r}")
    if Nx == 1:
        return cw.ones(1, dtype=held(float))
    half = (Nx if suffix == "periodic" or (fftbins and not suffix) else Nx - 1) / 2
    return _window(name, operator.index(Nx), half, *parameters, size=Nx)


FUNCTIONS = named(get_window)
__getattr__ = missing_from("signal.windows")
