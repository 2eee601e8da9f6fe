"""Reads a model from a folder of safetensors, as the transformers library saves one."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from tokenizers import AddedToken, Tokenizer

from crosswire_llama.architectures.model_types import language_model
from crosswire_llama.architectures.settings import Settings
from crosswire_llama.checkpoint import FLOATS, Checkpoint, ModelError, Tensor, read_text
from crosswire_llama.template import with_tool_template
from crosswire_llama.text import Vocabulary
from crosswire_llama.weights.arranging import arranged
from crosswire_llama.weights.from_safetensors import translated

_LLAMA_MARKS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
"""What the transformers library assumes of a ``LlamaTokenizer``."""


def read(folder: Path) -> tuple[Checkpoint, Vocabulary]:
    """The model and the tokenizer that a folder holds."""
    described = Description(folder)
    return described.checkpoint(folder), described.vocabulary


class Description:
    """What the small files of a folder say."""

    def __init__(self, folder: Path) -> None:
        if not (path := folder / "config.json").is_file():
            raise ModelError(f"{folder} has no config.json. For a GGUF file, name the file")
        self.kind, settings = language_model(_json(path))
        self.config = self.kind.config(settings)
        method = Settings(settings).of_kind("quantization_config", dict).get("quant_method")
        if method not in (None, "mxfp4"):
            raise ModelError(
                f"the weights of {folder} are quantised by {method!r}, which is not supported: "
                "use the model's original weights, or a GGUF file"
            )
        self.packed_experts = method == "mxfp4"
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
        config = self.config
        stored = translated(dict(_tensors(folder)), self.kind, config.width)
        if not (output := stored.get("output")):
            if not config.tied:
                raise ModelError(
                    f"{folder} lacks the tensor lm_head, and its embeddings are not tied"
                )
        elif config.tied and _same(output, stored.setdefault("token_embd", output)):
            del stored["output"]
        else:  # As in the transformers library, an output of its own overrules the settings.
            config = replace(config, tied=False)
        return Checkpoint(config, arranged(config, stored))


def _same(first: Tensor, second: Tensor) -> bool:
    return np.array_equal(first.values().view(np.uint8), second.values().view(np.uint8))


def _json(path: Path) -> dict[str, Any]:
    """Empty where the file is absent."""
    try:
        return {**json.loads(path.read_bytes())} if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path} is truncated or damaged ({error})") from error


def _tensors(folder: Path) -> Iterator[tuple[str, Tensor]]:
    index = Settings(_json(folder / "model.safetensors.index.json"))
    listed = index.of_kind("weight_map", dict).values()
    for path in [folder / name for name in sorted(set(map(str, listed))) or ["model.safetensors"]]:
        try:
            file: Any = safe_open(path, "numpy")
        except SafetensorError as error:
            raise ModelError(f"{path} is truncated or damaged ({error})") from error
        for key in file.keys():  # noqa: SIM118 - it is not a dict
            part = file.get_slice(key)
            yield key, Tensor(part.get_dtype(), (*part.get_shape(),), partial(file.get_tensor, key))


def _vocabulary(folder: Path, settings: Mapping[str, Any]) -> Vocabulary:
    try:
        tokenizer = Tokenizer.from_str(read_text(folder / "tokenizer.json"))
    except Exception as error:  # The library raises nothing narrower.
        raise ModelError(f"cannot read {folder / 'tokenizer.json'} ({error})") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    options, jinja = _json(folder / "tokenizer_config.json"), folder / "chat_template.jinja"
    template = read_text(jinja) if jinja.exists() else options.get("chat_template")
    # A model that sees may keep it with the settings for its images.
    template = template or _json(folder / "chat_template.json").get("chat_template")
    if isinstance(template, list):
        named = {each["name"]: each["template"] for each in template}
        template = with_tool_template(named.get("default"), named.get("tool_use"))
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
