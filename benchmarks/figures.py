"""Measured figures as JSON files, one for each backend, from which the manual is written."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from crosswire.bench.timing import Row

BESIDE_CUDA = ("opencl", "vulkan")
"""These backends have no peers, and are compared with cuda's figures for the same card."""
LONG_SECONDS = 50e-6
"""In a shorter case, the cost of the call would decide that comparison."""


@dataclass
class Table:
    """The rows that one command gave."""

    command: str
    date: str
    hardware: str
    versions: str
    rows: list[Row]


Tables = dict[str, Table]
"""Those of one backend, by part and name, such as ``workloads/sum``."""


def read(file: Path) -> Tables:
    stored = json.loads(file.read_text())
    return {
        key: Table(**table | {"rows": [Row(**row) for row in table["rows"]]})
        for key, table in stored.items()
    }


def update(file: Path, new: Tables) -> None:
    """Put these tables in a file, in place of those of the same names."""
    tables = (read(file) if file.exists() else {}) | new
    lines = [f"{json.dumps(key)}: {json.dumps(asdict(table))}" for key, table in tables.items()]
    file.parent.mkdir(parents=True, exist_ok=True)
    # By way of another name, so that a run that is killed leaves a whole file.
    draft = file.with_suffix(".draft")
    draft.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    draft.replace(file)
