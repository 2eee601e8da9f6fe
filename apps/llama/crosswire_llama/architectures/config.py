"""The parts that a model is built from, their sizes, and the tensors that each needs.

Tensors have the names that GGUF gives them, without ``.weight``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

Shapes: TypeAlias = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Rope:
    """The rotary embedding. It turns the first elements of a head, two for each frequency."""

    frequencies: tuple[float, ...]
    magnitude: float = 1.0
    """Scales the elements that are turned."""
    long_frequencies: tuple[float, ...] = ()
    """LongRoPE has others for a sequence that is longer than ``short_context``."""
    short_context: int = 0
    query_growth: float = 0.0
    """Queries grow by this times the logarithm of their position, counted in ``short_context``."""


@dataclass(frozen=True)
class Attention:
    """Causal attention, in which runs of ``heads`` share each of the ``kv_heads``."""

    heads: int
    kv_heads: int
    head_width: int
    rope: Rope
    scale: float | None = None
    window: int | None = None
    biased: bool = False
    biased_output: bool = False
    normed: bool = False
    """Each head of the queries and keys has an RMS norm."""
    normed_values: bool = False
    keys_as_values: bool = False
    """One projection gives both, which then differ in their norms and the rotary embedding."""
    gated: bool = False
    sinks: bool = False
    lender: int | None = None
    """The earlier layer whose keys and values this one reads, if it has none of its own."""

    def projections(self) -> dict[str, int]:
        """The heads that each matrix makes of the layer's input."""
        heads = {"attn_gate": self.heads} if self.gated else {}
        heads["attn_q"] = self.heads
        if self.lender is None:
            names = ["attn_k"] if self.keys_as_values else ["attn_k", "attn_v"]
            heads |= dict.fromkeys(names, self.kv_heads)
        return heads

    def shapes(self, width: int) -> Shapes:
        rows = {name: heads * self.head_width for name, heads in self.projections().items()}
        shapes: Shapes = {name: (count, width) for name, count in rows.items()}
        shapes["attn_output"] = width, rows["attn_q"]
        if self.biased:
            shapes |= _biases({name: shapes[name] for name in rows})
        if self.biased_output:
            shapes["attn_output.bias"] = (width,)
        if self.normed:
            shapes |= {f"{n}_norm": (self.head_width,) for n in ("attn_q", "attn_k") if n in rows}
        if self.sinks:
            shapes["attn_sinks"] = (self.heads,)
        return shapes


@dataclass(frozen=True)
class DeltaRule:
    """Linear attention by the gated delta rule, after a causal convolution of ``taps`` tokens."""

    key_heads: int
    value_heads: int
    key_width: int
    value_width: int
    taps: int
    tiled: bool = False
    """Value heads take the key heads in turn, as in GGUF files, rather than in runs."""

    @property
    def channels(self) -> int:
        """The elements of a token's queries, keys and values."""
        return 2 * self.key_heads * self.key_width + self.value_heads * self.value_width

    def shapes(self, width: int) -> Shapes:
        values = self.value_heads * self.value_width
        return {
            "attn_qkv": (self.channels, width),
            "attn_gate": (values, width),
            "ssm_beta": (self.value_heads, width),
            "ssm_alpha": (self.value_heads, width),
            "ssm_conv1d": (self.channels, self.taps),
            "ssm_dt.bias": (self.value_heads,),
            "ssm_a": (self.value_heads,),
            "ssm_norm": (self.value_width,),
            "ssm_out": (width, values),
        }


@dataclass(frozen=True)
class Mixture:
    """Feed-forward networks of the width ``hidden``, of which each token takes a few."""

    experts: int
    chosen: int
    hidden: int
    normalised: bool = True
    """The weights of the chosen experts add up to 1."""
    biased: bool = False
    shared: int = 0
    """The width of an expert that every token takes, through a gate of its own."""

    def shapes(self, width: int) -> Shapes:
        routed = _gated_shapes(width, self.hidden, "_exps")
        shapes: Shapes = {name: (self.experts, *shape) for name, shape in routed.items()}
        shapes["ffn_gate_inp"] = self.experts, width
        if self.biased:
            shapes |= _biases(shapes)
        if self.shared:
            shapes |= _gated_shapes(width, self.shared, "_shexp") | {"ffn_gate_inp_shexp": (width,)}
        return shapes


def _biases(matrices: Shapes) -> Shapes:
    return {f"{name}.bias": shape[:-1] for name, shape in matrices.items()}


def _gated_shapes(width: int, hidden: int, suffix: str = "") -> Shapes:
    shapes = {"ffn_gate": (hidden, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    return {name + suffix: shape for name, shape in shapes.items()}


@dataclass(frozen=True)
class Block:
    """A layer: a mixer of tokens, then a feed-forward network, a mixture, or both side by side."""

    mixer: Attention | DeltaRule
    hidden: int = 0
    mixture: Mixture | None = None
    biased: bool = False

    def shapes(self, width: int) -> Shapes:
        shapes = {"attn_norm": (width,), **self.mixer.shapes(width), "ffn_norm": (width,)}
        if self.hidden:
            shapes |= (dense := _gated_shapes(width, self.hidden))
            shapes |= _biases(dense) if self.biased else {}
        if self.mixture:
            shapes |= self.mixture.shapes(width)
        if self.mixture and self.hidden:
            norms = "ffn_gate_inp.scale", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2"
            shapes |= dict.fromkeys(norms, (width,))
            shapes["ffn_down_exps.scale"] = (self.mixture.experts,)
        return shapes


@dataclass(frozen=True)
class Config:
    """A whole model. ``context`` is the most tokens that it was made for."""

    width: int
    vocabulary: int
    context: int
    blocks: tuple[Block, ...]
    eps: float = 1e-5
    tied: bool = False
    """The embeddings serve as the output too."""
    activation: str = "silu"
    clamp: tuple[float, float] | None = None
    """The limit and the slope of a clamped SwiGLU, which takes the activation's place."""
    embedding_scale: float = 1.0
    residual_scale: float = 1.0
    logit_scale: float = 1.0
    logit_cap: float | None = None
    post_norms: bool = False
    """What a layer adds to the residual stream is normed first."""
    layer_scales: bool = False
    layer_inputs: int = 0
    """The width of an embedding that each layer has of its own."""
    headroom: float = 1.0
    """How many times the range of float16 the hidden units of a feed-forward network may reach."""

    @property
    def layers(self) -> int:
        return len(self.blocks)

    @property
    def short_context(self) -> int:
        """With LongRoPE, a sequence of more tokens has other keys from its start. Otherwise 0."""
        ropes = (block.mixer.rope for block in self.blocks if isinstance(block.mixer, Attention))
        return next((rope.short_context for rope in ropes if rope.long_frequencies), 0)

    @property
    def feed_forward(self) -> int:
        """The most hidden units that a token passes in one layer."""
        return max(
            b.hidden + (m.chosen * m.hidden + m.shared if (m := b.mixture) else 0)
            for b in self.blocks
        )

    def layer_shapes(self, index: int) -> Shapes:
        """The tensors of one layer."""
        shapes, vector = self.blocks[index].shapes(self.width), (self.width,)
        if self.post_norms:
            shapes |= {"post_attention_norm": vector, "post_ffw_norm": vector}
        if self.layer_scales:
            shapes["layer_output_scale"] = (1,)
        if own := self.layer_inputs:
            shapes |= {"inp_gate": (own, *vector), "proj": (*vector, own), "post_norm": vector}
        return {f"blk.{index}.{name}": shape for name, shape in shapes.items()}

    def shapes(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Every tensor."""
        table = self.vocabulary, self.width
        yield from {"token_embd": table, "output_norm": (self.width,)}.items()
        if not self.tied:
            yield "output", table
        if own := self.layer_inputs:
            yield "per_layer_token_embd", (self.vocabulary, self.layers * own)
            yield "per_layer_model_proj", (self.layers * own, self.width)
            yield "per_layer_proj_norm", (own,)
        for index in range(self.layers):
            yield from self.layer_shapes(index).items()
