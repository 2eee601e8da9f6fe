"""The engine's bookkeeping, with a stand-in for the network whose cache holds token numbers."""

import multiprocessing
import random
import threading
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("crosswire_llama")

from crosswire_llama import ModelError
from crosswire_llama.batch import PAGE, CacheSize
from crosswire_llama.engine import Engine, TokenStream, loop
from crosswire_llama.requests import Request, Sampling, Token

VOCABULARY, CONTEXT, STOP = 50, 640, 0


def following(tokens):
    return zlib.crc32(np.array(tokens, np.int32)) % VOCABULARY


def answer(prompt, most, stops=()):
    tokens = list(prompt)
    while len(tokens) < min(len(prompt) + most, CONTEXT + 1) and following(tokens) not in stops:
        tokens.append(following(tokens))
    return tokens[len(prompt) :]


class Hashing:
    """Picks each token from all that a sequence's pages hold, so a wrong page changes it."""

    def __init__(self, pages):
        self.cache, self.batches = np.full((pages, PAGE), -1), []
        self.before = lambda: None

    def start(self, chunks, draws, steps):
        self.before()
        self.batches.append([len(chunk.tokens) for chunk in chunks])
        rows = [(list(c.tokens), c.start, [*c.pages, 0, 0, 0], []) for c in chunks]
        for step in range(steps):
            for tokens, start, pages, picks in rows:
                new = [picks[-1].id] if step else tokens
                for position, token in enumerate(new, start + step):
                    self.cache[pages[position // PAGE], position % PAGE] = token
                picks.append(Token(following(self.cache[pages].ravel()[: position + 1])))
        return lambda: [row[3] for row in rows] if draws else []


def engine_of(pages=40, parallel=8, on_gpus=True, recurrent=False):
    network = SimpleNamespace(
        config=SimpleNamespace(vocabulary=VOCABULARY, short_context=0), recurrent=recurrent
    )
    engine = Engine(network, CacheSize(pages + 1, parallel + 1), CONTEXT, on_gpus)
    engine._passes = Hashing(pages + 1)
    return engine


def streams(engine, prompts, most):
    replies = [TokenStream(engine, prompt, Sampling(most)) for prompt in prompts]
    TokenStream.start(*replies)
    return replies


@pytest.mark.parametrize("seed", range(12))
def test_every_answer_is_whole_whatever_shares_a_cache_that_is_too_small(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(loop, "MOST_STEPS", rng.choice([1, 7, 128]))
    engine = engine_of(rng.choice([10, 13]), rng.choice([3, 16]), seed % 2, seed % 6 == 5)
    starts = [rng.choices(range(VOCABULARY), k=CONTEXT) for _ in range(3)]
    cases = []
    for _ in range(24):
        prompt = rng.choice(starts)[: rng.choice([1, 2, 63, 64, 65, 129, 200, 513, CONTEXT])]
        cases.append((prompt, rng.choice([0, 1, 70, 300, 300]), rng.choice([(), (), {STOP}])))
    replies = [TokenStream(engine, prompt, Sampling(most), stops) for prompt, most, stops in cases]
    TokenStream.start(*replies)
    for reply in replies[:4]:
        reply.cancel()
    assert [list(reply) for reply in replies[4:]] == [answer(*case) for case in cases[4:]]
    engine.close()
    figures = engine.statistics()
    assert (figures.running, figures.waiting, figures.pages_used) == (0, 0, 0)


def test_replies_that_outgrow_the_cache_take_turns():
    engine, prompts = engine_of(pages=10), [[1], [2], [3]]
    assert [*map(list, streams(engine, prompts, 500))] == [answer(p, 500) for p in prompts]
    figures = engine.statistics()
    assert figures.preemptions and (figures.prompt_tokens, figures.generated_tokens) == (3, 1500)


@pytest.mark.parametrize("recurrent", [False, True])
def test_whole_pages_of_a_shared_start_are_read_once_unless_the_model_is_recurrent(recurrent):
    engine, start = engine_of(recurrent=recurrent), [1, 2, 3] * 50
    replies = streams(engine, [[*start, 4], [*start, 5], [9, *start]], 60)
    first, *_ = map(list, replies)
    list(later := TokenStream(engine, [*start, 4, *first, 6], Sampling(1)))
    reused = [reply.request.reused for reply in (*replies, later)]
    assert reused == ([0] * 4 if recurrent else [0, 2 * PAGE, 0, 3 * PAGE])


def test_decoding_goes_on_between_the_chunks_of_a_long_prompt(monkeypatch):
    monkeypatch.setattr(loop, "LONGEST_STALL", 0)
    engine = engine_of(on_gpus=False)
    for reply in streams(engine, [[1], [2] * 600], 3):
        list(reply)
    assert engine._passes.batches[:4] == [[512], [1], [88], [1, 1]]


def test_a_cancelled_request_gives_its_pages_back_after_the_current_pass():
    engine, updates, ended = engine_of(), [], threading.Event()
    request = Request(
        [1] * 200, Sampling(400), lambda u: (updates.append(u), u.end and ended.set())
    )
    engine._passes.before = lambda: engine.cancel(request)
    engine.submit(request)
    assert ended.wait(30) and updates[-1].end == "cancelled"
    assert engine.statistics().pages_used == 0 and len(engine._passes.batches) <= 2


def test_a_failing_constraint_ends_its_own_request_and_a_failing_pass_leaves_the_engine_usable():
    engine = engine_of()
    good, bad = (TokenStream(engine, [1, 2], Sampling(9)) for _ in range(2))
    bad.request.constraint = SimpleNamespace(allowed=lambda: np.int32([-1]), accept=lambda t: 1 / 0)
    TokenStream.start(bad, good)
    assert list(good) == answer([1, 2], 9)
    with pytest.raises(ZeroDivisionError):
        list(bad)
    engine._passes.before = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        list(TokenStream(engine, [3] * 200, Sampling(9)))
    engine._passes.before = lambda: None
    assert list(TokenStream(engine, [3] * 200, Sampling(9))) == answer([3] * 200, 9)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_can_use_an_engine_whose_thread_was_running():
    engine = engine_of()

    def check():
        assert list(TokenStream(engine, [1, 2], Sampling(9))) == answer([1, 2], 9)

    check()
    (child := multiprocessing.get_context("fork").Process(target=check, daemon=True)).start()
    child.join(30)
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([], {}, "the prompt is empty"),
        ([1] * 641, {}, "641 tokens, beyond the context of 640"),
        ([1, -1], {}, "token -1 is not among the model's 50"),
        ([1], {"logit_bias": {50: 1}}, "token 50 is not among"),
        ([1], {"temperature": float("nan")}, "temperature must be a number of 0 or more"),
        ([1], {"max_tokens": 1.5}, "max_tokens must be an integer"),
    ],
)
def test_a_bad_request_is_refused_at_the_call(prompt, settings, message):
    with pytest.raises(ModelError, match=message):
        engine_of().submit(Request(prompt, Sampling(**settings), print))
