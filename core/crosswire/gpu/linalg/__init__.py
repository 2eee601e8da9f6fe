"""Decompositions and solvers, on batches of matrices. Each module is imported at its first call."""

from importlib import import_module

from crosswire.gpu.linalg.pipeline import Pipeline
from crosswire.plugin import Answer, Call, Convert, Unsupported, dtypes

_MODULES = {
    "cholesky": "cholesky",
    "qr": "qr",
    **dict.fromkeys(["solve", "inv", "det", "slogdet"], "lu"),
    **dict.fromkeys(["svd", "svdvals"], "svd"),
}


def kernel(call: Call) -> Answer:
    name = call.op.name
    if name in ("eigh", "eigvalsh"):
        return import_module(f"{__name__}.eigh").kernel(call)
    if name in ("eig", "eigvals"):
        return Unsupported("no GPU kernel finds the eigenvalues of a matrix that is not Hermitian")
    if name not in _MODULES:
        return None
    dense = tuple([spec.dense(dtypes.widened(spec.dtype)) for spec in call.inputs])
    if dense != call.inputs:
        return Convert(*dense)
    return import_module(f"{__name__}.{_MODULES[name]}").kernel(Pipeline(call))
