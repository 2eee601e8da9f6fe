"""Finds a model by its path or its name on Hugging Face."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import crosswire as cw
from crosswire_llama import folder, gguf_file
from crosswire_llama.checkpoint import FLOATS, Checkpoint, Matrix, ModelError, Tensor
from crosswire_llama.text import Vocabulary

_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+(?<!\.gguf))(?:/(.+\.gguf))?")
_SMALL_FILES = ("*.json", "*.jinja")
MOST_LAYERS = 4096
"""Far beyond any model. Before a download, no tensors bound what the settings may claim."""


def read(name: str) -> tuple[Checkpoint, Vocabulary]:
    """A GGUF file, a folder, ``owner/model`` or ``owner/model/file.gguf``."""
    path = Path(name).expanduser()
    if name and path.exists():
        return folder.read(path) if path.is_dir() else gguf_file.read(path)
    match = _HUB_NAME.fullmatch(name)
    if match is None:
        raise ModelError(f"{name!r} is no file, no folder and no Hugging Face name (owner/model)")
    repository, file = match.groups()
    if file is None:
        return _promised(repository)
    path = _downloaded(repository, file) / file
    if not path.exists():
        raise ModelError(f"{repository} has no file {file}")
    return gguf_file.read(path)


@dataclass(frozen=True)
class _Remote(Tensor):
    """A tensor that the settings imply. Loading the first downloads them all."""

    real: Callable[[], Tensor]

    def load(self, device: cw.Device, dtype: Any = None) -> Matrix:
        return self.real().load(device, dtype)


def _promised(repository: str) -> tuple[Checkpoint, Vocabulary]:
    """Without its weights, so that a model or a prompt that does not fit costs no long download."""
    described = folder.Description(_downloaded(repository, *_SMALL_FILES))
    if (layers := described.config.layers) > MOST_LAYERS:
        raise ModelError(f"{repository} claims {layers} layers, and no Llama has so many")

    @cache
    def downloaded() -> Checkpoint:
        return described.checkpoint(_downloaded(repository, "model*.safetensors", *_SMALL_FILES))

    def remote(name: str, shape: tuple[int, ...]) -> Tensor:
        def real() -> Tensor:
            return downloaded().tensors[name]

        nbytes = math.prod(shape) * FLOATS[described.format].itemsize
        return _Remote(described.format, shape, nbytes, lambda: real().read(), real)

    shapes = described.config.shapes(described.tied)
    tensors = {name: remote(name, shape) for name, shape in shapes}
    return Checkpoint(described.config, tensors, described.frequencies), described.vocabulary


def _downloaded(repository: str, *patterns: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(repository, allow_patterns=list(patterns)))
    except Exception as error:  # Its HTTP library's errors have no base in common with its own.
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{repository!r} is no file, and Hugging Face did not give it ({reason})"
        ) from error
