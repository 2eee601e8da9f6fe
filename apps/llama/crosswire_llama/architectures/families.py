"""Each architecture, as a function from its settings to the parts that it is made of."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from crosswire_llama.architectures.config import Attention, Block, Config, DeltaRule
from crosswire_llama.architectures.parts import (
    FULL,
    LINEAR,
    SLIDING,
    attention,
    dense,
    layers,
    layers_of_kind,
    mixture,
    model,
)
from crosswire_llama.architectures.rope import parameters_of
from crosswire_llama.architectures.settings import Settings
from crosswire_llama.checkpoint import ModelError

GEMMA_HEADROOM = 256.0
"""Gemma's activations pass 65,504, where float16 ends. A power of two scales them exactly."""


def _alike(s: Settings, mixer: Attention, **features: Any) -> Config:
    """Layers that are all the same, with experts if the settings count any."""
    if s.count("num_local_experts"):
        block = Block(mixer, mixture=mixture(s, "intermediate_size"))
    else:
        block = Block(mixer, **dense(s))
    return model(s, [block] * len(layers(s)), **features)


def llama(s: Settings) -> Config:
    return _alike(s, attention(s))


def mistral(s: Settings) -> Config:
    """Mixtral and Phi-3 too."""
    return _alike(s, attention(s, window=s.count("sliding_window") or None))


def granite(s: Settings) -> Config:
    return _alike(
        s,
        attention(s, scale=s.number("attention_multiplier", 1)),
        embedding_scale=s.number("embedding_multiplier", 1),
        residual_scale=s.number("residual_multiplier", 1),
        logit_scale=1 / s.number("logits_scaling", 1),
    )


def _qwen(s: Settings, mixers: list[Any]) -> Config:
    """A model with experts may have one feed-forward network in some of its layers."""

    def block(index: int) -> Block:
        sparse = s.count("num_local_experts") or s.count("num_experts")
        skipped = index in s.of_kind("mlp_only_layers", list)
        if not sparse or skipped or (index + 1) % s.size("decoder_sparse_step", 1):
            return Block(mixers[index], **dense(s))
        shared, normalised = s.count("shared_expert_intermediate_size"), s.flag("norm_topk_prob")
        experts = mixture(s, "moe_intermediate_size", shared=shared, normalised=normalised)
        return Block(mixers[index], mixture=experts)

    return model(s, map(block, layers(s)))


def _qwen_windows(s: Settings, full: Attention, usual: Callable[[int], bool]) -> list[Attention]:
    window = s.count("sliding_window") if s.flag("use_sliding_window") else 0
    local = replace(full, window=window or None)
    return [local if slides else full for slides in layers_of_kind(s, SLIDING, usual)]


def qwen_2(s: Settings) -> Config:
    full, first = attention(s, biased=True, biased_output=False), s.count("max_window_layers")
    return _qwen(s, _qwen_windows(s, full, lambda index: index >= first))


def qwen_2_mixture(s: Settings) -> Config:
    full = attention(s, biased=s.flag("qkv_bias"), biased_output=False)
    end = s.count("max_window_layers")
    return _qwen(s, _qwen_windows(s, full, lambda index: index % 2 == 0 and index < end))


def qwen_3(s: Settings) -> Config:
    first = s.count("max_window_layers")
    return _qwen(s, _qwen_windows(s, attention(s, normed=True), lambda index: index >= first))


def qwen_3_mixture(s: Settings) -> Config:
    return qwen_3(s | {"max_window_layers": 0})


def qwen_3_5(s: Settings) -> Config:
    full, period = attention(s, normed=True, gated=True), s.size("full_attention_interval", 4)
    sizes = "num_key_heads", "num_value_heads", "key_head_dim", "value_head_dim", "conv_kernel_dim"
    keys, values, key_width, value_width, taps = (s.size(f"linear_{name}") for name in sizes)
    if values % keys or taps < 2:
        raise ModelError(f"no delta rule has {values} heads over {keys} key heads and {taps} taps")
    recurrent = DeltaRule(keys, values, key_width, value_width, taps, s.flag("tiled_value_heads"))
    linear = layers_of_kind(s, LINEAR, lambda index: (index + 1) % period > 0)
    return _qwen(s | {"norm_topk_prob": True}, [recurrent if each else full for each in linear])


def _gemma(s: Settings, blocks: list[Block], **features: Any) -> Config:
    if s.values.get("use_bidirectional_attention") in (True, "all"):
        raise ModelError("this Gemma attends in both directions, so it cannot continue a text")
    return model(
        s,
        blocks,
        embedding_scale=s.size("hidden_size") ** 0.5,
        logit_cap=s.amount("final_logit_softcapping") or None,
        post_norms=True,
        headroom=GEMMA_HEADROOM,
        **features,
    )


def _gemma_windows(s: Settings) -> list[bool]:
    period = s.size("sliding_window_pattern", 6)
    return layers_of_kind(s, SLIDING, lambda index: (index + 1) % period > 0)


def _gemma_attention(s: Settings, slides: bool, **features: Any) -> Attention:
    """Older files give the rotary embedding of full attention, and only a base for the other."""
    given = Settings(parameters_of(s))
    rope: Mapping[str, Any] = given.of_kind(SLIDING if slides else FULL, dict)
    if slides:
        rope = {"rope_theta": s.number("rope_local_base_freq", 10_000), **rope}
    window = s.size("sliding_window") if slides else None
    return attention(s, rope or given.values, window=window, normed=True, **features)


def gemma_3(s: Settings) -> Config:
    scale = s.number("query_pre_attn_scalar") ** -0.5
    mixers = [_gemma_attention(s, slides, scale=scale) for slides in _gemma_windows(s)]
    return _gemma(s, [Block(mixer, s.size("intermediate_size")) for mixer in mixers])


def gemma_4(s: Settings) -> Config:
    sliding = [*_gemma_windows(s)[:-1], False]
    lenders = sliding[: max(len(sliding) - s.count("num_kv_shared_layers"), 0)]
    last_of_kind = {slides: index for index, slides in enumerate(lenders)}
    if set(last_of_kind) != set(sliding):
        raise s.refusal("num_kv_shared_layers", "few enough to leave a layer of each kind")
    experts = mixture(s, "moe_intermediate_size") if s.flag("enable_moe_block") else None

    def block(index: int) -> Block:
        slides, borrows = sliding[index], index >= len(lenders)
        own = s | _gemma_4_layer(s, index, slides)
        mixer = _gemma_attention(
            own,
            slides,
            scale=1.0,
            normed_values=True,
            keys_as_values=s.flag("attention_k_eq_v") and not slides,
            lender=last_of_kind[slides] if borrows else None,
        )
        doubled = borrows and s.flag("use_double_wide_mlp")
        return Block(mixer, own.size("intermediate_size") * (2 if doubled else 1), experts)

    own_inputs = s.count("hidden_size_per_layer_input")
    return _gemma(s, [*map(block, layers(s))], layer_scales=True, layer_inputs=own_inputs)


def _gemma_4_layer(s: Settings, index: int, slides: bool) -> Mapping[str, Any]:
    """The settings in which a layer differs. Newer files list them, by indices padded with 0."""
    if "per_layer_config" in s.values:
        listed = s.of_kind("per_layer_config", dict)
        by_index = Settings({key.lstrip("0") or "0": own for key, own in listed.items()})
        return by_index.of_kind(str(index), dict)
    own = {} if slides else {"head_dim": s.size("global_head_dim", 512)}
    if own and s.flag("attention_k_eq_v") and (heads := s.count("num_global_key_value_heads")):
        own["num_key_value_heads"] = heads
    return own


def gpt_oss(s: Settings) -> Config:
    full = attention(s, sinks=True)
    local = replace(full, window=s.size("sliding_window"))
    experts = mixture(s, "intermediate_size", biased=True)
    sliding = layers_of_kind(s, SLIDING, lambda index: index % 2 == 0)
    blocks = [Block(local if slides else full, mixture=experts) for slides in sliding]
    return model(s, blocks, clamp=(s.number("swiglu_limit", 7), s.number("swiglu_alpha", 1.702)))
