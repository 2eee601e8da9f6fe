"""``numpy.fft``."""

from typing import Any

from crosswire import fft
from crosswire.numpy.arguments import Function, Lacking, array, stored
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array

_ONE_AXIS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
_MANY_AXES = _ONE_AXIS[:4]


def _finished(result: Array, a: Array, out: Any) -> Any:
    if a.dtype == dtypes.float16 and result.dtype.kind == "f":
        raise Lacking("a real transform of float16")
    return stored(result, out)


def _along_one_axis(function: Function) -> Function:
    def transform(a: Any, n: Any = None, axis: int = -1, norm: Any = None, out: Any = None) -> Any:
        a, norm = array(a), "backward" if norm is None else norm
        return _finished(function(a, n=n, axis=axis, norm=norm), a, out)

    return transform


def _along_axes(function: Function, default: Any = None) -> Function:
    def transform(
        a: Any, s: Any = None, axes: Any = default, norm: Any = None, out: Any = None
    ) -> Any:
        a, norm = array(a), "backward" if norm is None else norm
        if isinstance(s, int) or isinstance(axes, int):
            raise TypeError("s and axes are sequences")
        if out is not None or not (a.ndim if axes is None else len(axes)):
            raise Lacking("out, or no axes, for a transform along several")
        return _finished(function(a, s=s, axes=axes, norm=norm), a, out)

    return transform


def _shifting(function: Function) -> Function:
    def shift(x: Array, axes: Any = None) -> Any:
        if not x.ndim:
            raise ValueError("a zero-dimensional array has no axis to shift")
        return function(x, axes=axes)

    return shift


FUNCTIONS: dict[str, Function] = {
    **{name: _along_one_axis(getattr(fft, name)) for name in _ONE_AXIS},
    **{f"{name}n": _along_axes(getattr(fft, f"{name}n")) for name in _MANY_AXES},
    **{f"{name}2": _along_axes(getattr(fft, f"{name}n"), (-2, -1)) for name in _MANY_AXES},
    "fftfreq": lambda n, d=1.0: fft.fftfreq(n, d=d),
    "rfftfreq": lambda n, d=1.0: fft.rfftfreq(n, d=d),
    "fftshift": _shifting(fft.fftshift),
    "ifftshift": _shifting(fft.ifftshift),
}
