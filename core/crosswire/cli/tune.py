"""``crosswire tune``."""

import argparse
import sys
import time

from crosswire.bench import cliffs, race, tuner
from crosswire.cli import common
from crosswire.errors import CrosswireError
from crosswire.plugin import cache, tuning

SEED = 0
BAR_WIDTH = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--count", type=int, default=12, help="cases of each workload")
    parser.add_argument("--reset", action="store_true", help="go back to the defaults")
    common.add_device(parser)
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    rows = []
    for device in common.chosen_devices(args):
        choices = []
        if not args.reset:
            race.bandwidth(device)  # Now, so that its kernels do not count as a case's.
            drawn = (cliffs.drawn(SEED, args.count, device, name) for name in cliffs.FAMILIES)
            choices = tuner.tune(device, [case for cases in drawn for case in cases], _show)
            _show(1, f"{device} done", end="\n")
        # The time is part of the key of the scheduler's rates, so they are measured again too.
        values = {"tuned at": time.time_ns()} | {c.threshold.name: c.value for c in choices}
        if not tuning.store(device, values):
            raise CrosswireError(
                f"cannot store the results in {cache.folder()}: set CROSSWIRE_CACHE to a folder "
                "that you alone can write"
            )
        rows += [
            (device, c.threshold.name, c.threshold.default, c.value, round(c.gain, 2))
            for c in choices
        ]
    header = ("device", "threshold", "default", "chosen", "speed-up")
    if args.json:
        common.print_json([dict(zip(header, row, strict=True)) for row in rows])
    elif rows:
        common.print_table(header, rows, "<<>>>")
    return 0


def _show(share: float, doing: str, end: str = "") -> None:
    bar = "#" * round(share * BAR_WIDTH)
    print(f"\r[{bar:<{BAR_WIDTH}}] {share:4.0%} {doing:<40}", end=end, file=sys.stderr, flush=True)
