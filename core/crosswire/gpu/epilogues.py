"""An output that applies a program to each value on its way to memory.

A product's kernel takes it for a pointer, so no kernel has code of its own for an epilogue.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from crosswire import lang
from crosswire.gpu.common.nests import Nest, nest
from crosswire.gpu.common.steps import evaluate
from crosswire.kernels.divisors import Divisor
from crosswire.lang import Pointer, Value
from crosswire.lang.signature import Constant, Operand
from crosswire.plugin import DType, Program, dtypes
from crosswire.plugin.neighbours import Neighbours

WIDEST_STORE = 8


class _Form(NamedTuple):
    program: Program
    run: int
    """So many neighbours from a multiple of this on lie in one turn of the innermost loop."""
    dense: tuple[bool, ...]
    """For each of the others, whether it lies as the output does."""
    steps: tuple[int | None, ...]
    """Their strides in the innermost loop, where those are 0 or 1."""
    in_runs: tuple[bool, ...]
    """Whether each run of theirs is contiguous, and aligned as their first element is."""


class Finishing(NamedTuple):
    """Its positions are those of the output, and fit in 32 bits."""

    out: Any
    others: tuple[Any, ...]
    loops: Nest | None
    form: Any
    position: Any = None
    fetched: Any = None
    """What `loaded` gave at this position, if that was called ahead of the store."""

    @property
    def dtype(self) -> DType:
        """That of the product, to which its sums are rounded first."""
        form = self.form.value if isinstance(self.form, Constant) else self.form
        return form.program.inputs[0]

    def __add__(self, offset: Any) -> "Finishing":
        return self._replace(position=offset if self.position is None else self.position + offset)

    @lang.compile_time
    def __setitem__(self, index: Any, value: Any) -> None:
        (self + index).store([value])

    @lang.compile_time
    def is_aligned(self, count: int) -> Any:
        if count == 1:
            return True
        at = 0 if self.position is None else self.position
        aligned = (self.out + at).is_aligned(count) & (at & count - 1 == 0)
        for k, other in enumerate(self.others):
            if self.form.dense[k]:
                aligned &= (other + at).is_aligned(count)
            elif self.form.in_runs[k]:
                aligned &= other.is_aligned(min(count, self.form.run))
        return aligned

    @lang.compile_time
    def store(self, values: Sequence[Any]) -> None:
        pairs = zip(values, self.fetched or self.loaded(len(values)), strict=True)
        (self.out + self.position).store([self.result([x], others) for x, others in pairs])

    @lang.compile_time
    def loaded(self, count: int = 1) -> list[list[Value]]:
        """For each of so many neighbours, the elements of the others."""
        columns = [self._load(number, count) for number in range(len(self.others))]
        return [[column[i] for column in columns] for i in range(count)]

    def _load(self, number: int, count: int) -> list[Any]:
        other, form = self.others[number], self.form
        if not isinstance(other, Pointer):
            return [other] * count
        if form.dense[number]:
            return (other + self.position).load(count)
        assert self.loops is not None
        at, run = lang.cast(self.position, dtypes.int32), min(count, form.run)
        step = self.loops.step(number) if form.steps[number] is None else form.steps[number]
        starts = [self.loops.offset(number, at + skip) for skip in range(0, count, run)]
        if form.in_runs[number]:
            return [x for start in starts for x in (other + start).load(run)]
        return [other[start + i * step] for start in starts for i in range(run)]

    @lang.compile_time
    def result(self, sums: Sequence[Any], others: Sequence[Value]) -> Any:
        """An element of the output, from its sum in each part of the product."""
        program, inputs = self.form.program, [*[lang.cast(x, self.dtype) for x in sums], *others]
        return evaluate(program, program.outputs, dict(enumerate(inputs)))[program.outputs[0]]


def finishing(around: Neighbours, out: Operand, others: Sequence[Operand]) -> Finishing:
    """The argument of a launch that stands for the output."""
    assert around.epilogue is not None
    loops = around.loops
    *strides, own = loops.strides
    dense = tuple([each == own and not x.scalar for each, x in zip(strides, others, strict=True)])
    steps = tuple([each[-1] if each[-1] in (0, 1) else None for each in strides])
    run = math.gcd(loops.shape[-1], WIDEST_STORE)
    in_runs = tuple([each[-1] == 1 and math.gcd(run, *each[:-1]) == run for each in strides])
    form = _Form(around.epilogue, run, dense, steps, in_runs)
    if all(is_dense or x.scalar for is_dense, x in zip(dense, others, strict=True)):
        return Finishing(out, tuple(others), None, Constant(form._replace(run=1)))
    inner, outwards = nest(loops._replace(strides=tuple(strides)), dtypes.int32)
    narrow = Nest(
        tuple([Divisor(*map(np.int32, by)) for by in inner]),
        tuple([tuple(map(np.int32, each)) for each in outwards]),
    )
    return Finishing(out, tuple(others), narrow, Constant(form))


@lang.compile_time
def others_at(out: Pointer | Finishing, place: Any) -> list[Value]:
    """For a kernel that loads these early, and then stores `finished` to `plain`."""
    return (out + place).loaded()[0] if isinstance(out, Finishing) else []


@lang.compile_time
def ready(out: Pointer | Finishing, count: int) -> Pointer | Finishing:
    """The same place, for a later store of so many values. An epilogue's loads are made now."""
    return out._replace(fetched=out.loaded(count)) if isinstance(out, Finishing) else out


@lang.compile_time
def finished(out: Pointer | Finishing, sums: Sequence[Any], others: Sequence[Value]) -> Any:
    return out.result(sums, others) if isinstance(out, Finishing) else sums[0]


@lang.compile_time
def plain(out: Pointer | Finishing) -> Pointer:
    return out.out if isinstance(out, Finishing) else out


def store_tile(
    staged: Pointer,
    out: Pointer | Finishing,
    top: Value,
    left: Value,
    m: Value,
    n: Value,
    *,
    shape: tuple[int, int],
    pitch: int,
    at_once: int,
) -> None:
    """Stores a tile of an ``m`` by ``n`` product, whose sums are ``staged`` after a barrier.

    All arrays are aligned, and ``n`` is a multiple of `WIDEST_STORE`. The epilogue's loads for
    ``at_once`` vectors are in flight together, and the first of them pass the barrier.
    """
    across, group = shape[1] // WIDEST_STORE, lang.group_size()
    each = shape[0] * across // group
    at_once = math.gcd(each, at_once)
    for turn in lang.loop(0, each, at_once, unroll=1):
        places = list[Any]()
        for i in lang.unrolled(at_once):
            vector = ((turn + i) * group + lang.local_id()).astype(dtypes.uint32)
            row = (vector // across).astype(dtypes.int32)
            column = (vector % across).astype(dtypes.int32) * WIDEST_STORE
            exists = (top + row < m) & (left + column < n)
            target = ready(
                out + lang.where(exists, (top + row) * n + left + column, 0), WIDEST_STORE
            )
            places = [*places, (staged + (row * pitch + column), target, exists)]
        if turn == 0:
            lang.barrier()
        loaded = [sums.load(WIDEST_STORE) for sums, _, _ in places]
        for values, (_, target, exists) in zip(loaded, places, strict=True):
            if exists:
                target.store(values)
