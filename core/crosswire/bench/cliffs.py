"""The cliff search: cases of the five workloads, drawn from one fixed distribution.

Sizes are log-uniform, so tiny and large inputs are equally likely and few are powers of two.
"""

import math
import random
from collections.abc import Callable, Iterator
from functools import partial

from crosswire.bench import cases, matrices
from crosswire.bench.cases import Case
from crosswire.bench.timing import OURS, Row
from crosswire.plugin import Device, DType, Shape, dtypes

_REDUCTIONS = ("sum", "sum", "prod", "min", "max", "mean", "var", "argmin", "argmax", "any", "all")
_LAYOUTS = ("contiguous",) * 3 + ("transposed", "strided", "offset")


class _Draw(random.Random):
    largest = 2**24
    """The most elements of an input, or entries of a sparse matrix."""

    def size(self, low: float, high: float) -> int:
        return int(math.exp(self.uniform(math.log(low), math.log(max(high, low) + 1))))

    def shape(self, ndim: int) -> Shape:
        total = math.log(self.size(64, self.largest))
        cuts = [0, *sorted(self.uniform(0, total) for _ in range(ndim - 1)), total]
        return tuple(round(math.exp(cuts[i + 1] - cuts[i])) for i in range(ndim))

    def dtype(self, *others: DType) -> DType:
        """float32 half of the time."""
        return self.choice(others) if self.random() < 0.5 else dtypes.float32

    def layout(self, ndim: int) -> str:
        return self.choice([name for name in _LAYOUTS if ndim > 1 or name != "transposed"])


def _reduce(draw: _Draw) -> Case:
    name, ndim = draw.choice(_REDUCTIONS), draw.choice((1, 2, 2, 2, 3, 3, 4))
    count = 1 if name.startswith("arg") or name == "prod" else draw.choice((1, 1, 1, 2))
    axes = tuple(sorted(draw.sample(range(ndim), min(count, ndim))))
    axis = None if draw.random() < 0.1 else axes[0] if len(axes) == 1 else axes
    whole = () if name in ("mean", "var") else (dtypes.int32,)
    dtype = draw.dtype(dtypes.float64, dtypes.float16, *whole)
    dtype = dtypes.bool_ if name in ("any", "all") else dtype
    return cases.reduction(name, draw.shape(ndim), axis, dtype, draw.layout(ndim))


def _csr(draw: _Draw) -> Case:
    entries = draw.size(100, draw.largest / 2)
    n = max(10, entries // draw.size(2, 300), math.isqrt(4 * entries))
    patterns: dict[str, Callable[[], object]] = {
        "uniform": partial(matrices.uniform, n, entries / n**2),
        "banded": partial(matrices.banded, n, max(1, entries // n)),
        "power law": partial(matrices.power_law, n, entries),
        "one long row": partial(matrices.one_long_row, n, entries),
    }
    pattern = draw.choice(list(patterns))
    dtype = draw.dtype(dtypes.float64, dtypes.complex64, dtypes.complex128, dtypes.int32)
    columns = draw.size(2, min(64, draw.largest / entries)) if draw.random() < 0.2 else 0
    return cases.csr(f"{pattern}, {n} rows, {entries} entries", patterns[pattern], dtype, columns)


def _eigh(draw: _Draw) -> Case:
    n = draw.size(2, 256)
    batch = draw.size(1, draw.largest / 4 / (n + 4) ** 2 / 4)
    dtype = draw.dtype(dtypes.float64, dtypes.complex64, dtypes.complex128)
    return cases.eigh(batch, n, dtype, draw.choice(("eigh", "eigh", "eigvalsh")))


def _matmul(draw: _Draw) -> Case:
    longest = draw.choice((16, 128, 1024))
    m, k, n = (draw.size(1, longest) for _ in range(3))
    batch = draw.size(1, draw.largest / 2 / (m * k + k * n + m * n))
    dtype = draw.choice((dtypes.float16, dtypes.float16, dtypes.bfloat16, dtypes.float32))
    layout = draw.choice(("contiguous", "contiguous", "transposed"))
    return cases.matmul((batch, m, k, n), dtype, layout, shared=draw.random() < 0.2)


def _nn(draw: _Draw) -> Case:
    name = draw.choice(("softmax", "log_softmax", "rms_norm", "layer_norm"))
    ndim = draw.choice((2, 2, 3))
    axis = draw.randrange(ndim) if "softmax" in name and draw.random() < 0.3 else -1
    dtype = draw.dtype(dtypes.float64, dtypes.float16, dtypes.bfloat16)
    return cases.rows(name, draw.shape(ndim), dtype, axis, draw.layout(ndim))


FAMILIES = {"reduce": _reduce, "csr": _csr, "eigh": _eigh, "matmul": _matmul, "nn": _nn}


def drawn(seed: int, count: int, device: Device, family: str) -> Iterator[Case]:
    """Cases of one family, which depend on the seed alone, less those the device cannot hold."""
    draw = _Draw(f"{family} {seed}")
    found = (FAMILIES[family](draw) for _ in range(count))
    return (case for case in found if case.dtype in device.info.dtypes)


def excess(row: Row) -> float:
    """The row's time over 1.25 times the best peer's plus 3 µs. Above 1, it is a cliff."""
    allowed = 1.25 * (row.best_peer or math.inf) + 3e-6
    return row.seconds[OURS] / allowed if OURS in row.seconds else math.inf


def verdict(rows: list[Row]) -> str:
    found = sum(excess(row) > 1 for row in rows)
    return f"{found} of {len(rows)} cases take over 1.25× the best peer's time plus 3 µs"
