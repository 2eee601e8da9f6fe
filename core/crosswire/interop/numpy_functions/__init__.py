"""NumPy's functions on an array's device, with NumPy's defaults and promotion.

Each takes NumPy's arguments in NumPy's order, as far as it supports them. Whatever it refuses, by
raising `Lacking` or one of Python's errors for a bad argument, `numpy_fallback` hands to NumPy.
"""

from crosswire.interop.numpy_functions import (
    arithmetic,
    creation,
    fft,
    joining,
    linalg,
    memory,
    reductions,
    searching,
    shapes,
)
from crosswire.interop.numpy_functions.arguments import Function

_TOPICS = arithmetic, creation, joining, memory, reductions, searching, shapes

FUNCTIONS: dict[str, dict[str, Function]] = {
    "numpy": {name: ours for topic in _TOPICS for name, ours in topic.FUNCTIONS.items()},
    "numpy.linalg": linalg.FUNCTIONS,
    "numpy.fft": fft.FUNCTIONS,
}
"""By NumPy's module and name."""
