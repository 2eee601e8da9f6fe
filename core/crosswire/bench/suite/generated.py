"""Random array programs from a seed, written as source that can be printed and pasted.

A program is drawn for several sizes at once, so a length is a tuple with an entry for each size.

Two rules keep a program well conditioned. No value exceeds 2 in size, and every function has a
small slope there, so an error is measured against 1. And only exact values are compared: inputs are
multiples of 1/64, and moving or selecting them rounds nothing.
"""

import math
import random
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from crosswire.bench.suite.program import Draw, Program, Size
from crosswire.plugin import HostArray

Length = tuple[int, ...]
Lengths = tuple[Length, ...]

MOST_AXES = 4
GROWTH = 4
"""No value has more than this many times the elements of the first input, unless both are tiny."""
TINY = 4096
LONGEST_SCAN = 2**16
"""A longer running sum in float32 may lose more than a check allows."""
LONGEST_PRODUCT = 512

# Each formula has a bound on its size, given the bounds of its operands.
_UNARY: dict[str, Callable[[float], float]] = {
    "xp.tanh({0})": lambda a: 1,
    "xp.sin({0})": lambda a: 1,
    "xp.exp(-{0} * {0})": lambda a: 1,
    "xp.sqrt({0} ** 2 + 1) - 1": lambda a: a,
    "xp.log1p(xp.abs({0}))": lambda a: a,
    "1 / (1 + xp.exp(-{0}))": lambda a: 1,
    "xp.clip({0}, -0.25, 0.75)": lambda a: 1,
    "0.75 * {0} - 0.25": lambda a: 0.75 * a + 0.25,
}
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "{0} + {1}": lambda a, b: a + b,
    "{0} - {1}": lambda a, b: a + b,
    "{0} * {1}": lambda a, b: a * b,
    "{0} / (1 + xp.abs({1}))": lambda a, b: a,
}
_BINARY: dict[str, Callable[[float, float], float]] = {
    **_ARITHMETIC,
    "xp.maximum({0}, {1})": max,
    "xp.minimum({0}, {1})": max,
    "xp.where({0} > {1}, {0} - {1}, 0.25 * ({1} - {0}))": lambda a, b: a + b,
}
_SLICES = [slice(1, None), slice(None, -1), slice(1, -1), slice(None, None, 2), slice(1, None, 3)]


@dataclass(frozen=True)
class _Value:
    """An expression, with what is known of its result."""

    text: str
    shape: Lengths
    bound: float = 1.0
    exact: bool = False
    complex: bool = False
    view: bool = False

    def __str__(self) -> str:
        return self.text

    def moved(self, text: str, shape: Sequence[Length], view: bool = False) -> "_Value":
        """The same elements in other places."""
        return replace(self, text=text, shape=tuple(shape), view=view)


def _with(shape: Lengths, axis: int, *lengths: Length) -> Lengths:
    return (*shape[:axis], *lengths, *shape[axis + 1 :])


def _sliced(value: _Value, axis: int, key: slice) -> _Value:
    parts = ["" if n is None else str(n) for n in (key.start, key.stop, key.step)]
    text = f"{value}[{':, ' * axis}{':'.join(parts).removesuffix(':')}]"
    length = tuple(len(range(n)[key]) for n in value.shape[axis])
    return value.moved(text, _with(value.shape, axis, length), view=True)


class _Writer:
    """Writes one program. Each step gives a new value, or None where its operand does not fit."""

    def __init__(self, seed: int, sizes: Sequence[Size]) -> None:
        self.rng, self.count = random.Random(seed), len(sizes)
        self.shape: Lengths = tuple(zip(*sizes, strict=True))
        self.one = self.constant(1)
        self.inputs: dict[str, tuple[Lengths, Length | None]] = {}
        """The shape of each, and for an index array the length that it indexes."""
        self.values: list[_Value] = []
        self.lines: dict[str, str] = {}
        self.integers: list[str] = []
        self.fresh(self.shape)

    def constant(self, n: int) -> Length:
        return (n,) * self.count

    def elements(self, shape: Iterable[Length]) -> Length:
        return tuple(map(math.prod, zip(self.one, *shape, strict=True)))

    def fresh(self, shape: Lengths, indexes: Length | None = None) -> _Value:
        """A new input."""
        value = _Value(f"x{len(self.inputs)}", shape, exact=True, view=True)
        self.inputs[value.text] = shape, indexes
        if indexes is None:
            self.values.append(value)
        return value

    def assign(self, expression: str) -> str:
        self.lines[name := f"v{len(self.lines)}"] = expression
        return name

    def named(self, value: _Value) -> _Value:
        return replace(value, text=self.assign(value.text))

    def partner(self, shape: Lengths, exact: bool = False, complex: bool = False) -> _Value:
        """A value that broadcasts to this shape. It is usually an earlier one."""
        fitting = []
        for value in self.values:
            left, keys = list(value.shape), []
            for length in reversed(shape):
                if left:
                    keys.append(":" if left[-1] in (length, self.one) else "None")
                    left = left[:-1] if keys[-1] == ":" else left
            if not left and value.exact >= exact and value.complex <= complex:
                key = f"[{', '.join(reversed(keys))}]" if "None" in keys else ""
                fitting.append(replace(value, text=value.text + key))
        if fitting and self.rng.random() < 0.75:
            return self.rng.choice(fitting[-3:] + fitting)
        return self.fresh(tuple(n if self.rng.random() < 0.7 else self.one for n in shape))

    def combined(self, a: _Value, b: _Value, shape: Lengths) -> _Value:
        complex = a.complex or b.complex
        formula, bound = self.rng.choice(list((_ARITHMETIC if complex else _BINARY).items()))
        exact = a.exact and b.exact and bound is max
        complex = a.complex or (b.complex and "abs" not in formula)
        return _Value(formula.format(a, b), shape, bound(a.bound, b.bound), exact, complex)

    def unary(self, a: _Value, axis: int) -> _Value:
        if a.complex:
            name = self.rng.choice(["real", "imag", "abs"])
            return _Value(f"xp.{name}({a})", a.shape, a.bound, view=name != "abs")
        formula, bound = self.rng.choice(list(_UNARY.items()))
        return _Value(formula.format(a), a.shape, bound(a.bound))

    def binary(self, a: _Value, axis: int) -> _Value:
        b = self.partner(a.shape, complex=True)
        return self.unary(a, axis) if b.text == a.text else self.combined(a, b, a.shape)

    def outer(self, a: _Value, axis: int) -> _Value:
        """Broadcasts along a new axis, against an input that lacks another."""
        length = self.rng.choice([*self.shape, self.constant(self.rng.choice([2, 3, 4]))])
        shape = (*a.shape[:axis], length, *a.shape[axis:])
        lacking = self.rng.choice([i for i in range(len(shape)) if i != axis])
        wider = replace(a, text=f"{a}[{':, ' * axis}None]")
        return self.combined(wider, self.fresh(_with(shape, lacking, self.one)), shape)

    def where(self, a: _Value, axis: int) -> _Value:
        left, other = self.partner(a.shape, exact=True), self.partner(a.shape)
        right = self.partner(a.shape, exact=True)
        if other.text == a.text:
            other = _Value("0.5", (), exact=True)
        test = f"{left} {self.rng.choice(['<', '>='])} {0.25 if left == right else right}"
        bound, exact = max(a.bound, other.bound), a.exact and other.exact
        return _Value(f"xp.where({test}, {a}, {other})", a.shape, bound, exact, a.complex)

    def rotation(self, a: _Value, axis: int) -> _Value:
        factor = self.rng.choice(["(0.6 - 0.8j)", f"xp.exp(1j * {self.partner(a.shape)})"])
        turned = f"xp.conj({a})" if a.complex else a
        return _Value(f"{turned} * {factor}", a.shape, a.bound, complex=True)

    def reduction(self, a: _Value, axis: int) -> _Value:
        axes = tuple(i for i in range(len(a.shape)) if i == axis or self.rng.random() < 0.25)
        keep = self.rng.random() < 0.5
        kept = [
            self.one if i in axes else n for i, n in enumerate(a.shape) if keep or i not in axes
        ]
        names = ["sum"]
        if all(self.elements(a.shape[i] for i in axes)):
            names += ["mean"] if a.complex else ["mean", "max", "min", "var"]
        name = self.rng.choice(names)
        text = f"xp.{name}({a}, axis={axes if axes[1:] else axis}{', keepdims=True' * keep})"
        if name == "sum":
            text += f" / max(1, {' * '.join(f'{a}.shape[{i}]' for i in axes)})"
        bound, exact = a.bound ** (1 + (name == "var")), a.exact and name in ("max", "min")
        reduced = _Value(text, tuple(kept), bound, exact, a.complex)
        if keep and self.rng.random() < 0.6:
            return self.combined(a, self.named(reduced), a.shape)
        return reduced

    def position(self, a: _Value, axis: int) -> _Value | None:
        """Finds an extreme of exact values, and takes the element of ``a`` in that place."""
        if not all(a.shape[axis]):
            return None
        other = self.partner(a.shape, exact=True)
        keys = [v for v in self.values if v.exact and v.shape == a.shape and v != other]
        distance = f"xp.abs({self.rng.choice(keys or [self.fresh(a.shape)])} - {other})"
        call = f"xp.{self.rng.choice(['argmin', 'argmax'])}({distance}, axis={axis}"
        if self.rng.random() < 0.5:
            found = self.assign(f"{call}, keepdims=True)")
        else:
            self.integers.append(self.assign(f"{call})"))
            found = f"{self.integers[-1]}[{':, ' * axis}None]"
        text = f"xp.take_along_axis({a}, {found}, axis={axis})"
        return a.moved(text, _with(a.shape, axis, self.one))

    def scan(self, a: _Value, axis: int) -> _Value | None:
        if max(a.shape[axis]) > LONGEST_SCAN:
            return None
        text = f"xp.cumulative_sum({a}, axis={axis}) / max(1, {a}.shape[{axis}])"
        if not a.complex and self.rng.random() < 0.3:
            text = f"xp.cumulative_prod(xp.cos({a}), axis={axis})"
            return _Value(text, a.shape) if max(a.shape[axis]) <= LONGEST_PRODUCT else None
        return _Value(text, a.shape, a.bound, complex=a.complex)

    def sliced(self, a: _Value, axis: int) -> _Value:
        return _sliced(a, axis, self.rng.choice(_SLICES))

    def stencil(self, a: _Value, axis: int) -> _Value:
        reach = self.rng.choice([1, 2])
        ahead, behind = _sliced(a, axis, slice(reach, None)), _sliced(a, axis, slice(-reach))
        return self.combined(ahead, behind, ahead.shape)

    def shift(self, a: _Value, axis: int) -> _Value:
        if self.rng.random() < 0.3:
            return a.moved(f"xp.flip({a}, axis=({axis},))", a.shape, view=True)
        return a.moved(f"xp.roll({a}, {self.rng.choice([-1, 1, 2, -5])}, axis={axis})", a.shape)

    def join(self, a: _Value, axis: int) -> _Value:
        b = self.rng.choice(
            [v for v in self.values if (v.shape, v.complex) == (a.shape, a.complex)]
        )
        both = replace(a, bound=max(a.bound, b.bound), exact=a.exact and b.exact)
        if self.rng.random() < 0.4:
            axis = self.rng.randint(0, len(a.shape))
            shape = (*a.shape[:axis], self.constant(2), *a.shape[axis:])
            return both.moved(f"xp.stack([{a}, {b}], axis={axis})", shape)
        b = _sliced(b, axis, self.rng.choice([*_SLICES, slice(1), slice(-2, None)]))
        length = tuple(m + n for m, n in zip(a.shape[axis], b.shape[axis], strict=True))
        first, second = self.rng.sample([a, b], 2)
        text = f"xp.concat([{first}, {second}], axis={axis})"
        return both.moved(text, _with(a.shape, axis, length))

    def reshape(self, a: _Value, axis: int) -> _Value | None:
        """Merges two axes, or deals the elements out to the same lengths in another order."""
        groups = [[i] for i in range(len(a.shape))]
        if axis and self.rng.random() < 0.6:
            groups[axis - 1 : axis + 1] = [[axis - 1, axis]]
        else:
            self.rng.shuffle(groups)
            if groups == sorted(groups):
                return None
        lengths = ", ".join(" * ".join(f"{a}.shape[{i}]" for i in group) for group in groups)
        shape = [self.elements(a.shape[i] for i in group) for group in groups]
        return a.moved(f"xp.reshape({a}, ({lengths},))", shape, view=True)

    def permutation(self, a: _Value, axis: int) -> _Value | None:
        order = tuple(self.rng.sample(range(len(a.shape)), len(a.shape)))
        if list(order) == sorted(order):
            return None
        return a.moved(f"xp.permute_dims({a}, {order})", [a.shape[i] for i in order], view=True)

    def gather(self, a: _Value, axis: int) -> _Value | None:
        if not all(length := a.shape[axis]):
            return None
        shape = self.rng.choice(
            [(length,), (self.rng.choice(self.shape),), (length, self.constant(2))]
        )
        indices = self.fresh(shape, indexes=length).text
        if self.rng.random() < 0.3:
            indices = f"(3 * {indices} + 1) % {a}.shape[{axis}]"
        return a.moved(f"{a}[{':, ' * axis}{indices}]", _with(a.shape, axis, *shape))

    def product(self, a: _Value, axis: int) -> _Value | None:
        inner = a.shape[-1]
        if a.complex or max(inner) > LONGEST_PRODUCT:
            return None
        columns = self.rng.choice([inner, self.constant(self.rng.choice([3, 16]))])
        text = f"{a} @ {self.fresh((inner, columns))} / max(1, {a}.shape[-1])"
        return _Value(text, (*a.shape[:-1], columns), a.bound)

    def unused(self) -> list[_Value]:
        words = set(re.findall(r"\w+", " ".join(self.lines.values())))
        return [value for value in self.values if value.text not in words]

    def fits(self, value: _Value) -> bool:
        """Whether it is small enough, and is empty only where the first input is."""
        counts = zip(self.elements(value.shape), self.elements(self.shape), strict=True)
        right = all(min(first, 1) <= n <= max(GROWTH * first, TINY) for n, first in counts)
        return right and len(value.shape) <= MOST_AXES

    def step(self) -> bool:
        """Adds a value, unless what was drawn does not fit."""
        before = dict(self.inputs), list(self.values), dict(self.lines), list(self.integers)
        # Large values and unused ones are favoured, so that the work neither fades nor falls apart.
        operands, unused = [value for value in self.values if value.shape], self.unused()
        weights = [
            (1 + self.elements(v.shape)[0]) ** 0.25 * (30 if v in unused else 1) for v in operands
        ]
        (a,) = self.rng.choices(operands, weights)
        (write,) = self.rng.choices(list(_STEPS), list(_STEPS.values()))
        value = write(self, a, self.rng.randrange(len(a.shape)))
        if value is None or not self.fits(value):
            self.inputs, self.values, self.lines, self.integers = before
            return False
        if value.bound > 2:
            value = replace(value, text=f"({value}) / {value.bound / 2:g}", bound=2)
        self.values.append(self.named(value))
        return True

    def source(self) -> str:
        computed = [value for value in self.values if value.text in self.lines]
        results = dict.fromkeys(
            [*self.unused(), *self.rng.sample(computed, self.rng.randint(0, 1))]
        )
        # A view costs some libraries nothing and others a copy, so none is returned.
        outputs = [f"-{value}" if value.view else value.text for value in results] + self.integers
        lines = [f"{name} = {expression}" for name, expression in self.lines.items()]
        head = f"def body(xp, {', '.join(self.inputs)}):"
        return "\n    ".join([head, *lines, f"return ({', '.join(outputs)},)"])


_STEPS: dict[Callable[[_Writer, _Value, int], _Value | None], int] = {
    _Writer.unary: 5,
    _Writer.binary: 7,
    _Writer.outer: 2,
    _Writer.where: 2,
    _Writer.rotation: 1,
    _Writer.reduction: 6,
    _Writer.position: 1,
    _Writer.scan: 2,
    _Writer.sliced: 1,
    _Writer.stencil: 2,
    _Writer.shift: 2,
    _Writer.join: 2,
    _Writer.reshape: 1,
    _Writer.permutation: 1,
    _Writer.gather: 2,
    _Writer.product: 2,
}
"""How often each kind of step is drawn."""


def generate(seed: int, steps: int, gpu: Size, cpu: Size = (), tiny: Size = ()) -> Program:
    """A program whose first input has these shapes, or the one shape at every size.

    >>> print(generate(1, 3, (5, 7)).source)
    def body(xp, x0):
        v0 = xp.roll(x0, 1, axis=1)
        v1 = xp.clip(v0, -0.25, 0.75)
        v2 = xp.flip(v1, axis=(1,))
        return (-v2,)
    """
    sizes = gpu, cpu or gpu, tiny or gpu
    writer = _Writer(seed, sizes)
    while steps:
        steps -= writer.step()
    source, names = writer.source(), dict[str, Any]()
    exec(compile(source, f"<generated {seed}>", "exec"), names)

    def draw(r: Draw, *size: int) -> Iterable[HostArray]:
        at = sizes.index(size)
        for lengths, indexes in writer.inputs.values():
            shape = [length[at] for length in lengths]
            yield (
                r.indices(*shape, below=indexes[at])
                if indexes
                else r.whole(*shape, below=113) / 64 - 0.75
            )

    return Program(f"seed {seed}", names["body"], draw, *sizes, least_scale=1.0, source=source)


def programs(seed: int, count: int) -> list[Program]:
    """Programs to time. Their first input has about 2^24 elements on a GPU, and 2^20 on a CPU."""
    found = []
    for number in range(1000 * seed, 1000 * seed + count):
        rng = random.Random(number)
        shares = [rng.uniform(0.1, 1) for _ in range(rng.choice([2, 2, 3]))]
        gpu, cpu = (
            tuple(round(2 ** (bits * s / sum(shares))) for s in shares) for bits in (24, 20)
        )
        tiny = tuple(rng.sample([5, 7, 11], len(shares)))
        found.append(generate(number, rng.randint(5, 16), gpu, cpu, tiny))
    return found
