"""NPBench's NumPy programs, with only their import changed, beside NumPy or its ports.

The suite is https://github.com/spcl/npbench. Each program has a description in ``bench_info``, a
module that makes its inputs, a module with the program itself, and its authors' ports.
"""

import json
import re
import runpy
import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import starmap
from pathlib import Path
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench import peers
from crosswire.bench.peers import Library
from crosswire.bench.timing import OURS, Function, Row, settle
from crosswire.errors import CrosswireError
from crosswire.plugin import Device

PRESETS = ("S", "M", "L", "paper")
ELEMENT_LOOPS = ("crc16", "nussinov", "seidel_2d")
"""These loop over single elements, which is work for a kernel. They are left out of the means."""
CHAOTIC = ("nbody",)
"""One changed bit of an input changes all digits of the arguments that these update. Of these
programs only the results are compared, which is all that NPBench itself compares."""
PORTS = ("cupy", "jax.jit")
"""The peers on a GPU that they can use. Elsewhere NumPy is the peer."""
FEWEST_RUNS, MOST_RUNS = 3, 8
ENOUGH_SECONDS = 1.0
"""After its first run, a program runs again until it has had this long and gets no faster."""
FASTER = 0.95

Runner = Callable[[], tuple[float, list[Any]]]
"""Resets a program's inputs and calls it. Gives the seconds, and the results and arguments."""

_IMPORT = re.compile(r"^import numpy as np$", re.MULTILINE)


def names(folder: Path) -> list[str]:
    """The programs in a checkout."""
    found = sorted(path.stem for path in (folder / "bench_info").glob("*.json"))
    if not found:
        raise CrosswireError(f"{folder} has no bench_info/*.json: name a checkout of spcl/npbench")
    return found


class Program:
    def __init__(self, folder: Path, name: str, preset: str) -> None:
        self.info = json.loads((folder / "bench_info" / f"{name}.json").read_text())["benchmark"]
        self._stem = folder / "npbench/benchmarks" / self.info["relative_path"]
        self._stem /= self.info["module_name"]
        self._stable = name not in CHAOTIC
        values = dict(self.info["parameters"][preset])
        if init := self.info.get("init"):
            make = runpy.run_path(f"{self._stem}.py")[init["func_name"]]
            made, wanted = make(*[values[key] for key in init["input_args"]]), init["output_args"]
            values |= zip(wanted, made if len(wanted) > 1 else [made], strict=True)
        self._arguments = [values[key] for key in self.info["input_args"]]

    def _path(self, library: Library) -> Path:
        return Path(f"{self._stem}_{'numpy' if library.name == OURS else library.module}.py")

    def has_port(self, library: Library) -> bool:
        return self._path(library).exists()

    def function(self, library: Library) -> Function:
        """The library's port. Crosswire gets NumPy's program with another import."""
        path, is_ours = self._path(library), library.name == OURS
        source, scope = path.read_text(), {"__name__": "npbench_program"}
        source = _IMPORT.sub("import crosswire.numpy as np", source) if is_ours else source
        exec(compile(source, path, "exec"), scope)
        return scope[self.info["func_name"]]  # type: ignore[return-value]

    def runner(self, function: Function, library: Library) -> Runner:
        given = [library.put(x) if isinstance(x, np.ndarray) else x for x in self._arguments]
        # JAX's arrays cannot change, so its ports return all that they compute.
        args = [x.copy() if library.has_views and _is_array(x) else x for x in given]
        updates = self._stable and library.has_views

        def run() -> tuple[float, list[Any]]:
            for x, first in zip(args, given, strict=True):
                if x is not first:
                    x[...] = first
            library.wait(args)
            start = time.perf_counter()
            library.wait(result := function(*args))
            seconds = time.perf_counter() - start
            results = [*result] if isinstance(result, tuple | list) else [result]
            return seconds, [x for x in (*results, *args * updates) if x is not None]

        return run

    def error(self, library: Library, values: Sequence[Any], expected: Sequence[Any]) -> float:
        """The greatest relative error in norm, of the values that NPBench finds not close."""
        fetched = [library.fetch(x) if _is_array(x) else x for x in values]
        if library.name == OURS:
            return float(np.max([0, *starmap(self._error, zip(fetched, expected, strict=True))]))
        # A port may give fewer or more values, in an order of its own. Its last must be right.
        return min(self._error(fetched[-1], each) for each in expected)

    def _error(self, got: Any, expected: Any) -> float:
        if np.shape(got) != np.shape(expected):
            return np.inf
        rtol, atol = self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8)
        if np.array_equal(expected, got) or np.allclose(expected, got, rtol, atol, equal_nan=True):
            return 0.0
        return float(np.linalg.norm(expected - got) / np.linalg.norm(expected))


def _is_array(value: Any) -> bool:
    return hasattr(value, "ndim") and not isinstance(value, np.generic)


def timed(run: Runner, check: Callable[[list[Any]], None]) -> float:
    """The best time of some runs. The first and the last are checked.

    `jit` may run Python in the first, and record a long plan over the next few.
    """
    settle()
    first, values = run()
    check(values)
    times = [first]
    while len(times) <= FEWEST_RUNS or (len(times) <= MOST_RUNS and not _is_enough(times)):
        values.clear()
        seconds, values = run()
        times.append(seconds)
    check(values)
    return min(times)


def _is_enough(times: Sequence[float]) -> bool:
    return sum(times[1:]) >= ENOUGH_SECONDS and times[-1] > FASTER * min(times[:-1])


def rows(
    folder: Path, chosen: Sequence[str], preset: str, device: Device, only: tuple[str, ...] = ()
) -> Iterator[Row]:
    """Two for each program: eager, and under `jit`. Nothing may leave the device."""
    numpy = Library(device)
    wanted = only or (PORTS if device.backend == "cuda" else (numpy.name,))
    ours, *others = peers.contestants(device, wanted)
    for name in chosen:
        program = Program(folder, name, preset)
        _, expected = program.runner(program.function(numpy), numpy)()
        theirs = Row(name, name, str(device))
        for peer in filter(program.has_port, others):
            _enter(theirs, program, peer, program.function(peer), expected)
        for way, wrap in ("eager", lambda function: function), ("jit", cw.jit):
            row = replace(deepcopy(theirs), label=f"{name}, {way}")
            with cw.use(device), cw.fallback("error"):
                _enter(row, program, ours, wrap(program.function(ours)), expected)
            yield row


def _enter(
    row: Row, program: Program, library: Library, function: Function, expected: Sequence[Any]
) -> None:
    def check(values: list[Any]) -> None:
        error = program.error(library, values, expected)
        row.check(library.name, error, program.info.get("norm_error", 1e-5))

    with row.attempt(library.name):
        row.seconds[library.name] = timed(program.runner(function, library), check)


def better(both: Sequence[Row]) -> list[Row]:
    """Of each program, the way that failed or else the faster one. The best come first."""
    best = [
        min(pair, key=lambda row: (not row.failures, row.seconds.get(OURS, 0)))
        for pair in zip(both[::2], both[1::2], strict=True)
        if pair[0].workload not in ELEMENT_LOOPS
    ]
    return sorted(best, key=lambda row: row.speedup or 0, reverse=True)
