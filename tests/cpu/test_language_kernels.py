"""Quantised products and attention: what the conformance kit cannot know of their kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crosswire as cw

# The largest codes against the largest bytes are what would overflow a 16-bit sum.
PRODUCTS = """
    import gguf
    from crosswire.plugin.quant_formats import FORMATS
    rng = np.random.default_rng(0)
    counts = [("Q8_0", 1), ("Q8_0", 31), ("Q5_0", 3), ("Q4_K", 31), ("Q6_K", 3)]
    for name, tokens in [*counts, ("IQ4_XS", 1), ("MXFP4", 1)]:
        data = cw.quant.random_blocks(name, (21, 512))
        scales = data.view(FORMATS[name].block)["scales"].copy()
        data[:3] = [[0xFF], [0x80], [0x7F]]
        data.view(FORMATS[name].block)["scales"] = scales
        x = rng.integers(-127, 128, (tokens, 512)).astype("f")
        x[:, ::32], x[0, :256], x[0, 256:384] = 127, 127, -127
        w = gguf.dequantize(data, gguf.GGMLQuantizationType[name]).astype("d")
        got = cw.quant.linear(cw.asarray(x), cw.quant.from_gguf(data, name, w.shape))
        assert np.all(abs(cw.to_numpy(got) - x @ w.T) <= 1e-6 * (abs(x) @ abs(w.T))), name
"""
ATTENTION = """
    for tokens in 1, 37:
        q, (k, v) = (rng.normal(size=s).astype("e") for s in [(3, tokens, 24), (2, 1, 150, 24)])
        got = cw.nn.attention(cw.asarray(q.astype("f")), cw.asarray(k), cw.asarray(v), causal=True)
        weights = np.tril(np.exp(q.astype("d") @ k.mT / 24**0.5), 150 - tokens)
        right = weights / weights.sum(-1, keepdims=True) @ v
        np.testing.assert_allclose(cw.to_numpy(got), right, atol=2e-6)
"""
OTHER_PROCESSORS = {
    "avx512": ("skylake-avx512", "avx2 fma f16c avx512bw", 64),
    "avx-vnni": ("haswell", "avx2 fma f16c avxvnni", 32),
}


@pytest.mark.parametrize("level", ["native", "avx2", "baseline"])
def test_results_are_right_at_each_level_of_instructions(python, level):
    from crosswire_cpu.device import target

    if level == "avx2" and not target.has("avx2"):
        pytest.skip("this processor has no AVX2")
    python(PRODUCTS + ATTENTION, CROSSWIRE_CPU=level)


@pytest.mark.parametrize("processor", OTHER_PROCESSORS)
def test_products_are_right_with_either_of_avx512_and_vnni_alone(python, processor):
    from crosswire_cpu.device import target

    name, features, width = OTHER_PROCESSORS[processor]
    if not all(map(target.has, features.split())):
        pytest.skip(f"this processor lacks one of {features}")
    listed = ",".join(f"+{feature}" for feature in features.split())
    pretend = f"""
    from crosswire_cpu.device import target
    target.NAME, target.FEATURES, target.VECTOR_BYTES = {name!r}, {listed!r}, {width}
    """
    python(pretend + PRODUCTS)


def test_the_number_of_threads_changes_no_bit(python):
    script = """
        import hashlib
        rng, digest = np.random.default_rng(0), hashlib.sha256()
        noise = lambda *shape: cw.asarray(rng.normal(size=shape).astype("f"))
        w = cw.quant.from_gguf(cw.quant.random_blocks("Q4_K", (300, 512)), "Q4_K", (300, 512))
        for tokens in 1, 200:
            k = noise(2, 3000, 64)
            digest.update(cw.to_numpy(cw.quant.linear(noise(tokens, 512), w)).tobytes())
            digest.update(cw.to_numpy(cw.nn.attention(noise(6, tokens, 64), k, k)).tobytes())
        print(digest.hexdigest())
    """
    assert python(script, CROSSWIRE_THREADS=1) == python(script, CROSSWIRE_THREADS=5)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    tokens=st.sampled_from([2, 13, 25, 97, 530]), rows=st.integers(1, 100), blocks=st.integers(1, 5)
)
def test_a_token_gets_the_same_product_alone_as_among_others(tokens, rows, blocks):
    shape = rows, 32 * blocks
    w = cw.quant.from_gguf(cw.quant.random_blocks("Q5_0", shape), "Q5_0", shape, "cpu")
    x = np.random.default_rng(rows).normal(size=(tokens, shape[1])).astype("f")
    x = cw.asarray(x, device="cpu")
    alone = [cw.to_numpy(cw.quant.linear(x[token], w)) for token in range(tokens)]
    np.testing.assert_array_equal(cw.to_numpy(cw.quant.linear(x, w)), alone)


@pytest.mark.parametrize(("count", "tokens"), [(0, 3), (0, 31), (3, 1), (3, 700)])
def test_a_gate_joins_its_product_and_changes_no_result(count, tokens):
    rng, shape = np.random.default_rng(0), (*[count] * bool(count), 2 * 48, 64)
    w = cw.quant.from_gguf(cw.quant.random_blocks("Q5_0", shape), "Q5_0", shape, "cpu")
    x = cw.asarray(rng.normal(size=(tokens, 1, 64)).astype("f"), device="cpu")
    # One expert gets more picks than a batch holds.
    picks = cw.asarray(rng.choice(3, (tokens, 2), p=[0.2, 0.1, 0.7]), device="cpu")

    def gated(x, picks):
        y = cw.quant.expert_linear(x, w, picks) if count else cw.quant.linear(x, w)
        return cw.nn.silu(y[..., :48]) * y[..., 48:]

    jitted = cw.jit(gated)
    assert len(jitted.plan(x, picks).entries) == 1
    np.testing.assert_array_equal(cw.to_numpy(jitted(x, picks)), cw.to_numpy(gated(x, picks)))
    if count:
        with pytest.raises(IndexError):
            cw.to_numpy(jitted(x, picks + 3))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(group=st.sampled_from([1, 7]), tokens=st.sampled_from([1, 4, 50]), used=st.integers(0, 2100))
def test_attention_reads_just_the_keys_in_use_wherever_they_end(group, tokens, used):
    rng = np.random.default_rng(used)
    q, k, v = (rng.normal(size=s) for s in [(group, tokens, 20), (1, 2100, 20), (1, 2100, 35)])
    weights = np.tril(np.exp(q @ k[:, :used].mT / 20**0.5), used - tokens)
    right = weights / np.maximum(weights.sum(-1, keepdims=True), 1e-99) @ v[:, :used]
    k[:, used:] = v[:, used:] = np.nan
    arrays = [cw.asarray(x, dtype=cw.float32, device="cpu") for x in (q, k, v)]
    got = cw.nn.attention(*arrays, causal=True, kv_length=used)
    np.testing.assert_allclose(cw.to_numpy(got), right, atol=5e-6)


@pytest.mark.parametrize("tokens", [1, 40])
def test_a_nan_in_one_query_spoils_that_row_alone(tokens):
    q, k = np.ones((2, tokens, 16), "f"), cw.ones((1, 200, 16), dtype=cw.float32)
    q[1, -1, 3] = np.nan
    got = cw.to_numpy(cw.nn.attention(cw.asarray(q), k, k))
    np.testing.assert_allclose(got, q * q.mean(-1, keepdims=True), rtol=1e-6)
