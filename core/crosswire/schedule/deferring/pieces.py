"""The plans of one function's records, and the choice between making one and going op by op."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from crosswire.errors import OutOfMemoryError
from crosswire.plugin import Device
from crosswire.schedule.deferring import stepwise
from crosswire.schedule.deferring.piece import Piece
from crosswire.schedule.recording.record import Entry, fill_root

if TYPE_CHECKING:
    from crosswire.schedule.deferring.record import LiveRecord

# Work is counted in bytes plus operations, and the cost of a plan in the ops of its record.
TINY, SMALL = 64 << 10, 4 << 20
"""The work of an op that takes about as long as an eager call, and as planning it."""
SMALL_LAUNCH = 1 << 30
"""The same as ``SMALL`` for an op that is a launch, as a GPU is some hundred times as fast."""
SLIGHT, SLIGHT_LAUNCHES = 24, 2
"""A record of up to this many tiny ops gains nothing from a plan: on the host, and where each is a
launch. The solver of `crosswire bench recording` set them."""
FEW_ELEMENTS, ELEMENT_LAUNCHES = 1 << 10, 10
"""So does one of up to this many launches of at most this work. Those seldom fuse or repeat their
addresses, as in NPBench's ``crc16`` and ``spmv``."""
PLAN_COST = 256
"""What any plan costs beyond its ops."""
BUDGET = 8192
"""What a function may spend on plans for small records that it has not seen before. Each replay
earns 1 back. So the first shapes all get plans, and endless new ones do not."""
PATIENCE = 3
"""Once the budget is spent, a small record gets a plan when it has come up this often, and when
the function has run ``REPAYMENT`` ops without a plan for each unit of that plan's cost."""
REPAYMENT = 128
RECORD_OPS = 64
"""What a record counts for in that sum, beyond its ops."""
MOST_SIGHTINGS = 256
MOST_IDLE = 64
"""While records keep being new, at most this many go unrecorded for each that is looked at."""
MOST_KEPT = 1 << 16
"""The cost of the plans that a function keeps. The oldest go first."""
_NO_PIECE: tuple[Hashable, Piece | None] = None, None


class Pieces:
    """Shared by all threads that call the function."""

    def __init__(self, devices: Sequence[Device]) -> None:
        self.devices = devices
        self.made = 0
        """How many records have been given a plan."""
        self.idle = 0
        """How many of the next records need not be written, if their ops are small."""
        self.small = SMALL
        """The most work of such an op."""
        self.slight = 0
        """The most ops between two reads, if the last call had slight records alone."""
        self.watching = True
        """Whether to note each op's source line, as its record will probably get a plan."""
        self._pieces: dict[Hashable, Piece] = {}
        self._last = _NO_PIECE
        self._sightings: dict[int, int] = {}
        self._budget, self._kept, self._novelties, self._unplanned = BUDGET, 0, 0, 0
        self._lock = threading.RLock()

    def run(self, record: LiveRecord, stored: tuple[int, ...], dry: bool = False) -> Piece | None:
        """Do a record's writes and fill the values ``stored``. Give the plan, if one was used."""
        key = (*record.entries,), stored, record.overlaps(), record.places() if self.devices else ()
        last_key, piece = self._last
        if key != last_key:  # Comparing takes half as long as a look-up, which hashes too.
            piece = self._pieces.get(key)
            self._last = (key, piece) if piece else _NO_PIECE
        known = piece
        numbers = piece.numbers(record) if piece else None
        if piece is not None and numbers is not None:
            self._novelties, self.watching = 0, record.log is not None
            self._budget += self._budget < BUDGET
        elif (
            piece is None and record.may_step and (work := self._unworthy(record, key)) is not None
        ):
            stepwise.run(record, stored, work)
            return None
        else:
            piece, numbers = self._plan(record, key)
        if not dry:
            try:
                results = piece.compiled(piece.arguments(record.inputs), numbers, record.profiled)
            except OutOfMemoryError:
                # The plan was made for the memory that was free then.
                self._forget(key)
                if piece is not known or record.written or not self.devices:
                    raise
                results = None
            if results is None:
                piece = known = None
                return self.run(record, stored)
            values = record.values
            for place, code in enumerate(stored):
                fill_root(values[code], results[place])
        return piece

    def _unworthy(self, record: LiveRecord, key: Hashable) -> int | None:
        """The work of a new record, if it is not worth a plan."""
        if self._budget > 0 or _has_a_large_op(record.entries):
            return None
        works = [entry[0].work for entry in record.entries]
        on_the_host = any(not entry[0].launches and entry[0].work for entry in record.entries)
        self.small = SMALL if on_the_host else SMALL_LAUNCH
        if len(self._sightings) >= MOST_SIGHTINGS:
            self._sightings.clear()
        mark = hash(key)
        seen = self._sightings[mark] = self._sightings.get(mark, 0) + 1
        self.watching, price = False, REPAYMENT * (len(works) + PLAN_COST)
        if seen >= PATIENCE and self._unplanned >= price:
            self._novelties = self._unplanned = 0
            return None
        self._novelties += 1
        self.idle = min(self._novelties**2 // 4, MOST_IDLE)
        self._unplanned += (len(works) + RECORD_OPS) * (1 + self.idle)
        return sum(works)

    def _plan(self, record: LiveRecord, key: tuple[Any, ...]) -> tuple[Piece, list[Any]]:
        with self._lock:
            earlier = self._pieces.get(key)
            if earlier and (numbers := earlier.numbers(record)) is not None:
                return earlier, numbers
            hasty = earlier is None and self._budget <= 0 and _has_a_large_op(record.entries)
            piece = Piece(record, key[1], key[2], self.devices, record.movable, earlier, hasty)
            cost = piece.length + PLAN_COST
            self._pieces[key], self._last = piece, _NO_PIECE
            if earlier is None:
                self.made += 1
                self._budget, self._kept = max(self._budget - cost, -cost), self._kept + cost
            while self._kept > MOST_KEPT:
                self._forget(next(iter(self._pieces)))
            return piece, piece.constants.tape.values

    def _forget(self, key: Hashable) -> None:
        with self._lock:
            if piece := self._pieces.pop(key, None):
                self._kept -= piece.length + PLAN_COST
                self._last = _NO_PIECE


def _has_a_large_op(entries: Sequence[Entry]) -> bool:
    return any(entry[0].work > (SMALL_LAUNCH if entry[0].launches else SMALL) for entry in entries)


def is_slight(entries: Sequence[Entry]) -> bool:
    """Whether a record is quicker op by op than by any plan."""
    if len(entries) > SLIGHT:
        return False
    launches, most = 0, ELEMENT_LAUNCHES
    for entry in entries:
        launches += entry[0].launches
        if entry[0].work > FEW_ELEMENTS:
            most = SLIGHT_LAUNCHES
        if entry[0].work > TINY or launches > most:
            return False
    return True
