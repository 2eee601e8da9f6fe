"""Attention over a paged cache."""

from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.architectures.config import Attention
from crosswire_llama.batch import PAGE, Batch, CacheSize
from crosswire_llama.layers.loading import Loader


def cache_arrays(form: Attention, size: CacheSize, dtype: Any) -> list[tuple[tuple[int, ...], Any]]:
    """The shape and dtype of the array that holds the keys and then the values, if there is one."""
    shape = 2 * form.kv_heads, size.pages * PAGE, form.head_width
    return [(shape, dtype or cw.float16)] if form.lender is None else []


class AttentionLayer:
    """Queries, keys and values are the heads of one array, which one kernel norms and turns.

    The ``cache`` of a layer that has a lender is the lender's, and may be on another device.
    """

    def __init__(self, form: Attention, load: Loader, cache: cw.Array) -> None:
        self.form, self.cache, self.eps = form, cache, load.config.eps
        self.project, self.output = load.linear(*form.projections()), load.linear("attn_output")
        self.frequencies = load.constant(form.rope.frequencies)
        self.long_frequencies = (
            load.constant(long) if (long := form.rope.long_frequencies) else None
        )
        self.sinks = load.on(cache.device).vector("attn_sinks") if form.sinks else None
        self.norms = None
        if form.normed:
            norms = [load.floats("attn_q_norm")] * form.heads
            if form.lender is None:
                norms += [load.floats("attn_k_norm")] * form.kv_heads
                norms += [np.ones_like(norms[0])] * form.kv_heads
            self.norms = load.array(np.stack(norms))

    def __call__(self, x: cw.Array, batches: dict[cw.Device, Batch]) -> cw.Array:
        form, count = self.form, x.shape[0]
        heads = cw.reshape(self.project(x), (count, -1, form.head_width))
        if form.gated:
            gates, heads = heads[:, : form.heads], heads[:, form.heads :]
        if form.keys_as_values and form.lender is None:
            heads = cw.concat([heads, heads[:, form.heads :]], axis=1)
        heads = self._prepared(heads, batches[x.device])
        batch = batches[self.cache.device]
        if form.lender is None:
            self.cache[:, batch.slots] = cw.moveaxis(heads[:, form.heads :], 0, 1)
        mixed = self._attend(heads[:, : form.heads].to_device(self.cache.device), batch)
        mixed = mixed.to_device(x.device)
        if form.gated:
            mixed = mixed * cw.nn.sigmoid(gates)
        return self.output(cw.reshape(mixed, (count, -1)))

    def _prepared(self, heads: cw.Array, batch: Batch) -> cw.Array:
        """Values pass through the same kernel unchanged, so that one write fills the cache."""
        form, rope, positions = self.form, self.form.rope, cw.reshape(batch.positions, (-1, 1))
        index = cw.arange(heads.shape[1], device=heads.device)[:, None]
        turns = index < form.heads + form.kv_heads
        if self.norms is not None:
            normed = cw.nn.rms_norm(heads, None, self.eps) * self.norms
            heads = normed if form.normed_values else cw.where(turns, normed, heads)
        # To rope, each token is a sequence of its own, so that it reads memory in order.
        width = 2 * self.frequencies.size
        pairs = heads[:, :, None, :width]
        turned = cw.nn.rope(pairs, positions, self.frequencies)[:, :, 0]
        if self.long_frequencies is not None:
            long = cw.broadcast_to(batch.totals[:, None] > rope.short_context, batch.tokens.shape)
            slower = cw.nn.rope(pairs, positions, self.long_frequencies)[:, :, 0]
            turned = cw.where(cw.reshape(long, (-1, 1, 1)), slower, turned)
        if rope.magnitude != 1:
            turned = turned * rope.magnitude
        if width < form.head_width:
            turned = cw.concat([turned, heads[..., width:]], axis=-1)
        heads = cw.where(turns, turned, heads)
        if rope.query_growth:
            spans = cw.astype(positions[..., None] // rope.short_context, cw.float32)
            grown = heads * (1 + rope.query_growth * cw.log1p(spans))
            heads = cw.where(index < form.heads, grown, heads)
        return cw.astype(heads, self.cache.dtype, copy=False)

    def _attend(self, queries: cw.Array, batch: Batch) -> cw.Array:
        form = self.form
        pools = cw.reshape(self.cache, (2 * form.kv_heads, -1, PAGE, form.head_width))
        pools = cw.moveaxis(pools, 0, 1)
        mixed = cw.nn.attention(
            cw.moveaxis(cw.reshape(queries, (*batch.tokens.shape, *queries.shape[1:])), 1, 2),
            pools[:, : form.kv_heads],
            pools[:, form.kv_heads :],
            causal=True,
            scale=form.scale,
            kv_length=batch.lengths,
            pages=batch.pages,
            window=form.window,
            sinks=self.sinks,
        )
        return cw.reshape(cw.moveaxis(mixed, 1, 2), queries.shape)
