"""Checks and times the programs of the suite, and compiles them ahead in many processes."""

import atexit
import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np

import crosswire as cw
from crosswire.bench import cases, peers, programs
from crosswire.bench.peers import Library
from crosswire.bench.suite import FAMILIES, generated
from crosswire.bench.suite.program import Program, Size
from crosswire.bench.timing import OURS, Row
from crosswire.plugin import Device, HostArray
from crosswire.runtime.reference import REFERENCE

NAMES = (*FAMILIES, "generated")
COMPILERS = ("torch.compile", "jax.jit")
"""The peers, unless others are asked for."""
TOLERANCE, FLOAT16_TOLERANCE = 1e-4, 1e-2
MOST_COMPARED = 2**20
"""Of a larger output, about this many elements are compared, evenly spread."""


@dataclass(frozen=True)
class Selection:
    """The programs of one family whose names contain ``match``, and who runs them."""

    family: str
    match: str = ""
    peers: tuple[str, ...] = ()
    seed: int = 0
    count: int = 20
    """This and the seed concern generated programs."""

    def programs(self) -> list[Program]:
        found = FAMILIES.get(self.family) or generated.programs(self.seed, self.count)
        return [program for program in found if self.match in program.name]

    def libraries(self, device: Device) -> Sequence[Library]:
        return peers.contestants(device, self.peers or COMPILERS)


def rows(selection: Selection, device: Device) -> Iterator[Row]:
    for program in selection.programs():
        yield race(program, selection.libraries(device), selection.family)


def race(program: Program, libraries: Sequence[Library], family: str = "suite") -> Row:
    """The row of one program. Crosswire comes first among the libraries."""
    ours = libraries[0]
    size, inputs = _inputs(program, ours.device)
    half = inputs[0].dtype == np.float16
    label = f"{program.name}, {' × '.join(f'{n:,}' for n in size)}{', float16' * half}"
    row = Row(family, label, str(ours.device))
    tolerance = FLOAT16_TOLERANCE if half else TOLERANCE
    with row.attempt(OURS):
        if ours.on_host or program.part:
            truth = by_numpy(program, inputs)
        else:
            # NumPy would take many seconds at this size. So it checks the tiny size, and the
            # result of the separate ops stands in for it at the full size.
            tiny = program.inputs(program.tiny)
            result = cw.jit(partial(program.body, cw))(*map(ours.put, tiny))
            row.check(OURS, error(program, by_numpy(program, tiny), ours, result), tolerance)
            truth = _fetched(program, ours, program.body(cw, *map(ours.put, inputs)))
    if not row.failures:
        check = partial(error, program, truth)
        programs.race(row, libraries, program.body, inputs, check, tolerance, "suite")
    return row


def by_numpy(program: Program, inputs: Sequence[HostArray]) -> list[HostArray]:
    """The checked part of each output, computed in float64."""
    parts = [x[key] for x, key in zip_longest(inputs, program.part, fillvalue=...)]  # type: ignore[index]
    wide = [x.astype(np.result_type(x, np.float64)) if x.dtype.kind in "fc" else x for x in parts]
    return [np.asarray(x) for x in _outputs(program.body(Library(REFERENCE).namespace(), *wide))]


def error(program: Program, truth: Sequence[HostArray], library: Library, result: Any) -> float:
    """The largest error of any output, over that output's largest true value."""
    errors = []
    for got, right in zip(_fetched(program, library, result), truth, strict=True):
        if got.shape == right.shape and right.size > MOST_COMPARED:
            step = right.size // MOST_COMPARED | 1
            got, right = got.reshape(-1)[::step], right.reshape(-1)[::step]
        errors.append(cases.distance(got, right, program.least_scale))
    return float(np.max(errors))  # Python's `max` would lose a NaN.


def _outputs(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _fetched(program: Program, library: Library, result: Any) -> list[HostArray]:
    key = program.part[0] if program.part else ...
    return [library.fetch(output)[key] for output in _outputs(result)]


def _inputs(program: Program, device: Device) -> tuple[Size, list[HostArray]]:
    if device.info.kind == "cpu":
        return program.cpu, program.inputs(program.cpu)
    inputs = program.inputs(program.gpu)
    return program.gpu, [x.astype(np.float16) for x in inputs] if program.float16_on_gpu else inputs


def warm(selections: Sequence[Selection], device: Device, processes: int) -> None:
    """Fill each library's cache on disk, from many processes. Call it before JAX is imported.

    The peers choose among kernels by timing them, which a busy device would spoil. So each program
    runs only once here, and the device is idle most of the time.
    """
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="crosswire-jax-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        for selection in selections:
            for index in range(len(selection.programs())):
                pool.submit(_compile, selection, index, str(device))
        for selection in selections:
            selection.libraries(device)  # They are slow to import, and this process is idle.


def _compile(selection: Selection, index: int, place: str) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The other processes use the other cores.
    program, device = selection.programs()[index], cw.device(place)
    _, inputs = _inputs(program, device)
    attempt = Row("", "", "").attempt  # The timed run meets the same failures, and reports them.
    for library in selection.libraries(device):
        body = partial(program.body, library.namespace())
        for form in library.forms(body, "suite"):
            with attempt(library.name):
                library.wait(form(*map(library.put, inputs)))
        if library.name == OURS and not (library.on_host or program.part):
            with attempt(OURS):  # These are the kernels of the check.
                cw.jit(body)(*map(library.put, program.inputs(program.tiny)))
                library.wait(body(*map(library.put, inputs)))
