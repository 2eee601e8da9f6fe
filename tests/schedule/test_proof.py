"""Which functions skip their Python without ``static=True``, and which never may."""

import functools
import gc
import math
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import crosswire as cw

SETTING = """
from collections.abc import Callable
from typing import Any
class Params(NamedTuple):
    w: object
    b: object
class Layer:
    gain = 2
    def __init__(self): self.w, self.options, self.count = cw.ones(3), {"eps": 1e-3}, cw.zeros(1)
    def __call__(self, x): return x * self.w + self.options["eps"]
    def both(self, x): return self(x) * self.gain
    @cw.jit
    def jitted(self, x): return self(x)
    @property
    def computed(self): return 2
class Model:
    __slots__ = ("first", "layers")
    def __init__(self): self.first, self.layers = Layer(), [Layer()]
def helper(x, by=2): return x * by
def recursive(x, n): return recursive(x + 1, n - 1) if n else x
def annotated(x):
    def inner(y: Any, f: Callable[[Any], float] = abs) -> list[Any]: return [f(y)]
    return inner(x)[0]
def tick(x):
    layer.count += 1
    return x
def store(x):
    layer.last = x
    return x
def handled(x):
    try: return x + 1
    except ValueError: return x
def quietly(x):
    with cw.linalg.errors("nan"): return cw.linalg.inv(cw.eye(3) * x)
def written(x):
    x += 1
    return cw.linalg.inv(cw.eye(3) * x)
layer, model, weights, params = Layer(), Model(), [cw.ones(3)] * 2, Params(cw.ones(3), 1.0)
rng, table, bound = cw.random.default_rng(0), np.ones(3), functools.partial(helper, by=3)
matrix = cw.sparse.csr_array(([1.0] * 3, [0, 1, 2], [0, 1, 2, 3]))
"""


def plan(expression):
    scope = {"cw": cw, "np": np, "math": math, "functools": functools, "NamedTuple": NamedTuple}
    exec(SETTING, scope)
    return cw.jit(eval(f"lambda x: {expression}", scope)).plan(cw.ones(3))


@pytest.mark.parametrize(
    "expression",
    [
        "annotated(x)",
        "cw.tanh(x) * math.sqrt(2) + np.pi",
        "cw.astype(x, np.float32).reshape(3, 1).T.sum(axis=0) * x.shape[0]",
        "helper(x) + bound(x) + recursive(x, 3)",
        "layer(x) + layer.both(x) + layer.jitted(x)",
        "model.first.both(x) * model.layers[0].w",
        "sum([x * w for w in weights]) + sum(x * i for i in range(3))",
        "x * params.w + params.b",
        "Params(x + 1, None)",
        "matrix @ x + rng.random(3)",
        "cw.linalg.eigh(cw.eye(3) * x).eigenvalues",
        "cw.linalg.inv(cw.eye(3) * x)",
        "quietly(x)",
        "tick(x)",
        "x if params.b is None else -x",
    ],
)
def test_a_function_of_arrays_numbers_and_constant_paths_skips_its_python(expression):
    assert (found := plan(expression)).skips_python, found.why


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ("x * float(x[0])", "reads an array's values"),
        ("x * table", "ndarray"),
        ("x * cw.random.default_rng(0).random(3)", "default_rng"),
        ("x * layer.computed", "computed"),
        ("[each(x) for each in model.layers]", "Layer"),
        ("x * getattr(layer, 'gain')", "getattr"),
        ("(print(end=''), x)", "print"),
        ("store(x)", "assigns last"),
        ("handled(x)", "handles exceptions"),
        ("written(x)", "may raise"),
        ("weights.reverse() or weights.append(x)", "appends"),
        ("weights.pop() * x", "changes a list"),
        ("weights", "container"),
        ("x is weights[0]", "identities"),
        ("f'{x}'", "text"),
        ("(x, 'done')", "returns"),
        ("x * x.device.memory().free", "attribute"),
        ("x.__class__", "attribute"),
        ("np.exp(x)", "exp"),
    ],
)
def test_any_other_function_runs_its_python_and_the_plan_says_why(expression, why):
    found = plan(expression)
    assert not found.skips_python
    assert why in found.why and found.why in str(found)


def test_a_trace_does_not_keep_a_replaced_weight_alive():
    class Model:
        w = cw.ones(4)

    scale = cw.jit(lambda x: x * Model.w)
    assert scale.plan(cw.ones(4)).skips_python
    old, Model.w = weakref.ref(Model.w), cw.full(4, 2.0)
    gc.collect()
    assert old() is None
    assert scale(cw.ones(4)).tolist() == [2] * 4


def test_state_that_changes_at_each_call_stops_causing_traces():
    class Schedule:
        rate = 0.0

    scale = cw.jit(lambda x: (x * Schedule.rate + 1) - 1)
    for turn in range(200):
        Schedule.rate = float(turn)
        assert scale(cw.ones(1)).item() == turn
    assert scale.traces <= 10


def sweep(a, b, rate):
    for j in range(1, a.shape[1]):
        a[:, j] += (1 - rate) * a[:, j - 1]
        a[1:, j] -= a[:-1, j]
    return (a * 2)[1:]


def overlapping_stencil(a, b, rate):
    for i in range(12):
        before = a[i % 3, :-2] + 1
        a[i % 3, 1:-1] = (a[i % 3, :-2] + a[i % 3, 2:]) * rate
        b[i % 3, 2:] -= before
    return before


def substitution(a, b, rate):
    for i in range(a.shape[1]):
        kept = b[1, i]
        b[1, i] = (b[0, i] - a[1, :i] @ b[1, :i] / 500) / (2 + rate)
        b[2, i] = kept * i
    return kept


def chain(a, b, rate):
    steps = []
    for _ in range(60):
        a = (a * rate + b) / 2
        steps.append(a[0])
    return steps[7] + steps[31] + a


def whole_arrays(a, b, rate):
    for turn in range(48):
        a += b
        b *= rate
        if turn % 12 == 0:
            b += b[::-1] / 8
    return a - b


@pytest.mark.parametrize("program", [sweep, overlapping_stencil, substitution, chain, whole_arrays])
def test_a_long_function_of_launches_is_planned_by_statement(program, described_gpu, monkeypatch):
    for name in "running.steps.LONGEST_RECORDING", "running.memory.LONGEST_RECORDING":
        monkeypatch.setattr(f"crosswire.schedule.{name}", 4)
    for name in "static.call.MOST_PROVEN_OPS", "running.memory.NODES_PER_COPY":
        monkeypatch.setattr(f"crosswire.schedule.{name}", 8)
    monkeypatch.setattr("crosswire.schedule.static.statements.FEWEST_TURNS", 2)
    expected, jitted = [*np.arange(72, dtype=np.float32).reshape(2, 3, 12)], cw.jit(program)
    given = [cw.asarray(x, device=described_gpu("plain"), copy=True) for x in expected]
    results = [(jitted(*given, rate), program(*expected, rate)) for rate in (0.5, 0.25, 0.125) * 2]
    for got, wanted in *results, *zip(given, expected, strict=True):
        np.testing.assert_allclose(cw.to_numpy(got), wanted, rtol=1e-5, atol=1e-3)
    assert jitted.traces == 1
    assert jitted.plan(*given, 0.5).skips_python
