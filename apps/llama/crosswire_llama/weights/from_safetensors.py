"""Gives the tensors of safetensors files the names, and the values, that GGUF files have."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial

import gguf
import numpy as np

from crosswire_llama.architectures.model_types import ModelType
from crosswire_llama.checkpoint import FLOATS, HostArray, ModelError, Tensor

_WRAPPED = re.compile(r"^(?:model\.)?language_model\.(?:model\.)?")
_UNUSED = re.compile(
    r"(model\.)?(mtp|visual|vision_\w+|audio_\w+|embed_(vision|audio)|multi_modal_projector)\..*"
    r"|.*inv_freq"
)
"""The parts that see or hear, a draft model for speculation, and what the settings already say."""
_LAYER = re.compile(r"model\.layers\.(\d+)\.(.+)")
_ONE_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(.+)")
_IN_A_LAYER = {
    "block_sparse_moe.experts.w1": "ffn_gate_exps",
    "block_sparse_moe.experts.w2": "ffn_down_exps",
    "block_sparse_moe.experts.w3": "ffn_up_exps",
    "block_sparse_moe.input_linear": "ffn_gate_up_exps",
    "block_sparse_moe.output_linear": "ffn_down_exps",
    "block_sparse_moe.experts.gate_up_proj": "ffn_gate_up_exps",
    "block_sparse_moe.experts.down_proj": "ffn_down_exps",
    "block_sparse_moe.router": "ffn_gate_inp",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps",
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
    "mlp.experts.gate_up_proj_bias": "ffn_gate_up_exps.bias",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "experts.gate_proj": "ffn_gate_exps",
    "experts.up_proj": "ffn_up_exps",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "router.scale": "ffn_gate_inp.scale",
    "router.per_expert_scale": "ffn_down_exps.scale",
}
"""The names that the gguf package does not translate."""
MXFP4_BYTES = 16
"""The bytes that hold the 32 codes of a block."""


def translated(stored: Mapping[str, Tensor], kind: ModelType, width: int) -> dict[str, Tensor]:
    """The language model's tensors. A name that is not known stays as it is."""
    used = {key: tensor for key, tensor in stored.items() if not _UNUSED.fullmatch(key)}
    tensors: dict[str, Tensor] = {}
    for key, tensor in _stacked(dict(_packed(used))).items():
        name = _gguf_name(key, kind.gguf)
        if tensor.format not in (*FLOATS, "MXFP4"):
            raise ModelError(f"the tensor {key} is {tensor.format}, not one of {', '.join(FLOATS)}")
        if kind.norms_from_zero and name.endswith("norm") and not name.endswith("ssm_norm"):
            tensor = _computed(tensor, lambda weights: weights + 1)
        elif name.endswith(".ssm_a"):
            tensor = _computed(tensor, lambda logarithms: -np.exp(logarithms))
        tensors[name] = tensor
    tensors = _with_outputs_first(tensors, width, always=kind.gguf == "gpt-oss")
    if kind.gguf != "gpt-oss":
        return tensors
    return {n: t for pair in tensors.items() for n, t in _alternating_apart(*pair).items()}


def _gguf_name(key: str, architecture: str) -> str:
    bare = _WRAPPED.sub("model.", key).replace("model.lm_head", "lm_head").removesuffix(".weight")
    if not (layer := _LAYER.fullmatch(bare)):
        return _first_layer_names(architecture).get_name(bare) or key
    if layer[2] in _IN_A_LAYER:
        return f"blk.{layer[1]}.{_IN_A_LAYER[layer[2]]}"
    name = _first_layer_names(architecture).get_name(f"model.layers.0.{layer[2]}", [".bias"])
    return name.replace(".0.", f".{layer[1]}.") if name else key


@cache
def _first_layer_names(architecture: str) -> gguf.TensorNameMap:
    by_name = {name: member for member, name in gguf.MODEL_ARCH_NAMES.items()}
    return gguf.get_tensor_name_map(by_name[architecture], 1)


def _computed(tensor: Tensor, function: Callable[[HostArray], HostArray]) -> Tensor:
    return Tensor("F32", tensor.shape, lambda: function(tensor.values().astype(np.float32)))


def _stacked(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Experts that are stored one by one become one tensor."""
    tensors: dict[str, Tensor] = {}
    groups: dict[str, dict[int, Tensor]] = defaultdict(dict)
    for key, tensor in stored.items():
        if match := _ONE_EXPERT.fullmatch(key):
            groups[f"{match[1]}.{match[3]}"][int(match[2])] = tensor
        else:
            tensors[key] = tensor
    for key, group in groups.items():
        experts = [group[index] for index in range(len(group)) if index in group]
        if len(experts) < len(group) or len({(e.format, e.shape) for e in experts}) > 1:
            raise ModelError(f"some experts of {key} are missing, or unlike the others")
        shape = len(experts), *experts[0].shape
        tensors[key] = Tensor(experts[0].format, shape, partial(_stack, experts))
    return tensors


def _stack(experts: Sequence[Tensor]) -> HostArray:
    return np.stack([expert.values() for expert in experts])


def _packed(stored: Mapping[str, Tensor]) -> Iterator[tuple[str, Tensor]]:
    """The codes and the scales of an MXFP4 tensor become one tensor."""
    for key, tensor in stored.items():
        name, _, part = key.rpartition("_")
        codes, scales = stored.get(f"{name}_blocks"), stored.get(f"{name}_scales")
        if part not in ("blocks", "scales") or not (codes and scales):
            yield key, tensor
        elif {codes.format, scales.format} != {"U8"} or codes.shape != (*scales.shape, MXFP4_BYTES):
            raise ModelError(f"the blocks and the scales of {name} are not those of MXFP4")
        elif part == "blocks":
            shape = *scales.shape[:-1], scales.shape[-1] * 2 * MXFP4_BYTES
            yield (
                name.removesuffix("_blocks"),
                Tensor("MXFP4", shape, partial(_mxfp4, codes, scales)),
            )


def _mxfp4(codes: Tensor, scales: Tensor) -> HostArray:
    """Here a byte has two neighbours of a block. In GGUF it has elements i and i + 16."""
    pairs = codes.read()
    first, second = pairs[..., : MXFP4_BYTES // 2], pairs[..., MXFP4_BYTES // 2 :]
    blocks = np.empty((*scales.shape, 1 + MXFP4_BYTES), np.uint8)
    blocks[..., 0] = scales.read()
    blocks[..., 1::2] = first & 0x0F | second << 4
    blocks[..., 2::2] = first >> 4 | second & 0xF0
    return blocks


def _transposed(experts: Tensor) -> Tensor:
    count, inputs, outputs = experts.shape
    return Tensor(experts.format, (count, outputs, inputs), lambda: experts.values().swapaxes(1, 2))


def _with_outputs_first(tensors: dict[str, Tensor], width: int, always: bool) -> dict[str, Tensor]:
    """Some files have experts in floats as (inputs, outputs), which one of their shapes shows."""
    floats = {n: t for n, t in tensors.items() if n.endswith("_exps") and t.format in FLOATS}
    experts = {name: tensor for name, tensor in floats.items() if len(tensor.shape) == 3}
    misfits = (t.shape[1 if "down" in name else 2] != width for name, t in experts.items())
    if always or any(misfits):
        return tensors | {name: _transposed(tensor) for name, tensor in experts.items()}
    return tensors


def _alternating_apart(name: str, tensor: Tensor) -> dict[str, Tensor]:
    """The experts of gpt-oss alternate the outputs of gate and up."""
    if "gate_up_exps" not in name or len(tensor.shape) < 2:
        return {name: tensor}
    axis = -1 if name.endswith(".bias") else -2
    return {
        name.replace("gate_up", part): tensor.rows(slice(first, None, 2), axis)
        for first, part in enumerate(["gate", "up"])
    }
