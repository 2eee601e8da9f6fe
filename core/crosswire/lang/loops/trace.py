"""Traces a loop-level kernel until each local has one type, promoted over all its assignments."""

from __future__ import annotations

import operator
import re
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from types import BuiltinFunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any, NamedTuple

from crosswire.errors import KernelError
from crosswire.lang import control, hooks, ir, tracing, trees
from crosswire.lang.builder import Builder
from crosswire.lang.conversions import is_beyond, stored, typed
from crosswire.lang.elementwise import where
from crosswire.lang.folding import held
from crosswire.lang.loops import arrays, captures, conflicts, functions, raising, ranges, stand_ins
from crosswire.lang.loops.arrays import Cell, View
from crosswire.lang.pointers import Pointer
from crosswire.lang.pruning import pruned
from crosswire.lang.signature import number_parameter
from crosswire.lang.state import Unusable
from crosswire.lang.values import Type, Value, is_number, known, promoted, type_of
from crosswire.plugin import Call, DType
from crosswire.plugin.dtypes import float64, int64, uint64

FREE_TRACES = 6
"""After so many traces, a local's type can only grow, so that the search ends."""
_ATOMICS = frozenset(
    f"atomic_{op}.{kind}{bits}"
    for op in ("add", "min", "max", "compare_exchange")
    for kind in ("int", "uint", *["float"] * (op == "add"))
    for bits in (32, 64)
)
"""The atomics that a traced kernel may have. The others are made of these."""
_HARMLESS = (abs, tuple, list, type, sorted, slice, reduce)
_REWORDED = {
    r"'Value'( object)?": "a number",
    r"'View'( object)?": "an array",
    "only numbers may differ": (
        "only numbers and rows of one array may differ: choose or swap arrays outside the kernel, "
        "and return a number on every path or on none"
    ),
    r"'tuple' object has no attribute '(append|extend|insert|pop)'|.* no (append|extend|pop):.*": (
        "a list in a kernel has a fixed length: fill one such as [0] * 16, and count its items"
    ),
    r"'(tuple|mappingproxy)' object does not support item assignment": (
        "a kernel cannot change a tuple, or a list or a dict from outside it: pass an array"
    ),
}
"""Errors of Python and of the group level, in the words that a user's kernel needs."""


class Argument(NamedTuple):
    """What a trace knows of an operand. None among its sizes is one that each call passes."""

    name: str
    dtype: DType
    weak: bool = False
    shape: tuple[int | None, ...] | None = None
    """None for a number."""
    strides: tuple[int | None, ...] = ()


class Given(NamedTuple):
    """Where a parameter comes from. Operands are numbered as the arguments of ``Kernel.run``."""

    operand: int
    part: str = "value"
    """``value``, ``shape`` or ``strides``."""
    axis: int = 0


class Demand(BaseException):
    """The kernel needs these sizes or numbers as constants, and must be traced again with them."""

    def __init__(self, wanted: set[Given]) -> None:
        self.wanted = wanted


@dataclass(eq=False, repr=False)
class Traced:
    """A kernel for some kinds of arguments, on one kind of device."""

    function: ir.Function
    sources: dict[ir.Parameter, Given]
    target: ir.Target
    form: captures.Items
    arguments: Sequence[Argument]
    written: tuple[int, ...]
    """The operands that it writes."""
    results: tuple[DType, ...]
    returned: Any
    """What it returns, with the number of a result in the place of each."""
    types: dict[Hashable, Type]
    """The type of each local, by `LoopBuilder.instance`, its name, and a place in a tuple."""
    reductions: dict[Hashable, tuple[str, Type]]
    """The op and type of each reduction, by the instance, its loop's line, and its name."""
    prints: tuple[str, int, str] | None
    """A place where it calls ``print``, which only the interpreter can do."""
    variants: dict[Hashable, Any] = field(default_factory=dict)
    """What `running` has made of it."""

    @property
    def dtypes(self) -> list[DType]:
        return [argument.dtype for argument in self.arguments]

    def sizes(self, call: Call) -> dict[ir.Node, int]:
        """The value of each parameter that is a length or a stride."""
        return {
            node: getattr(call.inputs[given.operand], given.part)[given.axis]
            for node, given in self.sources.items()
            if given.part != "value"
        }

    def may_fail(self, call: Call) -> bool:
        """Whether an index of a call may be out of range, for some values of its operands."""
        facts = ranges.analyse(self.function.body, ranges.points(self.sizes(call)))
        return any("outside" in case for case in facts.cases.values())


def trace(form: captures.Items, arguments: Sequence[Argument], default_float: DType) -> Traced:
    """``form`` has the function, the call's arguments, and a pair for each of its keywords."""
    target = ir.Target(1, default_float == float64, _ATOMICS)
    types: dict[Hashable, Type] = {}
    reductions: dict[Hashable, tuple[str, Type]] = {}
    for turn in range(1 << 10):
        builder = LoopBuilder(target, default_float, types, reductions)
        builder.types |= types if turn >= FREE_TRACES else {}
        try:
            with builder.tracing(), tracing.errors_located():
                traced = builder.run(form, arguments)
        except raising.Certain as certain:
            raise certain.error from None
        if (builder.types, builder.reductions) == (types, reductions):
            break
        types, reductions = builder.types, builder.reductions
    conflicts.check(traced.function.body, builder.notes.get("accesses", []))
    pruned(traced.function.body)
    builder.refuse_stale_cells(traced)
    return traced


class _Site(NamedTuple):
    key: Hashable
    known: dict[Hashable, tuple[str, Type]]

    def reduction(self, name: str) -> tuple[str, Type | None]:
        return self.known.get((self.key, name), ("", None))


class LoopBuilder(Builder):
    """One trace. It assumes the types that the last one found, and finds them again."""

    checked = True

    def __init__(
        self,
        target: ir.Target,
        default_float: DType,
        types: dict[Hashable, Type],
        reductions: dict[Hashable, tuple[str, Type]],
    ) -> None:
        super().__init__(target, 1, int64, default_float)
        self._assumed, self._assumed_reductions = types, reductions
        self.types: dict[Hashable, Type] = {}
        self.reductions: dict[Hashable, tuple[str, Type]] = {}
        self.instance: Hashable = ()
        """The running function, with the types of its arguments and its caller's instance."""
        self.in_parallel: _Site | None = None
        self._sources: dict[ir.Parameter, Given] = {}
        self._cells: dict[int, Cell] = {}
        self._written: set[int] = set()
        self._literals: set[tuple[Hashable, int]] = set()

    def run(self, form: captures.Items, arguments: Sequence[Argument]) -> Traced:
        inputs = {each.number: each for each in captures.inputs(form)}
        operands = [self._operand(inputs[k], each) for k, each in enumerate(arguments)]
        function, args, named = captures.rebuilt(form, lambda each: operands[each.number])
        value = None
        with suppress(control.Jump):  # It ends in a loop that never does.
            value = hooks.checked_callee(function)(*args, **dict(named))
        self._hold_literals()
        results = self._store_results(function, value, len(arguments))
        numbers = iter(range(len(results)))
        returned = None if value is None else stand_ins.original(trees.rebuilt(value, numbers))
        whole = ir.Function(function.__name__, [*self._sources], self.body)
        written = tuple(sorted(self._written))
        return Traced(
            whole,
            self._sources,
            self.target,
            form,
            arguments,
            written,
            results,
            returned,
            self.types,
            self.reductions,
            self.notes.get("print"),
        )

    def _hold_literals(self) -> None:
        """Widen each narrow integer local that cannot hold a literal which it is assigned."""
        for key, number in self._literals:
            dtype = self.types[key].dtype
            if dtype.kind in "iu" and dtype.itemsize < 8 and held(number, dtype) != number:
                self.types[key] = Type(uint64 if dtype.kind == "u" and number >= 2**63 else int64)

    def _operand(self, given: captures.Input, argument: Argument) -> Any:
        number, name, dtype = given.number, argument.name, argument.dtype
        if argument.shape is None:
            value, nodes = number_parameter(name, dtype)
            self._sources |= dict.fromkeys(nodes, Given(number))
            return Value(dtype, *value.nodes, weak=argument.weak)

        def size(part: str, axis: int, length: int | None) -> Any:
            if length is not None:
                return length
            node = ir.Parameter(int64, name=f"{name}_{part.rstrip('s')}{axis}")
            self._sources[node] = Given(number, part, axis)
            return Value(int64, node, weak=True)

        def on_store(value: Any) -> None:
            if given.copied:
                raise TypeError(f"{name} is no Crosswire array, so a kernel cannot write to it")
            self._written.add(number)

        pointer = self._pointer(name, dtype, number)
        shape = tuple([size("shape", *each) for each in enumerate(argument.shape)])
        strides = tuple([size("strides", *each) for each in enumerate(argument.strides)])
        view = View(name, pointer, shape, strides, given.weak, on_store=on_store)
        if shape:
            return view
        cell = self._cells[number] = Cell(dtype, *pointer[0].nodes)
        cell.array = view
        return cell

    def _pointer(self, name: str, dtype: DType, number: int) -> Pointer:
        node = ir.Parameter(stored(dtype), name=name, space="global")
        self._sources[node] = Given(number)
        return Pointer(node, dtype)

    def _store_results(self, function: Any, value: Any, first: int) -> tuple[DType, ...]:
        # An op without any output is skipped, and this one may still raise or print.
        leaves = [False] * (not self._written) if value is None else trees.leaves(value)
        for number, leaf in enumerate(leaves, first):
            if not is_number(leaf):
                reason = "a kernel returns numbers: make an array before the call, and pass it"
                reason = leaf.reason if isinstance(leaf, Unusable) else reason
                code = function.__code__
                line = max(line or 0 for _, _, line in code.co_lines())
                raise tracing.located(reason, code.co_filename, line, code.co_name)
            self._pointer("result", type_of(leaf).dtype, number)[0] = leaf
        return tuple([type_of(leaf).dtype for leaf in leaves])

    def refuse_stale_cells(self, traced: Traced) -> None:
        live = set(ir.walk(traced.function.body))
        for number in set(traced.written) & set(self._cells):
            if not live.isdisjoint((cell := self._cells[number]).nodes):
                name = cell.array.name
                raise KernelError(
                    f"{traced.function.name} writes the zero-dimensional array {name}, so it must "
                    f"read it as {name}[()]"
                )

    @contextmanager
    def parallel(self, line: int) -> Iterator[_Site]:
        self.in_parallel = _Site((self.instance, line), self._assumed_reductions)
        try:
            yield self.in_parallel
        finally:
            self.in_parallel = None

    def note_reduction(self, name: str, op: str, wanted: Type) -> bool:
        """False if the loop has reduced this local by another op."""
        assert self.in_parallel is not None
        key = self.in_parallel.key, name
        earlier, so_far = self.reductions.get(key, (op, wanted))
        self.reductions[key] = earlier, promoted(so_far, wanted)
        return earlier == op

    def bind(self, name: str, value: Any) -> Any:
        """What a local is to hold once ``value`` is assigned to it."""
        return self._bound((self.instance, name), value)

    def unified(self, name: str, value: Any) -> Any:
        """`bind`, for the results of a function or the arms of a conditional expression."""
        numbers = not isinstance(value, list) and all(map(is_number, trees.leaves(value)))
        return self.bind(name, value) if numbers else value

    def _bound(self, key: tuple[Any, ...], value: Any) -> Any:
        if is_number(value):
            wanted = self._widened(key, value)
            # An integer becomes a value, so that arithmetic on it wraps even if it is constant.
            wraps = type(value) is int and not is_beyond(int64, value)
            return value if wanted == type_of(value) and not wraps else typed(value, wanted)
        if isinstance(value, list) and is_table(value):
            key = (*key, "items")
            element = reduce(promoted, [self._widened(key, x) for x in trees.leaves(value)])
            return replace(
                arrays.from_items(value, element), name=key[1], on_store=partial(self._widened, key)
            )
        if isinstance(value, tuple | list):
            items = [self._bound((*key, k), item) for k, item in enumerate(value)]
            return getattr(type(value), "_make", tuple)(items)
        return value.named(key[1]) if isinstance(value, View) else value

    def local_array(self, shape: tuple[int, ...], element: Type, fill: Any) -> View:
        return arrays.in_private_memory(shape, element, fill, self.in_parallel)

    def _widened(self, key: Hashable, value: Any) -> Type:
        own = type_of(value)
        if own.weak and type(number := known(value)) is int:
            self._literals.add((key, number))
        self.types[key] = promoted(self.types.get(key, own), own)
        assumed = self._assumed.get(key, own)
        return promoted(assumed, own)

    def demand(self, nodes: tuple[ir.Node, ...]) -> None:
        wanted, pending = set(), [*nodes]
        while pending:
            node = pending.pop()
            if isinstance(node, ir.Parameter) and not node.space:
                wanted.add(self._sources[node])
            elif isinstance(node, ir.Operation) and node.op not in ir.PINNED:
                pending += node.args
            elif not isinstance(node, ir.Constant):
                wanted.clear()
                break
        if not wanted:
            raise TypeError(
                "this needs a constant, a size or a number argument, and has a value that is "
                "computed as the kernel runs: write it with 'for' and 'if' statements"
            )
        raise Demand(wanted)

    replacement = staticmethod(functions.replacement)
    throw = staticmethod(raising.throw)

    def callee(self, function: Any) -> Any:
        return hooks.checked_callee(function)

    def reworded(self, message: str) -> str:
        for pattern, words in _REWORDED.items():
            message = re.sub(pattern, words, message)
        return message

    def inlined(self, plain: Any, converted: Any) -> Any:
        """What to call for a function that is part of the kernel."""
        if not captures.is_rebuilt(plain):  # It would read globals that nothing watches.
            raise TypeError(f"a kernel cannot call {plain.__qualname__}: make it a plain function")

        def call(*args: Any, **named: Any) -> Any:
            caller = self.instance
            self.instance = instance(caller, plain, (*args, *named.values()))
            try:
                return converted(*args, **named)
            finally:
                self.instance = caller

        return call

    def untraced(self, function: Any) -> Any:
        """What to call for any other. It must not have an effect, or a hidden input."""
        owner = getattr(function, "__self__", None)
        if (
            isinstance(function, Unusable)
            or any(function is each for each in _HARMLESS)
            or (isinstance(function, type) and issubclass(function, tuple | BaseException))
            or stand_ins.is_method(function)
            or (isinstance(function, MethodType) and function.__name__ in ("_replace", "_make"))
            or (isinstance(function, MethodType) and isinstance(owner, Value))
            or (isinstance(function, BuiltinFunctionType) and _is_pure(owner))
        ):
            return function
        raise TypeError(stand_ins.why_uncallable(function))

    def pick(self, items: Any, index: Any) -> Any:
        if not items or not all(map(is_number, trees.leaves(items))):
            raise TypeError(
                "only a tuple of numbers can have an index that is no constant: loop over the "
                "items themselves, or stack arrays into one"
            )
        arrays.shape_of(items)
        at = arrays.checked(arrays.as_index(index), len(items), "a tuple")
        chosen = items[0]
        for k, item in enumerate(items[1:], 1):
            chosen = trees.mapped(partial(where, at == k), item, chosen)
        return chosen


def is_table(items: list[Any]) -> bool:
    """Whether a list is a local array: it holds numbers, or lists of them."""
    return bool(items) and all(is_table(x) if isinstance(x, list) else is_number(x) for x in items)


def instance(caller: Hashable, function: Any, args: Sequence[Any]) -> Hashable:
    """What tells apart the calls of a function whose locals may have different types."""
    kinds = [
        type_of(leaf) if is_number(leaf) else leaf.dtype if isinstance(leaf, View) else None
        for leaf in trees.leaves(args)
    ]
    return caller, function.__code__.co_name, function.__code__.co_firstlineno, *kinds


def _is_pure(owner: Any) -> bool:
    if isinstance(owner, ModuleType):
        return owner.__name__ in ("math", "cmath", operator.add.__module__)
    return isinstance(owner, int | float | complex | tuple | str | MappingProxyType)
