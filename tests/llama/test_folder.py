"""The settings and weights of a folder: defaults, stops and damage."""

import json
import shutil

import numpy as np
import pytest

pytest.importorskip("crosswire_llama")

from safetensors.numpy import load_file, save_file

from crosswire_llama import sources
from crosswire_llama.checkpoint import ModelError
from crosswire_llama.folder import Description


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "copy")


def change(path, *absent, **changes):
    settings = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps({k: v for k, v in settings.items() if k not in absent} | changes))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_key_value_heads": None, "head_dim": None, "rope_scaling": None, "eos_token_id": None},
        {"rope_scaling": {"type": "dynamic", "factor": 2.0}, "rope_theta": 500},
        {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 700.0}},
        {
            "rope_scaling": {
                "type": "llama3",
                "factor": 8,
                "low_freq_factor": 1,
                "high_freq_factor": 4,
            }
        },
    ],
)
def test_what_the_settings_leave_out_is_as_in_transformers(copy, settings):
    llama = pytest.importorskip("transformers.models.llama.modeling_llama")
    (copy / "config.json").write_text(json.dumps({"model_type": "llama", **settings}))
    ours, right = Description(copy), llama.LlamaConfig.from_pretrained(copy)
    config, block = ours.config, ours.config.blocks[0]
    assert (config.width, block.hidden, config.layers, config.vocabulary, config.context) == (
        right.hidden_size,
        right.intermediate_size,
        right.num_hidden_layers,
        right.vocab_size,
        right.max_position_embeddings,
    )
    assert (block.mixer.heads, block.mixer.kv_heads, block.mixer.head_width) == (
        right.num_attention_heads,
        right.num_key_value_heads,
        right.head_dim,
    )
    assert (config.eps, config.tied) == (right.rms_norm_eps, right.tie_word_embeddings)
    frequencies = llama.LlamaRotaryEmbedding(right).inv_freq
    np.testing.assert_allclose(block.mixer.rope.frequencies, frequencies, 1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rope_theta": None}, "rope_theta must be a positive number, not None"),
        ({"num_hidden_layers": 10**12}, "claims 1000000000000 layers"),
        ({"head_dim": 10**12}, "no model has"),
        ({"rope_scaling": {"type": "linear"}}, "factor must be a positive number"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings must be a bool"),
    ],
)
def test_a_setting_that_makes_no_sense_is_named(copy, changes, message):
    change(copy / "config.json", **changes)
    with pytest.raises(ModelError, match=message):
        sources.read(str(copy))


@pytest.mark.parametrize("value", ["1", [[1]], {"type": 1}, np.inf, np.nan], ids=str)
def test_a_value_of_the_wrong_kind_in_any_setting_is_refused(copy, value):
    original = (path := copy / "config.json").read_text()
    for name in json.loads(original):
        path.write_text(original)
        change(path, **{name: value})
        with pytest.raises(ModelError):
            sources.read(str(copy))


def test_a_named_model_with_absurdly_many_layers_is_refused_before_its_download(copy, monkeypatch):
    change(copy / "config.json", num_hidden_layers=10**6)
    monkeypatch.setattr(sources, "_downloaded", lambda *_: copy)
    with pytest.raises(ModelError, match="claims 1000000 layers"):
        sources.read("owner/tiny")


@pytest.mark.parametrize(
    ("configured", "generation", "stops"),
    [(None, None, {257}), (5, None, {5, 257}), (5, [6, 7], {6, 7, 257}), (256, 6, {6, 256, 257})],
)
def test_each_file_may_name_a_stop(copy, configured, generation, stops):
    change(copy / "config.json", eos_token_id=configured)
    change(copy / "generation_config.json", eos_token_id=generation)
    assert Description(copy).vocabulary.stops == stops


def test_an_older_folder_names_its_end_mark_in_a_file_of_its_own(copy):
    change(copy / "tokenizer_config.json", "eos_token")
    change(copy / "special_tokens_map.json", eos_token={"content": "th"})
    assert Description(copy).vocabulary.stops == {257, 258}


def test_files_may_open_with_a_byte_order_mark(copy):
    (copy / "chat_template.jinja").write_text("{{ bos_token }}")
    for path in (*copy.glob("*.json"), *copy.glob("*.jinja")):
        path.write_text(path.read_text("utf-8"), "utf-8-sig")
    assert Description(copy).vocabulary.encode_chat([]) == [256]


@pytest.mark.parametrize("name", ["model.layers.1.mlp.up_proj.weight", "lm_head.weight"])
def test_one_nan_among_the_weights_is_an_error(command, copy, name, device):
    weights = load_file(path := copy / "model.safetensors")
    weights[name][7, 7] = np.nan
    save_file(weights, path)
    for words in (
        ("run", "--prompt", "x"),
        ("run", "--prompt", "x", "--temperature", 1, "--top-k", 5),
        ("perplexity", "--file", copy / "config.json", "--context", 32),
    ):
        status, out, messages = command(*words, copy, "--devices", device)
        assert (status, out) == (1, "") and "NaN or infinite" in messages


def test_a_nan_that_a_later_step_meets_is_an_error(command, copy, device):
    weights = load_file(path := copy / "model.safetensors")
    weights["model.embed_tokens.weight"][:256] = np.nan
    save_file(weights, path)
    status, _, messages = command("run", copy, "--raw", "--prompt", "<s>", "--devices", device)
    assert status == 1 and "NaN or infinite" in messages


@pytest.mark.parametrize("prompt", ["x", "x" * 70])
def test_a_nan_passes_through_quantised_products(command, write_gguf, prompt, device):
    path = write_gguf("Q8_0", **{"blk.1.ffn_norm.weight": np.float32([np.nan] + [1] * 127)})
    status, out, messages = command("run", path, "--raw", "--prompt", prompt, "--devices", device)
    assert (status, out) == (1, "") and "NaN or infinite" in messages
