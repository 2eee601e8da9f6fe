"""A softmax that takes its keys a few at a time, and the partial results of several such."""

import math
from typing import Any, NamedTuple

from crosswire import lang
from crosswire.lang import Pointer, Value

COLUMNS = 4
"""The neighbouring columns of a partial result that one work-item moves."""


def _weight(score: Any, top: Value, scale: Any) -> Any:
    """``exp((score - top) * scale)``, which is 0 where every score so far is masked."""
    difference = score - lang.where(top == -math.inf, 0, top)
    return lang.approximate_exp2(difference * (scale * math.log2(math.e)))


class Softmax(NamedTuple):
    """Some keys of one row: their greatest score, and sums of weights and of weighted values."""

    top: Any
    total: Any
    sums: list[Any]

    def raised(self, top: Value, scale: Any = 1.0) -> "Softmax":
        """The same keys, with their weights measured from a score that is no smaller."""
        factor = _weight(self.top, top, scale)
        return Softmax(top, self.total * factor, [x * factor for x in self.sums])

    def weight(self, score: Value, scale: Any = 1.0) -> Any:
        return _weight(score, self.top, scale)

    def added(self, weight: Value, values: list[Any], total: Any = 1.0) -> "Softmax":
        """With one more key, or with a partial result whose own weights sum to ``total``."""
        sums = [x + weight * value for x, value in zip(self.sums, values, strict=True)]
        return Softmax(self.top, self.total + weight * total, sums)

    def with_sink(self, score: Value) -> "Softmax":
        """With one more score, which has no value."""
        raised = self.raised(max(self.top, score))
        return raised._replace(total=raised.total + raised.weight(score))

    def means(self) -> list[Any]:
        """The result, which is zeros for a row that has seen no key."""
        inverse = lang.where(self.total == 0, 0, lang.approximate_reciprocal(self.total))
        return [x * inverse for x in self.sums]


def empty(real: Any, columns: int) -> Softmax:
    zero = lang.cast(0, real)
    return Softmax(lang.cast(-math.inf, real), zero, [zero] * columns)


class Partials(NamedTuple):
    """An array of partial results. Each has ``width`` sums, its top, its total and padding."""

    data: Pointer
    width: int

    def at(self, number: Any) -> "Partials":
        return Partials(self.data + number * partial_size(self.width), self.width)

    def store(self, column: Any, softmax: Softmax) -> None:
        """Write `COLUMNS` sums of the first result."""
        (self.data + column).store(softmax.sums)
        if column == 0:
            (self.data + self.width).store([softmax.top, softmax.total])

    def joined(self, count: Any, column: Any, at_once: int) -> Softmax:
        """`COLUMNS` sums of the first ``count`` results together, which are taken in order."""
        softmax = empty(self.data.dtype, COLUMNS)
        for first in lang.loop(0, count, at_once, unroll=1):
            # Those past the last repeat it with no weight, so that no branch parts the loads.
            parts = [self.at(min(first + i, count - 1)).data for i in range(at_once)]
            tops, totals = zip(*[(part + self.width).load(2) for part in parts], strict=True)
            sums = [(part + column).load(COLUMNS) for part in parts]
            softmax = softmax.raised(max(softmax.top, *tops))
            for i in lang.unrolled(at_once):
                weight = lang.where(first + i < count, softmax.weight(tops[i]), 0)
                softmax = softmax.added(weight, sums[i], totals[i])
        return softmax


def partial_size(width: int) -> int:
    """The elements of a partial result."""
    return width + COLUMNS
