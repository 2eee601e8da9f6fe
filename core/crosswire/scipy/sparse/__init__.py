"""``scipy.sparse`` on every device: immutable matrices in CSR, CSC and COO form."""

from importlib import import_module
from typing import Any

from crosswire.scipy.namespaces import missing_from
from crosswire.scipy.sparse import building
from crosswire.scipy.sparse.building import block_array, diags_array, eye_array, find, random_array
from crosswire.scipy.sparse.formats import coo_array, csc_array, issparse
from crosswire.scipy.sparse.matrices import (
    bmat,
    coo_matrix,
    csc_matrix,
    csr_matrix,
    diags,
    eye,
    identity,
    isspmatrix,
    of_either_kind,
    rand,
    random,
    spdiags,
    spmatrix,
)
from crosswire.sparse import csr_array, sparray

__all__ = [
    "block_array",
    "block_diag",
    "bmat",
    "coo_array",
    "coo_matrix",
    "csc_array",
    "csc_matrix",
    "csr_array",
    "csr_matrix",
    "diags",
    "diags_array",
    "eye",
    "eye_array",
    "find",
    "hstack",
    "identity",
    "issparse",
    "isspmatrix",
    "kron",
    "kronsum",
    "rand",
    "random",
    "random_array",
    "sparray",
    "spdiags",
    "spmatrix",
    "tril",
    "triu",
    "vstack",
]

block_diag = of_either_kind(building.block_diag)
hstack = of_either_kind(building.hstack)
vstack = of_either_kind(building.vstack)
kron = of_either_kind(building.kron)
kronsum = of_either_kind(building.kronsum)
tril = of_either_kind(building.tril)
triu = of_either_kind(building.triu)


def __getattr__(name: str) -> Any:
    if name == "linalg":
        return import_module(f"{__name__}.linalg")
    return missing_from("sparse", falls_back=False)(name)
