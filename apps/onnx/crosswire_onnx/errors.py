"""The errors of loading and running a model."""

import crosswire as cw


class ModelError(cw.CrosswireError, ValueError):
    """The model cannot be read, or breaks ONNX's rules."""


class UnsupportedModelError(ModelError, NotImplementedError):
    """The model may be valid, but it uses an operator, a version or a type that is not offered."""


class FeedError(cw.CrosswireError, ValueError):
    """The arguments of a run do not match the model's inputs or outputs."""


class NodeError(cw.CrosswireError, RuntimeError):
    """A node cannot run on the values that reached it."""
