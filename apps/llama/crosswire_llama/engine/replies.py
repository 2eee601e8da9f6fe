"""One request's progress: its tokens so far, and how many of them the cache holds."""

import operator
from collections import Counter
from collections.abc import Sequence

import numpy as np

from crosswire_llama.batch import Chunk
from crosswire_llama.checkpoint import HostArray, ModelError, NotFiniteError
from crosswire_llama.engine.pages import Lease
from crosswire_llama.engine.sampling import NO_TOKEN, Draw
from crosswire_llama.requests import Request, Token, Update


class Reply:
    """The last of `tokens` is never in the cache before a pass, as its logits give the next."""

    def __init__(self, request: Request, context: int) -> None:
        self.request, sampling = request, request.sampling
        self.tokens = [*map(operator.index, request.prompt)]
        """The prompt and what has been generated."""
        self.left = min(sampling.max_tokens, context + 1 - len(self.tokens))
        self.cached, self.lease, self.state_row = 0, Lease(), 0
        self.admitted = False
        seed = None if sampling.seed is None else int(sampling.seed) % 2**64
        words = np.random.SeedSequence(seed).generate_state(2) if sampling.temperature else (0, 0)
        self._key = int(words[0]), int(words[1])
        self._penalised = bool(sampling.presence_penalty or sampling.frequency_penalty)
        self._counts = Counter[int]()
        self._shifts = dict(sampling.logit_bias)
        self._allowed: HostArray | None = None

    @property
    def pending(self) -> int:
        """The tokens that the network has yet to read. It is 1 while the reply is decoded."""
        return len(self.tokens) - self.cached

    @property
    def needs_host(self) -> bool:
        """Whether each token must reach the host before the next can be picked."""
        return self._penalised or self.request.constraint is not None

    def chunk(self, length: int) -> Chunk:
        """The next pending tokens, which count as cached from now on."""
        start, self.cached = self.cached, min(self.cached + length, len(self.tokens))
        tokens = self.tokens[start : self.cached]
        return Chunk(tokens, start, self.lease.pages, self.state_row, len(self.tokens))

    def draw(self) -> Draw:
        return Draw(self.request.sampling, self._key, len(self.tokens), self._shifts, self._allowed)

    def extend(self, picks: Sequence[Token]) -> Update:
        """Add the picks of consecutive steps, up to the reply's end."""
        request, kept = self.request, list[Token]()
        try:
            for token in picks[: self.left]:
                if token.id == NO_TOKEN:
                    raise NotFiniteError
                if token.id in request.stops:
                    return Update(kept, "stop")
                kept.append(token)
                self._add(token.id)
            if not self.left:
                return Update(kept, "length")
            if request.constraint is not None:
                self._allowed = request.constraint.allowed()
                if not self._allowed.any():
                    raise ModelError("the grammar allows no token here")
        except Exception as error:  # A constraint is the caller's code. It ends only its request.
            return Update(kept, error)
        return Update(kept)

    def _add(self, token: int) -> None:
        self.cached = len(self.tokens)
        self.tokens.append(token)
        self.left -= 1
        if self.request.constraint is not None:
            self.request.constraint.accept(token)
        if self._penalised:
            sampling = self.request.sampling
            first = sampling.presence_penalty * (not self._counts[token])
            self._shifts[token] = self._shifts.get(token, 0) - first - sampling.frequency_penalty
            self._counts[token] += 1
