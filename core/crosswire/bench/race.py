"""Runs one case in each library: check the result, then time it."""

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from crosswire.bench import cases
from crosswire.bench.cases import LAYOUTS, Case
from crosswire.bench.peers import Crosswire, Library
from crosswire.bench.timing import OURS, Function, Loop, Row, heat, seconds_per_call, settle
from crosswire.plugin import Device, dtypes

MOST_COPIES = 16
ASSUMED_CACHE = 32 << 20


def race(case: Case, libraries: Sequence[Library]) -> Row:
    """The row of one case. Crosswire comes first among the libraries."""
    device, inputs = libraries[0].device, case.inputs()
    row, truth = Row(case.workload, case.label, str(device)), case.truth(inputs)
    stored = [LAYOUTS[case.layout].store(inputs[0]), *inputs[1:]]
    narrow_product = case.workload == "matmul" and case.dtype in dtypes.HALVES
    with heat(row, device) as enter:
        for library in libraries:
            if not library.runs(case.workload):
                continue
            for dtype in library.product_dtypes(case.dtype) if narrow_product else [None]:
                given = stored if dtype is None else [x.astype(dtype, copy=False) for x in stored]
                with row.attempt(library.name):
                    for function in _forms(case, library):
                        loop = _checked_loop(row, case, library, function, given, truth)
                        enter(library.name, loop)
    return row


def copies(device: Device, nbytes: int) -> int:
    """How many sets of inputs exceed the cache together. Inputs too small for that get one."""
    wanted = math.ceil(1.5 * (device.info.cache or ASSUMED_CACHE) / max(nbytes, 1))
    return wanted if wanted <= MOST_COPIES else 1


def _forms(case: Case, library: Library) -> list[Function]:
    function = library.function(case.function, **case.params)
    if not library.has_views:
        function = partial(_on_view, function, LAYOUTS[case.layout].view)
    return library.forms(function, case.workload)


def _on_view(function: Function, view: Function, first: Any, *others: Any) -> Any:
    return function(view(first), *others)


def _checked_loop(
    row: Row, case: Case, library: Library, function: Function, stored: list[Any], truth: Any
) -> Loop:
    view = LAYOUTS[case.layout if library.has_views else "contiguous"].view

    def arguments() -> list[Any]:
        first, *others = map(library.put_any, stored)
        return [view(first), *others]

    sets = [arguments()]
    result = function(*sets[0])
    outputs = result if isinstance(result, tuple) else (result,)
    error = case.error(truth, [library.fetch_part(output, case.checked) for output in outputs])
    # Not the bytes that a strided or an offset layout stores between the elements.
    unused = _nbytes(stored[0]) - _nbytes(LAYOUTS[case.layout].view(stored[0]))
    nbytes, device = sum(map(_nbytes, stored)) - unused, library.device
    if library.name == OURS:
        row.floor = (nbytes + sum(output.nbytes for output in outputs)) / bandwidth(device)
    row.check(library.name, error, case.tolerance)
    del result, outputs
    sets += [arguments() for _ in range(copies(device, nbytes) - 1)]
    if library.on_host:
        settle()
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
