"""Measures this machine's devices, and rewrites their tables and plots in docs/performance.md.

python benchmarks/publish.py [--device D] [workloads | programs | cliffs | functions ...]
"""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from matplotlib import pyplot, rc_context

from crosswire.bench import cliffs, functions, report, workloads
from crosswire.bench.programs import PROGRAMS
from crosswire.bench.timing import OURS, Row
from crosswire.cli import common
from crosswire.plugin import Device

DOCS = Path(__file__).parent.parent / "docs"
WORST_SHOWN = 5


def measured(device: Device, *arguments: str) -> list[Row]:
    command = [sys.executable, "-m", "crosswire", "bench", "--json", "--device", str(device)]
    done = subprocess.run([*command, *arguments], stdout=subprocess.PIPE, text=True, check=False)
    rows = [Row(**row) for row in json.loads(done.stdout)]
    print(f"{device} {' '.join(arguments)}", *map(report.line, rows), sep="\n", flush=True)
    return rows


def table(rows: Iterable[Row]) -> str:
    lines = ["| Case | µs | Peers, µs | Speed-up |", "|---|--:|---|--:|"]
    for row in rows:
        times = {name: report.microseconds(seconds) for name, seconds in row.seconds.items()}
        ours, ratio = times.pop(OURS, "failed"), f"{row.speedup:.2f}×" if row.speedup else ""
        peers = ", ".join(f"{name} {time}" for name, time in times.items())
        lines.append(f"| {row.label} | {ours} | {peers} | {ratio} |")
    return "\n".join(lines)


def plot_sweep(rows: Sequence[Row], device: Device) -> str:
    name, lengths = f"sum-{device.backend}.svg", [2**i for i in range(len(rows))][::-1]
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "crosswire"}):
        figure, axes = pyplot.subplots(figsize=(7, 3.2), layout="constrained")
        for library in rows[0].seconds:
            times = [row.seconds.get(library, float("nan")) * 1e6 for row in rows]
            axes.plot(lengths, times, label=library, linewidth=2.5 if library == OURS else 1)
        axes.plot(lengths, [(row.floor or 0) * 1e6 for row in rows], "k:", label="floor")
        axes.set(yscale="log", xlabel="row length", ylabel="µs", title=device.info.name)
        axes.set_xscale("log", base=2)
        axes.legend(frameon=False)
        figure.savefig(DOCS / name, metadata={"Date": None, "Creator": None})
    return f"![The sum sweep on {device.backend}]({name})"


def of_workloads(device: Device, seed: int) -> str:
    rows = measured(device, *workloads.WORKLOADS)
    sweep = [row for row in rows if row.workload == "reduce"][: workloads.SWEEP_STEPS]
    worst = max(row.seconds[OURS] / (row.floor or 1) for row in sweep)
    return (
        f"{device.info.name}, {device.info.compute_units} compute units; {device.info.driver}.\n\n"
        f"{plot_sweep(sweep, device)}\n\nThe `sum` sweep, {report.means(sweep)}. Its worst shape "
        f"takes {worst:.2f}× its floor.\n\n{table(row for row in rows if row not in sweep)}"
    )


def of_programs(device: Device, seed: int) -> str:
    return table(measured(device, *PROGRAMS))


def of_cliffs(device: Device, seed: int) -> str:
    rows = sorted(measured(device, "--random", str(seed)), key=cliffs.excess, reverse=True)
    return (
        f"Cliff search, seed {seed}: {cliffs.verdict(rows)}. The worst:\n\n"
        f"{table(rows[:WORST_SHOWN])}"
    )


def of_functions(device: Device, seed: int) -> str:
    rows = sorted(measured(device, "--all"), key=functions.shortfall, reverse=True)
    behind = sum(functions.shortfall(row) > 1 for row in rows)
    exempt = sum(bool(row.exemption) for row in rows)
    exempted = f", {exempt} of them exempt" if exempt else ""
    means = [
        f"{size}, {report.means([row for row in rows if row.workload == size])}"
        for size in ("small", "large")
    ]
    for row in rows:
        row.label += f", {row.workload}" + f" (exempt: {row.exemption})" * bool(row.exemption)
    return (
        f"Every function: {'; '.join(means)}. {behind} take longer than both 1.11× the library's "
        f"time and its time plus 3 µs{exempted}. The worst:\n\n"
        f"{table(rows[:WORST_SHOWN])}"
    )


SECTIONS: dict[str, Callable[[Device, int], str]] = {
    "workloads": of_workloads,
    "programs": of_programs,
    "cliffs": of_cliffs,
    "functions": of_functions,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS))
    parser.add_argument("--seed", type=int, default=2027, help="of the cliff search")
    common.add_device(parser)
    args, page = parser.parse_args(), DOCS / "performance.md"
    for device in common.chosen_devices(args):
        for section in args.sections:
            start = f"<!-- {device.backend} {section} -->\n"
            if found := re.search(f"{start}(.*?)<!-- end -->", text := page.read_text(), re.DOTALL):
                body = SECTIONS[section](device, args.seed)
                page.write_text(f"{text[: found.start(1)]}{body}\n{text[found.end(1) :]}")


if __name__ == "__main__":
    main()
