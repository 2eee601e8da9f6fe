"""Hopper's pipeline for attention, on cases of the conformance kit: its oracle is NumPy."""

from dataclasses import replace

import numpy as np
import pytest

import crosswire as cw
from crosswire import testing
from crosswire.plugin import Device
from crosswire.plugin.dtypes import bfloat16, bool_, float16, float32, int32
from crosswire.testing.families.attention import _attention, _extended
from crosswire.testing.samples import Sample


@pytest.fixture
def hopper(card, monkeypatch):
    """On it the pipeline takes every call that it can, however small."""
    if card.info.architecture != "sm_90":
        pytest.skip("needs an H100 or an H200")
    monkeypatch.setattr("crosswire_cuda.nn.plans._is_worthwhile", lambda call: True)
    return Device(card.runtime, card.index, card.info)


@pytest.fixture
def few_units(hopper):
    """Each of its three blocks takes many tiles, even of a small call."""
    return Device(hopper.runtime, hopper.index, replace(hopper.info, compute_units=3))


def assert_passes(case, device, name="pipelined", optional=", split keys"):
    outcome = testing.check(case, device)
    assert outcome.status == "passed", str(outcome)
    names = {r.kernel and r.kernel.name for r in outcome.routes if r.call.op.name == case.op}
    assert {found.removesuffix(optional) for found in names} == {f"attention, {name}"}


# The sizes are heads, key heads, tokens, keys, the keys in use, and the width.


@pytest.mark.parametrize("width", [8, 40, 64, 80, 96, 128, 160, 192, 256])
def test_each_width_is_right(few_units, width):
    dtype = bfloat16 if width % 32 else float16
    for causal in False, True:
        assert_passes(_attention((4, 2, 333, 700, 601, width), dtype, causal), few_units)


@pytest.mark.parametrize(("width", "v_width"), [(192, 128), (64, 256)])
def test_values_may_have_another_width(few_units, width, v_width):
    values = Sample(float16, (2, 300, v_width))
    assert_passes(_attention((4, 2, 200, 300, 290, width), float16, v=values), few_units)


@pytest.mark.parametrize("grouped", [1, 3, 7, 12, 71])
def test_any_number_of_heads_share_their_keys(few_units, grouped):
    for tokens in 1, 5, 130:
        case = _attention((2 * grouped, 2, tokens, 300, 257, 128), float16, batch=(2,))
        assert_passes(case, few_units)


def test_each_sequence_has_its_own_length(few_units):
    """Tokens before the first key see nothing."""
    lengths = Sample(int32, (6,), [500, 0, 1, 128, 129, -3])
    for causal in False, True:
        case = _attention((2, 1, 200, 500, 500, 64), float16, causal, batch=(6,), length=lengths)
        assert_passes(case, few_units)


@pytest.mark.parametrize("tokens", [2, 100])
def test_blocks_share_a_long_context_whatever_its_length(hopper, tokens):
    for used in 0, 1, 700, 5000:
        case = _attention((8, 2, tokens, 5000, used, 128), float16)
        assert_passes(case, hopper, "pipelined, split keys", optional="")


@pytest.mark.parametrize("layout", ["broadcast", "offset"])
def test_views_are_right(few_units, layout):
    case = _attention((2, 2, 200, 300, 250, 64), float16, layout=layout, batch=(2,))
    assert_passes(case, few_units)


@pytest.mark.parametrize("mask", [bool_, float16, float32])
def test_masks_hide_keys(few_units, mask):
    """The copy engine brings those whose strides and whose length are aligned."""
    # The first sequence sees nothing.
    shown = "(rng.random(shape) < 0.5) & (np.arange(2) > 0)[:, None, None, None]"
    values = shown if mask == bool_ else f"np.where({shown}, rng.normal(size=shape), -np.inf)"
    for shape in (2, 4, 150, 301), (2, 1, 1, 301), (2, 1, 150, 304), (2, 4, 150, 304):
        given = Sample(mask, shape, values)
        for used, causal in (277, True), (288, False):
            sizes = 4, 2, 150, shape[3], used, 64
            assert_passes(_attention(sizes, float16, causal, batch=(2,), mask=given), few_units)


@pytest.mark.parametrize(
    ("width", "page_size"), [(64, 64), (96, 16), (128, 64), (160, 64), (256, 256), (512, 64)]
)
def test_pages_and_windows_hide_what_lies_outside_them(few_units, width, page_size):
    lengths = [700, 0, 150, 151, 64, 320, 1]
    for options in {}, {"window": 130}, {"causal": False}:
        assert_passes(
            _extended((4, 2, 150, width), lengths, float16, page_size, **options), few_units
        )


@pytest.mark.parametrize("dtype", [float16, bfloat16, float32])
@pytest.mark.parametrize("width", [64, 256])
def test_a_window_takes_a_cap_and_sinks(few_units, dtype, width):
    options = {"window": 128, "softcap": 3.0, "sinks": Sample(dtype, (4,), [-np.inf, 0, 4, 200])}
    case = _extended((4, 2, 200, width), [700, 327, 328, 90], dtype, **options)
    assert_passes(case, few_units, "pipelined" + " in planes" * (dtype == float32))


@pytest.mark.parametrize("dtype", [float16, bfloat16])
def test_the_join_of_paged_shares_adds_the_sinks_once(hopper, dtype):
    sinks = Sample(float32, (4,), [-np.inf, 0, 8, 200])
    case = _extended((4, 1, 20, 128), [3000, 5, 0], dtype, 64, sinks=sinks)
    assert_passes(case, hopper, "pipelined, split keys", optional="")


@pytest.mark.parametrize(("tokens", "count"), [(1, 2), (1, 300), (20, 33)])
def test_shares_are_dealt_out_to_the_long_sequences(hopper, tokens, count):
    lengths = [1100, 0, *np.random.default_rng(0).integers(0, 300, count).tolist(), 700]
    case = _extended((4, 1, tokens, 64), lengths, float16, 64, sinks=Sample(float32, (4,)))
    assert_passes(case, hopper, "pipelined, split keys", optional="")


@pytest.mark.parametrize("width", [130, 256])
def test_short_float32_sequences_are_split_into_planes_as_they_are_read(hopper, width):
    for causal, layout in (False, "padded"), (True, "dense"):
        case = _attention((4, 2, 150, 100, 70, width), float32, causal, layout)
        assert_passes(case, hopper, "in planes")
    case = _extended((4, 2, 40, width), [140, 3], float32, 16, window=99, softcap=2.0)
    assert_passes(case, hopper, "in planes")


@pytest.mark.parametrize("size", [30, 2.0**40])
def test_large_scores_do_not_overflow(few_units, size):
    """Whole numbers make the scores exact. The last keys, which come first, are the smallest."""
    q = Sample(bfloat16, (2, 200, 64), f"rng.integers(-2, 3, shape) * {size}")
    k = Sample(bfloat16, (2, 600, 64), "rng.integers(-2, 3, shape) * (6 - np.c_[:600] // 100)")
    assert_passes(_attention((2, 2, 200, 600, 600, 64), bfloat16, q=q, k=k), few_units)


@pytest.mark.parametrize("width", [21, 64, 80, 96, 128, 160, 200, 256])
def test_float32_keeps_its_precision_in_planes(few_units, width):
    for causal, layout in (False, "padded"), (True, "dense"):
        case = _attention((4, 2, 233, 700, 601, width), float32, causal, layout)
        assert_passes(case, few_units, "pipelined in planes")


@pytest.mark.parametrize(("width", "layout"), [(100, "dense"), (64, "padded"), (7, "reversed")])
def test_odd_widths_and_strides_are_copied_first(few_units, width, layout):
    case = _attention((4, 2, 233, 700, 601, width), float16, layout=layout, batch=(2,))
    assert_passes(case, few_units, "pipelined in planes")


def test_the_greatest_bfloat16_value_does_not_overflow_its_sum(few_units):
    v = Sample(bfloat16, (2, 600, 64), "np.where(np.c_[:600] == 9, 3e38, rng.normal(size=shape))")
    assert_passes(_attention((2, 2, 200, 600, 600, 64), bfloat16, v=v), few_units)


def test_planes_take_a_16_bit_cache_a_mask_and_shares(hopper):
    q, mask = Sample(float32, (2, 100, 64)), Sample(float32, (100, 3000))
    case = _attention((2, 1, 100, 3000, 2900, 64), float16, q=q, mask=mask)
    assert_passes(case, hopper, "pipelined in planes, split keys", optional="")


def attended(device, *operands):
    return cw.to_numpy(cw.nn.attention(*[cw.asarray(x, device=device) for x in operands]))


def test_a_long_mean_in_planes_does_not_drift(few_units):
    q, k = np.random.default_rng(0).normal(size=(2, 1, 2**15, 64)).astype(np.float32)
    mixed = attended(few_units, q[:, :384], k, np.full_like(k, 1.2345678))
    np.testing.assert_allclose(mixed, 1.2345678, rtol=1e-5)


def test_planes_keep_infinities_and_extremes(hopper):
    q, k, v = np.random.default_rng(0).normal(size=(3, 1, 200, 64)).astype(np.float32)
    q[..., 0], k[0, 7, 0] = 1, -np.inf
    v[0, 9, :4] = np.inf, -np.inf, np.nan, 3.4e38
    v[..., 4] = 1e-25
    mixed, right = attended(hopper, q, k, v), attended("reference", q, k, v)
    np.testing.assert_allclose(mixed[..., :5], right[..., :5], rtol=1e-5)
    np.testing.assert_allclose(mixed[..., 5:], right[..., 5:], atol=2e-6)


def test_a_bad_query_spoils_only_its_own_row(hopper):
    q, k, v = np.random.default_rng(0).normal(size=(3, 2, 300, 64)).astype(np.float16)
    clean = attended(hopper, q, k, v)
    q[0, 5, 0], q[1, 200, 3] = np.nan, np.inf
    clean[0, 5] = clean[1, 200] = np.nan
    np.testing.assert_array_equal(attended(hopper, q, k, v), clean)


def test_a_replay_follows_its_length_and_repeats_its_bits(hopper):
    qkv = np.random.default_rng(0).normal(size=(9, 700, 3, 8, 64)).astype(np.float16)

    def attend(qkv, length):
        q, k, v = cw.unstack(cw.permute_dims(qkv, (2, 0, 3, 1, 4)))
        return cw.nn.attention(q * 2, k, v, causal=True, kv_length=length) + 1

    jitted, qkv, length = (
        cw.jit(attend),
        cw.asarray(qkv, device=hopper),
        cw.asarray(0, device=hopper),
    )
    for used in [700, 300] * 5:
        length[...] = used
        assert cw.all(jitted(qkv, length) == attend(qkv, length))
