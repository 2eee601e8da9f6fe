"""Everyday SciPy on every device: ``from crosswire.scipy import ndimage, sparse``.

The functions have SciPy's names, arguments, defaults and dtypes, and their arrays are
`crosswire.Array`. They do not need SciPy, except to run on the host a call that they lack.

>>> from crosswire.scipy import special
>>> print(special.gamma([1.0, 4.0, 6.0]))
[  1.   6. 120.]
"""

from importlib import import_module
from typing import Any

__all__ = ["linalg", "ndimage", "signal", "sparse", "spatial", "special"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"crosswire.scipy has no {name!r}: it has {', '.join(__all__)}")
