"""Which numbers of a record a plan takes as constants, and which it reads at each call."""

from __future__ import annotations

from collections.abc import Sequence
from operator import is_
from typing import Any

from crosswire.schedule.recording.numbers import Tape

MOST_REVISIONS = 3
"""After this many plans for one record, every number is read at each call."""


class Constants:
    """A guess from the calls so far: numbers that never changed are constants, and numbers that
    were always equal are one operand. A call that breaks the guess gets a plan for a weaker one."""

    def __init__(self, numbers: Sequence[Any], earlier: Constants | None = None) -> None:
        self._first: list[Any] = earlier._first if earlier else list(numbers)
        self._revision: int = earlier._revision + 1 if earlier else 0
        self._signed = any(isinstance(x, complex) or hasattr(x, "dtype") for x in numbers)
        self._leaders: dict[int, int] = {}
        """For the position of each number that changes, the first that always equals it."""
        groups: dict[object, int] = {}
        for i, x in enumerate(numbers if earlier else ()):
            assert earlier is not None
            if self._revision >= MOST_REVISIONS:
                self._leaders[i] = i
            elif i in earlier._leaders or repr(x) != repr(self._first[i]):
                before = earlier._leaders.get(i, repr(self._first[i]))
                self._leaders[i] = groups.setdefault((before, repr(x)), i)
        self._operands = sorted(set(self._leaders.values()))
        self._plain = not (self._signed or self._leaders or 0 in numbers)
        self.tape = Tape()
        stand_ins = {i: self.tape.argument(numbers[i]) for i in self._operands}
        self.traced = [
            stand_ins[self._leaders[i]] if i in self._leaders else x for i, x in enumerate(numbers)
        ]
        """The numbers for building the graph."""

    def operands(self, numbers: list[Any]) -> list[Any] | None:
        """The values of the tape for a call's numbers, or None if the guess is wrong for them."""
        if self._plain and numbers == self._first and not self.tape.values:
            return []
        expected = self._first
        if self._leaders:
            expected = expected.copy()
            for i, leader in self._leaders.items():
                expected[i] = numbers[leader]
        # `==` overlooks the sign of a zero, and fails for a NaN.
        doubtful = numbers and (self._signed or expected != numbers or 0 in numbers)
        if doubtful and not (
            all(map(is_, expected, numbers)) or all(map(_same, expected, numbers))
        ):
            return None
        return self.tape.run([numbers[i] for i in self._operands])


def _same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is float and a == b != 0) or repr(a) == repr(b)
