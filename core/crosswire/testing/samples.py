"""Seeded input arrays, laid out in memory in the ways that trip kernels up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from crosswire.plugin import Device, DType, HostArray, Shape, Spec, dtypes
from crosswire.plugin.spec import row_major
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER
from crosswire.runtime.selection import DeviceLike

MARGIN_BYTES = 512
"""What lies before and after an array. It keeps the alignment of any vendor's allocations."""

LAYOUTS: dict[str, Callable[[Shape], Shape]] = {
    "dense": row_major,
    "offset": row_major,  # One element past an aligned address.
    "padded": lambda shape: row_major((*shape[:-1], shape[-1] + 3)),
    "strided": lambda shape: tuple(2 * s for s in row_major(tuple(n + 1 for n in shape))),
    "transposed": lambda shape: row_major(shape[::-1])[::-1],
    "reversed": lambda shape: tuple(-s for s in row_major(shape)),
    "broadcast": lambda shape: (0, *row_major(shape)[1:]),
}
WRITABLE_LAYOUTS = tuple(name for name in LAYOUTS if name != "broadcast")


def _normal(rng: np.random.Generator, shape: Shape, dtype: DType) -> Any:
    """Standard normal floats, and integers from all of their range."""
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape)
    if dtype.kind == "c":
        return values + 1j * rng.standard_normal(shape)
    return values > 0 if dtype.kind == "b" else values


def _whole(rng: np.random.Generator, shape: Shape, dtype: DType) -> Any:
    """Small whole numbers, which tie often and add up exactly in any order."""
    return rng.integers(0 if dtype.kind in "bu" else -4, 2 if dtype.kind == "b" else 5, shape)


def _special(rng: np.random.Generator, shape: Shape, dtype: DType) -> Any:
    """Extremes, zeros, infinities, NaN and ties, among ordinary values."""
    if dtype.kind in "bc":
        return _normal(rng, shape, dtype)
    edges: list[Any]
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        edges = [e for e in (low, low + 1, -7, -1, 0, 1, 2, 7, high - 1, high) if e >= low]
    else:
        info = ml_dtypes.finfo(dtype)
        edges = [0, info.smallest_normal, 1e-4, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 80, info.max, np.inf]
        edges += [np.nan, *(-float(e) for e in edges)]
    picked = rng.choice(np.array(edges, dtype), shape)
    return np.where(rng.random(shape) < 0.7, picked, _normal(rng, shape, dtype).astype(dtype))


_VALUES = {"normal": _normal, "whole": _whole, "special": _special}


@dataclass(frozen=True)
class Sample:
    """An input array, described so that its ``repr`` makes it again.

    ``values`` is ``normal``, ``whole`` or ``special``; or an expression in ``np``, ``rng``,
    ``shape`` and ``dtype``; or the values themselves. ``layout`` is one of `LAYOUTS`.

    >>> print(Sample("int8", (2, 2), "np.arange(4).reshape(shape)", "reversed").array())
    [[0 1]
     [2 3]]
    """

    dtype: Any
    shape: Shape
    values: Any = "normal"
    layout: str = "dense"
    seed: int = 0

    def __repr__(self) -> str:
        values = self.values if isinstance(self.values, str) else np.asarray(self.values).tolist()
        described = (str(self.dtype), self.shape, values, self.layout, self.seed)
        return f"Sample{described!r}"

    def __str__(self) -> str:
        values = self.values if isinstance(self.values, str) else "given"
        notes = [note for note in (values, self.layout) if note not in ("normal", "dense")]
        return " ".join([f"{self.dtype}{list(self.shape)}", *notes])

    def host(self) -> HostArray:
        """The values, in NumPy."""
        dtype, values = dtypes.as_dtype(self.dtype), self.values
        rng = np.random.default_rng(self.seed)
        if isinstance(values, str) and values in _VALUES:
            values = _VALUES[values](rng, self.shape, dtype)
        elif isinstance(values, str):
            values = eval(values, {"np": np, "rng": rng, "shape": self.shape, "dtype": dtype})
        values = np.broadcast_to(np.asarray(values).astype(dtype), self.shape)
        if self.layout == "broadcast" and self.shape:
            return np.broadcast_to(values[:1], self.shape)
        return values

    def array(self, device: DeviceLike | None = None) -> Array:
        """The values on a device, in this layout."""
        return self.placed(self.host(), selection.device(device)).array

    def placed(self, values: HostArray, device: Device) -> "Fenced":
        """``values`` in this layout, with NaN in every gap, so that a stray read shows."""
        device.require(values.dtype)
        strides = LAYOUTS[self.layout](self.shape) if self.shape else None
        spec = Spec(device, values.dtype, self.shape, strides)
        return Fenced(spec, 0xFF, values, shift=int(self.layout == "offset"))


class Fenced:
    """An array in the middle of a larger one that is filled with one byte. It runs no kernel."""

    def __init__(
        self, spec: Spec, byte: int, values: HostArray | None = None, shift: int = 0
    ) -> None:
        margin, (low, high) = MARGIN_BYTES // spec.dtype.itemsize, spec.extent
        size = high - low + 1 if spec.size else 0
        start = margin + shift - (low if spec.size else 0)
        fill = byte & 1 if spec.dtype == dtypes.bool_ else byte
        nbytes = (size + shift + 2 * margin) * spec.dtype.itemsize
        self._before = np.full(nbytes, fill, np.uint8).view(spec.dtype)
        if values is not None:
            _window(self._before, spec, start)[...] = values
        self._root = EAGER.from_host(self._before, spec.device)
        self.array = self._root._view(spec.shape, spec.strides, start)

    def stray_write(self, inside_too: bool = False) -> int | None:
        """The first changed element outside the array, counted from the array's first."""
        after, before = EAGER.to_host(self._root), self._before
        changed = (bits(after) != bits(before)).any(axis=-1)
        if changed.any():  # A library that rewrites a whole array may change a NaN's payload.
            with np.errstate(invalid="ignore"):
                changed &= ~(np.isnan(after) & np.isnan(before))
        if not inside_too:
            _window(changed, self.array._spec, self.array._offset)[...] = False
        return int(changed.argmax()) - self.array._offset if changed.any() else None


def fetch(x: Array) -> HostArray:
    """An array's values, without the kernel that `to_numpy` may need for a view."""
    if x._spec.contiguous:
        return EAGER.to_host(x)
    return _window(np.ravel(EAGER.to_host(x._root)).view(x.dtype), x._spec, x._offset).copy()


def bits(values: HostArray) -> HostArray:
    """Unsigned integers that hold each element's bits, along one more axis."""
    return np.ascontiguousarray(values)[..., None].view(f"u{min(values.itemsize, 8)}")


def _window(root: HostArray, spec: Spec, offset: int) -> HostArray:
    size = root.itemsize
    strides = [stride * size for stride in spec.strides]
    return np.ndarray(spec.shape, root.dtype, root, offset * size, strides)
