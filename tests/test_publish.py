"""benchmarks/publish.py, from measuring to the pages, on a copy of them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def publish(*arguments):
    command = [sys.executable, ROOT / "benchmarks/publish.py", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "docs").mkdir()
    for page in "README.md", "docs/performance.md":
        shutil.copy(ROOT / page, tmp_path / page)
    return tmp_path


def test_measured_tables_reach_the_manual_and_a_time_limit_is_reported(pages):
    measure = "measure", "--device", "reference", "--out", pages
    done = publish(*measure, "workloads/add")
    assert done.returncode == 0, done.stderr
    late = publish(*measure, "workloads/nn", "--seconds", "0")
    assert (late.returncode, late.stderr.strip()) == (1, "reference:0 workloads/nn: out of time")
    file = (pages / "reference.json").rename(pages / "cpu.json")
    tables = json.loads(file.read_text())
    assert list(tables) == ["workloads/add"]

    assert publish("write", file, "--root", pages).returncode == 0
    manual, add = (pages / "docs/performance.md").read_text(), tables["workloads/add"]
    assert f"Measured by `crosswire bench add --device reference` on {add['date']}" in manual
    seconds = add["rows"][0]["seconds"]
    assert f"| {seconds['numpy'] / seconds['crosswire']:.2f}× |" in manual
    assert "Not measured: `sum`, `reduce`" in manual


def test_the_readme_gives_each_familys_mean_over_the_best_peer_and_its_worst_case(pages):
    def row(**seconds):
        return {"workload": "", "label": "a case", "device": "", "seconds": seconds}

    def table(*rows):
        facts = {"command": "", "date": "2027-01-02", "hardware": "A chip; a driver"}
        return facts | {"versions": "", "rows": rows}

    tables = {
        "cliffs/eigh": table(row(crosswire=1, dpnp=900, torch=50), row(crosswire=2, numpy=1)),
        "cliffs/nn": table(row(crosswire=1, torch=3), row() | {"failures": {"crosswire": "wrong"}}),
    }
    (pages / "sycl.json").write_text(json.dumps(tables))
    assert publish("write", pages / "sycl.json", "--root", pages).returncode == 0
    readme = (pages / "README.md").read_text()
    assert "| Batched `eigh`: random cases | not measured | not measured | 5.0× (0.50×) |" in readme
    assert "| not measured | 3.0×, 1 failed |" in readme
    assert "| Peers |  |  | dpnp, numpy, torch |" in readme


def test_an_unknown_part_is_a_clear_error():
    assert "no part 'clifs'" in publish("measure", "clifs", "--device", "reference").stderr


def test_a_bare_driver_is_set_beside_cuda_in_long_cases_and_in_the_basics(pages):
    for backend, scale in ("cuda", 1), ("vulkan", 2):
        tables = {}
        for key, times in {"cliffs/nn": (1e-6, 1e-3), "basics/launches": (2e-6,)}.items():
            facts = dict.fromkeys(["command", "date", "hardware", "versions"], "")
            rows = [{"label": f"{t:.0e}", "seconds": {"crosswire": t * scale}} for t in times]
            tables[key] = facts | {"rows": [{"workload": "", "device": ""} | row for row in rows]}
        (pages / f"{backend}.json").write_text(json.dumps(tables))
    assert publish("write", *pages.glob("*.json"), "--root", pages).returncode == 0
    section = (pages / "docs/performance.md").read_text().partition("<!-- vulkan -->")[2]
    assert "| Softmax and norms | 1 | 1 | 0.50× | 0.50× | 0.50× |" in section
    assert "| 2e-06 | 4 | cuda 2 | 0.50× |" in section
