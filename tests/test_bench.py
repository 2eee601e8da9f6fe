"""The benchmarks check what they time. How fast anything is, is not tested."""

import json
from types import SimpleNamespace

import pytest

import crosswire as cw
from crosswire.bench import cases, cliffs, matrices, peers, race, timing
from crosswire.cli import main


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(timing, "LOOP_SECONDS", 1e-4)
    monkeypatch.setattr(race, "BLAS_SPIN_SECONDS", 0)
    monkeypatch.setattr(race, "bandwidth", lambda device: 1e9)


@pytest.mark.parametrize(
    "case",
    [
        cases.reduction("var", (40, 7), 1, layout="transposed"),
        cases.rows("layer_norm", (5, 33), layout="strided"),
        cases.matmul((3, 40, 5, 2), shared=True),
        cases.eigh(70, 4),
        cases.csr("skewed", lambda: matrices.power_law(50, 300)),
    ],
    ids=lambda case: case.label,
)
def test_a_right_result_is_timed_and_a_wrong_one_is_not(case):
    class Scaled(peers.Crosswire):
        def fetch(self, array):
            return super().fetch(array) * 1.001

    device = cw.device("reference")
    right = race.race(case, peers.contestants(device))
    assert set(right.seconds) == {"crosswire", "numpy"}
    wrong = race.race(case, [Scaled(device)])
    assert not wrong.seconds
    assert "wrong by" in wrong.failures["crosswire"]


def test_libraries_take_turns_on_a_gpu_and_each_gets_its_own_time(monkeypatch):
    clock, order = [0.0], []
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def loop(name, seconds):
        def work():
            clock[0] += seconds

        return timing.Loop(work, lambda _: order.append(name))

    row = timing.Row("", "", "")
    with timing.heat(row, SimpleNamespace(info=SimpleNamespace(kind="gpu"))) as enter:
        enter("a", loop("a", 1e-5))
        enter("b", loop("b", 3e-5))
        order.clear()
    assert order == ["a", "b"] * timing.LOOPS
    assert row.seconds == pytest.approx({"a": 1e-5, "b": 3e-5})


def test_a_seed_draws_the_same_cases_and_another_seed_others():
    def labels(seed):
        device = cw.device("reference")
        return [c.label for name in cliffs.FAMILIES for c in cliffs.drawn(seed, 5, device, name)]

    assert labels(1) == labels(1) != labels(2)


def test_the_command_times_a_matrix_market_file(tmp_path, capsys):
    path = tmp_path / "two.mtx"
    path.write_text("%%MatrixMarket matrix coordinate real general\n2 3 2\n1 1 1.5\n2 3 -2\n")
    assert main(["bench", "--device", "reference", "--json", "--matrix", str(path)]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert row["label"] == "csr float64 two.mtx (2 entries)"
    assert row["error"] < 1e-15


def test_an_unknown_name_or_a_missing_file_is_a_clear_error(capsys):
    assert main(["bench", "--device", "reference", "summ"]) == 1
    assert "choose from add, sum" in capsys.readouterr().err
    assert main(["bench", "--device", "reference", "--matrix", "absent.mtx"]) == 1
    assert "absent.mtx" in capsys.readouterr().err
