"""The benchmarks of `crosswire.numpy` check what they time."""

import json

import pytest

import crosswire as cw
from crosswire.bench import functions, numpy_functions
from crosswire.bench.timing import OURS
from crosswire.cli import main

PROGRAM = """
import numpy as np

def kernel(n, x):
    x[:] = np.cumsum(x) * n
    return np.median(x) + {}
"""


def checkout(folder, error):
    """One program, laid out as NPBench's are."""
    init = {"func_name": "initialize", "input_args": ["n"], "output_args": ["x"]}
    info = {"relative_path": "tiny", "module_name": "tiny", "func_name": "kernel", "init": init}
    info |= {"parameters": {"S": {"n": 5}}, "input_args": ["n", "x"]}
    files = {
        "bench_info/tiny.json": json.dumps({"benchmark": info}),
        "npbench/benchmarks/tiny/tiny.py": "from numpy import ones as initialize",
        "npbench/benchmarks/tiny/tiny_numpy.py": PROGRAM.format(error),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return ["bench", "--npbench", str(folder), "--preset", "S", "--device", "cpu"]


def test_npbench_runs_a_program_in_both_ways(tmp_path, capsys):
    assert main(checkout(tmp_path, "0")) == 0
    shown = capsys.readouterr().out
    assert "tiny, eager" in shown
    assert "geometric mean of 2" in shown


def test_npbench_fails_a_program_whose_result_differs(tmp_path, capsys):
    assert main(checkout(tmp_path, "(np.__name__ != 'numpy')")) == 1
    assert "FAILED: ArithmeticError: wrong by" in capsys.readouterr().out


def test_npbench_needs_a_checkout(tmp_path, capsys):
    assert main(["bench", "--npbench", str(tmp_path), "--device", "cpu"])
    assert "name a checkout of spcl/npbench" in capsys.readouterr().err


@pytest.mark.parametrize(
    "names", [["numpy.add.at", "numpy.median"], pytest.param(None, marks=pytest.mark.slow)]
)
def test_each_function_agrees_with_numpy_where_it_is_timed(names):
    rows = list(functions.rows(cw.device("cpu"), names or [*numpy_functions.RECIPES]))
    assert {row.label: row.failures for row in rows if row.failures} == {}
    assert all(row.seconds.keys() == {OURS, "numpy"} for row in rows)
