"""The error function and the activations, against Python's ``math`` in float64."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from crosswire.plugin import dtypes
from crosswire.testing.case import Case, combinations
from crosswire.testing.samples import LAYOUTS, Sample

_erf, _erfc = np.vectorize(math.erf, [float]), np.vectorize(math.erfc, [float])


def _sigmoid(x: Any) -> Any:
    return np.where(x < 0, np.exp(x) / (1 + np.exp(x)), 1 / (1 + np.exp(-x)))


def _gelu(x: Any) -> Any:
    return np.maximum(x, -50) / 2 * _erfc(-x / math.sqrt(2))


def _gelu_by_tanh(x: Any) -> Any:
    return np.maximum(x, -50) * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _relative(function: Any, power: int) -> Any:
    """In the negative tail, one rounding of ``x`` is ``|x| ** power`` of the result, here too."""
    return lambda x: np.nan_to_num(abs(function(x)) * abs(np.clip(x, -50, 0)) ** power / 6)


_CALLS = {
    "erf": ("cw.erf(x)", _erf, 0),
    "sigmoid": ("cw.nn.sigmoid(x)", _sigmoid, 0),
    "leaky_relu": ("cw.nn.leaky_relu(x, 0.25)", lambda x: np.where(x < 0, x / 4, x), 0),
    "gelu": ("cw.nn.gelu(x)", _gelu, _relative(_gelu, 2)),
    "gelu_by_tanh": ("cw.nn.gelu(x, True)", _gelu_by_tanh, _relative(_gelu_by_tanh, 3)),
}
_EVERY_SIZE = "rng.normal(size=shape) * 10 ** rng.uniform(-3, 1.5, shape)"


def cases(full: bool) -> Iterator[Case]:
    for name, (code, right, scale) in _CALLS.items():
        for dtype, layout in combinations(full, name, dtypes.FLOATS, list(LAYOUTS)):
            for values in _EVERY_SIZE, "special":
                x = Sample(dtype, (37, 131), values, layout)
                yield Case(name, code, {"x": x}, 8, scale, right)
    x = Sample(dtypes.float32, (37, 131), "special")
    yield Case("maximum", "cw.nn.relu(x)", {"x": x}, expect=lambda x: np.maximum(x, 0))
