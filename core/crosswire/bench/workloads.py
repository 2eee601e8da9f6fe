"""The fixed cases of ``crosswire bench``, by name. Their sizes suit the kind of device."""

from collections.abc import Callable, Iterable
from functools import partial

from crosswire.bench import cases, matrices
from crosswire.bench.cases import Case
from crosswire.plugin import Device, DType, dtypes

SWEEP_STEPS = 25


def _add(gpu: bool) -> Iterable[Case]:
    return [cases.add(16), cases.add(2**24)]


def _sum(gpu: bool) -> Iterable[Case]:
    return [cases.reduction("sum", (2**i, 2 ** (24 - i)), 1) for i in range(SWEEP_STEPS)]


def _reduce(gpu: bool) -> Iterable[Case]:
    for name in ("prod", "max", "mean", "var", "argmax", "any"):
        yield cases.reduction(name, (3001, 5003), 1)
    yield cases.reduction("sum", (3001, 5003), 0)
    yield cases.reduction("sum", (3001, 5003), 1, layout="transposed")
    yield cases.reduction("sum", (5_000_011, 3), 0)
    yield cases.reduction("sum", (301, 203, 251), 1)
    yield cases.reduction("sum", (301, 203, 251), (0, 2))


def _csr(gpu: bool) -> Iterable[Case]:
    for n in (100, 1000, 10_000):
        for percent in (0.1, 1, 5, 10):
            yield cases.csr(f"{n}² at {percent} %", partial(matrices.uniform, n, percent / 100))
    for label, build in matrices.large(gpu).items():
        yield cases.csr(label, build)


def _matmul(dtype: DType, gpu: bool) -> Iterable[Case]:
    sizes = [(100_000, 4, 4, 4), (20_000, 16, 16, 16), (32, 1, 128, 4096), (32, 512, 128, 512)]
    largest = (8, 4096, 4096, 4096) if gpu else (2, 1024, 1024, 1024)
    return [cases.matmul(size, dtype) for size in [*sizes, largest]]


def _eigh(gpu: bool) -> Iterable[Case]:
    large = [(2000, 32), (512, 64), (128, 128), (16, 500)] if gpu else [(500, 32), (64, 64)]
    for batch, n in [(100_000, 3), (10_000, 8), (10_000 if gpu else 2000, 16), *large, (1, 500)]:
        yield cases.eigh(batch, n)


def _nn(gpu: bool) -> Iterable[Case]:
    for name in ("softmax", "log_softmax", "rms_norm", "layer_norm"):
        yield cases.rows(name, (4096, 4096))


WORKLOADS: dict[str, Callable[[bool], Iterable[Case]]] = {
    "add": _add,
    "sum": _sum,
    "reduce": _reduce,
    "csr": _csr,
    "matmul": partial(_matmul, dtypes.float16),
    "matmul32": partial(_matmul, dtypes.float32),
    "eigh": _eigh,
    "nn": _nn,
}


def named(name: str, device: Device) -> Iterable[Case]:
    return WORKLOADS[name](device.info.kind == "gpu")


def from_file(path: str) -> Case:
    """The product with a Matrix Market file's matrix, in double precision."""
    matrix = matrices.read(path)
    dtype = dtypes.complex128 if matrix.dtype.kind == "c" else dtypes.float64
    name = path.replace("\\", "/").rpartition("/")[2]
    return cases.csr(f"{name} ({matrix.nnz} entries)", lambda: matrix, dtype)
