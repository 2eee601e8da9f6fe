"""Functions of generated code: their variables, branches, loops and calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from crosswire.plugin import DType
from crosswire.plugin.dtypes import bool_, int64, uint8
from crosswire_cpu.common.pointers import VOID, Pointer, stored
from crosswire_cpu.common.values import Value, call, constant, llvm_type

WORD = llvm_type(int64)


class Variable:
    """A value that loops and branches may replace."""

    def __init__(self, initial: Value) -> None:
        self._model = initial
        self._slot = _reserve(initial.builder, initial.raw.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._model.made(self._model.builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._model.builder.store(new.splat(self._model.lanes).raw, self._slot)


class Code:
    """The body of a function that takes words and returns one. An address is a word too."""

    def __init__(self, module: Any, name: str, arity: int) -> None:
        self.function = ir.Function(module, ir.FunctionType(WORD, [WORD] * arity), name)
        self.function.attributes.add("nounwind")
        self.builder = ir.IRBuilder(self.function.append_basic_block())
        self.args = [Value(self.builder, arg, int64) for arg in self.function.args]

    def number(self, number: Value | float, dtype: DType = int64) -> Value:
        return number if isinstance(number, Value) else constant(self.builder, number, dtype)

    def counting(self, lanes: int, dtype: DType = int64) -> Value:
        """The vector 0, 1, 2 and so on."""
        return constant(self.builder, range(lanes), dtype)

    def leave(self, result: Value | int = 0) -> None:
        """Return from the function."""
        self.builder.ret(self.number(result).raw)

    def call(self, name: str, *args: Value | int, returns: DType | None = int64) -> Value:
        """Call a function of this module or of the process."""
        kind = VOID if returns is None else llvm_type(returns)
        raw = call(self.builder, name, kind, *[self.number(arg).raw for arg in args])
        return self.number(0) if returns is None else Value(self.builder, raw, returns)

    def call_address(self, address: Value, *args: Value | int) -> Value:
        """Call the function at an address."""
        kind = ir.FunctionType(WORD, [WORD] * len(args)).as_pointer()
        function = self.builder.inttoptr(address.raw, kind)
        return address.made(self.builder.call(function, [self.number(arg).raw for arg in args]))

    def when(self, condition: Value) -> Any:
        """A block that runs if the condition holds."""
        return self.builder.if_then(condition.raw)

    def either(self, condition: Value) -> Any:
        """Two blocks, for where the condition holds and for where it does not."""
        return self.builder.if_else(condition.raw)

    @contextmanager
    def repeat(self) -> Iterator[Callable[[Value], None]]:
        """An endless loop. It gives a function that leaves the loop if a condition holds."""
        builder = self.builder
        top, after = builder.append_basic_block(), builder.append_basic_block()

        def until(condition: Value) -> None:
            onward = builder.append_basic_block()
            builder.cbranch(condition.raw, after, onward)
            builder.position_at_end(onward)

        builder.branch(top)
        builder.position_at_end(top)
        yield until
        builder.branch(top)
        builder.position_at_end(after)

    @contextmanager
    def block(self) -> Iterator[Callable[[Value], None]]:
        """Code that runs once. It gives a function that skips the rest if a condition holds."""
        with self.repeat() as until:
            yield until
            until(self.number(True, bool_))

    @contextmanager
    def loop(self, start: Value | int, stop: Value | int, step: Value | int = 1) -> Iterator[Value]:
        """A loop over ``range(start, stop, step)``, upward."""
        counter = Variable(self.number(start))
        with self.repeat() as until:
            index = counter.value
            until(index >= stop)
            yield index
            counter.value = index + step

    def stack(self, count: Value | int, dtype: DType = int64) -> Pointer:
        """Elements on the stack. A count that is not constant takes more at each pass."""
        kind = llvm_type(stored(dtype))
        builder = self.builder
        raw = (
            _reserve(builder, kind, count)
            if isinstance(count, int)
            else builder.alloca(kind, count.raw)
        )
        # llvmlite's stack pointers are typed, until they are moved.
        return Pointer(builder, raw, dtype) + 0


def symbol(builder: Any, name: str, dtype: DType = int64) -> Pointer:
    """The address that the linker knows by a name."""
    module = builder.module
    found = module.globals.get(name) or ir.GlobalVariable(module, llvm_type(uint8), name)
    return Pointer(builder, found, dtype) + 0


def _reserve(builder: Any, kind: Any, count: int | None = None) -> Any:
    block = builder.block
    builder.position_at_start(builder.function.entry_basic_block)
    raw = builder.alloca(kind, count)
    builder.position_at_end(block)
    return raw
