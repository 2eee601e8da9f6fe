"""Measures this machine's devices, and writes the figures into the README and the manual.

Figures are kept in benchmarks/results, in a file for each backend. With no command, it measures
everything and then writes.
"""

import argparse
import math
import sys
import time
from pathlib import Path

import figures
import measuring

from crosswire.cli import common

ROOT = Path(__file__).parent.parent
RESULTS = Path("benchmarks", "results")


def measure(args: argparse.Namespace) -> int:
    deadline, faults = time.monotonic() + args.seconds, []
    devices = common.chosen_devices(args)
    # The manual has one section for each backend.
    firsts = {device.backend: device for device in reversed(devices)}.values()
    known = {d: measuring.commands(d, args.seed, args.count) for d in devices if d in firsts}
    names = {name for keys in known.values() for key in keys for name in (key, key.split("/")[0])}
    if unknown := set(args.parts) - names:
        raise SystemExit(f"no part {unknown.pop()!r}: choose from {', '.join(sorted(names))}")
    for device, commands in known.items():
        chosen = {
            key: line
            for key, line in commands.items()
            if {key, key.split("/")[0]} & set(args.parts)
            or (not args.parts and key != measuring.SET_ASIDE)
        }
        if args.warm:
            measuring.warm(device, chosen, args.warm)
        faults += measuring.measure(device, chosen, args.out / f"{device.backend}.json", deadline)
    for fault in faults:
        print(fault, file=sys.stderr)
    return int(bool(faults))


def write(args: argparse.Namespace) -> int:
    import writing  # It needs matplotlib, which a machine that only measures may lack.

    folder = args.root / RESULTS
    for file in args.files:
        if file.stem not in writing.STORED:
            raise SystemExit(f"{file} must be named for its backend: {', '.join(writing.STORED)}")
        figures.update(folder / file.name, figures.read(file))
    files = [folder / f"{backend}.json" for backend in writing.STORED]
    writing.write(args.root, {file.stem: figures.read(file) for file in files if file.exists()})
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(metavar="COMMAND")

    command = commands.add_parser("measure", help="time parts, into a JSON file for each backend")
    command.set_defaults(run=measure)
    parts = "cliffs, workloads, programs, functions, suite, set-aside, dask, basics, or one table"
    command.add_argument("parts", nargs="*", help=f"{parts} (default: all but set-aside)")
    command.add_argument("--out", type=Path, default=ROOT / RESULTS, metavar="FOLDER")
    command.add_argument("--seed", type=int, default=2030, help="of the random cases")
    command.add_argument("--count", type=int, default=20, help="random cases of each family")
    command.add_argument("--seconds", type=float, default=math.inf, help="stop after this long")
    command.add_argument("--warm", type=int, metavar="N", help="first compile in N processes")
    common.add_device(command)

    command = commands.add_parser("write", help="rewrite the tables and plots from those files")
    command.set_defaults(run=write)
    command.add_argument("files", nargs="*", type=Path, help="figures from elsewhere, to add first")
    command.add_argument("--root", type=Path, default=ROOT, help="the checkout to write in")

    lines = [sys.argv[1:]] if sys.argv[1:] else [["measure"], ["write"]]
    runs = [parser.parse_args(line) for line in lines]
    return max([args.run(args) for args in runs])


if __name__ == "__main__":
    sys.exit(main())
