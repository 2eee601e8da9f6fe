"""Users' kernels beside the same loops in Numba, or in CUDA C, and what a call of one costs."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench.kernels import in_cuda, in_numba, programs
from crosswire.bench.timing import OURS, Loop, Row, heat, in_turn, settle
from crosswire.plugin import Device

TOLERANCE = 1e-3
"""Of the mean difference from the peer, over the mean size. Escape times are chaotic."""
_FIRST_CALL = """
import sys, time, crosswire as cw
from crosswire.bench.kernels.programs import heat_step
u = cw.ones((64, 64), dtype=cw.float32, device=sys.argv[1])
cw.synchronize(u.device)
start = time.perf_counter()
cw.kernel(heat_step)(u, 0.1, cw.empty_like(u))
cw.synchronize(u.device)
print(time.perf_counter() - start)
"""


def cases(scale: int) -> Iterator[tuple[Callable[..., Any], str, list[Any]]]:
    """Each program with a label and its arguments. The work grows with the square of ``scale``."""
    rng, side, size = np.random.default_rng(0), 1000 * scale, 2_000_000 * scale**2

    def draw(*shape: int) -> Any:
        return rng.random(shape, np.float32)

    def zeros(*shape: int, dtype: str = "float32") -> Any:
        return np.zeros(shape, dtype)

    plane = np.linspace(-2, 1, side) + 1j * np.linspace(-1.2, 1.2, side)[:, None]
    counts = zeros(side, side, dtype="int32")
    yield programs.escape_times, f"{side:,}², 100 steps", [plane.astype("c8"), 100, counts]
    grid, label = (2 * side, 2 * side), f"{2 * side:,}²"
    yield programs.heat_step, label, [draw(*grid), 0.1, zeros(*grid)]
    yield programs.blur, f"{label}, 5 × 5", [draw(*grid), draw(5, 5), zeros(*grid)]
    market = [draw(size) + 1 for _ in range(3)]
    yield programs.option_prices, f"{size:,}", [*market, 0.03, 0.2, zeros(size)]
    bodies = 4000 * scale**2
    yield programs.forces, f"{bodies:,} bodies", [draw(bodies, 3), draw(bodies), zeros(bodies, 3)]
    rows = size // 20
    given = [draw(rows, 16), draw(32, 16), zeros(rows, dtype="int32")]
    yield programs.nearest_centres, f"{rows:,} × 32 × 16", given
    starts = np.r_[0, rng.integers(0, 40, rows).cumsum()].astype(np.int32)
    columns = rng.integers(0, rows, starts[-1], np.int32)
    given = [starts, columns, draw(starts[-1]), draw(rows), zeros(rows)]
    yield programs.sparse_product, f"{rows:,} rows of 20", given
    yield programs.histogram, f"{size:,} in 256 bins", [draw(size), zeros(256, dtype="int32")]
    yield (
        programs.standardised_rows,
        f"{rows // 2:,} × 100",
        [draw(rows // 2, 100), zeros(rows // 2, 100)],
    )
    yield programs.squared_error, f"{size:,}", [draw(size), draw(size)]


def rows(device: Device) -> Iterator[Row]:
    for function, label, args in cases(4 if device.info.kind == "gpu" else 1):
        yield _race(device, function, f"{function.__name__.replace('_', ' ')}, {label}", args)


def _race(device: Device, function: Callable[..., Any], label: str, args: list[Any]) -> Row:
    row = Row("kernels", label, str(device))
    ours = [
        cw.asarray(x, device=device, copy=True) if isinstance(x, np.ndarray) else x for x in args
    ]
    peers = []
    if device.backend == "cuda":
        peers.append(("CUDA C", in_cuda.prepared))
    elif device.info.kind == "cpu" and find_spec("numba"):
        peers.append(("numba", in_numba.prepared))
    with heat(row, device) as enter, row.attempt(OURS):
        kernel = cw.kernel(function)
        result = kernel(*ours)
        found = cw.to_numpy(ours[-1] if result is None else result).astype(np.float64)
        enter(OURS, Loop(kernel, lambda result: cw.synchronize(device), [ours]))
        for name, prepare in peers:
            run, wait, expected = prepare(function, args, device)
            row.check(OURS, np.abs(found - expected).mean() / np.abs(expected).mean(), TOLERANCE)
            settle()
            enter(name, Loop(run, wait))
        settle()
    return row


def _added(a: Any, b: Any, out: Any) -> None:
    for i in cw.parallel(len(a)):
        out[i] = a[i] + b[i]


def calls(device: Device) -> Iterator[Row]:
    """The first call in a new process with an empty cache, and a later one beside a built-in op."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", _FIRST_CALL, str(device)]
        first = subprocess.check_output(command, env=os.environ | {"CROSSWIRE_CACHE": folder})
    yield Row(
        "kernel calls", "a kernel's first call, cache empty", str(device), {OURS: float(first)}
    )
    a, b, out = (cw.ones(1024, dtype=cw.float32, device=device) for _ in range(3))
    wait = lambda result: cw.synchronize(device)  # noqa: E731
    times = in_turn([Loop(cw.kernel(_added), wait, [(a, b, out)]), Loop(cw.add, wait, [(a, b)])])
    seconds = dict(zip((OURS, "built-in"), times, strict=True))
    yield Row("kernel calls", "a later call, which adds 1,024 elements", str(device), seconds)
