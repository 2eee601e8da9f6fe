"""Everything about an array but its values."""

from __future__ import annotations

import math
from typing import TypeAlias
from weakref import WeakValueDictionary

from crosswire.plugin.device import Device
from crosswire.plugin.dtypes import DType

Shape: TypeAlias = tuple[int, ...]

_INTERNED: WeakValueDictionary[tuple[object, ...], Spec] = WeakValueDictionary()


class Spec:
    """Device, dtype, shape and strides. Equal specs are one object, hashed by identity.

    Strides count elements, and may be negative or zero. ``contiguous`` means dense and row-major.
    A ``scalar`` spec stands for a number that is passed by value, not for an array.
    """

    __slots__ = (
        "__weakref__",
        "contiguous",
        "device",
        "dtype",
        "itemsize",
        "nbytes",
        "ndim",
        "scalar",
        "shape",
        "size",
        "strides",
    )
    device: Device
    dtype: DType
    shape: Shape
    strides: Shape
    ndim: int
    size: int
    itemsize: int
    nbytes: int
    contiguous: bool
    scalar: bool

    def __new__(
        cls,
        device: Device,
        dtype: DType,
        shape: Shape,
        strides: Shape | None = None,
        scalar: bool = False,
    ) -> Spec:
        key = (device, dtype, shape, strides, scalar)
        self = _INTERNED.get(key)
        if self is not None:
            return self
        size, dense = math.prod(shape), row_major(shape)
        if strides is not None:
            # The stride of an axis of length 1 means nothing, so it must not tell specs apart.
            tidy = tuple([s if n > 1 else 0 for n, s in zip(shape, strides, strict=True)])
            is_dense = size == 0 or all(
                n == 1 or s == d for n, s, d in zip(shape, strides, dense, strict=True)
            )
            if is_dense or tidy != strides:
                return _INTERNED.setdefault(
                    key, cls(device, dtype, shape, None if is_dense else tidy)
                )
        self = object.__new__(cls)
        self.device, self.dtype, self.shape, self.size = device, dtype, shape, size
        self.strides, self.contiguous = strides or dense, strides is None
        self.ndim, self.itemsize, self.nbytes = len(shape), dtype.itemsize, size * dtype.itemsize
        self.scalar = scalar
        return _INTERNED.setdefault(key, self)

    @property
    def extent(self) -> tuple[int, int]:
        """The lowest and highest element that it touches, counted from its first."""
        reach = [(n - 1) * s for n, s in zip(self.shape, self.strides, strict=True)]
        return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)

    def dense(self, dtype: DType | None = None) -> Spec:
        """The contiguous spec of this shape, in this or another dtype."""
        dtype = self.dtype if dtype is None else dtype
        return Spec(self.device, dtype, self.shape, None, self.scalar)

    def __repr__(self) -> str:
        if self.scalar:
            return f"{self.dtype} scalar"
        strides = "" if self.contiguous else f" strides {self.strides}"
        return f"{self.dtype}{list(self.shape)}{strides}"


def row_major(shape: Shape) -> Shape:
    """The strides of a contiguous array."""
    strides: Shape = ()
    step = 1
    for length in shape[::-1]:
        strides = (step, *strides)
        step *= length or 1
    return strides
