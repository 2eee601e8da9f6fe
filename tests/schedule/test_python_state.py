"""A jitted function has the results and side effects of the eager one, whatever state it uses."""

import argparse
import functools
import operator
import os
import random
import sys
from dataclasses import dataclass
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import crosswire as cw


class Machine:
    rate = 1.0

    def __init__(self):
        self.position, self.rates = 0, [3.0, 2.0, 1.0]
        self.old, self.new, self.table = cw.ones(3), cw.zeros(3), np.ones(1)

    def count(self):
        self.old[self.position] = 5
        self.position += 1

    def decay(self):
        self.rate *= 0.5
        self.old *= self.rate

    def swap(self):
        self.new[...] = self.old * 2
        self.old, self.new = self.new, self.old

    def tabulate(self):
        self.table[0] += 1
        self.old *= self.table[0]

    def pop(self):
        self.old *= self.rates.pop()


@pytest.mark.parametrize("name", ["count", "decay", "swap", "tabulate", "pop"])
def test_a_function_that_advances_python_state_gives_the_eager_result(name):
    method = getattr(Machine, name)
    eager, traced, jitted = Machine(), Machine(), cw.jit(method)
    for _ in range(3):
        method(eager), jitted(traced)
    assert traced.old.tolist() == eager.old.tolist()


def test_counting_and_logging_happen_at_each_call():
    calls, log, tally = 0, [], SimpleNamespace(n=0, by={"name": 0})

    @cw.jit
    def double(x):
        nonlocal calls
        calls += 1
        tally.n += 1
        tally.by["name"] += 1
        tally.shape = list(x.shape)
        log.append(x.shape)
        return x * 2

    for _ in range(3):
        double(cw.ones(2))
    assert (double.traces, calls, len(log), tally.n, tally.by) == (1, 3, 3, 3, {"name": 3})


def test_a_property_over_an_inherited_value_does_not_retrace():
    class Derived(Machine):
        rate = property(lambda self: [2])

    scale, machine = cw.jit(lambda machine: machine.old * machine.rate[0]), Derived()
    assert scale(machine).tolist() == scale(machine).tolist() == [2, 2, 2]
    assert scale.traces == 1


ROUTES = """
from collections import UserDict, deque, namedtuple
class Holder:
    shared = 1
    def __getitem__(self, key): return box[0]
    @staticmethod
    def static(): return box[0]
    def __float__(self): return float(box[0])
class Made:
    def __init__(self): self.value = box[0]
class Pair(namedtuple("Pair", "a b")):
    def method(self): return box[0]
pair, settings, names, plain = Pair(0, 0), UserDict(rate=1), ["own"], Holder()
plain.own = 1
box, holder, members, queue = [1], Holder(), {0}, deque([1])
def by_default(given=box): return given[0]
"""


@pytest.mark.parametrize(
    ("read", "change"),
    [
        ("holder[0]", "box[0] = 2"),
        ("Holder.static()", "box[0] = 2"),
        ("by_default()", "box[0] = 2"),
        ("holder.shared", "holder.shared = 2"),
        ("getattr(holder, 'shared')", "Holder.shared = 2"),
        ("len(members)", "members.add(1)"),
        ("queue[0]", "queue[0] = 2"),
        ("float(holder)", "box[0] = 2"),
        ("Made().value", "box[0] = 2"),
        ("pair.method()", "box[0] = 2"),
        ("settings['rate']", "settings['rate'] = 2"),
        ("getattr(plain, names[0])", "plain.own = 2"),
        ("getattr(holder, 'absent', 1)", "holder.absent = 2"),
        ("holder.static()", "holder.static = lambda: 2"),
        ("by_default()", "by_default.__code__ = (lambda given: 2).__code__"),
    ],
)
def test_a_change_is_seen_however_the_value_is_reached(read, change):
    scope = {"__name__": "program"}
    exec(ROUTES, scope)
    scaled = cw.jit(eval(f"lambda x: x * {read}", scope))
    assert scaled(cw.ones(1)).tolist() == [1]
    exec(change, scope)
    assert scaled(cw.ones(1)).tolist() == [2]


def test_what_was_done_before_an_exception_stays_done():
    state = SimpleNamespace(x=cw.ones(1))

    @cw.jit
    def fail():
        state.x = state.x + 1
        raise KeyError("midway")

    with pytest.raises(KeyError, match="midway"):
        fail()
    assert state.x.tolist() == [2]


@pytest.mark.parametrize("values", [(0.0, 2.0), (2.0, 0.0)])
def test_a_caught_error_of_float_arithmetic_selects_the_trace(values):
    def divide(x, by):
        try:
            return x * (1 / by)
        except ZeroDivisionError:
            return x

    jitted, x = cw.jit(divide), cw.ones(1)
    assert [jitted(x, by).item() for by in values] == [divide(x, by).item() for by in values]


def test_a_frozen_dataclass_of_arrays_is_an_argument_like_self():
    @dataclass(frozen=True)
    class Weights:
        w: cw.Array

    double = cw.jit(lambda weights: weights.w * 2)
    assert [double(Weights(cw.full((), n))).item() for n in (1, 2)] == [2, 4]


@pytest.mark.parametrize("length", [600, 20_000])
@pytest.mark.parametrize(
    ("make", "locate"),
    [
        (lambda n: [1.0] * n, lambda held: (held, -1)),
        (lambda n: dict.fromkeys(range(n, -2, -1), 1.0), lambda held: (held, -1)),
        (lambda n: [[1.0] for _ in range(n)], lambda held: (held[-1], 0)),
        (lambda n: (*[0] * n, np.ones(1)), lambda held: (held[-1], 0)),
    ],
    ids=["list", "dict", "list of lists", "table in a tuple"],
)
def test_a_change_at_the_end_of_a_long_container_is_seen(make, locate, length):
    held = make(length)
    scale, x = cw.jit(lambda x: x * float(operator.getitem(*locate(held)))), cw.ones(())
    assert [scale(x).item(), scale(x).item()] == [1, 1]
    operator.setitem(*locate(held), 3.0)
    assert scale(x).item() == 3


def test_a_long_list_that_stays_as_it_is_causes_no_retrace():
    factors = [float(n) for n in range(20_000)]
    scale = cw.jit(lambda x: x * factors[-1])
    assert [scale(cw.ones(())).item() for _ in range(3)] == [19_999] * 3
    assert scale.traces == 1


PROGRAMS = {
    "an option of an installed library": (
        "return x * lib.options['gain']",
        "lib.options['gain'] += 1",
    ),
    "an attribute that appears": ("s.t = getattr(s, 't', 0) + 1; return x * s.t", ""),
    "a first call": ("first = not hasattr(s, 'started'); s.started = 1; return x * first", ""),
    "a set that grows": ("seen.add(len(seen)); return x * len(seen)", ""),
    "keywords from vars": ("return scale(x, **vars(options))", "options.by += 1"),
    "a computed attribute": ("return x * getattr(net, f'w{1}')", "net.w1 = net.w1 + 1"),
    "an import inside": ("import lib; return x * lib.options['gain']", "lib.options['gain'] += 1"),
    "the keywords of a partial": ("return bound(x)", "bound.keywords['by'] += 1"),
    "the order of a dict": (
        "for by in steps.values(): x = x * 2 + by\n    return x",
        "first = next(iter(steps)); steps[first] = steps.pop(first)",
    ),
    "Python's generator": ("return x * dice.random()", ""),
    "the environment": ("return x * int(environ['GAIN'])", "environ['GAIN'] += '1'"),
    "an iterator": ("return x * next(numbers)", ""),
    "a write through shared memory": ("cw.asarray(buffer)[...] += 1; return x * buffer[0]", ""),
    "a list that is changed in place": ("rates[0] = rates[0] * 2; return x * rates[0]", ""),
    "a list that is extended by an alias": ("r = rates; r += [1.0]; return x * len(r)", ""),
    "a list that is sorted": ("y = x * order[0]; order.sort(); return y", "order.reverse()"),
    "the sign of a zero": ("return 1 / (x * net.zero)", "net.zero = -net.zero"),
    "the type of a number": ("return cw.astype(x, cw.uint8) * 200 * net.two", "net.two = 2.0"),
    "a shadowed builtin": ("return x * len(rates)", "len = lambda _: 5"),
    "a default": ("return scale(x)", "scale.__defaults__ = (scale.__defaults__[0] + 1,)"),
    "a method of the instance": ("return box.twice(x)", "box.twice = lambda x: x * 3"),
    "the class of an object": ("return box.twice(x)", "box.__class__ = Other"),
    "a new property": ("return x * box.gain", "Box.gain = property(lambda _: next(numbers))"),
    "a flag of a captured array": (
        "try: net.w1 += 1\n    except ValueError: pass\n    return x * net.w1",
        "net.w1.flags.writeable = False",
    ),
}
SETTING = """
class Box:
    gain = 1
    def twice(self, x): return x * 2
class Other:
    def twice(self, x): return x * 4
def scale(x, by=1): return x * by
s, seen, box, options = SimpleNamespace(), set(), Box(), argparse.Namespace(by=1)
net = SimpleNamespace(w1=cw.ones(2), zero=0.0, two=2)
bound, steps, dice = functools.partial(scale, by=1), dict(a=1, b=2, c=3), random.Random(0)
numbers, buffer, rates, order = iter(range(99)), np.zeros(1), [1.0], [1, 2]
"""


@pytest.mark.parametrize(("body", "change"), PROGRAMS.values(), ids=PROGRAMS)
def test_a_function_follows_its_state_as_eager_code_does(body, change, monkeypatch):
    def history(decorate):
        lib = ModuleType("lib")
        lib.options, lib.__file__ = {"gain": 1}, "/usr/lib/python3/site-packages/lib.py"
        monkeypatch.setitem(sys.modules, "lib", lib)
        monkeypatch.setenv("GAIN", "1")
        modules = argparse, functools, random
        scope = {"lib": lib, "environ": os.environ, "cw": cw, "np": np, "__name__": "program"}
        scope |= {"SimpleNamespace": SimpleNamespace} | {m.__name__: m for m in modules}
        exec(f"{SETTING}\ndef f(x):\n    {body}", scope)
        f, results = decorate(scope["f"]), []
        with cw.use("reference"):
            exec("net.w1 = cw.ones(2)", scope)
            for _ in range(3):
                results += [(y.dtype, y.tolist()) for y in (f(cw.ones(2)), f(cw.ones(2)))]
                exec(change, scope)
        return results

    eager = history(lambda f: f)
    assert history(cw.jit) == eager
    assert len(set(map(repr, eager))) > 1, "the state must matter"


def test_equal_dataclasses_with_numbers_of_two_types_differ(jit):
    @dataclass(frozen=True)
    class Options:
        gain: float

    scale, x = jit(lambda x, options: x * options.gain), cw.full(1, 200, dtype=cw.uint8)
    assert [scale(x, Options(gain)).item() for gain in (2, 2.0, 2)] == [144, 400, 144]


def test_a_float_that_is_stored_stays_a_float_and_a_new_generator_is_new():
    @cw.jit
    def noisy(state, rate):
        state.last = rate
        return cw.random.default_rng().random(2) * rate

    state = SimpleNamespace()
    assert noisy(state, 0.5).tolist() != noisy(state, 0.5).tolist()
    assert type(state.last) is float


def test_any_argument_and_any_result_will_do(device):
    @cw.jit
    def anything(state, table, names):
        state["x"] = state["x"] * float(table[0])
        names.add(len(names))
        return SimpleNamespace(x=state["x"], text=f"{state['x']}"), state

    state, names = {"x": cw.ones(1)}, set()
    state["itself"] = state
    for expected in ("[2.]", "[4.]"):
        result, same = anything(state, np.full(1, 2.0), names)
        assert (result.x is state["x"], result.text, same is state) == (True, expected, True)
    assert names == {0, 1}


def test_many_objects_share_one_plan(device):
    class Expert:
        def __init__(self, w):
            self.w = w

        @cw.jit
        def __call__(self, x):
            return cw.tanh(x * self.w) * 0 + self.w

    experts, x = [Expert(cw.full(2, float(i))) for i in range(600)], cw.ones(2)
    assert [float(expert(x)[0]) for expert in experts] == list(range(600))
    assert Expert.__call__.traces < 16


def test_a_function_of_numpy_that_runs_on_the_host_works(device):
    centred = cw.jit(lambda x: x - np.median(x * 2))
    with cw.fallback("allow"):
        assert centred(cw.asarray([1.0, 2.0, 6.0])).tolist() == [-3, -2, 2]
