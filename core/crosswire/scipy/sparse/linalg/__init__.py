"""``scipy.sparse.linalg`` on every device. Each iteration of a solver is replayed as one unit."""

from crosswire.scipy.namespaces import missing_from
from crosswire.scipy.sparse.linalg.block_eigenvalues import lobpcg
from crosswire.scipy.sparse.linalg.direct import norm, spsolve_triangular
from crosswire.scipy.sparse.linalg.eigenvalues import ArpackNoConvergence, eigsh, svds
from crosswire.scipy.sparse.linalg.least_squares import lsqr
from crosswire.scipy.sparse.linalg.operators import LinearOperator, aslinearoperator
from crosswire.scipy.sparse.linalg.restarted import gmres
from crosswire.scipy.sparse.linalg.short_recurrences import bicgstab, cg, minres

__all__ = [
    "ArpackNoConvergence",
    "LinearOperator",
    "aslinearoperator",
    "bicgstab",
    "cg",
    "eigsh",
    "gmres",
    "lobpcg",
    "lsqr",
    "minres",
    "norm",
    "spsolve_triangular",
    "svds",
]
__getattr__ = missing_from("sparse.linalg")
