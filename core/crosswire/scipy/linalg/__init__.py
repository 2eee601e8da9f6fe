"""What ``scipy.linalg`` adds to NumPy: triangular, LU and Cholesky solvers, and ``expm``."""

from crosswire.errors import LinAlgError
from crosswire.scipy.linalg import exponential, factors, triangular
from crosswire.scipy.namespaces import functions_of, missing_from

_TABLE = exponential.FUNCTIONS | factors.FUNCTIONS | triangular.FUNCTIONS
_KERNELS = _TABLE.keys() - {"expm", "cholesky", "cho_factor"}
globals().update(_functions := functions_of("linalg", _TABLE, ["lu_factor"], _KERNELS))
__all__ = ["LinAlgError", *_functions]
__getattr__ = missing_from("linalg")
