"""Attention and quantised products at the sizes where a card cuts them among its blocks."""

from dataclasses import replace

import numpy as np
import pytest

import crosswire as cw
from crosswire import testing
from crosswire.plugin import Device
from crosswire.testing.families.quant import _layer

slow = pytest.mark.slow


def error(result, expected):
    return np.linalg.norm(cw.to_numpy(result) - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("tokens", [1, 300, *[pytest.param(n, marks=slow) for n in (3, 7, 40)]])
def test_a_jitted_network_is_right_and_repeats_its_bits(card, tokens):
    rng, width, hidden = np.random.default_rng(tokens), 1024, 2816
    up, down = (
        cw.quant.from_gguf(cw.quant.random_blocks(format, shape), format, shape)
        for format, shape in [("Q4_K", (2 * hidden, width)), ("Q6_K", (width, hidden))]
    )
    x, norm = (rng.normal(size=shape).astype(np.float32) for shape in [(tokens, width), width])

    @cw.jit
    def network(x, norm):
        both = cw.quant.linear(cw.nn.rms_norm(x, norm), up)
        return x + cw.quant.linear(cw.nn.silu(both[:, :hidden]) * both[:, hidden:], down)

    normed = x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-5) * norm
    gates, values = np.split(normed @ cw.to_numpy(up.dequantize(cw.float64)).T, 2, axis=1)
    added = gates / (1 + np.exp(-gates)) * values @ cw.to_numpy(down.dequantize()).T
    given = cw.asarray(x), cw.asarray(norm)
    first = network(*given)
    assert error(first - given[0], added) < 0.02
    assert all(cw.all(network(*given) == first) for _ in range(20))


def test_weights_that_are_widened_in_panels_take_in_a_layer(card, monkeypatch):
    from crosswire_cuda import quant

    if quant.generation(card) < quant.AMPERE:
        pytest.skip("needs bfloat16")
    monkeypatch.setattr(quant, "HOPPER", 0)
    monkeypatch.setattr(quant.widen, "PANEL_BYTES", 1 << 18)
    case = _layer("Q5_0", (150, 1400, 576), normed=True, gated=True, added=True)
    outcome = testing.check(case, Device(card.runtime, card.index, card.info))
    assert outcome.status == "passed", str(outcome)
    assert "widened for cuBLAS" in [route.kernel.name for route in outcome.routes if route.kernel]


def test_a_product_ends_where_only_some_of_its_blocks_are_resident(card):
    """As under an MPS limit: the card is said to have four times its multiprocessors."""
    info = replace(card.info, compute_units=4 * card.info.compute_units)
    # With tiles for a little over half of them, blocks share tiles and so wait for each other.
    shape = 128 * (info.compute_units * 3 // 5), 1024
    x = np.random.default_rng(0).normal(size=(100, 1024)).astype(np.float32)
    with cw.use(Device(card.runtime, card.index, info)):
        weights = cw.quant.from_gguf(cw.quant.random_blocks("Q8_0", shape), "Q8_0", shape)
        expected = x @ cw.to_numpy(weights.dequantize()).T
        assert error(cw.quant.linear(cw.asarray(x), weights), expected) < 0.02


@pytest.mark.parametrize("tokens", [1, 200])
def test_masked_attention_on_tensor_cores_is_right_and_repeats_its_bits(card, tokens):
    rng, length = np.random.default_rng(tokens), 3001
    shapes = (2, 6, tokens, 64), (2, 2, 4096, 64), (2, 2, 4096, 64)
    q, k, v = (rng.normal(size=shape).astype(np.float16) for shape in shapes)
    mask = rng.random((6, tokens, 4096)) < 0.5
    mask[1] = False

    keys, values = (x[:, :, :length].astype(np.float64).repeat(3, axis=1) for x in (k, v))
    weights = np.exp(q @ keys.mT / 8) * mask[..., :length]
    expected = weights @ values / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
    given = [cw.asarray(x) for x in (q, k, v)]
    first, *others = (cw.nn.attention(*given, mask=mask, kv_length=length) for _ in range(5))
    assert error(first, expected) < 1e-3
    assert not cw.any(first[:, 1])
    assert all(cw.all(other == first) for other in others)
