"""Random arrays that are the same on every device.

The stream is SplitMix64: its ``i``-th word is a hash of ``state + i * GAMMA``, so each element is
computed from its own position, in one kernel. It is not for cryptography.
"""

import math
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from crosswire.functions import reductions
from crosswire.functions.creation import generate, new_spec
from crosswire.functions.datatypes import finfo, iinfo
from crosswire.functions.elementwise import where
from crosswire.functions.joining import concat
from crosswire.ops import checks
from crosswire.ops.checks import ShapeLike
from crosswire.plugin import DType, Program, Shape, Spec, dtypes
from crosswire.plugin.dtypes import uint64
from crosswire.plugin.program import Builder
from crosswire.runtime import selection
from crosswire.runtime.array import Array, spec_of
from crosswire.runtime.dispatch import active
from crosswire.runtime.selection import DeviceLike

__all__ = ["Generator", "default_rng"]

GAMMA = 0x9E3779B97F4A7C15
ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
LAST_SHIFT = 31
TAIL_BITS = 40
"""The bits of a word that go into a logarithm. They let a normal value reach 7.5 deviations."""
SLAB = 1 << 24
"""The logits that `categorical` holds a noisy copy of at a time, where it can cut them by rows."""


class _Words(Builder):
    """Writes programs on the stream's words. Input 0 is the state."""

    def by(self, op: str, value: int, number: float) -> int:
        return self(op, value, self.constant(number, self.dtype(value)))

    def position(self) -> int:
        return self.cast(self("index", dtype=dtypes.int64), uint64)

    def word(self, which: int = 0, of: int = 1, draw: int | None = None) -> int:
        """One of the ``of`` words of a draw, which by default is the element's own."""
        draw = self.position() if draw is None else draw
        z = self("add", self.by("multiply", draw, of * GAMMA % 2**64), 0)
        z = self.by("add", z, which * GAMMA) if which else z
        for shift, factor in ROUNDS:
            z = self.by("multiply", self("bitwise_xor", z, self.high(z, 64 - shift)), factor)
        return self("bitwise_xor", z, self.high(z, 64 - LAST_SHIFT))

    def high(self, word: int, bits: int) -> int:
        return self.by("bitwise_right_shift", word, 64 - bits)

    def low(self, word: int, bits: int) -> int:
        return self.by("bitwise_and", word, 2**bits - 1)

    def scaled(self, whole: int, factor: float, dtype: DType) -> int:
        # Through a signed type, which processors convert in one step.
        return self.by("multiply", self.cast(self.cast(whole, dtypes.int64), dtype), factor)

    def positive(self, word: int, dtype: DType) -> int:
        """A fraction that is above 0, and finely spaced there."""
        odd = self.by("bitwise_or", self.high(word, TAIL_BITS), 1)
        return self.scaled(odd, 2.0**-TAIL_BITS, dtype)

    def multiply_high(self, a: int, b: int) -> int:
        """The upper half of a 128-bit product."""
        (a1, a0), (b1, b0) = ((self.high(v, 32), self.low(v, 32)) for v in (a, b))
        middle = self("add", self("multiply", a1, b0), self.high(self("multiply", a0, b0), 32))
        rest = self("add", self("multiply", a0, b1), self.low(middle, 32))
        carries = self("add", self.high(middle, 32), self.high(rest, 32))
        return self("add", self("multiply", a1, b1), carries)


def _uniform(f: _Words, dtype: DType) -> int:
    bits = 1 - round(math.log2(finfo(dtype).eps))
    return f.scaled(f.high(f.word(), bits), 2.0**-bits, dtypes.widened(dtype))


def _exponential(f: _Words, dtype: DType) -> int:
    return f("negative", f("log", f.by("maximum", _uniform(f, dtype), finfo(dtype).eps / 4)))


def _normal(f: _Words, dtype: DType) -> int:
    """Box and Muller's transform, with the radius and the angle from two parts of one word.

    Two neighbours share the word, a quarter turn apart, so a kernel may compute their radius once.
    """
    position, wide, bits = f.position(), dtypes.widened(dtype), 64 - TAIL_BITS
    word = f.word(draw=f.by("bitwise_right_shift", position, 1))
    radius = f("sqrt", f.by("multiply", f("log", f.positive(word, wide)), -2))
    turned = f("add", word, f.by("bitwise_left_shift", f.low(position, 1), bits - 2))
    steps = f.cast(f.cast(f.low(turned, bits), dtypes.int32), wide)
    return f("multiply", radius, f("cos", f.by("multiply", steps, math.tau / 2**bits)))


def _with_gumbel_noise(f: _Words, dtype: DType) -> int:
    """Input 1, plus the noise under which the greatest logit is a draw from their softmax."""
    fraction = f.by("minimum", f.positive(f.word(), dtype), 1 - finfo(dtype).eps)
    exponential = f("negative", f("log1p", f("negative", fraction)))
    return f("subtract", f.cast(1, dtype), f("log", exponential))


def _few_integers(f: _Words, dtype: DType) -> int:
    """Input 1, plus the word's fraction of input 2, which is at most 2^32."""
    word = f.word()
    below = f.high(f("multiply", f.low(word, 32), 2), 32)
    return f("add", f.high(f("add", f("multiply", f.high(word, 32), 2), below), 32), 1)


def _many_integers(f: _Words, dtype: DType) -> int:
    """The same for any count, from a fraction of two words. One word would favour some values."""
    first, second = f.word(0, 2), f.word(1, 2)
    below = f("multiply", first, 2)
    carry = f("less", f("add", below, f.multiply_high(second, 2)), below, dtype=dtypes.bool_)
    return f("add", f("add", f.multiply_high(first, 2), f.cast(carry, uint64)), 1)


def _all_integers(f: _Words, dtype: DType) -> int:
    return f("add", f.word(), 1)


_Formula = Callable[[_Words, DType], int]


@cache
def _program(formula: _Formula, dtype: DType, *inputs: DType) -> Program:
    f = _Words([uint64, *inputs])
    return f.finish(f.cast(formula(f, dtype), dtype))


class Generator:
    """A stream of random numbers. Make one with `default_rng`.

    Each draw reserves its part of the stream, also when a jitted function replays it, so threads
    may share a generator.
    """

    def __init__(self, state: int | Array, device: DeviceLike | None = None) -> None:
        self._state = int(state)  # Pickles of format 1 may hold an array.
        self._maker = weakref.ref(active())
        self._device = device
        self._lock = threading.Lock()

    def random(
        self, size: ShapeLike | None = None, dtype: Any = None, *, device: DeviceLike | None = None
    ) -> Array:
        """Floats that are uniform from 0 up to, but without, 1.

        >>> cw.random.default_rng(0).random((2, 3), dtype=cw.float32).shape
        (2, 3)
        """
        return self._draw(_uniform, self._new("random", size, dtype, device, "f"))

    def standard_normal(
        self, size: ShapeLike | None = None, dtype: Any = None, *, device: DeviceLike | None = None
    ) -> Array:
        """Floats that are normal, with mean 0 and deviation 1.

        >>> round(float(cw.std(cw.random.default_rng(0).standard_normal(10_000))), 1)
        1.0
        """
        return self._draw(_normal, self._new("standard_normal", size, dtype, device, "f"))

    def integers(
        self,
        low: int,
        high: int | None = None,
        size: ShapeLike | None = None,
        dtype: Any = None,
        endpoint: bool = False,
        *,
        device: DeviceLike | None = None,
    ) -> Array:
        """Integers that are uniform from ``low`` up to ``high``, which ``endpoint`` includes.

        >>> print(cw.unique_values(cw.random.default_rng(0).integers(1, 7, size=100)))
        [1 2 3 4 5 6]
        """
        spec = self._new("integers", size, dtype, device, "iu")
        low, high = map(operator.index, (0, low) if high is None else (low, high))
        last, limits = high - (not endpoint), iinfo(spec.dtype)
        if not limits.min <= low <= last <= limits.max:
            raise ValueError(f"the integers from {low} to {last} are none, or not all {spec.dtype}")
        count = last - low + 1
        wide = _many_integers if count < 2**64 else _all_integers
        formula = _few_integers if count <= 2**32 else wide
        return self._draw(formula, spec, low % 2**64, count % 2**64, inputs=(uint64, uint64))

    def categorical(self, logits: Array, axis: int = -1) -> Array:
        """A position along an axis, for each line of logits, with the odds of their softmax.

        >>> print(cw.random.default_rng(0).categorical(cw.asarray([-cw.inf, 0.0, -cw.inf])))
        1
        """
        spec = spec_of(logits)
        checks.require_kind("categorical", spec.dtype, "iuf")
        axis = checks.one_axis(axis, spec.ndim)
        if spec.size > SLAB and axis and len(logits) > 1:
            lines = max(SLAB * len(logits) // spec.size, 1)
            slabs = [logits[start : start + lines] for start in range(0, len(logits), lines)]
            return concat([self.categorical(slab, axis) for slab in slabs])
        noisy = spec.dense(dtypes.widened(checks.floating(spec.device, spec.dtype)))
        scores = self._draw(_with_gumbel_noise, noisy, logits, inputs=(spec.dtype,))
        return reductions.argmax(scores, axis=axis)

    def _new(
        self, name: str, size: ShapeLike | None, dtype: Any, device: DeviceLike | None, kinds: str
    ) -> Spec:
        spec = new_spec(() if size is None else size, dtype, device or self._device, kinds[0])
        if spec.dtype.kind not in kinds:
            checks.require_kind(name, spec.dtype, kinds)
        return spec

    def _draw(
        self, formula: _Formula, spec: Spec, *operands: Any, inputs: tuple[DType, ...] = ()
    ) -> Array:
        program = _program(formula, spec.dtype, *inputs)
        words = spec.size * (2 if formula is _many_integers else 1)
        dispatcher = active()
        if dispatcher is self._maker():
            # Also a generator that a trace made, which starts afresh at each replay.
            return generate(program, spec, self._reserve(words), *operands)
        state = dispatcher.at_each_call(partial(self._reserve, words))
        return generate(program, spec, state, *operands)

    def _reserve(self, words: int) -> int:
        """The state for a draw of so many words, which no other draw gets."""
        with self._lock:
            state = self._state
            self._state = (state + words * GAMMA) % 2**64
        return state


def exponential(rng: Generator, spec: Spec) -> Array:
    """Floats from the standard exponential distribution, all above 0."""
    return rng._draw(_exponential, spec)


def below(rng: Generator, counts: Array, shape: Shape) -> Array:
    """Uniform integers from 0 up to each of ``counts``, all uint64. A count of 0 is 2^64."""
    spec = Spec(counts.device, uint64, shape)
    drawn = rng._draw(_many_integers, spec, 0, counts, inputs=(uint64, uint64))
    return where(counts == 0, rng._draw(_all_integers, spec, 0, inputs=(uint64,)), drawn)


def default_rng(
    seed: "int | Sequence[int] | np.random.SeedSequence | None" = None,
    *,
    device: DeviceLike | None = None,
) -> Generator:
    """A generator whose stream depends on ``seed`` alone; with None, on the system's entropy.

    It draws on ``device``, or else where new arrays go at the time.

    >>> first, second = cw.random.default_rng(7), cw.random.default_rng(7, device="reference")
    >>> float(first.random()) == float(second.random())
    True
    """
    sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
    (state,) = sequence.generate_state(1, np.uint64)
    return Generator(int(state), None if device is None else selection.device(device))
