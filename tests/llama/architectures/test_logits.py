"""Every architecture gives the logits of the transformers library, however it is fed and placed."""

from functools import partial

import numpy as np
import pytest

import crosswire as cw
from crosswire_llama import load
from crosswire_llama.batch import Chunk
from crosswire_llama.engine import TokenStream
from crosswire_llama.network import cache_bytes
from crosswire_llama.requests import Sampling

from .tiny_files import FIELDS, converted, write_gguf
from .tiny_models import (
    CACHE,
    MODELS,
    TOKENS,
    network_of,
    our_logits,
    random_model,
    read,
    run,
    their_logits,
)

REFERENCE = cw.device("reference")
RICHEST = "qwen3.5-moe", "gemma4", "gemma4-moe", "gpt-oss", "phi3"
"""Between them, they have every kind of layer."""
static = partial(cw.jit, static=True)
close = partial(np.testing.assert_allclose, rtol=0, atol=3e-4)

DEVICES = [pytest.param(d, marks=[pytest.mark.slow] * bool(i)) for i, d in enumerate(cw.devices())]
"""Each compiles many kernels, so all but the first are left to the slow tests."""

pytestmark = pytest.mark.xdist_group("architectures")


@pytest.mark.parametrize("name", MODELS)
def test_a_folder_matches_across_chunks_and_past_its_window(saved, name):
    close(our_logits(network_of(read(saved(name).folder), REFERENCE)), saved(name).logits)


@pytest.mark.parametrize("name", FIELDS)
def test_a_gguf_file_matches_too(saved, name, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", *converted(name, read(saved(name).folder)))
    close(our_logits(network_of(read(path), REFERENCE)), saved(name).logits)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("name", RICHEST)
def test_sequences_in_a_padded_batch_do_not_disturb_each_other(saved, name, device):
    network, right = network_of(read(saved(name).folder), device), saved(name).logits
    other = TOKENS[::-1]
    right_of_other = their_logits(saved(name).model, other)
    passes = [
        # The second row leaves stale keys and a stale state for the next sequence that has them.
        [Chunk(TOKENS[:40], 0, [5, 2], 1, 80), Chunk([9] * 30, 0, [3], 2)],
        [Chunk(other[:2], 0, [3, 6], 2, 80), Chunk([], 40, [5, 2], 1, 80)],
        [Chunk(TOKENS[40:70], 40, [5, 2], 1, 80), Chunk(other[2:41], 2, [3, 6], 2, 80)],
    ]
    first, second, third = (run(network, chunks, (3, 48), static) for chunks in passes)
    close(np.concatenate([first[0], third[0]]), right[:70])
    close(np.concatenate([second[0], third[1]]), right_of_other[:41])


@pytest.mark.parametrize("name", ["qwen2-moe", "gemma4", "gemma4-moe"])
def test_layers_and_experts_may_each_be_on_another_device(saved, name, pair):
    checkpoint = read(saved(name).folder)
    half = checkpoint.config.layers // 2
    network = network_of(checkpoint, [pair[1]] * half + [pair[0]] * half, experts=pair[0])
    close(our_logits(network, [(80, 80)], wrap=static), saved(name).logits)


def test_the_cache_takes_what_placement_is_told(saved):
    for name in ("gemma4", "qwen3.5"):
        network = network_of(read(saved(name).folder), REFERENCE, dtype=None)
        fields = (vars(layer.mixer) for layer in network.layers)
        held = {id(f[n]): f[n] for f in fields for n in ("cache", "recent", "states") if n in f}
        told = [cache_bytes(network.config, i, CACHE) for i in range(network.config.layers)]
        assert sum(told) == sum(x.nbytes for x in held.values())


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("quantize", [None, "Q8_0"])
def test_gemma_is_right_where_its_activations_overflow_float16(save, quantize, device):
    model = random_model("gemma3", num_hidden_layers=1).half()
    model.model.layers[0].pre_feedforward_layernorm.weight.fill_(500)
    path, right = save(model).folder, their_logits(model.float())
    assert not np.isfinite(their_logits(model.half())).all()
    ours = our_logits(
        network_of(read(path, quantize), device, None), [(79, 80), (1, 1)], wrap=static
    )
    assert np.linalg.norm(ours - right) < (0.05 if quantize else 0.01) * np.linalg.norm(right)


def assert_continues_as_transformers_does(saved, prompts, count):
    """The prompts share batches. Each token is the likeliest after all those before it."""
    model = load(saved.folder, "reference", dtype=cw.float32, context=128, parallel=2)
    replies = [
        TokenStream(model.engine, prompt, Sampling(max_tokens=count), ()) for prompt in prompts
    ]
    TokenStream.start(*replies)
    for prompt, reply in zip(prompts, replies, strict=True):
        tokens = [*prompt, *reply]
        ends = range(len(prompt), len(prompt) + count)
        assert tokens[len(prompt) :] == [
            their_logits(saved.model, tokens[:n])[-1].argmax() for n in ends
        ]


def test_the_engine_keeps_a_recurrent_state_for_each_sequence(saved):
    assert_continues_as_transformers_does(saved("qwen3.5"), [TOKENS[:9], TOKENS[9:14], [7]], 4)


def test_long_rope_changes_its_factors_when_a_sequence_outgrows_the_original_context(save):
    model = save(random_model("phi3", original_max_position_embeddings=70))
    # The first leaves a page of short keys, which the second must not reuse. The third stays short.
    assert_continues_as_transformers_does(model, [TOKENS[:66], TOKENS, TOKENS[:20]], 10)
