"""Random kernels give what the same text gives as plain Python, on NumPy's scalars."""

import contextlib
import itertools
import math
import random
import re
import runpy
from types import SimpleNamespace

import numpy as np
import pytest

import crosswire as cw

PARAMETERS = "x, small, real, out, narrow, reals, counts, n, s"
LITERALS = [0, 1, 1, 2, 3, 5, 7, 16, 31, 100, -1, -2, -9, 2**31 - 1, -(2**31), 2**32, 2**62]


class Writer:
    """Makes a kernel's text. ``@`` marks a literal that Python must hold as an int64."""

    def __init__(self, seed):
        self.random, self.counters, self.names = random.Random(seed), [], itertools.count()
        self.locals = ["n", "s"]

    def pick(self, *options):
        chosen = self.random.choice(options)
        return chosen() if callable(chosen) else chosen

    def index(self, array, depth):
        e, near = self.integer(depth), self.pick(*self.counters or ["n"])
        if self.random.random() < 0.02:
            return self.pick(e, f"{near} + @1", f"-{near}")  # These may be out of range.
        return self.pick(
            f"{e} % len({array})",
            f"({near} + {self.pick('@1', '@-1', 'n')}) % len({array})",
            f"{e} % len({array}) - len({array})",
            f"min(max({e}, @0), len({array}) - @1)",
            f"{e} & @3",
        )

    def integer(self, depth):
        text = self.any_integer(depth)
        # An expression of literals alone is exact in a kernel, where the oracle's would wrap.
        with contextlib.suppress(NameError, ZeroDivisionError):
            return text if -(2**63) <= eval(text.replace("@", ""), {}) < 2**63 else "n"
        return text

    def any_integer(self, depth):
        if depth == 0:
            return self.pick(*self.locals, *self.counters * 2, f"@{self.pick(*LITERALS)}")
        a, b = (self.integer(self.random.randrange(depth)) for _ in range(2))
        return self.pick(
            lambda: f"({a} {self.pick('+', '-', '*')} {b})",
            lambda: f"({a} {self.pick('+', '//', '%', '&', '|', '^')} {b})",
            lambda: f"({a} {self.pick('//', '%', '*', '<<', '>>')} @{self.pick(1, 2, 3, 8, 30)})",
            lambda: f"({a} {self.pick('<<', '>>')} ({b} & @127))",
            lambda: f"{self.pick('min', 'max')}({a}, {b})",
            lambda: f"{self.pick('abs', '-', '~')}({a})",
            lambda: f"({a} if {self.condition(depth - 1)} else {b})",
            lambda: f"x[{self.index('x', depth - 1)}]",
            lambda: f"(x[{a}] if -len(x) <= {a} < len(x) else {b})",
            lambda: f"(x[0] * @0 + {self.small(depth - 1)})",
            lambda: f"helper({a}, {b})",
        )

    def small(self, depth):
        own = self.pick("m" if "a" in self.locals else "small[0]", "small[-1]")
        if depth == 0:
            return own
        return self.pick(
            lambda: f"small[{self.index('small', depth - 1)}]",
            lambda: f"({self.small(depth - 1)} {self.pick(*'+-*^%', '//')} {own})",
            lambda: f"({own} {self.pick('*', '+', '-', '>>', '<<')} {self.pick(1, 3, 7, 100)})",
        )

    def real(self, depth):
        """Each op here rounds alike on every device, also if it is contracted."""
        if depth == 0:
            return self.pick("r" if "a" in self.locals else "real[0]", "real[1]")
        a, b = self.real(depth - 1), self.real(0)
        return self.pick(
            lambda: f"real[{self.index('real', depth - 1)}]",
            lambda: f"({a} {self.pick('+', '-')} {b} * 0.5)",
            lambda: f"{self.pick('min', 'max')}({a}, -{b})",
            lambda: f"({a} if {self.condition(depth - 1)} else {b})",
        )

    def condition(self, depth):
        compare = self.pick("<", "<=", ">", ">=", "==", "!=")
        simple = f"{self.integer(depth)} {compare} {self.integer(0)}"
        if depth == 0:
            return simple
        return self.pick(
            simple,
            lambda: f"{self.integer(depth - 1)} % @3 == @1",
            lambda: f"{self.real(depth)} {compare} {self.real(0)}",
            lambda: f"({simple} {self.pick('and', 'or')} {self.condition(depth - 1)})",
            lambda: f"(not {simple})",
        )

    def block(self, depth, exits):
        lines = [line for _ in range(self.pick(1, 2, 3)) for line in self.statement(depth, exits)]
        if exits and self.random.random() < 0.3:
            lines.insert(self.pick(0, len(lines)), f"if {self.condition(1)}: {self.pick(*exits)}")
        return ["    " + line for line in lines]

    def statement(self, depth, exits):
        if depth and self.random.random() < 0.5:
            return self.random.choice([self.branch, self.branch, self.loop])(depth - 1, exits)
        name, value = self.pick("a", "b"), self.integer(2)
        return [
            self.pick(
                f"{name} = {value}",
                f"{name} {self.pick('+', '-', '^')}= {value}",
                f"a, b = b, {value}",
                lambda: f"m = {self.small(2)}",
                lambda: f"r = {self.real(2)}",
                lambda: f"own[{self.integer(1)} & @3] = {value}",
                lambda: f"{name} += own[{self.integer(1)} % @4]",
                self.pick(f"total += {value}", f"most = max(most, {value})"),
                lambda: f"cw.atomic_add(counts, {self.index('counts', 1)}, 1)",
            )
        ]

    def branch(self, depth, exits):
        lines = [f"if {self.condition(2)}:", *self.block(depth, exits)]
        return lines + self.pick([], lambda: ["else:", *self.block(depth, exits)])

    def loop(self, depth, exits):
        k, few = f"k{next(self.names)}", f"{self.integer(1)} % @{self.pick(3, 6)}"
        start = self.pick("@0", "@-2", self.counters[0], "n")
        head = self.pick(
            [f"for {k} in range({self.pick('@3', few)}):"],
            [f"for {k} in range({start}, {start} + {few}, @{self.pick(1, 2)}):"],
            [f"for {k} in range({few}, @-1, @-1):"],
            [f"{k} = {few}", f"while {k} > @0 and {self.condition(1)}:", f"    {k} -= @1"],
        )
        self.counters.append(k)
        body = self.block(depth, ["break", "continue"])
        self.counters.pop()
        return head + body

    def parallel_loop(self):
        head, self.counters, place = self.pick(
            ("for i, j in cw.parallel(out.shape[0], out.shape[1]):", ["i", "j"], "i, j"),
            ("for i in cw.parallel(len(out)):", ["i"], "i, 0"),
            ("for i in cw.parallel(range(len(out) - @1, @0, @-2)):", ["i"], "i, -1"),
        )
        self.locals = ["n", "s", "first", "a", "b"]
        start = f"a, b, m, r, own = out[{place}], i, small[0], real[0], [i, n, s, x[0]]"
        end = f"out[{place}], narrow[{place}], reals[{place}] = a + b, m, r"
        body = self.block(3, ["continue"]) + self.block(2, ["continue"])
        return [head, "    " + start, *body, "    " + end]

    def text(self):
        lines = [f"first = {self.integer(2)}", "total, most = x[0], x[1]", *self.parallel_loop()]
        if self.random.random() < 0.3:
            lines += ["first = total % @7", *self.parallel_loop()]
        body = "\n".join("    " + line for line in [*lines, "return total, most"])
        helper = "def helper(p, q):\n    if p > q:\n        return p - q\n    return q & @15\n"
        return f"{helper}def random_kernel({PARAMETERS}):\n{body}\n"


def plain(text):
    """The function as it runs without Crosswire."""

    def counted(*bounds):
        return [np.int64(k) for k in range(*bounds)]

    def parallel(*extents):
        axes = [each if isinstance(each, list) else counted(each) for each in extents]
        return itertools.product(*axes) if len(axes) > 1 else axes[0]

    names = SimpleNamespace(parallel=parallel, atomic_add=np.add.at)
    scope = {"cw": names, "I": np.int64, "range": counted, "len": lambda x: np.int64(len(x))}
    exec(re.sub(r"@(-?\d+)", r"I(\1)", text), scope)
    return scope["random_kernel"]


def arguments(seed, shape):
    rng, dtype = np.random.default_rng(seed), ["int8", "uint8", "int32", "uint32"][seed % 4]
    size, bound = shape[0] + 4, int(rng.choice([5, 40, 2**33]))
    return [
        rng.integers(-bound, bound, size),
        rng.integers(0, 2**32, size).astype(dtype),
        rng.standard_normal(size, np.float32),
        rng.integers(-9, 9, shape),
        np.zeros(shape, dtype),
        np.zeros(shape, np.float32),
        np.zeros(7, np.int32),
        np.int64(rng.integers(0, 9)),
        np.int64(rng.choice([-3, 2, 2**31, -(2**63)])),
    ]


def outcome(function, args):
    try:
        with np.errstate(all="ignore"):
            results = [*function(*args), *args[3:7]]
        return [np.asarray(cw.to_numpy(x) if isinstance(x, cw.Array) else x) for x in results]
    except IndexError:
        return None


def compare(seed, folder):
    text, file = Writer(seed).text(), folder / f"kernel_{seed}.py"
    file.write_text("import crosswire as cw\n" + re.sub(r"@(-?\d+)", r"(\1)", text))
    kernel = cw.kernel(runpy.run_path(str(file))["random_kernel"])
    for shape in (3, 2), (37, 1 + seed % 3 * 9):
        given = arguments(seed, shape)
        ours = [cw.asarray(x, copy=True) if x.ndim else int(x) for x in given]
        np.testing.assert_equal(outcome(kernel, ours), outcome(plain(text), given), text)


def seeds(quick, everything):
    slow = [pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, everything)]
    return [*range(quick), *slow]


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_a_random_kernel_gives_what_python_gives(device, seed, tmp_path):
    compare(seed, tmp_path)


@pytest.mark.parametrize("scalar_cost", [0, math.inf], ids=["one by one", "in vectors"])
@pytest.mark.parametrize("seed", seeds(12, 300))
def test_and_on_cpu_in_both_layouts(seed, scalar_cost, tmp_path, monkeypatch):
    layout = pytest.importorskip("crosswire_cpu.loops.layout")
    monkeypatch.setattr(layout, "_one_by_one", lambda body: scalar_cost)
    with cw.use("cpu"):
        compare(1000 + seed, tmp_path)
