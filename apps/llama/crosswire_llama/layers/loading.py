"""Loads a layer's tensors onto its device, and multiplies by its matrices."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

import crosswire as cw
from crosswire_llama.architectures.config import Config
from crosswire_llama.checkpoint import FLOATS, Checkpoint, HostArray, Matrix, ModelError, Tensor


@dataclass(frozen=True)
class Linear:
    """Several matrices as one, so that one kernel serves all that have the same format."""

    parts: list[Matrix]
    bias: cw.Array | None = None

    def __call__(self, x: cw.Array, experts: cw.Array | None = None) -> cw.Array:
        """The float32 products. A mixture's matrices take the ``experts`` of each token too."""
        outputs = [_product(x, w, experts) for w in self.parts]
        y = cw.concat(outputs, axis=-1) if len(outputs) > 1 else outputs[0]
        if self.bias is None:
            return y
        return y + (self.bias if experts is None else self.bias[experts])


def _product(x: cw.Array, w: Matrix, experts: cw.Array | None) -> cw.Array:
    if isinstance(w, cw.Array):
        x = cw.astype(x, w.dtype, copy=False)
    if experts is None:
        return cw.quant.linear(x, w, out_dtype=cw.float32)
    return cw.quant.expert_linear(x, w, experts, out_dtype=cw.float32)


@dataclass(frozen=True)
class Loader:
    """The tensors whose names have a ``prefix``. ``progress`` is told the bytes of each."""

    checkpoint: Checkpoint
    device: cw.Device
    dtype: Any
    progress: Callable[[int], object]
    prefix: str = ""
    _constants: dict[Any, cw.Array] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.checkpoint.config

    def on(self, device: cw.Device) -> "Loader":
        return replace(self, device=device)

    def floats(self, name: str) -> HostArray:
        """A small tensor, in float32 on the host."""
        tensor = self._tensor(name)
        if tensor.format not in FLOATS:
            raise ModelError(f"the tensor {self.prefix}{name} is {tensor.format}, not floats")
        return tensor.values().astype(np.float32)

    def array(self, values: Any) -> cw.Array:
        return cw.asarray(values, dtype=cw.float32, device=self.device)

    def constant(self, values: tuple[float, ...]) -> cw.Array:
        """One array for all the layers of a device, so that `jit` does their common work once."""
        if (key := (values, self.device)) not in self._constants:
            self._constants[key] = self.array(values)
        return self._constants[key]

    def vector(self, name: str) -> cw.Array:
        return self.array(self.floats(name))

    def norm(self, name: str) -> Callable[[cw.Array], cw.Array]:
        weight, eps = self.vector(name), self.config.eps
        return lambda x: cw.nn.rms_norm(x, weight, eps)

    def matrix(self, name: str) -> Matrix:
        return self._tensor(name).load(self.device, self.dtype)

    def linear(self, *names: str, exact: bool = False) -> Linear:
        """The outputs of these matrices in turn. If ``exact``, floats are held in float32."""
        parts = []
        for _, run in groupby(map(self._tensor, names), lambda tensor: tensor.kind):
            first, *others = run
            whole = first.joined(others) if others else first
            parts.append(whole.load(self.device, cw.float32 if exact else self.dtype))
        bias = None
        if f"{self.prefix}{names[0]}.bias" in self.checkpoint.tensors:
            bias = self.array(np.concatenate([self.floats(f"{n}.bias") for n in names], axis=-1))
        return Linear(parts, bias)

    def _tensor(self, name: str) -> Tensor:
        tensor = self.checkpoint.tensors[self.prefix + name]
        self.progress(tensor.nbytes)
        return tensor
