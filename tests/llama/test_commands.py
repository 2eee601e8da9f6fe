"""``crosswire-llama``, on a tiny Llama and on damaged copies of it."""

import io
import json
import shutil

import numpy as np
import pytest

import crosswire as cw
from crosswire_llama import cli, shapes, sources
from crosswire_llama.gguf_tokenizer import vocabulary_of

BRIEF = ("--max-tokens", 12, "--dtype", "float32")


def test_a_gguf_file_alone_answers_as_its_folder_does(command, folder, write_gguf, pair):
    status, answer, _ = command("run", folder, "--prompt", "the é", *BRIEF)
    assert status == 0 and answer.strip()
    split = "--devices", ",".join(map(str, pair)), "--split", "2,1"
    _, again, messages = command("run", write_gguf(), "--prompt", "the é", *BRIEF, *split)
    assert again == answer
    assert f"2 layers on {pair[0]}, 1 on {pair[1]}" in messages


def test_a_seed_repeats_an_answer_and_another_changes_it(command, folder):
    words = "run", folder, "--prompt", "x", "--raw", *BRIEF, "--temperature", 2, "--seed"
    assert command(*words, 1) == command(*words, 1) != command(*words, 2)


def test_a_chat_that_keeps_its_cache_answers_as_the_whole_conversation_does(
    command, folder, monkeypatch
):
    replies, show = [], cli._show
    monkeypatch.setattr(cli, "_show", lambda *args: replies.append(show(*args)) or replies[-1])
    monkeypatch.setattr("sys.stdin", io.StringIO("one\r\n\ntwo\n"))
    assert command("chat", folder, *BRIEF)[0] == 0
    first, second = replies
    whole = f"<s>user:one</s><s>assistant:{first}</s><s>user:two</s><s>assistant:"
    assert command("run", folder, "--raw", "--prompt", whole, *BRIEF)[1] == f"{second}\n"


def test_an_answer_ends_where_the_context_does(command, folder):
    status, _, messages = command("run", folder, "--raw", "--prompt", "abc", "--context", 5)
    assert status == 0 and "the context of 5 tokens is full" in messages


def test_perplexity_scores_the_second_half_of_each_window(command, folder, tmp_path, logits_of):
    (path := tmp_path / "text").write_text(text := "Scores of a few words, " * 6)
    checkpoint, vocabulary = sources.read(str(folder))
    losses = []
    for window in np.reshape(vocabulary.encode(text)[:128], (2, 64)):
        logits = logits_of(checkpoint, [cw.device("reference")] * 3, window)
        losses += [
            np.log(np.exp(logits[i]).sum()) - logits[i, window[i + 1]] for i in range(32, 63)
        ]
    _, out, _ = command("perplexity", folder, "--file", path, "--context", 64, "--json", *BRIEF[2:])
    figure = pytest.approx(np.exp(np.mean(losses)), rel=1e-4)
    assert json.loads(out) == {"perplexity": figure, "windows": 2, "context": 64}


@pytest.mark.parametrize("width", [256, 192])
def test_random_weights_are_timed_at_each_depth(command, monkeypatch, width):
    monkeypatch.setitem(shapes.SHAPES, "tiny", shapes.shape(width, 512, 2, (4, 2, 64), 512))
    sizes = "--prompt-tokens", 8, "--generate", 2, "--depths", "0,8", "--repeats", 1
    rows = json.loads(command("bench", "tiny", *sizes, "--json")[1])
    assert [(row["test"], row["depth"]) for row in rows] == [
        (test, depth) for depth in (0, 8) for test in ("prompt", "generation")
    ]
    rows = json.loads(command("bench", "tiny", *sizes[:4], "--parallel", 2, "--json")[1])
    assert [(row["test"], row["parallel"]) for row in rows] == [
        (test, 2) for test in ("prompt", "generation", "requests")
    ]


@pytest.fixture
def refused(command, monkeypatch):
    """The one line with which ``run`` ends, before it has loaded a weight."""
    monkeypatch.setattr(cli, "engine_for", None)

    def run(model, *words):
        status, out, messages = command("run", model, "--prompt", "x", *words)
        assert (status, out, messages.count("\n")) == (1, "", 1)
        return messages

    return run


def test_a_gguf_file_that_is_cut_anywhere_is_refused(refused, write_gguf):
    data = (path := write_gguf("Q8_0")).read_bytes()
    for length in (*range(4, 7000, 97), len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        assert "truncated or damaged" in refused(path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "mamba"}, "architecture 'mamba'"),
        ({"fields": {"llama.block_count": 4}}, "lacks the tensor blk.3.attn_norm"),
        ({"fields": {"llama.block_count": None}}, "lacks the field 'llama.block_count'"),
        ({"fields": {"llama.feed_forward_length": 9}}, "ffn_gate has shape (192, 128)"),
        ({"fields": {"llama.rope.scaling.type": "wool"}}, "'wool' is not supported"),
        ({"fields": {"tokenizer.ggml.pre": "other"}}, "'other' is not supported"),
        ({"fields": {"tokenizer.ggml.merges": ["no such"]}}, "tokenizer is damaged"),
        ({"fields": {"tokenizer.chat_template": None}}, "--raw"),
        ({"fields": {"tokenizer.chat_template": "{{ ''.__class__.__mro__ }}"}}, "unsafe"),
        ({"blk.0.ffn_up.bias": np.ones(192, "f")}, "ffn_up.bias is no part of the model"),
    ],
)
def test_a_gguf_file_of_another_kind_is_refused(refused, write_gguf, changes, message):
    assert message in refused(write_gguf(**changes))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("model.safetensors", lambda data: data[:-9], "truncated or damaged"),
        ("config.json", lambda data: data[:-9], "truncated or damaged"),
        ("config.json", lambda data: data.replace(b'"llama"', b'"gpt2"'), "architecture 'gpt2'"),
        ("tokenizer.json", lambda data: b"", "tokenizer.json"),
    ],
)
def test_a_damaged_folder_is_refused(refused, folder, tmp_path, name, change, message):
    path = shutil.copytree(folder, tmp_path / "copy") / name
    path.write_bytes(change(path.read_bytes()))
    assert message in refused(path.parent)


def test_a_request_that_cannot_be_met_is_refused(refused, folder):
    assert "not a GGUF file" in refused(folder / "model.safetensors")
    assert "is no file" in refused("models/absent.gguf")
    assert "701 tokens, beyond the context of 700" in refused(
        folder, "--raw", "--prompt", "x" * 701
    )
    assert "is empty" in refused(folder, "--raw", "--prompt", "")
    assert "not valid UTF-8" in refused(folder, "--prompt", "\udce9")
    assert "beyond the model's context" in refused(folder, "--context", 701)
    assert "of 1 devices, not 2" in refused(folder, "--devices", "Reference, ", "--split", "1,1,")
    assert "no device 'cupa'" in refused(folder, "--devices", "cupa")


def test_a_named_models_weights_are_not_downloaded_for_a_prompt_that_is_too_long(
    refused, folder, monkeypatch
):
    asked = []
    monkeypatch.setattr(sources, "_downloaded", lambda _, *files: asked.extend(files) or folder)
    assert "beyond the context" in refused("owner/tiny", "--prompt", "x" * 701)
    assert asked == ["*.json", "*.jinja"]
    assert "has no file absent.gguf" in refused("owner/tiny/absent.gguf")


def test_sentencepiece_merges_by_score_falls_back_to_bytes_and_streams_whole_characters():
    tokens = ["<unk>", "<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"]
    fields = {"model": "llama", "tokens": tokens, "scores": [0] * 8 + [-2, -1, -3]}
    fields |= {"token_type": [2, 3, 6, 6] + [1] * 7, "bos_token_id": 1}
    vocabulary = vocabulary_of({f"tokenizer.ggml.{key}": value for key, value in fields.items()})
    ids = vocabulary.encode("abc é")
    assert [tokens[i] for i in ids] == ["<s>", "▁a", "bc", "▁", "<0xC3>", "<0xA9>"]
    assert list(vocabulary.stream(ids[3:], after=ids[:3])) == [" ", "é"]
