"""What a model says about itself, and the check of feeds against that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx

import crosswire as cw
from crosswire_onnx.errors import FeedError, UnsupportedModelError
from crosswire_onnx.values import DType, Value, dtype_of


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]

    @classmethod
    def of(cls, model: onnx.ModelProto) -> "ModelMetadata":
        texts = model.producer_name, model.graph.name, model.domain, model.doc_string
        custom = {entry.key: entry.value for entry in model.metadata_props}
        return cls(*texts, model.graph.doc_string, model.model_version, custom)


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A length in its ``shape`` is a number, a name, or None."""

    name: str
    type: str
    """As ONNX writes it, such as ``tensor(float)``."""
    shape: list[int | str | None]
    dtype: DType | None = field(default=None, repr=False)
    """That of a tensor's elements, also within a sequence or an optional."""
    has_rank: bool = field(default=False, repr=False)

    @classmethod
    def of(cls, info: onnx.ValueInfoProto) -> "NodeArg":
        kind, wrappers = info.type, []
        while (which := kind.WhichOneof("value")) in ("sequence_type", "optional_type"):
            wrappers.append("seq" if which == "sequence_type" else "optional")
            kind = getattr(kind, which).elem_type
        if which not in ("tensor_type", None):
            said = which.removesuffix("_type").replace("_", " ")
            raise UnsupportedModelError(f"{info.name!r} is a {said}, which is not supported")
        tensor = kind.tensor_type
        dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
        text = f"tensor({onnx.TensorProto.DataType.Name(tensor.elem_type).lower()})"
        for wrapper in reversed(wrappers):
            text = f"{wrapper}({text})"
        if "seq" in wrappers:
            return cls(info.name, text, [], dtype)
        shape = [_length(n) for n in tensor.shape.dim]
        return cls(info.name, text, shape, dtype, tensor.HasField("shape"))

    @property
    def is_optional(self) -> bool:
        return self.type.startswith("optional")

    def checked(self, value: Any) -> Value:
        if value is None and self.is_optional:
            return None
        if "seq(" not in self.type:
            return self._tensor(value)
        if not isinstance(value, list | tuple):
            raise FeedError(f"{self.name!r} takes a list of arrays, not {type(value).__name__}")
        return [self._tensor(each) for each in value]

    def _tensor(self, x: Any) -> Value:
        if type(x) is not np.ndarray and not isinstance(x, cw.Array):
            x = self._array(x)
        if x.dtype.kind in "SUT":
            x = x.astype(str).astype(object)
        if self.dtype is not None and x.dtype != self.dtype:
            raise FeedError(f"{self.name!r} takes {self.type}, not {x.dtype}: cast it")
        if self.has_rank and not _fits(x.shape, self.shape):
            raise FeedError(f"{self.name!r} takes the shape {self.shape}, not {list(x.shape)}")
        return x

    def _array(self, x: Any) -> Value:
        """Numbers and lists take the input's type, if that loses no more than rounding."""
        if isinstance(x, np.ndarray | np.generic):
            return np.asarray(x)
        if not isinstance(x, list | tuple | int | float | str):
            raise FeedError(
                f"{self.name!r} takes a NumPy or Crosswire array, not {type(x).__name__}"
            )
        try:
            given = np.asarray(x)
            kinds = "biuf" if self.dtype is None or self.dtype.kind in "fV" else "biu"
            return (
                np.asarray(x, self.dtype) if given.dtype.kind in kinds or not given.size else given
            )
        except (ValueError, OverflowError) as error:
            raise FeedError(f"{self.name!r} takes {self.type}: {error}") from error


def _length(dimension: Any) -> int | str | None:
    is_fixed = dimension.HasField("dim_value") and dimension.dim_value >= 0
    return dimension.dim_value if is_fixed else dimension.dim_param or None


def _fits(shape: Sequence[int], declared: Sequence[int | str | None]) -> bool:
    pairs = zip(shape, declared, strict=False)
    return len(shape) == len(declared) and all(n == m or type(m) is not int for n, m in pairs)


def checked(feeds: Mapping[str, Any], inputs: Sequence[NodeArg]) -> list[Value]:
    """The value of each input."""
    names = [each.name for each in inputs]
    if unknown := [name for name in feeds if name not in names]:
        raise FeedError(f"the model has no input {unknown[0]!r}: it has {listed(names)}")
    if missing := [each.name for each in inputs if not (each.name in feeds or each.is_optional)]:
        raise FeedError(f"the feeds lack {listed(missing)}")
    return [each.checked(feeds.get(each.name)) for each in inputs]


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names)) or "none"
