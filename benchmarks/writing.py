"""Writes stored figures into the README and docs/performance.md, between their markers."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from figures import BESIDE_CUDA, LONG_SECONDS, Table, Tables
from matplotlib import pyplot, rc_context

from crosswire.bench import cliffs, functions, peers, programs, report, workloads
from crosswire.bench.timing import OURS, Row, geometric_mean

WORST_SHOWN = 5
BACKENDS = ("cuda", "cpu", "sycl")
STORED = (*BACKENDS, *BESIDE_CUDA)
WITH_HELP = "encoder", "causal_attention", "full_attention", "lstm", "correlation"
"""The suite's programs for which cuda uses cuBLAS or tensor cores."""
FAMILIES = {
    "add": "Addition",
    "sum": "The `sum` sweep",
    "reduce": "Reductions",
    "csr": "Sparse products",
    "matmul": "Matrix products, float16",
    "matmul32": "Matrix products, float32",
    "eigh": "Batched `eigh`",
    "nn": "Softmax and norms",
}
DRAWN_FAMILIES = FAMILIES | {"matmul": "Matrix products, 16-bit and float32"}

Pick = Callable[[list[Row]], list[Row]]
SUMMARY: list[tuple[str, list[str], Pick]] = [
    ("34 ordinary programs under `jit`", ["suite/all"], list),
    ("Ten more, for which nothing was tuned", ["set-aside/all"], list),
    *[
        (f"{DRAWN_FAMILIES[name]}: random cases", [f"cliffs/{name}"], list)
        for name in cliffs.FAMILIES
    ],
    ("Matrix products, float32: five fixed cases", ["workloads/matmul32"], list),
    ("The largest of those", ["workloads/matmul32"], lambda rows: rows[-1:]),
    ("A small call: `a + b` of 16 floats", ["workloads/add"], lambda rows: rows[:1]),
]
"""The README's rows: a title, the tables that it needs, and which of their rows it is made of."""


def _markdown(header: Sequence[str], align: str, rows: Iterable[Sequence[object]]) -> str:
    rule = "|".join({"<": "---", ">": "--:"}[side] for side in align)
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], f"|{rule}|", *lines[1:]])


def _times(ratio: float | None) -> str:
    return "" if not ratio else f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}×"


def _cases(rows: Iterable[Row], others: str = "Peers", ratio: str = "Speed-up") -> str:
    cells = []
    for row in rows:
        times = {name: report.microseconds(seconds) for name, seconds in row.seconds.items()}
        ours = "failed" if OURS in row.failures else times[OURS]
        notes = [f"{name} {time}" for name, time in times.items() if name != OURS]
        speedup = f"{row.speedup:.2f}×" if row.speedup else ""
        cells.append([row.label, ours, ", ".join(notes + report.left_out(row)), speedup])
    return _markdown(["Case", "µs", f"{others}, µs", ratio], "<><>", cells)


def _speedups(rows: Sequence[Row]) -> list[float]:
    return [row.speedup for row in rows if row.speedup]


def _failed(rows: Sequence[Row]) -> str:
    count = sum(OURS in row.failures for row in rows)
    return f", {count} failed" if count else ""


def _families(tables: Tables, titles: dict[str, str]) -> str:
    cells = []
    for name, table in tables.items():
        ratios = _speedups(table.rows)
        spread = geometric_mean(ratios), min(ratios, default=None), max(ratios, default=None)
        counts = f"{len(table.rows)}{_failed(table.rows)}", sum(ratio < 1 for ratio in ratios)
        cells.append([titles.get(name, name), *counts, *map(_times, spread)])
    return _markdown(["Family", "Cases", "Lost", "Mean", "Lowest", "Highest"], "<>>>>>", cells)


def _all_rows(tables: Iterable[Table]) -> list[Row]:
    return [row for table in tables for row in table.rows]


def _plot_sweep(table: Table, file: Path) -> None:
    rows = table.rows
    lengths = [2**i for i in range(len(rows))][::-1]
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "crosswire"}):
        figure, axes = pyplot.subplots(figsize=(7, 3.2), layout="constrained")
        for library in dict.fromkeys(name for row in rows for name in row.seconds):
            times = [row.seconds.get(library, float("nan")) * 1e6 for row in rows]
            axes.plot(lengths, times, label=library, linewidth=2.5 if library == OURS else 1)
        axes.plot(lengths, [(row.floor or 0) * 1e6 for row in rows], "k:", label="floor")
        axes.set(yscale="log", xlabel="row length", ylabel="µs", title=_processor(table))
        axes.set_xscale("log", base=2)
        figure.legend(frameon=False, loc="outside right upper")
        figure.savefig(file, metadata={"Date": None, "Creator": None})
        pyplot.close(figure)


def _processor(table: Table) -> str:
    return table.hardware.partition(";")[0]


def _of_workloads(tables: Tables, backend: str) -> list[str]:
    plot = [f"![The sum sweep on {backend}](sum-{backend}.svg)"] if "sum" in tables else []
    rows = _all_rows(table for name, table in tables.items() if name != "sum")
    return [_families(tables, FAMILIES), *plot, _cases(rows)]


def _of_programs(tables: Tables, backend: str) -> list[str]:
    rows = _all_rows(table for name, table in tables.items() if name != "kernels")
    raced = [row for row in rows if set(peers.NAMES) & {*row.seconds, *row.failures}]
    alone = [row for row in rows if row not in raced]
    own = ["Crosswire beside itself:", _cases(alone, "Compared with", "Its time over ours")]
    paragraphs = [_cases(raced)] * bool(raced) + own * bool(alone)
    if written := tables.get("kernels"):
        mean = _times(geometric_mean(_speedups(written.rows))) or "no peer"
        paragraphs += [f"Ten kernels under `cw.kernel` (mean: {mean}):", _cases(written.rows)]
    return paragraphs


def _of_cliffs(tables: Tables, backend: str) -> list[str]:
    rows = sorted(_all_rows(tables.values()), key=cliffs.excess, reverse=True)
    verdict = f"{cliffs.verdict(rows)}. The worst:"
    return [_families(tables, DRAWN_FAMILIES), verdict, _cases(rows[:WORST_SHOWN])]


_GROUPS_OF_FUNCTIONS = {
    "small": "Small inputs",
    "large": "Large inputs",
    "crosswire.numpy, small": "What only `crosswire.numpy` has, small inputs",
    "crosswire.numpy, large": "What only `crosswire.numpy` has, large inputs",
    "crosswire.scipy, small": "`crosswire.scipy`, small inputs",
    "crosswire.scipy, large": "`crosswire.scipy`, large inputs",
}


def _of_functions(tables: Tables, backend: str) -> list[str]:
    rows = sorted(_all_rows(tables.values()), key=functions.shortfall, reverse=True)
    behind = sum(functions.shortfall(row) > 1 for row in rows)
    means = [
        f"- {title}, {report.means(group)}."
        for workload, title in _GROUPS_OF_FUNCTIONS.items()
        if (group := [row for row in rows if row.workload == workload])
    ]
    worst = []
    for row in rows[:WORST_SHOWN]:
        why = f" ({row.exemption})" if row.exemption else ""
        worst.append(replace(row, label=f"{row.label}, {row.workload}{why}"))
    verdict = (
        f"{behind} of {len(rows)} take longer than both 1.11× the best library's time and its time "
        "plus 3 µs. The worst:"
    )
    return ["\n".join(means), verdict, _cases(worst)]


def _of_suite(tables: Tables, backend: str) -> list[str]:
    rows = sorted(tables["all"].rows, key=lambda row: row.speedup or 0, reverse=True)
    return [f"The {report.means(rows)}.", _cases(rows)]


def _beside_cuda(own: Tables, cuda: Tables) -> str:
    """The cases that are long enough for the device's time to decide, and some that stand apart."""
    families, titles = {}, {f"cliffs/{name}": title for name, title in DRAWN_FAMILIES.items()}
    apart = []
    for key, table in own.items():
        theirs = cuda[key].rows if key in cuda else []
        others = {row.label: row.seconds.get(OURS, 0) for row in theirs}
        rows = [
            replace(row, seconds=row.seconds | {"cuda": others[row.label]})
            for row in table.rows
            if row.label in others
        ]
        apart += [r for r in rows if key.startswith("basics/") or r.label.startswith(WITH_HELP)]
        rows = [r for r in rows if r not in apart and min(r.seconds.values()) > LONG_SECONDS]
        if rows:
            families[key] = replace(table, rows=rows)
    worst = sorted(_all_rows(families.values()), key=lambda row: row.speedup or 0)[:WORST_SHOWN]
    head = _provenance({key.split("/")[1] if key in titles else key: own[key] for key in own})
    means = _families(families, titles | {"suite/all": "Programs under `jit`"})
    paragraphs = [head, means, "The worst:", _cases(worst, "On `cuda`")]
    if apart:
        text = "The cost of a call, and the work for which `cuda` uses cuBLAS or tensor cores:"
        paragraphs += [text, _cases(apart, "On `cuda`")]
    return "\n\n".join(paragraphs)


PARTS: dict[str, tuple[Sequence[str], Callable[[Tables, str], list[str]]]] = {
    "workloads": (list(workloads.WORKLOADS), _of_workloads),
    "programs": (list(programs.PROGRAMS), _of_programs),
    "cliffs": (list(cliffs.FAMILIES), _of_cliffs),
    "functions": (["all"], _of_functions),
    "suite": (["all"], _of_suite),
    "set-aside": (["all"], _of_suite),
    "dask": (["sum"], lambda tables, backend: [_cases(tables["sum"].rows)]),
}
"""The names of each part's tables, and what writes its paragraphs."""


def _provenance(tables: Tables) -> str:
    """A sentence for each run, with one command for all its tables."""
    runs: dict[tuple[str, str], list[str]] = {}
    for name, table in tables.items():
        command = table.command.replace(f"bench {name} ", "bench NAMES ")
        setting = f"on {table.date}: {table.hardware}; {table.versions}"
        runs.setdefault((command, setting), []).append(name)
    return " ".join(
        f"Measured by `{command.replace('NAMES', ' '.join(names))}` {setting}."
        for (command, setting), names in runs.items()
    )


def _summary(stored: dict[str, Tables]) -> str:
    columns = [stored.get(backend, {}) for backend in BACKENDS]
    used = [[t[key] for _, keys, _ in SUMMARY for key in keys if key in t] for t in columns]

    def cell(tables: Tables, keys: list[str], pick: Pick) -> str:
        if not tables.keys() >= set(keys):
            return "not measured"
        rows = pick(_all_rows(tables[key] for key in keys))
        ratios = _speedups(rows)
        lowest = f" ({_times(min(ratios))})" if len(ratios) > 1 else ""
        return f"{_times(geometric_mean(ratios)) or 'no peer'}{lowest}{_failed(rows)}"

    def raced(tables: list[Table]) -> str:
        timed = {name for row in _all_rows(tables) for name in row.seconds}
        return ", ".join(name for name in peers.NAMES if name in timed)

    cells = [
        ["Hardware", *("; ".join(sorted(set(map(_processor, tables)))) for tables in used)],
        ["Peers", *map(raced, used)],
        ["Measured on", *(", ".join(sorted({t.date for t in tables})) for tables in used)],
        *[[title, *(cell(t, keys, pick) for t in columns)] for title, keys, pick in SUMMARY],
    ]
    return _markdown(["", *(f"`{backend}`" for backend in BACKENDS)], "<>>>", cells)


def _fill(page: Path, marker: str, body: str) -> None:
    text = page.read_text()
    found = re.search(f"<!-- {marker} -->\n(.*?)<!-- end -->", text, re.DOTALL)
    if not found:
        raise SystemExit(f"{page} has no place marked <!-- {marker} -->")
    page.write_text(f"{text[: found.start(1)]}{body}\n{text[found.end(1) :]}")


def write(root: Path, stored: dict[str, Tables]) -> None:
    """Rewrite the README's table, and each part of the manual that has stored figures."""
    _fill(root / "README.md", "summary", _summary(stored))
    for backend in filter(stored.__contains__, BESIDE_CUDA):
        body = _beside_cuda(stored[backend], stored["cuda"])
        _fill(root / "docs" / "performance.md", backend, body)
    for backend in filter(stored.__contains__, BACKENDS):
        everything = stored[backend]
        if sweep := everything.get("workloads/sum"):
            _plot_sweep(sweep, root / "docs" / f"sum-{backend}.svg")
        for part, (names, paragraphs) in PARTS.items():
            tables = {n: everything[f"{part}/{n}"] for n in names if f"{part}/{n}" in everything}
            if tables:
                missing = ", ".join(f"`{name}`" for name in names if name not in tables)
                head = _provenance(tables) + f" Not measured: {missing}." * bool(missing)
                body = "\n\n".join([head, *paragraphs(tables, backend)])
                _fill(root / "docs" / "performance.md", f"{backend} {part}", body)
