"""The options and the output that commands share."""

import argparse
import json
from collections.abc import Iterable, Sequence

from crosswire.plugin import Device
from crosswire.runtime import selection
from crosswire.schedule.tables import table


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        action="append",
        default=[],
        metavar="D",
        help="such as cpu or cuda:1; repeat it, or use commas, for several (default: all)",
    )


def chosen_devices(args: argparse.Namespace) -> list[Device]:
    """The devices that ``--device`` names, or else all."""
    names = [name for option in args.device for name in option.split(",") if name.strip()]
    return list(dict.fromkeys(map(selection.device, names))) or selection.devices()


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, default=str), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], align: str = "") -> None:
    print(table(header, rows, align), flush=True)
