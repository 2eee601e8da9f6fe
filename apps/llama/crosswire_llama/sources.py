"""Finds a model by its path or its name on Hugging Face."""

import re
from pathlib import Path

from crosswire_llama import folder, gguf_file
from crosswire_llama.checkpoint import Checkpoint, ModelError
from crosswire_llama.text import Vocabulary

_HUB_NAME = re.compile(r"(\w[\w.-]*/[\w.-]+(?<!\.gguf))(?:/(.+\.gguf))?")


def read(name: str) -> tuple[Checkpoint, Vocabulary]:
    """A GGUF file, a folder, ``owner/model`` or ``owner/model/file.gguf``."""
    path = Path(name).expanduser()
    if not name or not path.exists():
        path = _downloaded(name)
    return folder.read(path) if path.is_dir() else gguf_file.read(path)


def _downloaded(name: str) -> Path:
    match = _HUB_NAME.fullmatch(name)
    if match is None:
        raise ModelError(f"{name!r} is no file, no folder and no Hugging Face name (owner/model)")
    from huggingface_hub import hf_hub_download, snapshot_download

    repository, file = match.groups()
    try:
        first = Path(hf_hub_download(repository, file or "config.json"))
        if file:
            return first
        folder.read_settings(first)
        patterns = ["*.json", "*.jinja", "model*.safetensors"]
        return Path(snapshot_download(repository, allow_patterns=patterns))
    except ModelError:
        raise
    except (
        Exception
    ) as error:  # The errors of its HTTP library have no base in common with its own.
        reason = str(error).strip().partition("\n")[0]
        raise ModelError(
            f"{name!r} is no file, and Hugging Face did not give it ({reason})"
        ) from error
