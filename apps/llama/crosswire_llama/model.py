"""The Llama architecture. Each layer may be on another device; `jit` fuses and replays a step."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.checkpoint import Checkpoint, Config, Matrix, ModelError

CHUNK = 512
"""The most tokens in one pass."""
PADDING = 64
"""A longer chunk is padded to a multiple of this, and a shorter one to a power of two, so that a
few traces serve every prompt."""

Load = Callable[..., Any]


class Linear:
    """Several matrices as one, so that one kernel serves all that have the same format."""

    def __init__(self, *matrices: Any) -> None:
        self.parts: list[Matrix] = []
        for format, group in groupby(matrices, lambda w: getattr(w, "format", None)):
            run = list(group)
            join = cw.quant.concat if format else cw.concat
            self.parts.append(join(run) if len(run) > 1 else run[0])

    def __call__(self, x: cw.Array) -> cw.Array:
        outputs = [
            cw.quant.linear(
                cw.astype(x, w.dtype, copy=False) if isinstance(w, cw.Array) else x,
                w,
                out_dtype=cw.float32,
            )
            for w in self.parts
        ]
        return cw.concat(outputs, axis=-1) if len(outputs) > 1 else outputs[0]


class Layer:
    """Attention and a feed-forward network, with the keys and values of the tokens so far."""

    def __init__(self, config: Config, load: Load, cache: cw.Array) -> None:
        self.config, self.cache, self.device = config, cache, cache.device
        self.attention_norm = load("attn_norm", cw.float32)
        self.qkv = Linear(load("attn_q"), load("attn_k"), load("attn_v"))
        self.output = Linear(load("attn_output"))
        self.network_norm = load("ffn_norm", cw.float32)
        self.gate_up = Linear(load("ffn_gate"), load("ffn_up"))
        self.down = Linear(load("ffn_down"))

    def __call__(self, x: cw.Array, positions: cw.Array, frequencies: cw.Array) -> cw.Array:
        eps, hidden = self.config.eps, self.config.feed_forward
        x = x + self._attend(cw.nn.rms_norm(x, self.attention_norm, eps), positions, frequencies)
        both = self.gate_up(cw.nn.rms_norm(x, self.network_norm, eps))
        return x + self.down(cw.nn.silu(both[:, :hidden]) * both[:, hidden:])

    def _attend(self, x: cw.Array, positions: cw.Array, frequencies: cw.Array) -> cw.Array:
        count, queries, keys = x.shape[0], self.config.heads, self.config.kv_heads
        # To rope, each token is a sequence of its own, so that it reads memory in order.
        heads = cw.reshape(self.qkv(x), (count, queries + 2 * keys, 1, -1))
        # Values are not turned, but pass through the same kernel, so one write fills the cache.
        turns = cw.arange(heads.shape[1], device=self.device)[:, None, None] < queries + keys
        heads = cw.where(turns, cw.nn.rope(heads, positions[:, None], frequencies), heads)
        heads = cw.moveaxis(cw.astype(heads[:, :, 0], self.cache.dtype, copy=False), 0, 1)
        self.cache[:, positions] = heads[queries:]
        k, v = self.cache[:keys], self.cache[keys:]
        mixed = cw.nn.attention(heads[:queries], k, v, causal=True, kv_length=positions[-1] + 1)
        return self.output(cw.reshape(cw.moveaxis(mixed, 0, 1), (count, -1)))


def cache_for(config: Config, context: int, dtype: Any) -> tuple[tuple[int, ...], Any]:
    """The shape and dtype of a layer's keys and values, with room for a chunk's padding."""
    return (2 * config.kv_heads, context + PADDING, config.head_width), dtype or cw.float16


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
        def loader(device: cw.Device, prefix: str = "") -> Load:
            def load(name: str, wanted: Any = dtype) -> Matrix:
                tensor = checkpoint.tensors[prefix + name]
                progress(tensor.nbytes)
                return tensor.load(device, wanted)

            return load

        self.config, self.context, self.device = checkpoint.config, context, devices[0]
        shape, cached = cache_for(self.config, context, dtype)
        self.layers = [
            Layer(self.config, loader(d, f"blk.{i}."), cw.zeros(shape, dtype=cached, device=d))
            for i, d in enumerate(devices)
        ]
        load = loader(self.device)
        self.embedding, self.norm = load("token_embd"), load("output_norm", cw.float32)
        self.head = Linear(load("output") if "output" in checkpoint.tensors else self.embedding)
        self.frequencies = {
            d: cw.asarray(checkpoint.frequencies, dtype=cw.float32, device=d) for d in set(devices)
        }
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
        return self._output(self._hidden(token, 1))[0]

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

    def _hidden(self, tokens: cw.Array, count: cw.Array | int) -> cw.Array:
        """Padding only writes to places in the cache that real tokens will write again."""
        x = cw.astype(self.embedding[tokens], cw.float32, copy=False)
        positions = self.position + cw.arange(tokens.size, dtype=cw.int32, device=self.device)
        for layer in self.layers:
            x, positions = x.to_device(layer.device), positions.to_device(layer.device)
            x = layer(x, positions, self.frequencies[layer.device])
        self.position += count
        return x.to_device(self.device)

    def _output(self, x: cw.Array) -> cw.Array:
        return self.head(cw.nn.rms_norm(x, self.norm, self.config.eps))

    def _final(self, tokens: cw.Array, count: cw.Array) -> cw.Array:
        return self._output(self._hidden(tokens, count)[count - 1])[0]

    def _logits(self, tokens: cw.Array, count: cw.Array) -> cw.Array:
        return self._output(self._hidden(tokens, count))
