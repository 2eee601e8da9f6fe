"""``crosswire check``."""

import argparse
import itertools
import shlex
import time
from collections import Counter
from typing import Any

from crosswire import testing
from crosswire.cli import common
from crosswire.errors import CrosswireError
from crosswire.plugin import Device
from crosswire.plugin.call import OPS

_ON_HOST = "ran on the host"


def add_names(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="OP", help="ops or families (default: all)")


def chosen_cases(names: list[str], full: bool) -> list[testing.Case]:
    try:
        return testing.cases(*names, full=full)
    except ValueError as error:
        raise CrosswireError(error) from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_names(parser)
    common.add_device(parser)
    parser.add_argument(
        "--full", action="store_true", help="every dtype in every layout, and huge inputs"
    )
    parser.add_argument("-k", default="", metavar="TEXT", help="only cases that contain this text")
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    devices = common.chosen_devices(args)
    cases = [case for case in chosen_cases(args.names, args.full) if args.k in str(case)]
    if not cases:
        raise CrosswireError(f"no case contains {args.k!r}")
    cases.sort(key=_family)
    reports = [_check(device, cases, args.full, verbose=not args.json) for device in devices]
    if args.json:
        common.print_json(reports)
    return int(any(report["failed"] for report in reports))


def _family(case: testing.Case) -> str:
    return OPS[case.op].family


def _check(device: Device, cases: list[testing.Case], full: bool, verbose: bool) -> dict[str, Any]:
    outcomes: list[testing.Outcome] = []
    for family, group in itertools.groupby(cases, _family):
        start, first = time.perf_counter(), len(outcomes)
        for case in group:
            outcomes.append(testing.check(case, device))
            if verbose and outcomes[-1].status == "failed":
                again = ["--device", str(device), *["--full"] * full, case.op, "-k", str(case)]
                print(
                    f"{outcomes[-1]}or, with guards: crosswire check {shlex.join(again)}\n",
                    flush=True,
                )
        if verbose:
            seconds = time.perf_counter() - start
            print(f"{device} {family}: {_tally(outcomes[first:])} ({seconds:.1f} s)", flush=True)
    on_host = sorted({name for outcome in outcomes for name in outcome.on_host})
    if verbose:
        note = f"; the host ran {', '.join(on_host)}" if on_host else ""
        print(f"{device}: {_tally(outcomes)}{note}")
    counts = Counter(map(_verdict, outcomes))
    return {
        "device": device,
        **{status: counts[status] for status in ("passed", "failed", "skipped")},
        "ran_on_host": counts[_ON_HOST],
        "on_host": on_host,
        "failures": [
            {"op": o.case.op, "case": o.case, "reason": o.reason, "script": o.case.script(device)}
            for o in outcomes
            if o.status == "failed"
        ],
    }


def _verdict(outcome: testing.Outcome) -> str:
    """A right result that the host computed is no pass of the device's."""
    return _ON_HOST if outcome.status == "passed" and outcome.on_host else outcome.status


def _tally(outcomes: list[testing.Outcome]) -> str:
    counts = Counter(map(_verdict, outcomes))
    return ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))
