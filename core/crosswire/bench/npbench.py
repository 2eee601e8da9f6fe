"""NPBench's NumPy programs, with only their import changed, beside NumPy.

The suite is https://github.com/spcl/npbench. Each program has a description in ``bench_info``, a
module that makes its inputs, and a module with the program itself.
"""

import json
import re
import runpy
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench.timing import OURS, Row, settle
from crosswire.errors import CrosswireError
from crosswire.plugin import Device

PRESETS = ("S", "M", "L", "paper")
ELEMENT_LOOPS = ("crc16", "nussinov", "seidel_2d")
"""These loop over single elements, which is work for a kernel. They are left out of the means."""
CHAOTIC = ("nbody",)
"""One changed bit of an input changes all digits of the arguments that these update. Of these
programs only the results are compared, which is all that NPBench itself compares."""
FEWEST_RUNS, MOST_RUNS = 2, 5
ENOUGH_SECONDS = 1.0
"""After its first run, a program runs again until it has had this long."""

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

    def function(self, module: str) -> Callable[..., Any]:
        """The program, with ``np`` standing for this module."""
        path, scope = Path(f"{self._stem}_numpy.py"), {"__name__": "npbench_program"}
        exec(compile(_IMPORT.sub(f"import {module} as np", path.read_text()), path, "exec"), scope)
        return scope[self.info["func_name"]]  # type: ignore[return-value]

    def run(self, function: Callable[..., Any], device: Device | None) -> tuple[float, list[Any]]:
        """The seconds of one call on new copies of the inputs, and its results and arguments."""
        put: Any = np.array if device is None else lambda x: cw.asarray(x, copy=True)
        args = [put(x) if isinstance(x, np.ndarray) else x for x in self._arguments]
        wait = bool if device is None else partial(cw.synchronize, device)
        wait()
        start = time.perf_counter()
        result = function(*args)
        wait()
        seconds = time.perf_counter() - start
        results = [*result] if isinstance(result, tuple | list) else [result]
        return seconds, [x for x in (*results, *args * self._stable) if x is not None]

    def timed(self, function: Callable[..., Any], device: Device | None) -> tuple[float, list[Any]]:
        """The best time of some runs, and the values of the first and the last one on the host.

        `jit` may run Python in the first, and replay a plan in the last.
        """
        settle()
        first, values = self.run(function, device)
        kept = _on_the_host(values)
        times: list[float] = []
        while len(times) < (MOST_RUNS if sum(times) < ENOUGH_SECONDS else FEWEST_RUNS):
            values.clear()
            seconds, values = self.run(function, device)
            times.append(seconds)
        return min(first, *times), kept + _on_the_host(values)

    def error(self, ours: Sequence[Any], theirs: Sequence[Any]) -> float:
        """The greatest relative error in norm, of the values that NPBench finds not close."""
        rtol, atol, errors = self.info.get("rtol", 1e-5), self.info.get("atol", 1e-8), [0.0]
        for got, expected in zip(ours, theirs, strict=True):
            if np.shape(got) != np.shape(expected):
                return np.inf
            if not np.allclose(expected, got, rtol, atol, equal_nan=True):
                errors.append(float(np.linalg.norm(expected - got) / np.linalg.norm(expected)))
        return float(np.max(errors))


def _on_the_host(values: Sequence[Any]) -> list[Any]:
    return [cw.to_numpy(x) if isinstance(x, cw.Array) else x for x in values]


def rows(folder: Path, chosen: Sequence[str], preset: str, device: Device) -> Iterator[Row]:
    """Two for each program: eager, and under `jit`. Nothing may leave the device."""
    for name in chosen:
        program = Program(folder, name, preset)
        seconds, expected = program.timed(program.function("numpy"), None)
        for way, wrap in ("eager", lambda function: function), ("jit", cw.jit):
            row = Row(name, f"{name}, {way}", str(device), {"numpy": seconds})
            with row.attempt(OURS), cw.use(device), cw.fallback("error"):
                ours, values = program.timed(wrap(program.function("crosswire.numpy")), device)
                row.check(
                    OURS, program.error(values, expected), program.info.get("norm_error", 1e-5)
                )
                row.seconds[OURS] = ours
            yield row


def better(both: Sequence[Row]) -> list[Row]:
    """Of each program, the way that failed or else the faster one. The best come first."""
    best = [
        min(pair, key=lambda row: (not row.failures, row.seconds.get(OURS, 0)))
        for pair in zip(both[::2], both[1::2], strict=True)
        if pair[0].workload not in ELEMENT_LOOPS
    ]
    return sorted(best, key=lambda row: row.speedup or 0, reverse=True)
