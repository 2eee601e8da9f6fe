"""Writes a kernel in a C-like language, for people to read as well as for a compiler.

A value that has no name and one use is written where it is used. The kernel's parameters are its
pointers, and then one struct with all its numbers.
"""

import math
import re
import struct
from collections import Counter
from typing import NamedTuple, Protocol

import numpy as np

from crosswire.lang import ir
from crosswire.lang.conversions import unsigned
from crosswire.lang.dialects import Dialect
from crosswire.lang.reserved import RESERVED
from crosswire.plugin import DType, dtypes

LONGEST_INLINED = 72
"""Characters. A longer expression gets a name, even if it is used once."""

_ATOM, _UNARY = 16, 14
# Each operator with its precedence. An operand of `&`, `|`, `^` or a shift is always in brackets.
_BINARY = {
    "multiply": ("*", 13), "divide": ("/", 13), "modulo": ("%", 13),
    "add": ("+", 12), "subtract": ("-", 12),
    "shift_left": ("<<", 8), "shift_right": (">>", 8),
    "less": ("<", 10), "less_equal": ("<=", 10), "greater": (">", 10), "greater_equal": (">=", 10),
    "equal": ("==", 10), "not_equal": ("!=", 10),
    "and": ("&", 8), "xor": ("^", 8), "or": ("|", 8),
}  # fmt: skip
_LOGICAL = {"and": ("&&", 5), "or": ("||", 4), "xor": ("!=", 10)}
_FLOAT_FUNCTIONS = {"abs": "fabs", "min": "fmin", "max": "fmax", "modulo": "fmod"}
_SUFFIXES = {"float32": "f", "uint32": "u"}


class Source(NamedTuple):
    """A kernel as text. It takes a pointer for each buffer, and then a struct of its numbers."""

    name: str
    text: str
    group_size: int
    buffers: int
    number_bytes: int
    """The size of the struct."""
    shared_bytes: int
    """All the shared memory that it uses."""
    dynamic_shared_bytes: int
    """What a launch must ask for, in a dialect that has ``dynamic_shared``."""
    contract: bool
    """Whether ``a * b + c`` may be rounded once."""


class Language(Protocol):
    """Takes the place of a `Dialect`, for a driver whose language is unlike C."""

    @property
    def target(self) -> ir.Target:
        """What kernels may assume, and the optional ops that `write` knows."""

    @property
    def offsets(self) -> bool:
        """As for a `Dialect`."""

    @property
    def identity(self) -> str:
        """All that its text depends on, its own code too, for the key of a cache."""

    def write(self, function: ir.Function, contract: bool) -> Source:
        """The kernel as text. Its numbers lie in their struct as `layout` says."""


class _Text(NamedTuple):
    text: str
    precedence: int = _ATOM
    reads: frozenset[ir.Node] = frozenset()
    """The variables in it."""


def layout(numbers: list[DType], offsets: int) -> str:
    """The `struct` format of a kernel's numbers, which follow the offsets of its buffers."""
    codes = "q" * offsets + "".join(
        ["q" if d.char == "l" else "Q" if d.char == "L" else d.char for d in numbers]
    )
    return f"@{codes or 'i'}0{max(codes or 'i', key=struct.calcsize)}"


def render(function: ir.Function, dialect: Dialect | Language, contract: bool = False) -> Source:
    if isinstance(dialect, Dialect):
        return _Renderer(function, dialect).source(contract)
    return dialect.write(function, contract)


class _Renderer:
    def __init__(self, function: ir.Function, dialect: Dialect) -> None:
        self._function, self._dialect = function, dialect
        self._lines: list[str] = []
        self._texts: dict[object, _Text] = {}
        self._taken, self._suffixes = {*RESERVED, *dialect.preamble}, Counter[str]()
        self._vectors: dict[str, str] = {}
        self._loops: list[ir.Loop] = []
        self._labels: dict[tuple[object, bool], str] = {}
        self._uses = Counter[ir.Node]()
        self._home: dict[ir.Node, ir.Body] = {}
        self._used_elsewhere: set[ir.Node] = set()
        self._top, self._outermost = list(function.body), set[object]()
        while self._top and isinstance(last := self._top[-1], ir.Block):
            self._top[-1:] = last.body
            self._outermost.add(last)
        self._survey(self._top)

    def _survey(self, body: ir.Body) -> None:
        for statement in body:
            for node in ir.operands(statement):
                self._uses[node] += 1
                # A loop's bounds are written in its head, where they would be computed again.
                if self._home.get(node, body) is not body or isinstance(statement, ir.Loop):
                    self._used_elsewhere.add(node)
            if isinstance(statement, ir.Operation):
                self._home[statement] = body
            for inner in ir.bodies(statement):
                self._survey(inner)

    def source(self, contract: bool) -> Source:
        function, dialect = self._function, self._dialect
        name = self._fresh(function.name)
        parameters, fields = self._parameters()
        shared, dynamic = self._shared_memory()
        if function.cluster > 1:  # A group's shared memory exists only once that group runs.
            self._line(1, f"{dialect.operations['cluster_barrier']};")
        waiting = dialect.before_memory * function.starts_early
        for run in _runs(self._top):
            if waiting and any(map(_must_wait, ir.walk(run))):
                self._line(1, waiting)
                waiting = ""
            self._body(run, 1)
        if waiting:
            self._line(1, waiting)
        head = dialect.kernel.format(
            name=name, size=function.group_size, resident=function.resident
        )
        if function.cluster > 1:
            head = head.removesuffix(name) + dialect.cluster.format(function.cluster) + name
        code = "\n".join(
            [
                "typedef struct {",
                *[f"    {field};" for field in fields or ["int unused"]],
                "} Numbers;\n",
                f"{head}(\n    " + ",\n    ".join([*parameters, "const Numbers given"]) + "\n) {",
                *self._lines,
                "}\n",
            ]
        )
        needed = [text for word, text in dialect.preamble.items() if word in code]
        every = "\n".join([code, *needed])
        needed = [text for word, text in dialect.preamble.items() if word in every]
        ahead = dialect.contraction[contract], *self._vectors.values(), *needed
        text = "\n".join([*filter(None, ahead), "", code])
        numbers = [node.dtype for node in function.parameters if node.space is None]
        nbytes = struct.calcsize(layout(numbers, len(parameters) * dialect.offsets))
        sizes = function.group_size, len(parameters), nbytes, shared, dynamic
        return Source(name, text.lstrip(), *sizes, contract)

    def _parameters(self) -> tuple[list[str], list[str]]:
        parameters, offsets, fields = [], [], []
        for node in self._function.parameters:
            name, kind = self._fresh(node.name), self._type(node)
            if node.space is None:
                fields.append(f"{kind} {name}")
                self._texts[node] = _Text(f"given.{name}")
                continue
            self._texts[node] = _Text(name)
            if self._dialect.offsets:
                buffer, offset = self._fresh(f"{name}_buffer"), self._fresh(f"{name}_offset")
                parameters.append(f"{self._dialect.spaces['global']}char* {buffer}")
                offsets.append(f"{self._dialect.types['int64']} {offset}")
                if self._uses[node]:
                    self._line(1, f"{kind} const {name} = ({kind})({buffer} + given.{offset});")
            else:
                parameters.append(f"{kind} {name}")
        return parameters, offsets + fields

    def _shared_memory(self) -> tuple[int, int]:
        dialect = self._dialect
        buffers = [n for n in self._uses if isinstance(n, ir.Buffer) and n.space == "shared"]
        sizes = [-(-buffer.length * buffer.dtype.itemsize // 16) * 16 for buffer in buffers]
        dynamic = sum(sizes) > dialect.most_static_shared
        if dynamic:
            self._line(1, dialect.dynamic_shared.format(name=(block := self._fresh("memory"))))
        for k, buffer in enumerate(buffers):
            name, element = self._name(buffer), dialect.types[buffer.dtype.name]
            if dynamic:
                self._line(
                    1, f"{element}* const {name} = ({element}*)({block} + {sum(sizes[:k])});"
                )
            else:
                self._line(1, dialect.shared.format(type=element, name=name, length=buffer.length))
        return sum(sizes), sum(sizes) * dynamic

    def _fresh(self, wanted: str) -> str:
        base = name = re.sub(r"[^0-9A-Za-z]+", "_", wanted).strip("_").lower() or "t"
        base = name = base if base[0].isalpha() else f"t{base}"
        while name in self._taken or name == "t":
            self._suffixes[base] += 1
            name = f"{base}{'_' * (base != 't')}{self._suffixes[base]}"
        self._taken.add(name)
        return name

    def _name(self, node: ir.Node) -> str:
        name = self._fresh(node.name)
        reads = frozenset([node] if isinstance(node, ir.Variable) else [])
        self._texts[node] = _Text(name, _ATOM, reads)
        return name

    def _line(self, depth: int, text: str) -> None:
        self._lines.append("    " * depth + text)

    def _type(self, node: ir.Node, count: int = 1) -> str:
        kind = self._vector(node.dtype, count)
        return f"{self._dialect.spaces[node.space]}{kind}*" if node.space else kind

    def _vector(self, dtype: DType, count: int) -> str:
        dialect, kind = self._dialect, self._dialect.types[dtype.name]
        if count == 1:
            return kind
        name = dialect.vector.format(type=kind, dtype=dtype.name, count=count)
        if dialect.vector_declaration:
            facts = {"vector": name, "type": kind, "count": count, "nbytes": count * dtype.itemsize}
            self._vectors[name] = dialect.vector_declaration.format(**facts)
        return name

    def _body(self, body: ir.Body, depth: int) -> None:
        for run in _runs(body):
            *variables, statement = run
            first = dict(statement.pairs) if isinstance(statement, ir.Assign) else {}
            for variable in run:
                if isinstance(variable, ir.Variable):
                    value = self._of(first[variable]).text if variable in first else "0"
                    self._line(depth, f"{self._type(variable)} {self._name(variable)} = {value};")
            if isinstance(statement, ir.Assign):
                self._assign([pair for pair in statement.pairs if pair[0] not in variables], depth)
            elif not isinstance(statement, ir.Variable):
                getattr(self, f"_{type(statement).__name__.lower()}")(statement, depth)

    def _buffer(self, buffer: ir.Buffer, depth: int) -> None:
        kind = self._dialect.types[buffer.dtype.name]
        self._line(depth, f"{kind} {self._name(buffer)}[{buffer.length}];")

    def _assign(self, pairs: list[tuple[ir.Variable, ir.Node]], depth: int) -> None:
        values, written = [], set[ir.Node]()
        for variable, node in pairs:
            value = self._of(node)
            if value.reads & written:
                value, text = _Text(self._fresh(f"next_{variable.name}")), value.text
                self._line(depth, f"const {self._type(variable)} {value.text} = {text};")
            values.append(value.text)
            written.add(variable)
        for (variable, _), text in zip(pairs, values, strict=True):
            self._line(depth, f"{self._of(variable).text} = {text};")

    def _if(self, statement: ir.If, depth: int) -> None:
        then, otherwise, test = statement.then, statement.otherwise, self._of(statement.condition)
        if not then:
            then, otherwise, test = otherwise, [], _Text(f"!{_within(test, _UNARY)}")
        if not otherwise and len(then) == 1 and isinstance(then[0], ir.Exit):
            return self._line(depth, f"if ({test.text}) {self._jump(then[0])}")
        self._line(depth, f"if ({test.text}) {{")
        self._body(then, depth + 1)
        if otherwise:
            self._line(depth, "} else {")
            self._body(otherwise, depth + 1)
        self._line(depth, "}")

    def _block(self, block: ir.Block, depth: int) -> None:
        self._line(depth, "{")
        self._body(block.body, depth + 1)
        self._line(depth, "}")
        self._label(block, False, depth)

    def _loop(self, loop: ir.Loop, depth: int) -> None:
        if loop.unroll:
            self._line(depth, f"#pragma unroll {loop.unroll}")
        if counted := loop.range:
            start, stop, step = (self._of(node).text for node in ir.operands(loop))
            i, kind = self._name(counted.counter), self._type(counted.counter)
            down = isinstance(counted.step, ir.Constant) and counted.step.value < 0
            advance = {"1": f"{i}++", "-1": f"{i}--"}.get(step.rstrip("ul"), f"{i} += {step}")
            self._line(depth, f"for ({kind} {i} = {start}; {i} {'<>'[down]} {stop}; {advance}) {{")
        else:
            self._line(depth, "while (true) {")
        self._loops.append(loop)
        start_line = len(self._lines)
        self._body(loop.body, depth + 1)
        self._loops.pop()
        if (loop, True) in self._labels:  # A jump may not pass a declaration in its own scope.
            self._lines.insert(start_line, "    " * (depth + 1) + "{")
            self._line(depth + 1, "}")
            self._label(loop, True, depth + 1)
        self._line(depth, "}")
        self._label(loop, False, depth)

    def _exit(self, statement: ir.Exit, depth: int) -> None:
        self._line(depth, self._jump(statement))

    def _jump(self, statement: ir.Exit) -> str:
        if statement.target in self._outermost:
            return "return;"
        if self._loops and statement.target is self._loops[-1]:
            return "continue;" if statement.again else "break;"
        if (key := (statement.target, statement.again)) not in self._labels:
            self._labels[key] = self._fresh("again" if statement.again else "done")
        return f"goto {self._labels[key]};"

    def _label(self, target: object, again: bool, depth: int) -> None:
        if label := self._labels.get((target, again)):
            self._line(depth, f"{label}:;")

    def _operation(self, node: ir.Operation, depth: int) -> None:
        args = [self._of(arg) for arg in node.args]
        text, precedence = self._expression(node, args)
        if not self._uses[node]:
            return self._line(depth, f"{text};")
        simple = node.op in ("component", "local_id") and not node.name
        once = (
            self._uses[node] == 1 and node not in self._used_elsewhere and node.op not in ir.PINNED
        )
        if simple or (once and len(text) <= (LONGEST_INLINED if not node.name else 0)):
            reads = frozenset[ir.Node]().union(*[arg.reads for arg in args])
            self._texts[node] = _Text(text, precedence, reads)
        else:
            kind = self._type(node, node.count)
            kind = f"{kind} const" if node.space else f"const {kind}"
            self._line(depth, f"{kind} {self._name(node)} = {text};")
        return None

    def _of(self, node: ir.Node) -> _Text:
        return self._constant(node) if isinstance(node, ir.Constant) else self._texts[node]

    def _constant(self, node: ir.Constant) -> _Text:
        dtype, value = node.dtype, node.value
        if dtype.kind == "b":
            return _Text(str(value).lower())
        suffix = _SUFFIXES.get(dtype.name, "")
        if dtype.kind == "f" and not math.isfinite(value):
            text = "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
            return _Text(text if suffix else f"(double){text}", _UNARY)
        if dtype.kind == "f":
            text = f"{dtype.type(value)}{suffix}"
        else:
            suffix = (
                f"{'u' * (dtype.kind == 'u')}{self._dialect.long_suffix}"
                if dtype.itemsize == 8
                else suffix
            )
            if value == np.iinfo(dtype).min < -(2**15):
                return _Text(f"({value + 1}{suffix} - 1)")
            text = (
                f"{value:#x}{suffix}"
                if value >= 2**16 and dtype.kind == "u"
                else f"{value}{suffix}"
            )
        return _Text(text, _UNARY - 1 if text[0] == "-" else _ATOM)

    def _expression(self, node: ir.Operation, args: list[_Text]) -> tuple[str, int]:
        op, kind = node.op, self._type(node)
        given = node.args[-1].dtype if node.args and op not in ir.ATOMICS else node.dtype
        if op in ("load", "store") or op in ir.ATOMICS:
            pointer, index = _within(args[0], _ATOM), args[1]
            address = pointer if index.text == "0" else f"({pointer} + {_within(index, 13)})"
            if op not in ir.ATOMICS:
                return self._access(node, f"{pointer}[{index.text}]", address, args[2:]), _UNARY
            args = [_Text(address), *args[2:]]
        templates = self._dialect.operations
        if template := templates.get(f"{op}.{given}") or templates.get(op):
            axis = "xyz"[int(node.args[0].value)] if op.startswith("group_") else ""  # type: ignore[attr-defined]
            # An operand that directly follows a cast needs brackets, and an argument does not.
            texts = [
                _within(arg, _UNARY) if f"){{{k}}}" in template else arg.text
                for k, arg in enumerate(args)
            ]
            return template.format(*texts, type=kind, axis=axis), _UNARY
        if op == "component":
            return self._dialect.component.format(args[0].text, node.args[1].value), _ATOM  # type: ignore[attr-defined]
        if op == "offset":
            moved = (
                args[0].text
                if args[1].text == "0"
                else f"({_within(args[0], 12)} + {_within(args[1], 13)})"
            )
            return f"({kind}){moved}", _UNARY
        if op in ("cast", "address"):
            return f"({kind}){_within(args[0], _UNARY)}", _UNARY
        if op == "select":
            text = "{} ? {} : {}".format(*[_within(arg, 4) for arg in args])
            return (f"({kind})({text})", _UNARY) if _is_narrow(node.dtype) else (text, 3)
        if given.kind == "f" and (op in ir.MATH or op in _FLOAT_FUNCTIONS):
            return f"{_FLOAT_FUNCTIONS.get(op, op)}({', '.join(arg.text for arg in args)})", _ATOM
        if op in ("min", "max"):
            wide = "(int)" * _is_narrow(given)
            text = f"{op}({', '.join(wide + _within(arg, _UNARY * bool(wide)) for arg in args)})"
            return f"({kind}){text}" if wide else text, _UNARY
        return self._arithmetic(node, args, given)

    def _access(self, node: ir.Operation, element: str, address: str, values: list[_Text]) -> str:
        items = ", ".join(value.text for value in values)
        if node.count > 1:
            assert node.args[0].space is not None
            vector = self._vector(node.dtype, node.count)
            element = f"*({self._dialect.spaces[node.args[0].space]}{vector}*){address}"
            items = self._dialect.new_vector.format(vector=vector, items=items)
        return f"{element} = {items}" if values else element

    def _arithmetic(self, node: ir.Operation, args: list[_Text], given: DType) -> tuple[str, int]:
        op, kind, types = node.op.removeprefix("wrapping_"), self._type(node), self._dialect.types
        wraps = op != node.op and given.kind == "i"
        # C computes narrow integers as `int`, in which a product of two uint16 can overflow.
        if (wraps or (op == "shift_left" and given.kind == "i")) or (
            _is_narrow(given) and op == "multiply"
        ):
            wide = types[unsigned(dtypes.promote(unsigned(given), dtypes.uint32)).name]
            args = [_Text(f"({wide}){_within(arg, _UNARY)}", _UNARY) for arg in args]
            wraps = True
        if op in ("not", "negative"):
            symbol = "-" if op == "negative" else "!" if given.kind == "b" else "~"
            text, precedence = symbol + _within(args[0], _ATOM), _UNARY
        else:
            symbol, precedence = (_LOGICAL if given.kind == "b" and op in _LOGICAL else _BINARY)[op]
            left, right = {8: (_UNARY, _UNARY), 10: (11, 11)}.get(
                precedence, (precedence, precedence + 1)
            )
            text = f"{_within(args[0], left)} {symbol} {_within(args[1], right)}"
        return (
            (f"({kind})({text})", _UNARY) if wraps or _is_narrow(node.dtype) else (text, precedence)
        )


def _must_wait(statement: ir.Statement) -> bool:
    """A kernel that ended without waiting would let the next one overtake the one before it."""
    op = getattr(statement, "op", "")
    return isinstance(statement, ir.Exit) or (op in ir.PINNED and op not in ir.EARLY)


def _runs(body: ir.Body) -> list[ir.Body]:
    """Each statement, with the declarations of variables that come directly before it."""
    runs: list[ir.Body] = [[]]
    for statement in body:
        runs[-1].append(statement)
        if not isinstance(statement, ir.Variable):
            runs.append([])
    return [run for run in runs if run]


def _within(text: _Text, precedence: int) -> str:
    return text.text if text.precedence >= precedence else f"({text.text})"


def _is_narrow(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize < 4
