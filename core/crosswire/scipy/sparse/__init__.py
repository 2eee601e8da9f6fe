"""``scipy.sparse`` on every device: immutable matrices in CSR, CSC and COO form."""

from importlib import import_module
from typing import Any

from crosswire.scipy.namespaces import missing_from
from crosswire.scipy.sparse.building import (
    block_array,
    block_diag,
    diags_array,
    eye_array,
    find,
    hstack,
    kron,
    kronsum,
    random_array,
    tril,
    triu,
    vstack,
)
from crosswire.scipy.sparse.formats import coo_array, csc_array, issparse
from crosswire.sparse import csr_array, sparray

__all__ = [
    "block_array",
    "block_diag",
    "coo_array",
    "csc_array",
    "csr_array",
    "diags_array",
    "eye_array",
    "find",
    "hstack",
    "issparse",
    "kron",
    "kronsum",
    "random_array",
    "sparray",
    "tril",
    "triu",
    "vstack",
]

_SUCCESSORS = {
    **{f"{name}_matrix": f"{name}_array" for name in ("csr", "csc", "coo")},
    **{name: f"{name}_array" for name in ("diags", "eye", "random")},
    "identity": "eye_array",
    "rand": "random_array",
    "bmat": "block_array",
    "spdiags": "diags_array",
}
"""These give SciPy's older matrices, for which ``*`` is the matrix product."""


def __getattr__(name: str) -> Any:
    if name == "linalg":
        return import_module(f"{__name__}.linalg")
    if name in _SUCCESSORS:
        raise AttributeError(
            f"crosswire.scipy.sparse has no {name}: use {_SUCCESSORS[name]}, and @ for products"
        )
    return missing_from("sparse")(name)
