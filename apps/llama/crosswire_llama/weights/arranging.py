"""Files join some matrices, and hold some that are never used. The layers load each one apart."""

import re
from collections.abc import Mapping

import numpy as np

from crosswire_llama.architectures.config import Attention, Config
from crosswire_llama.checkpoint import Tensor

_JOINED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_up": ("ffn_gate", "ffn_up"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}
"""The matrices whose rows a stored one may hold in turn."""
_BORROWED = re.compile(r"attn_[kv](_norm|\.bias)?")
LAYER_NAME = re.compile(r"blk\.(\d+)\.(.+)")


def arranged(config: Config, stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Tensors that fit no rule stay as they are, for `Checkpoint` to name what is wrong."""
    wanted = dict(config.shapes())
    tensors: dict[str, Tensor] = {}
    for name, tensor in stored.items():
        if (match := LAYER_NAME.fullmatch(name)) and int(match[1]) < config.layers:
            prefix, mixer = f"blk.{match[1]}.", config.blocks[int(match[1])].mixer
            parts = {match[2]: tensor}
            if match[2] in _JOINED:
                sizes = {
                    n: wanted[prefix + n][-2] for n in _JOINED[match[2]] if prefix + n in wanted
                }
                parts = _apart(tensor, sizes) or parts
            elif match[2] == "post_attention_norm" and not config.post_norms:
                parts = {"ffn_norm": tensor}
            elif isinstance(mixer, Attention):
                parts = _of_attention(match[2], tensor, mixer)
            tensors |= {prefix + part: each for part, each in parts.items()}
        elif name == "per_layer_token_embd" and len(tensor.shape) == 2:
            tensors[name] = tensor.rows(slice(config.vocabulary))
        else:
            tensors[name] = tensor
    return {name: _fitted(tensor, wanted.get(name)) for name, tensor in tensors.items()}


def _apart(tensor: Tensor, sizes: Mapping[str, int]) -> dict[str, Tensor]:
    """Nothing, unless the tensor has the rows of several."""
    if len(sizes) < 2 or tensor.shape[-2:-1] != (sum(sizes.values()),):
        return {}
    ends = dict(zip(sizes, np.cumsum([*sizes.values()]), strict=True))
    return {name: tensor.rows(slice(end - sizes[name], end)) for name, end in ends.items()}


def _of_attention(name: str, tensor: Tensor, form: Attention) -> dict[str, Tensor]:
    if form.lender is not None and _BORROWED.fullmatch(name):
        return {}
    axis, rows = -1 if name.endswith(".bias") else -2, 2 * form.heads * form.head_width
    if form.gated and name in ("attn_q", "attn_q.bias") and tensor.shape[:1] == (rows,):
        # Each head's query is followed by its gate.
        queries, gates = np.arange(rows).reshape(form.heads, 2, -1).swapaxes(0, 1).reshape(2, -1)
        gate = name.replace("attn_q", "attn_gate")
        return {name: tensor.rows(queries, axis), gate: tensor.rows(gates, axis)}
    return {name: tensor}


def _fitted(tensor: Tensor, wanted: tuple[int, ...] | None) -> Tensor:
    """Files differ in the axes of length 1 that they keep."""
    if wanted is None or tensor.shape == wanted:
        return tensor
    same = [n for n in tensor.shape if n != 1] == [n for n in wanted if n != 1]
    return Tensor(tensor.format, wanted, tensor.read) if same else tensor
