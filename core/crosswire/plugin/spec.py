"""Everything about an array but its values."""

from __future__ import annotations

import math
import os
import sys
import threading
from functools import lru_cache
from itertools import compress
from typing import Any, TypeAlias

from crosswire.plugin.device import Device
from crosswire.plugin.dtypes import DType

Shape: TypeAlias = tuple[int, ...]

RECENT_SPECS = 4096


class Form:
    """What specs that differ only in lengths and strides share. Equal forms are one object."""

    __slots__ = ("contiguous", "device", "dtype", "in_numpy", "itemsize", "ndim", "scalar", "specs")

    def __init__(
        self, device: Device, dtype: DType, ndim: int, contiguous: bool, scalar: bool
    ) -> None:
        self.device, self.dtype, self.itemsize = device, dtype, dtype.itemsize
        self.ndim, self.contiguous, self.scalar = ndim, contiguous, scalar
        self.in_numpy: bool = getattr(device.runtime, "_in_numpy", False)
        """Whether the handles are NumPy's arrays, which the core may index, read and write."""
        self.specs: dict[Any, Spec] = {}
        """By shape, or by shape and strides if they are not contiguous."""

    def add(self, key: Any, shape: Shape, strides: Shape) -> Spec:
        """The spec for a key that ``specs`` lacked."""
        global _room
        spec = _new(Spec)
        spec.form, spec.device, spec.dtype = self, self.device, self.dtype
        spec.shape, spec.strides, spec.ndim = shape, strides, self.ndim
        spec.size = size = _product(shape)
        spec.itemsize, spec.nbytes = self.itemsize, size * self.itemsize
        spec.contiguous, spec.scalar = self.contiguous, self.scalar
        with _LOCK:
            _room -= 1
            if _room < 0:
                _room = _sweep() + 2 * RECENT_SPECS
            return self.specs.setdefault(key, spec)


_FORMS: dict[tuple[Any, ...], Form] = {}
_LOCK = threading.RLock()
_room = 2 * RECENT_SPECS
"""How many more specs may be made before the unused ones are dropped."""
_new, _product = object.__new__, math.prod
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


def _sweep() -> int:
    """Drop the specs that nothing else refers to, and count the others.

    Weak references would do the same, at three times the cost of making a spec.
    """
    kept = 0
    for form in list(_FORMS.values()):
        # From here on no thread can take one of these, as a look-up that fails waits for the lock.
        old, form.specs = form.specs, {}
        keys, specs = [None, *old], [object(), *old.values()]
        old.clear()
        counts = list(map(sys.getrefcount, specs))
        used = map(counts[0].__lt__, counts)
        form.specs.update(compress(zip(keys, specs, strict=True), used))  # type: ignore[arg-type]
        kept += len(form.specs)
    return kept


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
        "form",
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
    form: Form

    def __new__(
        cls,
        device: Device,
        dtype: DType,
        shape: Shape,
        strides: Shape | None = None,
        scalar: bool = False,
    ) -> Spec:
        dense = row_major(shape)
        if strides is not None:
            # The stride of an axis of length 1 means nothing, so it must not tell specs apart.
            strides = _tidy(shape, strides)
            if 0 in shape or strides == _tidy(shape, dense):
                strides = None
        facts = device, dtype, len(shape), strides is None, scalar
        form = _FORMS.get(facts) or _FORMS.setdefault(facts, Form(*facts))
        key = shape if strides is None else (shape, strides)
        return form.specs.get(key) or form.add(key, shape, strides or dense)

    def with_length(self, length: int) -> Spec:
        """The spec of this many positions along the first axis."""
        shape = (length,) if self.ndim == 1 else (length, *self.shape[1:])
        if self.contiguous:
            return self.form.specs.get(shape) or self.form.add(shape, shape, self.strides)
        return Spec(self.device, self.dtype, shape, self.strides)

    @property
    def repeats(self) -> bool:
        """Whether several of its elements may be one in memory, as in a broadcast or in windows."""
        if self.contiguous or len(self.shape) < 2:
            return self.strides == (0,) and self.size > 1
        return self.size > 0 and _may_repeat(self.shape, self.strides)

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
    if len(shape) == 1:
        return (1,)
    strides: Shape = ()
    step = 1
    for length in shape[::-1]:
        strides = (step, *strides)
        step *= length or 1
    return strides


@lru_cache(maxsize=1024)
def _may_repeat(shape: Shape, strides: Shape) -> bool:
    """Whether some axis steps within what the axes with shorter strides reach."""
    reach = 0
    for step, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and step <= reach:
            return True
        reach += step * (length - 1)
    return False
