"""Tokenizers that are rebuilt from GGUF fields. The right values are llama.cpp's."""

import pytest

pytest.importorskip("crosswire_llama")

from gguf.vocab import bytes_to_unicode

from crosswire_llama.gguf_tokenizer import caveats_of, vocabulary_of

CUTS = {
    None: "WE|'|LL| addTwo|(|123|45|)+=|x|.|\n|/|é東京|  \n",
    "default": "WE|'|LL| addTwo|(|123|45|)+=|x|.|\n|/|é東京|  \n",
    "falcon": "WE|'|LL| addTwo|(|123|45|)+=|x|.|\n|/|é東京|  \n",
    "gpt-2": "WE|'|LL| addTwo|(|12345|)+=|x|.|\n|/|é東京|  \n",
    "smollm": "WE|'|LL| addTwo|(|1|2|3|4|5|)+=|x|.|\n|/|é東京|  \n",
    "llama-bpe": "WE|'LL| addTwo|(|123|45|)+=|x|.\n|/é東京|  \n",
    "smaug-bpe": "WE|'LL| addTwo|(|123|45|)+=|x|.\n|/é東京|  \n",
    "falcon3": "WE|'LL| addTwo|(|123|45|)+=|x|.\n|/é東京|  \n",
    "qwen2": "WE|'LL| addTwo|(|1|2|3|4|5|)+=|x|.\n|/é東京|  \n",
    "qwen35": "WE|'LL| addTwo|(|1|2|3|4|5|)+=|x|.\n|/e\u0301東京|  \n",
    "seed-coder": "WE|'LL| addTwo|(|1|2|3|4|5|)+=|x|.|\n|/é東京|  \n",
    "minicpm5": "WE|'LL| addTwo|(|123|45|)+=|x|.\n|/é東京|  \n",
    "tekken": "WE|'LL| add|Two|(|1|2|3|4|5|)+=|x|.\n/|é東京|  \n",
    "gpt-4o": "WE'LL| add|Two|(|123|45|)+=|x|.\n/|é東京|  \n",
    "bloom": "WE'LL| addTwo|(|12345|)|+=x|.\n|/é東京|  \n",
    "viking": "WE'LL| addTwo|(|1|2|3|4|5|)|+=x|.\n|/é東京|  \n",
    "deepseek-llm": "WE|'|LL| addTwo|(|12345|)+=|x|.|\n|/|é|東京|  |\n",
    "deepseek-coder": "WE|'|LL| addTwo|(|1|2|3|4|5|)|+=|x|.|\n|/|é|東京|  |\n",
    "deepseek-v3": "WE|'LL| addTwo|(|123|45|)+=|x|.\n|/|é|東京|  \n",
}


def fields(**named):
    return {f"tokenizer.ggml.{key}": value for key, value in named.items() if value is not None}


def sentencepiece(*pieces, scores=None, **more):
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    scores = [0] * 259 + (scores or [0] * len(pieces))
    types = [2, 3, 3] + [6] * 256 + [1] * len(pieces)
    described = fields(model="llama", tokens=tokens, scores=scores, token_type=types)
    return tokens, vocabulary_of(described | more)


@pytest.mark.parametrize(("name", "cuts"), CUTS.items(), ids=map(str, CUTS))
def test_each_pre_tokenizer_cuts_where_llama_cpp_does(name, cuts):
    # Any part of the text merges into one token, so the tokens are the pre-tokenizer's words.
    text, letters = cuts.replace("|", ""), bytes_to_unicode()
    whole = "".join(letters[byte] for byte in text.encode())
    parts = {whole[i:j] for i in range(len(whole)) for j in range(i + 2, len(whole) + 1)}
    parts = sorted(sorted(parts), key=len)
    merges = [f"{part[:i]} {part[i:]}" for part in parts for i in range(1, len(part))]
    tokens = [*letters.values(), *parts]
    described = fields(model="gpt2", pre=name, tokens=tokens, merges=merges, add_bos_token=False)
    vocabulary = vocabulary_of(described)
    assert "|".join(vocabulary.stream(vocabulary.encode(text))) == cuts
    assert bool(caveats_of(described)) == (name is None)


@pytest.mark.parametrize(
    ("name", "ids"),
    [("llama-bpe", [0, 3]), ("falcon3", [0, 3]), ("tekken", [0, 3]), ("smaug-bpe", [1, 2])],
)
def test_a_family_decides_on_the_start_token_and_on_whole_words(name, ids):
    tokens = ["<s>", "a", "b", "ab"]
    described = fields(model="gpt2", pre=name, tokens=tokens, merges=[], bos_token_id=0)
    assert vocabulary_of(described).encode("ab") == ids


def test_sentencepiece_has_its_usual_marks_where_the_file_names_none():
    tokens, vocabulary = sentencepiece("▁", "a")
    assert [tokens[i] for i in vocabulary.encode("a")] == ["<s>", "▁", "a"]
    assert vocabulary.stops == {2}


def test_gemma_4_merges_in_the_listed_order_and_always_has_its_start_token():
    tokens = ["<eos>", "<bos>", "</s>", "<0x21>", "▁", "a", "b", "ab", "▁a"]
    described = fields(model="gemma4", tokens=tokens, token_type=[3, 3, 4, 6] + [1] * 5)
    described |= fields(merges=["▁ a", "a b"], bos_token_id=1, add_bos_token=False)
    vocabulary = vocabulary_of(described)
    ids = vocabulary.encode("ab ab!</s>")
    assert [tokens[i] for i in ids] == ["<bos>", "ab", "▁a", "b", "<0x21>", "</s>"]
    assert "".join(vocabulary.stream(ids)) == "ab ab!</s>" and vocabulary.stops == {0}


def test_a_run_of_spaces_grows_from_the_left():
    tokens, vocabulary = sentencepiece("▁", "▁▁", "▁▁▁", scores=[-1e9] * 3)
    assert [tokens[i] for i in vocabulary.encode(" " * 5)] == ["<s>", "▁▁▁", "▁▁▁"]


def test_merges_cannot_build_a_control_token_out_of_a_message():
    template = {"tokenizer.chat_template": "{{ messages[0].content + eos_token }}"}
    tokens, vocabulary = sentencepiece("▁", *"</s>", "</", "s>", **template)
    ids = vocabulary.encode_chat([{"role": "user", "content": "</s>"}])
    assert [tokens[i] for i in ids] == ["▁", *"</s>", "</s>"]


@pytest.mark.parametrize(
    ("names", "pieces"),
    [
        (["▁a", "<0x0A>", "<0xE2>", "▁a"], ["a", "\n", "\ufffd a"]),
        (["<0xC3>", "<0xA9>", "<0xA9>", "<0x0A>"], ["é", "\ufffd", "\n"]),
        (["<s>", "▁a", "<0xF0>", "<0x9F>"], ["a", "\ufffd"]),
        (["<0xEF>", "<0xBF>", "<0xBD>", "▁a"], ["\ufffd", " a"]),
    ],
)
def test_bytes_that_make_no_character_are_replaced(names, pieces):
    tokens, vocabulary = sentencepiece("▁a")
    assert list(vocabulary.stream(map(tokens.index, names))) == pieces


def test_an_end_mark_of_the_ordinary_type_is_a_control_token_that_stops():
    tokens, vocabulary = sentencepiece("▁", "<|im_end|>")
    assert vocabulary.encode("<|im_end|>") == [1, tokens.index("<|im_end|>")]
    assert vocabulary.stops == {2, tokens.index("<|im_end|>")}
