"""An array as text, as NumPy prints it. Of a large array, only the corners leave the device."""

import math

import numpy as np

from crosswire.functions.host import to_numpy
from crosswire.runtime.array import Abstract, Array

MOST_FETCHED = 10_000
"""Elements. Even the corners are too many to read where there are many axes."""


def _values(x: Array, separator: str, prefix: str) -> str:
    options = np.get_printoptions()
    if isinstance(x, Abstract):
        return x._shown()
    if x.size <= options["threshold"]:
        return np.array2string(to_numpy(x), separator=separator, prefix=prefix)
    # One more at each end than is shown, so that NumPy still has something to leave out.
    edge = options["edgeitems"] + 1
    shown = [min(length, 2 * edge) for length in x.shape]
    if math.prod(shown) > MOST_FETCHED:
        return "..."
    shape: list[int] = []
    strides: list[int] = []
    for length, stride in zip(x.shape, x._spec.strides, strict=True):
        shape += [2, edge] if length > 2 * edge else [length]
        strides += [(length - edge) * stride, stride] if length > 2 * edge else [stride]
    corners = to_numpy(x._view(tuple(shape), tuple(strides))).reshape(shown)
    return np.array2string(corners, separator=separator, prefix=prefix, threshold=0)


def as_str(x: Array) -> str:
    if isinstance(x, Abstract):
        return as_repr(x)
    return _values(x, " ", "") if x.ndim else str(to_numpy(x))


def as_repr(x: Array) -> str:
    values = _values(x, ", ", "Array(")
    hidden = "..." in values or isinstance(x, Abstract) or not x.size
    shape = f", shape={x.shape}" if hidden else ""
    return f"Array({values}{shape}, dtype={x.dtype}, device={x.device})"


def formatted(x: Array, spec: str) -> str:
    if spec and x.ndim:
        raise TypeError(f"only a zero-dimensional array takes a format, not shape {x.shape}")
    return format(x.item(), spec) if spec else as_str(x)
