"""Finds a model by its path or its name on Hugging Face."""

import re
from functools import cache, partial
from pathlib import Path

from crosswire_llama import folder, gguf_file
from crosswire_llama.checkpoint import Checkpoint, HostArray, ModelError, Tensor
from crosswire_llama.text import Vocabulary
from crosswire_llama.weights.quantizing import format_named, quantized

_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+(?<!\.gguf))(?:/(.+\.gguf))?")
_SMALL_FILES = ("*.json", "*.jinja")


def read(name: str, quantize: str | None = None) -> tuple[Checkpoint, Vocabulary]:
    """A GGUF file, a folder, ``owner/model`` or ``owner/model/file.gguf``.

    ``quantize`` is a format that the matrices which are stored as floats take as they are loaded.
    """
    format = None if quantize is None else format_named(quantize)
    checkpoint, vocabulary = _stored(name)
    return quantized(checkpoint, format) if format else checkpoint, vocabulary


def _stored(name: str) -> tuple[Checkpoint, Vocabulary]:
    path = Path(name).expanduser()
    if name and path.exists():
        return folder.read(path) if path.is_dir() else gguf_file.read(path)
    match = _HUB_NAME.fullmatch(name)
    if match is None:
        raise ModelError(f"{name!r} is no file, no folder and no Hugging Face name (owner/model)")
    repository, file = match.groups()
    if file is None:
        return _promised(repository)
    path = _downloaded(repository, *gguf_file.part_names(file)) / file
    if not path.exists():
        raise ModelError(f"{repository} has no file {file}")
    return gguf_file.read(path)


def _promised(repository: str) -> tuple[Checkpoint, Vocabulary]:
    """Without its weights, so that a model or a prompt that does not fit costs no long download."""
    described = folder.Description(_downloaded(repository, *_SMALL_FILES))

    @cache
    def downloaded() -> Checkpoint:
        return described.checkpoint(_downloaded(repository, "model*.safetensors", *_SMALL_FILES))

    def stored(name: str) -> HostArray:
        return downloaded().tensors[name].read()

    def promise(name: str, shape: tuple[int, ...]) -> Tensor:
        packed = described.packed_experts and name.endswith("_exps")
        return Tensor("MXFP4" if packed else described.format, shape, partial(stored, name))

    tensors = {name: promise(name, shape) for name, shape in described.config.shapes()}
    return Checkpoint(described.config, tensors, download=downloaded), described.vocabulary


def _downloaded(repository: str, *patterns: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=list(patterns)))
    except Exception as error:  # Its HTTP library's errors have no base in common with its own.
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{repository!r} is no file, and Hugging Face did not give it ({reason})"
        ) from error
