"""Everything about an array but its values."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TypeAlias
from weakref import WeakValueDictionary

from crosswire.plugin.device import Device
from crosswire.plugin.dtypes import DType

Shape: TypeAlias = tuple[int, ...]

RECENT_SPECS = 4096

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
        size, dense = math.prod(shape), row_major(shape)
        if strides is not None:
            # The stride of an axis of length 1 means nothing, so it must not tell specs apart.
            strides = _tidy(shape, strides)
            if size == 0 or strides == _tidy(shape, dense):
                strides = None
        self = object.__new__(cls)
        self.device, self.dtype, self.shape, self.size = device, dtype, shape, size
        self.strides, self.contiguous = strides or dense, strides is None
        self.ndim, self.itemsize, self.nbytes = len(shape), dtype.itemsize, size * dtype.itemsize
        self.scalar = scalar
        return _INTERNED.setdefault((device, dtype, shape, strides, scalar), self)

    @property
    def repeats(self) -> bool:
        """Whether several of its elements are one in memory, as after broadcasting."""
        return 0 in self.strides and any(
            n > 1 and not s for n, s in zip(self.shape, self.strides, strict=True)
        )

    @property
    def extent(self) -> tuple[int, int]:
        """The lowest and highest element that it touches, counted from its first."""
        if self.contiguous and self.size:
            return 0, self.size - 1
        reach = [(n - 1) * s for n, s in zip(self.shape, self.strides, strict=True)]
        return sum(r for r in reach if r < 0), sum(r for r in reach if r > 0)

    def dense(self, dtype: DType | None = None) -> Spec:
        """The contiguous spec of this shape, in this or another dtype."""
        dtype = self.dtype if dtype is None else dtype
        if self.contiguous and dtype is self.dtype:
            return self
        return Spec(self.device, dtype, self.shape, None, self.scalar)

    def __repr__(self) -> str:
        if self.scalar:
            return f"{self.dtype} scalar"
        strides = "" if self.contiguous else f" strides {self.strides}"
        return f"{self.dtype}{list(self.shape)}{strides}"


# The recent ones are kept alive, or a loop would make the specs of its views anew at each turn.
Spec.__new__ = lru_cache(maxsize=RECENT_SPECS)(Spec.__new__)  # type: ignore[assignment]


def _tidy(shape: Shape, strides: Shape) -> Shape:
    if 1 not in shape:
        return strides
    return tuple([s if n > 1 else 0 for n, s in zip(shape, strides, strict=True)])


def row_major(shape: Shape) -> Shape:
    """The strides of a contiguous array."""
    strides: Shape = ()
    step = 1
    for length in shape[::-1]:
        strides = (step, *strides)
        step *= length or 1
    return strides
