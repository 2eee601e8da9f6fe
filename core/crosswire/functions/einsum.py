"""Einstein summation, as matrix products of two operands at a time."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from crosswire.functions import reductions
from crosswire.functions.casting import astype, common_dtype
from crosswire.functions.composite import composite
from crosswire.functions.contractions import contract
from crosswire.functions.views import permute_dims
from crosswire.ops import checks
from crosswire.plugin import dtypes
from crosswire.runtime.array import Array

Label = str | int
"""A letter, or the position of an axis in ``...``, counted from its end."""

MOST_COMPARED = 64
"""Operands among which the cheapest pair is sought. Without a bound, that search is cubic."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


class _Term(NamedTuple):
    array: Array
    labels: tuple[Label, ...]

    def ordered(self, labels: Sequence[Label]) -> Array:
        return permute_dims(self.array, [self.labels.index(label) for label in labels])


def einsum(subscripts: str, /, *operands: Array) -> Array:
    """The sum of products that ``subscripts`` describes, in NumPy's notation, as a new array.

    Of three operands or more, the cheapest pair is multiplied first.

    >>> print(cw.einsum("ij,j->i", cw.asarray([[1, 2], [3, 4]]), cw.asarray([1, 10])))
    [21 43]
    """
    if not isinstance(subscripts, str):
        raise TypeError(f"einsum starts with a string such as 'ij,j->i', not {subscripts!r}")
    return _einsum(*operands, subscripts=subscripts)


def view(subscripts: str, x: Array) -> Array | None:
    """What ``subscripts`` makes of one operand, if it sums nothing: a view, as NumPy gives."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    term = _Term(x, _labels(given, x.ndim))
    output = _output([term], wanted if arrow else None)
    if set(output) != set(term.labels):
        return None
    return _distinct(*term, _lengths([term])).ordered(output)


@composite
def _einsum(*operands: Array, subscripts: str) -> Array:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(texts := given.split(",")) != len(operands):
        raise ValueError(f"{subscripts!r} has {len(texts)} terms for {len(operands)} arrays")
    dtype = common_dtype(*operands)
    checks.require_kind("einsum", dtype, "iufc")
    terms = [_Term(x, _labels(text, x.ndim)) for x, text in zip(operands, texts, strict=True)]
    output = _output(terms, wanted if arrow else None)
    lengths = _lengths(terms)
    terms = [_distinct(x, labels, lengths) for x, labels in terms]
    # How many terms have each label. One of the output's is never summed away.
    uses = Counter(itertools.chain(output, *[term.labels for term in terms]))
    # A lone matrix product accumulates in float32 by itself. Any step before it must not round.
    lone = len(terms) == 2 and 1 not in uses.values()
    working = dtype if lone else dtypes.widened(dtype)
    terms = [_Term(astype(x, working, copy=False), labels) for x, labels in terms]
    terms = [_summed(term, {label for label in term.labels if uses[label] == 1}) for term in terms]

    def cost(pair: tuple[int, int]) -> int:
        first, second = (terms[i] for i in pair)
        return math.prod(lengths[label] for label in {*first.labels, *second.labels})

    while len(terms) > 1:
        pairs = itertools.combinations(range(min(len(terms), MOST_COMPARED)), 2)
        first, second = min(pairs, key=cost)
        b, a = terms.pop(second), terms.pop(first)
        uses.subtract(a.labels + b.labels)
        terms.append(_product(a, b, +uses))
        uses.update(terms[-1].labels)
    result = terms[0].ordered(output)
    return astype(result, dtype, copy=any(result._root is x._root for x in operands))


def _labels(text: str, ndim: int) -> tuple[Label, ...]:
    if not (match := _TERM.fullmatch(text)):
        raise ValueError(f"an einsum term is letters and at most one '...', not {text!r}")
    before, dots, after = match.groups()
    spare = ndim - len(before) - len(after)
    if spare < 0 or (spare and not dots):
        raise ValueError(f"the einsum term {text!r} does not label {ndim} axes")
    return (*before, *range(-spare, 0), *after)


def _output(terms: Sequence[_Term], text: str | None) -> tuple[Label, ...]:
    uses = Counter(label for term in terms for label in term.labels)
    if text is None:
        text = "..." + "".join(sorted(k for k, n in uses.items() if isinstance(k, str) and n == 1))
    dotted = sum(isinstance(label, int) for label in uses)
    labels = _labels(text, len(text.replace("...", "")) + dotted)
    if len(set(labels)) < len(labels) or not uses.keys() >= set(labels):
        raise ValueError(f"the einsum output {text!r} repeats a letter, or has one of no input")
    return labels


def _lengths(terms: Sequence[_Term]) -> dict[Label, int]:
    lengths: dict[Label, int] = {}
    for x, labels in terms:
        own = dict(zip(labels, x.shape, strict=True))
        for label, length in zip(labels, x.shape, strict=True):
            known = lengths.get(label, 1)
            if length != own[label] or (length != known and 1 not in (length, known)):
                name = label if isinstance(label, str) else "..."
                other = known if length == own[label] else own[label]
                raise ValueError(f"einsum's {name!r} has lengths {other} and {length}")
            lengths[label] = length if known == 1 else known
    return lengths


def _distinct(x: Array, labels: Sequence[Label], lengths: dict[Label, int]) -> _Term:
    """A view with one axis for each label: along diagonals, and without the axes that broadcast."""
    strides: dict[Label, int] = {}
    for label, length, stride in zip(labels, x.shape, x._spec.strides, strict=True):
        if length == lengths[label]:
            strides[label] = strides.get(label, 0) + stride
    shape = tuple([lengths[label] for label in strides])
    return _Term(x._view(shape, tuple(strides.values())), tuple(strides))


def _summed(term: _Term, labels: Collection[Label]) -> _Term:
    if not labels:
        return term
    axes = tuple([axis for axis, label in enumerate(term.labels) if label in labels])
    total = reductions.sum(term.array, axis=axes, dtype=term.array.dtype)
    return _Term(total, tuple([label for label in term.labels if label not in labels]))


def _product(a: _Term, b: _Term, needed: Collection[Label]) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    summed = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.ordered(batch + rows + summed), b.ordered(batch + summed + columns)
    return _Term(contract(left, right, len(batch), len(summed)), (*batch, *rows, *columns))
