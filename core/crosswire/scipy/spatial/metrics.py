"""Distances between all pairs of points. Those of differences are summed without cancellation."""

import math
from functools import cache
from typing import Any, NamedTuple

import crosswire as cw
import crosswire.numpy as cnp
from crosswire.numpy.arguments import Lacking, array, cast, held, require, stored
from crosswire.numpy.fusing import fused
from crosswire.runtime.array import Array


class _Metric(NamedTuple):
    """Two weighted sums over the axes, and what is made of them. ``p`` is Minkowski's order."""

    terms: Any
    finish: Any = lambda total, other, p: total


def _share(a: Any, b: Any) -> Any:
    return 0 if b == 0 else a / b


def _ratio(total: Any, other: Any, p: Any) -> Any:
    return total / other


_METRICS = {
    "sqeuclidean": _Metric(lambda u, v, p: ((u - v) * (u - v), 0)),
    "euclidean": _Metric(
        lambda u, v, p: ((u - v) * (u - v), 0), lambda total, _, p: math.sqrt(total)
    ),
    "cityblock": _Metric(lambda u, v, p: (abs(u - v), 0)),
    "chebyshev": _Metric(None),
    "minkowski": _Metric(
        lambda u, v, p: (abs(u - v) ** p, 0), lambda total, _, p: total ** (1 / p)
    ),
    "canberra": _Metric(lambda u, v, p: (_share(abs(u - v), abs(u) + abs(v)), 0)),
    "braycurtis": _Metric(lambda u, v, p: (abs(u - v), abs(u + v)), _ratio),
    "hamming": _Metric(lambda u, v, p: (u != v, 1), _ratio),
    "jaccard": _Metric(
        lambda u, v, p: ((u != 0) != (v != 0), (u != 0) | (v != 0)),
        lambda total, other, p: _share(total, other),
    ),
}
_ORDERS = {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}
_OPTIONS = {"minkowski": {"p", "w"}, "seuclidean": {"V"}}


@cache
def _kernel(name: str) -> Any:
    terms, finish = _METRICS[name]

    def distances(a: Any, b: Any, p: Any, out: Any, *weights: Any) -> None:
        """``b`` is transposed, so that neighbouring results read neighbouring elements."""
        w = weights[0] if weights else None
        for i, j in cw.parallel(*out.shape):
            total = other = out.dtype.type(0)
            for k in range(len(b)):
                if terms is None:
                    total = (
                        total
                        if w is not None and w[k] == 0
                        else cw.maximum(total, abs(a[i, k] - b[k, j]))
                    )
                else:
                    first, second = terms(a[i, k], b[k, j], p)
                    total += first if w is None else w[k] * first
                    other += second if w is None else w[k] * second
            out[i, j] = finish(total, other, p)

    return cw.kernel(distances)


def _summed(name: str, a: Array, b: Array, w: Array | None = None, p: float = 2.0) -> Array:
    out = cw.empty((len(a), len(b)), dtype=a.dtype)
    _kernel(name)(a, b.T.copy(order="C"), float(p), out, *[w] * (w is not None))
    return out


@fused
def _opposed(cosines: Array) -> Array:
    return 1 - cw.clip(cosines, -1, 1)


def _angular(a: Array, b: Array, w: Array | None, is_centred: bool) -> Array:
    units = []
    for x in a, b:
        x = x - cnp.average(x, 1, w, keepdims=True) if is_centred else x
        x = x if w is None else x * cw.sqrt(w)
        units.append(x / cw.linalg.vector_norm(x, axis=1, keepdims=True))
    return _opposed(units[0] @ units[1].T)


def _given(value: Any, shape: tuple[int, ...], like: Array) -> Array:
    if (x := cast(array(value), like.dtype)).shape != shape:
        raise ValueError(
            f"an option of the metric has shape {x.shape}, and the points need {shape}"
        )
    return x


def cdist(
    XA: Array, XB: Array, metric: Any = "euclidean", *, out: Any = None, **kwargs: Any
) -> Array:
    if XA.ndim != 2 or XB.ndim != 2 or XA.shape[1] != XB.shape[1]:
        raise ValueError(f"shapes {XA.shape} and {XB.shape} are not rows of points in one space")
    if metric not in (*_METRICS, *_OPTIONS, "cosine", "correlation") or "c" in (
        XA.dtype.kind,
        XB.dtype.kind,
    ):
        raise Lacking(f"the metric {metric!r} for {XA.dtype} and {XB.dtype}")
    if unknown := kwargs.keys() - _OPTIONS.get(metric, {"w"}):
        raise TypeError(f"the metric {metric!r} has no option {min(unknown)}")
    (a, b), n = (cast(x, held(float)) for x in (XA, XB)), XA.shape[1]
    if (w := kwargs.get("w")) is not None:
        require((w := _given(w, (n,), a)) >= 0, "weights must not be negative")
    if metric in ("cosine", "correlation"):
        result = _angular(a, b, w, metric == "correlation")
    elif metric == "seuclidean":
        spread = kwargs.get("V")
        spread = cw.var(cw.concat([a, b]), axis=0, correction=1) if spread is None else spread
        result = _summed("euclidean", a, b, 1 / _given(spread, (n,), a))
    else:
        if not (p := float(kwargs.get("p", 2))) > 0:
            raise ValueError(f"p must be positive, not {p}")
        result = _summed(_ORDERS.get(p, metric) if metric == "minkowski" else metric, a, b, w, p)
    return stored(result, out, "no")
