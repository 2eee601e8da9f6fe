"""Memory that another library can write, which a deferred op must see as it was at its line."""

import sys
import weakref
from typing import Any

import numpy as np

from crosswire.plugin import Spec
from crosswire.runtime.array import Array, Borrowed
from crosswire.runtime.dispatch import EAGER, converted
from crosswire.runtime.pending import EXPORTED
from crosswire.schedule.recording.record import Signature

SMALL = 64 << 10
"""Bytes. A copy of this much takes about as long as cutting a record."""
GROWTH = 4
"""A larger operand is copied only for a result of this many times its size, which may then fuse."""


def _references(view: Any) -> int:
    return sys.getrefcount(view.base)


_ALONE = _references(np.empty(1).view())


def is_shared(root: Array) -> bool:
    """Whether other code may reach a root's memory without calling Crosswire."""
    if type(root) is not Borrowed:
        return isinstance(root, Borrowed) or id(root) in EXPORTED
    view = root._handle
    if (
        type(view) is np.ndarray
        and type(view.base) is np.ndarray
        and view.base.base is None
        and view.base.flags.owndata
        and _references(view) == _ALONE
        and not weakref.getweakrefcount(view.base)
    ):
        # The NumPy array that it was made from is gone, so the memory is now ours alone.
        root.__class__ = Array  # type: ignore[assignment]
        return False
    return True


def worth_copying(x: Array, signature: Signature) -> bool:
    """Whether a snapshot of a shared operand costs less than running the op at once."""
    low, high = x._spec.extent
    nbytes = (high - low + 1) * x.itemsize
    return nbytes <= SMALL or GROWTH * nbytes <= sum(spec.nbytes for spec in signature.outputs)


class Snapshots(dict[tuple[Any, ...], tuple[bytes, Array]]):
    """Copies of shared operands. One that is still right is used again, so that ops can fuse."""

    def of(self, x: Array) -> Array:
        """A private array with the same spec and values."""
        spec = x._spec
        low, high = spec.extent
        span = x
        if not spec.contiguous:
            span = x._seen_as(Spec(spec.device, spec.dtype, (high - low + 1,)), low)
        backend = spec.device.runtime
        if not hasattr(backend, "borrow") or span._spec.nbytes > SMALL:
            with EAGER.installed():
                return converted(span, span._spec)._seen_as(spec, -low)
        host = backend.read(span._handle, span._spec)
        key, data = (id(x._root), spec, x._offset), host.tobytes()
        known = self.get(key)
        if known is None or known[0] != data:
            copy = Array(span._spec, backend.adopt(host.copy(), span._spec))
            known = self[key] = data, copy if span is x else copy._seen_as(spec, -low)
        return known[1]
