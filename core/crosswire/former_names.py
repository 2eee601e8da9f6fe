"""Keeps the private names in pickles of format 1 resolvable, wherever their objects are now.

The tables say where each name was when those pickles were written, so they never change. A name
that its module has lost is put back, and a module that is gone is stood in for.
"""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from crosswire import quant
from crosswire.interop import pickling
from crosswire.plugin.quant import Coding, Layout
from crosswire.quant import QuantizedArray
from crosswire.schedule.jit import jit

_PUBLIC = {
    "errors": (
        "CrosswireError DeviceMismatchError DeviceNotFoundError FallbackWarning OutOfMemoryError "
        "PluginError PluginWarning RetraceWarning TraceError UnsupportedError"
    ),
    "functions.casting": "astype",
    "functions.contractions": "linalg.cross linalg.outer linalg.trace tensordot vecdot",
    "functions.creation": (
        "arange empty empty_like eye full full_like linspace meshgrid ones ones_like zeros "
        "zeros_like"
    ),
    "functions.datatypes": "__array_namespace_info__ can_cast finfo iinfo isdtype result_type",
    "functions.decompositions": (
        "linalg.cholesky linalg.det linalg.eig linalg.eigvals linalg.inv linalg.matrix_power "
        "linalg.matrix_rank linalg.pinv linalg.qr linalg.slogdet linalg.solve linalg.svd "
        "linalg.svdvals"
    ),
    "functions.eigh": "linalg.eigh linalg.eigvalsh",
    "functions.einsum": "einsum",
    "functions.elementwise": (
        "abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert "
        "bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor ceil clip conj copysign "
        "cos cosh divide equal exp expm1 floor floor_divide greater greater_equal hypot isfinite "
        "isinf isnan less less_equal log log10 log1p log2 logaddexp logical_and logical_not "
        "logical_or logical_xor maximum minimum multiply negative nextafter not_equal positive "
        "pow reciprocal remainder round sign signbit sin sinh sqrt square subtract tan tanh trunc "
        "where"
    ),
    "functions.host": "asarray from_dlpack synchronize to_numpy",
    "functions.joining": "concat diff roll stack tile",
    "functions.norms": "linalg.matrix_norm linalg.vector_norm",
    "functions.products": "matmul",
    "functions.reductions": "all any argmax argmin max mean min prod std sum var",
    "functions.scans": "cumulative_prod cumulative_sum",
    "functions.searching": "count_nonzero nonzero",
    "functions.segments": "repeat segment_sum",
    "functions.selecting": "take take_along_axis",
    "functions.sets": "isin unique_all unique_counts unique_inverse unique_values",
    "functions.sorting": "argsort searchsorted sort top_k",
    "functions.triangles": "tril triu",
    "functions.views": (
        "broadcast_arrays broadcast_shapes broadcast_to expand_dims flip imag linalg.diagonal "
        "matrix_transpose moveaxis permute_dims real reshape squeeze unstack"
    ),
    "plugin.device": "Device DeviceInfo",
    "runtime.array": "Array",
    "runtime.dispatch": "apply",
    "runtime.explain": "explain",
    "runtime.policy": "fallback",
    "runtime.selection": "device devices plugins use",
    "schedule.jit": "jit",
    "schedule.profile": "profile",
    "schedule.sharding.array": "ShardedArray",
    "schedule.sharding.shard": "shard",
}
"""By module: the public names of the functions and classes that were defined in it."""

_RECORDS = {
    "functions.datatypes": "FloatInfo IntegerInfo",
    "functions.decompositions": "EigResult QRResult SVDResult SlogdetResult",
    "functions.eigh": "EighResult",
    "functions.sets": "UniqueAllResult UniqueCountsResult UniqueInverseResult",
    "functions.sorting": "TopKResult",
    "plugin.device": "Memory",
}

_PRIVATE = (
    ("interop.exporting", "restore", pickling.restore),
    ("plugin.quant", "Coding", Coding),
    ("plugin.quant", "Layout", Layout),
    ("schedule.jit", "Jitted", lambda function, devices: jit(function, devices=devices)),
)


def _names() -> Iterator[tuple[str, str, Any]]:
    for module, paths in _PUBLIC.items():
        for path in paths.split():
            yield module, path.rpartition(".")[2], pickling.public(path)
    for module, names in _RECORDS.items():
        for name in names.split():
            yield module, name, pickling.RECORDS[name]
    yield from _PRIVATE


def _module(name: str) -> ModuleType:
    """Importing `crosswire` has imported each of these modules that still exists."""
    if name not in sys.modules:
        _module(name.rpartition(".")[0])
        sys.modules[name] = ModuleType(name)
    return sys.modules[name]


def _fill_quantized(empty: QuantizedArray, state: tuple[None, dict[str, Any]]) -> None:
    """Format 1 holds the slots of quantised weights, laid out for the device that they were on."""
    data, format, layout = (state[1][slot] for slot in ("_data", "format", "_layout"))
    shape = data.shape if layout is None else (layout.rows, layout.cols)
    weights = quant.from_stored(data, format, shape)
    QuantizedArray.__init__(empty, weights._data, format, weights._layout)


def install() -> None:
    """Put back the names that are missing."""
    for module, name, value in _names():
        vars(_module(f"crosswire.{module}")).setdefault(name, value)
    QuantizedArray.__setstate__ = _fill_quantized  # type: ignore[attr-defined]
