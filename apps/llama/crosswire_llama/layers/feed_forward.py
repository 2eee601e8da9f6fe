"""Gated feed-forward networks, alone or as a mixture of experts."""

import crosswire as cw
from crosswire_llama.architectures.config import Config, Mixture
from crosswire_llama.layers.loading import Loader


def gated(config: Config, gate: cw.Array, up: cw.Array) -> cw.Array:
    """The model's activation of ``gate``, times ``up``."""
    if config.clamp:
        limit, slope = config.clamp
        gate = cw.minimum(gate, limit)
        return gate * cw.nn.sigmoid(slope * gate) * (cw.clip(up, -limit, limit) + 1)
    return (cw.nn.silu(gate) if config.activation == "silu" else cw.nn.gelu(gate, "tanh")) * up


def _greatest(scores: cw.Array, k: int) -> tuple[cw.Array, cw.Array]:
    """As `cw.top_k`, in fewer kernels: rows are so short that each score can count its betters."""
    index = cw.arange(scores.shape[-1], dtype=cw.int32, device=scores.device)
    own, other = scores[:, :, None], scores[:, None, :]
    ahead = (other > own) | ((other == own) & (index < index[:, None]))
    ranks = cw.sum(cw.astype(ahead, cw.int32), axis=-1, dtype=cw.int32)
    taken = ranks[:, None, :] == index[:k, None]
    return cw.sum(cw.where(taken, other, 0.0), axis=-1), cw.max(cw.where(taken, index, 0), axis=-1)


class FeedForward:
    """One network, or all the experts of a layer. ``suffix`` ends the names of its tensors."""

    def __init__(self, load: Loader, suffix: str = "") -> None:
        self.gate_up = load.linear(f"ffn_gate{suffix}", f"ffn_up{suffix}")
        self.down = load.linear(f"ffn_down{suffix}")
        self.config = load.config

    def __call__(self, x: cw.Array, experts: cw.Array | None = None) -> cw.Array:
        both = self.gate_up(x, experts)
        half, headroom = both.shape[-1] // 2, self.config.headroom
        hidden = gated(self.config, both[..., :half], both[..., half:])
        if headroom == 1:
            return self.down(hidden, experts)
        # A product may round its input to float16. No model that needs this has a bias here.
        return self.down(hidden * (1 / headroom), experts) * headroom


class MixtureLayer:
    """The router and the shared expert are with the layer. The other experts are on ``device``."""

    def __init__(self, form: Mixture, load: Loader, device: cw.Device, scaled: bool) -> None:
        self.form, self.device = form, device
        self.router = load.linear("ffn_gate_inp", exact=True)
        self.experts = FeedForward(load.on(device), "_exps")
        self.scales = load.on(device).vector("ffn_down_exps.scale") if scaled else None
        if form.shared:
            self.shared = FeedForward(load, "_shexp")
            self.shared_gate = load.vector("ffn_gate_inp_shexp")

    def __call__(self, x: cw.Array, routed_by: cw.Array | None = None) -> cw.Array:
        weights, chosen = self._route(self.router(x if routed_by is None else routed_by))
        y = self._mix(*self._sent(x, weights, chosen))
        if not self.form.shared:
            return y.to_device(x.device)
        # The shared expert is queued first, so that it runs while the other device works.
        gate = cw.nn.sigmoid(cw.sum(x * self.shared_gate, axis=-1, keepdims=True))
        return gate * self.shared(x) + y.to_device(x.device)

    def _route(self, scores: cw.Array) -> tuple[cw.Array, cw.Array]:
        """The weights and the indices of each token's experts."""
        if not self.form.normalised:
            return _greatest(cw.nn.softmax(scores), self.form.chosen)
        best, chosen = _greatest(scores, self.form.chosen)
        return cw.nn.softmax(best), chosen

    def _sent(self, x: cw.Array, weights: cw.Array, chosen: cw.Array) -> tuple[cw.Array, ...]:
        """The same on the experts' device, by one copy. A float32 holds an index exactly."""
        if x.device == self.device:
            return x, weights, chosen
        parcel = cw.concat([x, weights, cw.astype(chosen, cw.float32)], axis=-1)
        parcel, k = parcel.to_device(self.device), self.form.chosen
        return parcel[:, : -2 * k], parcel[:, -2 * k : -k], cw.astype(parcel[:, -k:], cw.int32)

    def _mix(self, x: cw.Array, weights: cw.Array, chosen: cw.Array) -> cw.Array:
        if self.scales is not None:
            weights = weights * self.scales[chosen]
        return cw.sum(self.experts(x[:, None], chosen) * weights[..., None], axis=1)
