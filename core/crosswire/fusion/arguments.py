"""The parameters of a loop program's kernel, and the integer arithmetic that uses them.

Lengths, strides and offsets are arguments of the launch unless they are small, so programs that
differ only in those compile to one kernel.
"""

from collections.abc import Mapping
from typing import Any

from crosswire import lang
from crosswire.fusion import indices
from crosswire.fusion.terms import Term
from crosswire.kernels.divisors import Divisor, divisor
from crosswire.lang import Pointer, Value, cast, control, ir
from crosswire.lang.builder import current
from crosswire.lang.conversions import stored
from crosswire.lang.signature import Operand, number_parameter
from crosswire.plugin import DType, dtypes

SMALL = 32
"""Numbers up to this size are compiled in, and so are differences between offsets."""


class Arguments:
    """Each parameter is added when it is first used. ``given`` has what a launch passes for it.

    A complex scalar has two parameters. An index that is out of range is left in ``report``, with
    the length of its axis. Without a report, the op ``fail`` gets those.
    """

    def __init__(self, index_dtype: DType, report: Operand | None) -> None:
        self.parameters: list[ir.Parameter] = []
        self.given: list[Operand | int] = []
        self.index_dtype = index_dtype
        self._report = report
        self._values: dict[Operand | int, Any] = {}
        self._offsets = [0]

    def number(self, number: int) -> Any:
        return cast(number, self.index_dtype) if abs(number) <= SMALL else self._parameter(number)

    def operand(self, given: Operand) -> Any:
        """A `Pointer`, or the `Value` of a scalar."""
        return self._parameter(given)

    def _parameter(self, given: Operand | int) -> Any:
        if given not in self._values:
            if isinstance(given, int):
                self._values[given], nodes = number_parameter("size", self.index_dtype)
            elif given.scalar:
                self._values[given], nodes = number_parameter("number", given.dtype)
            else:
                nodes = [ir.Parameter(stored(given.dtype), name="array", space="global")]
                self._values[given] = Pointer(nodes[0], given.dtype)
            self.parameters += nodes
            self.given.append(given)
        return self._values[given]

    def quotient(self, n: Value, by: int) -> Any:
        if by <= SMALL or self.index_dtype != dtypes.int32:
            return n // self.number(by)
        return Divisor(*map(self.number, divisor(by, self.index_dtype))).quotient(n)

    def least(self, n: Value, most: int) -> Any:
        return lang.apply("minimum", n, self.number(most))

    def index(self, term: Term, values: Mapping[Term, Any]) -> Any:
        """The value of an index, from those of its arguments."""
        if term.op in ("sum", "axis"):
            return self._sum(term, values)
        x, number = values[term.args[0]], term.data
        if term.op == "least":
            return self.least(x, number)
        by = self.number(number)
        if term.op == "picked":
            return self._checked(x, by)
        wraps_once = term.args[0].bounds.high < 2 * number
        if term.op == "quotient":
            return cast(x >= by, self.index_dtype) if wraps_once else self.quotient(x, number)
        return lang.where(x >= by, x - by, x) if wraps_once else x - self.quotient(x, number) * by

    def _sum(self, index: Term, values: Mapping[Term, Any]) -> Any:
        """Neighbouring offsets share all but their last addition, which a load can absorb."""
        constant, atoms = indices.parts(index)
        base = next((known for known in self._offsets if abs(known - constant) <= SMALL), None)
        if base is None:
            self._offsets.append(base := constant)
        total = self.number(base)
        for atom, factor in atoms:
            total += values[atom] * self.number(factor)
        return total + (constant - base)

    def _checked(self, index: Value, length: Value) -> Any:
        """An index that is out of range stands for the first element."""
        valid, report = (index >= -length) & (index < length), self._report

        def fail() -> None:
            pair = [cast(x, dtypes.int64) for x in (index, length)]
            if report:
                self._parameter(report).store(pair)
            else:
                current().emit("fail", dtypes.bool_, *[x.node for x in pair])

        control.branch(valid, lambda: None, fail)
        place = lang.where(valid, cast(index, self.index_dtype), 0)
        return lang.where(place < 0, place + length, place)
