"""The record of a call whose Python runs: it is cut, and run, wherever deferring would show.

An entry never reads memory that another library can write. Such an operand is replaced by a
snapshot, or else the op runs at once. The exception is the roots that are ``sealed``: the call's
code is known to reach them only through Crosswire.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Container, Sequence
from typing import Any, NamedTuple

from crosswire.plugin import Handle, Spec
from crosswire.runtime import pending
from crosswire.runtime.array import Array, Placeholder
from crosswire.runtime.dispatch import EAGER, Dispatcher, install, uninstall
from crosswire.runtime.pending import EXPORTED, OPEN
from crosswire.schedule.deferring import shared, staying
from crosswire.schedule.deferring.piece import Overlaps, Piece
from crosswire.schedule.deferring.pieces import SMALL, TINY, Pieces
from crosswire.schedule.recording.record import (
    Code,
    Record,
    Signature,
    fill_view,
    local,
)
from crosswire.schedule.recording.sources import source, user_frame

LONG = 512
"""Entries. A longer record is cut where the last was, so that the pieces of a loop are equal, or
else at twice this length."""
MOST_UPLOADED = 64 << 20
"""Bytes that were uploaded for pending ops, which keep them alive."""
SHORT_CUTS, SHORT_RUN = 4, 8
"""After so many records in a row that needed no plan, this many tiny ops after each read run at
once. A loop over single elements then costs about what it does in eager code."""

RETURN = "the call returns"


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


class Ran(NamedTuple):
    """One piece of a call, for `Plan`."""

    piece: Piece
    why: str
    source: str


class _Everything:
    def __contains__(self, root: object) -> bool:
        return True


class LiveRecord(Record):
    """The pending ops of one call. It is empty when that ends, and then serves another."""

    placeholder = Deferred

    def __init__(self, pieces: Pieces) -> None:
        super().__init__()
        self._pieces = pieces
        self.movable: set[int] = set()
        """With ``devices``, the roots of the arguments and of what the call has made."""
        self.written: set[int] = set()
        self._firsts: dict[int, int] = {}
        """For each root, the code of its first input."""
        self.touched: Container[int] = self._firsts
        self._aliased: set[int] = set()
        self._snapshots: shared.Snapshots | None = None
        self._running = False
        self._carried = self._uploaded = self._limit = 0
        self.credit = 0
        """How many more ops of at most ``_limit`` work run at once. No entry is then pending."""

    def begin(
        self, outer: Dispatcher, sealed: Container[int], log: list[Ran] | None = None
    ) -> None:
        """Prepare for a call. ``outer`` is the dispatcher that it was made under."""
        self.outer, self.sealed, self.log = outer, sealed, log
        self.profiled = outer is not EAGER
        self.may_step = not (self.profiled or self._pieces.devices or log is not None)
        """Whether ops may run without a plan where that is quicker."""
        self.met_shared = False
        self._short_cuts, self._length = 0, LONG
        self._site: object = None
        self.resume()

    def resume(self) -> None:
        """Decide how the ops up to the next read are taken."""
        pieces = self._pieces
        if self.entries or not self.may_step:
            self.credit = 0
        elif pieces.idle > 0:
            pieces.idle -= 1
            self.credit, self._limit = LONG, SMALL
        else:
            self.credit, self._limit = SHORT_RUN * (self._short_cuts >= SHORT_CUTS), TINY
        self.watching = pieces.watching or self.log is not None
        self.attention = 0 if self.credit else self._carried + self._length

    def at_once(self, work: int) -> bool:
        """Whether an op of this much work is to run now, which spends one credit."""
        if not self.credit:
            return False
        if work > self._limit:
            self.credit, self.attention = 0, self._length
            return False
        self.credit -= 1
        if not self.credit:
            self._short_cuts = 0
            self.resume()
        return True

    def admit(self, x: Array) -> Code | None:
        """The code of an array that has none yet, or None if `attend` must look at it."""
        root = x if x._base is None else x._base
        if type(root) is not Array or id(root) in EXPORTED:
            if isinstance(root, Placeholder):
                return (code, x._offset) if (code := self.codes.get(id(root))) else None
            if shared.is_shared(root):
                if id(root) not in self.sealed:
                    return None
            else:
                self._uploaded += root._spec.nbytes
        if len(OPEN) > 1:
            for other in tuple(OPEN):
                if other is not self and id(root) in other.written:
                    return None
        self.lock.acquire()  # Half the time of `with`.
        try:
            return self._code(x)
        finally:
            self.lock.release()

    def admit_write(self, x: Array) -> bool:
        """Mark an admitted array as written, unless `attend` must look at it."""
        root = x if x._base is None else x._base
        if type(root) is not Deferred and id(root) not in self.written:
            if len(OPEN) > 1:
                return False
            with self.lock:
                self.written.add(id(root))
        return True

    def _code(self, x: Array) -> Code:
        root = x if x._base is None else x._base
        if isinstance(root, Placeholder):
            if id(root) not in self.codes:
                root._handle  # noqa: B018 - raises, as no open record has it
            return self.codes[id(root)], x._offset
        code = self.add_input(x)
        if self._firsts.setdefault(id(root), code) != code:
            self._aliased.add(id(root))
        return code

    def attend(self, signature: Signature, operands: Sequence[Any]) -> Any:
        if self._running:
            with self.lock:  # If it still runs then, a finaliser or a kernel has made this call.
                reentered = self._running
            if reentered:
                return self._run_now(signature, operands)
        if len(OPEN) > 1:
            pending.settle(operands, signature.written(operands), but=self)
        if self.credit and self.at_once(signature.work):
            if signature.urgent and self._limit == TINY:
                self.resume()
            return signature.run(EAGER, operands)
        for position, check in signature.checks:
            check(operands[position])
        if len(self.entries) >= self._carried + self._length and self._cut_if_long():
            return self.attend(signature, operands)
        why = signature.urgent
        for x in operands:
            if isinstance(x, Array) and type(x) is not Deferred and self._is_exposed(x):
                why, operands = self._without_shared(signature, operands)
                break
        if why and self.log is None and not self._pieces.devices:
            return self._run_now(signature, operands)
        with self.lock:
            if self.watching:
                self.sources[len(self.entries)] = source()
            if signature.target is not None and not self.owns(x := operands[signature.target]):
                self.written.add(id(x._root))
            results = self.append(signature, operands, self._admitted)
            if why:
                self.cut(why, results if isinstance(results, tuple) else [results])
        return results

    def _admitted(self, x: Array) -> Code:
        return self.admit(x) or self._code(x)

    def _cut_if_long(self) -> bool:
        frame, length = user_frame(), len(self.entries) - self._carried
        site: Any = frame.f_code, frame.f_lasti
        if self._site not in (None, site) and length < 2 * LONG:
            return False
        self._length, self._site = length if site == self._site else LONG, site
        self.cut("the record is long", ())
        return True

    def _is_exposed(self, x: Array) -> bool:
        root = x if x._base is None else x._base
        return id(root) not in self.sealed and shared.is_shared(root)

    def _without_shared(
        self, signature: Signature, operands: Sequence[Any]
    ) -> tuple[str, Sequence[Any]]:
        """Why the op must run at once, or else its operands with snapshots for the shared ones."""
        self.met_shared = True
        places = [
            i
            for i, x in enumerate(operands)
            if isinstance(x, Array) and x._spec.size and self._is_exposed(x)
        ]
        if signature.urgent:
            return signature.urgent, operands
        if signature.target in places:
            return "it writes memory that another library has", operands
        if not all(shared.worth_copying(operands[i], signature) for i in places):
            return "it reads much memory that another library has", operands
        if self._snapshots is None:
            self._snapshots = shared.Snapshots()
        private = list(operands)
        for i in places:
            private[i] = self._snapshots.of(operands[i])
        return "", private

    def _run_now(self, signature: Signature, operands: Sequence[Any]) -> Any:
        pending.settle(operands, signature.written(operands))
        token = install(self.outer)
        try:
            return signature.run(self.outer, operands)
        finally:
            uninstall(token)

    def uploading(self, nbytes: int) -> None:
        """Note an upload that is about to happen."""
        if self._uploaded > MOST_UPLOADED:
            self.cut("its uploads take much memory", ())
        self._uploaded += nbytes

    def overlaps(self) -> Overlaps:
        if not self._aliased or not (roots := self._aliased & self.written):
            return ()
        firsts, found = self._firsts, []
        for position, x in enumerate(self.inputs):
            root = x if x._base is None else x._base
            if id(root) in roots:
                found.append((position, ~firsts[id(root)], x._offset, root._spec))
        return tuple(found)

    def places(self) -> tuple[Any, ...]:
        """Where each input is, and whether placement may move its work elsewhere."""
        return tuple([(x._spec, id(x._root) in self.movable) for x in self.inputs])

    def cut(self, why: str, wanted: Collection[Any] | None = None) -> None:
        with self.lock:
            if self._running:
                return
            self.open_codes = None
            stored = self.live()
            later: dict[int, staying.Recipe] = {}
            if wanted is not None:
                for code in stored:
                    if self.values[code]._spec.nbytes >= staying.LARGE:
                        stored, later = self._divided(stored, wanted)
                        break
            self.run(why, stored, later)
            if why is not RETURN and local.record is self:
                self.resume()

    def _divided(
        self, live: tuple[int, ...], wanted: Collection[Any]
    ) -> tuple[tuple[int, ...], dict[int, staying.Recipe]]:
        codes = {self.codes.get(id(x._root), 0) for x in wanted if isinstance(x, Array)}
        return staying.divided(self, live, codes, self._carried, self.written)

    def run(
        self, why: str, stored: tuple[int, ...], later: dict[int, staying.Recipe], dry: bool = False
    ) -> None:
        """Run the entries, and start afresh with the recipes of the values that are for later."""
        values, inputs = self.values, self.inputs
        self._running = True
        if later:
            self.touched = _Everything()  # So other threads wait until the marks are right again.
        token = install(self.outer) if self.profiled else None
        try:
            if self.entries and (stored or self.written):
                piece = self._pieces.run(self, stored, dry)
                self._short_cuts = 0 if piece else self._short_cuts + 1
                if piece and self.log is not None:
                    self.log.append(Ran(piece, why, source()))
                if self._pieces.devices:
                    self.movable.update([id(values[code]._root) for code in stored])
        except BaseException:
            later = {}
            raise
        finally:
            if token:
                uninstall(token)
            if self.views:
                self.fill_views()
            self._clear()
            for code, recipe in later.items():
                operands = list(recipe.operands(values, inputs))
                self.append(recipe.entry[0], operands, self._code, [values[code]])
            self._carried, self.touched, self._running = len(later), self._firsts, False
            self.open_codes = self.codes

    def _clear(self) -> None:
        self.entries, self.values, self.inputs, self.numbers = [], [object()], [], []
        self.codes = {}
        self._firsts.clear()
        if self.written or self._aliased or self.sources:
            self.sources, self.written, self._aliased = {}, set(), set()
        self._snapshots, self._uploaded, self._carried = None, 0, 0
