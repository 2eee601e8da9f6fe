"""``crosswire demo``."""

import argparse
from functools import partial

from crosswire.bench import cases, matrices, peers, report, together
from crosswire.bench.race import race
from crosswire.bench.timing import OURS
from crosswire.cli import common
from crosswire.cli.devices import print_devices
from crosswire.plugin import dtypes

_CASES = (
    cases.reduction("sum", (2**20, 4), 1),
    cases.csr("2000² at 5 %", partial(matrices.uniform, 2000, 0.05)),
    cases.eigh(20_000, 3),
    cases.matmul((20_000, 4, 4, 4), dtypes.float32),
    cases.rows("softmax", (2048, 1024)),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_device(parser)


def run(args: argparse.Namespace) -> int:
    devices = common.chosen_devices(args)
    print_devices(devices)
    print("\nEach result is checked against float64. A first run also compiles the kernels.")
    print("These cases suit Crosswire, and only the libraries that its plugins bring take part.")
    print("'crosswire bench' also races PyTorch and JAX, which are often the faster peers.")
    failed = False
    for device in devices:
        print(report.heading(str(device)))
        libraries = peers.contestants(device, peers.own_library(device))
        for case in _CASES:
            row = race(case, libraries)
            failed = failed or OURS in row.failures
            print(report.line(row), flush=True)
    if len(devices) > 1:
        print()
        for line in together.story(devices):
            print(line, flush=True)
    return int(failed)
