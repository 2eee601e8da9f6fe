"""A request's tokens as an iterator, for callers that may wait."""

from collections.abc import Collection, Iterator, Sequence
from queue import SimpleQueue

from crosswire_llama.checkpoint import ModelError
from crosswire_llama.engine.loop import Engine
from crosswire_llama.requests import Request, Sampling, Update


class TokenStream:
    """A request that is checked now, and submitted by `start`, or else when it is first read."""

    def __init__(
        self, engine: Engine, prompt: Sequence[int], sampling: Sampling, stops: Collection[int] = ()
    ) -> None:
        self._engine, self._updates = engine, SimpleQueue[Update]()
        self.request = Request(prompt, sampling, self._updates.put, stops)
        engine.check(self.request)
        self._started = False
        self.length = len(prompt)
        """The prompt's tokens, and those that have been read."""

    @staticmethod
    def start(*streams: "TokenStream") -> None:
        """Submit the requests of one engine together, so that they share their first batch."""
        if fresh := [stream for stream in streams if not stream._started]:
            fresh[0]._engine.submit(*(stream.request for stream in fresh))
        for stream in fresh:
            stream._started = True

    def __iter__(self) -> Iterator[int]:
        """The request is cancelled if the iterator is closed or dropped before its end."""
        try:
            self.start(self)
            end = None
            while not end:
                tokens, end = self._updates.get()
                self.length += len(tokens)
                yield from (token.id for token in tokens)
        finally:
            self.cancel()
        if isinstance(end, Exception):
            raise end
        if end == "cancelled":
            raise ModelError("the model was closed before the reply had ended")

    def cancel(self) -> None:
        self._engine.cancel(self.request)
