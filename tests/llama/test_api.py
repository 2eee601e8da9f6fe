"""`crosswire_llama.load` and its engine, on a tiny Llama."""

import gc
import weakref
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import pytest

import crosswire as cw

pytest.importorskip("crosswire_llama")

from crosswire_llama import ModelError, load
from crosswire_llama.batch import CacheSize
from crosswire_llama.engine import Engine, TokenStream
from crosswire_llama.requests import Request, Sampling

pytestmark = pytest.mark.xdist_group("engine")

RNG = np.random.default_rng(0)
START = RNG.integers(0, 256, 130).tolist()
PROMPTS = [[5], [*START, 1], [*START, 2, 3], RNG.integers(0, 256, 60).tolist()]


@pytest.fixture(scope="module")
def model(folder):
    return load(folder, cw.devices()[0], dtype=cw.float32, parallel=4)


@pytest.fixture(scope="module")
def logprobs_after(folder):
    """The transformers library's log probabilities after each token of a text."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    theirs = transformers.LlamaForCausalLM.from_pretrained(folder).requires_grad_(False)
    return lambda tokens: theirs(torch.tensor([tokens])).logits[0].log_softmax(-1).numpy()


def answers(engine, prompts, samplings):
    replies = [TokenStream(engine, *pair) for pair in zip(prompts, samplings, strict=True)]
    TokenStream.start(*replies)
    return [*map(list, replies)]


@pytest.mark.parametrize("packed", [False, True])
def test_each_of_several_replies_is_transformers_greedy_one(model, logprobs_after, packed):
    # The cache is too small for all of them, and they share the pages of one start.
    size = CacheSize(pages=8, state_rows=5)
    engine = Engine(model.engine.network, size, 256, on_gpus=packed)
    replies = answers(engine, PROMPTS, [Sampling(70)] * 4)
    model.engine = Engine(engine.network, model.placement.size, 700, model.placement.on_gpus)
    assert engine.statistics().preemptions and engine.statistics().reused_tokens
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        right = logprobs_after(prompt + reply)[len(prompt) - 1 : -1]
        assert len(reply) == 70
        np.testing.assert_allclose(right[range(70), reply], right.max(axis=1), atol=1e-4)


def test_a_seeded_request_gets_the_same_tokens_in_any_company(model):
    seeded = Sampling(20, temperature=1, top_p=0.9, seed=7)
    (alone,) = answers(model.engine, PROMPTS[3:], [seeded])
    others = [Sampling(5), Sampling(30, 2, top_k=3), Sampling(20, 1, top_p=0.9, seed=8)]
    *_, other_seed, together = answers(
        model.engine, [*PROMPTS[:2], *PROMPTS[3:] * 2], [*others, seeded]
    )
    assert together == alone != other_seed


def test_penalties_biases_and_log_probabilities_follow_their_definitions(model, logprobs_after):
    how = {"presence_penalty": -1.5, "frequency_penalty": 0.4, "logit_bias": {9: 2}, "logprobs": 2}
    updates = SimpleQueue()
    model.engine.submit(Request([5], Sampling(12, **how), updates.put))
    tokens = [token for _ in range(12) for token in updates.get(timeout=120).tokens]
    ids = [token.id for token in tokens]
    assert len(set(ids)) not in (1, 12)
    for step, (token, right) in enumerate(zip(tokens, logprobs_after([5, *ids]), strict=False)):
        shifted = right + 2 * (np.arange(right.size) == 9)
        for earlier, count in Counter(ids[:step]).items():
            shifted[earlier] -= -1.5 + 0.4 * count
        assert token.id == shifted.argmax()
        assert token.logprob == pytest.approx(right[token.id], abs=1e-4)
        best = np.argsort(-right)[:2]
        assert token.alternatives == [(i, pytest.approx(right[i], abs=1e-4)) for i in best]


def test_one_text_a_list_a_stream_and_several_threads_give_the_same_text(model):
    prompts = ["one", "two", "three"]
    texts = [model.generate(prompt, max_tokens=12) for prompt in prompts]
    assert all(texts) and model.generate(prompts, max_tokens=12) == texts
    with ThreadPoolExecutor() as threads:
        assert [*threads.map(lambda p: "".join(model.stream(p, max_tokens=12)), prompts)] == texts
    assert model.generate("one", max_tokens=12, stop=texts[0][3]) == texts[0].split(texts[0][3])[0]
    assert model.generate([]) == [] and model.generate("one", max_tokens=0) == ""


def test_a_chat_is_its_template_continued(model):
    reply = model.generate("<s>user:hi</s><s>assistant:", max_tokens=8)
    assert model.chat([{"role": "user", "content": "hi"}], max_tokens=8) == reply
    assert model.chat("hi", max_tokens=8) == reply


def test_bad_arguments_are_named_and_start_nothing(model):
    before = model.engine.statistics().prompt_tokens
    for error, call in {
        "beyond the context of 700": lambda: model.generate(["fine", "x" * 701]),
        "is empty": lambda: model.stream(""),
        "For messages, call chat": lambda: model.generate([{"role": "user"}]),
        "'role' and 'content'": lambda: model.chat(["hi"]),
        "one or more messages": lambda: model.chat([]),
        "a prompt is a string, not b'x'": lambda: model.generate(b"x"),
        "dtype must be": lambda: load("absent", dtype="int8"),
        "top_p must be": lambda: model.generate("x", top_p=2),
        "not empty": lambda: model.generate("x", stop=""),
    }.items():
        with pytest.raises(ModelError, match=error):
            call()
    with pytest.raises(TypeError, match="'max_new_tokens' is no setting"):
        model.generate("x", max_new_tokens=3)
    assert model.engine.statistics().prompt_tokens == before


def test_a_dropped_stream_is_cancelled_and_a_dropped_model_frees_its_memory(folder):
    model = load(folder, "reference", parallel=1)
    next(model.stream("x", max_tokens=699, logit_bias={257: -100}))
    model.generate("y", max_tokens=1)
    assert model.engine.statistics().generated_tokens < 699
    model.engine.close()
    network = weakref.ref(model.engine.network)
    del model
    gc.collect()
    assert network() is None
