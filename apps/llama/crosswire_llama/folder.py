"""Reads a model from a folder of safetensors, as the transformers library saves one."""

import json
import math
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

from crosswire_llama.checkpoint import FLOATS, Checkpoint, Config, HostArray, ModelError, Tensor
from crosswire_llama.text import Vocabulary


def read(folder: Path) -> tuple[Checkpoint, Vocabulary]:
    """The model and the tokenizer that a folder holds."""
    described = Description(folder)
    return described.checkpoint(folder), described.vocabulary


class Description:
    """What the small files of a folder say."""

    def __init__(self, folder: Path) -> None:
        settings = _settings(folder / "config.json")
        try:
            self.config = _config(settings)
            self.frequencies = _frequencies(settings, self.config)
        except KeyError as error:
            raise ModelError(f"{folder / 'config.json'} lacks the field {error}") from None
        self.tied = bool(settings.get("tie_word_embeddings"))
        dtype = settings.get("dtype", settings.get("torch_dtype"))
        self.format = next((name for name, d in FLOATS.items() if d.name == dtype), "F32")
        self.vocabulary = _vocabulary(folder, settings)

    def checkpoint(self, folder: Path) -> Checkpoint:
        """With the weights of a folder."""
        tensors = dict(_tensors(folder, self.config))
        if self.tied:
            tensors.pop("output", None)
        elif "output" not in tensors:
            raise ModelError(f"{folder} lacks the tensor lm_head, and its embeddings are not tied")
        return Checkpoint(self.config, tensors, self.frequencies)


def _settings(path: Path) -> dict[str, Any]:
    """A ``config.json``, which must be a Llama's."""
    if not path.is_file():
        raise ModelError(f"{path.parent} has no config.json. For a GGUF file, name the file")
    settings = _json(path)
    if (kind := settings.get("model_type")) != "llama":
        raise ModelError(f"{path} has the architecture {kind!r}: only 'llama' is supported")
    if (activation := settings.get("hidden_act", "silu")) != "silu":
        raise ModelError(f"{path} has the activation {activation!r}: only 'silu' is supported")
    return settings


def _json(path: Path) -> dict[str, Any]:
    """Empty where the file is absent."""
    try:
        return {**json.loads(path.read_bytes())} if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is truncated or damaged ({error})") from error


def _config(settings: Mapping[str, Any]) -> Config:
    width, heads = settings["hidden_size"], settings["num_attention_heads"]
    return Config(
        width=width,
        feed_forward=settings["intermediate_size"],
        layers=settings["num_hidden_layers"],
        heads=heads,
        kv_heads=settings.get("num_key_value_heads") or heads,
        vocabulary=settings["vocab_size"],
        head_width=settings.get("head_dim") or (heads and width // heads),
        context=settings["max_position_embeddings"],
        eps=settings["rms_norm_eps"],
    )


def _frequencies(settings: Mapping[str, Any], config: Config) -> HostArray:
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    frequencies = config.frequencies(rope.get("rope_theta", settings.get("rope_theta", 10_000)))
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "default":
        return frequencies
    if kind == "linear":
        return frequencies / rope["factor"]
    if kind != "llama3":
        raise ModelError(f"the rope scaling {kind!r} is not supported")
    # Pairs that turned often within the original context keep their speed. Slow ones are slowed.
    turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
    bounds = rope["low_freq_factor"], rope["high_freq_factor"]
    return frequencies * np.interp(turns, bounds, (1 / rope["factor"], 1))


def _tensors(folder: Path, config: Config) -> Iterator[tuple[str, Tensor]]:
    listed = _json(folder / "model.safetensors.index.json").get("weight_map", {}).values()
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    for path in [folder / name for name in sorted(set(listed)) or ["model.safetensors"]]:
        try:
            file: Any = safe_open(path, "numpy")
        except SafetensorError as error:
            raise ModelError(f"{path} is truncated or damaged ({error})") from error
        for key in file.keys():  # noqa: SIM118 - it is not a dict
            if key.endswith("inv_freq"):  # Older files store what the settings already say.
                continue
            part = file.get_slice(key)
            format, shape = part.get_dtype(), tuple(part.get_shape())
            if format not in FLOATS:
                raise ModelError(f"{key} in {path} is {format}, not one of {', '.join(FLOATS)}")
            nbytes = math.prod(shape) * FLOATS[format].itemsize
            name = names.get_name(key.removesuffix(".weight")) or key
            yield name, Tensor(format, shape, nbytes, partial(file.get_tensor, key))


def _vocabulary(folder: Path, settings: Mapping[str, Any]) -> Vocabulary:
    try:
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # The library raises nothing narrower.
        raise ModelError(f"cannot read {folder / 'tokenizer.json'} ({error})") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    options, jinja = _json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    template = jinja.read_text("utf-8") if jinja.exists() else options.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    marks = {
        name: mark["content"] if isinstance(mark, dict) else mark
        for name in ("bos_token", "eos_token")
        if (mark := options.get(name))
    }
    stops = {**settings, **_json(folder / "generation_config.json")}.get("eos_token_id", [])
    return Vocabulary(tokenizer, frozenset(np.ravel(stops).tolist()), template, marks)
