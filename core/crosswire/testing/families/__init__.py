"""The cases, by family. Each module here has ``cases(full)``, and is found without being listed."""

from dataclasses import replace

from crosswire.plugin import DType, dtypes
from crosswire.testing.case import Case

LARGE = 2**20 + 3
"""Enough elements to pass any plugin's threshold for small calls, and no multiple of a block."""

HUGE_BATCH = 70_001
"""More than the 65,535 blocks that a GPU's grid has along its outer axes."""


def of_kinds(kinds: str) -> list[DType]:
    """Every dtype of these kinds, from ``biufc``."""
    return [dtype for dtype in dtypes.ALL if dtypes.kind(dtype) in kinds]


def without_raising(case: Case) -> Case:
    """A case of one expression, in which a matrix without an answer gives NaN."""
    return replace(case, code=f"with cw.linalg.errors('nan'): result = {case.code}\nresult")
