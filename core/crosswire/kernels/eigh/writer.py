"""What the eigensolvers for CPUs are written against, and the arithmetic that they share.

Those solvers are Python functions that write code through a plugin's `Writer`, so that one text
becomes machine code or OpenCL C, for real or complex matrices and any length of vector.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from crosswire.plugin import DType


class Writer(Protocol):
    """Writes a function of integers, reals, vectors of reals, conditions and pointers to reals.

    All have Python's operators. A real or a Python number beside a vector stands for each lane.
    """

    real: DType
    lanes: int

    def loop(self, start: Any, stop: Any, step: Any = 1) -> AbstractContextManager[Any]: ...
    def when(self, condition: Any) -> AbstractContextManager[Any]: ...
    def where(self, condition: Any, a: Any, b: Any) -> Any: ...
    def fma(self, a: Any, b: Any, c: Any) -> Any: ...
    def sqrt(self, x: Any) -> Any: ...
    def load(self, pointer: Any) -> Any: ...
    def store(self, pointer: Any, vector: Any) -> None: ...
    def as_integer(self, number: Any) -> Any: ...
    def as_real(self, number: Any) -> Any: ...
    def as_vector(self, number: Any) -> Any: ...
    def total(self, vector: Any) -> Any: ...
    def greatest(self, vector: Any) -> Any: ...

    def repeat(self) -> AbstractContextManager[Callable[[Any], None]]:
        """An endless loop, with a function that leaves it if a condition holds."""

    def variable(self, initial: Any) -> Any:
        """An object whose ``value`` loops and branches may replace."""

    def positions(self, first: Any) -> Any:
        """The vector ``first``, ``first + 1`` and so on."""

    def power_of_two(self, x: Any) -> Any:
        """A real or a vector, without sign and mantissa."""

    def transpose(self, array: Any, size: Any, count: Any, work: Any, inward: bool) -> None:
        """Copy between ``count`` rows of ``size`` reals, and the lanes of ``size`` vectors.

        Lanes past ``count`` repeat the last row, on the way in and on the way out. A register's
        length of further vectors may be touched.
        """


class Number:
    """An entry of a matrix, or a vector of them: one part, or a real and an imaginary one."""

    def __init__(self, code: Writer, *parts: Any) -> None:
        self.code, self.parts, self.real = code, parts, parts[0]

    def map(self, function: Callable[..., Any], *others: Number) -> Number:
        return Number(self.code, *map(function, self.parts, *[other.parts for other in others]))

    def conj(self) -> Number:
        return Number(self.code, self.real, *[-part for part in self.parts[1:]])

    def only(self, condition: Any) -> Number:
        """Zero where the condition does not hold."""
        return self.map(lambda part: self.code.where(condition, part, 0.0))

    def __neg__(self) -> Number:
        return self.map(lambda part: -part)

    def __add__(self, other: Number) -> Number:
        return self.map(lambda x, y: x + y, other)

    def __mul__(self, factor: Any) -> Number:
        if isinstance(factor, Number):
            return (factor * self.real)._plus_imaginary(self, factor)
        return self.map(lambda part: part * factor)

    def plus(self, a: Number, b: Number) -> Number:
        """``self + a * b``."""
        return self.map(lambda y, x: self.code.fma(a.real, x, y), b)._plus_imaginary(a, b)

    def dot(self, other: Number, total: Any) -> Any:
        """``total`` plus the real part of ``conj(self) * other``."""
        for x, y in zip(self.parts, other.parts, strict=True):
            total = self.code.fma(x, y, total)
        return total

    def _plus_imaginary(self, a: Number, b: Number) -> Number:
        if len(self.parts) == 1:
            return self
        (re, im), fma, factor = self.parts, self.code.fma, a.parts[1]
        return Number(self.code, fma(-factor, b.parts[1], re), fma(factor, b.real, im))


class Variable:
    """A `Number` that a loop may replace, or add products to."""

    def __init__(self, initial: Number) -> None:
        self._code, self._parts = initial.code, list(map(initial.code.variable, initial.parts))

    @property
    def value(self) -> Number:
        return Number(self._code, *[part.value for part in self._parts])

    @value.setter
    def value(self, number: Number) -> None:
        for part, new in zip(self._parts, number.parts, strict=True):
            part.value = new

    def add(self, a: Number, b: Number) -> None:
        self.value = self.value.plus(a, b)


@dataclass(frozen=True)
class Vectors:
    """Memory that is indexed for the vector at each ``step`` reals."""

    code: Writer
    pointer: Any
    step: Any = 1

    def __getitem__(self, index: Any) -> Any:
        return self.code.load(self.pointer + index * self.step)

    def __setitem__(self, index: Any, vector: Any) -> None:
        self.code.store(self.pointer + index * self.step, vector)

    def __add__(self, offset: Any) -> Vectors:
        return replace(self, pointer=self.pointer + offset * self.step)


class Numbers:
    """Memory that is indexed for a `Number`. Each part has a pointer, or `Vectors`."""

    def __init__(self, code: Writer, *parts: Any) -> None:
        self.code, self.parts = code, parts

    def __getitem__(self, index: Any) -> Number:
        return Number(self.code, *[part[index] for part in self.parts])

    def __setitem__(self, index: Any, number: Number) -> None:
        for part, value in zip(self.parts, number.parts, strict=True):
            part[index] = value

    def __add__(self, offset: Any) -> Numbers:
        return Numbers(self.code, *[part + offset for part in self.parts])

    @property
    def vectors(self) -> Numbers:
        """Given pointers: the same memory, indexed for the vector that starts at a number."""
        return Numbers(self.code, *[Vectors(self.code, part) for part in self.parts])


def parts_of(dtype: DType) -> int:
    """How many reals a number has."""
    return 2 if dtype.kind == "c" else 1


def epsilon(code: Writer) -> float:
    """The distance from 1 to the next real."""
    return float(np.finfo(code.real).eps)


def tiny(code: Writer) -> float:
    """A sum of squares under this has lost digits to underflow."""
    return float(np.finfo(code.real).tiny) / epsilon(code)


def greater(code: Writer, a: Any, b: Any) -> Any:
    """``a`` if it is greater than ``b``, else ``b``."""
    return code.where(a > b, a, b)


def lesser(code: Writer, a: Any, b: Any) -> Any:
    """``a`` if it is less than ``b``, else ``b``."""
    return code.where(a < b, a, b)


def unit_of(code: Writer, greatest: Any) -> Any:
    """The power of two to divide by, so that squares neither overflow nor vanish."""
    least = float(np.finfo(code.real).tiny)
    return code.power_of_two(lesser(code, greater(code, greatest, least), 1 / least))


class Gauge:
    """Finds the greatest part of some numbers. ``mark`` is 0 if all are finite, and else NaN."""

    def __init__(self, code: Writer) -> None:
        self._code = code
        self.greatest, self.mark = (code.variable(code.as_vector(0.0)) for _ in range(2))

    def add(self, number: Number) -> None:
        for part in number.parts:
            self.mark.value = self._code.fma(part, 0.0, self.mark.value)
            self.greatest.value = greater(self._code, abs(part), self.greatest.value)


def on_diagonal(entry: Number) -> Any:
    """The real part of an entry, or NaN if its imaginary part is not finite."""
    return sum([part * 0.0 for part in entry.parts[1:]], entry.real)


def reflector(code: Writer, head: Number, norm2: Any) -> tuple[Any, Number, Number]:
    """Householder's ``I - t u u*``, whose adjoint leaves a vector with a real ``beta`` at its head.

    Gives ``beta``, the head of ``u``, which is otherwise that vector, and ``t``.
    """
    needed, length = norm2 > tiny(code), code.sqrt(norm2)
    beta = code.where(needed, code.where(head.real < 0.0, length, -length), 0.0)
    head = Number(code, head.real - beta, *head.parts[1:])
    return beta, head, (head * (1.0 / head.dot(head, 0.0)) * (-1.0 / beta)).only(needed)


@contextmanager
def downward(code: Writer, start: Any, stop: Any) -> Iterator[Any]:
    """A loop over ``reversed(range(start, stop))``."""
    with code.loop(start, stop) as i:
        yield stop + start - 1 - i
