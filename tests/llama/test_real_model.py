"""SmolLM2-135M-Instruct in float32, against the transformers library."""

import numpy as np
import pytest

import crosswire as cw
from crosswire_llama import load, sources
from crosswire_llama.gguf_tokenizer import vocabulary_of

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
MESSAGES = [{"role": "user", "content": "Why is the sky blue?"}]
LENGTH = 16
FIRST, *OTHERS = cw.devices()
PLACEMENTS = [[FIRST], *(pytest.param([device], marks=pytest.mark.slow) for device in OTHERS)]
PLACEMENTS += [pytest.param([FIRST, device], marks=pytest.mark.slow) for device in OTHERS[:1]]

pytestmark = pytest.mark.xdist_group("real model")


@pytest.fixture(scope="module")
def theirs():
    """The prompt, its logits, and the greedy answer."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Its threads spin, which is very slow beside other tests.
    with torch.no_grad():
        logits = model(torch.tensor([prompt])).logits[0].numpy()
        answer = model.generate(torch.tensor([prompt]), max_new_tokens=LENGTH, do_sample=False)
    torch.set_num_threads(threads)
    answer = answer[0, len(prompt) :].tolist()
    return prompt, logits, tokenizer.decode(answer, skip_special_tokens=True)


@pytest.mark.parametrize("devices", PLACEMENTS, ids=str)
def test_logits_and_greedy_text_are_those_of_transformers(theirs, devices, logits_of):
    prompt, logits, text = theirs
    how = {"context": 64, "parallel": 1, "dtype": cw.float32, "split": [1] * len(devices)}
    model = load(NAME, devices, **how)
    assert model.vocabulary.encode_chat(MESSAGES) == prompt
    ours = logits_of(sources.read(NAME)[0], model.placement.layers, prompt)
    np.testing.assert_allclose(ours, logits, rtol=0, atol=1e-3)
    assert model.chat(MESSAGES, max_tokens=LENGTH) == text


@pytest.mark.usefixtures("theirs")
def test_the_tokenizer_that_gguf_describes_cuts_text_as_the_original_does():
    import gguf
    from huggingface_hub import snapshot_download

    original = sources.read(NAME)[1].tokenizer
    special = original.get_added_tokens_decoder()
    ids = range(original.get_vocab_size())
    fields = {
        "model": "gpt2",
        "pre": "smollm",
        "tokens": [*map(original.id_to_token, ids)],
        "token_type": [3 if i in special else 1 for i in ids],
        "merges": gguf.SpecialVocab(snapshot_download(NAME, allow_patterns="*.json"), True).merges,
    }
    ours = vocabulary_of({f"tokenizer.ggml.{key}": value for key, value in fields.items()})
    text = "<|im_start|>It's 1,234.5 °C\r\n\n  in 東京 🙂!\tWE'LL see<|im_end|>  "
    assert ours.encode(text) == original.encode(text).ids
