"""granite-3.1-1b-a400m-instruct, against the transformers library. It takes 6 GiB of memory."""

import gc

import pytest

import crosswire as cw
from crosswire_llama import load

NAME = "ibm-granite/granite-3.1-1b-a400m-instruct"
MESSAGES = [
    {"role": "system", "content": "You answer briefly."},
    {"role": "user", "content": "Why is the sky blue?"},
]
LENGTH = 48

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real model")]


@pytest.fixture(scope="module")
def theirs():
    """The prompt and the greedy answer, in float32."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True)["input_ids"]
    answer = model.generate(torch.tensor([prompt]), max_new_tokens=LENGTH, do_sample=False)
    return prompt, tokenizer.decode(answer[0, len(prompt) :], skip_special_tokens=True)


@pytest.mark.parametrize("dtype", [cw.float32, None], ids=["float32", "as stored"])
def test_its_greedy_text_is_that_of_transformers(theirs, dtype, device):
    gc.collect()
    model = load(NAME, device, context=128, parallel=1, dtype=dtype)
    assert model.vocabulary.encode_chat(MESSAGES) == theirs[0]
    assert model.chat(MESSAGES, max_tokens=LENGTH) == theirs[1]
