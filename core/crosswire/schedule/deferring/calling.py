"""Runs a function's Python while its ops are recorded."""

import os
import threading
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

from crosswire.plugin import Call, Device, HostArray, Op, Spec
from crosswire.runtime import transfer
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import EAGER, NO_RUNNERS, install, uninstall
from crosswire.runtime.pending import OPEN
from crosswire.runtime.routing import Route
from crosswire.runtime.runners import Runner
from crosswire.schedule.deferring.record import RETURN, LiveRecord
from crosswire.schedule.passes.fuse import Fusability
from crosswire.schedule.passes.lower import route_of
from crosswire.schedule.recording.record import Body, local
from crosswire.schedule.recording.recorder import Recorder
from crosswire.schedule.recording.tracer import definition

TYPED_OF_REPEATED = 61
"""One in so many uses of a shape that has come up before is typed, so a frequent one soon is."""


class Deferring(Recorder):
    """The dispatcher of every call that runs its Python. The record is the present thread's."""

    takes_shortcuts = True
    _repeats = cycle(range(TYPED_OF_REPEATED))

    @property
    def is_immediate(self) -> bool:  # type: ignore[override]
        return local.record.credit > 0 and len(OPEN) == 1

    def from_host(self, host: HostArray, device: Device) -> Array:
        record = local.record
        if not isinstance(record, LiveRecord):
            return EAGER.from_host(host, device)
        record.uploading(host.nbytes)
        array = record.outer.from_host(host, device)
        if self.mixing:
            record.movable.add(id(array))
        return array

    def reads_at_once(self) -> bool:
        record = local.record
        if record.renewal and len(OPEN) == 1:  # A loop over single elements reads at each turn.
            record.credit = record.renewal
            return True
        return False

    def to_host(self, x: Array) -> HostArray:
        if self.reads_at_once():
            return transfer.download(x)
        outer = getattr(local.record, "outer", EAGER)
        self.will_read(x)
        return transfer.download(x) if outer is EAGER else outer.to_host(x)

    def will_read(self, x: Array) -> None:
        record = local.record
        if record.credit and isinstance(record, LiveRecord):
            record.resume()
        if record.entries or len(OPEN) != isinstance(record, LiveRecord):
            super().will_read(x)

    def resized(self, key: tuple[Any, ...]) -> Runner | None:
        """Where small ops are running at once, a new shape need not be typed for a record."""
        record = local.record
        if key in EAGER.kept and not next(self._repeats):
            return None
        if record.credit and len(OPEN) == 1 and isinstance(record, LiveRecord):
            runner = EAGER.resized(key, settled=True)
            if runner and record.at_once(0):
                return runner
        return None

    def finish(self) -> None:
        if isinstance(record := local.record, LiveRecord):
            record.cut("it waits for the devices")

    def route(self, call: Call) -> Route | None:
        # Asking about an op that will be fused would compile a kernel that never runs.
        return None if self.mixing or Fusability()[call] else route_of(call)

    def definition(self, op: Op, specs: Sequence[Spec], params: dict[str, Any]) -> Body | None:
        body = definition(op, specs, params, self.mixing)
        return body if body and self._has_kernels(body) else None

    def _has_kernels(self, body: Body) -> bool:
        for signature, *_ in body.entries:
            route = signature.call and self.route(signature.call)
            if (route and not route.kernel) or (
                signature.body and not self._has_kernels(signature.body)
            ):
                return False
        return True


_DISPATCHERS = Deferring(mixing=False), Deferring(mixing=True)


def call(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: dict[str, Any],
    record: LiveRecord,
    mixing: bool,
) -> Any:
    """Call a function with this record. All that it deferred has run when it returns or raises."""
    outer, local.record = local.record, record
    token = install(_DISPATCHERS[mixing])
    try:
        OPEN.append(record)
        EAGER.runners, EAGER.is_immediate = NO_RUNNERS, False
        return function(*args, **kwargs)
    finally:
        local.record = outer
        uninstall(token)
        try:
            record.end()
        finally:
            OPEN.remove(record)
            if not OPEN:  # Python switches threads only at calls, so none can open a record here.
                EAGER.runners, EAGER.is_immediate = EAGER.kept, True


def rehearsing(function: Callable[..., Any]) -> Callable[..., None]:
    """The function for `call` in ``plan``. If it reads no value and keeps no array, no op runs."""

    def rehearsal(*args: Any, **kwargs: Any) -> None:
        result, record = function(*args, **kwargs), local.record
        assert isinstance(record, LiveRecord)
        with record.lock:
            stored = record.live()
            del result
            if record.entries:
                record.run(RETURN, stored, {}, dry=not (record.log or record.live()))

    return rehearsal


def _after_fork() -> None:
    for record in OPEN:
        # The thread of any other record is gone, and may have held its lock.
        if isinstance(record, LiveRecord) and record is not local.record:
            record.lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
