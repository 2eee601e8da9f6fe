"""The engine's thread, which runs while there are requests.

Callers only append to a list under a lock. The scheduler and the devices belong to the thread.
Every request that was accepted gets exactly one last update, whatever fails.
"""

import atexit
import contextvars
import os
import threading
import time
import traceback
import weakref
from dataclasses import dataclass

from crosswire_llama.batch import PAGE, CacheSize, Chunk
from crosswire_llama.checkpoint import ModelError, TooLongError
from crosswire_llama.engine.passes import LONGEST_CHUNK, MOST_STEPS, NO_DRAW, Passes, padded
from crosswire_llama.engine.replies import Reply
from crosswire_llama.engine.scheduler import PACKED_ROWS, Scheduler, Work
from crosswire_llama.network import Network
from crosswire_llama.requests import Request, Sampling, Update

BURST_SECONDS, BURST_SECONDS_EACH = 0.03, 0.0003
"""Decoding steps are queued for about this long, and so much more for each sequence, before their
tokens are read. A GPU idles while the host prepares the next batch, which takes 3 % of that."""
LINGER_SECONDS = 1
"""An idle thread waits this long for another request, as a new one is slow to start."""
LONGEST_STALL = 0.1
"""Prompts are read for at most these seconds, and one more chunk, between two decoding steps."""

_engines: "weakref.WeakSet[Engine]" = weakref.WeakSet()


@dataclass(frozen=True)
class Statistics:
    """The state of an engine, and its totals since it was made."""

    running: int
    waiting: int
    pages_used: int
    pages_total: int
    prompt_tokens: int
    reused_tokens: int
    generated_tokens: int
    preemptions: int


class Engine:
    """Any thread may call it. ``on_gpus`` says that all of the network's devices are GPUs, which
    queue their work and need many tokens in a pass to be busy."""

    def __init__(self, network: Network, size: CacheSize, context: int, on_gpus: bool) -> None:
        self.network, self.context, self.parallel = network, context, size.state_rows - 1
        self._on_gpus, self._passes = on_gpus, Passes(network, context)
        self._size, self._closed = size, False
        self._begin()
        _engines.add(self)

    def _begin(self) -> None:
        """With no request and an empty cache. A forked child begins again, as it has no thread."""
        self._scheduler = Scheduler(
            self._size, self.network.recurrent, self._on_gpus, self.network.config.short_context
        )
        self._lock, self._devices = threading.Condition(), threading.Lock()
        self._thread: threading.Thread | None = None
        self._submitted: list[Reply] = []
        self._cancelled: list[Request] = []
        self._replies: dict[Request, Reply] = {}
        self._updates: list[tuple[Request, Update]] = []
        self._generated, self._steps = 0, 1

    def submit(self, *requests: Request) -> None:
        """Queue all the requests, or raise `ModelError` and queue none."""
        for request in requests:
            self.check(request)
        replies = [Reply(request, self.context) for request in requests]
        with self._lock:
            if self._closed:
                raise ModelError("the model has been closed")
            self._submitted += replies
            self._lock.notify()
            if self._thread is None:
                run = contextvars.copy_context().run
                self._thread = threading.Thread(None, run, "engine", [self._serve], daemon=True)
                self._thread.start()

    def cancel(self, request: Request) -> None:
        """End a request and free its pages, as soon as the current pass is over."""
        with self._lock:
            if self._thread is not None:
                self._cancelled.append(request)

    def close(self) -> None:
        """Cancel every request, wait for the thread, and accept no more."""
        with self._lock:
            self._closed, thread = True, self._thread
            self._lock.notify()
        if thread is not None:
            thread.join()

    def statistics(self) -> Statistics:
        scheduler = self._scheduler
        return Statistics(
            running=len(scheduler.running),
            waiting=len(scheduler.waiting) + len(self._submitted),
            pages_used=scheduler.pool.total - scheduler.pool.idle,
            pages_total=scheduler.pool.total,
            prompt_tokens=scheduler.prompt_tokens,
            reused_tokens=scheduler.reused_tokens,
            generated_tokens=self._generated,
            preemptions=scheduler.preemptions,
        )

    def warm_up(self) -> None:
        """Trace the usual shapes of batch now, so that no request waits for that."""
        lengths = {padded(n + 1) for n in range(min(LONGEST_CHUNK, self.context))}
        shapes = {(padded(n + 1), 1) for n in range(self.parallel)} | {(1, n) for n in lengths}
        if self._scheduler.packs and self.parallel > 1:
            shapes |= {(padded(n + 1), PAGE) for n in range(PACKED_ROWS)}
        for rows, length in sorted(shapes):
            for draw in NO_DRAW, NO_DRAW._replace(sampling=Sampling(temperature=1)):
                with self._devices:
                    self._passes.start([Chunk([0] * length, 0, [], 0)] * rows, [draw])()

    def check(self, request: Request) -> None:
        """Raise `ModelError` if `submit` would."""
        prompt, vocabulary = request.prompt, self.network.config.vocabulary
        require_fit(len(prompt), self.context, "the prompt")
        tokens = [*prompt, *request.sampling.logit_bias]
        if not 0 <= min(tokens) <= max(tokens) < vocabulary:
            unknown = next(token for token in tokens if not 0 <= token < vocabulary)
            raise ModelError(f"the token {unknown} is not among the model's {vocabulary}")

    def _serve(self) -> None:
        while self._take_calls():
            try:
                with self._devices:
                    self._advance()
            except Exception as error:  # The cache may be half written, so all who use it fail.
                for reply in list(self._scheduler.running):
                    self._report(reply, Update([], error))

    def _take_calls(self) -> bool:
        """Apply what callers have asked for. False if the thread is to end."""
        while True:
            with self._lock:
                if not (self._submitted or self._replies or self._updates or self._closed):
                    self._lock.wait(LINGER_SECONDS)
                submitted, self._submitted = self._submitted, []
                cancelled, self._cancelled = self._cancelled, []
                if not (submitted or self._replies or self._updates):
                    self._thread = None
                    return False
            for reply in submitted:
                self._replies[reply.request] = reply
                self._scheduler.waiting.append(reply)
                self._report(reply, reply.extend([]))
            for request in list(self._replies) if self._closed else cancelled:
                if request in self._replies:
                    self._report(self._replies[request], Update([], "cancelled"))
            if self._replies:
                return True
            self._notify()

    def _advance(self) -> None:
        scheduler, began, reading = self._scheduler, time.perf_counter(), False
        while work := scheduler.prompts():
            self._run(work)
            reading = time.perf_counter() - began > LONGEST_STALL
            if reading or self._cancelled:
                break
        if work := scheduler.decoding(1 if reading else self._steps):
            began = time.perf_counter()
            self._run(work)
            wanted = BURST_SECONDS + BURST_SECONDS_EACH * len(work.chunks) * self._on_gpus
            steps = int(work.steps * wanted / (time.perf_counter() - began))
            self._steps = min(max(steps, 1), MOST_STEPS)

    def _run(self, work: Work) -> None:
        draws = [reply.draw() if reply else NO_DRAW for reply in work.replies]
        # Listeners wake other threads, which would keep this one from feeding a GPU.
        if not self._on_gpus:
            self._notify()
        read = self._passes.start(work.chunks, draws if any(work.replies) else [], work.steps)
        self._notify()
        for reply, picks in zip(work.replies, read(), strict=False):
            if reply:
                update = reply.extend(picks)
                self._scheduler.pool.publish(reply.lease, reply.tokens, reply.cached)
                self._report(reply, update)

    def _report(self, reply: Reply, update: Update) -> None:
        self._generated += len(update.tokens)
        if update.end:
            self._scheduler.remove(reply, sound=not isinstance(update.end, Exception))
            del self._replies[reply.request]
        if update.tokens or update.end:
            self._updates.append((reply.request, update))

    def _notify(self) -> None:
        updates, self._updates = self._updates, []
        for request, update in updates:
            try:
                request.listener(update)
            except Exception:  # Nobody is there to be told, and the other requests must go on.
                traceback.print_exc()
                self.cancel(request)


def require_fit(tokens: int, context: int, what: str) -> None:
    """Raise `ModelError` unless so many tokens can be a prompt."""
    if not tokens:
        raise ModelError(f"{what} is empty")
    if tokens > context:
        raise TooLongError(f"{what} has {tokens} tokens, beyond the context of {context}")


@atexit.register
def _close_all() -> None:
    """A thread that is inside a driver when the interpreter ends can crash it."""
    for engine in list(_engines):
        engine.close()


def _after_fork() -> None:
    for engine in list(_engines):
        engine._begin()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
