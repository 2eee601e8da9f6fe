"""Quantises a model's float matrices as they are loaded.

Each gets the format that llama.cpp's medium mixes, such as Q4_K_M, give it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import gguf

import crosswire as cw
from crosswire_llama.architectures.config import Attention, Config
from crosswire_llama.checkpoint import FLOATS, Checkpoint, Matrix, ModelError, Tensor
from crosswire_llama.weights.arranging import LAYER_NAME

MOST_AT_ONCE = 1 << 25
"""The most weights that are on the device as floats at a time, unless one expert has more."""
_FOR_NARROW_ROWS = {"Q2_K": "Q4_0", "Q3_K": "Q4_0", "Q4_K": "Q5_0", "Q5_K": "Q5_1", "Q6_K": "Q8_0"}
_KEPT = "ffn_gate_inp", "ssm_conv1d", "per_layer_model_proj", ".bias"
"""The ends of the names of small tensors that need their precision."""


@dataclass(frozen=True)
class _Quantized(Tensor):
    """``read`` gives the floats of ``source``, which the device quantises."""

    source: Tensor

    def joined(self, others: Sequence[Tensor]) -> Tensor:
        parts = [self.source, *(other.source for other in others if isinstance(other, _Quantized))]
        whole = parts[0].joined(parts[1:])
        return _Quantized(self.format, whole.shape, whole.read, whole)

    @property
    def kind(self) -> tuple[str, ...]:
        return self.format, self.source.format

    def load(self, device: cw.Device, dtype: Any = None) -> Matrix:
        values = self.source.values()
        # A multiple of 64 rows, where there are many, so that the parts are joined as they are.
        step = max(MOST_AT_ONCE // math.prod(self.shape[1:]), 1)
        step -= step % 64 if step > 64 else 0
        try:
            parts = [
                cw.quant.quantize(cw.asarray(values[at : at + step], device=device), self.format)
                for at in range(0, len(values), step)
            ]
        except ValueError as error:
            raise ModelError(f"the model's weights are damaged ({error})") from error
        return cw.quant.concat(parts, axis=0) if len(parts) > 1 else parts[0]


def format_named(name: str) -> str:
    """It may be in lower case, or be llama.cpp's name for the mix, which ends in _M."""
    format = str(name).upper().replace("_K_M", "_K")
    if format not in cw.quant.QUANTIZE_FORMATS:
        known = ", ".join(cw.quant.QUANTIZE_FORMATS)
        raise ModelError(f"cannot quantise to {name!r}: choose from {known}")
    return format


def quantized(checkpoint: Checkpoint, format: str) -> Checkpoint:
    """The same model. Matrices that are quantised already stay as they are."""

    def converted(name: str, tensor: Tensor) -> Tensor:
        if tensor.format not in FLOATS or len(tensor.shape) < 2 or name.endswith(_KEPT):
            return tensor
        chosen = fitting(_finer(format, name, checkpoint.config), tensor.shape[-1])
        return _Quantized(chosen, tensor.shape, tensor.read, tensor) if chosen else tensor

    tensors = {name: converted(name, tensor) for name, tensor in checkpoint.tensors.items()}
    caveats, download = [*checkpoint.caveats], checkpoint.download
    if not any(isinstance(tensor, _Quantized) for tensor in tensors.values()):
        caveats.append(
            f"no matrix of floats can become {format}, so the model runs as it is stored"
        )
    fetch = (lambda: quantized(download(), format)) if download else None
    return replace(checkpoint, tensors=tensors, caveats=caveats, download=fetch)


def fitting(format: str, width: int) -> str | None:
    """The format, or else a finer one whose blocks fill a row of this width, if there is one."""
    for each in (format, _FOR_NARROW_ROWS.get(format, format)):
        if width % gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[each]][0] == 0:
            return each
    return None


def _finer(format: str, name: str, config: Config) -> str:
    """The format of a tensor, which has more bits where errors do the most harm."""
    if name == ("token_embd" if config.tied else "output"):
        return format if format == "Q8_0" else "Q6_K"
    if not (match := LAYER_NAME.fullmatch(name)):
        return format
    index, layers = int(match[1]), config.layers
    role = match[2].removesuffix("_exps").removesuffix("_shexp")
    block = config.blocks[index]
    if block.mixture and block.mixture.experts == 8:  # Attention is a small part of such a model.
        if role in ("attn_k", "attn_v"):
            return "Q8_0"
        if role == "attn_output" and format in ("Q2_K", "Q3_K", "Q4_K"):
            return "Q5_K"
    values = role in ("attn_v", "attn_qkv")
    if format == "Q2_K" and (values or role in ("ffn_down", "attn_output")):
        mixer = block.mixer
        few = isinstance(mixer, Attention) and mixer.heads >= 4 * mixer.kv_heads
        return "Q4_K" if values and few else "Q3_K"
    if format == "Q3_K" and (values or role in ("ffn_down", "attn_output")):
        early = index < (2 if values else layers // 16) and role != "attn_output"
        return "Q5_K" if early else "Q4_K"
    if format in ("Q4_K", "Q5_K") and (values or role == "ffn_down"):
        # The first and the last eighth of the layers, and every third between them.
        middle = layers // 8 <= index < 7 * layers // 8
        return format if middle and (index - layers // 8) % 3 != 2 else "Q6_K"
    return format
