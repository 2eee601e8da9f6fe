"""A model as it is stored: its sizes and its tensors, under the names that GGUF gives them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

import crosswire as cw

HostArray: TypeAlias = npt.NDArray[Any]
Matrix: TypeAlias = cw.Array | cw.quant.QuantizedArray

FLOATS = {"F32": cw.float32, "F16": cw.float16, "BF16": cw.bfloat16}
PACKED_GROWTH = 1.03
"""Repacked weights over their size in a file."""
WIDEST_HEAD = 1 << 16
"""Far beyond any model. The rotary embedding is computed before the tensors confirm the width."""


class ModelError(ValueError):
    """A model or a request cannot be used. The message says why."""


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


def positive(name: str, value: Any, whole: bool = False) -> Any:
    """A setting of the model, which must be a finite number above 0."""
    if type(value) not in ((int,) if whole else (int, float)) or not 0 < value < math.inf:
        kind = "integer" if whole else "number"
        raise ModelError(f"the model's {name} must be a positive {kind}, not {value!r:.60}")
    return value


@dataclass(frozen=True)
class Config:
    """The sizes of a model. ``context`` is the most tokens that it was made for."""

    width: int
    feed_forward: int
    layers: int
    heads: int
    kv_heads: int
    vocabulary: int
    head_width: int
    context: int
    eps: float = 1e-5

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            positive(name, value, whole=name != "eps")
        if self.heads % self.kv_heads or self.head_width % 2 or self.head_width > WIDEST_HEAD:
            raise ModelError(
                f"no Llama has {self.heads} heads of width {self.head_width} "
                f"over {self.kv_heads} key heads"
            )

    def layer_shapes(self, index: int) -> dict[str, tuple[int, ...]]:
        """The tensors of one layer."""
        queries, keys = self.heads * self.head_width, self.kv_heads * self.head_width
        shapes = {
            "attn_norm": (self.width,),
            "attn_q": (queries, self.width),
            "attn_k": (keys, self.width),
            "attn_v": (keys, self.width),
            "attn_output": (self.width, queries),
            "ffn_norm": (self.width,),
            "ffn_gate": (self.feed_forward, self.width),
            "ffn_up": (self.feed_forward, self.width),
            "ffn_down": (self.width, self.feed_forward),
        }
        return {f"blk.{index}.{name}": shape for name, shape in shapes.items()}

    def shapes(self, tied: bool) -> Iterator[tuple[str, tuple[int, ...]]]:
        """Every tensor. Where the embeddings are ``tied``, they serve as the output too."""
        table = self.vocabulary, self.width
        yield from {"token_embd": table, "output_norm": (self.width,)}.items()
        if not tied:
            yield "output", table
        for index in range(self.layers):
            yield from self.layer_shapes(index).items()

    def frequencies(self, base: float) -> HostArray:
        """The rotary embedding's angle for one position, before any scaling."""
        return base ** -(np.arange(0, self.head_width, 2) / self.head_width)


@dataclass(frozen=True)
class Tensor:
    """One tensor of a file. ``read`` gives its bytes, and may be a view of a memory map."""

    format: str
    shape: tuple[int, ...]
    nbytes: int
    read: Callable[[], HostArray]

    def load(self, device: cw.Device, dtype: Any = None) -> Matrix:
        """A copy on a device. Floats take ``dtype``, if one is given."""
        if self.format not in FLOATS:
            return cw.quant.from_gguf(self.read(), self.format, self.shape, device)
        values = self.read().view(FLOATS[self.format]).reshape(self.shape)
        return cw.asarray(values, dtype=dtype, device=device, copy=True)

    def loaded_bytes(self, dtype: Any) -> int:
        """What `load` takes."""
        if self.format in cw.quant.PACKED_FORMATS:
            return int(self.nbytes * PACKED_GROWTH)
        held = (dtype or FLOATS[self.format]) if self.format in FLOATS else cw.float32
        return math.prod(self.shape) * np.dtype(held).itemsize


@dataclass(frozen=True)
class Checkpoint:
    """It is checked when it is made, and no weight has been read by then.

    ``caveats`` are what a user should know about a model that can be run.
    """

    config: Config
    tensors: Mapping[str, Tensor]
    frequencies: HostArray
    caveats: Sequence[str] = ()

    def __post_init__(self) -> None:
        extra = set(self.tensors)
        for name, shape in self.config.shapes(tied="output" not in self.tensors):
            if name not in self.tensors:
                raise ModelError(f"the model lacks the tensor {name}")
            if (found := self.tensors[name].shape) != shape:
                raise ModelError(f"the tensor {name} has shape {found}, but the sizes give {shape}")
            extra.remove(name)
        if extra:
            raise ModelError(f"the tensor {min(extra)} is no part of the Llama architecture")
