"""The record of a call whose Python runs: it is cut, and run, wherever deferring would show.

An entry never reads memory that another library can write. Such an operand is replaced by a
snapshot, or else the op runs at once. The exception is the roots that are ``sealed``: the call's
code is known to reach them only through Crosswire.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Sequence
from typing import Any, NamedTuple

from crosswire.runtime import pending
from crosswire.runtime.array import Array, Placeholder
from crosswire.runtime.dispatch import EAGER, Dispatcher, install, uninstall
from crosswire.runtime.pending import EXPORTED, OPEN
from crosswire.schedule.deferring import shared, staying, stepwise
from crosswire.schedule.deferring.deferred import Deferred
from crosswire.schedule.deferring.pacing import PacedRecord
from crosswire.schedule.deferring.piece import Overlaps, Piece
from crosswire.schedule.deferring.pieces import SLIGHT, TINY, Pieces, is_slight
from crosswire.schedule.passes.merging import SMALLEST
from crosswire.schedule.recording.record import (
    Code,
    Signature,
    local,
)
from crosswire.schedule.recording.sources import source

MOST_UPLOADED = 64 << 20
"""Bytes that were uploaded for pending ops, which keep them alive."""
MOST_UNDIVIDED = 256

RETURN = "the call returns"


class Ran(NamedTuple):
    """One piece of a call, for `Plan`."""

    piece: Piece
    why: str
    source: str


class _Everything:
    def __contains__(self, root: object) -> bool:
        return True


class LiveRecord(PacedRecord):
    """The pending ops of one call. It is empty when that ends, and then serves another."""

    # Python reads the attributes of an object more slowly once it has more than thirty.
    __slots__ = (
        "_aliased",
        "_firsts",
        "_running",
        "_snapshots",
        "_undivided",
        "_uploaded",
        "log",
        "met_shared",
        "movable",
        "outer",
        "profiled",
        "sealed",
        "touched",
        "written",
    )
    placeholder = Deferred

    def __init__(self, pieces: Pieces) -> None:
        super().__init__(pieces)
        self.movable: set[int] = set()
        """With ``devices``, the roots of the arguments and of what the call has made."""
        self.written: set[int] = set()
        self._firsts: dict[int, int] = {}
        """For each root, the code of its first input."""
        self.touched: Container[int] = self._firsts
        self._aliased: set[int] = set()
        self._snapshots = shared.Snapshots()
        self._running = False
        self._undivided: set[int] = set()
        """The hashes of records in which no array could stay deferred."""
        self._uploaded = 0

    def begin(
        self, outer: Dispatcher, sealed: Container[int], log: list[Ran] | None = None
    ) -> None:
        """Prepare for a call. ``outer`` is the dispatcher that it was made under."""
        self.outer, self.sealed, self.log = outer, sealed, log
        self.profiled, self.met_shared = outer is not EAGER, False
        self._pieces.watching |= log is not None
        self._start(may_step=not (self.profiled or self._pieces.devices or log is not None))

    def admit(self, x: Array) -> Code | None:
        """The code of an array that has none yet, or None if `attend` must look at it."""
        codes, root = self.codes, x if x._base is None else x._base
        key, root_key, code = id(x), id(root), ~len(self.inputs)
        if type(root) is not Array or root_key in EXPORTED:
            if isinstance(root, Placeholder):
                return (codes[root_key], x._offset) if root_key in codes else None
            if root_key not in self.sealed:
                if shared.is_shared(root):
                    return self._admit_snapshot(x)
                self._uploaded += root._spec.nbytes
        if len(OPEN) > 1 and self._is_contested(root_key):
            return None
        # `_code`, without the lock, in the way that `recording.runners` describes.
        if self.open_codes is not codes:
            return None
        codes[key] = code
        self.inputs.append(x)
        if root_key in self._firsts:
            self._aliased.add(root_key)
        else:
            self._firsts[root_key] = code
        return code

    def _admit_snapshot(self, x: Array) -> Code | None:
        spec = x._spec
        if not spec.contiguous or not 0 < spec.nbytes <= shared.SMALL or len(OPEN) > 1:
            return None
        self.met_shared = True
        snapshot = self._snapshots.of(x)
        return self.codes.get(id(snapshot)) or self.admit(snapshot)

    def _is_contested(self, root: int) -> bool:
        return any(other is not self and root in other.written for other in tuple(OPEN))

    def admit_write(self, x: Array) -> bool:
        """Mark an admitted array as written, unless `attend` must look at it."""
        root = x if x._base is None else x._base
        if type(root) is not Deferred and id(root) not in self.written:
            if len(OPEN) > 1 or id(x) not in self.codes:  # As where a snapshot was admitted.
                return False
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
            if signature.urgent and self.limit == TINY:
                self.resume()
            return signature.run(EAGER, operands)
        for position, check in signature.checks:
            check(operands[position])
        if self._is_long():
            self.cut("the record is long", ())
            return self.attend(signature, operands)
        why = signature.urgent
        for x in operands:
            if isinstance(x, Array) and type(x) is not Deferred and self._is_exposed(x):
                why, operands = self._without_shared(signature, operands)
                break
        if why and self.log is None and not self._pieces.devices:
            results = self._run_now(signature, operands)
            if self.may_step and signature.work <= TINY and not self.entries:
                self._note_slight(1 if signature.launches else SLIGHT)
                self.resume()
            return results
        with self.lock:
            if self.watching:
                self.sources[len(self.entries)] = source()
            for x in signature.written(operands):
                if not self.owns(x):
                    self.written.add(id(x._root))
            results = self.append(signature, operands, self._code)
            if why:
                self.cut(why, results if isinstance(results, tuple) else [results])
        return results

    def end(self) -> None:
        """Run what is pending, as the call has ended."""
        if self.entries or self.inputs or self.written:
            self.cut(RETURN)
        pieces = self._pieces
        pieces.watching = False
        if self.may_step:
            pieces.slight = self._longest if self._only_slight else 0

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
        if any(k in places for k in signature.targets):
            return "it writes memory that another library has", operands
        if not all(shared.worth_copying(operands[i], signature) for i in places):
            return "it reads much memory that another library has", operands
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
        if not (self._aliased and self.written) or not (roots := self._aliased & self.written):
            return ()
        return self._views_of(roots)

    def windows(self) -> Overlaps:
        """The same for the large roots that are only read, through several views."""
        found = self._views_of(self._aliased.difference(self.written)) if self._aliased else ()
        return tuple([each for each in found if each[-1].nbytes >= SMALLEST])

    def _views_of(self, roots: Collection[int]) -> Overlaps:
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
        # The analysis would take a quarter of a solver's turn, and each turn has the same answer.
        mark, undivided = hash((*self.entries, live, *codes)), self._undivided
        if mark in undivided:
            return live, {}
        stored, later = staying.divided(self, live, codes, self._carried, self.written)
        if not later:
            if len(undivided) >= MOST_UNDIVIDED:
                undivided.clear()
            undivided.add(mark)
        return stored, later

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
            needed = self.entries and (stored or self.written or self._has_users_kernel())
            if needed and self.may_step and is_slight(self.entries):
                self._note_slight(len(self.entries))
                stepwise.run(self, stored, 0)
            elif needed:
                self._slight_cuts, self._only_slight = 0, False
                piece = self._pieces.run(self, stored, dry)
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
            for code, recipe in later.items() if later else ():
                operands = list(recipe.operands(values, inputs))
                self.append(recipe.entry[0], operands, self._code, [values[code]])
            self._carried, self.touched, self._running = len(later), self._firsts, False
            self.open_codes = self.codes

    def _has_users_kernel(self) -> bool:
        """Such a kernel runs even if nobody uses its results, as it may assert."""
        return any(entry[0].call and entry[0].call.op.body for entry in self.entries)

    def _clear(self) -> None:
        self.entries, self.values, self.inputs, self.numbers = [], [object()], [], []
        self.codes = {}
        self._firsts.clear()
        if self.written or self._aliased or self.sources:
            self.sources, self.written, self._aliased = {}, set(), set()
        self._snapshots.clear()
        self._uploaded = self._carried = 0
