"""Runs the commands behind the published tables, in one process, and stores each table at once."""

import argparse
import datetime
import shlex
import subprocess
import sys
import time
import traceback
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

import figures
import launches

from crosswire.bench import cliffs, functions, peers, programs, report, workloads
from crosswire.bench.race import race
from crosswire.bench.suite import running
from crosswire.bench.timing import OURS, Row
from crosswire.cli import bench
from crosswire.plugin import Device

DASK, LAUNCHES = "dask/sum", "basics/launches"
SET_ASIDE = "set-aside/all"
"""It is measured only when it is named."""
WARMED = ("cliffs/", "workloads/", "basics/matmul")
FIRST = ("cliffs/", "suite/", "workloads/matmul32", "workloads/add")
"""The README's table needs these, so they come before a time limit can cut the run short."""


def commands(device: Device, seed: int, count: int) -> dict[str, list[str]]:
    """The arguments of ``crosswire bench`` for each table."""
    drawn = ["--random", str(seed), "--count", str(count)]
    found = {
        **{f"cliffs/{name}": [name, *drawn] for name in cliffs.FAMILIES},
        **{f"workloads/{name}": [name] for name in workloads.WORKLOADS},
        **{f"programs/{name}": [name] for name in programs.PROGRAMS},
        "functions/all": ["--all"],
        "suite/all": ["suite"],
        SET_ASIDE: ["set-aside"],
        **({DASK: []} if device.backend == "cpu" else {}),
    }
    alone = ["--peers", "none"]
    basics = {
        "basics/matmul": ["matmul32", "matmul", "--match", "4096, 4096", *alone],
        LAUNCHES: [],
    }
    if device.backend in figures.BESIDE_CUDA:
        parts = "suite/", "cliffs/"
        return basics | {key: line + alone for key, line in found.items() if key.startswith(parts)}
    found |= basics if device.backend == "cuda" else {}
    return {key: found[key] for key in sorted(found, key=lambda key: not key.startswith(FIRST))}


def warm(device: Device, chosen: dict[str, list[str]], processes: int) -> None:
    """Fill the kernel caches of Crosswire and the backend's library, from many processes.

    JAX, ``torch.compile`` and the scheduler store choices that they make by timing, which a shared
    device would spoil. So they take part only for the suite, whose programs are not timed here.
    """
    if suites := [running.Selection(name) for name in running.NAMES if f"{name}/all" in chosen]:
        running.warm(suites, device, processes)
    lines = [line for key, line in chosen.items() if key.startswith(WARMED)]
    if "functions/all" in chosen:
        names = list(functions.RECIPES)
        lines += [["--all", *names[i::processes]] for i in range(min(processes, len(names)))]
    command = [sys.executable, "-m", "crosswire", "bench", "--device", str(device)]
    command += ["--peers", peers.own_library(device)[0]]
    run = partial(subprocess.run, stdout=subprocess.DEVNULL, check=False)
    with ThreadPoolExecutor(processes) as pool:
        runs = pool.map(run, [command + line for line in lines])
        peers.contestants(device)  # They are slow to import, and this thread is idle.
        list(runs)


def _rows(device: Device, key: str, line: Sequence[str], short: set[str]) -> Iterator[Row]:
    if key == LAUNCHES:
        yield from launches.rows(device)
        return
    if key == DASK:
        import dask_sum

        yield from dask_sum.rows()
        return
    parser = argparse.ArgumentParser()
    bench.add_arguments(parser)
    args = parser.parse_args(line)
    if short and key.startswith("cliffs/"):
        drawn = cliffs.drawn(args.random, args.count, device, *args.names)
        ours = peers.contestants(device, (OURS,))
        yield from (race(case, ours) for case in drawn if case.label not in short)
        return
    for _, rows in bench.groups(args, device):
        yield from rows


def _short(device: Device, file: Path) -> set[str]:
    """The cases that are left out, as cuda's figures show them to be too short for a comparison."""
    stored = file.with_stem("cuda")
    if device.backend not in figures.BESIDE_CUDA or not stored.exists():
        return set()
    rows = [row for table in figures.read(stored).values() for row in table.rows]
    return {row.label for row in rows if row.seconds.get(OURS, 1) < figures.LONG_SECONDS / 2}


def _table(
    device: Device, key: str, line: Sequence[str], deadline: float, short: set[str]
) -> figures.Table:
    rows = []
    for row in _rows(device, key, line, short):
        print(report.line(row), flush=True)
        rows.append(row)
        if time.monotonic() > deadline:
            raise TimeoutError
    modules = dict.fromkeys(library.module for library in peers.contestants(device))
    if any("numba" in row.seconds for row in rows):
        modules = dict.fromkeys(["crosswire", "numba"])
    versions = [f"{name} {import_module(name).__version__}" for name in modules]
    command = f"crosswire bench {shlex.join(line)} --device {device.backend}"
    scripts = {DASK: "python benchmarks/dask_sum.py"}
    scripts[LAUNCHES] = f"python benchmarks/launches.py {device.backend}"
    return figures.Table(
        scripts.get(key, command),
        datetime.date.today().isoformat(),
        f"{device.info.name}, {device.info.compute_units} compute units; {device.info.driver}",
        ", ".join(versions),
        rows,
    )


def measure(device: Device, chosen: dict[str, list[str]], file: Path, deadline: float) -> list[str]:
    """Store each table that is whole by the deadline, and return what went wrong."""
    faults = []
    for key, line in chosen.items():
        if (start := time.monotonic()) > deadline:
            faults.append(f"{device} {key}: out of time")
            continue
        print(report.heading(f"{device}: {key}"), flush=True)
        try:
            table = _table(device, key, line, deadline, _short(device, file))
        except TimeoutError:
            faults.append(f"{device} {key}: out of time")
        except Exception as error:  # The other tables are still worth having.
            traceback.print_exc()
            faults.append(f"{device} {key}: {error!r}")
        else:
            figures.update(file, {key: table})
            print(f"{report.means(table.rows)} ({time.monotonic() - start:.0f} s)", flush=True)
            failed = [row for row in table.rows if OURS in row.failures]
            faults += [f"{device} {row.label}: {row.failures[OURS]}" for row in failed]
    return faults
