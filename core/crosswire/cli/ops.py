"""``crosswire ops``. It follows calls from the conformance kit up to the choice of a kernel."""

import argparse
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from crosswire.cli import check, common
from crosswire.errors import UnsupportedError
from crosswire.plugin import Device, dtypes
from crosswire.plugin.call import OPS
from crosswire.runtime import selection
from crosswire.runtime.dispatch import Dispatcher
from crosswire.runtime.routing import Route
from crosswire.runtime.runners import Runner
from crosswire.testing import Case


def add_arguments(parser: argparse.ArgumentParser) -> None:
    check.add_names(parser)
    common.add_device(parser)
    parser.add_argument(
        "--dtype",
        default="float32",
        choices=[str(dtype) for dtype in dtypes.ALL],
        metavar="T",
        help="of the inputs, for ops that take it (default: float32)",
    )
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    devices = common.chosen_devices(args)
    by_op = defaultdict(list)
    for case in check.chosen_cases(args.names, full=True):
        if not (case.raises or case.memory):
            by_op[case.op].append(case)
    rows = [
        {"op": op, "family": OPS[op].family, "devices": {str(d): _cell(calls, d) for d in devices}}
        for op in sorted(by_op, key=lambda op: (OPS[op].family, op))
        for calls in [_small_and_large(by_op[op], args.dtype)]
    ]
    if args.json:
        common.print_json(rows)
    else:
        _print(rows, devices)
    return 0


def _print(rows: list[dict[str, Any]], devices: list[Device]) -> None:
    table, refusals = [], defaultdict(list)
    for row in rows:
        cells = row["devices"]
        ways = (" / ".join(dict.fromkeys(call["how"] for call in cell)) for cell in cells.values())
        table.append((row["op"], row["family"], *ways))
        for device, cell in cells.items():
            for reason in dict.fromkeys(reason for call in cell for reason in call["declined"]):
                refusals[f"{device}, {reason}"].append(row["op"])
    common.print_table(("op", "family", *map(str, devices)), table)
    print(
        "\nWhere two ways are shown, the first is for a small call and the second for a large one."
    )
    for reason, ops in sorted(refusals.items()):
        print(f"declined on {reason} ({', '.join(ops)})")


def _small_and_large(cases: list[Case], dtype: str) -> list[Case]:
    def size(case: Case) -> int:
        return max((math.prod(sample.shape) for sample in case.inputs.values()), default=1)

    def suits(case: Case) -> bool:
        return any(str(sample.dtype) == dtype for sample in list(case.inputs.values())[:2])

    filled = [case for case in cases if size(case)]
    chosen = [case for case in filled if suits(case)] or filled
    return [chosen[0], max(chosen, key=size)]


def _cell(cases: list[Case], device: Device) -> list[dict[str, Any]]:
    return [found for case in cases for found in _way(case, device)]


class _Reached(Exception):
    """Ends a case once its op has a route, before anything runs."""


class _Scout(Dispatcher):
    def __init__(self, op: str) -> None:
        super().__init__()
        self.op = op

    def build(self, route: Route, in_place: bool) -> Runner:
        if route.call.op.name == self.op and route.kind not in ("convert", "constant"):
            raise _Reached(route)
        return super().build(route, in_place)


def _way(case: Case, device: Device) -> Iterator[dict[str, Any]]:
    try:
        arrays = {name: sample.array(device) for name, sample in case.inputs.items()}
        with selection.use(device), _Scout(case.op).installed():
            case.evaluate(arrays)
    except UnsupportedError as error:
        yield {"how": "none", "declined": [str(error)]}
    except _Reached as reached:
        (route,) = reached.args
        yield {
            "how": route.kind,
            "call": route.call,
            "plugin": route.plugin,
            "kernel": route.kernel.name if route.kernel else None,
            "declined": [f"{who}: {why}" for who, why in route.declined],
        }
