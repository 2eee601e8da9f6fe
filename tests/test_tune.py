"""The tuner's choices, from made-up times, and how they reach later processes."""

import math

import pytest

import crosswire as cw
from crosswire.bench import tuner
from crosswire.cli import main
from crosswire.plugin import tuning

DEVICE = cw.device("reference")
WIDTH = tuning.Threshold("width", 8, (4, 16, 32))


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSWIRE_CACHE", str(tmp_path / "cache"))
    tuning.stored.cache_clear()
    yield
    tuning.stored.cache_clear()


@pytest.mark.parametrize(
    ("first", "second", "chosen"),
    [
        ({4: 0.8, 16: 0.5}, {4: 0.8, 16: 0.5}, 16),
        ({16: 0.98}, {16: 0.98}, 8),
        ({16: 0.1}, {16: 1.5}, 8),
        ({16: 0.1, 32: 0.7}, {16: math.inf, 32: 0.7}, 32),
    ],
    ids=["the fastest wins", "noise does not", "a cliff does not", "a wrong result does not"],
)
def test_which_value_is_chosen(monkeypatch, first, second, chosen):
    def seconds(device, times, trial):
        with trial.running():
            return times.get(WIDTH.on(device), 1.0)

    monkeypatch.setattr(tuner, "_seconds", seconds)
    (choice,) = tuner.tune(DEVICE, [first, second], lambda share, doing: None)
    assert choice.value == chosen


def test_a_stored_value_holds_until_a_reset_and_an_unknown_one_never():
    def read():
        tuning.stored.cache_clear()
        return WIDTH.on(DEVICE)

    tuning.store(DEVICE, {"width": 16})
    assert read() == 16
    assert main(["tune", "--device", "reference", "--reset"]) == 0
    assert read() == 8
    tuning.store(DEVICE, {"width": 7})
    assert read() == 8


def test_a_cache_that_cannot_be_used_is_an_error(tmp_path, capsys):
    (tmp_path / "cache").write_text("a file, not a folder")
    assert main(["tune", "--device", "reference", "--reset"]) == 1
    assert "CROSSWIRE_CACHE" in capsys.readouterr().err
