"""A sparse matrix that is used once: its construction from SciPy's, and one product."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from crosswire.bench import cases, matrices
from crosswire.bench.peers import Library
from crosswire.bench.timing import Loop, Row, heat, settle


def rows(libraries: Sequence[Library]) -> Iterator[Row]:
    """Only Crosswire checks the indices. On the host, only Crosswire copies the matrix."""
    device = libraries[0].device
    builders = {
        f"{n}² at {percent} %": partial(matrices.uniform, n, percent / 100)
        for n, percent in [(100, 5), (10_000, 0.1), (10_000, 1)]
    }
    for label, build in (builders | matrices.large(device.info.kind == "gpu")).items():
        case = cases.csr(label, build)
        row, (matrix, x) = Row("construction", f"a new {case.label}", str(device)), case.inputs()
        truth = case.truth([matrix, x])
        with heat(row, device) as enter:
            for library in [library for library in libraries if library.runs("construction")]:
                with row.attempt(library.name):
                    work = partial(_used_once, library, matrix, library.put(x))
                    error = case.error(truth, [library.fetch(work())])
                    row.check(library.name, error, case.tolerance)
                    settle()
                    enter(library.name, Loop(work, library.wait))
        yield row


def _used_once(library: Library, matrix: Any, x: Any) -> Any:
    return library.put_sparse(matrix) @ x
