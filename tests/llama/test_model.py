"""The model, on a tiny Llama: every way to feed, place and store it gives the same logits."""

import numpy as np
import pytest

import crosswire as cw
from crosswire_llama import sources

TOKENS = np.random.default_rng(0).integers(0, 256, 600).tolist()


def read(path):
    return sources.read(str(path))[0]


@pytest.fixture(scope="module")
def right(folder, logits_of):
    return logits_of(read(folder), [cw.device("reference")] * 3, TOKENS)


def test_llama_3s_rope_scaling_and_an_untied_output_match_transformers(folder, right):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    theirs = transformers.LlamaForCausalLM.from_pretrained(folder)(torch.tensor([TOKENS]))
    np.testing.assert_allclose(right, theirs.logits[0].detach(), atol=1e-3)


@pytest.mark.parametrize("size", [1, 63, 64, 600])
def test_a_prompt_in_chunks_of_any_size_gives_the_same_logits(
    folder, right, size, device, logits_of
):
    count = max(size, 128 // size * size)
    ours = logits_of(read(folder), [device] * 3, TOKENS[:count], range(size, count, size))
    np.testing.assert_allclose(ours, right[:count], atol=1e-4)


@pytest.mark.parametrize("first", range(4))
def test_every_split_of_the_layers_gives_the_same_logits(folder, right, first, pair, logits_of):
    devices = [pair[0]] * first + [pair[1]] * (3 - first)
    ours = logits_of(read(folder), devices, TOKENS[:66], range(63, 66))
    np.testing.assert_allclose(ours, right[:66], atol=1e-4)


@pytest.mark.parametrize(
    ("format", "bound"), [("F32", 2e-3), ("F16", 4e-3), ("Q8_0", 0.04), ("Q5_0", 0.2)]
)
def test_a_gguf_file_gives_its_folders_logits_to_its_precision(
    write_gguf, right, format, bound, device, logits_of
):
    ours = logits_of(read(write_gguf(format)), [device] * 3, TOKENS[:65], [64], dtype=None)
    assert np.linalg.norm(ours - right[:65]) < bound * np.linalg.norm(right[:65])
