"""Lends the cache's pages to sequences, and finds the pages that hold a prompt's start already.

A full page is known by a digest of its tokens and of all those before it. It never changes, so any
number of sequences may read it. It keeps its content after the last of them has ended, until its
room is needed, and the page that has been idle longest goes first.
"""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from crosswire_llama.batch import PAGE, pages_for


@dataclass
class Lease:
    """One sequence's pages in order, and the digests of the first ones, which are full."""

    pages: list[int] = field(default_factory=list)
    digests: list[bytes] = field(default_factory=list)
    long: bool = False
    """The keys are those of a sequence beyond the model's short context."""

    def next_digest(self, tokens: Sequence[int]) -> bytes:
        start = len(self.digests) * PAGE
        earlier = self.digests[-1] if self.digests else bytes([self.long])
        return hashlib.sha256(earlier + array("i", tokens[start : start + PAGE])).digest()


class PagePool:
    """All pages but page 0. Without ``shared``, no page serves a second sequence."""

    def __init__(self, pages: int, shared: bool) -> None:
        self.total, self._shared = pages - 1, shared
        self._readers = [0] * pages
        self._idle = OrderedDict.fromkeys(range(1, pages))
        self._by_digest: dict[bytes, int] = {}
        self._digests: dict[int, bytes] = {}

    @property
    def idle(self) -> int:
        return len(self._idle)

    def lease(self, tokens: Sequence[int], long: bool = False) -> Lease:
        """The pages that hold a start of ``tokens``. The last token is left, for its logits."""
        lease = Lease(long=long)
        for _ in range((len(tokens) - 1) // PAGE):
            if (page := self._by_digest.get(digest := lease.next_digest(tokens))) is None:
                break
            self._idle.pop(page, None)
            self._readers[page] += 1
            lease.pages.append(page)
            lease.digests.append(digest)
        return lease

    def grow(self, lease: Lease, length: int, spare: int = 0) -> bool:
        """Add pages for ``length`` tokens in all, unless fewer than ``spare`` would stay idle."""
        missing = pages_for(length) - len(lease.pages)
        if missing > 0 and missing + spare > self.idle:
            return False
        for _ in range(missing):
            page, _ = self._idle.popitem(last=False)
            self._forget(page)
            self._readers[page] = 1
            lease.pages.append(page)
        return True

    def publish(self, lease: Lease, tokens: Sequence[int], length: int) -> None:
        """Offer to other sequences the pages that the first ``length`` tokens fill."""
        while self._shared and len(lease.digests) < length // PAGE:
            page, digest = lease.pages[len(lease.digests)], lease.next_digest(tokens)
            lease.digests.append(digest)
            if self._by_digest.setdefault(digest, page) == page:
                self._digests[page] = digest

    def release(self, lease: Lease, sound: bool = True) -> None:
        """Take the pages back. Unless they are ``sound``, no later sequence reads them."""
        # A page is of no use without those before it, so the last ones are the first to go.
        for page in reversed(lease.pages):
            if not sound:
                self._forget(page)
            self._readers[page] -= 1
            if not self._readers[page]:
                self._idle[page] = None
                self._idle.move_to_end(page, last=page in self._digests)
        lease.pages, lease.digests = [], []

    def _forget(self, page: int) -> None:
        if page in self._digests:
            del self._by_digest[self._digests.pop(page)]
