"""Neighbouring products and attention, which a replay on the CPU device makes one launch."""

import numpy as np
import pytest

import crosswire as cw

SIDE = 256


@pytest.mark.parametrize("tokens", [1, 3])
def test_a_chain_gives_what_its_kernels_give_one_by_one(sycl, monkeypatch, tokens):
    from crosswire_sycl.device import chain

    if sycl.info.kind != "cpu":
        pytest.skip("needs the CPU device")
    lengths, enqueue, rng = [], chain.enqueue, np.random.default_rng(0)
    monkeypatch.setattr(
        chain, "enqueue", lambda on, links: lengths.append(len(links)) or enqueue(on, links)
    )
    with cw.use(sycl):
        first, second = (
            cw.quant.from_gguf(cw.quant.random_blocks(name, (SIDE, SIDE)), name, (SIDE, SIDE))
            for name in ("Q8_0", "Q4_K")
        )
        keys = cw.asarray(rng.standard_normal((2, 37, 64), np.float32))
        x, out = cw.zeros((2, tokens, SIDE), dtype=cw.float32)

    def layers():
        heads = cw.reshape(cw.quant.linear(cw.quant.linear(x, first), second), (tokens, 4, 64))
        mixed = cw.nn.attention(cw.moveaxis(heads, 0, 1), keys, keys)
        out[...] = cw.quant.linear(cw.reshape(cw.moveaxis(mixed, 0, 1), x.shape), first)

    replayed = cw.jit(layers)
    for _ in range(30):
        x[...] = cw.asarray(rng.standard_normal(x.shape, np.float32), device=sycl)
        replayed()
        got = cw.to_numpy(out).copy()
        layers()
        np.testing.assert_allclose(got, cw.to_numpy(out), atol=1e-5 * np.abs(got).max())
    assert max(lengths) >= 2
