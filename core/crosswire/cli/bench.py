"""``crosswire bench``."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from crosswire.bench import cliffs, functions, npbench, peers, programs, report, workloads
from crosswire.bench.cases import Case
from crosswire.bench.race import race
from crosswire.bench.suite import running
from crosswire.bench.timing import OURS, Row
from crosswire.cli import common
from crosswire.errors import CrosswireError
from crosswire.plugin import Device

WORST_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    known = ", ".join([*workloads.WORKLOADS, *programs.PROGRAMS, *running.NAMES])
    parser.add_argument("names", nargs="*", help=f"what to time: {known}; with --all, functions")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--all", action="store_true", help="every public function, worst first")
    mode.add_argument("--random", type=int, metavar="SEED", help="search random cases for cliffs")
    mode.add_argument("--matrix", nargs="+", metavar="FILE", help="Matrix Market files to multiply")
    mode.add_argument("--npbench", type=Path, metavar="FOLDER", help="run a checkout of NPBench")
    parser.add_argument("--preset", choices=npbench.PRESETS, default="M", help="NPBench's sizes")
    parser.add_argument("--count", type=int, default=20, help="random cases of each workload")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases with this text")
    parser.add_argument("--peers", default="", metavar="A,B", help="only these peers, or none")
    parser.add_argument("--warm", type=int, metavar="N", help="first compile suites in N processes")
    common.add_device(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    everything: list[Row] = []

    def show(text: str) -> None:
        if not args.json:
            print(text, flush=True)

    for device in common.chosen_devices(args):
        rows: list[Row] = []
        if args.warm:
            running.warm(selections(args), device, args.warm)
        for title, group in groups(args, device):
            show(report.heading(f"{device}: {title}"))
            start = len(rows)
            for row in sorted(group, key=functions.shortfall)[::-1] if args.all else group:
                show(report.line(row))
                rows.append(row)
            show(report.means(rows[start:]))
        if args.npbench:
            show(report.heading(f"{device}: the better way, without the loops over elements"))
            show("\n".join([*map(report.line, best := npbench.better(rows)), report.means(best)]))
        if args.random is not None and not selections(args):
            _show_worst(rows, device, show)
        everything += rows
    if args.json:
        common.print_json([asdict(row) for row in everything])
    return int(any(OURS in row.failures for row in everything))


def selections(args: argparse.Namespace) -> list[running.Selection]:
    """The families of the suite that these arguments name. They run only when they are named."""
    named = [name for name in dict.fromkeys(args.names) if name in running.NAMES]
    options = args.match, _peers(args.peers), args.random or 0, args.count
    return [running.Selection(name, *options) for name in named]


def groups(args: argparse.Namespace, device: Device) -> Iterator[tuple[str, Iterable[Row]]]:
    """The title and the rows of each table that these arguments ask for."""
    if args.npbench:
        chosen = [n for n in _checked(args.names, npbench.names(args.npbench)) if args.match in n]
        rows = npbench.rows(args.npbench, chosen, args.preset, device, _peers(args.peers))
        yield f"NPBench {args.preset}", rows
        return
    if args.all:
        chosen = [name for name in _checked(args.names, functions.RECIPES) if args.match in name]
        rows = functions.rows(device, chosen)
        for size, group in groupby(rows, lambda row: row.workload):
            yield f"every function, {size}", group
        return
    names = [name for name in args.names if name not in running.NAMES]
    if names or not args.names:
        yield from _other_groups(args, names, device)
    for selection in selections(args):
        yield selection.family, running.rows(selection, device)


def _other_groups(
    args: argparse.Namespace, names: Sequence[str], device: Device
) -> Iterator[tuple[str, Iterable[Row]]]:
    files = [workloads.from_file(path) for path in args.matrix or ()]
    libraries = peers.contestants(device, _peers(args.peers))

    def raced(cases: Iterable[Case]) -> Iterator[Row]:
        return (race(case, libraries) for case in cases if args.match in case.label)

    if args.matrix:
        yield "matrices", raced(files)
    elif args.random is not None:
        for family in _checked(names, cliffs.FAMILIES, running.NAMES):
            yield family, raced(cliffs.drawn(args.random, args.count, device, family))
    else:
        for name in _checked(names, [*workloads.WORKLOADS, *programs.PROGRAMS], running.NAMES):
            program = programs.PROGRAMS.get(name)
            yield name, program(device) if program else raced(workloads.named(name, device))


def _peers(option: str) -> tuple[str, ...]:
    if option.lower() == "none":
        return (OURS,)
    names = [{"jax": "jax.jit"}.get(n, n) for n in option.lower().replace(",", " ").split()]
    if unknown := [name for name in names if name not in peers.NAMES]:
        raise CrosswireError(f"no peer {unknown[0]!r}: choose from {', '.join(peers.NAMES)}")
    return tuple(names)


def _checked(
    names: Sequence[str], known: Iterable[str], others: Sequence[str] = ()
) -> Sequence[str]:
    known = list(known)
    if unknown := [name for name in names if name not in known]:
        choices = ", ".join([*known, *others])
        raise CrosswireError(f"no benchmark {unknown[0]!r}: choose from {choices}")
    return list(dict.fromkeys(names)) or known


def _show_worst(rows: list[Row], device: Device, show: Callable[[str], None]) -> None:
    show(report.heading(f"{device}: the worst"))
    for row in sorted(rows, key=cliffs.excess, reverse=True)[:WORST_SHOWN]:
        show(report.line(row))
    show(cliffs.verdict(rows))
