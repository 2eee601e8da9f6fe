"""Linear attention by the gated delta rule, whose state has one size for any length of text."""

from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.architectures.config import DeltaRule
from crosswire_llama.batch import Batch, CacheSize
from crosswire_llama.layers.loading import Loader
from crosswire_llama.layers.recurrence import Tokens, advance

UNIT_EPS = 1e-6
"""Added to the squared length of a query or a key before it is scaled to length 1."""


def state_arrays(form: DeltaRule, size: CacheSize) -> list[tuple[tuple[int, ...], Any]]:
    """The shapes and dtypes of the convolution's last inputs, and of each head's matrix."""
    recent = size.state_rows, form.taps - 1, form.channels
    matrices = size.state_rows, form.value_heads, form.key_width, form.value_width
    return [(recent, cw.float32), (matrices, cw.float32)]


class DeltaRuleLayer:
    """``recent`` and ``states`` are the arrays that `state_arrays` describes."""

    def __init__(self, form: DeltaRule, load: Loader, recent: cw.Array, states: cw.Array) -> None:
        self.form, self.recent, self.states = form, recent, states
        self.project = load.linear("attn_qkv", "attn_gate", "ssm_beta", "ssm_alpha")
        self.taps = load.array(np.ascontiguousarray(load.floats("ssm_conv1d").T))
        self.step_bias, self.log_decay = load.vector("ssm_dt.bias"), load.vector("ssm_a")
        self.norm, self.output = load.norm("ssm_norm"), load.linear("ssm_out")

    def __call__(self, x: cw.Array, batches: dict[cw.Device, Batch]) -> cw.Array:
        form, batch = self.form, batches[x.device]
        lead, heads, keys = batch.tokens.shape, form.value_heads, form.key_heads
        y = cw.reshape(self.project(x), (*lead, -1))
        mixed = self._convolved(y[..., : form.channels], batch)
        qk = cw.reshape(mixed[..., : 2 * keys * form.key_width], (*lead, 2 * keys, -1))
        # Both have length 1, and the queries are then divided by the root of their width.
        unit = cw.nn.rms_norm(qk, None, UNIT_EPS / form.key_width) * form.key_width**-0.5
        v = cw.reshape(mixed[..., 2 * keys * form.key_width :], (*lead, heads, -1))
        rate = cw.nn.sigmoid(y[..., -2 * heads : -heads])
        log_decay = self.log_decay * cw.logaddexp(y[..., -heads:] + self.step_bias, 0.0)
        q, k = (self._for_each_head(unit[:, :, first : first + keys]) for first in (0, keys))
        out = advance(self.states, Tokens(q, k, v, log_decay, rate), batch)
        gates = cw.reshape(y[..., form.channels : -2 * heads], v.shape)
        gated = self.norm(out * form.key_width**-0.5) * cw.nn.silu(gates)
        return self.output(cw.reshape(gated, (x.shape[0], -1)))

    def _for_each_head(self, x: cw.Array) -> cw.Array:
        """Heads of values share those of queries or keys, in runs, or else in a cycle."""
        *lead, keys, width = x.shape
        each = self.form.value_heads // keys
        x, shape = (
            (x[:, :, None], (each, keys)) if self.form.tiled else (x[:, :, :, None], (keys, each))
        )
        return cw.reshape(cw.broadcast_to(x, (*lead, *shape, width)), (*lead, -1, width))

    def _convolved(self, x: cw.Array, batch: Batch) -> cw.Array:
        """It reads the inputs that came before these, and keeps the last for the next pass."""
        length, kept = x.shape[1], self.form.taps - 1
        before = cw.where(batch.starts[:, None, None] > 0, self.recent[batch.state_rows], 0.0)
        inputs = cw.concat([before, x], axis=1)
        last = batch.counts[:, None] + cw.arange(kept, dtype=cw.int32, device=x.device)
        self.recent[batch.state_rows] = cw.take_along_axis(inputs, last[..., None], axis=1)
        terms = [inputs[:, tap : tap + length] * self.taps[tap] for tap in range(kept + 1)]
        return cw.nn.silu(sum(terms[1:], terms[0]))
