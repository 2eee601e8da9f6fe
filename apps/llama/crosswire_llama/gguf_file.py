"""Reads a model from a GGUF file, by memory map."""

import struct
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np

from crosswire_llama.checkpoint import Checkpoint, Config, HostArray, ModelError, Tensor, positive
from crosswire_llama.gguf_tokenizer import caveats_of, vocabulary_of
from crosswire_llama.text import Vocabulary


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


def read(path: Path) -> tuple[Checkpoint, Vocabulary]:
    """The model and the tokenizer that a file holds."""
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ModelError(f"{path} is not a GGUF file. For safetensors, name their folder")
    try:
        reader = _Reader(path)
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        raise ModelError(f"{path} is truncated or damaged ({error})") from error
    metadata = reader.metadata
    if (architecture := metadata.get("general.architecture")) != "llama":
        raise ModelError(f"{path} has the architecture {architecture!r}: only 'llama' is supported")
    if metadata.get("split.count", 1) > 1:
        raise ModelError(f"{path} is one of several parts: join them with llama-gguf-split --merge")
    found = {tensor.name.removesuffix(".weight"): tensor for tensor in reader.tensors}
    try:
        config = _config(metadata)
        frequencies = _frequencies(metadata, config, found.pop("rope_freqs", None))
        tensors = {name: _tensor(name, tensor, config) for name, tensor in found.items()}
        checkpoint = Checkpoint(config, tensors, frequencies, caveats_of(metadata))
        return checkpoint, vocabulary_of(metadata)
    except KeyError as error:
        raise ModelError(f"{path} lacks the field {error}") from None
    except (TypeError, AttributeError) as error:
        raise ModelError(f"{path} has a field of the wrong type ({error})") from error


def _config(metadata: Mapping[str, Any]) -> Config:
    def size(name: str, usual: int | None = None) -> int:
        field = f"llama.{name}"
        value = metadata[field] if usual is None else metadata.get(field, usual)
        return positive(field, value, whole=True)

    width, heads = size("embedding_length"), size("attention.head_count")
    return Config(
        width=width,
        feed_forward=size("feed_forward_length"),
        layers=size("block_count"),
        heads=heads,
        kv_heads=size("attention.head_count_kv", heads),
        vocabulary=len(metadata["tokenizer.ggml.tokens"]),
        head_width=size("attention.key_length", width // heads),
        context=size("context_length"),
        eps=metadata["llama.attention.layer_norm_rms_epsilon"],
    )


def _frequencies(metadata: Mapping[str, Any], config: Config, divisors: Any) -> HostArray:
    """Llama 3's scaling comes as a tensor of ``divisors``."""
    scaling = metadata.get("llama.rope.scaling.type", "linear")
    if scaling not in ("none", "linear"):
        raise ModelError(f"the rope scaling {scaling!r} is not supported")
    if metadata.get("llama.rope.dimension_count", config.head_width) != config.head_width:
        raise ModelError("a rotary embedding of only part of each head is not supported")
    factor = metadata.get("llama.rope.scaling.factor", metadata.get("llama.rope.scale_linear"))
    base = positive("llama.rope.freq_base", metadata.get("llama.rope.freq_base", 10_000))
    frequencies = config.frequencies(base)
    if factor and scaling == "linear":
        frequencies /= positive("llama.rope.scaling.factor", factor)
    if divisors is None:
        return frequencies
    if divisors.data.shape != frequencies.shape or not np.all(divisors.data > 0):
        raise ModelError(f"the tensor rope_freqs must hold {frequencies.size} positive numbers")
    return frequencies / divisors.data


def _tensor(name: str, tensor: gguf.ReaderTensor, config: Config) -> Tensor:
    def stored() -> HostArray:
        return np.asarray(tensor.data)

    def in_halves(width: int) -> HostArray:
        """GGUF puts the rows of each pair that rope turns side by side."""
        pairs = stored().reshape(-1, width // 2, 2, tensor.data.shape[-1])
        return np.ascontiguousarray(pairs.swapaxes(1, 2))

    read = partial(in_halves, config.head_width) if name.endswith(("attn_q", "attn_k")) else stored
    shape = tuple(reversed(tensor.shape.tolist()))
    return Tensor(tensor.tensor_type.name, shape, tensor.n_bytes, read)
