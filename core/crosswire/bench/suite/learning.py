"""Programs that run and train neural networks."""

from typing import Any

import numpy as np

from crosswire.bench.suite.program import Draw, program


@program(
    lambda r, n, c, side: [r.normal(n, c, side, side) + 1, r.normal(c, 1, 1), r.normal(c, 1, 1)],
    gpu=(64, 64, 56),
    cpu=(40, 64, 56),
    tiny=(3, 5, 7),
)
def batch_norm(xp: Any, x: Any, gain: Any, bias: Any) -> Any:
    mean = xp.mean(x, axis=(0, 2, 3), keepdims=True)
    variance = xp.var(x, axis=(0, 2, 3), keepdims=True)
    return xp.maximum((x - mean) / xp.sqrt(variance + 1e-5) * gain + bias, 0.0)


@program(
    lambda r, bags, size, width, rows: [r.indices(bags, size, below=rows), r.normal(rows, width)],
    gpu=(16_384, 40, 64, 100_000),
    cpu=(4096, 40, 64, 100_000),
    tiny=(5, 3, 7, 11),
    part=(np.s_[::31],),
)
def embedding_bags(xp: Any, bags: Any, table: Any) -> Any:
    return xp.sum(table[bags], axis=1)


def _encoder(r: Draw, batch: int, tokens: int, width: int) -> list[Any]:
    inputs = [r.normal(batch, tokens, width)]
    for rows, columns in [(1, 3), (1, 1), (1, 4), (4, 1)] * 4:
        inputs += [r.weights(rows * width, columns * width), r.normal(columns * width, scale=0.1)]
    return inputs


@program(
    _encoder,
    gpu=(32, 512, 512),
    cpu=(2, 128, 256),
    tiny=(2, 5, 16),
    part=(np.s_[-1:],),
    float16_on_gpu=True,
)
def encoder(xp: Any, x: Any, *parameters: Any) -> Any:
    batch, tokens, width = x.shape
    for layer in range(4):
        qkv, b0, out, b1, up, b2, down, b3 = parameters[8 * layer : 8 * layer + 8]
        heads = xp.reshape(x @ qkv + b0, (batch, tokens, 3, 8, width // 8))
        heads = xp.permute_dims(heads, (2, 0, 3, 1, 4))
        mixed = xp.permute_dims(xp.nn.attention(heads[0], heads[1], heads[2]), (0, 2, 1, 3))
        x = xp.nn.layer_norm(x + xp.reshape(mixed, x.shape) @ out + b1)
        h = x @ up + b2
        h = 0.5 * h * (1 + xp.tanh(0.7978846 * (h + 0.044715 * h * h * h)))
        x = xp.nn.layer_norm(x + h @ down + b3)
    return x


def _heads(r: Draw, *shape: int) -> list[Any]:
    return [r.normal(1, *shape) for _ in "qkv"]


_LAST_QUERIES = np.s_[:, -2:, -200:], np.s_[:, -2:], np.s_[:, -2:]


@program(
    _heads,
    gpu=(32, 8192, 128),
    cpu=(4, 1024, 128),
    tiny=(3, 7, 8),
    part=_LAST_QUERIES,
    float16_on_gpu=True,
)
def causal_attention(xp: Any, q: Any, k: Any, v: Any) -> Any:
    return xp.nn.attention(q, k, v, causal=True)


@program(_heads, gpu=(96, 1024, 64), cpu=(12, 512, 64), tiny=(3, 7, 8), part=_LAST_QUERIES)
def full_attention(xp: Any, q: Any, k: Any, v: Any) -> Any:
    return xp.nn.attention(q, k, v)


def _optimiser(r: Draw, layers: int, width: int) -> list[Any]:
    shapes = [(width, width), (width,), (width, 2 * width), (2 * width,)] * layers
    return [
        x
        for s in shapes
        for x in (r.normal(*s, scale=0.02), r.normal(*s), r.normal(*s), r.uniform(*s, low=0.1))
    ]


@program(_optimiser, gpu=(6, 512), cpu=(6, 384), tiny=(1, 3))
def adam_step(xp: Any, *state: Any) -> Any:
    norm = xp.sqrt(sum([xp.sum(gradient**2) for gradient in state[1::4]]))
    scale, updated = xp.minimum(100 / norm, 1.0), []
    for i in range(0, len(state), 4):
        weight, gradient, first, second = state[i : i + 4]
        first = 0.9 * first + 0.1 * scale * gradient
        second = 0.999 * second + 0.001 * (scale * gradient) ** 2
        updated += [weight - 0.01 * first / (xp.sqrt(second) + 1e-8), first, second]
    return tuple(updated)


@program(
    lambda r, n, k: [r.normal(n, k, scale=2), r.indices(n, 1, below=k), np.arange(k)],
    gpu=(1024, 32_000),
    cpu=(128, 32_000),
    tiny=(5, 13),
    part=(np.s_[::31],) * 2,
)
def cross_entropy(xp: Any, logits: Any, labels: Any, classes: Any) -> Any:
    shifted = logits - xp.max(logits, axis=1, keepdims=True)
    log_shares = shifted - xp.log(xp.sum(xp.exp(shifted), axis=1, keepdims=True))
    loss = -xp.take_along_axis(log_shares, labels, axis=1)
    return loss, xp.exp(log_shares) - xp.astype(classes == labels, logits.dtype)


def _sequences(r: Draw, batch: int, steps: int, n: int) -> list[Any]:
    return [r.normal(batch, steps, n), r.weights(2 * n, 4 * n), r.normal(4 * n)]


@program(_sequences, gpu=(512, 8, 256), cpu=(128, 8, 256), tiny=(3, 2, 5), part=(np.s_[::7],))
def lstm(xp: Any, x: Any, weight: Any, bias: Any) -> Any:
    n, outputs = x.shape[2], []
    hidden = cell = xp.zeros_like(x[:, 0])
    for step in range(x.shape[1]):
        z = xp.concat([x[:, step], hidden], axis=1) @ weight + bias
        gates = 1 / (1 + xp.exp(-z[:, : 3 * n]))
        cell = gates[:, :n] * cell + gates[:, n : 2 * n] * xp.tanh(z[:, 3 * n :])
        hidden = gates[:, 2 * n :] * xp.tanh(cell)
        outputs.append(hidden)
    return xp.stack(outputs, axis=1), cell


PROGRAMS = (
    batch_norm,
    embedding_bags,
    encoder,
    causal_attention,
    full_attention,
    adam_step,
    cross_entropy,
    lstm,
)
