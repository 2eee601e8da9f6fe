"""`crosswire-onnx`."""

import json

import numpy as np
import onnx
import pytest

from crosswire_onnx.cli import main


@pytest.fixture
def command(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = "g (float[rows, 2] x, float[rows, 1] k) => (float[rows, 2] y) { y = Mul(x, k) }"
    onnx.save(model(text), "m.onnx")
    np.save("x.npy", np.float32([[1, 2], [3, 4]]))
    np.savez("k.npz", k=np.float32([[2], [3]]))
    return lambda line: (main([*line.split(), "--devices", "cpu"]), *capsys.readouterr())


def test_run_reads_and_writes_numpys_files(command):
    line = "run m.onnx --input x=x.npy --input k.npz --output y.npz"
    assert command(line) == (0, "y: float32[2, 2]\n", "")
    assert np.load("y.npz")["y"].tolist() == [[2, 4], [9, 12]]


def test_inputs_are_made_up_to_suit_those_given(command):
    assert command("run m.onnx --random --input x=x.npy")[1].startswith("y: float32[2, 2]\n[[")
    assert "k: float32[7, 1]" in command("bench m.onnx --length rows=7 --runs 2")[1]
    assert json.loads(command("bench m.onnx --runs 2 --json")[1])["seconds"]["least"] > 0


def test_inspect_shows_the_model_and_its_plan(command):
    _, out, _ = command("inspect m.onnx --plan")
    assert "input x: tensor(float) ['rows', 2]" in out and "stage 1 on cpu:0: 1 Mul" in out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run x.npy", "x.npy is damaged, or is not an ONNX file"),
        ("run m.onnx --input x=x.npy", "the feeds lack 'k'"),
        ("run m.onnx --input x.npy", "write NAME=FILE.npy"),
        ("run m.onnx --input x=m.onnx", "cannot read the input x=m.onnx"),
        ("bench m.onnx --length columns=2", "no axis is called 'columns': the inputs have 'rows'"),
    ],
)
def test_a_mistake_gets_one_line(command, line, message):
    status, _, error = command(line)
    assert status == 1 and message in error and error.count("\n") == 1
