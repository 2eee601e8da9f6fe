"""A model as it is stored: its sizes and its tensors, under the names that GGUF gives them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import numpy as np
import numpy.typing as npt

import crosswire as cw
from crosswire_llama.architectures.config import Config

HostArray: TypeAlias = npt.NDArray[Any]
Matrix: TypeAlias = cw.Array | cw.quant.QuantizedArray

FLOATS = {"F32": cw.float32, "F16": cw.float16, "BF16": cw.bfloat16}
PACKED_GROWTH = 1.03
"""Repacked weights over their size in a file."""


class ModelError(ValueError):
    """A model or a request cannot be used. The message says why."""


class TooLongError(ModelError):
    """A prompt has more tokens than the context."""


class NotFiniteError(ModelError):
    """The model computed NaN or infinity."""

    def __init__(self) -> None:
        super().__init__(
            "the model's logits are NaN or infinite: its weights are damaged, or its values "
            "overflow float16, which --dtype float32 avoids"
        )


def read_text(path: Path) -> str:
    """A UTF-8 file, with or without a byte-order mark."""
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ModelError(f"{path} is not UTF-8 text, at byte {error.start}") from None


@dataclass(frozen=True)
class Tensor:
    """One tensor of a file. ``read`` gives its bytes, and may be a view of a memory map.

    Tensors that are derived from it read nothing until they are loaded. Every format stores each
    row apart from the others, so rows can be picked and joined without unpacking them.
    """

    format: str
    shape: tuple[int, ...]
    read: Callable[[], HostArray]

    @property
    def nbytes(self) -> int:
        span, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[self.format]]
        return math.prod(self.shape) // span * size

    @property
    def kind(self) -> tuple[str, ...]:
        """Tensors of one kind can be `joined`."""
        return (self.format,)

    def values(self) -> HostArray:
        """Its floats, or else the bytes of each row."""
        stored = np.ascontiguousarray(self.read()).reshape(-1)
        return stored.view(FLOATS.get(self.format, np.uint8)).reshape(*self.shape[:-1], -1)

    def rows(self, picked: slice | HostArray, axis: int = -2) -> "Tensor":
        """Some of its outputs. Those of a bias lie along the ``axis`` -1."""
        shape, after = list(self.shape), (slice(None),) * (-1 - axis)
        shape[axis] = np.broadcast_to(0, shape[axis])[picked].size
        return Tensor(self.format, tuple(shape), lambda: self.values()[..., picked, *after])

    def joined(self, others: Sequence["Tensor"]) -> "Tensor":
        """Its rows, and then those of other tensors of its kind."""
        parts = self, *others
        shape = *self.shape[:-2], sum(part.shape[-2] for part in parts), self.shape[-1]
        return replace(
            self, shape=shape, read=lambda: np.concatenate([p.values() for p in parts], axis=-2)
        )

    def load(self, device: cw.Device, dtype: Any = None) -> Matrix:
        """A copy on a device. Floats take ``dtype``, if one is given."""
        if self.format not in FLOATS:
            return cw.quant.from_gguf(self.read(), self.format, self.shape, device)
        return cw.asarray(self.values(), dtype=dtype, device=device, copy=True)

    def loaded_bytes(self, dtype: Any) -> int:
        """What `load` takes."""
        if self.format in cw.quant.PACKED_FORMATS:
            return int(self.nbytes * PACKED_GROWTH)
        held = (dtype or FLOATS[self.format]) if self.format in FLOATS else cw.float32
        return math.prod(self.shape) * np.dtype(held).itemsize


@dataclass(frozen=True)
class Checkpoint:
    """It is checked when it is made, and no weight has been read by then.

    ``caveats`` are what a user should know about a model that can be run. A model that is not on
    this machine yet has the tensors that its settings imply, and ``download`` gives the real ones.
    """

    config: Config
    tensors: Mapping[str, Tensor]
    caveats: Sequence[str] = ()
    download: Callable[[], "Checkpoint"] | None = None

    def __post_init__(self) -> None:
        extra = set(self.tensors)
        for name, shape in self.config.shapes():
            if name not in self.tensors:
                raise ModelError(f"the model lacks the tensor {name}")
            if (found := self.tensors[name].shape) != shape:
                raise ModelError(f"the tensor {name} has shape {found}, but the sizes give {shape}")
            extra.remove(name)
        if extra:
            raise ModelError(f"the tensor {min(extra)} is no part of the model's architecture")
