"""Runs one case in each library: check the result, then time it."""

import math
import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from crosswire.bench import cases
from crosswire.bench.cases import LAYOUTS, Case
from crosswire.bench.peers import Crosswire, Library
from crosswire.bench.timing import OURS, Loop, Row, heat, seconds_per_call
from crosswire.plugin import Device, dtypes

MOST_COPIES = 16
ASSUMED_CACHE = 32 << 20
BLAS_SPIN_SECONDS = 0.12


def race(case: Case, libraries: Sequence[Library]) -> Row:
    """The row of one case. Crosswire comes first among the libraries."""
    device, inputs = libraries[0].device, case.inputs()
    row = Row(case.workload, case.label, str(device))
    stored = [LAYOUTS[case.layout].store(inputs[0]), *inputs[1:]]
    with heat(row, device) as enter:
        for library in libraries:
            with row.attempt(library.name):
                enter(library.name, _checked_loop(row, case, library, inputs, stored))
    return row


def copies(device: Device, nbytes: int) -> int:
    """How many sets of inputs exceed the cache together. Inputs too small for that get one."""
    wanted = math.ceil(1.5 * (device.info.cache or ASSUMED_CACHE) / max(nbytes, 1))
    return wanted if wanted <= MOST_COPIES else 1


def _checked_loop(
    row: Row, case: Case, library: Library, inputs: Sequence[Any], stored: list[Any]
) -> Loop:
    views = [LAYOUTS[name].view for name in (case.layout, *["contiguous"] * (len(stored) - 1))]
    function, views = library.prepare(library.function(case.function, **case.params), views)

    def arguments() -> list[Any]:
        return [view(library.put_any(x)) for view, x in zip(views, stored, strict=True)]

    sets = [arguments()]
    result = function(*sets[0])
    outputs = result if isinstance(result, tuple) else (result,)
    error = case.error(inputs, [library.fetch(output[case.checked]) for output in outputs])
    nbytes, device = sum(map(_nbytes, inputs)), library.device
    if library.name == OURS:
        row.floor = (nbytes + sum(output.nbytes for output in outputs)) / bandwidth(device)
    row.check(library.name, error, case.tolerance)
    del result, outputs
    sets += [arguments() for _ in range(copies(device, nbytes) - 1)]
    if device.info.kind == "cpu" and case.workload in ("matmul", "eigh"):
        time.sleep(BLAS_SPIN_SECONDS)  # The check's BLAS threads would compete for the cores.
    return Loop(function, library.wait, sets)


def _nbytes(x: Any) -> int:
    return x.data.nbytes + x.indices.nbytes + x.indptr.nbytes if hasattr(x, "nnz") else x.nbytes


@cache
def bandwidth(device: Device) -> float:
    """Bytes a second: the better of a large copy (read and written) and a large sum."""
    ours = Crosswire(device)
    size = 2**27 if device.info.kind == "gpu" else 2**25
    x = ours.put(np.resize(cases.values((2**20,), dtypes.float32), size))
    return max(
        passes * x.nbytes / seconds_per_call(function, ours.wait, [(x,)])
        for function, passes in ((ours.xp.negative, 2), (ours.xp.sum, 1))
    )
