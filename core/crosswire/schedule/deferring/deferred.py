"""The array that a recorded op gives, until the op has run."""

from crosswire.plugin import Handle
from crosswire.runtime import pending
from crosswire.runtime.array import Placeholder
from crosswire.schedule.recording.record import Recorded, fill_view


class Deferred(Recorded):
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
