"""Perplexity by llama.cpp's method, so that the figures compare."""

import math
import sys
from collections.abc import Iterator, Sequence

import crosswire as cw
from crosswire_llama.checkpoint import NotFiniteError
from crosswire_llama.model import Llama


def running_perplexity(model: Llama, tokens: Sequence[int], start: list[int]) -> Iterator[float]:
    """The figure after each window of the model's context, of which the second half is scored.

    ``start`` takes the place of each window's first token, for a model that expects one.
    """
    size, losses = model.context, []
    for end in range(size, len(tokens) + 1, size):
        window = [*start, *tokens[end - size + len(start) : end]]
        model.rewind()
        logits = model.logits(window[:-1])
        targets, scores, done = cw.asarray(window[1:], device=model.device)[:, None], [], 0
        for chunk in logits:
            wanted, done = targets[done : done + chunk.shape[0]], done + chunk.shape[0]
            scores.append(cw.take_along_axis(cw.nn.log_softmax(chunk), wanted, axis=1))
        losses.append(-float(cw.mean(cw.concat(scores)[size // 2 :])))
        if not losses[-1] < math.log(sys.float_info.max):
            raise NotFiniteError
        yield math.exp(sum(losses) / len(losses))
