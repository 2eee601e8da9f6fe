"""Reads a model from a GGUF file, by memory map."""

import re
import struct
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from crosswire_llama.architectures.config import Attention, Config
from crosswire_llama.architectures.gguf_fields import ROPE_TENSORS, config_of
from crosswire_llama.checkpoint import Checkpoint, ModelError, Tensor
from crosswire_llama.gguf_tokenizer import caveats_of, vocabulary_of
from crosswire_llama.text import Vocabulary
from crosswire_llama.weights.arranging import LAYER_NAME, arranged

PART = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf")
"""The name of a file that is one of several parts."""
_PAIRED = "llama", "mistral3", "granite", "granitemoe"
"""The architectures whose files put the rows of each pair that rope turns side by side."""


class _Reader(gguf.GGUFReader):
    """Reads each list in one go. Element by element, a vocabulary takes several seconds."""

    def __init__(self, path: Path) -> None:
        self._lists: list[list[Any]] = []
        super().__init__(path)
        lists = iter(self._lists)
        self.metadata: dict[str, Any] = {
            name: next(lists) if field.types[0] == gguf.GGUFValueType.ARRAY else field.contents()
            for name, field in self.fields.items()
        }

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        if raw_type != gguf.GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        data, end = self.data.data, orig_offs + 12
        kind, count = struct.unpack_from("<IQ", data, orig_offs)
        if kind == gguf.GGUFValueType.STRING:
            values = []
            for _ in range(count):
                start, end = end + 8, end + 8 + struct.unpack_from("<Q", data, end)[0]
                values.append(str(data[start:end], "utf-8", "replace"))
        else:
            numbers = np.frombuffer(data, self.gguf_scalar_to_np[kind], count, end)
            values, end = numbers.tolist(), end + numbers.nbytes
        self._lists.append(values)
        return end - orig_offs, [self.data[orig_offs:end]], [], [gguf.GGUFValueType.ARRAY]


def part_names(name: str) -> list[str]:
    """The names of all the parts, from that of any one."""
    if not (match := PART.fullmatch(name)):
        return [name]
    return [f"{match[1]}-{i + 1:05}-of-{match[2]}.gguf" for i in range(int(match[2]))] or [name]


def read(path: Path) -> tuple[Checkpoint, Vocabulary]:
    """The model and the tokenizer that a file holds, or a file and its other parts."""
    readers = [_opened(path)]
    if (count := readers[0].metadata.get("split.count", 1)) not in (0, 1):
        paths = [path.with_name(name) for name in part_names(path.name)]
        if len(paths) != count:
            raise ModelError(
                f"{path} is one of {count} parts, which must keep the names that they were given, "
                "as in model-00001-of-00002.gguf"
            )
        if absent := [part for part in paths if not part.exists()]:
            raise ModelError(f"{path} is one of {count} parts, and {absent[0]} is missing")
        readers = [readers[0] if part == path else _opened(part) for part in paths]
    metadata = readers[0].metadata
    stored = {t.name.removesuffix(".weight"): _tensor(t) for r in readers for t in r.tensors}
    try:
        config = config_of(metadata, stored)
        tensors = arranged(config, _used(metadata, config, stored))
        if metadata["general.architecture"] in _PAIRED:
            tensors = {name: _in_halves(name, tensor, config) for name, tensor in tensors.items()}
        if (tokens := len(metadata["tokenizer.ggml.tokens"])) > config.vocabulary > 1:
            raise ModelError(f"{path} has {tokens} tokens, but {config.vocabulary} embeddings")
        return Checkpoint(config, tensors, caveats_of(metadata)), vocabulary_of(metadata)
    except KeyError as error:
        raise ModelError(f"{path} lacks the field {error}") from None
    except (TypeError, AttributeError) as error:
        raise ModelError(f"{path} has a field of the wrong type ({error})") from error


def _opened(path: Path) -> _Reader:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file. For safetensors, name their folder")
    try:
        return _Reader(path)
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        raise ModelError(f"{path} is truncated or damaged ({error})") from error


def _tensor(tensor: gguf.ReaderTensor) -> Tensor:
    shape = tuple(reversed(tensor.shape.tolist()))
    return Tensor(tensor.tensor_type.name, shape, partial(np.asarray, tensor.data))


def _used(
    metadata: Mapping[str, Any], config: Config, stored: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """All but the rotary embedding's divisors, which are settings, and a draft model's layers."""
    blocks = metadata[f"{metadata['general.architecture']}.block_count"]
    return {
        name: tensor
        for name, tensor in stored.items()
        if name not in ROPE_TENSORS
        if not ((layer := LAYER_NAME.fullmatch(name)) and config.layers <= int(layer[1]) < blocks)
    }


def _in_halves(name: str, tensor: Tensor, config: Config) -> Tensor:
    """With the first element of every pair in the first half of its head."""
    form = config.blocks[0].mixer
    turned = re.search(r"attn_[qk](\.bias)?$", name)
    if not turned or not isinstance(form, Attention) or tensor.shape[0] % form.head_width:
        return tensor
    pairs = np.arange(tensor.shape[0]).reshape(-1, form.head_width // 2, 2)
    return tensor.rows(pairs.swapaxes(1, 2).reshape(-1), axis=-len(tensor.shape))
