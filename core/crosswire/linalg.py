"""Linear algebra on matrices and on batches of them."""

from crosswire.errors import LinAlgError
from crosswire.functions.contractions import cross, outer, tensordot, trace, vecdot
from crosswire.functions.decompositions import (
    cholesky,
    det,
    eig,
    eigvals,
    inv,
    matrix_power,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from crosswire.functions.eigh import eigh, eigvalsh
from crosswire.functions.norms import matrix_norm, vector_norm
from crosswire.functions.products import matmul
from crosswire.functions.views import diagonal, matrix_transpose
from crosswire.runtime.linalg_errors import errors

__all__ = [
    "LinAlgError",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "errors",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
