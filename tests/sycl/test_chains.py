"""Neighbouring kernels, which a replay on the CPU device makes one launch."""

import numpy as np
import pytest

import crosswire as cw

SIDE = 768
"""With which a product is not brief."""


@pytest.fixture
def lengths(sycl, monkeypatch):
    """Those of the chains that are made, on the CPU device."""
    from crosswire_sycl.device import chain

    if sycl.info.kind != "cpu":
        pytest.skip("needs the CPU device")
    seen, enqueue = [], chain.enqueue
    monkeypatch.setattr(
        chain, "enqueue", lambda on, links: seen.append(len(links)) or enqueue(on, links)
    )
    with cw.use(sycl):
        yield seen


def weights(name):
    return cw.quant.from_gguf(cw.quant.random_blocks(name, (SIDE, SIDE)), name, (SIDE, SIDE))


@pytest.mark.parametrize("tokens", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_chain_gives_what_its_kernels_give_one_by_one(lengths, tokens):
    rng, first, second = np.random.default_rng(0), weights("Q8_0"), weights("Q4_K")
    keys = cw.asarray(rng.standard_normal((4, 37, 64), np.float32))
    x, out = cw.zeros((2, tokens, SIDE), dtype=cw.float32)

    def layers():
        heads = cw.reshape(cw.quant.linear(cw.quant.linear(x, first), second), (tokens, -1, 64))
        mixed = cw.nn.attention(cw.moveaxis(heads, 0, 1), keys, keys)
        out[...] = cw.quant.linear(cw.reshape(cw.moveaxis(mixed, 0, 1), x.shape), first)

    replayed = cw.jit(layers)
    for _ in range(30):
        x[...] = cw.asarray(rng.standard_normal(x.shape, np.float32))
        replayed()
        got = cw.to_numpy(out).copy()
        layers()
        np.testing.assert_allclose(got, cw.to_numpy(out), atol=1e-5 * np.abs(got).max())
    assert max(lengths) >= 4


def test_elementwise_links_keep_their_strides_scalars_and_roundings(lengths):
    w, rng = weights("Q8_0"), np.random.default_rng(1)
    x = cw.zeros((1, SIDE), dtype=cw.float32)
    turned, waves = cw.zeros((8, 6, 16), dtype=cw.float32), cw.zeros(96, dtype=cw.complex128)
    product = cw.zeros_like(x)

    @cw.jit
    def replayed():
        product[...] = y = cw.quant.linear(x, w)
        cube = cw.permute_dims(cw.reshape(y, (16, 6, 8)), (2, 1, 0))
        turned[...] = cube[::-1] * 1.1 + 0.3
        waves[...] = cw.astype(y[0, ::8], cw.complex128) * (2 - 3j)

    for _ in range(5):
        x[...] = cw.asarray(rng.standard_normal(x.shape, np.float32))
        replayed()
        y = cw.to_numpy(product)
        np.testing.assert_array_equal(cw.to_numpy(turned), y.reshape(16, 6, 8).T[::-1] * 1.1 + 0.3)
        np.testing.assert_array_equal(cw.to_numpy(waves), y[0, ::8].astype(complex) * (2 - 3j))
    assert max(lengths) >= 3
