"""A model on its devices. Each layer, and each layer's routed experts, may be on another."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.architectures.config import Attention, Config, DeltaRule
from crosswire_llama.batch import Batch, CacheSize
from crosswire_llama.checkpoint import Checkpoint
from crosswire_llama.layers.attention import AttentionLayer, cache_arrays
from crosswire_llama.layers.block import Layer, LayerInputs
from crosswire_llama.layers.delta_rule import DeltaRuleLayer, state_arrays
from crosswire_llama.layers.loading import Linear, Loader


def cache_bytes(config: Config, layer: int, size: CacheSize, dtype: Any = None) -> int:
    """What a layer's keys and values, or its recurrent states, take on its device."""
    arrays = _cache_arrays(config.blocks[layer].mixer, size, dtype)
    return sum(math.prod(shape) * np.dtype(held).itemsize for shape, held in arrays)


def working_bytes(config: Config, tokens: int) -> int:
    """What a pass of so many tokens takes on a device besides, but for the logits."""
    results = max(block.mixture.chosen if block.mixture else 0 for block in config.blocks)
    own = 2 * config.layers * config.layer_inputs
    activations = 4 * tokens * (4 * config.feed_forward + (8 + 2 * results) * config.width + own)
    # A long prompt may widen a pair of packed matrices to 16 bits.
    return activations + 4 * config.feed_forward * config.width


def _cache_arrays(
    form: Attention | DeltaRule, size: CacheSize, dtype: Any
) -> list[tuple[tuple[int, ...], Any]]:
    if isinstance(form, DeltaRule):
        return state_arrays(form, size)
    return cache_arrays(form, size, dtype)


class Network:
    """The weights and the cache. Its methods are all device work, for `jit` to fuse and replay.

    ``layers`` has a device for each layer, and ``experts`` one for each layer's routed experts. The
    embeddings and the output are on the first layer's. ``dtype`` is that of the cache and of the
    weights that are floats: by default float16, and the file's.
    """

    def __init__(
        self,
        checkpoint: Checkpoint,
        layers: Sequence[cw.Device],
        experts: Sequence[cw.Device],
        size: CacheSize,
        dtype: Any = None,
        progress: Callable[[int], object] = lambda nbytes: None,
    ) -> None:
        checkpoint = checkpoint.download() if checkpoint.download else checkpoint
        self.config, self.device = checkpoint.config, layers[0]
        self.recurrent = any(isinstance(b.mixer, DeltaRule) for b in self.config.blocks)
        load = Loader(checkpoint, self.device, dtype, progress)
        self.layers: list[Layer] = []
        caches: list[list[cw.Array]] = []
        for index, (block, device) in enumerate(zip(self.config.blocks, layers, strict=True)):
            own, form = replace(load, device=device, prefix=f"blk.{index}."), block.mixer
            arrays = _cache_arrays(form, size, dtype)
            caches.append([cw.zeros(shape, dtype=held, device=device) for shape, held in arrays])
            if isinstance(form, DeltaRule):
                mixer: AttentionLayer | DeltaRuleLayer = DeltaRuleLayer(form, own, *caches[index])
            else:
                (cache,) = caches[index if form.lender is None else form.lender]
                mixer = AttentionLayer(form, own, cache)
            self.layers.append(Layer(block, own, mixer, experts[index]))
        self.embedding, self.norm = load.matrix("token_embd"), load.norm("output_norm")
        self.head = Linear([self.embedding if self.config.tied else load.matrix("output")])
        self.layer_inputs = LayerInputs(load) if self.config.layer_inputs else None

    def hidden(self, batch: Batch) -> cw.Array:
        """Add a batch to the cache, and give the states of shape (sequences, length, width)."""
        devices = dict.fromkeys(layer.device for layer in self.layers)
        batches = {d: batch if d == batch.tokens.device else batch.to_device(d) for d in devices}
        tokens = cw.reshape(batches[self.device].tokens, (-1,))
        x = cw.astype(self.embedding[tokens], cw.float32, copy=False)
        if self.config.embedding_scale != 1:
            x = x * self.config.embedding_scale
        inputs = {}
        if self.layer_inputs:
            made = self.layer_inputs(tokens, x)
            inputs = {device: made.to_device(device) for device in devices}
        for index, layer in enumerate(self.layers):
            own = inputs[layer.device][:, index] if inputs else None
            x = layer(x.to_device(layer.device), batches, own)
        return cw.reshape(x.to_device(self.device), (*batch.tokens.shape, -1))

    def logits(self, x: cw.Array) -> cw.Array:
        """The float32 scores of the next token, for states of shape (n, width)."""
        scores = self.head(self.norm(x))
        if self.config.logit_scale != 1:
            scores = scores * self.config.logit_scale
        if cap := self.config.logit_cap:
            scores = cw.tanh(scores / cap) * cap
        return scores
