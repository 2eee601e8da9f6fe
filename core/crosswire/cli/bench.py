"""``crosswire bench``."""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict

from crosswire.bench import cliffs, functions, peers, programs, report, workloads
from crosswire.bench.cases import Case
from crosswire.bench.race import race
from crosswire.bench.timing import OURS, Row
from crosswire.cli import common
from crosswire.errors import CrosswireError
from crosswire.plugin import Device

WORST_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    known = ", ".join([*workloads.WORKLOADS, *programs.PROGRAMS])
    parser.add_argument("names", nargs="*", help=f"what to time: {known}; with --all, functions")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--all", action="store_true", help="every public function, worst first")
    mode.add_argument("--random", type=int, metavar="SEED", help="search random cases for cliffs")
    mode.add_argument("--matrix", nargs="+", metavar="FILE", help="Matrix Market files to multiply")
    parser.add_argument("--count", type=int, default=20, help="random cases of each workload")
    parser.add_argument("--match", default="", metavar="TEXT", help="only cases with this text")
    parser.add_argument("--peers", default="", metavar="A,B", help="only these peers")
    common.add_device(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    everything: list[Row] = []

    def show(text: str) -> None:
        if not args.json:
            print(text, flush=True)

    for device in common.chosen_devices(args):
        rows: list[Row] = []
        for title, group in _groups(args, device):
            show(report.heading(f"{device}: {title}"))
            start = len(rows)
            for row in sorted(group, key=functions.shortfall)[::-1] if args.all else group:
                show(report.line(row))
                rows.append(row)
            show(report.means(rows[start:]))
        if args.random is not None:
            _show_worst(rows, device, show)
        everything += rows
    if args.json:
        common.print_json([asdict(row) for row in everything])
    return int(any(OURS in row.failures for row in everything))


def _groups(args: argparse.Namespace, device: Device) -> Iterator[tuple[str, Iterable[Row]]]:
    if args.all:
        names = _checked(args.names, functions.RECIPES)
        libraries = peers.contestants(device, peers.own_library(device)[:1])
        rows = list(functions.rows(device, libraries, names))
        for size in ("small", "large"):
            yield f"every function, {size}", [row for row in rows if row.workload == size]
        return
    libraries = peers.contestants(device, tuple(args.peers.lower().replace(",", " ").split()))

    def raced(cases: Iterable[Case]) -> Iterator[Row]:
        return (race(case, libraries) for case in cases if args.match in case.label)

    if args.matrix:
        yield "matrices", raced(map(workloads.from_file, args.matrix))
    elif args.random is not None:
        for family in _checked(args.names, cliffs.FAMILIES):
            yield family, raced(cliffs.drawn(args.random, args.count, device, family))
    else:
        for name in _checked(args.names, [*workloads.WORKLOADS, *programs.PROGRAMS]):
            program = programs.PROGRAMS.get(name)
            yield name, program(device) if program else raced(workloads.named(name, device))


def _checked(names: Sequence[str], known: Iterable[str]) -> Sequence[str]:
    known = list(known)
    if unknown := [name for name in names if name not in known]:
        raise CrosswireError(f"no benchmark {unknown[0]!r}: choose from {', '.join(known)}")
    return list(dict.fromkeys(names)) or known


def _show_worst(rows: list[Row], device: Device, show: Callable[[str], None]) -> None:
    show(report.heading(f"{device}: the worst"))
    for row in sorted(rows, key=cliffs.excess, reverse=True)[:WORST_SHOWN]:
        show(report.line(row))
    show(cliffs.verdict(rows))
