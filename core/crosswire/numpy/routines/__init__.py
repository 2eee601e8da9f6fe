"""NumPy's functions on an array's device, by topic, with NumPy's defaults and promotion.

Each module has a table of its functions. `exposing` says what they may count on. They refuse a call
by raising `Lacking`, or one of Python's errors for a bad argument.
"""

import sys

import numpy.fft  # noqa: F401 - NumPy imports it only on request.

from crosswire.numpy.arguments import Function
from crosswire.numpy.exposing import Routine
from crosswire.numpy.routines import (
    arithmetic,
    bits,
    creation,
    editing,
    fft,
    files,
    histograms,
    joining,
    linalg,
    memory,
    padding,
    polynomials,
    products,
    quantiles,
    ranges,
    reductions,
    searching,
    selecting,
    sets,
    shapes,
    signals,
    sorting,
    statistics,
    writing,
)

_TOPICS = (
    *(arithmetic, bits, creation, editing, files, histograms, joining, memory, padding),
    *(polynomials, products, quantiles, ranges, reductions, searching, selecting, sets, shapes),
    *(signals, sorting, statistics, writing),
)

FUNCTIONS: dict[str, dict[str, Function]] = {
    "numpy": {name: ours for topic in _TOPICS for name, ours in topic.FUNCTIONS.items()},
    "numpy.linalg": linalg.FUNCTIONS,
    "numpy.fft": fft.FUNCTIONS,
    "numpy.lib.stride_tricks": memory.STRIDE_TRICKS,
}
"""By NumPy's module and name."""

ROUTINES: dict[str, dict[str, Routine]] = {
    module: {
        name: Routine(f"{module}.{name}", ours, getattr(sys.modules[module], name))
        for name, ours in table.items()
        if hasattr(sys.modules[module], name)
    }
    for module, table in FUNCTIONS.items()
}
"""Those that the installed NumPy has too."""
