"""Reads a model and its tensors. A file is only ever parsed as ONNX's binary protobuf."""

import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from crosswire_onnx.errors import ModelError
from crosswire_onnx.values import CARRIERS, Host, dtype_of

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto


def read(source: Source) -> tuple[onnx.ModelProto, Path | None]:
    """The model without its external weights, and the path that those are relative to."""
    path, name = None, "the model"
    if isinstance(source, str | os.PathLike):
        path, name = Path(source).absolute(), os.fspath(source)
        try:
            source = path.read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {name}: {error.strerror}") from error
    if isinstance(source, bytes):
        try:
            source = onnx.ModelProto.FromString(source)
        except DecodeError as error:
            raise ModelError(f"{name} is damaged, or is not an ONNX file ({error})") from error
    if not isinstance(source, onnx.ModelProto):
        raise TypeError(f"a model is a path, bytes or a ModelProto, not {type(source).__name__}")
    if not (source.HasField("graph") and source.opset_import):
        raise ModelError(f"{name} is damaged, or is not an ONNX file: it lacks a graph or opset")
    return source, path


def tensor(proto: onnx.TensorProto, model: Path | None) -> Host:
    """The values of a tensor. Those in an external file are mapped, and not yet read."""
    try:
        if min(proto.dims, default=0) < 0:
            raise ValueError(f"its shape is {list(proto.dims)}")
        if proto.data_location == onnx.TensorProto.EXTERNAL:
            return _external(proto, model)
        return onnx.numpy_helper.to_array(proto)
    except ModelError:
        raise
    except (ValueError, TypeError, KeyError, OverflowError) as error:
        raise ModelError(f"the tensor {proto.name!r} is damaged: {error}") from error


def sparse_tensor(proto: onnx.SparseTensorProto, model: Path | None) -> Host:
    values, places = tensor(proto.values, model), tensor(proto.indices, model)
    try:
        dense = np.zeros(tuple(proto.dims), values.dtype)
        dense.flat[np.ravel_multi_index(places.T, dense.shape) if places.ndim > 1 else places] = (
            values
        )
    except (ValueError, TypeError, IndexError) as error:
        raise ModelError(f"the tensor {proto.values.name!r} is damaged: {error}") from error
    return dense


def _external(proto: onnx.TensorProto, model: Path | None) -> Host:
    entries = {entry.key: entry.value for entry in proto.external_data}
    path = _within_folder(entries.get("location", ""), model, proto.name)
    size, start = path.stat().st_size, int(entries.get("offset", 0))
    length = int(entries.get("length", size - start))
    if not 0 <= start <= start + length <= size:
        raise ValueError(f"it lies at bytes {start} to {start + length} of {path.name}'s {size}")
    data = np.memmap(path, np.uint8, "r", start, length) if length else np.empty(0, np.uint8)
    if (dtype := dtype_of(proto.data_type)) not in CARRIERS:
        return np.frombuffer(data, dtype).reshape(tuple(proto.dims))
    packed = onnx.TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=data.tobytes())
    return onnx.numpy_helper.to_array(packed)


def _within_folder(location: str, model: Path | None, name: str) -> Path:
    """The file of a tensor.

    Hugging Face's cache links a model and its weights into one folder of blobs. So a link may also
    lead to a file beside the one that the model's own link leads to.
    """
    said = f"the tensor {name!r} is stored in {location!r}"
    if model is None:
        raise ModelError(f"{said}: load the model by its path, so that its folder is known")
    path = Path(os.path.realpath(model.parent / location))
    plain = not (Path(location).anchor or ".." in Path(location).parts)
    inside = path.is_relative_to(model.parent.resolve()) or path.parent == model.resolve().parent
    if not (plain and inside):
        raise ModelError(f"{said}, which is outside the model's folder")
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise ModelError(f"{said}, which is not a readable file in {model.parent}")
    return path
