"""Checks that NumPy's objects are laid out as native code here reads them.

The layouts are those of NumPy's C interface, which holds throughout NumPy 2.
"""

import ctypes

import numpy as np

from crosswire.errors import LibraryVersionError
from crosswire.plugin import versions
from crosswire_cpu.device import memory

KNOWN_NUMPY = ">=2.1,<3"


def check() -> None:
    """Raise `LibraryVersionError` where a kernel would otherwise follow a wrong pointer."""
    versions.require("numpy", np.__version__, KNOWN_NUMPY)
    array, scalar = np.zeros(1), np.int64(0x0123456789)
    counts = (ctypes.c_int * 3).from_address(id(np.hypot) + memory.PAYLOAD)
    as_expected = {
        "arrays": memory.address(array) == array.ctypes.data,
        "scalars": ctypes.c_int64.from_address(id(scalar) + memory.PAYLOAD).value == scalar,
        "ufuncs": list(counts) == [np.hypot.nin, np.hypot.nout, np.hypot.nargs],
    }
    if odd := [name for name, holds in as_expected.items() if not holds]:
        raise LibraryVersionError(
            f"cannot read the {' and '.join(odd)} of NumPy {np.__version__} on this Python: "
            "install an earlier release of NumPy"
        )
