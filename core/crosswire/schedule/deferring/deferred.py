"""The array that a recorded op gives, until the op has run."""

import weakref
from typing import Any

from crosswire.plugin import Handle, Spec
from crosswire.runtime import pending
from crosswire.runtime.array import Array, Placeholder
from crosswire.schedule.recording.record import fill_view, local


class Deferred(Placeholder):
    """The result of a recorded op, or a view of it, until the op runs. It then is an `Array`."""

    __slots__ = ()

    @property
    def _handle(self) -> Handle:
        pending.settle((self,))
        if isinstance(self._root, Placeholder):
            pending.settle((), (self,))  # It may be between two records of another thread.
        if isinstance(self._root, Placeholder):
            raise RuntimeError(
                f"this array ({self._spec}) has no values, as an error or an interrupt ended the "
                "work of the jitted call that made it"
            )
        if isinstance(self, Placeholder):
            fill_view(self)
        return self._handle

    def _seen_as(self, spec: Spec, skip: int = 0) -> Array:
        view: Any = Placeholder._seen_as(self, spec, skip)
        # One that another thread makes is filled at its first use instead.
        if local.record.owns(view):
            local.record.views.append(weakref.ref(view))
        return view
