"""Linear algebra on matrices and on batches of them."""

from crosswire.functions.eigh import eigh, eigvalsh
from crosswire.functions.products import matmul
from crosswire.functions.views import matrix_transpose

__all__ = ["eigh", "eigvalsh", "matmul", "matrix_transpose"]
