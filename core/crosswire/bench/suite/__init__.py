"""Ordinary array programs from six fields, under ``jit`` and under the peers' compilers.

Nothing in them is chosen for what Crosswire does well. They keep its compiler from being tuned to
a few examples.
"""

from crosswire.bench.suite import (
    finance,
    graphs,
    imaging,
    learning,
    set_aside,
    simulation,
    statistics,
)

_FIELDS = simulation, finance, imaging, statistics, graphs, learning
FAMILIES = {
    "suite": tuple(program for field in _FIELDS for program in field.PROGRAMS),
    "set-aside": set_aside.PROGRAMS,
}
