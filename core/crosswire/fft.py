"""Discrete Fourier transforms.

``n`` and ``s`` cut or pad the signal. ``norm`` names the direction that divides by its length;
``"ortho"`` divides both by the square root. Integers become the default float, and 16-bit floats
become float32.
"""

import operator
from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, TypeAlias

from crosswire.functions.casting import astype, widened
from crosswire.functions.creation import generate, new_spec
from crosswire.functions.elementwise import conj
from crosswire.functions.joining import roll
from crosswire.ops import checks
from crosswire.ops.elementwise import ELEMENTWISE
from crosswire.ops.fft import FFTN, IFFTN, IRFFTN, RFFTN
from crosswire.plugin import DType, Op, Program, dtypes
from crosswire.plugin.program import Builder
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import apply, apply_into
from crosswire.runtime.selection import DeviceLike

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
Lengths: TypeAlias = Sequence[int] | None

_OPPOSITE = {"backward": "forward", "forward": "backward"}


def _transform(op: Op, x: Array, s: Any, axes: Any, norm: str) -> Array:
    x = widened(x)
    if op is IRFFTN and x.dtype.kind != "c":
        x = astype(x, dtypes.promote(x.dtype, dtypes.complex64))
    lengths = None if s is None else checks.as_shape(s)
    return apply(op, x, s=lengths, axes=checks.hashable_axes(axes), norm=norm)


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The transform along one axis.

    >>> print(cw.fft.fft(cw.asarray([3.0, 1.0])).real)
    [4. 2.]
    """
    return _transform(FFTN, x, n, axis, norm)


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `fft`.

    >>> print(cw.fft.ifft(cw.asarray([4.0, 2.0])).real)
    [3. 1.]
    """
    return _transform(IFFTN, x, n, axis, norm)


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The transform of a real signal, at the frequencies that are not negative.

    >>> cw.fft.rfft(cw.ones(8)).shape
    (5,)
    """
    return _transform(RFFTN, x, n, axis, norm)


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `rfft`: ``n`` real values, by default an even number.

    >>> print(cw.fft.irfft(cw.asarray([4.0, 0.0, 0.0])))
    [1. 1. 1. 1.]
    """
    return _transform(IRFFTN, x, n, axis, norm)


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The real transform of a Hermitian signal, from its first half.

    >>> print(cw.fft.hfft(cw.asarray([1.0, 0.0, 0.0])))
    [1. 1. 1. 1.]
    """
    return _transform(IRFFTN, conj(x), n, axis, _OPPOSITE.get(norm, norm))


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Array:
    """The inverse of `hfft`.

    >>> print(cw.fft.ihfft(cw.asarray([3.0, 1.0])).real)
    [2. 1.]
    """
    spectrum = _transform(RFFTN, x, n, axis, _OPPOSITE.get(norm, norm))
    apply_into(spectrum, ELEMENTWISE["conj"], spectrum)
    return spectrum


def fftn(x: Array, /, *, s: Lengths = None, axes: Lengths = None, norm: Norm = "backward") -> Array:
    """The transform along several axes; by default along all.

    >>> print(cw.fft.fftn(cw.ones((2, 3)))[0, 0].real)
    6.0
    """
    return _transform(FFTN, x, s, axes, norm)


def ifftn(
    x: Array, /, *, s: Lengths = None, axes: Lengths = None, norm: Norm = "backward"
) -> Array:
    """The inverse of `fftn`.

    >>> print(cw.fft.ifftn(cw.ones((2, 2)))[0, 0].real)
    1.0
    """
    return _transform(IFFTN, x, s, axes, norm)


def rfftn(
    x: Array, /, *, s: Lengths = None, axes: Lengths = None, norm: Norm = "backward"
) -> Array:
    """`fftn` of a real signal, halved along the last of ``axes`` as by `rfft`.

    >>> cw.fft.rfftn(cw.ones((3, 8))).shape
    (3, 5)
    """
    return _transform(RFFTN, x, s, axes, norm)


def irfftn(
    x: Array, /, *, s: Lengths = None, axes: Lengths = None, norm: Norm = "backward"
) -> Array:
    """The inverse of `rfftn`.

    >>> cw.fft.irfftn(cw.ones((3, 5))).shape
    (3, 8)
    """
    return _transform(IRFFTN, x, s, axes, norm)


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: Any = None, device: DeviceLike | None = None
) -> Array:
    """The frequency of each element of `fft`, for ``n`` samples that lie ``d`` apart.

    >>> print(cw.fft.fftfreq(4))
    [ 0.    0.25 -0.5  -0.25]
    """
    n = operator.index(n)
    return _frequencies(n, n, (n + 1) // 2, d, dtype, device)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: Any = None, device: DeviceLike | None = None
) -> Array:
    """The frequency of each element of `rfft`.

    >>> print(cw.fft.rfftfreq(4))
    [0.   0.25 0.5 ]
    """
    n = operator.index(n)
    return _frequencies(n, n // 2 + 1, n, d, dtype, device)


def _frequencies(
    n: int, count: int, first_negative: int, d: float, dtype: Any, device: DeviceLike | None
) -> Array:
    if n < 1 or not d:
        raise ValueError(f"frequencies need samples and a spacing, not n={n} and d={d}")
    spec = new_spec(count, dtype, device)
    checks.require_kind("fftfreq", spec.dtype, "f")
    program = _wrapped_positions(spec.device.default_float, spec.dtype)
    return generate(program, spec, first_negative, n, 1 / (n * d))


@cache
def _wrapped_positions(working: DType, dtype: DType) -> Program:
    """Each position, less input 1 from input 0 on, times input 2."""
    f = Builder([dtypes.int64, dtypes.int64, working])
    i = f("index", dtype=dtypes.int64)
    cycles = f("where", f("less", i, 0, dtype=dtypes.bool_), i, f("subtract", i, 1))
    return f.finish(f.cast(f("multiply", f.cast(cycles, working), 2), dtype))


def fftshift(x: Array, /, *, axes: checks.Axes = None) -> Array:
    """A spectrum with its zero frequency moved to the middle; by default along all axes.

    >>> print(cw.fft.fftshift(cw.asarray([0, 1, 2, -2, -1])))
    [-2 -1  0  1  2]
    """
    return _shift(x, axes, 1)


def ifftshift(x: Array, /, *, axes: checks.Axes = None) -> Array:
    """The inverse of `fftshift`.

    >>> print(cw.fft.ifftshift(cw.asarray([-2, -1, 0, 1, 2])))
    [ 0  1  2 -2 -1]
    """
    return _shift(x, axes, -1)


def _shift(x: Array, axes: checks.Axes, direction: int) -> Array:
    shape = spec_of(x).shape
    chosen = checks.some_axes(axes, len(shape))
    return roll(x, tuple([direction * (shape[axis] // 2) for axis in chosen]), axis=chosen)
