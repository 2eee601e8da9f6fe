"""Views and in-place writes over any array library, even an immutable one without strides."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from crosswire.plugin.spec import Spec


@dataclass(slots=True)
class Storage:
    """The flat library array that an array and its views share. It is made at the first use."""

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
        return cls(Storage(spec.size), spec)

    @classmethod
    def holding(cls, value: Any, spec: Spec) -> Window:
        """Take over a library array that nothing else refers to."""
        backend = spec.device.runtime
        xp = backend.namespace
        value = xp.astype(xp.asarray(value), backend.library_dtype(spec.dtype), copy=False)
        return cls(Storage(spec.size, xp.reshape(value, (spec.size,))), spec)

    def get(self) -> Any:
        """These values as a library array, which may be a copy."""
        spec, flat = self.spec, self._flat()
        backend = spec.device.runtime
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
        view = backend.strided(self._flat(), spec, self.offset)
        if view is not None:
            view[...] = value
        else:
            values = xp.reshape(value, (spec.size,))
            storage.flat = backend.set_items(storage.flat, self._positions(), values)

    def _flat(self) -> Any:
        storage, spec = self.storage, self.spec
        if storage.flat is None:
            backend = spec.device.runtime
            like = backend.from_numpy(np.zeros(0, spec.dtype), spec.device)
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
