"""One sequence of tokens, fed to a network."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.batch import Batch, CacheSize, pages_for
from crosswire_llama.checkpoint import Checkpoint, ModelError
from crosswire_llama.layers.attention import cache_arrays
from crosswire_llama.network import Network

CHUNK = 512
"""The most tokens in one pass."""
PADDING = 64
"""A longer chunk is padded to a multiple of this, and a shorter one to a power of two, so that a
few traces serve every prompt."""


def _size(context: int) -> CacheSize:
    return CacheSize(pages_for(context + PADDING) + 1, 2)


def cache_for(config: Any, context: int, dtype: Any) -> tuple[tuple[int, ...], Any]:
    """The shape and dtype of a layer's keys and values, with room for a chunk's padding."""
    return cache_arrays(config.blocks[-1].mixer, _size(context), dtype)[0]


class Llama:
    """A model on its devices, and the one sequence of tokens that it has been fed.

    ``devices`` has one for each layer; the embeddings and the output stay on the first. ``dtype``
    is that of the cache and of the weights that are floats: by default float16, and the file's.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        devices: Sequence[cw.Device],
        context: int,
        dtype: Any = None,
        progress: Callable[[int], object] = lambda nbytes: None,
    ) -> None:
        self.config, self.context, self.device = checkpoint.config, context, devices[0]
        size = _size(context)
        self.network = Network(checkpoint, devices, devices, size, dtype, progress, context)
        self._pages = cw.arange(1, size.pages, dtype=cw.int32, device=self.device)[None]
        self._one = cw.ones(1, dtype=cw.int32, device=self.device)
        self.length = 0
        """The tokens in the cache."""
        self.position = cw.zeros(1, dtype=cw.int32, device=self.device)
        """The same number, on the device."""
        self._last = cw.jit(self._final, static=True)
        self._all = cw.jit(self._logits, static=True)

    def rewind(self, length: int = 0) -> None:
        """Forget all but the first tokens."""
        self.length = min(length, self.length)
        self.position[...] = self.length

    def reserve(self, count: int) -> None:
        """Count tokens that are about to be fed by `step`."""
        self._require_room(count)
        self.length += count

    def step(self, token: cw.Array) -> cw.Array:
        """Feed one token, and give the logits of the next. It is all device work, for `jit`."""
        return self._output(self._hidden(token, self._one))[0]

    def feed(self, tokens: Sequence[int]) -> cw.Array:
        """Feed tokens, and give the logits of the next."""
        return [self._last(*chunk) for chunk, _ in self._chunks(tokens)][-1]

    def logits(self, tokens: Sequence[int]) -> Iterator[cw.Array]:
        """Feed tokens, and give the logits that follow each, a chunk at a time."""
        return (self._all(*chunk)[:count] for chunk, count in self._chunks(tokens))

    def _require_room(self, count: int) -> None:
        if not 0 < count <= self.context - self.length:
            raise ModelError(
                f"cannot feed {count} tokens after {self.length}: the context is {self.context}"
            )

    def _chunks(self, tokens: Sequence[int]) -> Iterator[tuple[list[cw.Array], int]]:
        self._require_room(len(tokens))
        if not 0 <= min(tokens) <= max(tokens) < self.config.vocabulary:
            raise ModelError(f"a token is not among the model's {self.config.vocabulary}")
        for start in range(0, len(tokens), CHUNK):
            chunk = tokens[start : start + CHUNK]
            count = len(chunk)
            padded = np.pad(chunk, (0, -count % min(PADDING, 1 << (count - 1).bit_length())))
            self.reserve(count)
            arrays = [cw.asarray(x, dtype=cw.int32, device=self.device) for x in (padded, [count])]
            yield arrays, count

    def _hidden(self, tokens: cw.Array, count: cw.Array) -> cw.Array:
        """Padding only writes to places in the cache that real tokens will write again."""
        x = self.network.hidden(Batch(tokens[None], self.position, count, self._one, self._pages))
        self.position += count
        return x[0]

    def _output(self, x: cw.Array) -> cw.Array:
        return self.network.logits(x)

    def _final(self, tokens: cw.Array, count: cw.Array) -> cw.Array:
        return self._output(self._hidden(tokens, count)[count - 1])[0]

    def _logits(self, tokens: cw.Array, count: cw.Array) -> cw.Array:
        return self._output(self._hidden(tokens, count))
