"""NumPy's functions for files, buffers and text. They run on the host, as their data are there."""

from typing import Any

import numpy as np

from crosswire.numpy.arguments import Function, array
from crosswire.numpy.fallback import by_nature
from crosswire.runtime.array import Array, Borrowed, sealed

_READING = "load loadtxt genfromtxt fromfile fromiter fromstring"
_WRITING = "save savetxt savez savez_compressed"
_TEXT = "array2string array_str array_repr format_float_positional format_float_scientific"


def _frombuffer(*args: Any, **options: Any) -> Array:
    """A write must reach the buffer, so a copy of it is read-only."""
    x = array(np.frombuffer(*args, **options))
    return x if isinstance(x._root, Borrowed) else sealed(x)


FUNCTIONS: dict[str, Function] = {
    **{name: by_nature(getattr(np, name)) for name in f"{_READING} {_WRITING} {_TEXT}".split()},
    "frombuffer": _frombuffer,
}
