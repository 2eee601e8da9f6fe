"""Runs ONNX models on any mix of devices, through the public API of Crosswire."""

from crosswire_onnx.errors import FeedError, ModelError, NodeError, UnsupportedModelError
from crosswire_onnx.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from crosswire_onnx.session import InferenceSession
from crosswire_onnx.signatures import ModelMetadata, NodeArg

__all__ = [
    "ExecutionMode",
    "FeedError",
    "GraphOptimizationLevel",
    "InferenceSession",
    "ModelError",
    "ModelMetadata",
    "NodeArg",
    "NodeError",
    "RunOptions",
    "SessionOptions",
    "UnsupportedModelError",
    "get_available_providers",
    "get_device",
]
