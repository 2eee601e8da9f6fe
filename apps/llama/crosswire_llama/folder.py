"""Reads a model from a folder of safetensors, as the transformers library saves one."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import AddedToken, Tokenizer

from crosswire_llama.checkpoint import (
    FLOATS,
    Checkpoint,
    Config,
    HostArray,
    ModelError,
    Tensor,
    positive,
    read_text,
)
from crosswire_llama.text import Vocabulary

_DEFAULTS = {
    "vocab_size": 32_000,
    "hidden_size": 4096,
    "intermediate_size": 11_008,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000,
    "hidden_act": "silu",
    "tie_word_embeddings": False,
}
"""What the transformers library assumes of a ``config.json``, which may leave these out."""
_LLAMA_MARKS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
"""What it assumes of a ``LlamaTokenizer``."""


def read(folder: Path) -> tuple[Checkpoint, Vocabulary]:
    """The model and the tokenizer that a folder holds."""
    described = Description(folder)
    return described.checkpoint(folder), described.vocabulary


class Description:
    """What the small files of a folder say."""

    def __init__(self, folder: Path) -> None:
        settings = _settings(folder / "config.json")
        self.config = _config(settings)
        self.frequencies = _frequencies(settings, self.config)
        self.tied = _field(settings, "tie_word_embeddings", bool)
        dtype = settings.get("dtype", settings.get("torch_dtype"))
        self.format = next((name for name, d in FLOATS.items() if d.name == dtype), "F32")
        try:
            self.vocabulary = _vocabulary(folder, settings)
        except (TypeError, KeyError, AttributeError) as error:
            raise ModelError(
                f"the tokenizer's settings in {folder} are damaged ({error})"
            ) from error

    def checkpoint(self, folder: Path) -> Checkpoint:
        """With the weights of a folder."""
        tensors = dict(_tensors(folder))
        if self.tied:
            tensors.pop("output", None)
        elif "output" not in tensors:
            raise ModelError(f"{folder} lacks the tensor lm_head, and its embeddings are not tied")
        return Checkpoint(self.config, tensors, self.frequencies)


def _settings(path: Path) -> dict[str, Any]:
    """A ``config.json``, which must be a Llama's."""
    if not path.is_file():
        raise ModelError(f"{path.parent} has no config.json. For a GGUF file, name the file")
    settings = _DEFAULTS | _json(path)
    if (kind := settings.get("model_type")) != "llama":
        raise ModelError(f"{path} has the architecture {kind!r}: only 'llama' is supported")
    if (activation := settings["hidden_act"]) != "silu":
        raise ModelError(f"{path} has the activation {activation!r}: only 'silu' is supported")
    return settings


def _json(path: Path) -> dict[str, Any]:
    """Empty where the file is absent."""
    try:
        return {**json.loads(path.read_bytes())} if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is truncated or damaged ({error})") from error


def _field(settings: Mapping[str, Any], name: str, kind: type) -> Any:
    """Empty or false where it is absent or null."""
    value = settings.get(name)
    if not isinstance(value, kind | None):
        raise ModelError(f"the model's {name} must be a {kind.__name__}, not {value!r:.60}")
    return value or kind()


def _config(settings: Mapping[str, Any]) -> Config:
    def size(name: str, if_null: int | None = None) -> int:
        value = settings.get(name)
        return positive(name, if_null if value is None else value, whole=True)

    width, heads = size("hidden_size"), size("num_attention_heads")
    return Config(
        width=width,
        feed_forward=size("intermediate_size"),
        layers=size("num_hidden_layers"),
        heads=heads,
        kv_heads=size("num_key_value_heads", heads),
        vocabulary=size("vocab_size"),
        head_width=size("head_dim", width // heads),
        context=size("max_position_embeddings"),
        eps=positive("rms_norm_eps", settings["rms_norm_eps"]),
    )


def _frequencies(settings: Mapping[str, Any], config: Config) -> HostArray:
    rope = {
        "rope_theta": settings["rope_theta"],
        "original_max_position_embeddings": config.context,
        **(_field(settings, "rope_scaling", dict) or _field(settings, "rope_parameters", dict)),
    }

    def number(name: str) -> float:
        return positive(name, rope.get(name))

    frequencies = config.frequencies(number("rope_theta"))
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind in ("default", "dynamic"):  # Dynamic scaling sets in only beyond the model's context.
        return frequencies
    if kind == "linear":
        return frequencies / number("factor")
    if kind != "llama3":
        raise ModelError(f"the rope scaling {kind!r} is not supported")
    # Pairs that turned often within the original context keep their speed. Slow ones are slowed.
    turns = frequencies * number("original_max_position_embeddings") / (2 * np.pi)
    bounds = number("low_freq_factor"), number("high_freq_factor")
    return frequencies * np.interp(turns, bounds, (1 / number("factor"), 1))


def _gguf_name(key: str) -> str:
    """Its cost does not grow with the layers that the settings claim."""
    layer = re.search(r"\.\d+\.", key)
    first = key.replace(layer[0], ".0.", 1) if layer else key
    if (name := _first_layer_names().get_name(first.removesuffix(".weight"))) is None:
        return key
    return name.replace(".0.", layer[0]) if layer else name


@cache
def _first_layer_names() -> gguf.TensorNameMap:
    return gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 1)


def _tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    listed = _field(_json(folder / "model.safetensors.index.json"), "weight_map", dict).values()
    for path in [folder / name for name in sorted(set(map(str, listed))) or ["model.safetensors"]]:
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
            yield _gguf_name(key), Tensor(format, shape, nbytes, partial(file.get_tensor, key))


def _vocabulary(folder: Path, settings: Mapping[str, Any]) -> Vocabulary:
    try:
        tokenizer = Tokenizer.from_str(read_text(folder / "tokenizer.json"))
    except Exception as error:  # The library raises nothing narrower.
        raise ModelError(f"cannot read {folder / 'tokenizer.json'} ({error})") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    options, jinja = _json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    template = read_text(jinja) if jinja.exists() else options.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    marks = _marks(folder, options)
    # A mark is a special token, even where tokenizer.json has it as an ordinary one.
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    known = [mark for mark in marks.values() if tokenizer.token_to_id(mark) is not None]
    tokenizer.add_special_tokens([AddedToken(mark) for mark in known if mark not in added])
    return Vocabulary(tokenizer, _stops(folder, settings, tokenizer), template, marks)


def _marks(folder: Path, options: Mapping[str, Any]) -> dict[str, str]:
    """The special tokens by their names. Older folders keep them in a file of their own."""
    usual = _LLAMA_MARKS if str(options.get("tokenizer_class")).startswith("Llama") else {}
    older = {} if "added_tokens_decoder" in options else _json(folder / "special_tokens_map.json")
    extra = options.get("extra_special_tokens")
    named = {**usual, **options, **older, **(extra if isinstance(extra, dict) else {})}
    return {
        name: mark["content"] if isinstance(mark, dict) else mark
        for name, mark in named.items()
        if name.endswith("_token") and mark and isinstance(mark, str | dict)
    }


def _stops(folder: Path, settings: Mapping[str, Any], tokenizer: Tokenizer) -> list[int]:
    def listed(file: Mapping[str, Any]) -> list[int]:
        value = file.get("eos_token_id")
        ids = value if isinstance(value, list) else [] if value is None else [value]
        if not all(type(i) is int for i in ids):
            raise ModelError(f"the model's eos_token_id must be integers, not {value!r:.60}")
        return ids

    configured, preferred = listed(settings), listed(_json(folder / "generation_config.json"))
    # An id that generation_config.json overrides may be left from another tokenizer, and be a word.
    added = tokenizer.get_added_tokens_decoder()
    return preferred + [i for i in configured if not preferred or i in added]
