"""A kernel reads the present value of every global, wherever and however it was defined."""

import dataclasses
import functools
import linecache
import pickle
import runpy
import subprocess
import sys
import weakref
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

import crosswire as cw

GAIN = 2
CONFIG = SimpleNamespace(offsets={"first": 0})
WEIGHTS = [1, 1]
TABLE = np.zeros(2, np.int64)


def shaped(v):
    return v


@cw.kernel
def amplify(x, out):
    for i in cw.parallel(len(x)):
        out[i] = shaped(x[i]) * GAIN + CONFIG.offsets["first"]


@cw.kernel
def weigh(x, out):
    for i in cw.parallel(len(x)):
        out[i] = x[i] * WEIGHTS[i] + TABLE[i]


def result(kernel, *more):
    kernel(cw.asarray([1, 2]), out := cw.zeros(2, dtype=cw.float32), *more)
    return cw.to_numpy(out).tolist()


def test_no_global_goes_stale(device, monkeypatch):
    module = sys.modules[__name__]
    assert result(amplify) == result(amplify) == [2, 4]
    for gain in 3, 4, 0.5, 4:
        monkeypatch.setattr(module, "GAIN", gain)
        assert result(amplify) == [gain, 2 * gain]
    monkeypatch.setitem(CONFIG.offsets, "first", 1)
    assert result(amplify) == [5, 9]
    monkeypatch.setattr(shaped, "__code__", (lambda v: v + 1).__code__)
    assert result(amplify) == [9, 13]
    monkeypatch.setattr(module, "shaped", lambda v: -v)
    assert result(amplify) == [-3, -7]
    monkeypatch.setattr(module, "len", lambda x: 1, raising=False)
    assert result(amplify) == [-3, 0]


def test_nor_does_what_a_list_or_an_array_holds(device, monkeypatch):
    module = sys.modules[__name__]
    for length in 2, 40:
        monkeypatch.setattr(module, "WEIGHTS", [1] * length)
        monkeypatch.setattr(module, "TABLE", np.zeros(2, np.int64))
        assert result(weigh) == [1, 2]
        WEIGHTS[1], TABLE[0] = 5, 7
        assert result(weigh) == [8, 10]


def test_closures_and_functions_as_arguments(device):
    bias, width = cw.asarray([10, 20]), 2

    @cw.kernel
    def apply(x, out, function):
        for i in cw.parallel(len(x)):
            out[i] = function(x[i]) + bias[i] + len([0] * width)

    assert result(apply, shaped) == [13, 24]
    bias += 1
    width = 3
    assert result(apply, lambda v: v * width) == [17, 30]
    bias = cw.zeros(2)
    assert result(apply, abs) == [4, 5]


class Scaled(NamedTuple):
    value: float

    def __pos__(self):
        return self.value * GAIN


class Settings:
    bias = 0


def biased(settings, v):
    return v + settings.bias


def test_nor_does_what_a_method_or_a_class_reads(device, monkeypatch):
    @cw.kernel
    def by_operator(x, out):
        out[0] = +Scaled(x[0])

    @cw.kernel
    def by_class(x, out):
        out[0] = biased(Settings, x[0])

    for number in 2, 2, 3, 4:
        monkeypatch.setitem(globals(), "GAIN", number)
        monkeypatch.setattr(Settings, "bias", number)
        assert (result(by_operator), result(by_class)) == ([number, 0], [1 + number, 0])
    monkeypatch.setattr(Scaled, "__pos__", lambda self: -self.value)
    assert result(by_operator) == [-1, 0]


@dataclasses.dataclass
class Particles:
    places: cw.Array
    step: float = 1

    def move(self, i, speed):
        self.places[i] += self.step * speed

    @cw.kernel
    def advance(self, options):
        for i in cw.parallel(len(self.places)):
            self.move(i, options["speed"])


def test_objects_and_dicts_are_arguments_and_a_method_may_be_a_kernel(device):
    particles = Particles(cw.zeros(2, dtype=cw.float32))
    particles.advance({"speed": 2})
    particles.step = 0.25
    cw.jit(particles.advance)({"speed": 4})
    assert cw.to_numpy(particles.places).tolist() == [3, 3]
    particles.places = cw.ones(1, dtype=cw.float32)
    move = functools.partial(particles.move, speed=8)
    cw.kernel(lambda i: move(i))(0)
    assert cw.to_numpy(particles.places).tolist() == [3]


def test_two_functions_may_share_a_global_array_that_one_writes(device):
    counts = cw.zeros(2, dtype=cw.int32)

    def count(k):
        counts[k] += 1

    @cw.kernel
    def twice(x, out):
        count(0)
        count(0)
        out[1] = counts[0]

    assert result(twice) == [0, 2]


def test_a_global_that_keeps_changing_is_not_compiled_in(monkeypatch):
    sources = set()
    for gain in range(100, 105):
        monkeypatch.setattr(sys.modules[__name__], "GAIN", gain)
        sources.add(amplify.source(cw.ones(2), cw.ones(2)))
    assert len(sources) <= 2


SCRIPT = """
import crosswire as cw

def twice(v):
    return 2 * v

@cw.kernel
def total(x):
    t = 0
    for i in cw.parallel(len(x)):
        t += twice(x[i])
    return t
"""


def test_it_works_in_a_command_line():
    code = f"{SCRIPT}\nprint(total(cw.arange(4, device='reference')))"
    assert subprocess.check_output([sys.executable, "-c", code, "more"], text=True) == "12\n"


def test_it_travels_from_a_notebook_to_a_process_without_the_source(monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    cell = {"__name__": "__main__"}
    lines = SCRIPT.splitlines(keepends=True)
    monkeypatch.setitem(linecache.cache, "<cell 1>", (len(SCRIPT), None, lines, "<cell 1>"))
    exec(compile(SCRIPT, "<cell 1>", "exec"), cell)
    code = "import pickle, sys, crosswire as cw; f = pickle.load(sys.stdin.buffer); "
    code += "print(f(cw.arange(4, device='reference')))"
    sent = cloudpickle.dumps(cell["total"])
    assert subprocess.check_output([sys.executable, "-c", code], input=sent) == b"12\n"


def test_pickle_finds_a_kernel_of_a_module(device):
    assert result(pickle.loads(pickle.dumps(amplify))) == [2, 4]


def test_an_edit_of_the_file_does_not_reach_a_function_that_is_already_defined(tmp_path):
    (path := tmp_path / "script.py").write_text(SCRIPT + "\ndef other(x):\n    return x[0] + 1\n")
    names = runpy.run_path(str(path))
    path.write_text(path.read_text().replace("2 * v", "30 * v").replace("+ 1", "- 1"))
    with pytest.raises(cw.KernelError, match="has changed since other was defined"):
        cw.kernel(names["other"])
    names["twice"].__globals__.update(names)
    assert int(names["total"](cw.arange(4))) == 12


def test_a_function_without_source_is_refused_with_the_reason():
    with pytest.raises(cw.KernelError, match="define it in a file or a notebook"):
        exec(compile(SCRIPT, "<stdin>", "exec"), {})


def amplified(value):
    return value * GAIN


def negated(value):
    return -value


@cw.kernel
def mapped(function, x, mode, out, bias=None):
    for i in cw.parallel(len(x)):
        value = function(x[i]) if mode == "apply" else x[i]
        out[i] = value if bias is None else value + bias


def test_functions_and_strings_as_arguments_never_go_stale(device, monkeypatch):
    x, out = cw.arange(3), cw.zeros(3, dtype=cw.int64)

    def thrice(function, mode, **bias):
        results = []
        for _ in range(3):
            mapped(function, x, mode, out, **bias)
            results.append(out.tolist())
        assert results[1:] == results[:-1]
        return results[0]

    for gain in 2, 5, 7:
        monkeypatch.setitem(globals(), "GAIN", gain)
        assert thrice(negated, "apply") == [0, -1, -2]
        assert thrice(amplified, "apply") == [0, gain, 2 * gain]
        assert thrice(amplified, "skip", bias=None) == [0, 1, 2]
        assert thrice(amplified, "skip", bias=gain) == [gain, gain + 1, gain + 2]
    monkeypatch.setattr(negated, "__code__", amplified.__code__)
    assert thrice(negated, "apply") == [0, 7, 14]


def test_a_kernel_keeps_no_array_of_a_local_function_alive(device):
    def run(table):
        mapped(lambda value: table[value], cw.arange(3), "apply", cw.empty_like(table))
        return weakref.ref(table)

    table = run(cw.arange(3))
    assert table() is None


def test_later_calls_tell_tuples_and_dtypes_apart():
    @cw.kernel
    def total(x, first, second, dtype):
        return cw.astype(x[0] + sum(first) - 10 * sum(second), dtype)

    x = cw.zeros(1, dtype=cw.int32)
    for first, second, dtype in [
        ((1, 2), (3,), cw.int32),
        ((4, 5), (6,), cw.int32),
        ((1,), (2, 3), cw.int32),
        ((1,), (2, 3), cw.float32),
        ((1.5,), (2, 3), cw.float32),
    ] * 2:
        got = total(x, first, second, dtype)
        assert (got.item(), got.dtype) == (sum(first) - 10 * sum(second), dtype)
