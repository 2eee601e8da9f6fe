"""Layers of neural networks. 16-bit floats are computed in float32 and rounded once."""

from crosswire.ops.rows import LAYER_NORM, LOG_SOFTMAX, RMS_NORM, SOFTMAX
from crosswire.runtime.array import Array
from crosswire.runtime.dispatch import apply

__all__ = ["layer_norm", "log_softmax", "rms_norm", "softmax"]


def softmax(x: Array, axis: int = -1) -> Array:
    """``exp(x)``, scaled to add up to 1 along an axis. A row that is all ``-inf`` gives NaN.

    >>> print(cw.nn.softmax(cw.asarray([1000.0, 1000.0])))
    [0.5 0.5]
    """
    return apply(SOFTMAX, x, axis=axis)


def log_softmax(x: Array, axis: int = -1) -> Array:
    """The logarithm of `softmax`, without its underflow.

    >>> print(cw.nn.log_softmax(cw.asarray([0.0, -1000.0])))
    [    0. -1000.]
    """
    return apply(LOG_SOFTMAX, x, axis=axis)


def rms_norm(x: Array, weight: Array | None = None, eps: float = 1e-5) -> Array:
    """``x / sqrt(mean(x**2) + eps) * weight`` along the last axis, in the dtype of ``x``.

    >>> print(cw.nn.rms_norm(cw.asarray([2.0, -2.0]), eps=0.0))
    [ 1. -1.]
    """
    return apply(RMS_NORM, x, 1.0 if weight is None else weight, eps, axis=-1)


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array:
    """``(x - mean(x)) / sqrt(var(x) + eps) * weight + bias`` along the last axis.

    >>> print(cw.nn.layer_norm(cw.asarray([1.0, 5.0]), eps=0.0))
    [-1.  1.]
    """
    weighted, shifted = 1.0 if weight is None else weight, 0.0 if bias is None else bias
    return apply(LAYER_NORM, x, weighted, shifted, eps, axis=-1)
