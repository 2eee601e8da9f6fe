"""The five workloads as cases: random inputs, and how to check a result against float64."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from crosswire.bench.peers import Library
from crosswire.plugin import DType, HostArray, Shape, dtypes
from crosswire.runtime.reference import REFERENCE

CHECKED = 32
"""Of a batched result, this many items along the first axis are checked, evenly spread."""


class Layout(NamedTuple):
    """How values are stored, and the view that gives them back."""

    store: Callable[[HostArray], HostArray]
    view: Callable[[Any], Any]


LAYOUTS = {
    "contiguous": Layout(lambda x: x, lambda x: x),
    "transposed": Layout(lambda x: np.ascontiguousarray(x.mT), lambda x: x.mT),
    "strided": Layout(lambda x: np.repeat(x, 2, axis=-1), lambda x: x[..., ::2]),
    "offset": Layout(lambda x: np.concatenate([x[..., :1], x], axis=-1), lambda x: x[..., 1:]),
}


def _first_distance(truth: HostArray, outputs: Sequence[HostArray]) -> float:
    return distance(outputs[0], truth)


@dataclass(frozen=True)
class Case:
    """One call. ``error(truth(inputs), outputs)`` gets the outputs at ``checked``."""

    workload: str
    label: str
    function: str
    inputs: Callable[[], Sequence[Any]]
    truth: Callable[[Sequence[Any]], Any]
    tolerance: float
    params: dict[str, Any] = field(default_factory=dict)
    layout: str = "contiguous"
    """That of the first input."""
    checked: Any = ...
    dtype: DType = dtypes.float32
    error: Callable[[Any, Sequence[HostArray]], float] = _first_distance


@cache
def _noise() -> HostArray:
    return np.random.default_rng(0).standard_normal(2**24 + 43, np.float32)


def values(shape: Shape, dtype: DType, start: int = 0) -> HostArray:
    """Normal random values; whole numbers and truths are cut from them."""
    size, kind, noise = math.prod(shape), dtypes.kind(dtype), _noise()[start:]
    flat = noise[:size] if size <= noise.size else np.resize(noise, size)
    if kind == "c":
        flat = flat + 1j * flat[::-1]
    flat = flat > 0 if kind == "b" else np.abs(flat * 20) if kind in "iu" else flat
    return flat.astype(dtype).reshape(shape)


def distance(result: HostArray, truth: HostArray, least_scale: float = 0.0) -> float:
    """The largest difference, over the largest true value or ``least_scale``."""
    if result.shape != truth.shape:
        return math.inf
    # Below its smallest normal number, a dtype's spacing no longer shrinks with its values.
    floats = dtypes.kind(result.dtype) in "fc"
    least = float(ml_dtypes.finfo(result.dtype).smallest_normal) if floats else 1.0
    truth = _wide(truth)
    scale = max(np.abs(truth).max(initial=0), least, least_scale)
    return float(np.abs(_wide(result) - truth).max(initial=0) / scale)


def _wide(x: Any) -> Any:
    return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64, copy=False)


def _eps(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype).eps) if dtypes.kind(dtype) in "fc" else 0.0


def tolerance(dtype: DType, roundings: float) -> float:
    """One rounding to the dtype, and some in the dtype that it accumulates in."""
    return _eps(dtype) + roundings * _eps(dtypes.widened(dtype))


def _spread(length: int) -> slice:
    return slice((length - 1) % (step := max(1, length // CHECKED)), None, step)


def _label(*parts: object) -> str:
    return " ".join(str(part) for part in parts if part not in ("contiguous", dtypes.float32.name))


def _by_numpy(function: str, checked: Any = ..., **params: Any) -> Callable[..., HostArray]:
    compute = Library(REFERENCE).function(function, **params)
    return lambda inputs: compute(_wide(inputs[0][checked]), *map(_wide, inputs[1:]))


def add(size: int) -> Case:
    def inputs() -> list[HostArray]:
        return [values((size,), dtypes.float32, start) for start in (0, 1)]

    return Case("add", f"a + b, {size} floats", "add", inputs, _by_numpy("add"), 2**-23)


def reduction(
    name: str, shape: Shape, axis: Any, dtype: DType = dtypes.float32, layout: str = "contiguous"
) -> Case:
    axes = range(len(shape)) if axis is None else np.atleast_1d(axis).tolist()
    count = math.prod(shape[a] for a in axes)

    def inputs() -> list[HostArray]:
        if name == "prod":  # Signs alone, as any long product of other values overflows.
            return [np.where(values(shape, dtypes.bool_), 1, -1).astype(dtype)]
        if name in ("any", "all"):  # Nearly all alike, so that no library can stop early.
            return [((values(shape, dtypes.float32) > 5.2) == (name == "any")).astype(dtype)]
        # Offset, so that totals do not cancel and a relative error means something.
        offset = dtype.type(min(1, 1000 / count) if dtype == dtypes.float16 else 1)
        return [values(shape, dtype) + offset]

    checked = ... if 0 in axes else _spread(shape[0])
    result = dtypes.float32 if name in ("mean", "var") and dtype.kind in "biu" else dtype
    return Case(
        "reduce",
        _label(name, dtype.name, shape, f"axis={axis}", layout),
        name,
        inputs,
        _by_numpy(name, checked, axis=axis),
        tolerance(result, 64),
        {"axis": axis},
        layout,
        checked,
        dtype,
    )


def rows(
    name: str,
    shape: Shape,
    dtype: DType = dtypes.float32,
    axis: int = -1,
    layout: str = "contiguous",
) -> Case:
    extras = {"rms_norm": 1, "layer_norm": 2}.get(name, 0)
    params = {} if extras else {"axis": axis}
    checked = ... if axis % len(shape) == 0 else _spread(shape[0])
    return Case(
        "nn",
        _label(name, dtype.name, shape, *[f"axis={axis}"][: axis != -1], layout),
        name,
        lambda: [values(shape, dtype), *(values(shape[-1:], dtype, i + 1) for i in range(extras))],
        _by_numpy(name, checked, **params),
        tolerance(dtype, 64),
        params,
        layout,
        checked,
        dtype,
    )


def matmul(
    sizes: Shape, dtype: DType = dtypes.float16, layout: str = "contiguous", shared: bool = False
) -> Case:
    """``sizes`` is (batch, m, k, n). With ``shared``, the batch has one right operand."""
    batch, m, k, n = sizes
    items, lines = (_spread(batch), slice(None)) if m <= CHECKED else (slice(-1, None), _spread(m))

    def truth(inputs: Sequence[Any]) -> HostArray:
        a, b = inputs
        return _wide(a[items, lines]) @ _wide(b if shared else b[items])

    return Case(
        "matmul",
        _label("matmul", dtype.name, sizes, layout, *["shared"][:shared]),
        "matmul",
        lambda: [values((batch, m, k), dtype), values((batch, k, n)[shared:], dtype, 7)],
        truth,
        tolerance(dtype, 7 + 2 * math.sqrt(k)),
        layout=layout,
        checked=(items, lines),
        dtype=dtype,
    )


def eigh(batch: int, n: int, dtype: DType = dtypes.float32, name: str = "eigh") -> Case:
    checked = _spread(batch) if n <= 64 else slice(-1, None)

    def inputs() -> list[HostArray]:
        x = values((batch, n, n), dtype)
        return [x + x.mT.conj()]

    def truth(inputs: Sequence[Any]) -> tuple[HostArray, HostArray]:
        x = _wide(inputs[0][checked])
        return x, np.linalg.eigvalsh(x)

    def error(truth: tuple[HostArray, HostArray], outputs: Sequence[HostArray]) -> float:
        x, eigenvalues = truth
        errors = [distance(outputs[0], eigenvalues)]
        for v in map(_wide, outputs[1:]):
            errors.append(distance(v * outputs[0][:, None] @ v.mT.conj(), x))
        return float(np.max(errors))

    label, allowed = _label(name, dtype.name, (batch, n, n)), _eps(dtype) * 16 * (n + 4)
    return Case(
        "eigh", label, name, inputs, truth, allowed, checked=checked, dtype=dtype, error=error
    )


def csr(
    label: str, build: Callable[[], Any], dtype: DType = dtypes.float32, columns: int = 0
) -> Case:
    """``build`` gives a SciPy matrix. With ``columns``, the product is with a dense matrix."""

    def inputs() -> list[Any]:
        matrix = build().astype(dtype)
        return [matrix, values((matrix.shape[1], columns)[: 1 + bool(columns)], dtype)]

    def truth(inputs: Sequence[Any]) -> HostArray:
        # SciPy adds in order, which over a row of millions is no oracle for its own precision.
        exact = np.result_type(dtype, np.longdouble if _eps(dtype) < 1e-10 else np.float64)
        matrix, x = (operand.astype(exact) for operand in inputs)
        return matrix @ x

    label = _label("csr", dtype.name, label, *[f"@ {columns} columns"][:columns])
    return Case("csr", label, "csr", inputs, truth, tolerance(dtype, 256), dtype=dtype)
