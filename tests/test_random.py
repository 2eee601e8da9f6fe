"""Random arrays follow their distributions, and are the same on every device."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats

import crosswire as cw

COUNT = 20_000
UNLIKELY = 1e-3


def splitmix64(seed, count):
    """The generator as published, one word after another in Python's integers."""
    state = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0])
    for _ in range(count):
        z = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
        yield z ^ z >> 31
        state = (state + 0x9E3779B97F4A7C15) % 2**64


def test_the_stream_is_splitmix64_however_it_is_cut(device):
    rng = cw.random.default_rng(5)
    draws = [rng.random(size, dtype=cw.float32) for size in (3, (2, 2), None, 0, 2)]
    expected = [(word >> 40) / 2**24 for word in splitmix64(5, 10)]
    assert cw.concat(draws, axis=None).tolist() == expected


@pytest.mark.parametrize(
    ("low", "high"), [(-3, 4), (0, 2**32), (-(2**62), 2**63), (-(2**63), 2**63)]
)
def test_integers_are_the_words_fraction_of_their_range(low, high, device):
    words, count = list(splitmix64(1, 100)), high - low
    if 2**32 < count < 2**64:
        words = [(a << 64 | b) * count >> 128 for a, b in zip(words[::2], words[1::2], strict=True)]
    else:
        words = [word * count >> 64 for word in words[:50]]
    assert cw.random.default_rng(1).integers(low, high, 50).tolist() == [low + w for w in words]


def test_normal_values_are_normal_independent_and_those_of_the_reference(device):
    x, expected = (
        cw.to_numpy(cw.random.default_rng(2, device=place).standard_normal(COUNT, cw.float32))
        for place in (device, "reference")
    )
    np.testing.assert_allclose(x, expected, atol=1e-5)
    assert stats.kstest(x, "norm").pvalue > UNLIKELY
    assert stats.pearsonr(x[1:], x[:-1]).pvalue > UNLIKELY


def test_half_floats_never_round_up_to_one(device):
    assert float(cw.max(cw.random.default_rng(0).random(COUNT, dtype=cw.bfloat16))) == 255 / 256


def test_categorical_draws_with_the_odds_of_the_softmax(device):
    odds = np.array([0.1, 0.6, 0.3])
    logits = cw.asarray([*np.log(odds) + 50, -np.inf], dtype=cw.float32)
    picks = cw.random.default_rng(3).categorical(cw.broadcast_to(logits, (COUNT, 4)))
    assert stats.chisquare(np.bincount(cw.to_numpy(picks)), odds * COUNT).pvalue > UNLIKELY


def test_each_replay_of_a_jitted_function_advances_the_stream(device):
    traced, eager = cw.random.default_rng(4), cw.random.default_rng(4)
    draw = cw.jit(lambda: traced.random(3, dtype=cw.float32))
    for _ in range(4):
        assert draw().tolist() == eager.random(3, dtype=cw.float32).tolist()


def test_one_stream_goes_on_across_devices_copies_and_pickles(device):
    rng, expected = cw.random.default_rng(6), [word >> 32 for word in splitmix64(6, 2)]
    first = rng.integers(2**32, device="reference")
    assert (first.device, int(first)) == (cw.device("reference"), expected[0])
    for twin in (copy.deepcopy(rng), pickle.loads(pickle.dumps(rng)), rng):
        assert int(twin.integers(2**32)) == expected[1]


def test_threads_that_share_a_generator_never_draw_the_same_numbers(device):
    rng = cw.random.default_rng(7, device=device)
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: int(rng.integers(2**32)), range(200)))
    assert sorted(draws) == sorted(word >> 32 for word in splitmix64(7, 200))


def test_an_impossible_range_or_dtype_is_refused():
    rng = cw.random.default_rng(0, device="reference")
    with pytest.raises(ValueError, match="from 3 to 2"):
        rng.integers(3, 3)
    with pytest.raises(ValueError, match="not all uint8"):
        rng.integers(257, dtype=cw.uint8)
    with pytest.raises(TypeError, match="not int32"):
        rng.random(2, dtype=cw.int32)


def test_a_generator_made_inside_a_jitted_function_starts_afresh_at_each_call(device):
    def draw():
        rng = cw.random.default_rng(3)
        return rng.integers(99, size=3), rng.integers(99, size=3)

    jitted = cw.jit(draw)
    assert repr(jitted()) == repr(jitted()) == repr(draw())


@pytest.mark.parametrize("axis", [1, 2])
def test_categorical_draws_the_same_where_it_works_in_slabs(device, axis, monkeypatch):
    logits = cw.zeros((7, 5, 6), dtype=cw.float32)
    whole = cw.random.default_rng(0).categorical(logits, axis)
    monkeypatch.setattr(cw.random, "SLAB", 64)
    assert cw.random.default_rng(0).categorical(logits, axis).tolist() == whole.tolist()
