"""The programs of the suite are right, and so are the checks that come before their timing."""

import json
import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import crosswire as cw
from crosswire.bench import peers, timing
from crosswire.bench.suite import FAMILIES, generated, running, simulation, statistics
from crosswire.cli import main

PROGRAMS = [program for family in FAMILIES.values() for program in family]
every_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.name)


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    monkeypatch.setattr(timing, "LOOP_SECONDS", 1e-4)
    monkeypatch.setattr(timing, "SPIN_SECONDS", 0)


@pytest.fixture
def cpu():
    try:
        return cw.device("cpu")
    except cw.DeviceNotFoundError as error:
        pytest.skip(str(error))


def tiny(program):
    return replace(program, gpu=program.tiny, cpu=program.tiny, part=())


def error_at_the_tiny_size(program, library, compile=lambda function: function):
    program, inputs = tiny(program), program.inputs(program.tiny)
    result = compile(partial(program.body, library.namespace()))(*map(library.put, inputs))
    return running.error(program, running.by_numpy(program, inputs), library, result)


@every_program
def test_a_program_under_jit_gives_numpys_result(program, cpu):
    assert error_at_the_tiny_size(program, peers.Crosswire(cpu), cw.jit) < 1e-5


@pytest.mark.parametrize("peer", [peers.Torch, pytest.param(peers.Jax, marks=pytest.mark.slow)])
def test_a_peer_computes_the_same_under_our_names(peer, cpu):
    pytest.importorskip(peer.module)
    library = peer(cpu)
    for program in [*PROGRAMS, *generated.programs(0, 40)]:
        compile = lambda function: library.forms(function, "suite")[0]  # noqa: E731
        assert error_at_the_tiny_size(program, library, compile) < 1e-5, program.source or program


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("part", [(), (np.s_[::3],)])
def test_a_right_result_is_timed_and_a_wrong_one_is_not(on_host, part):
    class Scaled(peers.Crosswire):
        def fetch(self, array):
            return super().fetch(array) * 1.001

    program = replace(tiny(statistics.kernel_density), part=part)
    right, wrong = (kind(cw.device("reference")) for kind in (peers.Crosswire, Scaled))
    right.on_host = wrong.on_host = on_host
    assert list(running.race(program, [right]).seconds) == ["crosswire"]
    row = running.race(program, [wrong])
    assert not row.seconds
    assert "wrong by" in row.failures["crosswire"]


def test_a_program_that_runs_out_of_memory_is_a_failed_row(device, leave_free):
    leave_free(1 << 20)
    program = replace(simulation.periodic_heat, gpu=(600,), cpu=(600,))
    row = running.race(program, [peers.Crosswire(device)])
    assert "OutOfMemoryError" in row.failures["crosswire"]


def test_the_command_times_what_matches_and_only_in_the_named_family(cpu, capsys):
    def rows(*line):
        assert main(["bench", "--device", "cpu", "--json", "--peers", "none", *line]) == 0
        return json.loads(capsys.readouterr().out)

    (row,) = rows("suite", "--match", "bond_yields")
    assert (row["workload"], list(row["seconds"])) == ("suite", ["crosswire"])
    assert rows("suite", "--match", FAMILIES["set-aside"][0].name) == []
    (row,) = rows("generated", "--random", "3", "--count", "1")
    assert row["label"].startswith("seed 3000, ")


def test_a_seed_gives_the_same_programs_and_they_use_every_kind_of_op():
    def source(seed):
        return "\n".join(program.source for program in generated.programs(seed, 50))

    assert source(1) == source(1) != source(2)
    expected = "argmax argmin concat conj cumulative_sum flip permute_dims reshape roll stack var"
    assert set(re.findall(r"xp\.(\w+)", source(1))) >= set(expected.split())
