"""The model, on a tiny Llama: every way to feed, place and store it gives the same logits."""

from collections import Counter

import numpy as np
import pytest

import crosswire as cw
from crosswire_llama import sampling, sources
from crosswire_llama.checkpoint import ModelError
from crosswire_llama.model import Llama
from crosswire_llama.placement import place
from crosswire_llama.sampling import Sampler

TOKENS = np.random.default_rng(0).integers(0, 256, 600).tolist()


def load(path, devices, dtype=cw.float32):
    return Llama(sources.read(str(path))[0], devices, 700, dtype)


def logits(model, tokens):
    return np.concatenate([cw.to_numpy(chunk) for chunk in model.logits(tokens)])


@pytest.fixture(scope="module")
def right(folder):
    return logits(load(folder, [cw.device("reference")] * 3), TOKENS)


def test_llama_3s_rope_scaling_and_an_untied_output_match_transformers(folder, right):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    theirs = transformers.LlamaForCausalLM.from_pretrained(folder)(torch.tensor([TOKENS]))
    np.testing.assert_allclose(right, theirs.logits[0].detach(), atol=1e-3)


@pytest.mark.parametrize("size", [1, 63, 64, 600])
def test_a_prompt_in_chunks_of_any_size_gives_the_same_logits(folder, right, size, device):
    model = load(folder, [device] * 3)
    for start in range(0, max(size, 128), size):
        last = model.feed(TOKENS[start : start + size])
        np.testing.assert_allclose(cw.to_numpy(last), right[start + size - 1], atol=1e-4)


@pytest.mark.parametrize("first", range(4))
def test_every_split_of_the_layers_gives_the_same_logits(folder, right, first, pair):
    model = load(folder, [pair[0]] * first + [pair[1]] * (3 - first))
    model.feed(TOKENS[:63])
    model.rewind(60)
    for i in range(60, 66):
        last = model.feed(TOKENS[i : i + 1])
        np.testing.assert_allclose(cw.to_numpy(last), right[i], atol=1e-4)


@pytest.mark.parametrize(
    ("format", "bound"), [("F32", 2e-3), ("F16", 4e-3), ("Q8_0", 0.04), ("Q5_0", 0.2)]
)
def test_a_gguf_file_gives_its_folders_logits_to_its_precision(
    write_gguf, right, format, bound, device
):
    model = load(write_gguf(format), [device] * 3, dtype=None)
    ours = [*logits(model, TOKENS[:64]), cw.to_numpy(model.feed(TOKENS[64:65]))]
    assert np.linalg.norm(ours - right[:65]) < bound * np.linalg.norm(right[:65])


def test_tokens_beyond_the_context_are_refused_and_change_nothing(folder):
    model = load(folder, [cw.device("reference")] * 3)
    with pytest.raises(ModelError, match="701 tokens after 0: the context is 700"):
        model.feed([1] * 701)
    assert model.length == 0


def test_layers_fill_the_fastest_device_and_spill_to_the_next(folder):
    if len(devices := cw.devices()[:2]) < 2:
        pytest.skip("needs two devices")
    checkpoint, _ = sources.read(str(folder))

    def placed(*free, **options):
        for device, nbytes in zip(devices, free, strict=True):
            device.limit_memory(1 << 30)
            device.limit_memory((1 << 30) - device.memory().free + nbytes)
        return place(checkpoint, 16, devices=devices[::-1], **options)

    try:
        assert placed(9_000_000, 9_000_000) == [devices[0]] * 3
        assert placed(1_700_000, 9_000_000) == [devices[0], devices[0], devices[1]]
        assert placed(9_000_000, 9_000_000, split=[1, 2]) == [devices[1], devices[0], devices[0]]
        with pytest.raises(ModelError, match=r"does not fit: it needs 1\.9 MiB"):
            placed(1_100_000, 900_000)
        with pytest.raises(ModelError, match="its 2 layers need"):
            placed(900_000, 9_000_000, split=[1, 2])
    finally:
        for device in devices:
            device.limit_memory(None)


@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"temperature": 1e-60}, [0, 1, 0, 0]),
        ({"temperature": 0.5}, [1, 16, 4, 9]),
        ({"temperature": 1, "top_k": 3}, [0, 4, 2, 3]),
        ({"temperature": 1, "top_p": 0.6}, [0, 4, 0, 3]),
        ({"temperature": 1, "top_k": 2, "top_p": 0.5}, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_with_their_odds(options, odds, device):
    sample, scores = cw.jit(Sampler(**options)), cw.asarray(np.log(np.float32([1, 4, 2, 3])))
    chances = np.linspace(1, 0, 200, endpoint=False, dtype=np.float32)
    counts = Counter(int(sample(scores, cw.asarray([chance]))) for chance in chances)
    assert set(counts) == set(np.flatnonzero(odds))
    np.testing.assert_allclose([counts[i] / 200 for i in range(4)], odds / np.sum(odds), atol=0.01)


@pytest.mark.filterwarnings("error::crosswire.RetraceWarning")
def test_running_ahead_of_a_stop_token_changes_no_later_answer(folder, device, monkeypatch):
    def answers(seconds, stops=()):
        monkeypatch.setattr(sampling, "BURST_SECONDS", seconds)
        model = load(folder, [device] * 3)
        generate = sampling.Generator(model, Sampler(temperature=1), seed=0).generate
        return list(generate([1], 20, stops)), list(generate([2], 9))

    whole, _ = answers(0)
    assert len(whole) == 20
    first, second = answers(1e9, stops={whole[7]})
    assert first == whole[: whole.index(whole[7])]
    assert (first, second) == answers(0, stops={whole[7]})
