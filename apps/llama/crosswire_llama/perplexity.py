"""Perplexity by llama.cpp's method, so that the figures compare."""

import math
import sys
from collections.abc import Iterator, Sequence

import crosswire as cw
from crosswire_llama.batch import Batch, Chunk, pages_for
from crosswire_llama.checkpoint import NotFiniteError
from crosswire_llama.engine.passes import LONGEST_CHUNK, padded
from crosswire_llama.network import Network


def running_perplexity(
    network: Network, tokens: Sequence[int], size: int, start: list[int]
) -> Iterator[float]:
    """The figure after each window of ``size`` tokens, of which the second half is scored.

    ``start`` takes the place of each window's first token, for a model that expects one. The
    network's cache is overwritten, so no engine may be using it.
    """

    def scores_of(targets: cw.Array, *arrays: cw.Array) -> cw.Array:
        logits = network.logits(network.hidden(Batch(*arrays))[0])
        return cw.take_along_axis(cw.nn.log_softmax(logits), targets.mT, axis=1)

    scored, pages, losses = cw.jit(scores_of, static=True), range(1, pages_for(size) + 1), []
    for end in range(size, len(tokens) + 1, size):
        window, scores = [*start, *tokens[end - size + len(start) : end]], []
        for done in range(0, size - 1, LONGEST_CHUNK):
            part = window[done : done + LONGEST_CHUNK + 1]
            batch, following = (
                Batch.of(
                    [Chunk(x, done, pages, 1, size)],
                    network.device,
                    (1, padded(len(x))),
                    len(pages),
                )
                for x in (part[:-1], part[1:])
            )
            scores.append(scored(following.tokens, *batch.arrays())[: len(part) - 1])
        losses.append(-float(cw.mean(cw.concat(scores)[size // 2 :])))
        if not losses[-1] < math.log(sys.float_info.max):
            raise NotFiniteError
        yield math.exp(sum(losses) / len(losses))
