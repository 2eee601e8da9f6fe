"""Softmax and the norms. Statistics are computed in at least float32."""

import math
from collections.abc import Callable
from typing import Any

import crosswire as cw
from crosswire_onnx import layouts
from crosswire_onnx.operators.reductions import hardmax
from crosswire_onnx.operators.shapes import flatten
from crosswire_onnx.operators.table import axis_of, choice, operator
from crosswire_onnx.values import cast, dtype_of, widened


def _over_trailing_axes(function: Callable[[cw.Array, int], cw.Array]) -> Callable[..., cw.Array]:
    """Before set 13, these operators take all axes from ``axis`` on as one."""
    return lambda x, *, axis: cw.reshape(function(flatten(x, axis=axis), -1), x.shape)


_ROWS: dict[str, Callable[[cw.Array, int], cw.Array]] = {
    "Softmax": cw.nn.softmax,
    "LogSoftmax": cw.nn.log_softmax,
    "Hardmax": hardmax,
}
for _op_type, _function in _ROWS.items():
    operator(_op_type, since=13)(_function)
    operator(_op_type)(_over_trailing_axes(_function))


def by_channel(values: cw.Array, rank: int) -> cw.Array:
    return cw.reshape(values, (-1, *[1] * (rank - 2)))


def _scaled(x: cw.Array, weight: cw.Array | None, bias: cw.Array | None) -> cw.Array:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@operator("Normalize")
def normalize(
    x: cw.Array,
    weight: cw.Array | None = None,
    bias: cw.Array | None = None,
    *,
    axes: tuple[int, ...],
    epsilon: float,
    centred: bool,
) -> cw.Array:
    """A layer norm over any axes, or an RMS norm if it is not ``centred``."""
    norm: Any = cw.nn.layer_norm if centred else cw.nn.rms_norm
    axes = tuple(sorted(axis_of(axis, x.ndim) for axis in axes))
    factors = [weight, bias][: 1 + centred]
    are_rows = all(each is None or each.shape == x.shape[-1:] for each in factors)
    if axes == (x.ndim - 1,) and are_rows and (centred or bias is None):
        return norm(x, *factors, eps=epsilon)
    last = tuple(range(-len(axes), 0))
    moved = cw.moveaxis(x, axes, last)
    rows = cw.reshape(moved, (*moved.shape[: -len(axes)], math.prod(moved.shape[-len(axes) :])))
    normal = cw.moveaxis(cw.reshape(norm(rows, eps=epsilon), moved.shape), last, axes)
    return _scaled(normal, weight, bias)


@operator("LayerNormalization")
def layer_norm(
    x: cw.Array,
    weight: cw.Array,
    bias: cw.Array | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
    outputs: int,
) -> Any:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    normal = normalize(x, weight, bias, axes=axes, epsilon=epsilon, centred=True)
    if outputs == 1:
        return normal
    wide, stash = widened(x), dtype_of(stash_type)
    inverse = 1 / cw.sqrt(cw.var(wide, axis=axes, keepdims=True) + epsilon)
    return normal, cast(cw.mean(wide, axis=axes, keepdims=True), stash), cast(inverse, stash)


@operator("RMSNormalization")
def rms_norm(x: cw.Array, weight: cw.Array, *, axis: int, epsilon: float) -> cw.Array:
    axes = tuple(range(axis_of(axis, x.ndim), x.ndim))
    return cast(normalize(x, weight, axes=axes, epsilon=epsilon, centred=False), weight.dtype)


@operator("GroupNormalization", since=21)
def group_norm(
    x: cw.Array, weight: cw.Array, bias: cw.Array, *, num_groups: int, epsilon: float
) -> cw.Array:
    if layouts.has_channels_together(x):
        last = layouts.channels_last(widened(x))
        positions, each = math.prod(x.shape[2:]), x.shape[1] // num_groups
        groups = cw.reshape(last, (len(x), positions, num_groups, each))
        mean, variance = (f(groups, axis=(1, 3), keepdims=True) for f in (cw.mean, cw.var))
        normal = cw.reshape((groups - mean) * (1 / cw.sqrt(variance + epsilon)), last.shape)
        return layouts.channels_second(cast(normal * weight + bias, x.dtype))
    groups = cw.reshape(x, (len(x), num_groups, math.prod(x.shape[1:]) // num_groups))
    normal = cw.reshape(cw.nn.layer_norm(widened(groups), eps=epsilon), x.shape)
    return cast(normal * by_channel(weight, x.ndim) + by_channel(bias, x.ndim), x.dtype)


@operator("InstanceNormalization")
def instance_norm(x: cw.Array, weight: cw.Array, bias: cw.Array, *, epsilon: float) -> cw.Array:
    return group_norm(x, weight, bias, num_groups=x.shape[1], epsilon=epsilon)


@operator("BatchNormalization", since=14)
def batch_norm(
    x: cw.Array,
    weight: cw.Array,
    bias: cw.Array,
    mean: cw.Array,
    variance: cw.Array,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> tuple[cw.Array, ...]:
    used, running = [mean, variance], []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        used = [cw.mean(widened(x), axis=axes), cw.var(widened(x), axis=axes)]
        pairs = zip((mean, variance), used, strict=True)
        running = [cast(old * momentum + new * (1 - momentum), old.dtype) for old, new in pairs]
    factor = by_channel(widened(weight) / cw.sqrt(widened(used[1]) + epsilon), x.ndim)
    centre, shift = by_channel(used[0], x.ndim), by_channel(bias, x.ndim)
    return layouts.pointwise(_shifted, x, centre, factor, shift), *running


def _shifted(x: cw.Array, centre: cw.Array, factor: cw.Array, shift: cw.Array) -> cw.Array:
    return cast((widened(x) - centre) * factor + shift, x.dtype)


@operator("BatchNormalization", most_outputs=1)
def batch_norm_for_inference(
    *operands: cw.Array, epsilon: float, momentum: float, is_test: int = 1
) -> tuple[cw.Array, ...]:
    return batch_norm(*operands, epsilon=epsilon, momentum=momentum, training_mode=0)


@operator("LpNormalization")
def lp_norm(x: cw.Array, *, axis: int, p: int) -> cw.Array:
    order = choice({1: 1, 2: 2}, p, "p")
    norm = cw.linalg.vector_norm(widened(x), axis=axis, keepdims=True, ord=order)
    return cast(cw.where(norm == 0, 0, x / norm), x.dtype)


@operator("LRN")
def local_response_norm(
    x: cw.Array, *, size: int, alpha: float, beta: float, bias: float
) -> cw.Array:
    squares = cw.reshape(widened(x) ** 2, (len(x), 1, x.shape[1], math.prod(x.shape[2:])))
    means = cw.nn.avg_pool(squares, (size, 1), 1, [((size - 1) // 2, size // 2), (0, 0)])
    return cast(x / (bias + alpha * cw.reshape(means, x.shape)) ** beta, x.dtype)
