"""One layer: its norms, its parts, and what they add to the residual stream, which is float32."""

from collections.abc import Callable

import crosswire as cw
from crosswire_llama.architectures.config import Block
from crosswire_llama.batch import Batch
from crosswire_llama.layers.feed_forward import FeedForward, MixtureLayer, gated
from crosswire_llama.layers.loading import Loader

Step = Callable[[cw.Array], cw.Array]
Mixer = Callable[[cw.Array, dict[cw.Device, Batch]], cw.Array]


class Layer:
    """It maps (tokens, width) to the same. ``experts`` is the device of its routed experts."""

    def __init__(self, block: Block, load: Loader, mixer: Mixer, experts: cw.Device) -> None:
        self.device, self.mixer, self.norm = load.device, mixer, load.norm("attn_norm")
        self.feed_forward = _feed_forward(block, load, experts)
        self.after_mixer = _ending(load, "post_attention_norm")
        self.after_feed_forward = _ending(load, "post_ffw_norm")
        if load.config.layer_inputs:
            self.gate, self.project = load.linear("inp_gate"), load.linear("proj")
            self.after_input = load.norm("post_norm")
            self.config = load.config
        self.scale = load.vector("layer_output_scale") if load.config.layer_scales else None

    def __call__(
        self, x: cw.Array, batches: dict[cw.Device, Batch], own_input: cw.Array | None
    ) -> cw.Array:
        x = x + self.after_mixer(self.mixer(self.norm(x), batches))
        x = x + self.after_feed_forward(self.feed_forward(x))
        if own_input is not None:
            x = x + self.after_input(self.project(gated(self.config, self.gate(x), own_input)))
        return x if self.scale is None else x * self.scale


def _ending(load: Loader, norm: str) -> Step:
    """What happens to a part's result before it is added to the residual stream."""
    if load.config.post_norms:
        return load.norm(norm)
    scale = load.config.residual_scale
    return lambda y: y if scale == 1 else y * scale


def _feed_forward(block: Block, load: Loader, experts: cw.Device) -> Step:
    norm, form = load.norm("ffn_norm"), block.mixture
    if not (form and block.hidden):
        only = MixtureLayer(form, load, experts, scaled=False) if form else FeedForward(load)
        return lambda x: only(norm(x))
    dense, mixture = FeedForward(load), MixtureLayer(form, load, experts, scaled=True)
    for_router, for_experts = load.norm("ffn_gate_inp.scale"), load.norm("pre_ffw_norm_2")
    after_dense, after_experts = load.norm("post_ffw_norm_1"), load.norm("post_ffw_norm_2")

    def side_by_side(x: cw.Array) -> cw.Array:
        y = after_dense(dense(norm(x)))
        return y + after_experts(mixture(for_experts(x), for_router(x) * x.shape[-1] ** -0.5))

    return side_by_side


class LayerInputs:
    """An input for each layer, from a table of its own and from the token's embedding."""

    def __init__(self, load: Loader) -> None:
        self.table, self.width = load.matrix("per_layer_token_embd"), load.config.layer_inputs
        self.project = load.linear("per_layer_model_proj")
        self.norm = load.norm("per_layer_proj_norm")

    def __call__(self, tokens: cw.Array, x: cw.Array) -> cw.Array:
        """Of shape (tokens, layers, width)."""
        shape = tokens.size, -1, self.width
        looked_up = cw.astype(self.table[tokens], cw.float32, copy=False) * self.width**0.5
        projected = cw.reshape(self.project(x) * x.shape[-1] ** -0.5, shape)
        return (self.norm(projected) + cw.reshape(looked_up, shape)) * 0.5**0.5
