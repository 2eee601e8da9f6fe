"""Linear attention by the gated delta rule, whose state has one size for any length of text."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.architectures.config import DeltaRule
from crosswire_llama.batch import Batch, CacheSize
from crosswire_llama.layers.loading import Loader

UNIT_EPS = 1e-6
"""Added to the squared length of a query or a key before it is scaled to length 1."""


def state_arrays(form: DeltaRule, size: CacheSize) -> list[tuple[tuple[int, ...], Any]]:
    """The shapes and dtypes of the convolution's last inputs, and of each head's matrix."""
    recent = size.state_rows, form.taps - 1, form.channels
    matrices = size.state_rows, form.value_heads, form.key_width, form.value_width
    return [(recent, cw.float32), (matrices, cw.float32)]


@cache
def _recurrence(width: int, run: int) -> Callable[..., None]:
    """The kernel for keys of a width, where value head ``h`` has key head ``h // run``, in a cycle.

    Each token fades its head's matrix, corrects what its key recalls, and reads by its query. The
    columns of a matrix do not depend on one another, so each stays in one thread's registers.
    """

    @cw.kernel
    def delta_rule(
        qk: Any,
        v: Any,
        decays: Any,
        rates: Any,
        states: Any,
        rows: Any,
        starts: Any,
        counts: Any,
        out: Any,
    ) -> None:
        keys = qk.shape[2] // 2
        for s, h, column in cw.parallel(v.shape[0], v.shape[2], v.shape[3]):
            row, head = rows[s], h // run % keys
            state = [
                states[row, h, i, column] if starts[s] else np.float32(0) for i in range(width)
            ]
            for t in range(v.shape[1]):
                read: Any = np.float32(0)
                if t < counts[s]:
                    key, decay = qk[s, t, keys + head], decays[s, t, h]
                    recalled = sum([state[i] * key[i] for i in range(width)])
                    change = (v[s, t, h, column] - decay * recalled) * rates[s, t, h]
                    for i in range(width):
                        state[i] = decay * state[i] + change * key[i]
                    read = sum([state[i] * qk[s, t, head, i] for i in range(width)])
                out[s, t, h, column] = read
            if counts[s]:
                for i in range(width):
                    states[row, h, i, column] = state[i]

    return delta_rule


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
        decay = cw.exp(self.log_decay * cw.logaddexp(y[..., -heads:] + self.step_bias, 0.0))
        out = cw.empty(v.shape, dtype=cw.float32, device=x.device)
        recur = _recurrence(form.key_width, 1 if form.tiled else heads // keys)
        recur(unit, v, decay, rate, self.states, batch.state_rows, batch.starts, batch.counts, out)
        gates = cw.reshape(y[..., form.channels : -2 * heads], v.shape)
        gated = self.norm(out * form.key_width**-0.5) * cw.nn.silu(gates)
        return self.output(cw.reshape(gated, (x.shape[0], -1)))

    def _convolved(self, x: cw.Array, batch: Batch) -> cw.Array:
        """It reads the inputs that came before these, and keeps the last for the next pass."""
        length, kept = x.shape[1], self.form.taps - 1
        before = cw.where(batch.starts[:, None, None] > 0, self.recent[batch.state_rows], 0.0)
        inputs = cw.concat([before, x], axis=1)
        last = batch.counts[:, None] + cw.arange(kept, dtype=cw.int32, device=x.device)
        self.recent[batch.state_rows] = cw.take_along_axis(inputs, last[..., None], axis=1)
        terms = [inputs[:, tap : tap + length] * self.taps[tap] for tap in range(kept + 1)]
        return cw.nn.silu(sum(terms[1:], terms[0]))
