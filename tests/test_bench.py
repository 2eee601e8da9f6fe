"""The benchmarks check what they time. How fast anything is, is not tested."""

import bz2
import gzip
import json
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

import crosswire as cw
from crosswire.bench import cases, cliffs, functions, matrices, peers, race, report, timing
from crosswire.cli import main

MATRIX = b"%%MatrixMarket matrix coordinate real general\n2 3 2\n1 1 1.5\n2 3 -2\n"


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(timing, "LOOP_SECONDS", 1e-4)
    monkeypatch.setattr(timing, "SPIN_SECONDS", 0)
    monkeypatch.setattr(race, "bandwidth", lambda device: 1e9)


@pytest.mark.parametrize(
    "case",
    [
        cases.reduction("var", (40, 7), 1, layout="transposed"),
        cases.rows("layer_norm", (5, 33), layout="strided"),
        cases.matmul((3, 40, 5, 2), cw.float32, shared=True),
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
    assert set(right.seconds) == {"crosswire", "scipy" if case.workload == "csr" else "numpy"}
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
    path.write_bytes(MATRIX)
    assert main(["bench", "--device", "reference", "--json", "--matrix", str(path)]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert row["label"] == "csr float64 two.mtx (2 entries)"
    assert row["error"] < 1e-15


def test_an_unknown_name_or_a_missing_file_is_a_clear_error(capsys):
    assert main(["bench", "--device", "reference", "summ"]) == 1
    assert "choose from add, sum" in capsys.readouterr().err
    assert main(["bench", "--device", "reference", "--matrix", "absent.mtx"]) == 1
    assert "absent.mtx" in capsys.readouterr().err
    assert main(["bench", "--device", "reference", "add", "--peers", "troch"]) == 1
    assert "no peer 'troch'" in capsys.readouterr().err


DAMAGED = {
    "cut.mtx.gz": (gzip.compress(MATRIX)[:-12], "ended before"),
    "cut.mtx.bz2": (bz2.compress(MATRIX)[:-12], "ended before"),
    "garbled.mtx.gz": (gzip.compress(MATRIX)[:10] + b"\xff" * 40, "decompressing"),
    "checksum.mtx.gz": (gzip.compress(MATRIX)[:-8] + bytes(8), "CRC"),
    "plain.mtx.gz": (MATRIX, "Not a gzipped file"),
    "cut.mtx": (MATRIX[:-7], "Truncated"),
    "empty.mtx": (b"", "banner"),
    "zeroed.mtx": (MATRIX[:-1] + bytes(9), "NUL"),
    "overflow.mtx": (MATRIX.replace(b"2 3 -2", b"2 99999999999999999999 -2"), "range"),
    "wide.mtx": (MATRIX.replace(b"2 3 2", b"2 999999999999 2"), "sides"),
    "no rows.mtx": (b"%%MatrixMarket matrix array real general\n0 0\n", "sides"),
    "oblong.mtx": (MATRIX.replace(b"general", b"symmetric"), "square"),
    "nan.mtx": (MATRIX.replace(b"1.5", b"nan"), "NaN"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_matrix_file_is_a_clear_error_before_anything_is_timed(name, tmp_path, capsys):
    whole, damaged = tmp_path / "whole.mtx", tmp_path / name
    whole.write_bytes(MATRIX)
    damaged.write_bytes(DAMAGED[name][0])
    assert main(["bench", "--device", "reference", "--matrix", str(whole), str(damaged)]) == 1
    out, err = capsys.readouterr()
    assert name in err
    assert DAMAGED[name][1] in err
    assert not out


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.mtx.gz", gzip.compress(MATRIX)),
        ("a.mtx.bz2", bz2.compress(MATRIX)),
        ("windows.mtx", MATRIX.replace(b"\n", b"\r\n")),
        ("no last newline.mtx", MATRIX[:-1] + b" "),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_matrix_file_is_read_however_it_was_saved(name, data, tmp_path):
    (tmp_path / name).write_bytes(data)
    assert matrices.read(str(tmp_path / name)).toarray().tolist() == [[1.5, 0, 0], [0, 0, -2]]


def test_every_installed_library_on_the_hosts_cores_takes_part(device):
    if device.info.kind != "cpu":
        pytest.skip("a GPU has other peers")
    modules = {"torch": "torch", "torch.compile": "torch", "jax.jit": "jax"}
    expected = {"crosswire", "numpy", "scipy", *(n for n, m in modules.items() if find_spec(m))}
    expected |= {"dpnp"} if device.backend == "sycl" else set()
    assert {library.name for library in peers.contestants(device)} == expected


@pytest.mark.parametrize(
    "case",
    [
        cases.reduction("var", (40, 7), 1, layout="transposed"),
        cases.rows("softmax", (5, 33), layout="strided"),
        cases.matmul((3, 40, 5, 2), cw.float16, "transposed"),
        cases.eigh(7, 4),
        cases.csr("skewed", lambda: matrices.power_law(50, 300)),
    ],
    ids=lambda case: case.label,
)
def test_each_peer_gives_a_right_result_for_the_work_that_it_takes(case, device):
    # torch.compile needs ten seconds to start.
    libraries = [lib for lib in peers.contestants(device) if lib.name != "torch.compile"]
    row = race.race(case, libraries)
    assert not row.failures
    assert set(row.seconds) == {lib.name for lib in libraries if lib.runs(case.workload)}


@pytest.mark.slow
def test_torch_compile_compiles_each_of_many_cases(device):
    pytest.importorskip("torch")
    libraries = peers.contestants(device, ("torch.compile",))
    for width in range(30, 42):  # Past its limit for one function.
        row = race.race(cases.rows("softmax", (3, width)), libraries)
        assert set(row.seconds) == {"crosswire", "torch.compile"}, row.failures


def test_no_library_converts_16_bit_factors_while_it_is_timed():
    seen = set()

    def watched(kind):
        class Watched(kind):
            def _matmul(self, a, b):
                product = a @ b
                seen.add((self.name, a.dtype.name, b.dtype.name, product.dtype.name))
                return product

        return Watched(cw.device("reference"))

    race.race(cases.matmul((2, 3, 4, 5)), [watched(peers.Crosswire), watched(peers.Library)])
    assert seen == {("crosswire", *["float16"] * 3), ("numpy", *["float32"] * 3)}


def test_a_peer_with_several_ways_gets_the_time_of_its_best():
    row = timing.Row("", "", "", failures={"peer": "one way failed"})
    with timing.heat(row, cw.device("reference")) as enter:
        for seconds in 3.0, 1.0, 2.0:
            enter("peer", SimpleNamespace(seconds_per_call=lambda seconds=seconds: seconds))
    assert (row.seconds, row.failures) == ({"peer": 1.0}, {})


def test_timing_waits_for_threads_that_use_the_cores(monkeypatch):
    used = iter([0, 0.01, 0.01, 0.02, 0.02, 0.02, 1])
    clock = SimpleNamespace(perf_counter=lambda: 0, sleep=id, process_time=lambda: next(used))
    monkeypatch.setattr(timing, "time", clock)
    monkeypatch.setattr(timing, "SPIN_SECONDS", 1)
    timing.settle()
    assert list(used) == [1]


def test_every_function_races_numpy_wherever_it_shares_the_cores(device):
    small, _ = functions.rows(device, ["abs"])
    has_no_library = device.runtime.namespace is None  # Then NumPy is the only peer.
    assert ("numpy" in small.seconds) == (device.info.kind == "cpu" or has_no_library)
    assert peers.own_library(device)[0] in small.seconds
    assert not small.failures


def test_a_mean_is_over_the_best_peer_of_each_case_and_tells_of_failures():
    rows = [
        timing.Row("", "", "", {"crosswire": 1, "a": 2, "b": 9}),
        timing.Row("", "", "", {"crosswire": 1, "a": 32, "b": 8}),
        timing.Row("", "", "", {"a": 1}, {"crosswire": "wrong by 1"}),
    ]
    assert report.means(rows).startswith("geometric mean of 2 (and 1 failed): 4.00× the best peer")
