"""Views and in-place writes over any array library, even an immutable one without strides."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from crosswire.plugin.dtypes import DType
from crosswire.plugin.spec import Spec


@dataclass(slots=True)
class Storage:
    """The flat library array that an array and its views share. It is made at the first use."""

    dtype: DType
    size: int
    flat: Any = None


@dataclass(slots=True)
class Window:
    """The default handle: part of a `Storage`, which a kernel reads by `get` and fills by `set`."""

    storage: Storage
    spec: Spec
    offset: int = 0

    @classmethod
    def unwritten(cls, spec: Spec) -> Window:
        return cls(Storage(spec.dtype, spec.size), spec)

    @classmethod
    def holding(cls, value: Any, spec: Spec) -> Window:
        """Take over a library array that nothing else refers to."""
        backend = spec.device.runtime
        xp = backend.namespace
        value = xp.astype(xp.asarray(value), backend.library_dtype(spec.dtype), copy=False)
        return cls(Storage(spec.dtype, spec.size, xp.reshape(value, (spec.size,))), spec)

    def get(self) -> Any:
        """These values as a library array, which may be a copy."""
        spec, backend = self.spec, self.spec.device.runtime
        if spec.dtype != self.storage.dtype:
            component = backend.namespace.imag if self.offset % 2 else backend.namespace.real
            return component(self._numbers().get())
        flat = self._flat()
        view = backend.strided(flat, spec, self.offset)
        if view is not None:
            return view
        return backend.namespace.reshape(flat[self._positions()], spec.shape)

    def set(self, value: Any) -> None:
        """Store a library array, cast and broadcast to this window."""
        spec, storage = self.spec, self.storage
        backend = spec.device.runtime
        xp = backend.namespace
        value = xp.astype(xp.asarray(value), backend.library_dtype(spec.dtype), copy=False)
        value = xp.broadcast_to(value, spec.shape)
        if spec.dtype != storage.dtype:
            numbers = self._numbers()
            old = numbers.get()
            real, imag = (xp.real(old), value) if self.offset % 2 else (value, xp.imag(old))
            numbers.set(backend.join_complex(real, imag, storage.dtype))
        elif (view := backend.strided(self._flat(), spec, self.offset)) is not None:
            view[...] = value
        else:
            values = xp.reshape(value, (spec.size,))
            storage.flat = backend.set_items(storage.flat, self._positions(), values)

    def _numbers(self) -> Window:
        """The complex numbers, of which this window sees one component."""
        spec, strides = self.spec, tuple([stride // 2 for stride in self.spec.strides])
        whole = Spec(spec.device, self.storage.dtype, spec.shape, strides)
        return Window(self.storage, whole, self.offset // 2)

    def _flat(self) -> Any:
        storage, spec = self.storage, self.spec
        if storage.flat is None:
            backend = spec.device.runtime
            like = backend.from_numpy(np.zeros(0, storage.dtype), spec.device)
            storage.flat = backend.namespace.empty(
                (storage.size,), dtype=like.dtype, device=like.device
            )
        return storage.flat

    def _positions(self) -> Any:
        spec = self.spec
        if spec.contiguous:
            return slice(self.offset, self.offset + spec.size)
        steps = (np.arange(n) * s for n, s in zip(spec.shape, spec.strides, strict=True))
        positions = np.ravel(sum(np.ix_(*steps), self.offset))
        return spec.device.runtime.from_numpy(positions, spec.device)


def joined(xp: Any, real: Any, imag: Any, dtype: Any) -> Any:
    """Complex numbers from their components, in the standard's functions alone.

    ``real + 1j * imag`` would make NaN of an infinity, and lose the sign of a zero. So each term
    has -0 as its other component, which changes no sum.
    """
    downward = xp.astype(-xp.abs(imag), dtype) * 1j
    specials = (imag == 0, -0.0), (xp.isinf(imag), -math.inf), (xp.isnan(imag), math.nan)
    for found, value in specials:
        downward = xp.where(found, complex(-0.0, value), downward)
    imaginary = xp.where(xp.signbit(imag), downward, xp.conj(downward))
    return xp.conj(xp.astype(real, dtype)) + imaginary
