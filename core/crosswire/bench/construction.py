"""A sparse matrix that is used once: its construction from SciPy's, and one product."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from crosswire.bench import cases, matrices
from crosswire.bench.peers import Library
from crosswire.bench.timing import Loop, Row, heat
from crosswire.plugin import dtypes


def rows(libraries: Sequence[Library]) -> Iterator[Row]:
    """Each library copies the matrix to its device. Only Crosswire checks the indices."""
    device = libraries[0].device
    side, n = (160, 2_000_000) if device.info.kind == "gpu" else (100, 500_000)
    builders = {
        "100² at 5 %": partial(matrices.uniform, 100, 0.05),
        "10000² at 0.1 %": partial(matrices.uniform, 10_000, 0.001),
        "10000² at 1 %": partial(matrices.uniform, 10_000, 0.01),
        f"Laplacian {side}³": partial(matrices.laplacian, side),
        f"power law, {n} rows": partial(matrices.power_law, n, n * 33 // 2),
    }
    for label, build in builders.items():
        matrix = build().astype(dtypes.float32)
        x = cases.values(matrix.shape[1:], dtypes.float32)
        row = Row("construction", f"a new csr {label}", str(device))
        with heat(row, device) as enter:
            for library in libraries:
                with row.attempt(library.name):
                    arguments = [(library, matrix, library.put(x))]
                    enter(library.name, Loop(_used_once, library.wait, arguments))
        yield row


def _used_once(library: Library, matrix: Any, x: Any) -> Any:
    return library.put_sparse(matrix) @ x
