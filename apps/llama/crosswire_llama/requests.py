"""What the engine is asked for, and what it answers."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Literal, NamedTuple, Protocol

import numpy as np
import numpy.typing as npt

from crosswire_llama.checkpoint import ModelError

MOST_ALTERNATIVES = 20
"""The most tokens whose log probabilities are reported for one position."""
LARGEST_BIAS = 100


@dataclass(frozen=True)
class Sampling:
    """How one request's tokens are picked. A setting out of range raises `ModelError`.

    Biases and penalties are added to the logits first. At temperature 0 the likeliest token is then
    taken. Otherwise one is drawn among the ``top_k`` likeliest (0: all), and of those among the
    likeliest up to a mass of ``top_p``. A seed fixes the random numbers of each position, whatever
    shares the request's batch.
    """

    max_tokens: int = 512
    temperature: float = 0.0
    top_k: int = 0
    top_p: float = 1.0
    seed: int | None = None
    presence_penalty: float = 0.0
    """Subtracted from the logit of each token that the reply holds already."""
    frequency_penalty: float = 0.0
    """The same, once for each time that it holds it."""
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    logprobs: int | None = None
    """With a number, each token comes with its log probability and so many alternatives."""

    def __post_init__(self) -> None:
        _check("max_tokens", self.max_tokens, Integral, 0)
        _check("temperature", self.temperature, Real, 0)
        _check("top_k", self.top_k, Integral, 0)
        _check("top_p", self.top_p, Real, 0, 1)
        _check("presence_penalty", self.presence_penalty, Real, -2, 2)
        _check("frequency_penalty", self.frequency_penalty, Real, -2, 2)
        if self.seed is not None:
            _check("seed", self.seed, Integral, -(2**63), 2**64 - 1)
        if self.logprobs is not None:
            _check("logprobs", self.logprobs, Integral, 0, MOST_ALTERNATIVES)
        if not isinstance(self.logit_bias, Mapping):
            raise ModelError(f"logit_bias maps tokens to numbers, unlike {self.logit_bias!r:.60}")
        for token, bias in self.logit_bias.items():
            _check("a token of logit_bias", token, Integral, 0)
            _check("a bias of logit_bias", bias, Real, -LARGEST_BIAS, LARGEST_BIAS)


def _check(name: str, value: float, kind: type, least: float, most: float = math.inf) -> None:
    if not isinstance(value, kind) or not least <= value <= most or value == math.inf:
        noun = "an integer" if kind is Integral else "a number"
        bounds = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
        raise ModelError(f"{name} must be {noun} {bounds}, not {value!r:.60}")


class Constraint(Protocol):
    """Limits a reply to a grammar. The engine calls it from its own thread."""

    def allowed(self) -> npt.NDArray[np.int32]:
        """A bit for each token that may come next: bit ``t % 32`` of word ``t // 32``. Tokens past
        the last word may not. Once the text is complete, it allows a stop token."""

    def accept(self, token: int) -> None:
        """Note the token that was picked."""


class Token(NamedTuple):
    """A generated token. Log probabilities are the model's own, before any sampling setting."""

    id: int
    logprob: float | None = None
    alternatives: Sequence[tuple[int, float]] = ()


class Update(NamedTuple):
    """The tokens that a request has gained. Its last update, and no other, has an ``end``."""

    tokens: Sequence[Token]
    end: Literal["stop", "length", "cancelled"] | Exception | None = None
    """A stop token, which is not among the tokens; ``max_tokens`` or the context's end; a call of
    `Engine.cancel`; or why the request failed."""


@dataclass(eq=False)
class Request:
    """A prompt to continue. ``listener`` is called from the engine's thread, and must not wait."""

    prompt: Sequence[int]
    sampling: Sampling
    listener: Callable[[Update], object]
    stops: Collection[int] = ()
    constraint: Constraint | None = None
    reused: int = 0
    """Set by the engine: the tokens of the prompt that the cache held already."""
