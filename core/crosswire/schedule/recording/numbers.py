"""Numbers whose values change from call to call while the trace stays, such as float arguments.

Arithmetic on them is written on a tape, which each call runs on the host. Whatever else is asked of
one (``dt > 0``, ``math.sqrt(dt)``) is answered, and the trace then holds for that answer alone.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from crosswire.errors import TraceError
from crosswire.plugin import Spec, dtypes
from crosswire.runtime.reference import REFERENCE

FLOATS = (float, np.floating)
_FLOAT, _UNSIGNED = (Spec(REFERENCE, d, (), None, True) for d in (dtypes.float64, dtypes.uint64))
_FAILURES = (ArithmeticError, ValueError)


class _Entry(NamedTuple):
    function: Callable[..., Any]
    args: tuple[int, ...]
    answer: str | None
    """The ``repr`` that the result must have, which tells -0.0 from 0.0 and equates NaNs."""


class Tape:
    """Values are numbered: first the arguments, then the entries."""

    def __init__(self) -> None:
        self.open = True
        self.values: list[Any] = []
        self._entries: list[_Entry] = []
        self._known: dict[tuple[Any, ...], int] = {}
        """The places of constants and of arithmetic, which a loop repeats at each turn."""
        self.draws: list[tuple[int, Callable[[], int]]] = []

    def argument(self, value: Any) -> TracedNumber:
        self.values.append(value)
        return TracedNumber(self, len(self.values) - 1)

    def draw(self, compute: Callable[[], int]) -> TracedNumber:
        """An unsigned integer that `drawn` computes anew for each call."""
        place = self._write(int, (), exact=False)
        self.draws.append((place, compute))
        return TracedNumber(self, place, _UNSIGNED)

    def drawn(self, values: list[Any]) -> list[Any]:
        """The values from `run`, completed once it is certain that the trace will be replayed."""
        for place, compute in self.draws:
            values[place] = compute()
        return values

    def place_of(self, x: Any) -> int:
        """The number of a traced float of this tape, or of a constant."""
        if type(x) is not TracedNumber:
            key = (type(x), repr(x)) if _is_number(x) else (id(x),)
            if key not in self._known:
                self._known[key] = self._write(lambda: x, (), exact=False)
            return self._known[key]
        if x.tape is not self or not self.open:
            raise TraceError(
                "a float argument was kept after its trace ended, where it would go stale: "
                "return it from the jitted function"
            )
        return x.place

    def apply(self, function: Callable[..., Any], *args: Any, exact: bool = False) -> Any:
        """A traced float, or a plain value that the trace relies on from now on."""
        places = tuple(map(self.place_of, args))
        if (known := self._known.get(key := (function, places, exact))) is not None:
            return TracedNumber(self, known)
        place = self._write(function, places, exact)
        if self._entries[-1].answer:
            return self.values[place]
        self._known[key] = place
        if function is operator.pow:  # A power of a negative float may be complex.
            self._write(isinstance, (place, self.place_of(complex)), exact=True)
        return TracedNumber(self, place)

    def _write(self, function: Callable[..., Any], args: tuple[int, ...], exact: bool) -> int:
        try:
            value = function(*[self.values[arg] for arg in args])
        except _FAILURES:
            # The function may catch this and go on, which holds for these values alone.
            for arg in args:
                self._write(repr, (arg,), exact=True)
            raise
        relied_on = args and (exact or not isinstance(value, FLOATS))
        self._entries.append(_Entry(function, args, repr(value) if relied_on else None))
        self.values.append(value)
        return len(self.values) - 1

    def run(self, arguments: Sequence[float]) -> list[Any] | None:
        """Every value for these arguments, or None if the trace does not hold for them."""
        values = list(arguments)
        for function, args, answer in self._entries:
            try:
                values.append(function(*[values[arg] for arg in args]))
            except _FAILURES:
                return None
            if answer and repr(values[-1]) != answer:
                return None
        return values


class TracedNumber:
    """Stands in for a number. It is no subclass, as C code would read one's value unseen."""

    __slots__ = ("_spec", "place", "tape")

    def __init__(self, tape: Tape, place: int, spec: Spec = _FLOAT) -> None:
        self.tape, self.place, self._spec = tape, place, spec

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.tape.values[self.place])

    def __float__(self) -> float:
        return self.tape.apply(float, self, exact=True)

    def __hash__(self) -> int:
        return hash(self.__float__())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.__float__(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
        if method == "__call__" and not options and all(map(_is_number, args)):
            return self.tape.apply(ufunc, *args)
        plain = [x.__float__() if type(x) is TracedNumber else x for x in args]
        return getattr(ufunc, method)(*plain, **options)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.tape.values[self.place], name)
        self.__float__()
        return found

    def __format__(self, form: str) -> str:
        return self.tape.apply(format, self, form, exact=True)

    def __str__(self) -> str:
        return self.tape.apply(str, self, exact=True) if self.tape.open else repr(self)

    def __repr__(self) -> str:
        return self.tape.apply(repr, self, exact=True) if self.tape.open else "<a traced float>"


def _is_number(x: Any) -> bool:
    return isinstance(x, int | float | complex | np.number)


def _method(function: Callable[..., Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedNumber, *others: Any) -> Any:
        if not all(map(_is_number, others)):
            return NotImplemented
        return self.tape.apply(function, *((*others, self) if reflected else (self, *others)))

    return method


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "divmod"):
    _operator = getattr(operator, _name, divmod)
    setattr(TracedNumber, f"__{_name}__", _method(_operator))
    setattr(TracedNumber, f"__r{_name}__", _method(_operator, reflected=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs"):
    setattr(TracedNumber, f"__{_name}__", _method(getattr(operator, _name)))
for _function in (bool, int, round, math.floor, math.ceil, math.trunc):
    setattr(TracedNumber, f"__{_function.__name__}__", _method(_function))
