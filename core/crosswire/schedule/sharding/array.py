"""An array that is cut along one axis, with each part on a device of its own.

Its spec names a stand-in device, so that no kernel is ever looked up for it, and gives the strides
that it would have in one piece. The public functions thus make views of it as of any array.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from crosswire.errors import UnsupportedError
from crosswire.interop import pickling
from crosswire.plugin import Device, DeviceInfo, Handle, HostArray, NumpyBackend, Op, Shape, Spec
from crosswire.runtime import selection
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import active, assign, contiguous, moved
from crosswire.runtime.selection import DeviceLike


class _StandIn(NumpyBackend):
    """Its handles are the parts and their axis."""

    name = "shards"

    def devices(self) -> Sequence[DeviceInfo]:
        return [DeviceInfo("several devices")]

    def allocator(self, spec: Spec) -> Callable[[], Handle]:
        raise unsupported("this function")

    def download(self, handle: Handle, spec: Spec, host: HostArray) -> None:
        for part, key in _keyed(*handle):
            if host[key].flags.c_contiguous:
                part = contiguous(part)
                part.device.runtime.download(part._handle, part._spec, host[key])
            else:
                host[key] = active().to_host(contiguous(part))


_BACKEND = _StandIn()
_SHARDS = Device(_BACKEND, 0, _BACKEND.devices()[0])


class ShardedArray(Array):
    """An array in ``parts``, which follow each other along ``axis``. `shard` makes one."""

    __slots__ = ("axis", "parts")

    def __init__(
        self,
        parts: Sequence[Array],
        axis: int,
        view: tuple[ShardedArray, Spec, int] | None = None,
    ) -> None:
        self.parts = tuple(parts if view else map(contiguous, parts))
        self.axis = axis
        shape = replaced(parts[0].shape, axis, sum(self.lengths))
        base, spec, offset = view or (None, Spec(_SHARDS, parts[0].dtype, shape), 0)
        super().__init__(spec, (self.parts, axis), base, offset)

    @property
    def device(self) -> Device:
        """The first part's device, where results that lose the cut axis go."""
        return self.parts[0].device

    @property
    def lengths(self) -> Shape:
        return tuple([part.shape[self.axis] for part in self.parts])

    def gather(self, device: DeviceLike | None = None) -> Array:
        """The whole as a plain array on one device, by default the first.

        >>> print(cw.shard(cw.arange(4), ["reference", "reference"]).gather())
        [0 1 2 3]
        """
        target = self.device if device is None else selection.device(device)
        target.require(self.dtype)
        whole = active().empty(Spec(target, self.dtype, self.shape))
        for part, key in _keyed(self.parts, self.axis):
            assign(whole[key], moved(part, target))
        return whole

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Any:
        return self.gather(device)

    def _seen_as(self, spec: Spec, skip: int = 0) -> Array:
        root = self._base if isinstance(self._base, ShardedArray) else self
        shape, dtype = spec.shape, spec.dtype
        offset = self._offset * self.itemsize // spec.itemsize + skip
        # In the view's elements: one step along the cut axis, and all of that axis.
        inner = math.prod(root.shape[root.axis + 1 :]) * root.itemsize // spec.itemsize
        outer = inner * root.shape[root.axis]
        if root.shape[root.axis] == 1 and 1 in shape:
            # Strides cannot tell axes of length 1 apart, and with one part any will do. The view
            # stays sharded, so that it still meets operands of other devices.
            part = root.parts[0]._seen_as(Spec(self.device, dtype, shape, spec.strides), offset)
            return ShardedArray([part], shape.index(1), (root, spec, offset))
        axis = _cut_axis(spec, offset, inner, outer)
        if axis is None and not spec.size:
            return active().empty(Spec(self.device, dtype, shape))
        if axis is None and len(root.parts) == 1:
            return root.parts[0]._seen_as(Spec(self.device, dtype, shape, spec.strides), offset)
        if axis is None:
            raise unsupported("a view that slices, reverses or splits the cut axis")
        views = []
        for part, length in zip(root.parts, root.lengths, strict=True):
            own = inner * length
            steps = tuple([s if s % outer else s // outer * own for s in spec.strides])
            lengths = replaced(shape, axis, own // spec.strides[axis])
            start = offset // outer * own + offset % outer
            views.append(part._seen_as(Spec(part.device, dtype, lengths, steps), start))
        return ShardedArray(views, axis, (root, spec, offset))

    @staticmethod
    def __crosswire_apply__(op: Op, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        from crosswire.schedule.sharding.rules import apply_to_parts

        return apply_to_parts(op, operands, params)

    def __crosswire_flatten__(self) -> tuple[Sequence[Array], tuple[Any, ...]]:
        root = self._base if isinstance(self._base, ShardedArray) else self
        return root.parts, (root.axis, root is not self and (self._spec, self._offset))

    @classmethod
    def __crosswire_unflatten__(cls, parts: Sequence[Array], static: tuple[Any, ...]) -> Array:
        root, view = cls(parts, static[0]), static[1]
        return root._seen_as(*view) if view else root

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduced("sharded", self.parts, self.axis)

    def __repr__(self) -> str:
        cuts = ", ".join(f"{part.shape[self.axis]} on {part.device}" for part in self.parts)
        return f"ShardedArray({self.dtype}{list(self.shape)}, axis {self.axis}: {cuts})"

    __str__ = __repr__


def _cut_axis(spec: Spec, offset: int, inner: int, outer: int) -> int | None:
    """The axis of a view that runs along all of the cut axis, while no other moves along it."""
    if not outer:
        return None
    steps = list(enumerate(zip(spec.shape, spec.strides, strict=True)))
    axis = next((a for a, (n, s) in steps if n > 1 and n * s == outer and inner % s == 0), None)
    if axis is None:
        return None
    reach = [(n - 1) * s for a, (n, s) in steps if a != axis and s % outer]
    low = offset % outer + sum(r for r in reach if r < 0)
    high = offset % outer + sum(r for r in reach if r > 0)
    return axis if low >= 0 and high < spec.strides[axis] else None


def _keyed(parts: Sequence[Array], axis: int) -> Iterator[tuple[Array, tuple[slice, ...]]]:
    return zip(parts, keys([part.shape[axis] for part in parts], axis), strict=True)


def keys(lengths: Sequence[int], axis: int) -> list[tuple[slice, ...]]:
    """What selects each part from the whole."""
    ends = zip(lengths, accumulate(lengths), strict=True)
    return [(*[np.s_[:]] * axis, slice(end - length, end)) for length, end in ends]


def replaced(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} does not work on a sharded array: call .gather(device) first, or work on .parts"
    )
