"""Small programs at the edges of the rule that skips Python, compared with eager code."""

import collections
import functools

import numpy as np
import pytest

import crosswire as cw

SETTING = """
from collections import namedtuple
class Layer:
    eps, count = 1.0, 0
    def __call__(self, x): return x
class Stack:
    depth = 1
    def __call__(self, x): return x
    def __len__(self): return self.depth
class Scaled(cw.random.Generator):
    def random(self, size): return cw.ones(size) * self.gain
class Model: pass
Pair = namedtuple("Pair", "a b")
pair = Pair(1, 2)
def normed(layer, x): return layer(x) + layer.eps
def counted(layer, x):
    layer.count += 1
    return x
def stepped(function, x): return x * function.step
layer, stack, scaled, model, rng = Layer(), Stack(), Scaled(1), Model(), cw.random.default_rng(0)
def decayed():
    for w in weights: w *= 0.5
def unlocked(w):
    w.setflags(write=True)
    return w + 1
def cleared(state):
    state["log"] = []
    return x + 1
weights, state = [cw.ones(2), cw.ones(2)], {"log": []}
model.layer, model.stack, x = layer, stack, cw.arange(3)
"""

PROGRAMS = {
    "an attribute of a callable object": ("lambda: normed(layer, x)", "layer.eps = i", "f()"),
    "a counter of a callable object": ("lambda: counted(layer, x)", "f()", "layer.count"),
    "the length of a callable object": ("lambda: x * len(model.stack)", "stack.depth = i", "f()"),
    "an attribute of a function": ("lambda: stepped(normed, x)", "normed.step = i", "f()"),
    "a subclass of Generator": ("lambda: x * scaled.random(3)", "scaled.gain = i", "f()"),
    "a member of a named tuple's class": ("lambda: x * pair.eps", "Pair.eps = i", "f()"),
    "a power that turns complex": ("lambda r: x * r**0.5", "", "f(4.0 - 2 * i)"),
    "a float as a key of the result": ("lambda r: {(r, 1): x + 1}", "", "f(1.0)"),
    "zeros as keys": ("lambda d: [x * k for k in d]", "", "f({[0.0, -0.0][i % 2]: 1})"),
    "tuples as keys": ("lambda d: [x * k for (k,) in d]", "", "f({([1, 1.0][i % 2],): 1})"),
    "a keyword called self": ("lambda self: x + self", "", "f(self=i)"),
    "an unused bad index": ("lambda k: (x[k], x + 1)[1]", "", "f(cw.asarray([i]))"),
    "a read-only result": ("lambda: cw.imag(x + 1.0)", "", "f().flags.writeable"),
    "a locked array in a list": ("decayed", "weights[1].flags.writeable = i < 3", "f(), weights"),
    "an unlocked argument": ("unlocked", "x.flags.writeable = i < 3; f(x)", "x.flags.writeable"),
    "a view of a captured array": ("lambda: (x[1:], x + 1)", "", "f()[0] is f()[0]"),
    "a list replaced by an equal one": (
        "cleared",
        "y = state['log']; f(state)",
        "y is state['log']",
    ),
    "unseeded random blocks": (
        "lambda: cw.asarray(cw.quant.random_blocks('Q8_0', (1, 32), None)) + 1",
        "",
        "cw.all(f() == f())",
    ),
    "a draw after an error": (
        "lambda m: cw.linalg.inv(m) + rng.random(2)",
        "f(cw.eye(2) * (i % 2))",
        "rng.random()",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_what_eager_code_gives(host, name):
    function, change, result = PROGRAMS[name]

    def outcomes(wrap):
        scope = {"cw": cw}
        exec(SETTING, scope)
        scope["f"] = wrap(eval(function, scope))
        for scope["i"] in range(6):
            try:
                exec(change, scope)
                yield repr(eval(result, scope))
            except (IndexError, ValueError, cw.linalg.LinAlgError) as error:
                yield type(error)

    assert list(outcomes(cw.jit)) == list(outcomes(lambda f: f))


def test_an_attribute_that_is_only_called_may_have_any_other_members():
    scope = {"cw": cw}
    exec(SETTING, scope)
    function = eval("lambda x: model.stack(model.layer(x)) + cw.finfo(x.dtype).eps", scope)
    assert cw.jit(function).plan(cw.ones(3)).skips_python


def test_a_numpy_view_that_the_function_takes_sees_writes_in_program_order(host):
    @cw.jit
    def step(x):
        view = np.float64(x)
        doubled = x * 2
        view += 1
        x += 1
        return doubled, view[0]

    x = cw.asarray(shared := np.zeros(20_000))
    for turn in range(4):
        doubled, seen = step(x)
        assert (doubled[0].item(), seen, shared[0]) == (4 * turn, 2 * turn + 2, 2 * turn + 2)


def test_a_named_tuple_is_not_constructed_again():
    class Doubled(collections.namedtuple("Doubled", "x")):
        def __new__(cls, x):
            return super().__new__(cls, 2 * x)

    assert cw.jit(lambda p: p.x + 1, static=True)(Doubled(cw.ones(1))).item() == 3


def test_a_jitted_attribute_binds_as_its_function_does():
    class Model:
        first = cw.jit(staticmethod(lambda x: x * 2))
        second = cw.jit(staticmethod(functools.partial(cw.multiply, 2)))
        third = cw.jit(cw.ones(1).__add__)

        @cw.jit
        def method(self, x):
            return x * 2

    model, x = Model(), cw.ones(1)
    assert [f(x).item() for f in (model.first, model.second, model.third, model.method)] == [2] * 4
    assert model.method in {model.method} and model.method != Model().method
    assert model.method.__self__ is model


def test_the_text_of_an_array_has_its_values():
    scaled = cw.jit(lambda x: x * len(f"{x}"))
    assert [scaled(cw.asarray([value])).item() for value in (1.0, 20.0, 3.0)] == [4, 100, 12]


@pytest.mark.parametrize("bad", [1e300, float("nan"), 2.0**31])
def test_a_float_that_fits_no_integer_raises_after_the_writes_before_it(bad):
    @cw.jit
    def step(calls, slot, value):
        calls[...] += 1
        slot[0] = value

    calls, slot = cw.zeros(1), cw.zeros(2, dtype=cw.int32)
    for value in 1.5, 2.5:
        step(calls, slot, value)
    assert step.traces == 1 and step.plan(calls, slot, 3.5).skips_python
    with pytest.raises((OverflowError, ValueError)):
        step(calls, slot, bad)
    step(calls, slot, 7.5)
    assert (calls.item(), slot.tolist()) == (4, [7, 0])


@pytest.mark.parametrize("text", ["f'{r / 3!s}'", "f'{r / 3!r}'", "f'{r / 3}'", "'%s' % (r / 3,)"])
def test_the_text_of_a_numpy_float_has_its_own_digits(text):
    function = eval(f"lambda x, r: x * len({text})")
    jitted, x = cw.jit(function), cw.ones(1)
    for r in map(np.float32, (1, 3, 1)):
        assert jitted(x, r).item() == function(x, r).item()
