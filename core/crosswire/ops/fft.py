"""Discrete Fourier transforms over any axes, with NumPy's meaning of ``s``, ``axes`` and ``norm``.

``axes`` are distinct, counted from the front, and at least one. ``s`` has a positive length for
each, to which the input is cut or padded with zeros. The input of ``rfftn`` is real, that of
``irfftn`` complex, and that of the others either. ``irfftn`` ignores the imaginary parts that a
real signal cannot have.
"""

import math
from collections.abc import Callable
from typing import Any

from crosswire.ops import checks
from crosswire.plugin import Call, Device, Op, Shape, Spec, dtypes
from crosswire.plugin.fourier import transform

NORMS = ("backward", "ortho", "forward")


def _rule(
    op: Op, device: Device, x: Spec, *, s: Shape | None, axes: Shape | None, norm: str
) -> Call:
    checks.require_kind(op, x.dtype, {RFFTN: "f", IRFFTN: "c"}.get(op, "fc"))
    if norm not in NORMS:
        raise ValueError(f"norm is one of {', '.join(NORMS)}, not {norm!r}")
    axes = checks.some_axes(range(-len(s), 0) if s and axes is None else axes, x.ndim)
    if not axes:
        raise ValueError("a Fourier transform needs at least one axis")
    if s is not None and len(s) != len(axes):
        raise ValueError(f"s has {len(s)} lengths for {len(axes)} axes")
    whole = [x.shape[axis] for axis in axes]
    if op is IRFFTN:
        whole[-1] = 2 * (whole[-1] - 1)
    s = tuple([own if n == -1 else n for n, own in zip(s or whole, whole, strict=True)])
    if min(s) < 1:
        raise ValueError(f"a Fourier transform needs lengths of 1 or more, not {s}")
    lengths = dict(enumerate(x.shape)) | dict(zip(axes, s, strict=True))
    if op is RFFTN:
        lengths[axes[-1]] = s[-1] // 2 + 1
    dtype = dtypes.real_of(x.dtype) if op is IRFFTN else dtypes.promote(x.dtype, dtypes.complex64)
    out = Spec(device, dtype, tuple(lengths.values()))
    return Call(
        op,
        device,
        (x,),
        (out,),
        {"s": s, "axes": axes, "norm": norm},
        operations=5 * out.size * math.prod(s).bit_length(),
        constant=None if x.size else 0,
    )


def _library(xp: Any, call: Call) -> Callable[[Any], Any]:
    function = transform(xp.fft, call)
    if call.op is RFFTN or call.inputs[0].dtype.kind == "c":
        return function
    return lambda x: function(x + 0j)  # The standard promises no more than complex input.


FFTN = Op("fftn", "fft", _rule, _library)
IFFTN = Op("ifftn", "fft", _rule, _library)
RFFTN = Op("rfftn", "fft", _rule, _library)
IRFFTN = Op("irfftn", "fft", _rule, _library)
