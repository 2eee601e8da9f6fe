"""``crosswire devices``."""

import argparse
import sys
from collections.abc import Iterable
from dataclasses import asdict

from crosswire.cli import common
from crosswire.plugin import Device
from crosswire.runtime import backends, discovery, selection
from crosswire.runtime.reference import REFERENCE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    found = selection.devices()
    if args.json:
        common.print_json([{"id": d, "backend": d.backend, **asdict(d.info)} for d in found])
    else:
        print_devices(found)
    for plugin in discovery.installed():
        if plugin.status not in (discovery.READY, "disabled"):
            print(f"not listed: {plugin.reason}", file=sys.stderr)
    for reason in backends.left_out(backends.started()):
        print(f"not listed: {reason}", file=sys.stderr)
    for device in backends.started():
        info = device.info
        if info.kind == "emulator" and not info.unusable and device not in (*found, REFERENCE):
            print(f"not listed: {device} ({info.name}) is a software device", file=sys.stderr)
    return 0


def print_devices(found: Iterable[Device]) -> None:
    """The device table."""
    rows = []
    for device in found:
        info = device.info
        memory = f"{info.memory / 2**30:.1f} GiB" if info.memory else ""
        rows.append((device, info.kind, info.name, memory, info.compute_units, info.driver))
    common.print_table(("device", "kind", "name", "memory", "units", "driver"), rows, "<<<>>")
