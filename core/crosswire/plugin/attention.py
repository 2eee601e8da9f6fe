"""Reads a call of attention, which ``crosswire.ops.attention`` describes, for its kernels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from crosswire.plugin.call import Call

PLAIN, EXTENDED = OPS = "attention", "extended_attention"
"""The names of the two ops."""


class Inputs(NamedTuple):
    """The inputs in their order, as specs, arrays or anything else. Absent ones are None."""

    q: Any
    k: Any
    v: Any
    lengths: Any
    mask: Any = None
    sinks: Any = None
    pages: Any = None


class Options(NamedTuple):
    """The parameters of a call, with the defaults that the plain op stands for."""

    causal: bool
    scale: float
    window: int = 0
    softcap: float = 0.0
    optional: tuple[str, ...] = ("mask",)
    """The names of the inputs that may follow the lengths."""

    def named(self, inputs: Sequence[Any]) -> Inputs:
        return Inputs(*inputs[:4], **dict(zip(self.optional, inputs[4:], strict=False)))


def options_of(call: Call) -> Options:
    return Options(**call.params)


def inputs_of(call: Call, items: Sequence[Any] | None = None) -> Inputs:
    """The specs of a call's inputs, or else those of ``items`` that stand in their places."""
    return options_of(call).named(call.inputs if items is None else items[: len(call.inputs)])


def most_keys(given: Inputs) -> int:
    """The keys that a sequence has room for."""
    return int(given.k.shape[2] * (1 if given.pages is None else given.pages.shape[3]))


def most_seen(given: Inputs, options: Options, tokens: int) -> int:
    """The most keys that some neighbouring tokens see between them."""
    keys = most_keys(given)
    return min(keys, options.window + tokens - 1) if options.window else keys


def likely_keys(call: Call) -> int:
    """The most keys that a sequence's tokens see, if the sequences share a pool evenly."""
    given = inputs_of(call)
    (batch, _, tokens, _), (count, _, size, _) = given.q.shape, given.k.shape
    return min(most_seen(given, options_of(call), tokens), -(-count * size // batch))
