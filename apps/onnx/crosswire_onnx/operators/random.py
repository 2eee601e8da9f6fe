"""Random numbers. Each node has a generator of its own, which goes on from run to run."""

from typing import Any

import crosswire as cw
from crosswire_onnx.operators.table import Ints, operator, single
from crosswire_onnx.values import DType, Tensor, cast, dtype_of, widened


def _working(dtype: DType) -> DType:
    return dtype if dtype == cw.float64 else cw.float32


def _chosen(code: int | None, like: Tensor) -> DType:
    return like.dtype if code is None else dtype_of(code)


def _normal(shape: Ints, dtype: DType, *, seed: Any, mean: float, scale: float) -> cw.Array:
    return cast(seed.standard_normal(tuple(shape), _working(dtype)) * scale + mean, dtype)


def _uniform(shape: Ints, dtype: DType, *, seed: Any, low: float, high: float) -> cw.Array:
    return cast(seed.random(tuple(shape), _working(dtype)) * (high - low) + low, dtype)


@operator("RandomNormal", random=True)
def normal(*, shape: Ints, dtype: int, **how: Any) -> cw.Array:
    return _normal(shape, dtype_of(dtype), **how)


@operator("RandomNormalLike", random=True, inspects="like")
def normal_like(like: Tensor, *, dtype: int | None = None, **how: Any) -> cw.Array:
    return _normal(like.shape, _chosen(dtype, like), **how)


@operator("RandomUniform", random=True)
def uniform(*, shape: Ints, dtype: int, **how: Any) -> cw.Array:
    return _uniform(shape, dtype_of(dtype), **how)


@operator("RandomUniformLike", random=True, inspects="like")
def uniform_like(like: Tensor, *, dtype: int | None = None, **how: Any) -> cw.Array:
    return _uniform(like.shape, _chosen(dtype, like), **how)


@operator("Bernoulli", random=True)
def bernoulli(p: cw.Array, *, seed: Any, dtype: int | None = None) -> cw.Array:
    return cast(seed.random(p.shape, _working(p.dtype)) < p, _chosen(dtype, p))


@operator("Multinomial", random=True)
def multinomial(logits: cw.Array, *, seed: Any, dtype: int, sample_size: int) -> cw.Array:
    batch, classes = logits.shape
    repeated = cw.broadcast_to(widened(logits)[:, None], (batch, sample_size, classes))
    return cast(seed.categorical(repeated), dtype_of(dtype))


@operator("Dropout", since=10, random=True, reads="ratio training")
def dropout(x: cw.Array, ratio: Any = None, training: Any = False, *, seed: Any) -> tuple[Any, Any]:
    share = 0.5 if ratio is None else single(ratio)
    if not (single(training) and share):
        return x, cw.broadcast_to(cw.asarray(True), x.shape)
    kept = seed.random(x.shape, cw.float32) >= share
    return cw.where(kept, x / (1 - share), 0), kept


@operator("Dropout", since=7)
def dropout_for_inference(x: cw.Array, *, ratio: float) -> tuple[cw.Array, cw.Array]:
    """The mask of these versions has the input's type."""
    return x, cw.broadcast_to(cw.ones((), dtype=x.dtype), x.shape)
