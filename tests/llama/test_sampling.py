"""The sampler: each row of a batch is drawn by its own settings, with the right odds."""

import numpy as np
import pytest

import crosswire as cw

pytest.importorskip("crosswire_llama")

from crosswire_llama.engine.sampling import NO_TOKEN, Draw, Sampler, scored
from crosswire_llama.requests import Sampling

VOCABULARY, DRAWS = 300, 2000
TOKENS = [7, 40, 41, 299]
LOGITS = np.full(VOCABULARY, -60, np.float32)
LOGITS[TOKENS] = np.log([1, 4, 2, 3])
ONLY_7_AND_41 = np.int32([1 << 7, 1 << 9])

# The settings, the shifts, the mask, and the odds of the four tokens.
CASES = [
    ({"temperature": 0}, {}, None, [0, 1, 0, 0]),
    ({"temperature": 1e-60}, {}, None, [0, 1, 0, 0]),
    ({"temperature": 0.5}, {}, None, [1, 16, 4, 9]),
    ({"temperature": 1, "top_k": 3}, {}, None, [0, 4, 2, 3]),
    ({"temperature": 1, "top_k": 10**12}, {}, None, [1, 4, 2, 3]),
    ({"temperature": 1, "top_p": 0.6}, {}, None, [0, 4, 0, 3]),
    ({"temperature": 1, "top_p": 0}, {}, None, [0, 1, 0, 0]),
    ({"temperature": 1, "top_k": 2, "top_p": 0.5}, {}, None, [0, 1, 0, 0]),
    ({"temperature": 1}, {7: np.log(5), 299: -100}, None, [5, 4, 2, 0]),
    ({"temperature": 1}, {}, ONLY_7_AND_41, [1, 0, 2, 0]),
    ({"temperature": 0}, {}, ONLY_7_AND_41, [0, 0, 1, 0]),
]


def picks(draws, logits=LOGITS, step=0):
    sampler = Sampler.of(draws, VOCABULARY)
    settings = {name: cw.asarray(x) for name, x in sampler.settings(draws, VOCABULARY).items()}
    logits = cw.asarray(np.broadcast_to(logits, (len(draws), VOCABULARY)).copy())
    pick = cw.jit(sampler.pick, static=True)
    return cw.to_numpy(pick(logits, settings, cw.asarray([step], dtype=cw.int32)))


def draws_of(case, count):
    options, shifts, allowed, _ = case
    return [Draw(Sampling(**options), (i % 3, 5), i // 3, shifts, allowed) for i in range(count)]


def test_the_rows_of_one_batch_are_drawn_with_their_own_odds(device):
    drawn = picks([draw for case in CASES for draw in draws_of(case, DRAWS)])
    for (*_, odds), row in zip(CASES, drawn.reshape(-1, DRAWS), strict=True):
        assert set(row) == {token for token, odd in zip(TOKENS, odds, strict=True) if odd}
        shares = np.divide(odds, sum(odds))
        error = np.bincount(row, minlength=VOCABULARY)[TOKENS] / DRAWS - shares
        assert np.all(abs(error) <= 4 * np.sqrt(shares * (1 - shares) / DRAWS))


def test_a_draw_does_not_depend_on_its_neighbours_or_on_how_far_the_device_runs_ahead():
    plain, few = draws_of(CASES[2], 30), draws_of(CASES[3], 30)
    alone = [*picks(plain), *picks(few)]
    others = [draws_of(case, 1)[0] for case in CASES]
    assert list(picks(others + plain + few)[len(others) :]) == alone
    assert list(picks(plain, step=1)[:-3]) == alone[3:30]


@pytest.mark.parametrize("temperature", [0, 1])
def test_logits_that_are_not_finite_give_no_token_in_their_row_alone(temperature):
    logits = np.tile(LOGITS, (4, 1))
    logits[0, 3], logits[1, 3], logits[2] = np.nan, np.inf, -np.inf
    drawn = picks(draws_of(({"temperature": temperature}, {}, None, None), 4), logits)
    assert list(drawn[:3]) == [NO_TOKEN] * 3 and drawn[3] in TOKENS


def test_a_token_is_scored_beside_the_likeliest():
    tokens, logprobs = scored(cw.asarray(LOGITS[None]), cw.asarray([41], dtype=cw.int32))
    assert cw.to_numpy(tokens)[0, :5].tolist() == [41, 40, 299, 41, 7]
    np.testing.assert_allclose(
        np.exp(cw.to_numpy(logprobs)[0, :5]), [0.2, 0.4, 0.3, 0.2, 0.1], 1e-5
    )
