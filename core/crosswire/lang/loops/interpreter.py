"""Runs a user's kernel as Python, under the same rules, so that a debugger can step through it.

The function keeps its own control flow and locals. Its numbers are `Value` objects that are all
known, and each assignment converts to the type that tracing found. Every access in a parallel loop
is noted, which finds the conflicts that the compiler cannot see.
"""

from __future__ import annotations

import ast
import functools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from crosswire.lang import hooks, ir, library, rewrite, sources, tracing, trees
from crosswire.lang.builder import current
from crosswire.lang.conversions import cast, typed
from crosswire.lang.elementwise import apply
from crosswire.lang.loops import arrays, captures, evaluation, raising
from crosswire.lang.loops.arrays import Cell, View
from crosswire.lang.loops.parallel import ParallelLoop
from crosswire.lang.loops.trace import LoopBuilder, Traced
from crosswire.lang.values import Type, Value, known, literal, type_of
from crosswire.plugin import DType, HostArray, dtypes


def run(traced: Traced, *handles: Any) -> None:
    """``Kernel.run``, on NumPy arrays and scalars."""
    machine, count = _Machine(traced), len(traced.arguments)
    weak = {each.number: each.weak for each in captures.inputs(traced.form)}
    with machine.tracing(), np.errstate(all="ignore"):
        operands = [
            literal(handle.item(), each.dtype, each.weak)
            if each.shape is None
            else _argument(each.name, handle, weak[k], k in traced.written)
            for k, (each, handle) in enumerate(zip(traced.arguments, handles, strict=False))
        ]
        function, args, named = captures.rebuilt(traced.form, lambda each: operands[each.number])
        value = _callee(function)(*args, **dict(named))
        leaves = [False] if value is None else trees.leaves(value)
        for out, leaf in zip(handles[count:], leaves, strict=False):
            out[()] = known(cast(leaf, out.dtype))


def _argument(name: str, data: HostArray, weak: bool, written: bool) -> Any:
    view = _HostView.of(name, data, weak, written)
    if data.ndim:
        return view
    cell = Cell(data.dtype, *view[()].nodes)
    cell.array = view
    return cell


@dataclass(frozen=True, eq=False, repr=False)
class _HostView(View):
    data: Any = None
    """The whole array."""
    place: tuple[Any, ...] = ()
    """For each axis of that, an index or a range of them."""
    uses: dict[tuple[int, ...], Any] | None = None
    """For an array that may be written: what the iterations so far have done to each element."""

    @classmethod
    def of(cls, name: str, data: HostArray, weak: bool, written: bool) -> _HostView:
        shape, place = tuple(map(_plain, data.shape)), tuple(map(range, data.shape))
        uses: Any = {} if written else None
        return cls(name, None, shape, (), weak, data=data, place=place, uses=uses)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        items = self.data[np.ix_(*[np.array(at, int, ndmin=1) for at in self.place])]
        return repr(np.moveaxis(items, self.axes, range(self.ndim)).reshape(self.shape))

    @property
    def dtype(self) -> DType:
        return self.data.dtype

    def named(self, name: str) -> View:
        return replace(self, name=name) if self.name == arrays.UNNAMED else self

    def shares_memory(self, other: Any) -> bool:
        return self.data is other.data

    def __getitem__(self, key: Any) -> Any:
        place, axes = self._place(key)
        return self._part(place, axes) if axes else self._read(place, "reads")

    def __setitem__(self, key: Any, value: Any) -> None:
        place, axes = self._place(key)
        if axes:
            return super().__setitem__(key, value)
        self._use("writes", place)
        self.data[place] = known(cast(value, self.data.dtype))
        return None

    def atomic(self, name: str, value: Value) -> Any:
        old = self._read(self.place, "updates")
        self.data[self.place] = known(apply(arrays.ATOMIC_OPS[name], old, value))
        return old

    def select(self, key: Any) -> View:
        return self._part(*self._place(key))

    def _part(self, place: tuple[Any, ...], axes: tuple[int, ...]) -> View:
        shape = tuple([_plain(len(place[axis])) for axis in axes])
        return replace(self, shape=shape, axes=axes, place=place)

    def _read(self, place: tuple[int, ...], how: str) -> Value:
        self._use(how, place)
        return literal(self.data.item(place), self.data.dtype, self.weak)

    def _place(self, key: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
        """That of a part, and the axes that it still has."""
        place, axes = [*self.place], []
        for item, axis in zip(self.each_axis(key), self.axes, strict=True):
            if isinstance(item, slice):
                axes.append(axis)
            elif not -(length := len(place[axis])) <= (item := item.__index__()) < length:
                raise raising.out_of_range(self.name, item, length)
            place[axis] = place[axis][item]
        return tuple(place), tuple(axes)

    def _use(self, how: str, place: tuple[int, ...]) -> None:
        machine: Any = current()
        if self.uses is None or (now := machine.iteration) is None:
            return
        loop, earlier = self.uses.get(place, (None, {}))
        if loop is not machine.in_parallel:
            loop, earlier = self.uses[place] = machine.in_parallel, dict[str, Any]()
        # The first iteration to use an element in each way tells whether another has.
        for other, then in earlier.items():
            if then != now and (how != other or how == "writes"):
                frame = sys._getframe()
                while frame.f_back and not tracing.is_rewritten(frame.f_code):
                    frame = frame.f_back
                raise tracing.located(
                    f"iteration {now} of the parallel loop {how} {self.name}{list(place)}, which "
                    f"iteration {then} {other}: write to a second array, or use atomics alone",
                    frame.f_code.co_filename,
                    frame.f_lineno,
                    frame.f_code.co_name,
                )
        earlier.setdefault(how, now)


class _Machine(LoopBuilder):
    """A builder for which every operation gives a constant."""

    evaluates = True

    def __init__(self, traced: Traced) -> None:
        default_float = dtypes.float64 if traced.target.float64 else dtypes.float32
        super().__init__(traced.target, default_float, traced.types, traced.reductions)
        self.iteration: Any = None

    def emit(self, op: str, dtype: DType, *args: Any, **how: Any) -> ir.Node:
        values = [arg.value for arg in args]
        return ir.Constant(dtype, evaluation.evaluated(op, dtype, args[-1].dtype, values))

    def shortcut(self, function: Any, name: str, args: Sequence[Any]) -> Any:
        types, parts = [], []
        for x in args:
            if not isinstance(x, Value):
                if name == "pow" or (type(x) is int and abs(x) >= 2**63):
                    return None  # These depend on the number itself.
                x = typed(x, type_of(x)) if type(x) not in _PLAIN else _plain(x)
            types.append(Type(x.dtype, x.weak))
            parts += [node.value for node in x.nodes]  # type: ignore[attr-defined]
        op = evaluation.compiled(function, name, *types)
        return op and op(*parts)

    def _widened(self, key: Any, value: Any) -> Type:
        wanted = self._assumed.get(key) or type_of(value)
        site = self.in_parallel
        if site and key[0] == site.key[0] and site.reduction(key[1])[0] in ("add", "multiply"):  # type: ignore[index]
            floating = dtypes.kind(wanted.dtype) in "fc"
            return Type(dtypes.promote(wanted.dtype, dtypes.float64)) if floating else wanted
        return wanted

    def _bound(self, key: tuple[Any, ...], value: Any) -> Any:
        bound = super()._bound(key, value)
        return _plain(bound) if type(bound) is float else bound

    def callee(self, function: Any) -> Any:
        return _callee(function)

    def local_array(self, shape: tuple[int, ...], element: Type, fill: Any) -> View:
        items = [known(cast(x, element.dtype)) for x in trees.leaves(fill)]
        data = np.resize(np.array(items, element.dtype), shape)
        return _HostView.of(arrays.UNNAMED, data, element.weak, self.iteration is None)

    def iterations(self, loop: ParallelLoop, line: int) -> Iterator[Any]:
        lengths = [range(each.stop) for each in loop.ranges]
        indices = (loop.index([*map(_plain, numbers)]) for numbers in product(*lengths))
        if self.in_parallel:
            yield from indices
            return
        with self.parallel(line):
            for index in indices:
                self.iteration = trees.mapped(known, index)
                yield index
            self.iteration = None


_PLAIN = {int: dtypes.int64, float: dtypes.float64}


def _plain(number: Any) -> Value:
    """One of Python's numbers as a weak value, whose integers wrap at 64 bits."""
    dtype = _PLAIN[type(number)]
    return Value(dtype, ir.Constant(dtype, number), weak=True)


def _items(items: Any, line: int) -> Iterator[Any]:
    machine: Any = current()
    if isinstance(items, ParallelLoop):
        return machine.iterations(items, line)
    numbers = library.as_range(items)
    return iter(items) if numbers is None else numbers.items()


def _callee(function: Any) -> Any:
    if function is breakpoint or function is print:
        return function
    return hooks.callee(function, checked=True, convert=_converted)


def _converted(plain: Any, checked: bool) -> Any:
    if tracing.is_rewritten(code := plain.__code__):
        return plain
    return tracing.with_code(plain, _code(sources.definition(plain), code), _HOOKS)


@functools.cache
def _code(tree: sources.Definition, like: CodeType) -> CodeType:
    return tracing.registered(sources.compiled(_Typing(True).whole(tree), like))


_HOOKS = SimpleNamespace(
    bind=lambda name, value: current().bind(name, value),  # type: ignore[attr-defined]
    checked_callee=_callee,
    compared=hooks.compared,
    indexable=hooks.indexable,
    items=_items,
    throw=hooks.throw,
    total=hooks.total,
    unified=hooks.unified,
)


class _Typing(rewrite.Expressions):
    """Adds the conversions of locals, and leaves control flow as it is."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.FunctionDef:
        entry = rewrite.at(node, self.bindings(rewrite.parameters(node.args)))
        node.body = [*entry, *self.each(node.body)]
        return rewrite.without_annotations(node)

    def visit_For(self, node: ast.For) -> list[ast.stmt]:
        names = rewrite.assigned(node.body)
        node.iter = rewrite.hook("items", self.visit(node.iter), ast.Constant(node.lineno))
        entry = rewrite.at(node, self.bindings(rewrite.assigned([node.target])))
        node.body = [*entry, *self.each(node.body)]
        # A reduction has been kept in a wider type. Other names may have no value.
        unbound = ast.ExceptHandler(ast.Name("NameError", ast.Load()), None, [ast.Pass()])
        return [node, *[ast.Try([each], [unbound], [], []) for each in self.bindings(names)]]
