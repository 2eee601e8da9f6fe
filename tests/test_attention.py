"""What `nn.attention` and `nn.rope` accept and refuse. The conformance kit checks their kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crosswire as cw


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@settings(max_examples=25)
@given(
    st.lists(st.integers(1, 3), max_size=2), st.integers(1, 3), st.integers(1, 140), st.booleans()
)
def test_attention_gives_what_pytorch_gives(lead, group, tokens, causal):
    torch = pytest.importorskip("torch")
    q, k, v = noise(*lead, 2 * group, tokens, 8), noise(2, tokens, 8, seed=1), noise(2, tokens, 5)
    ours = cw.nn.attention(*(cw.asarray(x, device="reference") for x in (q, k, v)), causal, 0.3)
    theirs = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.tensor, (q, k, v)), is_causal=causal, scale=0.3, enable_gqa=True
    )
    np.testing.assert_allclose(cw.to_numpy(ours), theirs.numpy(), atol=1e-5, strict=True)


def test_a_long_prompt_needs_no_matrix_of_all_scores(leave_free):
    x = cw.zeros((1, 2048, 64), dtype=cw.float32)
    leave_free(2048**2 * 4 * 3 // 4)
    assert float(cw.min(cw.nn.attention(x, x, x + 1, causal=True))) == pytest.approx(1, 1e-5)


@pytest.mark.parametrize("axis", [0, 1])
def test_sharded_batches_and_heads_give_what_whole_ones_give(axis):
    def layer(x):
        turned = cw.nn.rope(x, [0, 1, 2], np.float32([1, 0.5]))
        return cw.to_numpy(cw.nn.silu(cw.nn.attention(turned, turned, x, causal=True)))

    x = noise(4, 4, 3, 4)
    parts = cw.shard(x, [cw.device(), "reference"], axis, weights=[3, 1])
    np.testing.assert_allclose(layer(parts), layer(cw.asarray(x)), atol=1e-5)


@pytest.mark.parametrize(
    "option", [{"window": 2}, {"softcap": 9}, {"sinks": [0.0]}, {"pages": [[0]]}]
)
def test_a_kernel_for_the_plain_op_is_never_given_an_option_that_it_does_not_know(option):
    x = cw.ones((1, 1, 5, 4), device="reference")

    def calls(**named):
        return [route.call for route in cw.explain(cw.nn.attention, x, x, x, True, **named).routes]

    (plain,) = [call for call in calls() if call.op.name == "attention"]
    assert (len(plain.inputs), set(plain.params)) == (4, {"causal", "scale"})
    names = {call.op.name for call in calls(**option)}
    assert {"attention", "extended_attention"} & names == {"extended_attention"}


def test_a_paged_cache_can_be_sharded_by_heads_alone():
    def attended(x):
        return cw.nn.attention(x, x, x, True, pages=[[1, 0], [0, 1]], window=4, sinks=[1.0, 2.0])

    x, devices = noise(2, 2, 3, 4), [cw.device(), "reference"]
    parts, whole = attended(cw.shard(x, devices, 1)), attended(cw.asarray(x))
    np.testing.assert_allclose(cw.to_numpy(parts), cw.to_numpy(whole), atol=1e-5)
    with pytest.raises(cw.UnsupportedError, match="across sequences or pages"):
        attended(cw.shard(x, devices, 0))


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        ("attention(x[0], x, x)", ValueError, "heads, tokens, width"),
        ("attention(x, x[..., :2], x)", ValueError, "one width"),
        ("attention(x, x, x[:, :2])", ValueError, "same heads and tokens"),
        ("attention(x, x[:2], x[:2])", ValueError, "2 heads of keys among 3"),
        ("attention(x, x, x, kv_length=6)", ValueError, "the 5 keys, not 6"),
        ("attention(x, x, x, kv_length=x[0, 0, 0])", TypeError, "kv_length takes integer"),
        ("attention(x, x, x, mask=x > 0)", ValueError, r"must broadcast to \(3, 5, 5\)"),
        ("attention(x > 0, x, x)", TypeError, "not bool"),
        ("attention(x, x, x, window=2)", ValueError, "needs causal=True"),
        ("attention(x, x, x, True, window=0)", ValueError, "at least 1 key, not 0"),
        ("attention(x, x, x, softcap=0)", ValueError, "finite number above 0"),
        ("attention(x, x, x, sinks=x[0, 0])", ValueError, r"each of 3 heads, not shape \(4,\)"),
        ("attention(x, x, x, sinks=[1, 2, 3])", TypeError, "sinks takes"),
        ("attention(x, x, x, pages=[[0]])", ValueError, "k and v are pools"),
        ("attention(y, y[:0], y[:0], pages=[[0]])", ValueError, "at least one"),
        ("attention(y, y, y, pages=[0])", ValueError, "a row for each of the 1 sequences"),
        ("attention(y, y, y, pages=[[0.0]])", TypeError, "pages takes integer"),
        ("attention(y, y, y, kv_length=11, pages=[[0, 0]])", ValueError, "the 10 keys, not 11"),
        ("rope(x, range(5), [1.0])", ValueError, "each pair of the 4"),
        ("rope(x, range(4), [1.0, 2.0])", ValueError, r"positions of shape \(4,\)"),
    ],
)
def test_operands_that_do_not_fit_are_refused(code, error, message):
    x = cw.ones((3, 5, 4), device="reference")
    with pytest.raises(error, match=message):
        eval(f"cw.nn.{code}", {"cw": cw, "x": x, "y": x[None]})
