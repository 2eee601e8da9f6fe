"""Decides what each pass of the network reads. It touches no device.

Requests are served in the order of their arrival. One is admitted when the cache has room for its
prompt, and takes more pages as it grows. If none is left, the youngest reply is *preempted*: it
gives up its pages, and waits at the head of the queue to have its tokens read again. The cache
holds a whole context, so the oldest reply always advances.
"""

from collections import deque
from typing import NamedTuple

from crosswire_llama.batch import PAGE, CacheSize, Chunk
from crosswire_llama.engine.pages import PagePool
from crosswire_llama.engine.passes import LONGEST_CHUNK
from crosswire_llama.engine.replies import Reply

PACKED_ROWS = 16
"""Several prompts share a pass as up to so many rows of one page each."""


class Work(NamedTuple):
    """One batch. ``replies`` has, for each chunk, the reply whose next token follows it, if any."""

    chunks: list[Chunk]
    replies: list[Reply | None]
    steps: int = 1


class Scheduler:
    """With ``packs``, several prompts may share a pass. A ``recurrent`` model's state cannot be
    rebuilt from pages, so its sequences share none. A sequence that outgrows a ``short_context``
    is read again, as LongRoPE then gives all its tokens other keys."""

    def __init__(self, size: CacheSize, recurrent: bool, packs: bool, short_context: int) -> None:
        self.pool = PagePool(size.pages, shared=not recurrent)
        self.packs = packs and not recurrent
        self.waiting: deque[Reply] = deque()
        self.running: list[Reply] = []
        """The replies that have pages, oldest first."""
        self.prompt_tokens = self.reused_tokens = self.preemptions = 0
        self._short_context = short_context
        self._state_rows = list(range(1, size.state_rows))

    def prompts(self) -> Work | None:
        """The next chunks of prompts. Only the last admitted one can be left partly read."""
        reply = self._unread()
        if reply is None:
            return None
        work, long = Work([], []), reply.pending >= LONGEST_CHUNK
        rows = PACKED_ROWS if self.packs and self.waiting and self._state_rows and not long else 1
        while reply is not None:
            work.chunks.append(reply.chunk(PAGE if rows > 1 else LONGEST_CHUNK))
            work.replies.append(None if reply.pending else reply)
            # A later row of this very batch may read these pages.
            self.pool.publish(reply.lease, reply.tokens, reply.cached)
            reply = self._unread() if len(work.chunks) < rows else None
        return work

    def decoding(self, steps: int) -> Work | None:
        """Up to ``steps`` tokens for each reply whose prompt has been read."""
        for reply in reversed([*self.running]):
            if self._is_long(reply) != reply.lease.long:
                self._preempt(reply)
        ready = [reply for reply in self.running if reply.pending == 1]
        if not ready:
            return None
        if any(reply.needs_host for reply in ready):
            steps = 1
        steps = min(steps, max(reply.left for reply in ready))
        if self._short_context:
            short = (len(reply.tokens) for reply in ready if not reply.lease.long)
            steps = min(steps, self._short_context + 1 - max(short, default=0))
        work = Work([], [], steps)
        for reply in ready:
            length = reply.cached + min(steps, reply.left)
            while reply.state_row and not self.pool.grow(reply.lease, length):
                self._preempt(self.running[-1])
            if reply.state_row:
                work.chunks.append(reply.chunk(1))
                work.replies.append(reply)
        return work if work.chunks else None

    def remove(self, reply: Reply, sound: bool = True) -> None:
        """Unless the reply is ``sound``, no other will reuse its pages."""
        if reply.state_row:
            self.running.remove(reply)
            self._state_rows.append(reply.state_row)
            self.pool.release(reply.lease, sound)
            reply.state_row = reply.cached = 0
        else:
            self.waiting.remove(reply)

    def _unread(self) -> Reply | None:
        """The reply whose prompt is to be read next. One of a single token is simply decoded."""
        while not self.running or self.running[-1].pending <= 1:
            if not self._admit():
                return None
        return self.running[-1]

    def _admit(self) -> bool:
        if not self.waiting or not self._state_rows:
            return False
        reply = self.waiting[0]
        lease = self.pool.lease(reply.tokens, self._is_long(reply))
        reused = len(lease.pages) * PAGE
        # Without a spare page for each running reply, this one would soon be preempted.
        if not self.pool.grow(lease, len(reply.tokens), spare=len(self.running)):
            self.pool.release(lease)
            return False
        reply.lease, reply.cached, reply.state_row = lease, reused, self._state_rows.pop()
        self.running.append(self.waiting.popleft())
        if not reply.admitted:
            reply.admitted, reply.request.reused = True, reused
            self.prompt_tokens += len(reply.tokens)
            self.reused_tokens += reused
        return True

    def _is_long(self, reply: Reply) -> bool:
        return 0 < self._short_context < len(reply.tokens)

    def _preempt(self, reply: Reply) -> None:
        self.remove(reply)
        self.waiting.appendleft(reply)
        self.preemptions += 1
