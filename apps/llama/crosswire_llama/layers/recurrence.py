"""The gated delta rule: each token fades its head's matrix, corrects what its key recalls from it,
and reads it by its query.

A matrix is (key_width, value_width). With the decay ``a`` and the rate ``b`` of a token, that is
``S = a * S``, then ``S += outer(k, b * (v - k @ S))``, and the result is ``q @ S``.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import crosswire as cw
from crosswire_llama.batch import Batch

BAND = 16
"""The rows of a matrix that one thread updates for a single token."""
CHUNK = 64
"""The tokens of a prompt that update a matrix together."""
RUN = 8
"""The neighbours in a row that `_invert` loads together. A chunk has whole runs."""


class Tokens(NamedTuple):
    """Arrays of shape (sequences, length, heads, width), and two without the last axis."""

    q: cw.Array
    k: cw.Array
    v: cw.Array
    log_decays: cw.Array
    rates: cw.Array


def advance(states: cw.Array, tokens: Tokens, batch: Batch) -> cw.Array:
    """Each token's result. The sequences' rows of ``states`` are updated."""
    sequences, length, heads, width = tokens.v.shape
    if length > 1:
        return _by_chunks(states, tokens, batch)
    band = math.gcd(BAND, states.shape[2])
    shape = sequences, heads, states.shape[2] // band, width
    recalls, reads = (cw.empty(shape, dtype=cw.float32, device=states.device) for _ in range(2))
    token = Tokens(*[x[:, 0] for x in tokens])
    _step(token, states, batch.state_rows, batch.starts, batch.counts, recalls, reads, band)
    return cw.sum(reads, axis=2)[:, None]


@cw.kernel
def _step(
    token: Any,
    states: Any,
    rows: Any,
    starts: Any,
    counts: Any,
    recalls: Any,
    reads: Any,
    band: int,
) -> None:
    """``recalls`` and ``reads`` get each band's part of the products with the key and the query."""
    sequences, heads, bands, width = reads.shape
    for s, h, b, column in cw.parallel(sequences, heads, bands, width):
        cells, key = states[rows[s], h, :, column], token.k[s, h]
        recalled = sum([cells[b * band + i] * key[b * band + i] for i in range(band)])
        recalls[s, h, b, column] = recalled if starts[s] else 0
    for s, h, b, column in cw.parallel(sequences, heads, bands, width):
        cells, key, decay = (
            states[rows[s], h, :, column],
            token.k[s, h],
            np.exp(token.log_decays[s, h]),
        )
        change = (token.v[s, h, column] - decay * sum(recalls[s, h, :, column])) * token.rates[s, h]
        is_fresh, is_real, read = starts[s] == 0, counts[s] > 0, np.float32(0)
        before = [cells[b * band + i] for i in range(band)]
        for i in range(band):
            cell = decay * (np.float32(0) if is_fresh else before[i]) + change * key[b * band + i]
            read += cell * token.q[s, h, b * band + i]
            if is_real:
                cells[b * band + i] = cell
        reads[s, h, b, column] = read


def _by_chunks(states: cw.Array, tokens: Tokens, batch: Batch) -> cw.Array:
    """In matrix products. What a chunk's tokens do to each other does not depend on the state.

    So all chunks work that out at once, and only two products for each chunk are made in turn.
    """
    sequences, length, heads, width = tokens.v.shape
    size = min(CHUNK, length + -length % RUN)

    def chunked(x: cw.Array) -> cw.Array:
        """Of shape (chunks, sequences, heads, size, width). Padding is zeros, which do nothing."""
        x = cw.where(batch.real[..., None, None], x if x.ndim == 4 else x[..., None], 0.0)
        if length % size:
            x = cw.pad(x, [(0, 0), (0, -length % size), (0, 0), (0, 0)])
        x = cw.reshape(x, (sequences, -1, size, *x.shape[2:]))
        return cw.permute_dims(x, (1, 0, 3, 2, 4))

    q, k, v, log_decays, rates = map(chunked, tokens)
    faded = cw.cumulative_sum(log_decays, axis=-2)
    place = cw.arange(size, dtype=cw.int32, device=states.device)
    between = cw.exp(cw.where(place[:, None] >= place, faded - faded.mT, -math.inf))
    overlaps = rates * between * (k @ k.mT)
    inverse = cw.empty(overlaps.shape, dtype=cw.float32, device=states.device)
    _invert(*(cw.reshape(x, (-1, size, size)) for x in (overlaps, inverse)))
    inverse = inverse * rates.mT
    # A chunk's changes are `wanted - recalling @ state`.
    wanted, recalling = inverse @ v, (inverse * cw.exp(faded.mT)) @ k
    probes = cw.concat([recalling, q * cw.exp(faded)], axis=-2)
    last = faded[..., -1:, :]
    kept, writing = cw.exp(last), (k * cw.exp(last - faded)).mT

    is_continued = batch.starts[:, None, None, None] > 0
    state, changes, reads = cw.where(is_continued, states[batch.state_rows], 0.0), [], []
    for chunk in range(q.shape[0]):
        probed = probes[chunk] @ state
        changes.append(wanted[chunk] - probed[..., :size, :])
        reads.append(probed[..., size:, :])
        state = kept[chunk] * state + writing[chunk] @ changes[-1]
    states[batch.state_rows] = state
    out = cw.stack(reads) + (between * (q @ k.mT)) @ cw.stack(changes)
    return cw.reshape(cw.permute_dims(out, (1, 0, 3, 2, 4)), (sequences, -1, heads, width))[
        :, :length
    ]


@cw.kernel
def _invert(lower: Any, inverse: Any) -> None:
    """Inverts matrices that have ones on the diagonal, ``lower`` below it, and zeros above."""
    count, size, _ = lower.shape
    for m, column in cw.parallel(count, size):
        own = cw.zeros(CHUNK, dtype=cw.float32)
        for i in range(size):
            total = np.float32(i == column)
            # The entries that are not yet found are still zeros.
            for first in range(0, i, RUN):
                total -= sum([lower[m, i, first + j] * own[first + j] for j in range(RUN)])
            inverse[m, i, column] = own[i] = total
