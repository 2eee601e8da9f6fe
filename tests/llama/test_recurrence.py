"""The gated delta rule, against its definition in float64, one token at a time."""

import numpy as np
import pytest

import crosswire as cw
from crosswire_llama.batch import Batch, Chunk
from crosswire_llama.layers.recurrence import Tokens, advance


@pytest.mark.parametrize("length", [1, 70])
def test_each_sequence_continues_its_own_state_and_padding_changes_none(device, length):
    rng, counts = np.random.default_rng(0), [length, length - length // 3, 0]
    q, k, v = rng.normal(size=(3, 3, length, 2, 32)) / 32**0.5
    log_decays, rates = rng.random((2, 3, length, 2))
    log_decays *= [-0.02, -30]
    states = rng.normal(size=(4, 2, 32, 32))
    states[1] = np.nan  # The second sequence starts afresh there.
    chunks = [
        Chunk([0] * n, *how)
        for n, how in zip(counts, [(9, [], 3), (0, [], 1), (9, [], 2)], strict=True)
    ]
    ours, *tokens = (
        cw.asarray(x, dtype=cw.float32, device=device) for x in (states, q, k, v, log_decays, rates)
    )
    out = cw.to_numpy(advance(ours, Tokens(*tokens), Batch.of(chunks, device, (3, length), 1)))

    states[1] = 0
    for s, h in np.ndindex(3, 2):
        state = states[chunks[s].state_row, h]
        for t in range(counts[s]):
            at = s, t, h
            state *= np.exp(log_decays[at])
            state += np.outer(k[at], rates[at] * (v[at] - k[at] @ state))
            np.testing.assert_allclose(out[at], q[at] @ state, atol=1e-5)
    np.testing.assert_allclose(cw.to_numpy(ours), states, atol=1e-5)
    assert np.isfinite(out).all()
