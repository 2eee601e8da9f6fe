"""Reads a model and its tensors. A file is only ever parsed as ONNX's binary protobuf."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

from crosswire_onnx.errors import ModelError
from crosswire_onnx.values import CARRIERS, Host, dtype_of

Source: TypeAlias = str | os.PathLike[str] | bytes | onnx.ModelProto

MAPPED_FROM = 1 << 16
"""Bytes. Smaller tensors may stay on the host for as long as the session, and so are copied."""
MOST_MAPPED = 128
"""Files. Each takes a descriptor, and some models have a file for every tensor."""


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


class Tensors:
    """Reads the tensors of the model at a path."""

    def __init__(self, model: Path | None) -> None:
        self._model = model
        self._mapped: dict[Path, Host] = {}

    def dense(self, proto: onnx.TensorProto) -> Host:
        """The values of a large one in an external file are mapped, and not yet read."""
        with _blaming(proto.name):
            if min(proto.dims, default=0) < 0:
                raise ValueError(f"its shape is {list(proto.dims)}")
            if proto.data_location == onnx.TensorProto.EXTERNAL:
                return self._external(proto)
            return onnx.numpy_helper.to_array(proto)

    def sparse(self, proto: onnx.SparseTensorProto) -> Host:
        values, places = self.dense(proto.values), self.dense(proto.indices)
        with _blaming(proto.values.name):
            whole = np.zeros(tuple(proto.dims), values.dtype)
            flat = np.ravel_multi_index(places.T, whole.shape) if places.ndim > 1 else places
            whole.reshape(-1)[flat] = values
            return whole

    def _external(self, proto: onnx.TensorProto) -> Host:
        entries = {entry.key: entry.value for entry in proto.external_data}
        path = _within_folder(entries.get("location", ""), self._model, proto.name)
        size, start = path.stat().st_size, int(entries.get("offset", 0))
        end = start + int(entries.get("length", size - start))
        if not 0 <= start <= end <= size:
            raise ValueError(f"it lies at bytes {start} to {end} of {path.name}'s {size}")
        if end - start < MAPPED_FROM or not (
            path in self._mapped or len(self._mapped) < MOST_MAPPED
        ):
            data = np.fromfile(path, np.uint8, end - start, offset=start)
        else:
            if path not in self._mapped:
                self._mapped[path] = np.memmap(path, np.uint8, "r")
            data = self._mapped[path][start:end]
        if (dtype := dtype_of(proto.data_type)) not in CARRIERS:
            return np.frombuffer(data, dtype).reshape(tuple(proto.dims))
        packed = onnx.TensorProto(
            data_type=proto.data_type, dims=proto.dims, raw_data=data.tobytes()
        )
        return onnx.numpy_helper.to_array(packed)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except ModelError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise ModelError(f"the tensor {name!r} is damaged: {error}") from error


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
