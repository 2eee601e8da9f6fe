"""The core's eigensolvers for CPUs, as OpenCL C. Each work-item takes a share of the items."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import IntEnum
from functools import cache, reduce
from typing import Any

from crosswire.kernels.eigh import cores
from crosswire.kernels.eigh.writer import lesser
from crosswire.plugin import DType, dtypes
from crosswire_sycl.common import cgen

WIDEST = 16
"""Of OpenCL's vectors. A longer one is several pieces, and a line is written once for each."""
PIECE = "@"
"""In a line, it stands for the piece's number."""


@cache
def source(kind: cores.Code) -> str:
    """The kernel ``eigh``, of the input, the outputs, a workspace for each work-item, and sizes."""
    code = _Writer(dtypes.real_of(kind.dtype), kind.width)
    names = ["x", "values", "vectors"][: 2 + kind.vectors]
    *arrays, work = (_Value(code, name, _Kind.POINTER) for name in (*names, "work"))
    batch, n, start, stop = (
        _Value(code, name, _Kind.INTEGER) for name in ("batch", "n", "start", "stop")
    )
    with code.loop(start, stop) as item:
        cores.write_item(code, kind, item, batch, n, work, arrays)
    pointers = "".join(f"global real *{name}, " for name in (*names, "work"))
    return "\n".join(
        [
            f"typedef {code.scalar} real;",
            f"typedef {code.scalar}{code.side} reals;",
            f"KERNEL eigh({pointers}i64 batch, i64 n, i64 items, i64 workspace) {{",
            "const i64 shares = get_num_groups(0);",
            "const i64 start = items * GROUP_ID / shares, stop = items * (GROUP_ID + 1) / shares;",
            "work += GROUP_ID * workspace;",
            *code.lines,
            "}",
        ]
    )


class _Kind(IntEnum):
    """Where two kinds of number meet, the result is of the later one."""

    INTEGER, REAL, VECTOR, POINTER, FLAG, MASK = range(6)


def _operator(symbol: str, flip: bool = False) -> Any:
    def apply(self: _Value, other: Any) -> _Value:
        kind, texts = self.code.alike(*((other, self) if flip else (self, other)))
        if symbol in ("<", "<=", ">", ">=", "=="):
            kind = _Kind.MASK if kind is _Kind.VECTOR else _Kind.FLAG
        return self.code.made(kind, f" {symbol} ".join(texts))

    return apply


class _Value:
    """A constant of the C function, by its name."""

    def __init__(self, code: _Writer, name: str, kind: _Kind) -> None:
        self.code, self.name, self.kind = code, name, kind

    __add__ = __radd__ = _operator("+")
    __mul__ = __rmul__ = _operator("*")
    __sub__, __truediv__, __floordiv__, __rshift__ = map(_operator, ("-", "/", "/", ">>"))
    __rsub__, __rtruediv__ = _operator("-", flip=True), _operator("/", flip=True)
    __and__, __or__, __xor__ = map(_operator, "&|^")
    __lt__, __le__, __gt__, __ge__, __eq__ = map(_operator, ("<", "<=", ">", ">=", "=="))

    def __neg__(self) -> _Value:
        return self.code.made(self.kind, f"-{self.name}")

    def __invert__(self) -> _Value:
        return self.code.made(self.kind, f"!{self.name}")

    def __abs__(self) -> _Value:
        return self.code.made(self.kind, f"fabs({self.name})")

    def __getitem__(self, index: Any) -> _Value:
        return self.code.made(_Kind.REAL, f"*{(self + index).name}")

    def __setitem__(self, index: Any, value: _Value) -> None:
        self.code.add(f"*{(self + index).name} = {value.name};")


class _Variable:
    def __init__(self, initial: _Value) -> None:
        self._slot = initial.code.made(initial.kind, initial.name)

    @property
    def value(self) -> _Value:
        return self._slot.code.made(self._slot.kind, self._slot.name)

    @value.setter
    def value(self, new: _Value) -> None:
        self._slot.code.add(f"{self._slot.name} = {new.name};")


class _Writer:
    variable = staticmethod(_Variable)

    def __init__(self, real: DType, width: int) -> None:
        self.real, self.lanes, self.side = real, width, min(width, WIDEST)
        self.lines: list[str] = []
        self.scalar, self._bits = ("float", "int") if real.itemsize == 4 else ("double", "long")
        self._types = ("long", "real", "reals", "global real *", "int", f"{self._bits}{self.side}")

    def add(self, line: str) -> None:
        self.lines += self._pieces(line) if PIECE in line else [line]

    def _pieces(self, text: str) -> list[str]:
        return [text.replace(PIECE, str(piece)) for piece in range(self.lanes // self.side)]

    def made(self, kind: _Kind, text: str) -> _Value:
        name = f"v{len(self.lines)}" + f"_{PIECE}" * (kind in (_Kind.VECTOR, _Kind.MASK))
        self.add(f"{self._types[kind]} {name} = {text};")
        return _Value(self, name, kind)

    def alike(self, *numbers: Any, least: _Kind = _Kind.INTEGER) -> tuple[_Kind, list[str]]:
        """The kind that some numbers meet in, and each as that kind."""
        kind = max([least, *[number.kind for number in numbers if isinstance(number, _Value)]])
        if kind not in (_Kind.REAL, _Kind.VECTOR):
            return kind, [getattr(number, "name", f"({number}L)") for number in numbers]
        texts = [x.name if isinstance(x, _Value) else cgen.literal(self.real, x) for x in numbers]
        return kind, [f"({self._types[kind]})({text})" for text in texts]

    def _apply(self, form: str, *numbers: Any, least: _Kind = _Kind.INTEGER) -> _Value:
        kind, texts = self.alike(*numbers, least=least)
        return self.made(kind, form.format(*texts))

    @contextmanager
    def _block(self, head: str, given: Any = None) -> Iterator[Any]:
        self.lines.append(f"{head} {{")
        yield given
        self.lines.append("}")

    def loop(self, start: Any, stop: Any, step: Any = 1) -> AbstractContextManager[Any]:
        (_, (first, end, stride)), i = self.alike(start, stop, step), f"i{len(self.lines)}"
        head = f"for (long {i} = {first}; {i} < {end}; {i} += {stride})"
        # The loops are as wide as they should be, and unrolling them only makes the build slow.
        return self._block(f"#pragma unroll 1\n{head}", _Value(self, i, _Kind.INTEGER))

    def repeat(self) -> AbstractContextManager[Callable[[Any], None]]:
        return self._block("for (;;)", lambda done: self.lines.append(f"if ({done.name}) break;"))

    def when(self, condition: _Value) -> AbstractContextManager[Any]:
        return self._block(f"if ({condition.name})")

    def where(self, condition: _Value, a: Any, b: Any) -> _Value:
        least = _Kind.VECTOR if condition.kind is _Kind.MASK else _Kind.INTEGER
        return self._apply(f"{condition.name} ? {{}} : {{}}", a, b, least=least)

    def fma(self, a: Any, b: Any, c: Any) -> _Value:
        return self._apply("{} * {} + {}", a, b, c)

    def sqrt(self, x: _Value) -> _Value:
        return self._apply("sqrt({})", x)

    def load(self, pointer: _Value) -> _Value:
        return self.made(_Kind.VECTOR, f"vload{self.side}({PIECE}, {pointer.name})")

    def store(self, pointer: _Value, vector: _Value) -> None:
        self.add(f"vstore{self.side}({vector.name}, {PIECE}, {pointer.name});")

    def as_integer(self, number: Any) -> _Value:
        return self.made(_Kind.INTEGER, *self.alike(number)[1])

    def as_real(self, number: Any) -> _Value:
        return self._apply("{}", number, least=_Kind.REAL)

    def as_vector(self, number: Any) -> _Value:
        return self._apply("{}", number, least=_Kind.VECTOR)

    def positions(self, first: _Value) -> Any:
        text = f"(reals){tuple(range(self.side))} + {self.side} * {PIECE}"
        return self.made(_Kind.VECTOR, text) + first

    def total(self, vector: _Value) -> _Value:
        return self._folded(vector, "{0} + {1}")

    def greatest(self, vector: _Value) -> _Value:
        return self._folded(vector, "{0} > {1} ? {0} : {1}")

    def _folded(self, vector: _Value, form: str) -> _Value:
        text = reduce(lambda a, b: f"({form.format(a, b)})", self._pieces(vector.name))
        for step in range(self.side.bit_length() - 1):
            name = f"v{len(self.lines)}"
            self.add(f"{self.scalar}{self.side >> step} {name} = {text};")
            text = form.format(f"{name}.lo", f"{name}.hi")
        return self.made(_Kind.REAL, text)

    def power_of_two(self, x: _Value) -> _Value:
        size = self.side if x.kind is _Kind.VECTOR else ""
        exponent = f"as_{self._bits}((real)INFINITY)"
        return self._apply(f"as_{self.scalar}{size}(as_{self._bits}{size}({{}}) & {exponent})", x)

    def transpose(self, array: Any, size: Any, count: Any, work: Any, inward: bool) -> None:
        with self.loop(0, self.lanes, self.side) as first:
            lines = [array + lesser(self, count - 1, first + i) * size for i in range(self.side)]
            with self.loop(0, size) as i:
                cell = work + (i * self.lanes + first)
                if inward:
                    parts = ", ".join([line[i].name for line in lines])
                    self.add(f"vstore{self.side}((reals)({parts}), 0, {cell.name});")
                else:
                    for lane, line in enumerate(lines):
                        line[i] = cell[lane]
