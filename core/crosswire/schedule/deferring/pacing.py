"""Decides when recording pays: which ops run at once instead, and where a long record is cut.

Nothing here affects a result beyond rounding, and the choices repeat from call to call.
"""

from crosswire.schedule.deferring.pieces import TINY, Pieces
from crosswire.schedule.recording.record import Record
from crosswire.schedule.recording.sources import user_frame

LONG = 512
"""Entries. A longer record is cut where the last was, so that the pieces of a loop are equal, or
else at twice this length."""
SLIGHT_CUTS, SPARE_OPS = 4, 6
"""After so many records in a row that gained nothing from a plan, tiny ops run at once: after each
read, as many as the longest of those had, and these few more. A loop over single elements then
costs about what it does in eager code. So do the calls after one that had no other records."""


class PacedRecord(Record):
    """Sets a record's ``attention`` and ``credit``."""

    __slots__ = (
        "_carried",
        "_length",
        "_longest",
        "_only_slight",
        "_pieces",
        "_site",
        "_slight_cuts",
        "may_step",
    )

    def __init__(self, pieces: Pieces) -> None:
        super().__init__()
        self._pieces = pieces
        self._site: object = None
        """The instruction at which a long record was last cut."""
        self._carried = 0
        """How many entries stayed at the last cut."""

    def _start(self, may_step: bool) -> None:
        """``may_step`` says whether ops may run without a plan where that is quicker."""
        self.may_step, self._only_slight = may_step, True
        self._longest = self._pieces.slight
        self._slight_cuts = SLIGHT_CUTS if self._longest else 0
        self._length, self._site = LONG, None
        self.resume()

    def resume(self) -> None:
        """Decide how the ops up to the next read are taken."""
        pieces, self.renewal = self._pieces, 0
        if self.entries or not self.may_step:
            self.credit = 0
        elif pieces.idle > 0:
            pieces.idle -= 1
            self.credit, self.limit, self._site = LONG, pieces.small, None
        else:
            slight = self._slight_cuts >= SLIGHT_CUTS
            self.credit = self.renewal = (self._longest + SPARE_OPS) * slight
            self.limit = TINY
        self.watching = pieces.watching
        self.attention = 0 if self.credit else self._carried + self._length

    def at_once(self, work: int) -> bool:
        """Whether an op of this much work is to run now, which spends one credit."""
        if not self.credit:
            return False
        if work > self.limit:
            self.credit = self.renewal = self._slight_cuts = 0
            self.attention = self._length
            return False
        self.credit -= 1
        if not self.credit:
            self._slight_cuts = SLIGHT_CUTS - 1
            self.resume()
        return True

    def _note_slight(self, length: int) -> None:
        self._longest = max(self._longest if self._slight_cuts else 0, length)
        self._slight_cuts += 1

    def _is_long(self) -> bool:
        """Whether to cut the record before the op that is being called."""
        length = len(self.entries) - self._carried
        if length < self._length:
            return False
        frame = user_frame()
        site = frame.f_code, frame.f_lasti
        if self._site not in (None, site) and length < 2 * LONG:
            return False
        self._length, self._site = length if site == self._site else LONG, site
        return True
