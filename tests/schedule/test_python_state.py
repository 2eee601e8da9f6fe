"""A jitted function never works from Python values that have since changed."""

import operator
from dataclasses import dataclass
from types import SimpleNamespace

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


def test_counting_and_logging_do_not_retrace():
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
    assert (double.traces, calls, len(log)) == (1, 1, 1)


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
def test_a_change_retraces_however_the_value_is_reached(read, change):
    scope = {"__name__": "program"}
    exec(ROUTES, scope)
    scaled = cw.jit(eval(f"lambda x: x * {read}", scope))
    assert scaled(cw.ones(1)).tolist() == [1]
    exec(change, scope)
    assert scaled(cw.ones(1)).tolist() == [2]


def test_an_exception_while_tracing_leaves_no_traced_array_in_the_state():
    state = SimpleNamespace(x=cw.ones(1))

    @cw.jit
    def fail():
        state.x = state.x + 1
        raise KeyError("midway")

    with pytest.raises(KeyError, match="midway"):
        fail()
    assert state.x.tolist() == [1]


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
